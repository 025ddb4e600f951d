// ONNX ops that make a tensor from attributes and sizes.
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/StorageTypes.h"

#include <cmath>

using namespace mlir;

namespace fusec::onnx {
namespace {

template <typename T>
Operand fromList(NodeImporter &n, DType type, ArrayRef<T> list, std::vector<int64_t> sizes) {
  Tensor tensor = Tensor::allocate(type, std::move(sizes));
  llvm::copy(list, static_cast<T *>(tensor.data));
  return n.stored(tensor);
}

void constant(NodeImporter &n) {
  if (auto stored = n.attribute<StoredTensor>("value"))
    return n.output(storedValue(n, *stored));
  if (auto value = n.attribute<int64_t>("value_int"))
    return n.output(fromList<int64_t>(n, DType::I64, *value, {}));
  if (auto value = n.attribute<float>("value_float"))
    return n.output(fromList<float>(n, DType::F32, *value, {}));
  if (auto list = n.attribute<std::vector<int64_t>>("value_ints"))
    return n.output(fromList<int64_t>(n, DType::I64, *list, {std::ssize(*list)}));
  if (auto list = n.attribute<std::vector<float>>("value_floats"))
    return n.output(fromList<float>(n, DType::F32, *list, {std::ssize(*list)}));
  fail("it has no value, or one that is a string or sparse, which is not supported; store the "
       "value as a dense tensor of numbers");
}

void constantOfShape(NodeImporter &n) {
  Exprs sizes = n.shapeInput(0);
  Operand fill{n.constant(n.getF32FloatAttr(0)), DType::F32};
  if (auto stored = n.attribute<StoredTensor>("value")) {
    fill = storedValue(n, *stored);
    fill = n.squeeze(fill, axesBetween(0, fill.rank()));
  }
  n.output(n.broadcastTo(fill, sizes));
}

void shape(NodeImporter &n) {
  Exprs sizes = n.input(0, AnyType).sizes();
  int64_t rank = std::ssize(sizes);
  auto bound = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  SmallVector<Value> entries;
  for (int64_t axis = bound(n.integer("start", 0)), end = bound(n.integer("end", rank)); axis < end;
       ++axis)
    entries.push_back(n.iota({1}, sizes[axis]));
  n.output(Operand{entries.empty() ? n.iota({0}, 0) : n.concat(0, entries), DType::I64});
}

void size(NodeImporter &n) {
  n.output(Operand{n.iota({}, product(n.input(0, AnyType).sizes())), DType::I64});
}

Element onlyElement(NodeImporter &n, size_t index, const Operand &like) {
  n.scalarInput(index, like);
  return n.knownInput(index, Numbers).front();
}

/// An integer, or a float that holds one.
std::optional<Expr> asWhole(const Element &element) {
  if (const auto *fraction = std::get_if<Fraction>(&element))
    return fraction->denominator == 1 ? std::optional(fraction->numerator) : std::nullopt;
  const auto *number = std::get_if<double>(&element);
  if (!number)
    return std::get<Expr>(element);
  if (*number != std::floor(*number) || std::abs(*number) > 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(*number);
}

void fractionalRange(NodeImporter &n, const Operand &like) {
  double start = n.realsInput(0).front();
  double step = n.realsInput(2).front();
  double span = n.realsInput(1).front() - start;
  // ONNX Runtime subtracts in the tensor's type and divides in f64, and the count depends on that.
  double count = std::ceil((like.type == DType::F64 ? span : static_cast<float>(span)) / step);
  if (!(std::abs(count) < 0x1p53))
    invalid("a range from {} by {} has no end", start, step);
  Value index = n.iota({std::max<int64_t>(static_cast<int64_t>(count), 0)}, Expr::variable(0));
  Value steps = n.cast({index, DType::I64}, like.type);
  Value offset = n.make<arith::MulFOp>(steps, n.constantLike(steps, step));
  n.output(like.with(n.make<arith::AddFOp>(offset, n.constantLike(steps, start))));
}

void range(NodeImporter &n) {
  Operand like = n.input(0, SignedNumbers);
  n.ignoreAttribute("stash_type");
  Element bounds[] = {onlyElement(n, 0, like), onlyElement(n, 1, like), onlyElement(n, 2, like)};
  std::optional<Expr> start = asWhole(bounds[0]);
  std::optional<Expr> limit = asWhole(bounds[1]);
  std::optional<Expr> step = asWhole(bounds[2]);
  if (!start || !limit || !step)
    return fractionalRange(n, like);
  Expr count = n.sizes().countSteps(*start, *limit, *step);
  n.output(n.cast({n.iota({count}, *start + *step * Expr::variable(0)), DType::I64}, like.type));
}

void eyeLike(NodeImporter &n) {
  Operand like = n.input(0);
  if (like.rank() != 2)
    invalid("its input has rank {}, not 2", like.rank());
  std::optional<int64_t> code = n.attribute<int64_t>("dtype");
  Value diagonal = n.iota(like.sizes(), Expr::variable(1) - Expr::variable(0));
  Value chosen = n.constant(n.getI64IntegerAttr(n.integer("k", 0)), like.sizes());
  Value isOne = n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, diagonal, chosen);
  n.output(n.cast({isOne, DType::Bool}, code ? elementTypeFor(*code, "its result") : like.type));
}

void oneHot(NodeImporter &n) {
  Operand indices = n.cast(n.input(0, Numbers), DType::I64);
  Operand values = n.withSizes(n.input(2), {2});
  Operand given = n.input(1, Numbers);
  Element element = onlyElement(n, 1, given);
  if (isFloat(given.type) && !asWhole(element))
    element = std::trunc(n.realsInput(1).front());
  Expr depth = asWhole(element).value_or(0);
  if (isUnsigned(given.type) && byteWidth(given.type) < 8 && depth.asConstant())
    depth = mod(depth, int64_t{1} << (8 * byteWidth(given.type)));
  n.sizes().demand(less(0, depth), "its depth is not a positive integer");
  int64_t axis = n.axisIn(n.integer("axis", -1), indices.rank() + 1);

  indices = n.unsqueeze(indices, axis);
  Exprs sizes = indices.sizes();
  sizes[axis] = depth;
  Value wanted = n.broadcast(indices, sizes);
  auto matches = [&](const Expr &index) {
    return n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, wanted, n.iota(sizes, index));
  };
  Value isHot = matches(Expr::variable(axis));
  if (n.opset() >= 11)
    isHot = n.make<arith::OrIOp>(isHot, matches(Expr::variable(axis) - depth));
  Value on = n.view(values, sizes, {1});
  n.output(values.with(n.make<arith::SelectOp>(isHot, on, n.view(values, sizes, {0}))));
}

constexpr OpImporter kOps[] = {
    {"Constant", constant}, {"ConstantOfShape", constantOfShape},
    {"EyeLike", eyeLike},   {"OneHot", oneHot},
    {"Range", range},       {"Shape", shape},
    {"Size", size},
};

} // namespace

ArrayRef<OpImporter> constantOps() { return kOps; }

} // namespace fusec::onnx
