// The experimental ops that ONNX dropped in opset 10. Old models have them, and ONNX Runtime still
// runs them.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Operand times(NodeImporter &n, const Operand &x, double factor) {
  return x.with(n.make<arith::MulFOp>(x.value, n.constantLike(x, factor)));
}

void affine(NodeImporter &n) {
  Operand x = times(n, n.input(0, Floats), n.real("alpha", 1));
  n.output(x.with(n.make<arith::AddFOp>(x.value, n.constantLike(x, n.real("beta", 0)))));
}

/// `alpha * op(beta * x)`
void scaledActivation(NodeImporter &n, StringRef op) {
  Operand x = times(n, n.input(0, Floats), n.requiredAttribute<float>("beta"));
  n.output(times(n, importAs(n, op, x), n.requiredAttribute<float>("alpha")));
}

Operand imageInput(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  if (x.rank() != 4)
    invalid("its input has rank {}, not 4", x.rank());
  return x;
}

void imageScaler(NodeImporter &n) {
  Operand x = times(n, imageInput(n), n.real("scale", 1));
  auto list = n.attribute<std::vector<float>>("bias").value_or(std::vector<float>());
  if (list.empty())
    return n.output(x);
  Tensor bias = Tensor::allocate(DType::F32, {std::ssize(list)});
  llvm::copy(list, static_cast<float *>(bias.data));
  Value perChannel = n.withSizes(n.cast(n.stored(bias), x.type), x.size(1));
  n.output(
      x.with(n.make<arith::AddFOp>(x.value, n.view(perChannel, x.sizes(), Expr::variable(1)))));
}

void crop(NodeImporter &n) {
  Operand x = imageInput(n);
  // The left, top, right and bottom; and the height and width.
  auto border = n.requiredAttribute<std::vector<int64_t>>("border");
  auto kept = n.attribute<std::vector<int64_t>>("scale").value_or(std::vector<int64_t>());
  if (border.size() != 4 || (!kept.empty() && kept.size() != 2) ||
      !llvm::all_of(llvm::concat<int64_t>(border, kept), llvm::isUInt<62>))
    invalid("it needs a border of 4 numbers and a scale of 2 or none, which are not negative");
  for (int64_t axis : {2, 3}) {
    int64_t start = border[3 - axis];
    Expr size = kept.empty() ? x.size(axis) - start - border[5 - axis] : kept[axis - 2];
    std::string problem = fmt::format("it crops more than the sizes {} have", toString(x.sizes()));
    n.sizes().demand(atMost(0, size), problem);
    n.sizes().demand(atMost(start + size, x.size(axis)), problem);
    x = x.with(n.slice(x, axis, start, size));
  }
  n.output(x);
}

void dynamicSlice(NodeImporter &n) {
  Operands operands = {n.input(0), n.input(1, SignedIntegers), n.input(2, SignedIntegers)};
  if (n.hasInput(3))
    operands.push_back(n.input(3, SignedIntegers));
  n.output(importAs(n, "Slice", operands));
}

constexpr OpImporter kOps[] = {
    {"Affine", affine},
    {"Crop", crop},
    {"DynamicSlice", dynamicSlice},
    {"ImageScaler", imageScaler},
    {"ParametricSoftplus", [](NodeImporter &n) { scaledActivation(n, "Softplus"); }},
    {"Scale", [](NodeImporter &n) { n.output(times(n, n.input(0, Floats), n.real("scale", 1))); }},
    {"ScaledTanh", [](NodeImporter &n) { scaledActivation(n, "Tanh"); }},
};

} // namespace

ArrayRef<OpImporter> legacyOps() { return kOps; }

} // namespace fusec::onnx
