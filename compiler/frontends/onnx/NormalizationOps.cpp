// ONNX ops that scale a tensor by its own statistics.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

NamedAttribute epsilon(NodeImporter &n) { return n.option("epsilon", n.real("epsilon", 1e-5F)); }

/// The type in which the model asks for the statistics.
DType stashType(NodeImporter &n) {
  constexpr int64_t kFloat = 1;
  return elementTypeFor(n.integer("stash_type", kFloat), "its stash_type");
}

Integers trailingAxes(NodeImporter &n, const Operand &x) {
  return axesBetween(n.axisIn(n.integer("axis", -1), x.rank()), x.rank());
}

Operand channelsInput(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  if (x.rank() < 2)
    invalid("its input has rank {}, and so no axis of channels", x.rank());
  return x;
}

/// Input `index`, which has one element per channel of `x`, with axes of size 1 after that one.
Operand perChannel(NodeImporter &n, size_t index, const Operand &x) {
  return n.unsqueeze(n.withSizes(n.input(index, Floats), x.size(1)), axesBetween(1, x.rank() - 1));
}

Type typePerRow(const Operand &x, ArrayRef<int64_t> axes) {
  Exprs sizes = x.sizes();
  for (int64_t axis : axes)
    sizes[axis] = 1;
  return tensorType(sizes, elementTypeOf(x));
}

/// The composite's three results: the normalised tensor, then the mean and the inverse deviation,
/// which keep `axes` with size 1.
Operands withMoments(NodeImporter &n, ArrayRef<Operand> operands, ArrayRef<int64_t> axes,
                     NamedAttribute epsilon) {
  const Operand &x = operands.front();
  Type perRow = typePerRow(x, axes);
  ResultRange results =
      n.compositeWithResults("layer_norm", valuesOf(operands), {x.value.getType(), perRow, perRow},
                             {n.option("axes", axes), epsilon});
  return {x.with(results[0]), x.with(results[1]), x.with(results[2])};
}

/// Unlike the composite "mean" it is exact for equal elements, so that they have no deviation.
Operand centerOf(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return n.squeeze(withMoments(n, x, axes, n.option("epsilon", 0.0))[1], axes);
}

void layerNormalization(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Integers axes = trailingAxes(n, x);
  DType stash = stashType(n);
  Operands operands{x, n.broadcastTo(n.inputLike(1, x), x.sizes())};
  if (n.hasInput(2))
    operands.push_back(n.broadcastTo(n.inputLike(2, x), x.sizes()));
  if (!n.wantsOutput(1) && !n.wantsOutput(2))
    return n.output(n.apply("layer_norm", operands, {n.option("axes", axes), epsilon(n)}));
  Operands results = withMoments(n, operands, axes, epsilon(n));
  n.output(results[0]);
  n.output(n.cast(results[1], stash));
  n.output(n.cast(results[2], stash));
}

void rmsNormalization(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Operand scale = n.broadcastTo(n.input(1, Floats), x.sizes());
  n.ignoreAttribute("stash_type");
  Operand y = n.apply("rms_norm", {x, scale}, {n.option("axes", trailingAxes(n, x)), epsilon(n)});
  n.output(n.cast(y, scale.type));
}

/// ONNX Runtime's forerunner of RMSNormalization, which it puts in the default domain.
void simplifiedLayerNormalization(NodeImporter &n) {
  rmsNormalization(n);
  if (!n.wantsOutput(1))
    return;
  Operand x = n.input(0);
  Integers axes = trailingAxes(n, x);
  ResultRange results =
      n.compositeWithResults("rms_norm", x.value, {x.value.getType(), typePerRow(x, axes)},
                             {n.option("axes", axes), epsilon(n)});
  n.output(n.cast(x.with(results[1]), stashType(n)));
}

void instanceNormalization(NodeImporter &n) {
  Operand x = channelsInput(n);
  n.output(n.apply("layer_norm", {x, perChannel(n, 1, x), perChannel(n, 2, x)},
                   {n.option("axes", axesBetween(2, x.rank())), epsilon(n)}));
}

void groupNormalization(NodeImporter &n) {
  Operand x = channelsInput(n);
  n.ignoreAttribute("stash_type");
  Expr groups = n.requiredAttribute<int64_t>("num_groups");
  Exprs sizes = x.sizes();
  sizes[1] = n.divideEvenly(sizes[1], groups, "its groups do not divide the channels");
  sizes.insert(sizes.begin() + 1, groups);
  // Before opset 21 the scale and the bias are per group.
  Exprs affine(x.rank(), 1);
  affine[0] = groups;
  affine[1] = n.opset() < 21 ? 1 : sizes[2];
  auto grouped = [&](size_t index) {
    return x.with(n.reshape(n.withSizes(n.inputLike(index, x), product(affine)), affine));
  };
  Operand y = n.apply("layer_norm", {x.with(n.reshape(x, sizes)), grouped(1), grouped(2)},
                      {n.option("axes", axesBetween(2, x.rank() + 1)), epsilon(n)});
  n.output(x.with(n.reshape(y, x.sizes())));
}

