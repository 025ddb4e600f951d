#include "passes/schedule/Schedule.h"

#include "passes/schedule/Layout.h"

#include <cmath>

using namespace mlir;

namespace fusec {
namespace {

constexpr unsigned kMaxStepElements = 64;
/// Kept values should stay in the second-level cache.
constexpr int64_t kMaxKeptBytes = int64_t{256} << 10;
/// Long enough for the hardware's prefetcher, and short enough to share a long axis among threads.
constexpr int64_t kTaskElements = 4096;
/// The cache lines that a strided access touches should still be there for the next row.
constexpr int64_t kStridedTaskElements = 128;

struct Choice {
  Strategy strategy;
  unsigned axis;
  unsigned lanes;
  unsigned unroll = 1;
  SmallVector<int64_t, 4> tile;
  bool keep = false;
  bool stream = false;
};

class Scheduler {
public:
  Scheduler(const StagedKernel &kernel, const Target &target, MLIRContext *context)
      : kernel(kernel), ranges(kernel.ranges), target(target), context(context) {
    for (const Node &node : kernel.nodes)
      if (node.kind == Node::Kind::Load)
        accesses.push_back(node.expr);
    for (const Store *store : kernel.allStores())
      accesses.push_back(store->offset);
  }

  SmallVector<ScheduleAttr> run() {
    if (kernel.contraction)
      scheduleMatmul();
    else
      scheduleRows();
    return std::move(variants);
  }

private:
  /// Adds a variant for the sizes at which no margin is negative.
  void offer(const Choice &choice, ArrayRef<Expr> margins = {}) {
    if (!variants.empty() && !variants.back().getWhen())
      return;
    std::optional<Expr> open;
    for (const Expr &margin : margins) {
      if (margin.overflowed() || ranges.provesNonNegative(-margin - 1))
        return;
      if (!ranges.provesNonNegative(margin))
        open = open ? min(*open, margin) : margin;
    }
    ConditionAttr when;
    if (open) {
      // `n le 4` reads better than `0 le 4 - n`.
      Expr variable = *open - open->constantTerm();
      when = ConditionAttr::get(
          context,
          variable.terms().front().coefficient < 0
              ? Condition{-variable, Condition::Relation::LessOrEqual, open->constantTerm()}
              : Condition{-open->constantTerm(), Condition::Relation::LessOrEqual, variable});
    }
    variants.push_back(ScheduleAttr::get(context, choice.strategy, choice.axis, choice.lanes,
                                         choice.unroll, choice.tile, choice.keep, choice.stream,
                                         when));
  }

  void scheduleMatmul() {
    constexpr int64_t kBlockRows = 192;
    constexpr int64_t kBlockColumns = 192;
    constexpr int64_t kFewRowsColumns = 64;
    constexpr int64_t kPanelBytes = 24 << 10;
    Type type = kernel.nodes[*kernel.contraction].type;
    unsigned width = panelWidth(target, type);
    // Two vectors per row; the other registers hold the operands.
    int64_t tileRows = (target.vectorRegisters - 4) / 2;
    int64_t depth = kPanelBytes / (int64_t{width} * byteWidthOf(type));
    const Expr &m = kernel.extent(kMAxis);
    auto tiles = [&](int64_t rows, int64_t columns) {
      if (std::optional<int64_t> known = m.asConstant(); known && *known > 0)
        rows = llvm::divideCeilSigned(*known, llvm::divideCeilSigned(*known, rows));
      return Choice{Strategy::Tiled, kNAxis, width / 2, 2, {rows, kBlockRows, columns, depth}};
    };
    offer(tiles(1, kFewRowsColumns), {1 - m});
    // With one block of rows, threads can only share the columns.
    offer(tiles(tileRows, kFewRowsColumns), {kBlockRows - m});
    offer(tiles(tileRows, kBlockColumns));
  }

  void scheduleRows() {
    Choice across = vectorize(Strategy::AcrossRows, cheapestAxis(0, kernel.outerCount));
    across.tile = {taskLength(across)};
    // Along a row, lanes could update one element at once.
    if (kernel.scatterBase)
      return offer(across);
    if (kernel.stages.empty() ||
        costAlong(across.axis) < costAlong(cheapestAxis(kernel.outerCount, kernel.axisCount))) {
      offerStreamingFirst(across, {});
      return;
    }
    Choice along = vectorize(Strategy::AlongRow, cheapestAxis(kernel.outerCount, kernel.axisCount));
    if (const Expr &length = kernel.extent(along.axis); !length.asConstant())
      offer(across, {along.lanes / 2 - length, kernel.extent(across.axis) - across.lanes});
    if (int64_t bytes = keptBytesPerElement(kernel, keptNodes(kernel, along.axis)); bytes != 0) {
      Choice keeping = along;
      keeping.keep = true;
      offerStreamingFirst(keeping, {kMaxKeptBytes / bytes - kernel.rowLength()});
    }
    offerStreamingFirst(along, {});
  }

  void offerStreamingFirst(const Choice &choice, Exprs margins) {
    Choice streaming = choice;
    streaming.stream = true;
    Exprs large = margins;
    large.push_back(bytesMoved(kernel) - target.cacheBytes);
    offer(streaming, large);
    offer(choice, margins);
  }

  unsigned cheapestAxis(unsigned begin, unsigned end) const {
    return *llvm::min_element(llvm::to_vector(llvm::reverse(llvm::seq(begin, end))),
                              [&](unsigned a, unsigned b) { return costAlong(a) < costAlong(b); });
  }

