#include "passes/graph/Fold.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr APFloat::roundingMode kNearestEven = APFloat::rmNearestTiesToEven;

TypedAttr foldFloats(Operation *op, Type type, APFloat a, const APFloat &b) {
  auto real = [&](const APFloat &value) -> TypedAttr { return FloatAttr::get(type, value); };
  return llvm::TypeSwitch<Operation *, TypedAttr>(op)
      .Case([&](arith::AddFOp) { return real(a + b); })
      .Case([&](arith::SubFOp) { return real(a - b); })
      .Case([&](arith::MulFOp) { return real(a * b); })
      .Case([&](arith::DivFOp) { return real(a / b); })
      .Case([&](arith::NegFOp) { return real(-a); })
      .Case<arith::ExtFOp, arith::TruncFOp>([&](auto) {
        bool inexact = false;
        a.convert(cast<FloatType>(type).getFloatSemantics(), kNearestEven, &inexact);
        return real(a);
      })
      .Case([&](arith::CmpFOp compare) -> TypedAttr {
        return BoolAttr::get(op->getContext(), applyCmpPredicate(compare.getPredicate(), a, b));
      })
      .Default(TypedAttr());
}

TypedAttr foldIntegers(Operation *op, Type type, const APInt &a, const APInt &b) {
  auto whole = [&](const APInt &value) -> TypedAttr { return IntegerAttr::get(type, value); };
  unsigned bits = type.getIntOrFloatBitWidth();
  return llvm::TypeSwitch<Operation *, TypedAttr>(op)
      .Case([&](arith::AddIOp) { return whole(a + b); })
      .Case([&](arith::SubIOp) { return whole(a - b); })
      .Case([&](arith::MulIOp) { return whole(a * b); })
      .Case([&](arith::AndIOp) { return whole(a & b); })
      .Case([&](arith::OrIOp) { return whole(a | b); })
      .Case([&](arith::XOrIOp) { return whole(a ^ b); })
      .Case([&](arith::ExtUIOp) { return whole(a.zext(bits)); })
      .Case<arith::ExtSIOp, arith::TruncIOp>([&](auto) { return whole(a.sextOrTrunc(bits)); })
      .Case<arith::SIToFPOp, arith::UIToFPOp>([&](auto) -> TypedAttr {
        APFloat value(cast<FloatType>(type).getFloatSemantics());
        value.convertFromAPInt(a, isa<arith::SIToFPOp>(op), kNearestEven);
        return FloatAttr::get(type, value);
      })
      .Case([&](arith::CmpIOp compare) {
        return whole(APInt(1, applyCmpPredicate(compare.getPredicate(), a, b) ? 1 : 0));
      })
      .Default(TypedAttr());
}

} // namespace

TypedAttr foldExactly(Operation *op) {
  TypedAttr first = splatValue(op->getOperand(0));
  TypedAttr last = splatValue(op->getOperands().back());
  if (!first || !last || first.getType() != last.getType())
    return nullptr;
  Type type = elementTypeOf(op->getResult(0));
  if (auto real = dyn_cast<FloatAttr>(first))
    return foldFloats(op, type, real.getValue(), cast<FloatAttr>(last).getValue());
  return foldIntegers(op, type, cast<IntegerAttr>(first).getValue(),
                      cast<IntegerAttr>(last).getValue());
}

} // namespace fusec