void batchNormalization(NodeImporter &n) {
  // A list is a batch with one channel.
  bool isList = n.input(0).rank() == 1;
  Operand x = isList ? n.unsqueeze(n.input(0, Floats), 1) : channelsInput(n);
  if ((n.opset() < 7 && !n.flag("is_test")) || (n.opset() < 9 && !n.flag("spatial", true)))
    fail("only its spatial inference mode is supported before opset 9; export the model with a "
         "recent opset");
  double momentum = n.real("momentum", 0.9F);
  Operands operands{x, perChannel(n, 3, x), perChannel(n, 4, x), perChannel(n, 1, x),
                    perChannel(n, 2, x)};
  Operands updated;
  if (n.flag("training_mode")) {
    Integers axes = axesBetween(0, x.rank());
    axes.erase(axes.begin() + 1);
    for (size_t index : {1, 2}) {
      Operand current = index == 1 ? centerOf(n, x, axes) : statistic(n, "variance", x, axes);
      Operand running = n.withSizes(n.input(index + 2), x.size(1));
      Value old = n.cast(running, current.type);
      Value kept = n.make<arith::MulFOp>(old, n.constantLike(old, momentum));
      Value added = n.make<arith::MulFOp>(current.value, n.constantLike(old, 1 - momentum));
      updated.push_back(n.cast(current.with(n.make<arith::AddFOp>(kept, added)), running.type));
      operands[index] = n.unsqueeze(current, axesBetween(1, x.rank() - 1));
    }
  }
  Operand y = n.apply("batch_norm", operands, epsilon(n));
  n.output(isList ? n.squeeze(y, 1) : y);
  for (const Operand &running : updated)
    n.output(running);
}

/// The greatest magnitude along `axes`, or 1 where that is 0 or not finite. No power of a quotient
/// by it overflows, and the largest does not vanish.
Operand scaleOfRows(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  Value peak = n.reduce(Combiner::Max, n.make<math::AbsFOp>(x.value), axes);
  // A number differs from its half unless it is 0 or infinite, and NaN compares false.
  Value half = n.make<arith::MulFOp>(peak, n.constantLike(peak, 0.5));
  Value isUsable = n.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, half, peak);
  return x.with(n.make<arith::SelectOp>(isUsable, peak, n.constantLike(peak, 1)));
}

void lpNormalization(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  int64_t order = n.integer("p", 2);
  if (order != 1 && order != 2)
    invalid("its p is {}, not 1 or 2", order);
  // The result fits even where the norm does not.
  x = x.with(n.make<arith::DivFOp>(x.value, spread(n, scaleOfRows(n, x, axis), x, axis)));
  Value norm = normAlong(n, x, axis, order);
  Value isZero = n.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, norm, n.constantLike(norm, 0));
  Value divisor = n.make<arith::SelectOp>(isZero, n.constantLike(norm, 1), norm);
  n.output(x.with(n.make<arith::DivFOp>(x.value, spread(n, x.with(divisor), x, axis))));
}

void meanVarianceNormalization(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Integers axes = n.setOfAxes(
      n.attribute<std::vector<int64_t>>("axes").value_or(std::vector<int64_t>{0, 2, 3}), x.rank());
  if (axes.empty())
    axes = axesBetween(0, x.rank());
  Operand centered =
      x.with(n.make<arith::SubFOp>(x.value, spread(n, centerOf(n, x, axes), x, axes)));
  // Through the norm, since the variance may overflow where its root does not.
  Operand norm = normAlong(n, centered, axes, 2);
  Expr count = product(llvm::map_to_vector(axes, [&](int64_t axis) { return x.size(axis); }));
  Value root =
      n.make<math::SqrtOp>(n.cast({n.iota(norm.sizes(), count), DType::I64}, x.type).value);
  Value deviation = n.make<arith::AddFOp>(n.make<arith::DivFOp>(norm.value, root),
                                          n.constantLike(norm, n.real("epsilon", 1e-9F)));
  n.output(x.with(n.make<arith::DivFOp>(centered.value, spread(n, x.with(deviation), x, axes))));
}

void localResponseNormalization(NodeImporter &n) {
  Operand x = channelsInput(n);
  auto window = n.requiredAttribute<int64_t>("size");
  if (window < 1)
    invalid("its size is {}, and must be positive", window);
  Operand squares = x.with(n.make<arith::MulFOp>(x.value, x.value));
  // Past the last channel there are only zeros.
  int64_t reach = x.sizes()[1].asConstant().value_or(window);
  int64_t before = std::min((window - 1) / 2, reach);
  int64_t after = std::min(window / 2, reach);
  squares = padded(n, squares, 1, {before, after}, "constant");
  Exprs sizes = x.sizes();
  Exprs map = identityIndex(sizes.size());
  map[1] = map[1] + Expr::variable(sizes.size());
  sizes.push_back(before + 1 + after);
  Value total = n.reduce(Combiner::Sum, n.view(squares, sizes, map), x.rank());

  double weight = n.real("alpha", 1e-4F) / static_cast<double>(window);
  Value weighted = n.make<arith::MulFOp>(total, n.constantLike(x, weight));
  Value base = n.make<arith::AddFOp>(weighted, n.constantLike(x, n.real("bias", 1)));
  Value divisor = n.apply("pow", {x.with(base), x.with(n.constantLike(x, n.real("beta", 0.75)))});
  n.output(x.with(n.make<arith::DivFOp>(x.value, divisor)));
}

constexpr OpImporter kOps[] = {
    {"BatchNormalization", batchNormalization},
    {"GroupNormalization", groupNormalization},
    {"InstanceNormalization", instanceNormalization},
    {"LRN", localResponseNormalization},
    {"LayerNormalization", layerNormalization},
    {"LpNormalization", lpNormalization},
    {"MeanVarianceNormalization", meanVarianceNormalization},
    {"RMSNormalization", rmsNormalization},
    {"SimplifiedLayerNormalization", simplifiedLayerNormalization},
};

} // namespace

ArrayRef<OpImporter> normalizationOps() { return kOps; }

} // namespace fusec::onnx
