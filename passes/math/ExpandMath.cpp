// Rewrites `arith` and `math` ops on scalars and vectors into ones that the target has instructions
// for and that are defined for all operands. The result calls no library.
//
//   Before:  %y = math.rsqrt %x : bf16
//   After:   %wide = arith.shli (arith.extui %bitsOfX), 16        as f32
//            %r = arith.divf 1.0, (math.sqrt %wide)
//            %bitsOfY = %r rounded to its upper 16 bits
//
// Elementary functions become polynomials, f16 and bf16 become i16 and compute in f32, and integer
// divisions, shifts and conversions get guards. docs/numerics.md says what each op then means.
//
// Runs last before the conversion to LLVM, on every back end: a few formulas split their block.
#include "passes/common/Passes.h"
#include "passes/math/Formulas.h"
#include "passes/math/Functions.h"
#include "passes/math/NarrowFloats.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace fusec::numerics {
namespace {

Type resultElement(Operation *op) { return getElementTypeOrSelf(op->getResult(0)); }

SmallVector<Type> typesOf(Operation *op) {
  return llvm::to_vector(llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()));
}

bool hasNarrowFloats(Operation *op) {
  return llvm::any_of(typesOf(op), [](Type t) { return isNarrowFloat(getElementTypeOrSelf(t)); });
}

bool isLanewiseMath(Operation *op) {
  return isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         llvm::none_of(typesOf(op), llvm::IsaPred<TensorType, BaseMemRefType>);
}

LogicalResult checkSupported(Operation *op) {
  for (Type type : typesOf(op)) {
    Type element = getElementTypeOrSelf(type);
    if (!isa<Float64Type, Float32Type, Float16Type, BFloat16Type, IndexType>(element) &&
        !(element.isInteger() && element.getIntOrFloatBitWidth() <= 64))
      return op->emitOpError("computes in ")
             << element << "; use f64, f32, f16, bf16 or integers of up to 64 bits";
    if (auto vector = dyn_cast<VectorType>(type); vector && vector.getRank() != 1)
      return op->emitOpError("computes in ") << type << "; use vectors with one axis";
  }
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    if (!isa<IntegerAttr, FloatAttr, DenseElementsAttr>(constant.getValue()))
      return op->emitOpError("must list its elements; write them as dense<...>");
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return op->emitOpError("is not supported; write the scaling and the cast as separate ops");
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    if (truncate.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) !=
        arith::RoundingMode::to_nearest_even)
      return op->emitOpError("can only round to nearest even; remove the rounding mode");
  return success();
}

/// Removes what would let LLVM change a result or call it undefined.
void dropFlags(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op))
    if (auto flags = flagged.getFastMathFlagsAttr();
        flags && flags.getValue() != arith::FastMathFlags::none)
      op->setAttr(flagged.getFastMathAttrName(),
                  arith::FastMathFlagsAttr::get(context, arith::FastMathFlags::none));
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    if (flagged.hasNoSignedWrap() || flagged.hasNoUnsignedWrap())
      op->setAttr(flagged.getIntegerOverflowAttrName(),
                  arith::IntegerOverflowFlagsAttr::get(context, arith::IntegerOverflowFlags::none));
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    truncate.removeRoundingmodeAttr();
}

/// Expands the ops of one region.
class Expander {
public:
  Expander(Region &region, MathFeatures features) : emitter(region, features) {}

  void expand(Operation *op);
  /// Removes the casts between i16 and narrow floats that only joined expanded ops.
  void cancelCasts();

private:
  Lanes bitsOf(Value value);
  Value fromBits(Lanes bits, Type element);
  std::optional<Lanes> expandOnBits(Operation *op);
  Results computeWide(Operation *op);
  Value roundToBf16(Operation *op);
  bool holdsBf16(Value wide);
  bool keepsBf16(Operation *op);

  Emitter emitter;
  SmallVector<arith::BitcastOp> castsFromBits;
  /// For a bf16 result, the same number without the detour through narrow lanes.
  DenseMap<Value, Value> asF32;
  /// The f32 values that are bf16 numbers, as after a ReLU of one. They need no rounding.
  DenseSet<Value> widenedBf16;
};

