#include "compiler/plan/InPlace.h"

namespace fusec {

bool mayOverwrite(const StagedKernel &kernel, unsigned operand, unsigned result) {
  auto loads = llvm::make_filter_range(kernel.nodes, [&](const Node &node) {
    return node.kind == Node::Kind::Load && node.slot == operand;
  });
  if (loads.empty())
    return true;
  if (kernel.scatterBase)
    return false;
  auto writesWhatItReads = [&](const Store &store) {
    return store.buffer == result && llvm::all_of(loads, [&](const Node &load) {
             return load.expr == store.offset && load.type == kernel.nodes[store.value].type;
           });
  };
  if (llvm::any_of(kernel.rowStores, writesWhatItReads))
    return true;
  // A later stage would read the row again, and so might the stores that follow a row of one
  // element.
  return !kernel.stages.empty() && kernel.rowLength() != 1 &&
         llvm::any_of(kernel.stages.back().stores, writesWhatItReads);
}

} // namespace fusec
