#include "dialects/fuse/ControlOps.h"

#include "dialects/expr/ExprSyntax.h"

#include "llvm/ADT/StringSet.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {

static ParseResult parseSize(AsmParser &parser, SizesAttr &size) {
  Expr expr;
  if (parseExpr(parser, expr))
    return failure();
  size = SizesAttr::get(parser.getContext(), Exprs{expr});
  return success();
}

static void printSize(AsmPrinter &printer, Operation *, SizesAttr size) {
  printer.getStream() << size.getSizes().front();
}

} // namespace fusec

#define GET_OP_CLASSES
#include "dialects/fuse/ControlOps.cpp.inc"

namespace fusec {
namespace {

bool isAmong(const Expr &size, ArrayAttr symbols) {
  std::optional<StringRef> name = size.asSymbol();
  return name && llvm::is_contained(symbols.getAsValueRange<StringAttr>(), *name);
}

/// Whether `given` is `declared` for some values of the symbols of `binds`. A bare `?` passes here,
/// and is checked again once size inference has named it.
bool fits(ArrayAttr binds, TypeRange declared, TypeRange given) {
  auto areAlike = [](Type a, Type b) {
    return isa<RankedTensorType>(a) && isa<RankedTensorType>(b) &&
           getElementTypeOrSelf(a) == getElementTypeOrSelf(b) &&
           cast<ShapedType>(a).getRank() == cast<ShapedType>(b).getRank();
  };
  if (!llvm::equal(declared, given, areAlike))
    return false;
  if (!llvm::all_of(declared, hasSizes) || !llvm::all_of(given, hasSizes))
    return true;
  llvm::StringMap<Expr> values = matchSizes(binds, declared, given);
  return llvm::equal(declared, given, [&](Type a, Type b) {
    return llvm::equal(sizesOf(a), sizesOf(b), [&](const Expr &size, const Expr &actual) {
      return (isAmong(size, binds) ? values.at(*size.asSymbol()) : size) == actual;
    });
  });
}

/// Each symbol needs a place that gives it its value.
LogicalResult verifyBinds(Operation *op, ArrayAttr binds, TypeRange places) {
  llvm::StringMap<Expr> found = matchSizes(binds, places, places);
  for (StringRef name : binds.getAsValueRange<StringAttr>())
    if (!found.contains(name))
      return op->emitOpError("binds '") << name << "', which is no size of a value that it gives";
  return success();
}

YieldOp yieldOf(Region &region) {
  return region.front().empty() ? nullptr : dyn_cast<YieldOp>(region.front().back());
}

Type stackedType(const Expr &steps, Value value) {
  Exprs sizes = sizesOf(value);
  sizes.insert(sizes.begin(), steps);
  return tensorType(sizes, elementTypeOf(value));
}

LogicalResult verifyStacked(LoopOp loop) {
  std::optional<Expr> steps = loop.getCondition() ? std::nullopt : loop.getLimit();
  // The number of steps has a symbol of its own.
  SmallVector<Type> carried(loop.getBody()->getArgumentTypes());
  llvm::append_range(carried, loop.getCarriedResults().getTypes());
  llvm::StringMap<Expr> taken = matchSizes(loop.getBinds(), carried, carried);
  auto fitsStack = [&](Value result, Value value) {
    if (!hasSizes(result.getType()) || !hasSizes(value.getType()))
      return cast<ShapedType>(result.getType()).getRank() ==
             cast<ShapedType>(value.getType()).getRank() + 1;
    Exprs sizes = sizesOf(result);
    if (!steps && !sizes.empty() && isAmong(sizes.front(), loop.getBinds()) &&
        !taken.contains(*sizes.front().asSymbol()))
      steps = sizes.front();
    return steps && result.getType() == stackedType(*steps, value);
  };
  for (auto [result, value] : llvm::zip_equal(loop.getStackedResults(), loop.getNextStacked()))
    if (!fitsStack(result, value))
      return loop.emitOpError("must stack ")
             << value.getType() << " along a first axis whose size is "
             << (loop.getCondition() ? "one symbol of binds" : "the limit") << ", got "
             << result.getType();
  return success();
}

} // namespace

LogicalResult ReadSizesOp::verify() {
  if (int64_t count = getValues().getType().getNumElements();
      std::cmp_not_equal(count, getSymbols().size()))
    return emitOpError("needs one symbol for each of its ")
           << count << " elements, got " << getSymbols().size();
  return success();
}

LogicalResult IfOp::verifyRegions() {
  for (Region &branch : (*this)->getRegions())
    if (YieldOp yield = yieldOf(branch);
        !yield || !fits(getBinds(), getResultTypes(), yield.getOperandTypes()))
      return emitOpError("branches must end in a fuse.yield of the results' types; a size that "
                         "differs between them needs a symbol of binds");
  return verifyBinds(*this, getBinds(), getResultTypes());
}

std::optional<Expr> LoopOp::getLimit() {
  return getToAttr() ? std::optional(getToAttr().getSizes().front()) : std::nullopt;
}

Value LoopOp::getNextCondition() {
  return getCondition() ? getBody()->getTerminator()->getOperand(0) : nullptr;
}

OperandRange LoopOp::getNextCarried() {
  return getBody()->getTerminator()->getOperands().slice(getCondition() ? 1 : 0,
                                                         getInitial().size());
}

OperandRange LoopOp::getNextStacked() {
  return getBody()->getTerminator()->getOperands().take_back(getStackedResults().size());
}

LogicalResult LoopOp::verifyRegions() {
  if (getToAttr() ? getToAttr().getSizes().size() != 1 : !getCondition())
    return emitOpError("needs one limit, a condition, or both");
  YieldOp yield = yieldOf(getRegion());
  if (!yield || getNumResults() < getInitial().size() ||
      yield.getNumOperands() != getNumResults() + (getCondition() ? 1 : 0) ||
      (getCondition() && getNextCondition().getType() != getCondition().getType()))
    return emitOpError("body must end in a fuse.yield of the next condition, if the loop has one, "
                       "and of a value for each result");
  TypeRange carried = ValueRange(getBody()->getArguments());
  if (!fits(getBinds(), carried, getInitial().getTypes()) ||
      !fits(getBinds(), carried, getNextCarried().getTypes()) ||
      !fits(getBinds(), getCarriedResults().getTypes(), carried))
    return emitOpError("must carry values of the types of its body's arguments; a size that "
                       "changes needs a symbol of binds there, and another in the result");
  SmallVector<Type> places(carried);
  llvm::append_range(places, getResultTypes());
  return failure(failed(verifyStacked(*this)) || failed(verifyBinds(*this, getBinds(), places)));
}

SmallVector<StringRef> symbolsBoundBy(Operation *op) {
  auto namesIn = [](ArrayAttr list) {
    return llvm::to_vector_of<StringRef>(list.getAsValueRange<StringAttr>());
  };
  if (auto read = dyn_cast<ReadSizesOp>(op))
    return namesIn(read.getSymbols());
  if (auto branch = dyn_cast<IfOp>(op))
    return namesIn(branch.getBinds());
  auto loop = dyn_cast<LoopOp>(op);
  if (!loop)
    return {};
  SmallVector<StringRef> names = namesIn(loop.getBinds());
  names.push_back(loop.getCounter());
  return names;
}

llvm::StringMap<Expr> matchSizes(ArrayAttr binds, TypeRange declared, TypeRange given) {
  llvm::StringMap<Expr> values;
  for (auto [a, b] : llvm::zip_equal(declared, given))
    if (hasSizes(a) && hasSizes(b))
      for (auto [size, actual] : llvm::zip_equal(sizesOf(a), sizesOf(b)))
        if (isAmong(size, binds))
          values.try_emplace(*size.asSymbol(), actual);
  return values;
}

Expr declareSymbol(OpBuilder &builder, SymbolBounds wanted) {
  auto function = builder.getInsertionBlock()->getParent()->getParentOfType<func::FuncOp>();
  std::vector<SymbolBounds> symbols;
  if (auto declared = function->getAttrOfType<SymbolsAttr>(kSymbolsAttr))
    symbols = declared.getSymbols();
  llvm::StringSet<> taken;
  for (const SymbolBounds &symbol : symbols)
    taken.insert(symbol.name);
  // A symbol need not be declared to be in use.
  function->walk([&](Operation *op) {
    taken.insert_range(symbolsBoundBy(op));
    if (auto bind = op->getAttrOfType<StringAttr>("symbol"))
      taken.insert(bind);
  });
  auto takeAll = [&](ArrayRef<Expr> sizes) {
    for (const Expr &size : sizes)
      size.walk([&](const Atom &atom) { taken.insert(atom.name); });
  };
  for (BlockArgument argument : function.getArguments()) {
    if (hasSizes(argument.getType()))
      takeAll(sizesOf(argument));
    if (auto strides = function.getArgAttrOfType<SizesAttr>(argument.getArgNumber(), kStridesAttr))
      takeAll(strides.getSizes());
  }

  std::string stem = wanted.name;
  for (size_t number = symbols.size(); taken.contains(wanted.name); ++number)
    wanted.name = fmt::format("{}_{}", stem, number);
  symbols.push_back(wanted);
  function->setAttr(kSymbolsAttr, SymbolsAttr::get(builder.getContext(), symbols));
  return Expr::symbol(wanted.name);
}

LoopOp createLoop(GraphBuilder &builder, const Expr &steps, ValueRange initial, LoopBody body,
                  Value condition) {
  Expr step = declareSymbol(builder, {.name = "step", .limit = steps});
  auto create = [&](TypeRange results) {
    return LoopOp::create(builder, results, builder.getStringAttr(*step.asSymbol()),
                          SizesAttr::get(builder.getContext(), Exprs{steps}), condition, initial,
                          builder.getArrayAttr({}));
  };
  // The results are known only once the body is, which must be in the function by then.
  LoopOp draft = create({});
  SmallVector<Value> next;
  {
    OpBuilder::InsertionGuard guard(builder);
    Block *block = builder.createBlock(&draft.getRegion(), {}, initial.getTypes(),
                                       SmallVector<Location>(initial.size(), builder.getLoc()));
    next = body(step, block->getArguments());
    YieldOp::create(builder, next);
  }
  SmallVector<Type> results(initial.getTypes());
  for (Value value : llvm::drop_begin(next, initial.size() + (condition ? 1 : 0)))
    results.push_back(stackedType(steps, value));
  LoopOp loop = create(results);
  loop.getRegion().takeBody(draft.getRegion());
  draft.erase();
  return loop;
}

} // namespace fusec
