// Refuses a handwritten graph that cannot be compiled, and makes sure that no view leaves its
// source. It declares each loop's counter to be below that loop's limit.
//
//   Before:  %v = fuse.view %x (i) -> (i + 2) : tensor<?xf32, #fuse.sizes<n>> -> tensor<4xf32>
//   After:   fuse.require 6 le n, "..."
//            %v = the same
//
// Runs after fuse-infer-sizes and before views are composed, which would hide where each one ends.
#include "dialects/fuse/GraphBuilder.h"
#include "passes/common/GraphUtils.h"
#include "passes/common/Limits.h"
#include "passes/common/Passes.h"
#include "passes/common/Regions.h"
#include "passes/common/SortLimits.h"
#include "passes/common/Symbols.h"
#include "passes/graph/SymbolScopes.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

#include <set>

using namespace mlir;

namespace fusec {
namespace {

LogicalResult checkType(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type)
    return emitError(value.getLoc(), "every value must be a ranked tensor, got ")
           << value.getType() << "; write a scalar as tensor<f32>";
  Type element = type.getElementType();
  if (!isGraphElement(element))
    return emitError(value.getLoc(), "unsupported element type ")
           << element
           << "; use f16, bf16, f32, f64, i1, i8, i16, i32 or i64, and mark an unsigned argument "
              "or result with {fuse.unsigned}";
  if (type.getRank() > kMaxGraphRank)
    return emitError(value.getLoc(), "a tensor may have at most ")
           << kMaxGraphRank << " axes, got " << type.getRank() << "; merge some of them";
  if ((product(sizesOf(type)) * byteWidthOf(element)).overflowed())
    return emitError(value.getLoc(), "the size of ") << type << " does not fit in 64 bits";
  return success();
}

bool isSupported(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr>(constant.getValue());
  if (auto truncate = dyn_cast<arith::TruncFOp>(op))
    return truncate.getRoundingmode().value_or(arith::RoundingMode::to_nearest_even) ==
           arith::RoundingMode::to_nearest_even;
  return !isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op) &&
         (isElementwise(op) || isa<FuseDialect>(op->getDialect()) || isa<func::ReturnOp>(op));
}

LogicalResult checkOps(func::FuncOp function) {
  llvm::SetVector<StringRef> unsupported;
  std::optional<Location> first;
  function.getBody().walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (op->getDialect() && isSupported(op))
      return WalkResult::advance();
    unsupported.insert(op->getName().getStringRef());
    first = first.value_or(op->getLoc());
    return WalkResult::skip();
  });
  if (!first)
    return success();
  return emitError(*first, "unsupported ops: ")
         << llvm::join(unsupported, ", ")
         << "; a graph holds fuse ops, dense constants, and arith and math ops on tensors";
}

/// Exact where intervals are not, as for `i - (i floordiv 3) * 3`. Only for small constant sizes.
std::optional<Ranges::Interval> tryEveryIndex(const Expr &index, ArrayRef<Expr> sizes) {
  constexpr int64_t kMaxPoints = 1 << 20;
  Exprs used;
  for (auto [axis, size] : llvm::enumerate(sizes))
    used.push_back(index.uses(axis) ? size : 1);
  bool hasSymbols = false;
  index.walk([&](const Atom &atom) { hasSymbols |= atom.kind == Atom::Kind::Symbol; });
  std::optional<int64_t> count = product(used).asConstant();
  if (hasSymbols || !count || *count > kMaxPoints)
    return std::nullopt;
  Expr flat = index.compose(delinearize(Expr::variable(0), used));
  int64_t lowest = INT64_MAX;
  int64_t highest = INT64_MIN;
  for (int64_t point = 0; point < *count; ++point) {
    int64_t value = flat.evaluate([&](const Atom &) { return point; });
    lowest = std::min(lowest, value);
    highest = std::max(highest, value);
  }
  return Ranges::Interval{lowest, highest};
}

class SizeChecker {
public:
  explicit SizeChecker(func::FuncOp function) : ranges(rangesAround(function)) {}

