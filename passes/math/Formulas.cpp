#include "passes/math/Formulas.h"

#include "passes/math/Functions.h"
#include "passes/math/Hints.h"
#include "passes/math/Integers.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace fusec::numerics {
namespace {

using Formulas = DenseMap<TypeID, Formula>;

template <typename Op, typename... Operands>
Formulas::value_type entry(Lanes (*function)(Operands...)) {
  return {TypeID::get<Op>(), [function](Operation *, ArrayRef<Lanes> operands) {
            return [&]<size_t... I>(std::index_sequence<I...>) {
              return Results{function(operands[I]...)};
            }(std::index_sequence_for<Operands...>());
          }};
}

template <typename Op>
Formulas::value_type entry(Lanes (*conversion)(Lanes, Type)) {
  return {TypeID::get<Op>(), [conversion](Operation *op, ArrayRef<Lanes> operands) {
            return Results{conversion(operands[0], getElementTypeOrSelf(op->getResult(0)))};
          }};
}

Results expResults(Operation *op, ArrayRef<Lanes> operands) {
  return {op->hasAttr(kNotPositiveHint) ? expOfNegative(operands[0]) : exp(operands[0])};
}

Results sinCosResults(Operation *, ArrayRef<Lanes> operands) {
  auto [sine, cosine] = sinCos(operands[0]);
  return {sine, cosine};
}

Results isNormalResults(Operation *op, ArrayRef<Lanes> operands) {
  // Of the op's own type: the subnormals of f16 are normal in f32.
  auto type = cast<FloatType>(getElementTypeOrSelf(op->getOperand(0)));
  double smallest = APFloat::getSmallestNormalized(type.getFloatSemantics()).convertToDouble();
  return {(abs(operands[0]) >= smallest) & isFinite(operands[0])};
}

} // namespace

const Formula *formulaFor(Operation *op) {
  static const Formulas formulas = {
      {TypeID::get<math::ExpOp>(), expResults},
      entry<math::Exp2Op>(exp2),
      entry<math::ExpM1Op>(expm1),
      entry<math::LogOp>(log),
      entry<math::Log2Op>(log2),
      entry<math::Log10Op>(log10),
      entry<math::Log1pOp>(log1p),
      entry<math::PowFOp>(pow),
      entry<math::FPowIOp>(powInteger),
      entry<math::CbrtOp>(cbrt),
      entry<math::RsqrtOp>(rsqrt),
      entry<math::SinOp>(sin),
      entry<math::CosOp>(cos),
      {TypeID::get<math::SincosOp>(), sinCosResults},
      entry<math::TanOp>(tan),
      entry<math::AsinOp>(asin),
      entry<math::AcosOp>(acos),
      entry<math::AtanOp>(atan),
      entry<math::Atan2Op>(atan2),
      entry<math::SinhOp>(sinh),
      entry<math::CoshOp>(cosh),
      entry<math::TanhOp>(tanh),
      entry<math::AsinhOp>(asinh),
      entry<math::AcoshOp>(acosh),
      entry<math::AtanhOp>(atanh),
      entry<math::ErfOp>(erf),
      entry<math::ErfcOp>(erfc),
      entry<math::RoundEvenOp>(roundEven),
      entry<math::RoundOp>(round),
      entry<math::FloorOp>(floor),
      entry<math::CeilOp>(ceil),
      entry<math::TruncOp>(trunc),
      entry<math::FmaOp>(fma),
      entry<math::IsNaNOp>(isNaN),
      entry<math::IsInfOp>(isInfinite),
      entry<math::IsFiniteOp>(isFinite),
      {TypeID::get<math::IsNormalOp>(), isNormalResults},
      entry<math::ClampFOp>(clamp),
      entry<math::IPowIOp>(integerPower),
      entry<arith::RemFOp>(fmod),
      entry<arith::MaximumFOp>(maximum),
      entry<arith::MinimumFOp>(minimum),
      entry<arith::MaxNumFOp>(maximumNumber),
      entry<arith::MinNumFOp>(minimumNumber),
      entry<arith::DivSIOp>(divideSigned),
      entry<arith::DivUIOp>(divideUnsigned),
      entry<arith::RemSIOp>(remainderSigned),
      entry<arith::RemUIOp>(remainderUnsigned),
      entry<arith::FloorDivSIOp>(floorDivideSigned),
      entry<arith::CeilDivSIOp>(ceilDivideSigned),
      entry<arith::CeilDivUIOp>(ceilDivideUnsigned),
      entry<arith::ShLIOp>(guardedShiftLeft),
      entry<arith::ShRUIOp>(guardedShiftRight),
      entry<arith::ShRSIOp>(guardedShiftRightSigned),
      entry<arith::FPToSIOp>(saturateToSigned),
      entry<arith::FPToUIOp>(saturateToUnsigned),
  };
  auto found = formulas.find(op->getName().getTypeID());
  return found == formulas.end() ? nullptr : &found->second;
}

} // namespace fusec::numerics
