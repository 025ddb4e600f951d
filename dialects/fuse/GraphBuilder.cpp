#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {

Value GraphBuilder::constant(TypedAttr scalar, ArrayRef<Expr> sizes) {
  auto elements = DenseElementsAttr::get(tensorType({}, scalar.getType()), Attribute(scalar));
  return view(make<arith::ConstantOp>(elements), sizes, {});
}

Value GraphBuilder::constantLike(Value like, double value) {
  Type element = elementTypeOf(like);
  if (isa<FloatType>(element))
    return constant(getFloatAttr(element, value), sizesOf(like));
  APInt bits = APInt(64, static_cast<int64_t>(value), /*isSigned=*/true)
                   .trunc(element.getIntOrFloatBitWidth());
  return constant(getIntegerAttr(element, bits), sizesOf(like));
}

Value GraphBuilder::iota(ArrayRef<Expr> sizes, const Expr &expr) {
  return make<IotaOp>(tensorType(sizes, getI64Type()),
                      IndexMapAttr::get(getContext(), sizes.size(), expr));
}

Value GraphBuilder::view(Value source, ArrayRef<Expr> sizes, ArrayRef<Expr> map) {
  Type type = tensorType(sizes, elementTypeOf(source));
  if (type == source.getType() && map == ArrayRef<Expr>(identityIndex(sizes.size())))
    return source;
  return make<ViewOp>(type, source, IndexMapAttr::get(getContext(), sizes.size(), map));
}

Value GraphBuilder::broadcast(Value source, ArrayRef<Expr> sizes) {
  Exprs from = sizesOf(source);
  if (ArrayRef<Expr>(from) == sizes)
    return source;
  Exprs map;
  for (auto [axis, size] : llvm::enumerate(from))
    map.push_back(size == 1 ? 0 : Expr::variable(sizes.size() - from.size() + axis));
  return view(source, sizes, map);
}

Value GraphBuilder::transpose(Value source, ArrayRef<int64_t> order) {
  Exprs from = sizesOf(source);
  Exprs sizes;
  Exprs map(order.size());
  for (auto [axis, sourceAxis] : llvm::enumerate(order)) {
    sizes.push_back(from[sourceAxis]);
    map[sourceAxis] = Expr::variable(axis);
  }
  return view(source, sizes, map);
}

Value GraphBuilder::reshape(Value source, ArrayRef<Expr> sizes) {
  Exprs from = sizesOf(source);
  if (ArrayRef<Expr>(from) == sizes)
    return source;
  Exprs map = delinearize(linearize(identityIndex(sizes.size()), sizes), from);
  return view(source, sizes, Ranges().over(sizes).simplify(map));
}

Value GraphBuilder::slice(Value source, int64_t axis, const Expr &start, const Expr &size,
                          int64_t step) {
  Exprs sizes = sizesOf(source);
  Exprs map = identityIndex(sizes.size());
  sizes[axis] = size;
  map[axis] = size == 1 ? start : start + map[axis] * step;
  return view(source, sizes, map);
}

Value GraphBuilder::reduce(Combiner combiner, Value input, ArrayRef<int64_t> axes, bool keepAxes) {
  if (axes.empty())
    return input;
  Exprs withUnits = sizesOf(input);
  Exprs kept;
  Exprs keptIndex;
  for (auto [axis, size] : llvm::enumerate(withUnits)) {
    if (llvm::is_contained(axes, static_cast<int64_t>(axis))) {
      size = 1;
    } else {
      kept.push_back(size);
      keptIndex.push_back(Expr::variable(axis));
    }
  }
  Value result = make<ReduceOp>(tensorType(kept, elementTypeOf(input)), combiner, input, axes);
  return keepAxes ? view(result, withUnits, keptIndex) : result;
}

Value GraphBuilder::sort(Value input, int64_t axis, const Expr &count, bool descending,
                         bool isUnsigned) {
  Exprs sizes = sizesOf(input);
  sizes[axis] = count;
  return make<SortOp>(tensorType(sizes, getI64Type()), input, axis, descending, isUnsigned);
}

Value GraphBuilder::contract(StringRef equation, Value lhs, Value rhs) {
  Equation letters = Equation::split(equation);
  Exprs sizes;
  for (char letter : letters.result)
    sizes.push_back(letters.lhs.contains(letter) ? sizesOf(lhs)[letters.lhs.find(letter)]
                                                 : sizesOf(rhs)[letters.rhs.find(letter)]);
  return make<ContractOp>(tensorType(sizes, elementTypeOf(lhs)), equation, lhs, rhs);
}

Value GraphBuilder::concat(int64_t axis, ValueRange inputs) {
  if (inputs.size() == 1)
    return inputs.front();
  Exprs sizes = sizesOf(inputs.front());
  for (Value input : inputs.drop_front())
    sizes[axis] = sizes[axis] + sizesOf(input)[axis];
  return make<ConcatOp>(tensorType(sizes, elementTypeOf(inputs.front())), axis, inputs);
}

Value GraphBuilder::gather(Value source, ValueRange indices, bool wrap) {
  return make<GatherOp>(tensorType(sizesOf(indices.front()), elementTypeOf(source)), source,
                        indices, wrap);
}

