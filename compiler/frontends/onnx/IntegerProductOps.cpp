// Matmuls and convolutions that ONNX defines on an exact sum of products of levels.
//
// Each is a MatMul or a Conv in i32, of levels less their zero points. A pass narrows that again.
// Scales are applied to the sum in ONNX Runtime's order, and so give its bits.
#include "compiler/frontends/onnx/Quantization.h"
#include "compiler/frontends/onnx/StorageTypes.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr auto kIntegersOrFloats = static_cast<Kinds>(AnyIntegers | Minifloats);

/// An operand of a product.
struct Factor {
  Operand levels;
  /// The axis along which a list of scales or zero points runs, if it may have one.
  std::optional<int64_t> listAxis;
  /// The axis that is summed, if a scale or zero point may vary along all the others.
  std::optional<int64_t> summedAxis;
};

/// A scale or a zero point from input `index`, as it broadcasts to the factor.
Operand fitTo(NodeImporter &n, const Operand &given, size_t index, const Factor &factor) {
  if (n.sizes().decide(equal(product(given.sizes()), 1)))
    return given.with(n.view(given, {}, Exprs(given.rank(), 0)));
  Exprs all = factor.levels.sizes();
  std::string problem = fmt::format("its {} has the sizes {}, but must have one element",
                                    n.describeInput(index), toString(given.sizes()));
  if (!factor.listAxis)
    invalid("{}", problem);
  problem +=
      fmt::format(", or one for each index of axis {} of {}", *factor.listAxis, toString(all));
  if (given.rank() == 1) {
    n.sizes().demand(equal(given.size(0), all[*factor.listAxis]), problem);
    return n.unsqueeze(given, axesBetween(1, std::ssize(all) - *factor.listAxis));
  }
  if (!factor.summedAxis || given.rank() > std::ssize(all))
    invalid("{}", problem);
  all[*factor.summedAxis] = 1;
  for (auto [size, whole] :
       llvm::zip_equal(given.sizes(), ArrayRef<Expr>(all).take_back(given.rank())))
    if (size != 1)
      n.sizes().demand(equal(size, whole), problem);
  return given;
}

Operand scaleInput(NodeImporter &n, size_t index, const Factor &factor) {
  return fitTo(n, n.input(index, Floats), index, factor);
}

/// Both broadcast to common sizes.
template <typename Op>
Operand combine(NodeImporter &n, const Operand &a, const Operand &b) {
  Operands both{a, b};
  n.holdAlike(both);
  n.broadcastTogether(both);
  return a.with(n.evaluator().settle(n.make<Op>(both[0].value, both[1].value)));
}

/// In i32, or in f32 for floats of 8 bits.
Operand centred(NodeImporter &n, const Operand &levels, const std::optional<Operand> &zeroPoint) {
  DType type = isMinifloat(levels.type) ? DType::F32 : DType::I32;
  Operand wide = n.cast(levels, type);
  if (!zeroPoint)
    return wide;
  Operand offset = n.broadcastTo(n.cast(*zeroPoint, type), wide.sizes());
  return isFloat(type) ? combine<arith::SubFOp>(n, wide, offset)
                       : combine<arith::SubIOp>(n, wide, offset);
}

/// The same, with the optional zero point in input `index`.
Operand centred(NodeImporter &n, const Factor &factor, size_t index) {
  if (!n.hasInput(index))
    return centred(n, factor.levels, std::nullopt);
  return centred(n, factor.levels,
                 unlessZero(fitTo(n, n.inputLike(index, factor.levels), index, factor)));
}

/// `sums * scale`, where the scale does not add to the sizes.
Operand rescaled(NodeImporter &n, const Operand &sums, const Operand &scale) {
  return combine<arith::MulFOp>(n, n.cast(sums, scale.type), n.broadcastTo(scale, sums.sizes()));
}

/// The levels of `sums * scale`, by the scale and the zero point from input `first` on.
Operand requantized(NodeImporter &n, const Operand &sums, const Operand &scale, size_t first) {
  DType type = levelsInput(n, first + 1, kIntegersOrFloats).type;
  Quantization result = perTensorInputs(n, first, type);
  Operand steps =
      rescaled(n, sums, combine<arith::DivFOp>(n, scale, n.cast(result.scale, scale.type)));
  result.scale = steps.with(n.constant(n.getFloatAttr(elementTypeOf(steps), 1)));
  return quantized(n, steps, result, type);
}

/// NumPy's matmul. A vector is held as a matrix, so that scales broadcast to the sums.
class MatrixProduct {
public:
  MatrixProduct(NodeImporter &n, Operand a, Operand b) : n(n) {
    if (a.rank() == 0 || b.rank() == 0)
      invalid("it cannot multiply a tensor of rank 0");
    int64_t rank = std::max<int64_t>({a.rank(), b.rank(), 2});
    if (a.rank() == 1) {
      a = n.unsqueeze(a, 0);
      addedAxes.push_back(rank - 2);
    }
    if (b.rank() == 1) {
      b = n.unsqueeze(b, 1);
      addedAxes.push_back(rank - 1);
    }
    left = {a, a.rank() - 2, a.rank() - 1};
    right = {b, b.rank() - 1, b.rank() - 2};
  }

  Operand multiply(Operand a, Operand b) {
    if (a.type != b.type) {
      a = n.cast(a, DType::F32);
      b = n.cast(b, DType::F32);
    }
    return importAs(n, "MatMul", {a, b});
  }
  /// With the zero points in these inputs.
  Operand sums(size_t leftIndex, size_t rightIndex) {
    Operand a = centred(n, left, leftIndex);
    return multiply(a, centred(n, right, rightIndex));
  }
  Operand finish(const Operand &result) { return n.squeeze(result, addedAxes); }

