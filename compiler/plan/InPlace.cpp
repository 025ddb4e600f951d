#include "compiler/plan/InPlace.h"

#include "passes/stages/Sort.h"

namespace fusec {

bool mayOverwrite(const StagedKernel &kernel, unsigned operand, unsigned result) {
  auto loads = llvm::make_filter_range(kernel.nodes, [&](const Node &node) {
    return node.kind == Node::Kind::Load && node.slot == operand;
  });
  if (loads.empty())
    return true;
  if (Sort::of(kernel) || (kernel.scatter && kernel.scatter->result == result))
    return false;
  auto writesWhatItReads = [&](llvm::ArrayRef<Store> stores) {
    return llvm::all_of(loads, [&](const Node &load) {
      return llvm::any_of(stores, [&](const Store &store) {
        return store.buffer == result && !store.combiner && load.expr == store.offset &&
               load.type == kernel.nodes[store.value].type;
      });
    });
  };
  if (writesWhatItReads(kernel.rowStores))
    return true;
  // A later stage would read the row again, and so might the stores that follow a row of one
  // element.
  return !kernel.stages.empty() && kernel.rowLength() != 1 &&
         writesWhatItReads(kernel.stages.back().stores);
}

} // namespace fusec
