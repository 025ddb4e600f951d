//   Before:  %y = tosa.maximum %a, %b : ui8
//   After:   %y = arith.trunci (tosa.maximum (arith.extui %a), (arith.extui %b) : i32)
#include "passes/import/linalg/UnsignedTosa.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"

using namespace mlir;

namespace fusec {
namespace {

/// 0 for any other type.
unsigned unsignedWidth(Type type) {
  Type element = getElementTypeOrSelf(type);
  return element.isUnsignedInteger() ? element.getIntOrFloatBitWidth() : 0;
}

Type withWidth(Type tensor, unsigned width) {
  return cast<ShapedType>(tensor).clone(IntegerType::get(tensor.getContext(), width));
}

Type widened(Type type) { return withWidth(type, unsignedWidth(type) < 32 ? 32 : 64); }

Value widen(ImplicitLocOpBuilder &b, Value x) {
  Type signless = withWidth(x.getType(), unsignedWidth(x.getType()));
  return arith::ExtUIOp::create(b, widened(x.getType()),
                                UnrealizedConversionCastOp::create(b, signless, x).getResult(0));
}

bool castsFromFloat(Operation *op) {
  return isa<tosa::CastOp>(op) && isa<FloatType>(getElementTypeOrSelf(op->getOperand(0)));
}

bool hasWideForm(Operation *op) {
  return isa<tosa::AbsOp, tosa::BitwiseNotOp, tosa::ConcatOp, tosa::ReduceProductOp,
             tosa::ReduceSumOp, tosa::SliceOp, tosa::ArgMaxOp, tosa::ArithmeticRightShiftOp,
             tosa::CastOp, tosa::ClampOp, tosa::EqualOp, tosa::GreaterEqualOp, tosa::GreaterOp,
             tosa::MaximumOp, tosa::MinimumOp, tosa::MulOp, tosa::ReduceMaxOp, tosa::ReduceMinOp,
             tosa::ResizeOp>(op);
}

bool hasUi64(Operation *op) {
  return llvm::any_of(llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()),
                      [](Type type) { return unsignedWidth(type) >= 64; });
}

void widenOp(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (unsignedWidth(operand.get().getType()) != 0)
      operand.set(widen(b, operand.get()));
  Type type = op->getResult(0).getType();
  unsigned width = unsignedWidth(type);
  if (width == 0)
    return;
  Operation *wide = b.clone(*op);
  Value result = wide->getResult(0);
  result.setType(widened(type));
  auto bound = [&](int64_t value) { return b.getIntegerAttr(getElementTypeOrSelf(result), value); };
  if (auto clamp = dyn_cast<tosa::ClampOp>(wide)) {
    auto widenBound = [&](Attribute given) {
      return bound(static_cast<int64_t>(cast<IntegerAttr>(given).getValue().getZExtValue()));
    };
    clamp.setMinValAttr(widenBound(clamp.getMinVal()));
    clamp.setMaxValAttr(widenBound(clamp.getMaxVal()));
  }
  if (castsFromFloat(op))
    result = tosa::ClampOp::create(b, result.getType(), result, bound(0),
                                   bound((int64_t{1} << width) - 1));
  result = arith::TruncIOp::create(b, withWidth(type, width), result);
  op->replaceAllUsesWith(UnrealizedConversionCastOp::create(b, type, result));
  op->erase();
}

} // namespace

bool needsUnsignedArithmetic(Operation *op) {
  auto isUnsigned = [](Type type) { return unsignedWidth(type) != 0; };
  bool reads = llvm::any_of(op->getOperandTypes(), isUnsigned);
  if (isa<tosa::CastOp>(op))
    return reads || (castsFromFloat(op) && isUnsigned(op->getResult(0).getType()));
  // The rest only move bits, or work modulo the width, or have the sign in their patterns.
  return reads && (hasWideForm(op) ||
                   isa<tosa::AvgPool2dOp, tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp,
                       tosa::MatMulOp, tosa::NegateOp, tosa::TableOp, tosa::TransposeConv2DOp>(op));
}

void widenUnsignedTosa(func::FuncOp function) {
  function.walk([](Operation *op) {
    if (needsUnsignedArithmetic(op) && hasWideForm(op) && !hasUi64(op))
      widenOp(op);
  });
}

} // namespace fusec