Value GraphBuilder::scatter(Value dest, ValueRange indices, Value updates, bool wrap,
                            std::optional<Combiner> combiner) {
  return make<ScatterOp>(dest.getType(), dest, indices, updates, wrap,
                         combiner ? CombinerAttr::get(getContext(), *combiner) : nullptr);
}

Value GraphBuilder::composite(StringRef name, ValueRange inputs, Type result,
                              ArrayRef<NamedAttribute> options) {
  return CompositeOp::create(*this, result, name, inputs,
                             options.empty() ? nullptr : getDictionaryAttr(options))
      .getResult(0);
}

Value GraphBuilder::convert(Value value, Type element, bool fromUnsigned, bool toUnsigned) {
  Type from = elementTypeOf(value);
  if (from == element)
    return value;
  Type type = cast<RankedTensorType>(value.getType()).clone(element);
  fromUnsigned |= from.isInteger(1);
  unsigned fromBits = from.getIntOrFloatBitWidth();
  unsigned toBits = element.getIntOrFloatBitWidth();
  if (isa<FloatType>(from)) {
    if (element.isInteger(1))
      return make<arith::CmpFOp>(arith::CmpFPredicate::UNE, value, constantLike(value, 0));
    if (isa<IntegerType>(element))
      return toUnsigned ? make<arith::FPToUIOp>(type, value) : make<arith::FPToSIOp>(type, value);
    if (fromBits == toBits)
      return make<arith::TruncFOp>(type, widen(value));
    return fromBits < toBits ? make<arith::ExtFOp>(type, value)
                             : make<arith::TruncFOp>(type, value);
  }
  if (element.isInteger(1))
    return make<arith::CmpIOp>(arith::CmpIPredicate::ne, value, constantLike(value, 0));
  if (isa<FloatType>(element))
    return fromUnsigned ? make<arith::UIToFPOp>(type, value) : make<arith::SIToFPOp>(type, value);
  if (toBits < fromBits)
    return make<arith::TruncIOp>(type, value);
  return fromUnsigned ? make<arith::ExtUIOp>(type, value) : make<arith::ExtSIOp>(type, value);
}

Value GraphBuilder::widen(Value value) {
  Type element = elementTypeOf(value);
  return element.isF16() || element.isBF16() ? convert(value, getF32Type()) : value;
}

void GraphBuilder::require(const Condition &condition, const Twine &message) {
  RequireOp::create(*this, ConditionAttr::get(getContext(), condition), getStringAttr(message));
}

Value createCombine(ImplicitLocOpBuilder &builder, Combiner combiner, Value lhs, Value rhs) {
  bool isFloat = isa<FloatType>(elementTypeOf(lhs));
  auto either = [&]<typename FloatOp, typename IntegerOp>() -> Value {
    if (isFloat)
      return FloatOp::create(builder, lhs, rhs);
    return IntegerOp::create(builder, lhs, rhs);
  };
  switch (combiner) {
  case Combiner::Sum:
    return either.operator()<arith::AddFOp, arith::AddIOp>();
  case Combiner::Product:
    return either.operator()<arith::MulFOp, arith::MulIOp>();
  case Combiner::Max:
    return either.operator()<arith::MaximumFOp, arith::MaxSIOp>();
  case Combiner::Min:
    return either.operator()<arith::MinimumFOp, arith::MinSIOp>();
  case Combiner::UnsignedMax:
    return arith::MaxUIOp::create(builder, lhs, rhs);
  case Combiner::UnsignedMin:
    return arith::MinUIOp::create(builder, lhs, rhs);
  }
  llvm_unreachable("unknown combiner");
}

Value createConvert(ImplicitLocOpBuilder &builder, Value value, Type type, bool zeroExtends) {
  if (value.getType() == type)
    return value;
  if (zeroExtends)
    return arith::ExtUIOp::create(builder, type, value);
  if (isa<IntegerType>(elementTypeOf(value)))
    return arith::ExtSIOp::create(builder, type, value);
  if (byteWidthOf(getElementTypeOrSelf(type)) > byteWidthOf(elementTypeOf(value)))
    return arith::ExtFOp::create(builder, type, value);
  return arith::TruncFOp::create(builder, type, value);
}

TypedAttr neutralOf(Combiner combiner, Type element) {
  if (combiner == Combiner::Sum && isa<FloatType>(element))
    return FloatAttr::get(element, -0.0);
  return identityOf(combiner, element);
}

TypedAttr identityOf(Combiner combiner, Type element) {
  if (auto type = dyn_cast<FloatType>(element)) {
    if (combiner == Combiner::Sum || combiner == Combiner::Product)
      return FloatAttr::get(type, combiner == Combiner::Sum ? 0.0 : 1.0);
    return FloatAttr::get(type,
                          APFloat::getInf(type.getFloatSemantics(), combiner == Combiner::Max));
  }
  unsigned bits = element.getIntOrFloatBitWidth();
  switch (combiner) {
  case Combiner::Product:
    return IntegerAttr::get(element, APInt(bits, 1));
  case Combiner::Max:
    return IntegerAttr::get(element, APInt::getSignedMinValue(bits));
  case Combiner::Min:
    return IntegerAttr::get(element, APInt::getSignedMaxValue(bits));
  case Combiner::UnsignedMin:
    return IntegerAttr::get(element, APInt::getMaxValue(bits));
  default:
    return IntegerAttr::get(element, APInt::getZero(bits));
  }
}

} // namespace fusec