/// Narrow floats as i16, and anything else as it is.
Lanes Expander::bitsOf(Value value) {
  Lanes lanes(emitter, value);
  if (!isNarrowFloat(lanes.element()))
    return lanes;
  if (auto cast = value.getDefiningOp<arith::BitcastOp>())
    if (Lanes source(emitter, cast.getIn()); !source.isFloat())
      return source;
  return lanes.bits();
}

Value Expander::fromBits(Lanes bits, Type element) {
  if (!isNarrowFloat(element))
    return bits.value();
  Value value = bits.cast<arith::BitcastOp>(element).value();
  castsFromBits.push_back(value.getDefiningOp<arith::BitcastOp>());
  return value;
}

/// The ops that only move bits, and so keep even the payload of a NaN.
std::optional<Lanes> Expander::expandOnBits(Operation *op) {
  auto operand = [&](unsigned i) { return bitsOf(op->getOperand(i)); };
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    Type i16 = emitter.getI16Type();
    TypedAttr bits;
    if (auto scalar = dyn_cast<FloatAttr>(constant.getValue()))
      bits = emitter.getIntegerAttr(i16, scalar.getValue().bitcastToAPInt());
    else
      bits = cast<DenseElementsAttr>(constant.getValue()).bitcast(i16);
    return Lanes(emitter, arith::ConstantOp::create(emitter, bits));
  }
  if (isa<arith::BitcastOp>(op))
    return operand(0);
  if (isa<arith::SelectOp>(op))
    return select(operand(0), operand(1), operand(2));
  if (isa<arith::NegFOp>(op))
    return operand(0) ^ 0x8000;
  if (isa<math::AbsFOp>(op))
    return operand(0) & 0x7fff;
  if (isa<math::CopySignOp>(op))
    return (operand(0) & 0x7fff) | (operand(1) & 0x8000);
  return std::nullopt;
}

/// The op's results, with narrow floats not yet rounded: as f32, or as f64 where f32 would round.
Results Expander::computeWide(Operation *op) {
  SmallVector<Lanes, 3> operands;
  for (Value value : op->getOperands()) {
    Type element = getElementTypeOrSelf(value);
    if (Value known = asF32.lookup(value))
      operands.emplace_back(emitter, known);
    else
      operands.push_back(isNarrowFloat(element) ? widen(bitsOf(value), element)
                                                : Lanes(emitter, value));
  }
  bool isNarrow = isNarrowFloat(resultElement(op));
  if (isNarrow && isa<math::FmaOp>(op))
    return {fmaRoundedToOdd(operands[0], operands[1], operands[2])};
  if (const Formula *formula = formulaFor(op))
    return (*formula)(op, operands);
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return {integerForNarrowing(operands[0], isa<arith::SIToFPOp>(op))};
  if (isa<arith::TruncFOp>(op))
    return {operands[0]};
  if (isa<arith::ExtFOp>(op))
    return {operands[0].cast<arith::ExtFOp>(resultElement(op))};

  // f32 has over twice the digits, so rounding + - * / sqrt a second time does no harm.
  Operation *wide = emitter.clone(*op);
  for (auto [use, operand] : llvm::zip_equal(wide->getOpOperands(), operands))
    use.set(operand.value());
  if (isNarrow)
    wide->getResult(0).setType(operands[0].value().getType());
  return {Lanes(emitter, wide->getResult(0))};
}

bool Expander::holdsBf16(Value wide) {
  if (std::optional<double> number = Lanes(emitter, wide).constantFloat())
    return (std::bit_cast<uint32_t>(static_cast<float>(*number)) & 0xffff) == 0;
  return widenedBf16.contains(wide);
}

/// Whether an op's result is f32, and a bf16 number.
bool Expander::keepsBf16(Operation *op) {
  if (!resultElement(op).isF32())
    return false;
  if (isa<arith::ExtFOp>(op))
    return getElementTypeOrSelf(op->getOperand(0)).isBF16();
  return isa<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp>(op) &&
         llvm::all_of(op->getOperands().take_back(2), [&](Value x) { return holdsBf16(x); });
}

