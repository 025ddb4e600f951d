#include "passes/schedule/Layout.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;

Expr roundUp(const Expr &size, int64_t multiple) { return ceilDiv(size, multiple) * multiple; }

Expr evenBlock(const Expr &size, int64_t limit, int64_t multiple) {
  Expr positive = max(size, 1);
  return roundUp(ceilDiv(positive, ceilDiv(positive, limit)), multiple);
}

} // namespace

SmallVector<NodeId> keptNodes(const StagedKernel &kernel, unsigned vectorAxis) {
  // A store and a load, against a load and one or two operations.
  constexpr double kWorthKeeping = 2.5;
  SmallVector<NodeId> kept;
  std::vector<bool> computed(kernel.nodes.size());
  auto costAgain = [&](NodeId root) {
    double total = 0;
    for (SmallVector<NodeId> pending = {root}; !pending.empty() && total <= kWorthKeeping;) {
      NodeId id = pending.pop_back_val();
      const Node &node = kernel.nodes[id];
      if (!node.variesAlong(vectorAxis))
        continue;
      total += llvm::is_contained(kept, id) ? 1 : node.cost();
      if (!llvm::is_contained(kept, id))
        llvm::append_range(pending, llvm::concat<const NodeId>(node.operands, node.after));
    }
    return total;
  };
  for (const Stage &stage : kernel.stages) {
    std::vector<bool> needed(kernel.nodes.size());
    for (NodeId reduction : stage.reductions)
      needed[kernel.nodes[reduction].operands.front()] = true;
    for (const Store &store : stage.stores)
      needed[store.value] = true;
    for (NodeId id = kernel.nodes.size(); id-- > 0;) {
      const Node &node = kernel.nodes[id];
      if (!needed[id] || !node.variesAlong(vectorAxis) || llvm::is_contained(kept, id))
        continue;
      // A checked index also defines a variable, which scratch would not bring back.
      if (computed[id] && node.kind != Node::Kind::CheckedIndex && costAgain(id) > kWorthKeeping) {
        kept.push_back(id);
        continue;
      }
      computed[id] = true;
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
    }
  }
  return kept;
}

int64_t keptBytesPerElement(const StagedKernel &kernel, ArrayRef<NodeId> kept) {
  int64_t bytes = 0;
  for (NodeId id : kept)
    bytes += byteWidthOf(kernel.nodes[id].type);
  return bytes;
}

RowLayout::RowLayout(const StagedKernel &kernel, ScheduleAttr schedule) {
  unsigned vectorAxis = schedule.getAxis();
  if (schedule.getStrategy() == Strategy::AcrossRows) {
    taskAxes.push_back(vectorAxis);
    taskCounts.push_back(ceilDiv(kernel.extent(vectorAxis), schedule.getTile().front()));
  }
  for (unsigned axis = 0; axis < kernel.outerCount; ++axis) {
    if (axis != vectorAxis) {
      taskAxes.push_back(axis);
      taskCounts.push_back(kernel.extent(axis));
    }
  }
  if (schedule.getKeep())
    kept = keptNodes(kernel, vectorAxis);
  keptOffsets.push_back(kScratchHeaderBytes);
  // The last vector of a row is stored whole.
  for (NodeId id : kept)
    keptOffsets.push_back(keptOffsets.back() + roundUp((kernel.rowLength() + schedule.getLanes()) *
                                                           byteWidthOf(kernel.nodes[id].type),
                                                       kCacheLine));
}

TileLayout::TileLayout(const StagedKernel &kernel, ScheduleAttr schedule)
    : tileRows(schedule.getTile()[0]),
      tileColumns(int64_t{schedule.getLanes()} * schedule.getUnroll()) {
  int64_t mostRows = llvm::alignTo(schedule.getTile()[1], tileRows);
  int64_t mostColumns = llvm::alignTo(schedule.getTile()[2], tileColumns);
  int64_t mostDepth = llvm::alignTo(schedule.getTile()[3], tileColumns);
  blockRows = evenBlock(kernel.extent(kMAxis), mostRows, tileRows);
  blockColumns = evenBlock(kernel.extent(kNAxis), mostColumns, tileColumns);
  blockDepth = evenBlock(kernel.extent(kKAxis), mostDepth, tileColumns);
  taskCounts = {kernel.extent(kBatchAxis), ceilDiv(kernel.extent(kNAxis), blockColumns),
                ceilDiv(kernel.extent(kMAxis), blockRows)};

  int64_t width = byteWidthOf(kernel.nodes[*kernel.contraction].type);
  // The extra line keeps the rows of a tile out of each other's cache sets.
  lhsStride = blockDepth.asConstant().value_or(mostDepth) + kCacheLine / width;
  sumsStride = blockColumns.asConstant().value_or(mostColumns);
  int64_t rows = blockRows.asConstant().value_or(mostRows);
  auto after = [&](int64_t offset, int64_t elements) {
    return static_cast<int64_t>(llvm::alignTo(offset + elements * width, kCacheLine));
  };
  lhsOffset = kScratchHeaderBytes;
  panelOffset = after(lhsOffset, rows * lhsStride);
  sumsOffset = after(panelOffset, mostDepth * tileColumns);
  end = after(sumsOffset, rows * sumsStride);
}

Expr taskCount(const StagedKernel &kernel, ScheduleAttr schedule) {
  return product(kernel.contraction ? TileLayout(kernel, schedule).taskCounts
                                    : RowLayout(kernel, schedule).taskCounts);
}

Expr scratchBytes(const StagedKernel &kernel, ScheduleAttr schedule) {
  return kernel.contraction ? TileLayout(kernel, schedule).end
                            : RowLayout(kernel, schedule).keptOffsets.back();
}

} // namespace fusec
