// The tiles of a stencil: their size, what they cost, and the scratch that they need.
#include "passes/fusion/Cost.h"
#include "passes/schedule/cpu/Schedule.h"
#include "passes/schedule/stencil/Stencil.h"
#include "passes/stages/Unroll.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr double kLaneByLane = 24;

SmallVector<unsigned> findTiledAxes(const Stencil &stencil) {
  SmallVector<unsigned> axes = {stencil.lastAxis()};
  for (unsigned axis = stencil.lastAxis(); axis-- > 0;)
    if (stencil.halo(axis) != 0)
      axes.push_back(axis);
  return axes;
}

/// For each stage, how many of its lines exist at once while a tile slides along `axis`.
SmallVector<int64_t> countLiveLines(const Stencil &stencil, unsigned axis) {
  SmallVector<int64_t> lines(stencil.stages.size(), 1);
  for (const StencilStage &reader : stencil.stages)
    for (const StencilStage::Read &read : llvm::make_second_range(reader.reads))
      lines[read.stage] = std::max(lines[read.stage], stencil.stages[read.stage].halo[axis] -
                                                          reader.halo[axis] - read.shift[axis] + 1);
  return lines;
}

int64_t roundUpToPowerOfTwo(int64_t count) {
  return static_cast<int64_t>(llvm::PowerOf2Ceil(count));
}

double costOf(const Node &node, bool readsStage, unsigned axis) {
  constexpr double kShuffled = 4;
  if (node.axes == 0)
    return 0;
  if (node.kind != Node::Kind::Load || readsStage || !node.variesAlong(axis))
    return node.cost();
  std::optional<Expr> stride = node.expr.strideAlong(axis);
  if (stride == Expr(0) || stride == Expr(1))
    return 1;
  return stride && isTiny(*stride) ? kShuffled : kLaneByLane;
}

double costPerPoint(const StencilStage &stage, unsigned axis) {
  auto cost = static_cast<double>(stage.body.rowStores.size());
  for (auto [id, node] : llvm::enumerate(stage.body.nodes))
    cost += costOf(node, stage.reads.contains(id), axis);
  return cost;
}

/// Narrow floats compute in f32. Most wide integers are positions, which compare in 32 bits.
unsigned laneBytesOf(const Node &node) {
  unsigned bytes = byteWidthOf(node.type);
  return isa<FloatType>(node.type) ? std::max(bytes, 4U) : std::min(bytes, 4U);
}

} // namespace

StencilAttr scheduleStencil(const Stencil &stencil, const Target &target, MLIRContext *context) {
  unsigned last = stencil.lastAxis();
  unsigned widest = 1;
  double dearest = 0;
  for (const StencilStage &stage : stencil.stages) {
    dearest = std::max(dearest, costPerPoint(stage, last));
    for (const Node &node : stage.body.nodes)
      widest = std::max(widest, laneBytesOf(node));
  }
  unsigned lanes = target.vectorBytes() / widest;
  // A step of one cache line needs one prefetch.
  constexpr double kShortBody = 64;
  unsigned unroll = dearest <= kShortBody && target.vectorBytes() < kCacheLine ? 2 : 1;

  SmallVector<int64_t> tile(stencil.extents.size(), 1);
  SmallVector<unsigned> axes = findTiledAxes(stencil);
  SmallVector<int64_t> lines(stencil.stages.size(), 1);
  if (axes.size() > 1) {
    // Each tile computes its halo again, but only many tiles keep many threads busy.
    constexpr int64_t kEnoughTasks = 32;
    unsigned sliding = axes.pop_back_val();
    int64_t halo = std::max<int64_t>(2, stencil.halo(sliding));
    std::optional<int64_t> extent = stencil.extents[sliding].asConstant();
    tile[sliding] = extent ? std::clamp(*extent / kEnoughTasks, 8 * halo, 32 * halo) : 16 * halo;
    lines = countLiveLines(stencil, sliding);
  }
  for (unsigned axis : llvm::drop_begin(axes))
    tile[axis] = std::min(std::max<int64_t>(16, 4 * stencil.halo(axis)),
                          std::max<int64_t>(1, stencil.extents[axis].asConstant().value_or(64)));
  int64_t columnBytes = 1;
  for (auto [stage, count] : llvm::drop_begin(llvm::zip_equal(stencil.stages, lines))) {
    int64_t bytes = byteWidthOf(stage.type()) * roundUpToPowerOfTwo(count);
    for (unsigned axis : llvm::drop_begin(axes))
      bytes *= tile[axis] + stage.halo[axis];
    columnBytes += bytes;
  }
  int64_t narrowest = std::max(int64_t{4} * lanes * unroll, 4 * stencil.halo(last));
  tile[last] =
      std::max(narrowest, std::min({target.tuning.stencilTileBytes / columnBytes,
                                    target.tuning.stencilLineBytes / widest,
                                    stencil.extents[last].asConstant().value_or(INT_MAX)}));
  return StencilAttr::get(context, lanes, unroll, DenseI64ArrayAttr::get(context, tile),
                          /*when=*/nullptr);
}

