#include "passes/schedule/cuda/Layout.h"

#include "dialects/fuse/GraphBuilder.h"
#include "passes/schedule/cuda/SortSchedule.h"
#include "passes/stages/JoinStages.h"
#include "passes/stages/ReductionState.h"
#include "passes/stages/Unroll.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

constexpr unsigned kUsualThreads = 128;
constexpr int64_t kVectorBytes = 16;

Expr roundUp(const Expr &size, int64_t multiple) { return ceilDiv(size, multiple) * multiple; }

CudaRowsAttr passSchedule(CudaRowsAttr parent, unsigned group) {
  return CudaAcrossRowsAttr::get(parent.getContext(), /*axis=*/0, /*lanes=*/1, /*unroll=*/4, group,
                                 RowStorage::Global, /*split=*/false, parent.getWide(),
                                 /*one_pass=*/false, /*when=*/nullptr);
}

Expr copyCount(const StagedKernel &kernel, const RowLayout &rows) {
  // A copy of a column reduction sums this many rows in a row.
  constexpr int64_t kRowsPerCopy = 32;
  if (!kernel.scatter)
    return max(ceilDiv(rows.rows.total, kRowsPerCopy), 1);
  // One thread makes a copy's updates, and waits for each as long as many elements take to merge.
  constexpr int64_t kElementsPerUpdate = 64;
  constexpr int64_t kMostElements = 16 << 20;
  constexpr int64_t kMostCopies = 16 << 10;
  constexpr int64_t kLeastRows = 4;
  auto scatter = kernel.buffers[kernel.scatter->result].getDefiningOp<ScatterOp>();
  Expr elements = min(product(sizesOf(scatter.getUpdates())) * kElementsPerUpdate, kMostElements);
  Expr affordable = floorDiv(elements, product(sizesOf(scatter)) + kWarp);
  return max(min(min(affordable, kMostCopies), floorDiv(rows.rows.total, kLeastRows)), 1);
}

StagedKernel clearCopies(const StagedKernel &kernel, const Expr &elements) {
  StagedKernel clear{.ranges = kernel.ranges.over({elements}), .outerCount = 1, .axisCount = 1};
  for (const Accumulation &accumulation : kernel.accumulations) {
    auto number = static_cast<unsigned>(clear.nodes.size());
    clear.nodes.push_back({.kind = Node::Kind::Constant,
                           .type = accumulation.type,
                           .constant = neutralOf(accumulation.combiner, accumulation.type)});
    clear.rowStores.push_back(
        {static_cast<unsigned>(kernel.buffers.size()) + number, Expr::variable(0), number});
  }
  return clear;
}

MatmulAxis fastAxisOf(const StagedKernel &kernel, NodeId operand, MatmulAxis own) {
  double advantage = 0;
  for (NodeId id : nodesBelow(kernel, operand))
    if (const Node &node = kernel.nodes[id]; node.kind == Node::Kind::Load)
      advantage += accessCost(kernel, node.expr, own) - accessCost(kernel, node.expr, KAxis);
  return advantage > 0 ? KAxis : own;
}

void addPhase(Needs &needs, const Expr &blocks, unsigned threads, const Expr &sharedBytes) {
  needs.phaseTasks.push_back(blocks);
  needs.phaseThreads.push_back(threads);
  needs.scratchBytes = max(needs.scratchBytes, sharedBytes);
}

void addPhase(Needs &needs, const CopyLayout::Pass &pass) {
  RowLayout rows(pass.kernel, pass.schedule);
  addPhase(needs, rows.blocks, rows.threads, rows.heldOffsets.back());
}

} // namespace

Steps::Steps(const StagedKernel &kernel, unsigned begin, unsigned end, Lanes lanes) {
  axes = llvm::to_vector(llvm::seq(begin, end));
  if (auto *own = llvm::find(axes, lanes.axis); own != axes.end())
    std::rotate(own, own + 1, axes.end());
  for (unsigned axis : axes)
    counts.push_back(floorDiv(kernel.extent(axis), axis == lanes.axis ? lanes.count : 1));
  total = product(counts);
}

double accessCost(const StagedKernel &kernel, const Expr &offset, unsigned axis) {
  constexpr double kElementsPerSector = 8;
  std::optional<Expr> stride = laneStride(kernel, offset, {axis, kTinyExtent});
  double cost = kElementsPerSector;
  if (std::optional<int64_t> known = stride ? stride->asConstant() : std::nullopt)
    cost = std::clamp(std::abs(static_cast<double>(*known)), 0.5, cost);
  double extent = std::max(1.0, kernel.ranges.typical(kernel.extent(axis)));
  return std::max(cost, kElementsPerSector / extent);
}