  Factor left;
  Factor right;

private:
  NodeImporter &n;
  Integers addedAxes;
};

/// The product of two scales, in the type of the first.
Operand jointScale(NodeImporter &n, const Operand &a, const Operand &b) {
  return combine<arith::MulFOp>(n, a, n.cast(b, a.type));
}

Operand withBias(NodeImporter &n, const Operand &y, size_t index) {
  if (!n.hasInput(index))
    return y;
  Operand bias = n.broadcastTo(n.inputLike(index, y), y.sizes());
  return y.with(createCombine(n, Combiner::Sum, y, bias));
}

void matMulInteger(NodeImporter &n) {
  MatrixProduct product{n, levelsInput(n, 0), levelsInput(n, 1)};
  n.output(product.finish(product.sums(2, 3)));
}

void qLinearMatMul(NodeImporter &n) {
  MatrixProduct product{n, levelsInput(n, 0, kIntegersOrFloats),
                        levelsInput(n, 3, kIntegersOrFloats)};
  Operand sums = product.sums(2, 5);
  Operand scale = scaleInput(n, 1, product.left);
  scale = jointScale(n, scale, scaleInput(n, 4, product.right));
  n.output(product.finish(requantized(n, sums, scale, 6)));
}

void qGemm(NodeImporter &n) {
  auto matrixInput = [&](size_t index, StringRef flag) {
    Operand matrix = levelsInput(n, index);
    if (matrix.rank() != 2)
      invalid("its {} has rank {}, not 2", n.describeInput(index), matrix.rank());
    return n.flag(flag) ? matrix.with(n.transpose(matrix, {1, 0})) : matrix;
  };
  MatrixProduct product{n, matrixInput(0, "transA"), matrixInput(3, "transB")};
  product.left.listAxis.reset();
  Operand sums = withBias(n, product.sums(2, 5), 6);
  Operand alpha{n.constant(n.getF32FloatAttr(static_cast<float>(n.real("alpha", 1)))), DType::F32};
  Operand scale = jointScale(n, alpha, scaleInput(n, 1, product.left));
  scale = jointScale(n, scale, scaleInput(n, 4, product.right));
  n.output(n.hasInput(7) ? requantized(n, sums, scale, 7) : rescaled(n, sums, scale));
}

void matMulIntegerToFloat(NodeImporter &n) {
  MatrixProduct product{n, levelsInput(n, 0), levelsInput(n, 1)};
  Operand sums = product.sums(4, 5);
  // ONNX Runtime's optimizer takes the scales from a Mul, in either order.
  Operand scale = n.input(2, Floats);
  scale = jointScale(n, scale, n.inputLike(3, scale));
  n.output(withBias(n, product.finish(rescaled(n, sums, scale)), 6));
}

void dynamicQuantizeMatMul(NodeImporter &n) {
  Operands a = dynamicallyQuantized(n, n.inputLike(0, {nullptr, DType::F32}));
  MatrixProduct product{n, a[0], levelsInput(n, 1)};
  Operand left = centred(n, product.left.levels, a[2]);
  Operand sums = product.multiply(left, centred(n, product.right, 3));
  Operand scale = jointScale(n, a[1], scaleInput(n, 2, product.right));
  n.output(withBias(n, product.finish(rescaled(n, sums, scale)), 4));
}

Factor weightsInput(NodeImporter &n, size_t index) {
  Operand weights = levelsInput(n, index);
  if (weights.rank() < 3)
    invalid("its weights have rank {}, and need at least 3", weights.rank());
  return {weights, 0};
}

/// The padding is added after the zero point has gone, so it stands for 0.
void convInteger(NodeImporter &n) {
  n.output(
      importAs(n, "Conv", {centred(n, {levelsInput(n, 0)}, 2), centred(n, weightsInput(n, 1), 3)}));
}

void qLinearConv(NodeImporter &n) {
  Factor image{levelsInput(n, 0)};
  if (hasChannelsLast(n))
    image.levels = channelsFirst(n, image.levels);
  Factor weights = weightsInput(n, 3);
  Operands operands{centred(n, image, 2), centred(n, weights, 5)};
  if (n.hasInput(8))
    operands.push_back(n.inputLike(8, operands.front()));
  Operand sums = importAs(n, "Conv", operands);

  // The weights' first axis is the result's second.
  Operand ofWeights = scaleInput(n, 4, weights);
  if (ofWeights.rank() > 0)
    ofWeights = n.squeeze(ofWeights, ofWeights.rank() - 1);
  Operand y = requantized(n, sums, jointScale(n, scaleInput(n, 1, image), ofWeights), 6);
  n.output(hasChannelsLast(n) ? channelsLast(n, y) : y);
}

constexpr OpImporter kOps[] = {
    {"ConvInteger", convInteger},
    {"MatMulInteger", matMulInteger},
    {"QLinearConv", qLinearConv},
    {"QLinearMatMul", qLinearMatMul},
    {"com.microsoft.DynamicQuantizeMatMul", dynamicQuantizeMatMul},
    {"com.microsoft.MatMulIntegerToFloat", matMulIntegerToFloat},
    {"com.microsoft.QGemm", qGemm},
    {"com.microsoft.QLinearConv", qLinearConv},
};

} // namespace

ArrayRef<OpImporter> integerProductOps() { return kOps; }

} // namespace fusec::onnx
