#include "compiler/backends/halide/Arithmetic.h"

#include "dialects/fuse/GraphBuilder.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/StringMap.h"

namespace arith = mlir::arith;
namespace math = mlir::math;
using llvm::ArrayRef;
using llvm::dyn_cast;
using llvm::isa;
using llvm::SmallVector;
using mlir::Operation;
using mlir::Value;

namespace fusec::halide {
namespace {

/// The ops that are one term each.
std::optional<Op> counterpartOf(Operation *op) {
  static const llvm::StringMap<Op> kCounterparts = {{"arith.addi", Op::Add},
                                                    {"arith.subi", Op::Subtract},
                                                    {"arith.muli", Op::Multiply},
                                                    {"arith.divui", Op::Divide},
                                                    {"arith.divsi", Op::DivideSigned},
                                                    {"arith.minui", Op::Min},
                                                    {"arith.maxui", Op::Max},
                                                    {"arith.andi", Op::And},
                                                    {"arith.ori", Op::Or},
                                                    {"arith.xori", Op::Xor},
                                                    {"arith.shli", Op::ShiftLeft},
                                                    {"arith.shrui", Op::ShiftRight},
                                                    {"arith.shrsi", Op::ShiftRightSigned},
                                                    {"arith.select", Op::Select},
                                                    {"arith.extui", Op::Cast},
                                                    {"arith.trunci", Op::Cast},
                                                    {"arith.extsi", Op::SignExtend},
                                                    {"arith.addf", Op::FloatAdd},
                                                    {"arith.subf", Op::FloatSubtract},
                                                    {"arith.mulf", Op::FloatMultiply},
                                                    {"arith.divf", Op::FloatDivide},
                                                    {"math.fma", Op::FloatFma},
                                                    {"math.sqrt", Op::FloatSqrt},
                                                    {"arith.extf", Op::FloatResize},
                                                    {"arith.truncf", Op::FloatResize},
                                                    {"arith.sitofp", Op::FloatFromSigned},
                                                    {"arith.uitofp", Op::FloatFromUnsigned},
                                                    {"arith.fptosi", Op::FloatToSigned},
                                                    {"arith.fptoui", Op::FloatToUnsigned}};
  auto found = kCounterparts.find(op->getName().getStringRef());
  return found == kCounterparts.end() ? std::nullopt : std::optional(found->second);
}

/// Translates the ops that remain after fuse-expand-math.
class Translator {
public:
  explicit Translator(Terms &terms) : terms(terms) {}

  /// Where a formula branches it takes the detour, which leaves alone what did not need it.
  TermId run(mlir::Block *block, SmallVector<TermId> arguments) {
    while (true) {
      for (auto [argument, term] : llvm::zip_equal(block->getArguments(), arguments))
        values[argument] = term;
      for (Operation &op : block->without_terminator())
        for (auto [result, term] : llvm::zip_equal(op.getResults(), translate(&op)))
          values[result] = term;
      Operation *last = block->getTerminator();
      if (isa<mlir::func::ReturnOp>(last))
        return values.at(last->getOperand(0));
      arguments =
          isa<mlir::LLVM::BrOp>(last) ? termsOf(last->getOperands()) : SmallVector<TermId>();
      block = last->getSuccessor(0);
    }
  }

private:
  SmallVector<TermId> termsOf(mlir::ValueRange operands) const {
    return llvm::map_to_vector<12>(operands, [&](Value value) { return values.at(value); });
  }

  TermId with(Op op, TermId a, int64_t b) { return terms.apply(op, a, terms.constantLike(a, b)); }
  int64_t signBit(TermId a) const { return int64_t{1} << (bitsOf(terms.typeOf(a)) - 1); }
  TermId flipSign(TermId a) { return with(Op::Xor, a, signBit(a)); }
  TermId magnitude(TermId a) { return with(Op::And, a, ~signBit(a)); }
  TermId less(TermId a, TermId b) { return terms.compare(Op::Less, a, b); }
  TermId lessSigned(TermId a, TermId b) { return less(flipSign(a), flipSign(b)); }
  TermId isNegative(TermId a) { return lessSigned(a, terms.constantLike(a, 0)); }