Value Expander::roundToBf16(Operation *op) {
  bool hasShortPayload = emitter.features.keepsPayloads &&
                         isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp>(op);
  Lanes wide = computeWide(op).front();
  Lanes rounded =
      widenedBf16.contains(wide.value()) ? wide.bits() : roundAsBf16(wide, hasShortPayload);
  Value result = fromBits(resize(rounded >> 16, 16), resultElement(op));
  asF32[result] = (rounded & -0x10000).asFloat().value();
  return result;
}

void Expander::expand(Operation *op) {
  dropFlags(op);
  bool isNarrow = hasNarrowFloats(op);
  bool givesBf16 = keepsBf16(op);
  if (!isNarrow && !formulaFor(op)) {
    if (givesBf16)
      widenedBf16.insert(op->getResult(0));
    return;
  }
  emitter.setLoc(op->getLoc());
  emitter.setInsertionPoint(op);
  Type element = resultElement(op);
  SmallVector<Value, 2> replacements;
  if (std::optional<Lanes> bits = isNarrow ? expandOnBits(op) : std::nullopt)
    replacements.push_back(fromBits(*bits, element));
  else if (element.isBF16() && op->getNumResults() == 1)
    replacements.push_back(roundToBf16(op));
  else
    for (Lanes result : computeWide(op))
      replacements.push_back(
          fromBits(isNarrowFloat(element) ? narrow(result, element) : result, element));
  if (givesBf16)
    widenedBf16.insert(replacements.front());
  op->replaceAllUsesWith(replacements);
  op->erase();
}

void Expander::cancelCasts() {
  for (arith::BitcastOp cast : castsFromBits) {
    // `bitsOf` could not see through this cast from blocks that come earlier in the region.
    for (Operation *user : llvm::make_early_inc_range(cast->getUsers())) {
      if (isa<arith::BitcastOp>(user) && user->getResult(0).getType() == cast.getIn().getType()) {
        user->getResult(0).replaceAllUsesWith(cast.getIn());
        user->erase();
      }
    }
    if (cast->use_empty())
      cast->erase();
  }
}

class ExpandMathPass : public PassWrapper<ExpandMathPass, OperationPass<>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ExpandMathPass)

  explicit ExpandMathPass(MathFeatures features) {
    fusedMultiplyAdd = features.fusedMultiplyAdd;
    rounding = features.rounding;
    halfConversion = features.halfConversion;
    keepsPayloads = features.keepsPayloads;
  }
  // The pass manager copies the options' values itself.
  ExpandMathPass(const ExpandMathPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-expand-math"; }
  StringRef getDescription() const override {
    return "Expand elementary functions, narrow floats and partial integer ops into inline code";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, math::MathDialect, LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    llvm::MapVector<Region *, SmallVector<Operation *>> work;
    WalkResult walked = getOperation()->walk([&](Operation *op) -> WalkResult {
      if (!isLanewiseMath(op))
        return WalkResult::advance();
      work[op->getParentRegion()].push_back(op);
      return checkSupported(op);
    });
    if (walked.wasInterrupted())
      return signalPassFailure();

    for (auto &[region, ops] : work) {
      Expander expander(*region, {fusedMultiplyAdd, rounding, halfConversion, keepsPayloads});
      for (Operation *op : ops)
        expander.expand(op);
      expander.cancelCasts();
      if (region->getParentOp()->hasTrait<OpTrait::SingleBlock>() && !region->hasOneBlock()) {
        region->getParentOp()->emitOpError(
            "cannot hold the branches that its math needs; lower it to blocks first");
        return signalPassFailure();
      }
    }
  }

private:
  Option<bool> fusedMultiplyAdd{*this, "fused-multiply-add",
                                llvm::cl::desc("The target has a fused multiply-add")};
  Option<bool> rounding{*this, "rounding",
                        llvm::cl::desc("The target has floor, ceil, trunc and round to even")};
  Option<bool> halfConversion{*this, "half-conversion",
                              llvm::cl::desc("The target converts between f16 and f32")};
  Option<bool> keepsPayloads{*this, "keeps-payloads",
                             llvm::cl::desc("A NaN result has the payload of an operand, or none")};
};

} // namespace
} // namespace fusec::numerics

std::unique_ptr<Pass> fusec::createExpandMathPass(MathFeatures features) {
  return std::make_unique<numerics::ExpandMathPass>(features);
}