  bool isStrided(const Expr &offset, unsigned axis) const {
    return offset.uses(axis) && offset.strideAlong(axis) != Expr(1);
  }

  /// The time per element with lanes along `axis`, in vector additions.
  double costAlong(unsigned axis) const {
    double lanes = fullLanes(axis);
    double perStep = 1;
    for (const Node &node : kernel.nodes) {
      bool gathers = node.kind == Node::Kind::Load && llvm::any_of(node.after, [&](NodeId index) {
                       return kernel.nodes[index].variesAlong(axis);
                     });
      perStep += gathers ? 2 * lanes : node.cost();
    }
    for (const Expr &offset : accesses)
      perStep += isStrided(offset, axis) ? 2 * lanes : 0;
    double extent = std::max(1.0, ranges.typical(kernel.extent(axis)));
    // Lanes along a row must be combined at its end.
    double perRow = axis < kernel.outerCount ? 0 : 8.0 * static_cast<double>(kernel.stages.size());
    return (perStep * std::ceil(extent / lanes) + perRow) / extent;
  }

  unsigned fullLanes(unsigned axis) const {
    unsigned widest = 1;
    for (const Node &node : kernel.nodes) {
      // Narrow floats are computed in f32. An index is rarely worth halving the lanes for.
      bool counts = node.variesAlong(axis) && !node.type.isInteger(64);
      if (counts)
        widest =
            std::max(widest, std::max(byteWidthOf(node.type), isa<FloatType>(node.type) ? 4U : 1U));
      else if (node.type.isInteger(64) || node.kind != Node::Kind::Constant)
        widest = std::max(widest, std::min(4U, byteWidthOf(node.type)));
    }
    return target.vectorBytes / widest;
  }

  Choice vectorize(Strategy strategy, unsigned axis) const {
    double cost = 0;
    for (const Node &node : kernel.nodes)
      cost += node.variesAlong(axis) ? node.cost() : 0;
    // More vectors hide latency, until they no longer fit in the registers.
    unsigned unroll = cost <= 40 ? 4 : 2;
    if (cost > 100 ||
        llvm::any_of(accesses, [&](const Expr &offset) { return isStrided(offset, axis); }))
      unroll = 1;
    unsigned lanes = fullLanes(axis);
    unroll = std::min(unroll, kMaxStepElements / lanes);
    if (std::optional<int64_t> extent = kernel.extent(axis).asConstant()) {
      auto length = static_cast<unsigned>(std::clamp<int64_t>(*extent, 1, kMaxStepElements));
      lanes = std::min(lanes, llvm::bit_ceil(length));
      unroll = std::min(unroll, llvm::bit_floor(std::max(1U, length / lanes)));
    }
    return {strategy, axis, lanes, unroll};
  }

  int64_t taskLength(const Choice &choice) const {
    bool transposes = kernel.outerCount > 1 && llvm::any_of(accesses, [&](const Expr &offset) {
                        return isStrided(offset, choice.axis);
                      });
    double length = transposes ? kStridedTaskElements : kTaskElements;
    length /= std::max(1.0, ranges.typical(kernel.rowLength()));
    int64_t step = int64_t{choice.lanes} * choice.unroll;
    int64_t steps = std::max<int64_t>(1, static_cast<int64_t>(length) / step);
    // Equal parts, where the size is known.
    if (std::optional<int64_t> extent = kernel.extent(choice.axis).asConstant();
        extent && *extent > 0)
      steps = llvm::divideCeilSigned(*extent, llvm::divideCeilSigned(*extent, steps * step) * step);
    return steps * step;
  }

  const StagedKernel &kernel;
  const Ranges &ranges;
  const Target &target;
  MLIRContext *context;
  Exprs accesses;
  SmallVector<ScheduleAttr> variants;
};

Expr pointCount(const StagedKernel &kernel, AxisSet axes) {
  Expr count = 1;
  for (unsigned axis = 0; axis < kernel.axisCount; ++axis)
    if ((axes >> axis & 1) != 0)
      count = count * kernel.extent(axis);
  return count;
}

} // namespace

SmallVector<ScheduleAttr> scheduleKernel(const StagedKernel &kernel, const Target &target,
                                         MLIRContext *context) {
  return Scheduler(kernel, target, context).run();
}

unsigned panelWidth(const Target &target, Type accumulator) {
  return 2 * target.vectorBytes / std::max(4U, byteWidthOf(accumulator));
}

Expr bytesMoved(const StagedKernel &kernel) {
  Exprs touched(kernel.buffers.size());
  for (const Node &node : kernel.nodes)
    if (node.kind == Node::Kind::Load)
      touched[node.slot] = touched[node.slot] + pointCount(kernel, node.axes);
  for (const Store *store : kernel.allStores())
    touched[store->buffer] = kernel.scatterBase ? pointCount(kernel, ~AxisSet{0})
                                                : product(sizesOf(kernel.buffers[store->buffer]));
  Expr bytes;
  for (auto [buffer, count] : llvm::zip_equal(kernel.buffers, touched))
    bytes = bytes + min(count, product(sizesOf(buffer))) * byteWidthOf(elementTypeOf(buffer));
  return kernel.ranges.simplify(bytes);
}

Expr operationCount(const StagedKernel &kernel) {
  Expr count;
  for (const Node &node : kernel.nodes) {
    if (node.isReduction())
      count = count + pointCount(kernel, ~AxisSet{0}) * std::ssize(node.operands);
    else if (node.kind == Node::Kind::Compute)
      count = count + pointCount(kernel, node.axes) * std::lround(node.cost());
  }
  return count;
}

} // namespace fusec
