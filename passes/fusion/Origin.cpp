#include "passes/fusion/Origin.h"

#include "dialects/fuse/Fuse.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {

bool isComputation(Operation &op) {
  if (op.getNumResults() == 0 || isa<arith::ConstantOp, ParameterOp>(op))
    return false;
  // A scalar constant reaches a tensor through a view, which nobody would count as an op.
  auto view = dyn_cast<ViewOp>(op);
  return !view || !view.getSource().getDefiningOp<arith::ConstantOp>();
}

Origin::Origin(Location location) {
  if (auto name = location->findInstanceOf<NameLoc>()) {
    node = name.getName().str();
    if (auto outer = dyn_cast<NameLoc>(name.getChildLoc()))
      module = outer.getName().str();
    else if (size_t slash = node.rfind('/'); slash != std::string::npos)
      module = node.substr(0, slash);
  }
  if (auto place = location->findInstanceOf<FileLineColLoc>())
    line = fmt::format("{}:{}", place.getFilename().str(), place.getLine());
}

} // namespace fusec