  SmallVector<TermId, 2> translate(Operation *op) {
    SmallVector<TermId> operands = termsOf(op->getOperands());
    if (auto constant = dyn_cast<arith::ConstantOp>(op))
      return {terms.constant(constant.getValue())};
    TermId a = operands.front();
    TermId b = operands.back();
    if (std::optional<Op> same = counterpartOf(op))
      return {terms.add(
          {*same, typeFor(op->getResult(0).getType()), {operands.begin(), operands.end()}})};
    if (isa<arith::BitcastOp, mlir::LLVM::FreezeOp>(op))
      return {a};
    if (auto compare = dyn_cast<arith::CmpIOp>(op))
      return {compareIntegers(compare.getPredicate(), a, b)};
    if (auto compare = dyn_cast<arith::CmpFOp>(op))
      return {compareFloats(compare.getPredicate(), a, b)};
    if (isa<arith::NegFOp>(op))
      return {flipSign(a)};
    if (isa<math::AbsFOp>(op))
      return {magnitude(a)};
    if (isa<math::CopySignOp>(op))
      return {terms.apply(Op::Or, magnitude(a), with(Op::And, b, signBit(b)))};
    if (isa<arith::MinSIOp>(op))
      return {terms.select(lessSigned(a, b), a, b)};
    if (isa<arith::MaxSIOp>(op))
      return {terms.select(lessSigned(a, b), b, a)};
    if (isa<math::AbsIOp>(op))
      return {terms.select(isNegative(a), with(Op::Add, terms.invert(a), 1), a)};
    if (isa<math::CtPopOp>(op))
      return {countOnes(a)};
    if (isa<math::CountTrailingZerosOp>(op))
      return {countOnes(terms.apply(Op::And, terms.invert(a), with(Op::Subtract, a, 1)))};
    if (isa<math::CountLeadingZerosOp>(op))
      return {countLeadingZeros(a)};
    if (isa<arith::AddUIExtendedOp>(op))
      return {terms.apply(Op::Add, a, b), less(terms.apply(Op::Add, a, b), a)};
    if (isa<arith::MulUIExtendedOp, arith::MulSIExtendedOp>(op))
      return {terms.apply(Op::Multiply, a, b), highProduct(a, b, isa<arith::MulSIExtendedOp>(op))};
    fail("internal error: the Halide back end lacks '{}'; please report this",
         op->getName().getStringRef().str());
  }

  TermId compareIntegers(arith::CmpIPredicate predicate, TermId a, TermId b) {
    using enum arith::CmpIPredicate;
    switch (predicate) {
    case eq:
      return terms.compare(Op::Equal, a, b);
    case slt:
      return lessSigned(a, b);
    case sgt:
      return lessSigned(b, a);
    case ult:
      return less(a, b);
    case ugt:
      return less(b, a);
    default:
      return terms.invert(compareIntegers(arith::invertPredicate(predicate), a, b));
    }
  }

  TermId compareFloats(arith::CmpFPredicate predicate, TermId a, TermId b) {
    using enum arith::CmpFPredicate;
    auto opposite = [&](arith::CmpFPredicate other) {
      return terms.invert(compareFloats(other, a, b));
    };
    switch (predicate) {
    case AlwaysTrue:
      return terms.always();
    case OEQ:
      return terms.compare(Op::FloatEqual, a, b);
    case OLT:
      return terms.compare(Op::FloatLess, a, b);
    case OGT:
      return terms.compare(Op::FloatLess, b, a);
    case OLE:
      return terms.compare(Op::FloatLessOrEqual, a, b);
    case OGE:
      return terms.compare(Op::FloatLessOrEqual, b, a);
    case ONE:
      return terms.apply(Op::Or, compareFloats(OLT, a, b), compareFloats(OGT, a, b));
    case ORD:
      return terms.both(compareFloats(OEQ, a, a), compareFloats(OEQ, b, b));
    case AlwaysFalse:
      return opposite(AlwaysTrue);
    case UNE:
      return opposite(OEQ);
    case UGE:
      return opposite(OLT);
    case ULE:
      return opposite(OGT);
    case UGT:
      return opposite(OLE);
    case ULT:
      return opposite(OGE);
    case UEQ:
      return opposite(ONE);
    case UNO:
      return opposite(ORD);
    }
    llvm_unreachable("all predicates are listed");
  }

  TermId countOnes(TermId a) {
    for (unsigned width = 1; width < bitsOf(terms.typeOf(a)); width *= 2) {
      auto lowHalves = static_cast<int64_t>(~uint64_t{0} / ((uint64_t{1} << width) + 1));
      a = terms.apply(Op::Add, with(Op::And, a, lowHalves),
                      with(Op::And, with(Op::ShiftRight, a, width), lowHalves));
    }
    return a;
  }

  TermId countLeadingZeros(TermId a) {
    for (unsigned width = 1; width < bitsOf(terms.typeOf(a)); width *= 2)
      a = terms.apply(Op::Or, a, with(Op::ShiftRight, a, width));
    return countOnes(terms.invert(a));
  }

