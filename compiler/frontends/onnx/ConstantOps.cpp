// ONNX ops that make a tensor from attributes and sizes.
#include "compiler/frontends/onnx/Amounts.h"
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
  for (StringRef name : {"value", "sparse_value"})
    if (auto stored = n.attribute<StoredTensor>(name))
      return n.output(storedValue(n, *stored));
  if (auto value = n.attribute<int64_t>("value_int"))
    return n.output(fromList<int64_t>(n, DType::I64, *value, {}));
  if (auto value = n.attribute<float>("value_float"))
    return n.output(fromList<float>(n, DType::F32, *value, {}));
  if (auto list = n.attribute<std::vector<int64_t>>("value_ints"))
    return n.output(fromList<int64_t>(n, DType::I64, *list, {std::ssize(*list)}));
  if (auto list = n.attribute<std::vector<float>>("value_floats"))
    return n.output(fromList<float>(n, DType::F32, *list, {std::ssize(*list)}));
  fail("it has no value, or one that is a string, which is not supported; store the value as a "
       "tensor of numbers");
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

/// An integer, or a float that is known to hold one.
std::optional<Amount> asWhole(NodeImporter &n, const Operand &scalar) {
  if (!isFloat(scalar.type))
    return amountOf(n, scalar);
  // A size from data has no bound by which a float would be known to hold it.
  if (auto conversion = scalar.value.getDefiningOp<arith::SIToFPOp>()) {
    std::optional<Elements> source = n.evaluator().peek(conversion.getIn());
    if (const Expr *size = source ? &std::get<Expr>(source->front()) : nullptr;
        size && n.sizes().isFromData(*size)) {
      int64_t limit = int64_t{1} << (scalar.type == DType::F64 ? 53 : 24);
      n.sizes().demand(atMost(max(*size, -*size), limit), "its type cannot count that far");
      return *size;
    }
  }
  std::optional<Elements> elements = n.evaluator().evaluate(scalar);
  if (!elements)
    return std::nullopt;
  if (const auto *fraction = std::get_if<Fraction>(&elements->front()))
    return fraction->denominator == 1 ? std::optional(fraction->numerator) : std::nullopt;
  double number = std::get<double>(elements->front());
  if (number != std::floor(number) || std::abs(number) > 0x1p53)
    return std::nullopt;
  return static_cast<int64_t>(number);
}

Operand fractionalRange(NodeImporter &n, const Operand &start, Value limit, Value step) {
  // ONNX Runtime subtracts in the tensor's type and divides in f64, and the count depends on that.
  Value span = n.convert(n.make<arith::SubFOp>(limit, start.value), n.getF64Type());
  Value steps = n.make<math::CeilOp>(n.make<arith::DivFOp>(span, n.convert(step, n.getF64Type())));
  Value ends = n.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, n.make<arith::MulFOp>(steps, steps),
                                     n.constantLike(steps, 0x1p106));
  demandPositive(n, amountOf(n, {ends, DType::Bool}), "its range has no end");
  Exprs count = readSizes(n, greatest(n, amountOf(n, {steps, DType::F64}), 0), "count");
  Value index = n.cast({n.iota(count, Expr::variable(0)), DType::I64}, start.type);
  Value offset = n.make<arith::MulFOp>(index, n.broadcast(step, count));
  return start.with(n.make<arith::AddFOp>(offset, n.broadcast(start, count)));
}

void range(NodeImporter &n) {
  Operand like = n.input(0, SignedNumbers);
  n.ignoreAttribute("stash_type");
  Operands bounds;
  for (size_t index = 0; index < 3; ++index)
    bounds.push_back(like.with(elementAt(n, n.scalarInput(index, like), 0)));
  std::optional<Amount> start = asWhole(n, bounds[0]);
  std::optional<Amount> limit = asWhole(n, bounds[1]);
  std::optional<Amount> step = asWhole(n, bounds[2]);
  if (!start || !limit || !step)
    return n.output(fractionalRange(n, bounds[0], bounds[1], bounds[2]));
  Exprs count = readSizes(n, countSteps(n, *start, *limit, *step), "count");
  Value values = step->known() ? n.iota(count, *step->known() * Expr::variable(0))
                               : n.make<arith::MulIOp>(n.iota(count, Expr::variable(0)),
                                                       n.broadcast(step->scalar(n), count));
  values = start->known() && step->known()
               ? n.iota(count, *start->known() + *step->known() * Expr::variable(0))
               : n.make<arith::AddIOp>(values, n.broadcast(start->scalar(n), count));
  n.output(n.cast({values, DType::I64}, like.type));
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
  Expr depth = readSizes(n, amountOf(n, n.scalarInput(1, n.input(1, Numbers))), "depth").front();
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
