// The ops that may stand in the body of a loop nest, or between tensor ops.
#include "passes/common/GraphUtils.h"
#include "passes/import/linalg/Loops.h"
#include "passes/import/linalg/ScalarSizes.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace fusec::importing {
namespace {

/// The `arith` op that does the same as an op of the `index` dialect, or else the op's own name.
OperationName arithmeticName(Operation *op) {
  static constexpr std::pair<StringLiteral, StringLiteral> kSame[] = {
      {"index.add", "arith.addi"},           {"index.sub", "arith.subi"},
      {"index.mul", "arith.muli"},           {"index.divs", "arith.divsi"},
      {"index.divu", "arith.divui"},         {"index.rems", "arith.remsi"},
      {"index.remu", "arith.remui"},         {"index.maxs", "arith.maxsi"},
      {"index.maxu", "arith.maxui"},         {"index.mins", "arith.minsi"},
      {"index.minu", "arith.minui"},         {"index.ceildivs", "arith.ceildivsi"},
      {"index.ceildivu", "arith.ceildivui"}, {"index.floordivs", "arith.floordivsi"},
      {"index.casts", "arith.index_cast"},   {"index.castu", "arith.index_castui"}};
  for (auto [own, same] : kSame)
    if (op->getName().getStringRef() == own)
      return {same, op->getContext()};
  return op->getName();
}

/// TOSA's lowering casts between `ui8` and `i8`, which are one type in the graph.
bool changesOnlySign(Operation *op) {
  if (!isa<UnrealizedConversionCastOp>(op) || op->getNumOperands() != 1 || op->getNumResults() != 1)
    return false;
  auto from = dyn_cast<IntegerType>(elementTypeOf(op->getOperand(0)));
  auto to = dyn_cast<IntegerType>(elementTypeOf(op->getResult(0)));
  return from && to && from != to && from.getWidth() == to.getWidth() &&
         succeeded(verifyCompatibleShape(op->getOperand(0).getType(), op->getResult(0).getType()));
}

Value withoutIndexCast(Value value) {
  auto cast = value.getDefiningOp<arith::IndexCastOp>();
  return cast && cast.getType().isIndex() ? cast.getIn() : value;
}

} // namespace

bool Loops::mapsScalars(Operation *op) {
  return changesOnlySign(op) ||
         isa<arith::IndexCastOp, arith::IndexCastUIOp, tensor::BitcastOp>(op) ||
         (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
          op->hasTrait<OpTrait::Elementwise>() && op->getNumOperands() != 0);
}

ValueRange Loops::translate(Block &body) {
  for (Operation &op : body.without_terminator())
    translate(&op);
  return body.getTerminator()->getOperands();
}

void Loops::translate(Operation *op) {
  if (!op->isRegistered())
    throw UnknownOp{op};
  StringRef name = op->getName().getStringRef();
  if (op->hasTrait<OpTrait::ConstantLike>() && op->getResult(0).getType().isIntOrIndexOrFloat()) {
    TypedAttr value;
    if (!matchPattern(op, m_Constant(&value)) || !isa<IntegerAttr, FloatAttr>(value))
      throw UnknownOp{op};
    define(op->getResult(0), constant(value));
  } else if (name == "linalg.index") {
    auto loop = static_cast<size_t>(op->getAttrOfType<IntegerAttr>("dim").getInt());
    if (loop >= extents.size())
      throw UnknownOp{op};
    define(op->getResult(0), index(Expr::variable(loop)));
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    Exprs sizes = b.shapeOf(dim.getSource());
    std::optional<Expr> axis = (*this)[dim.getIndex()].known.expr;
    if (!axis || !axis->asConstant() || !ranges().provesWithin(*axis, std::ssize(sizes)))
      fail("it needs a constant axis below the rank, {}", sizes.size());
    define(dim, index(sizes[*axis->asConstant()]));
  } else if (auto rank = dyn_cast<tensor::RankOp>(op)) {
    define(rank, index(std::ssize(b.shapeOf(rank.getTensor()))));
  } else if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    auto at = llvm::map_to_vector(extract.getIndices(), [&](Value host) { return (*this)[host]; });
    define(extract, gather(b.tensorOf(extract.getTensor()), at));
  } else if (name == "affine.apply" || name == "affine.min" || name == "affine.max") {
    translateAffine(op);
  } else if (name == "scf.if") {
    translateBranch(op);
  } else if (isa<cf::AssertOp>(op)) {
    translateAssertion(op);
  } else if (mapsScalars(op) || arithmeticName(op) != op->getName()) {
    translateArithmetic(op, arithmeticName(op));
  } else {
    throw UnknownOp{op};
  }
}

Element Loops::withKnown(Element element, const Known &known) {
  Type type = elementTypeOf(element.tensor);
  if (known.expr && (known.expr->asConstant() || type.isInteger(64))) {
    std::optional<int64_t> number = known.expr->asConstant();
    return number ? constant(b.getIntegerAttr(type, *number)) : index(*known.expr);
  }
  element.known = known;
  return element;
}