double estimateCycles(const Stencil &stencil, StencilAttr schedule, const CostModel &costs) {
  const Ranges &ranges = stencil.stages.front().body.ranges;
  double additions = 0;
  for (const StencilStage &stage : stencil.stages) {
    double points = 1;
    for (auto [axis, tile] : llvm::enumerate(schedule.getTile().asArrayRef())) {
      double extent = std::max(1.0, ranges.typical(stencil.extents[axis]));
      double tiles = std::ceil(extent / static_cast<double>(tile));
      int64_t idleLanes = axis == stencil.lastAxis() ? schedule.getLanes() : 0;
      points *= extent + tiles * static_cast<double>(stage.halo[axis] + idleLanes);
    }
    additions += points * costPerPoint(stage, stencil.lastAxis());
  }
  return costs.cycles(ranges.typical(stencil.bytesMoved()), additions);
}

double estimateNativeCycles(const StagedKernel &kernel, const Target &target) {
  const CostModel &costs = target.tuning.costs;
  double cycles = estimateCycles(kernel, costs);
  // The domain is not normalised, and the scheduler needs an axis of each kind.
  if (kernel.stages.empty() || kernel.outerCount == 0 || kernel.outerCount == kernel.axisCount)
    return cycles;
  auto schedule = dyn_cast<CpuAcrossRowsAttr>(
      scheduleKernel(kernel, target, {}, kernel.buffers.front().getContext()).back());
  if (!schedule)
    return cycles;
  // Windows that are strided, or in another layout than the results, are read lane by lane.
  int64_t scattered = llvm::count_if(kernel.nodes, [&](const Node &node) {
    std::optional<Expr> stride = node.expr.strideAlong(schedule.getAxis());
    return node.kind == Node::Kind::Load && (node.axes & kernel.innerAxes()) != 0 &&
           stride != Expr(0) && stride != Expr(1);
  });
  double points = kernel.ranges.typical(product(kernel.extents(0, kernel.axisCount)));
  return cycles + points * static_cast<double>(scattered) * kLaneByLane / costs.additionsPerCycle;
}

StencilLayout::StencilLayout(const Stencil &stencil, StencilAttr schedule)
    : tiledAxes(findTiledAxes(stencil)) {
  ArrayRef<int64_t> tile = schedule.getTile().asArrayRef();
  for (auto [extent, length] : llvm::zip_equal(stencil.extents, tile))
    tileCounts.push_back(ceilDiv(extent, length));

  int64_t step = int64_t{schedule.getLanes()} * schedule.getUnroll();
  scratchBytes = kCacheLine;
  for (const StencilStage &stage : llvm::drop_begin(stencil.stages)) {
    std::vector<int64_t> &room = storage.emplace_back();
    for (unsigned axis : tiledAxes)
      room.push_back(tile[axis] + stage.halo[axis]);
    // The last step of its writer or of a reader may start at the last element.
    room.front() = (room.front() + 2 * (step - 1)) / step * step;
    // For one line of the results, a stage is touched from that line to the end of its halo.
    if (tiledAxes.size() > 1)
      room.back() = roundUpToPowerOfTwo(stage.halo[tiledAxes.back()] + 1);
    // Halide pads an allocation, and may add one to count its lines.
    scratchBytes += llvm::product_of(room) * byteWidthOf(stage.type()) + 3 * kCacheLine;
  }
}

} // namespace fusec
