#include "passes/graph/SymbolScopes.h"

#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace fusec {
namespace {

/// Passes and the runtime recurse into regions.
constexpr unsigned kDeepestNesting = 64;

class ScopeChecker {
public:
  explicit ScopeChecker(func::FuncOp function)
      : function(function), ranges(rangesAround(function)) {}

  LogicalResult run() {
    function.walk<WalkOrder::PreOrder>([&](Operation *op) { noteBindings(op); });
    for (BlockArgument argument : function.getArguments()) {
      auto use = [&](StringRef name) { checkUse(name, argument.getLoc()); };
      forEachSymbolIn(argument.getType(), use);
      for (StringRef key : {kShapeAttr, kStridesAttr})
        if (auto sizes = function.getArgAttrOfType<SizesAttr>(argument.getArgNumber(), key))
          for (const Expr &size : sizes.getSizes())
            forEachSymbolIn(size, use);
    }
    if (auto declared = function->getAttrOfType<SymbolsAttr>(kSymbolsAttr))
      for (const SymbolBounds &symbol : declared.getSymbols())
        if (symbol.limit && !binders.contains(symbol.name) && isFirstError())
          emitError(function.getLoc(), "the size '")
              << symbol.name << "' has a 'below' bound, but no op binds it; use fuse.require";
    checkBlock(function.front(), {}, 0);
    return failure(hasFailed);
  }

private:
  bool isFirstError() { return !std::exchange(hasFailed, true); }

  void noteBindings(Operation *op) {
    if (isControl(op) && isa<KernelOp>(op->getParentOp()) && isFirstError())
      op->emitOpError("cannot be part of a kernel; write it outside");
    for (StringRef name : symbolsBoundBy(op))
      if (auto [entry, isNew] = binders.try_emplace(name, op); !isNew && isFirstError())
        emitError(op->getLoc(), "the size '")
            << name << "' is bound already, by " << describe(entry->second->getLoc())
            << "; give each its own name";
  }

  void checkUse(StringRef name, Location location) {
    Operation *binder = binders.lookup(name);
    if (binder && !inScope.contains(name) && isFirstError())
      emitError(location, "the size '")
          << name << "' has no value here; it is bound by " << describe(binder->getLoc())
          << ", and only for the ops that follow in the same region";
  }

  void bind(StringRef name) {
    if (const Expr *limit = ranges.limitOf(name))
      forEachSymbolIn(*limit, [&](StringRef other) {
        if (binders.contains(other) && !inScope.contains(other) && isFirstError())
          emitError(binders.at(name)->getLoc(), "the size '")
              << name << "' is declared below '" << other
              << "', which has no value yet; bound it by earlier sizes";
      });
    inScope.insert(name);
  }

  void checkBlock(Block &block, SmallVector<StringRef> own, unsigned depth) {
    if (depth > kDeepestNesting && isFirstError())
      emitError(block.getParentOp()->getLoc(), "branches and loops nest more than ")
          << kDeepestNesting << " deep; flatten them";
    llvm::scope_exit leave([&] {
      for (StringRef name : own)
        inScope.erase(name);
    });
    for (StringRef name : own)
      bind(name);
    for (BlockArgument argument : block.getArguments())
      forEachSymbolIn(argument.getType(),
                      [&](StringRef name) { checkUse(name, argument.getLoc()); });
    for (Operation &op : block) {
      if (hasFailed)
        return;
      auto use = [&](StringRef name) { checkUse(name, op.getLoc()); };
      if (!isControl(&op)) {
        forEachSymbolIn(&op, use);
        continue;
      }
      SmallVector<StringRef> inner;
      if (auto loop = dyn_cast<LoopOp>(op)) {
        forEachSymbolIn(loop.getLimit().value_or(0), use);
        inner = symbolsOfSteps(loop);
      }
      for (Region &region : op.getRegions())
        checkBlock(region.front(), inner, depth + 1);
      for (StringRef name : symbolsBoundBy(&op))
        if (!llvm::is_contained(inner, name))
          bind(own.emplace_back(name));
      for (Type type : op.getResultTypes())
        forEachSymbolIn(type, use);
    }
  }

  func::FuncOp function;
  Ranges ranges;
  llvm::StringMap<Operation *> binders;
  llvm::StringSet<> inScope;
  bool hasFailed = false;
};

} // namespace

LogicalResult verifySymbolScopes(func::FuncOp function) { return ScopeChecker(function).run(); }

} // namespace fusec