  /// By halves, since there is no type of 128 bits.
  TermId highProduct(TermId a, TermId b, bool isSigned) {
    unsigned half = bitsOf(terms.typeOf(a)) / 2;
    TermId zero = terms.constantLike(a, 0);
    if (half == 0)
      return zero;
    auto low = [&](TermId x) { return with(Op::And, x, (int64_t{1} << half) - 1); };
    auto high = [&](TermId x) { return with(Op::ShiftRight, x, half); };
    auto multiplyAdd = [&](TermId x, TermId y, TermId z) {
      return terms.apply(Op::Add, terms.apply(Op::Multiply, x, y), z);
    };
    TermId first = multiplyAdd(high(a), low(b), high(multiplyAdd(low(a), low(b), zero)));
    TermId second = multiplyAdd(low(a), high(b), low(first));
    TermId result = multiplyAdd(high(a), high(b), terms.apply(Op::Add, high(first), high(second)));
    if (isSigned)
      for (auto [x, y] : {std::pair(a, b), std::pair(b, a)})
        result = terms.apply(Op::Subtract, result, terms.select(isNegative(x), y, zero));
    return result;
  }

  Terms &terms;
  llvm::DenseMap<Value, TermId> values;
};

mlir::TypedAttr attributeFor(mlir::Type type, int64_t bits) {
  llvm::APInt pattern = llvm::APInt(64, bits).trunc(type.getIntOrFloatBitWidth());
  if (auto real = dyn_cast<mlir::FloatType>(type))
    return mlir::FloatAttr::get(type, llvm::APFloat(real.getFloatSemantics(), pattern));
  return mlir::IntegerAttr::get(type, pattern);
}

} // namespace

bool hasStraightFormula(Operation *op) {
  if (!isa<math::IPowIOp>(op))
    return !isa<arith::RemFOp>(op);
  auto exponent = llvm::dyn_cast_or_null<mlir::IntegerAttr>(splatValue(op->getOperand(1)));
  return exponent && exponent.getValue().isNonNegative();
}

Arithmetic::Arithmetic(Terms &terms, mlir::MLIRContext *context, MathFeatures features)
    : terms(terms), context(context), features(features) {
  // No term rounds to a whole number.
  this->features.rounding = false;
}

TermId Arithmetic::compute(Operation *op, unsigned result, ArrayRef<TermId> operands) {
  return expand(llvm::map_to_vector(op->getOperands(), elementTypeOf), operands,
                [&](mlir::ImplicitLocOpBuilder &builder, mlir::ValueRange scalars) {
                  mlir::OperationState state(builder.getLoc(), op->getName());
                  state.addOperands(scalars);
                  state.addTypes(llvm::map_to_vector(op->getResults(), elementTypeOf));
                  state.propertiesAttr = op->getPropertiesAsAttribute();
                  return builder.create(state)->getResult(result);
                });
}

TermId Arithmetic::combine(Combiner combiner, mlir::Type type, TermId a, TermId b) {
  return expand({type, type}, {a, b},
                [&](mlir::ImplicitLocOpBuilder &builder, mlir::ValueRange scalars) {
                  return createCombine(builder, combiner, scalars[0], scalars[1]);
                });
}

TermId Arithmetic::convert(mlir::Type from, mlir::Type to, TermId a, bool zeroExtends) {
  return expand(from, a, [&](mlir::ImplicitLocOpBuilder &builder, mlir::ValueRange scalars) {
    return createConvert(builder, scalars[0], to, zeroExtends);
  });
}

TermId Arithmetic::expand(ArrayRef<mlir::Type> types, ArrayRef<TermId> operands, Build build) {
  mlir::ImplicitLocOpBuilder builder(mlir::UnknownLoc::get(context), context);
  mlir::OwningOpRef<mlir::func::FuncOp> function =
      mlir::func::FuncOp::create(builder, "formula", builder.getFunctionType(types, {}));
  mlir::Block *entry = function->addEntryBlock();
  builder.setInsertionPointToStart(entry);
  // Several formulas are shorter for a constant.
  SmallVector<Value> scalars(entry->getArguments());
  for (auto [scalar, operand] : llvm::zip_equal(scalars, operands))
    if (terms[operand].op == Op::Constant)
      scalar =
          arith::ConstantOp::create(builder, attributeFor(scalar.getType(), terms[operand].value));
  mlir::func::ReturnOp::create(builder, build(builder, scalars));

  mlir::PassManager passes(context, mlir::func::FuncOp::getOperationName());
  passes.enableVerifier(false);
  passes.addPass(createExpandMathPass(features));
  if (failed(passes.run(*function)))
    fail("internal error: an op could not be expanded for Halide; please report this");
  return Translator(terms).run(entry, llvm::to_vector(operands));
}

} // namespace fusec::halide