SmallVector<NodeId> heldNodes(const StagedKernel &kernel) {
  AxisSet rowAxes = 0;
  for (unsigned axis = 0; axis < kernel.outerCount; ++axis)
    rowAxes |= AxisSet{kernel.extent(axis) != 1} << axis;
  SmallVector<NodeId> held;
  // What all rows read stays in the cache anyway.
  auto readsRow = [&](NodeId root) {
    std::vector<bool> reads(root + 1);
    for (NodeId id = 0; id <= root; ++id) {
      const Node &node = kernel.nodes[id];
      if ((node.axes & kernel.innerAxes()) != 0 && !llvm::is_contained(held, id))
        reads[id] =
            (node.kind == Node::Kind::Load && (rowAxes == 0 || (node.axes & rowAxes) != 0)) ||
            llvm::any_of(llvm::concat<const NodeId>(node.operands, node.after),
                         [&](NodeId input) { return reads[input]; });
    }
    return static_cast<bool>(reads[root]);
  };
  std::vector<bool> computed(kernel.nodes.size());
  for (const Stage &stage : kernel.stages) {
    std::vector<bool> needed(kernel.nodes.size());
    for (NodeId reduction : stage.reductions)
      for (NodeId operand : kernel.nodes[reduction].operands)
        needed[operand] = true;
    for (const Store &store : stage.stores)
      needed[store.value] = true;
    for (NodeId id = kernel.nodes.size(); id-- > 0;) {
      const Node &node = kernel.nodes[id];
      if (!needed[id] || node.isReduction() || llvm::is_contained(held, id))
        continue;
      // A check also defines a variable, which a store that follows it needs.
      bool checks = node.kind == Node::Kind::CheckedIndex || node.kind == Node::Kind::Gathered;
      if (computed[id] && !checks && readsRow(id)) {
        held.push_back(id);
        continue;
      }
      computed[id] = true;
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
    }
  }
  return held;
}

StagedKernel stagesOfVariant(const StagedKernel &kernel, CudaRowsAttr schedule) {
  return schedule.getOnePass() ? joinStages(kernel) : kernel;
}

int64_t exchangedBytes(Type field) {
  // Any less would leave the next field out of line for a vector.
  constexpr unsigned kWord = 4;
  return std::max(kWord, byteWidthOf(field));
}

RowLayout::RowLayout(const StagedKernel &kernel, CudaRowsAttr schedule)
    : lanes{schedule.getAxis(), schedule.getLanes()}, rows(kernel, 0, kernel.outerCount, lanes),
      positions(kernel, kernel.outerCount, kernel.axisCount, lanes), group(schedule.getGroup()) {
  bool along = isa<CudaAlongRowAttr>(schedule);
  threads = along || group == 1 ? std::max(kUsualThreads, group) : kMostThreads;
  groups = threads / group;
  memberStride = along || group == 1 ? 1 : groups;
  if (auto scatter = dyn_cast<CudaScatterAttr>(schedule))
    owners = scatter.getOwners();
  bool isElementwise = kernel.stages.empty();
  blocks = ceilDiv(rows.total * owners, groups * (isElementwise ? schedule.getUnroll() : 1));

  exchanged = group * memberStride > kWarp ? threads / kWarp * memberStride : 0;
  int64_t stateBytes = sizeof(int64_t);
  for (const Stage &stage : kernel.stages)
    for (const ReductionState &state : statesOf(kernel, stage))
      stateBytes =
          std::max(stateBytes, llvm::sum_of(llvm::map_range(state.fields, exchangedBytes)));
  heldOffsets.push_back(roundUp(exchanged * (along ? 1 : lanes.count) * stateBytes, kVectorBytes));
  if (schedule.getKeep() == RowStorage::Shared)
    held = heldNodes(kernel);
  for (NodeId id : held)
    heldOffsets.push_back(heldOffsets.back() + ceilDiv(positions.total, group) * threads *
                                                   lanes.count *
                                                   byteWidthOf(kernel.nodes[id].type));
}

PieceLayout::PieceLayout(const StagedKernel &kernel, const RowLayout &rows) {
  constexpr int64_t kEnoughBlocks = 1024;
  constexpr int64_t kLeastSteps = 4;
  constexpr int64_t kMostMergeSteps = 32;
  Expr steps = max(rows.positions.total, 1);
  Expr wanted = min(ceilDiv(kEnoughBlocks, max(rows.blocks, 1)),
                    min(ceilDiv(steps, kLeastSteps * rows.group), kMostMergeSteps * rows.group));
  length = roundUp(ceilDiv(steps, wanted), rows.group);
  count = ceilDiv(steps, length);
  int64_t lanes = rows.lanes.axis < kernel.outerCount ? rows.lanes.count : 1;
  for (const Stage &stage : kernel.stages) {
    for (const ReductionState &state : statesOf(kernel, stage)) {
      for (Type field : state.fields) {
        regions[state.results.front()].push_back(end);
        end = end + roundUp(count * rows.rows.total * lanes * byteWidthOf(field), kVectorBytes);
      }
    }
  }
}

