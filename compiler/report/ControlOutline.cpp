#include "compiler/report/ControlOutline.h"

#include "passes/common/Regions.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {

ControlOutline::ControlOutline(func::FuncOp function) {
  function.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (isControl(op))
      names.insert({op, fmt::format("{}_{}", kindOfControl(op), names.size())});
    if (isControl(op) || isa<KernelOp>(op))
      places.try_emplace(op, places.size());
  });
}

std::vector<std::string> ControlOutline::pathTo(Operation *op) const {
  std::vector<std::string> path;
  for (Region *region = op->getParentRegion(); region; region = region->getParentRegion()) {
    std::string name = nameOf(region->getParentOp());
    if (isa<IfOp>(region->getParentOp()))
      name += region->getRegionNumber() == 0 ? " then" : " else";
    if (!name.empty())
      path.insert(path.begin(), name);
  }
  return path;
}

std::string_view kindOfControl(Operation *op) {
  if (isa<IfOp>(op))
    return "branch";
  return isa<LoopOp>(op) ? "loop" : "read";
}

std::string summarizeControl(Operation *op) {
  SmallVector<StringRef> symbols = symbolsBoundBy(op);
  std::string text = isa<IfOp>(op) ? "runs one of two sides" : "waits for data";
  if (auto loop = dyn_cast<LoopOp>(op)) {
    std::optional<Expr> limit = loop.getLimit();
    text = limit ? limit->str() + " steps" : "";
    if (loop.getCondition())
      text = (limit ? "up to " + text : "steps") + " while a condition holds";
    text += ", counted by " + loop.getCounter().str();
    llvm::erase(symbols, loop.getCounter());
  }
  if (!symbols.empty())
    text += fmt::format("; gives the size{} {}", symbols.size() == 1 ? "" : "s",
                        llvm::join(symbols, ", "));
  return text;
}

} // namespace fusec