void Loops::translateArithmetic(Operation *op, OperationName name) {
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value host) {
    if (isa<ShapedType>(host.getType()) && !elements.contains(host))
      throw UnknownOp{op};
    return (*this)[host];
  });
  auto types = llvm::map_to_vector(op->getResults(),
                                   [&](Value host) { return b.graphElement(elementTypeOf(host)); });
  Value result = op->getResult(0);
  if (changesOnlySign(op))
    return define(result, operands[0]);
  Known known =
      follow(*this, op, name,
             llvm::map_to_vector(operands, [](const Element &operand) { return operand.known; }));
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op) && result.getType().isInteger(64))
    known.expr = truncateSize(*this, op->getOperand(0));
  if (name.stripDialect().starts_with("index_cast"))
    return define(
        result,
        withKnown(resize(operands[0], types[0], name.stripDialect().ends_with("ui")), known));
  if (isa<arith::SelectOp>(op)) {
    Element chosen = select(operands[0], operands[1], operands[2]);
    return define(result, known.expr ? withKnown(chosen, known) : chosen);
  }

  LoopSet loops = 0;
  for (const Element &operand : operands)
    loops |= operand.loops;
  OperationState state(b.getLoc(), isa<tensor::BitcastOp>(op)
                                       ? OperationName("arith.bitcast", op->getContext())
                                       : name);
  for (const Element &operand : operands)
    state.addOperands(spread(operand, loops));
  for (Type type : types)
    state.addTypes(tensorType(extentsOf(loops), type));
  if (state.name == op->getName())
    state.propertiesAttr = op->getPropertiesAsAttribute();
  for (auto [host, made] : llvm::zip_equal(op->getResults(), b.create(state)->getResults()))
    define(host, withKnown({made, loops}, known));
}

void Loops::translateAffine(Operation *op) {
  Exprs operands;
  for (Value host : op->getOperands()) {
    std::optional<Expr> known = (*this)[host].known.expr;
    if (!known)
      fail("'{}' is applied to data; write it with arith ops", op->getName().getStringRef().str());
    operands.push_back(*known);
  }
  Exprs results = apply(op->getAttrOfType<AffineMapAttr>("map").getValue(), operands);
  Expr result = results.front();
  for (const Expr &other : llvm::drop_begin(results))
    result = op->getName().stripDialect() == "min" ? min(result, other) : max(result, other);
  define(op->getResult(0), index(result));
}

void Loops::translateBranch(Operation *op) {
  auto mayFault = [&](Operation *nested) {
    if (isIntegerDivision(nested))
      return !matchPattern(nested->getOperand(1), m_NonZero());
    return isa<cf::AssertOp, tensor::ExtractOp>(nested);
  };
  if (op->getNumResults() == 0)
    throw UnknownOp{op};
  if (op->walk([&](Operation *nested) {
          return WalkResult(failure(mayFault(nested)));
        }).wasInterrupted())
    fail("both sides of an 'scf.if' would be computed, and one may fail; clamp its index or its "
         "divisor, and use arith.select");
  Element condition = (*this)[op->getOperand(0)];
  ValueRange yes = translate(op->getRegion(0).front());
  ValueRange no = translate(op->getRegion(1).front());
  for (auto [result, first, second] : llvm::zip_equal(op->getResults(), yes, no)) {
    Element a = (*this)[first];
    Element other = (*this)[second];
    Element chosen = select(condition, a, other);
    if (a.known.expr && other.known.expr)
      chosen =
          withKnown(chosen, {choose(ranges(), condition.known, *a.known.expr, *other.known.expr)});
    define(result, chosen);
  }
}

/// torch-mlir asserts `i >= 0` and `i < size` before it reads at `i`, and so does a gather.
bool Loops::isCheckedByGather(Value condition, Block &body) {
  auto comparison = condition.getDefiningOp<arith::CmpIOp>();
  std::optional<Expr> bound = comparison ? (*this)[comparison.getRhs()].known.expr : std::nullopt;
  if (!bound)
    return false;
  for (auto extract : body.getOps<tensor::ExtractOp>())
    for (auto [at, size] : llvm::zip(extract.getIndices(), b.shapeOf(extract.getTensor())))
      if (withoutIndexCast(at) == withoutIndexCast(comparison.getLhs()) && !extract->use_empty() &&
          ((comparison.getPredicate() == arith::CmpIPredicate::sge && *bound == 0) ||
           (comparison.getPredicate() == arith::CmpIPredicate::slt && *bound == size)))
        return true;
  return false;
}

void Loops::translateAssertion(Operation *op) {
  auto assertion = cast<cf::AssertOp>(op);
  bool isInBody = op->getParentOp()->getName().getDialectNamespace() == "linalg";
  // Between tensor ops a host keeps its own checks.
  if (!isInBody && !b.isWholeModel)
    throw UnknownOp{op};
  Known known = (*this)[assertion.getArg()].known;
  if (known.expr == Expr(1) || (isInBody && isCheckedByGather(assertion.getArg(), *op->getBlock())))
    return;
  Condition isSet{1, Condition::Relation::LessOrEqual, known.expr.value_or(0)};
  if (known.expr && b.tryRequire(known.test.value_or(isSet), assertion.getMsg())) {
    if (!isInBody && known.test && known.test->relation == Condition::Relation::Equal)
      b.equate(known.test->lhs, known.test->rhs);
    return;
  }
  // A host's assertion must fire even for elements that no kernel needs.
  if (!isInBody || !b.isWholeModel)
    fail("it asserts something of data: \"{}\"; remove the assertion", assertion.getMsg().str());
  // Kernels report one kind of bad data, an index. So this reads element 1 of 1 where it fails.
  Element yes = constant(b.getBoolAttr(true));
  Element fails = binary<arith::XOrIOp>((*this)[assertion.getArg()], yes);
  Element position = resize(fails, b.getI64Type(), /*isUnsigned=*/true);
  Location location = b.getLoc();
  b.setLoc(NameLoc::get(b.getStringAttr("cf.assert \"" + assertion.getMsg() + "\""), location));
  assertions.push_back(gather(b.view(yes.tensor, {1}, {}), position));
  b.setLoc(location);
}

Element Loops::afterAssertions(Element result, LoopSet reduced) {
  for (const Element &passed : assertions)
    result = select(reduce(Combiner::UnsignedMin, passed, reduced & passed.loops), result, result);
  return result;
}

} // namespace fusec::importing