  LogicalResult check(Operation *op) {
    Operation *anchor = op;
    while (isa<KernelOp, ChainOp>(anchor->getParentOp()))
      anchor = anchor->getParentOp();
    GraphBuilder builder(op->getLoc(), anchor);
    auto requireOnce = [&](const Expr &margin, const Twine &message) {
      if (ranges.provesNonNegative(margin) || isRequired(margin, anchor))
        return;
      required[anchor->getBlock()].insert(margin);
      // The sizes of its results may be in terms of the symbols that it binds.
      if (isControl(anchor) && usesAny(margin, symbolsBoundWithin(anchor)))
        builder.setInsertionPointAfter(anchor);
      else
        builder.setInsertionPoint(anchor);
      builder.require({0, Condition::Relation::LessOrEqual, margin}, message);
    };
    for (Value result : op->getResults())
      for (const Expr &size : sizesOf(result))
        requireOnce(size, "the size " + size.str() + " is negative; pass a larger input");
    forEachExprIn(op, [&](const Expr &expr) {
      expr.walk([&](const Atom &atom) {
        if (atom.kind == Atom::Kind::FloorDiv || atom.kind == Atom::Kind::Mod)
          requireOnce(atom.rhs,
                      "the divisor " + atom.rhs.str() + " is negative; pass a larger input");
      });
    });
    if (auto sort = dyn_cast<SortOp>(op)) {
      Expr length = sizesOf(sort.getInput())[sort.getAxis()];
      Expr count = sizesOf(sort)[sort.getAxis()];
      requireOnce(length - count,
                  fmt::format("a sort cannot give {} of {} positions; ask for fewer", count.str(),
                              length.str()));
      requireOnce(kLongestSort - length, "a sort takes fewer than 2^31 elements; split its axis");
    }
    auto view = dyn_cast<ViewOp>(op);
    if (!view)
      return success();

    Exprs sizes = sizesOf(view);
    Expr count = ranges.simplify(product(sizes));
    Ranges domain = ranges.over(sizes);
    for (auto [axis, index, limit] :
         llvm::enumerate(view.getMap().getResults(), sizesOf(view.getSource()))) {
      if (count == 0 || domain.provesWithin(index, limit))
        continue;
      Ranges::Interval reach = tryEveryIndex(index, sizes).value_or(domain.interval(index));
      Expr margin = ranges.simplify(min(reach.lower, limit - 1 - reach.upper));
      std::string message = fmt::format("the view reads indices {} to {} of axis {}, whose size is "
                                        "{}; change the map or the sizes",
                                        reach.lower.str(), reach.upper.str(), axis, limit.str());
      if (margin.overflowed() || margin.asConstant().value_or(0) < 0)
        return emitError(op->getLoc(), message);
      requireOnce(ranges.simplify(max(margin, -count)), message);
    }
    return success();
  }

private:
  bool isRequired(const Expr &margin, Operation *op) {
    for (; !isa<func::FuncOp>(op); op = op->getParentOp())
      if (required[op->getBlock()].contains(margin))
        return true;
    return false;
  }

  Ranges ranges;
  std::map<Block *, std::set<Expr, ExprLess>> required;
};

void boundCounters(func::FuncOp function) {
  std::vector<SymbolBounds> symbols;
  if (auto declared = function->getAttrOfType<SymbolsAttr>(kSymbolsAttr))
    symbols = declared.getSymbols();
  llvm::StringMap<Expr> limits;
  function.walk([&](LoopOp loop) {
    if (loop.getLimit())
      limits[loop.getCounter()] = *loop.getLimit();
  });
  if (limits.empty())
    return;
  for (SymbolBounds &symbol : symbols) {
    if (limits.contains(symbol.name) && !symbol.limit)
      symbol.limit = limits.at(symbol.name);
    limits.erase(symbol.name);
  }
  function.walk<WalkOrder::PreOrder>([&](LoopOp loop) {
    if (limits.contains(loop.getCounter()))
      symbols.push_back({.name = loop.getCounter().str(), .limit = loop.getLimit()});
  });
  function->setAttr(kSymbolsAttr, SymbolsAttr::get(function.getContext(), symbols));
}

struct CheckGraphPass : PassWrapper<CheckGraphPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(CheckGraphPass)

  StringRef getArgument() const override { return "fuse-check-graph"; }
  StringRef getDescription() const override {
    return "Refuse unsupported ops and types, and keep views in bounds";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<FuseDialect>();
  }

  void runOnOperation() override {
    if (!getOperation().isExternal() && failed(check(getOperation())))
      signalPassFailure();
  }

  static LogicalResult check(func::FuncOp function) {
    if (failed(checkOps(function)))
      return failure();
    auto checkTypes = [](ValueRange values) {
      return llvm::all_of(values, [](Value value) {
        if (isa<RankedTensorType>(value.getType()) && !hasSizes(value.getType())) {
          emitError(value.getLoc(),
                    "a '?' here needs its size, as in tensor<?xf32, #fuse.sizes<n>>");
          return false;
        }
        return succeeded(checkType(value));
      });
    };
    if (!checkTypes(function.getArguments()) || failed(verifySymbolScopes(function)))
      return failure();
    boundCounters(function);
    SizeChecker sizes(function);
    return failure(function.getBody()
                       .walk<WalkOrder::PreOrder>([&](Operation *op) {
                         return WalkResult(
                             success(checkTypes(op->getResults()) && succeeded(sizes.check(op))));
                       })
                       .wasInterrupted());
  }
};

} // namespace

std::unique_ptr<Pass> createCheckGraphPass() { return std::make_unique<CheckGraphPass>(); }

} // namespace fusec