CopyLayout::CopyLayout(const StagedKernel &kernel, CudaRowsAttr schedule)
    : count(copyCount(kernel, RowLayout(kernel, schedule))), copies(kernel, count),
      merge{copies.merge, passSchedule(schedule, kWarp)} {
  RowLayout rows(kernel, schedule);
  blocks = ceilDiv(count * rows.owners, rows.groups);
  if (schedule.getKeep() != RowStorage::Registers || kernel.scatter || kernel.stages.empty())
    clear = {clearCopies(kernel, count * copies.stride), passSchedule(schedule, 1)};
}

TransposeLayout::TransposeLayout(const StagedKernel &kernel, CudaTransposeAttr schedule)
    : otherAxis(schedule.getOtherAxis()), side(schedule.getSide()), pitch(side + 1),
      loads(transposedLoads(kernel, schedule.getAxis(), otherAxis)), offsets{0} {
  for (NodeId id : loads)
    offsets.push_back(offsets.back() + side * pitch * byteWidthOf(kernel.nodes[id].type));
  for (unsigned axis = 0; axis < kernel.axisCount; ++axis)
    counts.push_back(
        ceilDiv(kernel.extent(axis), axis == otherAxis || axis == schedule.getAxis() ? side : 1));
}

TileLayout::TileLayout(const StagedKernel &kernel, CudaMatmulAttr schedule)
    : depth(schedule.getBlockDepth()), sharedBytes(0), counts{kernel.extent(BatchAxis)} {
  // It keeps vectors aligned, and spreads a thread's lanes along K over the banks.
  constexpr int64_t kPadding = 4;
  const Node &contraction = kernel.nodes[*kernel.contraction];
  for (auto [side, axis] : llvm::enumerate(std::array{MAxis, NAxis})) {
    NodeId node = contraction.operands[side];
    int64_t length = axis == MAxis ? schedule.getBlockRows() : schedule.getBlockColumns();
    operands[side] = {node,       axis, fastAxisOf(kernel, node, axis), length, length + kPadding,
                      sharedBytes};
    sharedBytes += depth * (length + kPadding) * byteWidthOf(contraction.type);
    counts.push_back(ceilDiv(kernel.extent(axis), length));
  }
}

static Needs needsOfRows(const StagedKernel &separate, CudaRowsAttr schedule) {
  StagedKernel kernel = gpu::stagesOfVariant(separate, schedule);
  Needs needs;
  RowLayout rows(kernel, schedule);
  auto addRows = [&](const Expr &blocks) {
    addPhase(needs, blocks, rows.threads, rows.heldOffsets.back());
  };
  if (!kernel.accumulations.empty()) {
    CopyLayout copies(kernel, schedule);
    if (copies.clear)
      addPhase(needs, *copies.clear);
    addRows(copies.blocks);
    addPhase(needs, copies.merge);
    needs.partialBytes = copies.copies.regions.back();
  } else if (schedule.getSplit()) {
    PieceLayout pieces(kernel, rows);
    for (size_t stage = 0; stage < kernel.stages.size(); ++stage)
      addRows(rows.blocks * pieces.count);
    if (!kernel.rowStores.empty())
      addRows(rows.blocks);
    needs.partialBytes = pieces.end;
  } else {
    addRows(rows.blocks);
  }
  return needs;
}

Needs needsOf(const StagedKernel &separate, CudaScheduleAttr schedule) {
  Needs needs;
  if (auto matmul = dyn_cast<CudaMatmulAttr>(schedule)) {
    TileLayout tiles(separate, matmul);
    addPhase(needs, product(tiles.counts), kMostThreads, tiles.sharedBytes);
  } else if (auto transpose = dyn_cast<CudaTransposeAttr>(schedule)) {
    TransposeLayout tiles(separate, transpose);
    addPhase(needs, product(tiles.counts), kMostThreads, tiles.offsets.back());
  } else if (auto sort = dyn_cast<CudaSortAttr>(schedule)) {
    needs = needsOfSort(separate, sort);
  } else {
    needs = needsOfRows(separate, cast<CudaRowsAttr>(schedule));
  }
  return needs;
}

} // namespace fusec::gpu
