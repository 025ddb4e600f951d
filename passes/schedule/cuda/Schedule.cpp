#include "passes/schedule/cuda/Schedule.h"

#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cuda/IndexWidth.h"
#include "passes/schedule/cuda/Layout.h"
#include "passes/schedule/cuda/SortSchedule.h"
#include "passes/stages/JoinStages.h"
#include "passes/stages/Unroll.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

constexpr unsigned kVectorBytes = 16;
/// About one for each multiprocessor.
constexpr int64_t kEnoughBlocks = 128;

/// A schedule while it is being chosen.
struct Choice {
  unsigned axis;
  unsigned lanes = 1;
  unsigned unroll = 1;
  unsigned group = 1;
  RowStorage keep = RowStorage::Global;
  bool split = false;
  /// It applies where none of these is negative.
  Exprs margins;

  Choice when(const Expr &margin) const {
    Choice narrower = *this;
    narrower.margins.push_back(margin);
    return narrower;
  }
};

/// Some nodes and stores, whose lanes run along one axis.
struct Part {
  unsigned axis;
  SmallVector<NodeId> nodes;
  SmallVector<const Store *> stores;
};

unsigned powerOfTwoWithin(double value, unsigned least, unsigned most) {
  return llvm::bit_floor(static_cast<unsigned>(std::clamp<double>(value, least, most)));
}

class Scheduler {
public:
  Scheduler(const StagedKernel &kernel, const Architecture &architecture, MLIRContext *context)
      : kernel(kernel), ranges(kernel.ranges), architecture(architecture), context(context),
        canJoin(canJoinStages(kernel)) {}

  SmallVector<ScheduleAttr> run() {
    narrow = narrowIndexMargins(kernel);
    for (bool wide : {false, true}) {
      isWide = wide;
      if (kernel.contraction)
        scheduleMatmul();
      else
        scheduleRows({});
    }
    return std::move(variants);
  }

private:
  CudaRowsAttr toAttribute(const Choice &choice, ConditionAttr when = nullptr) const {
    auto make = [&](bool onePass) -> CudaRowsAttr {
      if (choice.axis >= kernel.outerCount)
        return CudaAlongRowAttr::get(context, choice.axis, choice.lanes, choice.unroll,
                                     choice.group, choice.keep, choice.split, isWide, onePass,
                                     when);
      return CudaAcrossRowsAttr::get(context, choice.axis, choice.lanes, choice.unroll,
                                     choice.group, choice.keep, choice.split, isWide, onePass,
                                     when);
    };
    // Each stage would read a row that is too long to keep from global memory again. Without the
    // warps of a block to share it, a row is short or must be taken in order.
    return make(canJoin && choice.keep == RowStorage::Global &&
                RowLayout(kernel, make(false)).exchanged != 0);
  }

  /// Offers what `make` gives, for the sizes to which `choice` applies.
  void offer(Choice choice, function_ref<ScheduleAttr(ConditionAttr when)> make) {
    if (!isWide)
      choice.margins.append(narrow);
    offerVariant(variants, choice.margins, ranges, context, make);
  }

  void offer(const Choice &choice) {
    offer(choice, [&](ConditionAttr when) { return toAttribute(choice, when); });
  }

  Part wholeKernel(unsigned axis) const {
    return {axis, llvm::to_vector(llvm::seq<NodeId>(kernel.nodes.size())), kernel.allStores()};
  }

  /// Calls `schedule` with vectors, where they help and for the sizes that align them, and then
  /// without.
  void withAndWithoutVectors(const Choice &scalar, ArrayRef<Part> parts, unsigned mostLanes,
                             function_ref<void(Choice)> schedule) const {
    Choice vector = scalar;
    vector.lanes = std::min(mostLanes, kVectorBytes / widestRun(parts));
    for (; vector.lanes > 1; vector.lanes /= 2) {
      if (std::optional<Exprs> margins = alignmentMargins(parts, vector.lanes)) {
        vector.margins.append(*margins);
        schedule(vector);
        break;
      }
    }
    schedule(scalar);
  }

  /// The widest element of the accesses that run along the lanes.
  unsigned widestRun(ArrayRef<Part> parts) const {
    unsigned widest = 0;
    for (const Part &part : parts) {
      auto consider = [&](const Expr &offset, Type type) {
        if (laneStride(kernel, offset, {part.axis, kTinyExtent}) == Expr(1))
          widest = std::max(widest, byteWidthOf(type));
      };
      for (NodeId id : part.nodes)
        if (const Node &node = kernel.nodes[id]; node.kind == Node::Kind::Load)
          consider(node.expr, node.type);
      for (const Store *store : part.stores)
        consider(store->offset, kernel.nodes[store->value].type);
    }
    return widest == 0 ? kVectorBytes : widest;
  }

  /// Nothing if some run cannot be a vector: lanes would then spread a warp's accesses out.
  std::optional<Exprs> alignmentMargins(ArrayRef<Part> parts, unsigned count) const {
    Exprs multiples;
    bool possible = true;
    auto add = [&](const LanePattern &pattern) {
      possible &= pattern.kind != LanePattern::Kind::Unaligned;
      multiples.append(pattern.multiples);
    };
    for (const Part &part : parts) {
      Lanes lanes{part.axis, count};
      multiples.push_back(kernel.extent(part.axis));
      for (NodeId id : part.nodes) {
        const Node &node = kernel.nodes[id];
        if (node.kind == Node::Kind::Load)
          add(patternOfAccess(kernel, node.expr, node.predicate, lanes));
        if (node.kind == Node::Kind::Choose)
          add(patternOfMargin(kernel, node.expr, lanes));
      }
      for (const Store *store : part.stores)
        add(patternOfAccess(kernel, store->offset, {}, lanes));
    }
    Exprs margins;
    for (const Expr &size : multiples) {
      Expr margin = -ranges.simplify(mod(size, count));
      possible &= margin.asConstant().value_or(0) == 0;
      if (!llvm::is_contained(margins, margin))
        margins.push_back(margin);
    }
    return possible ? std::optional(margins) : std::nullopt;
  }

  void scheduleMatmul() {
    const Expr &m = kernel.extent(MAxis);
    const Expr &n = kernel.extent(NAxis);
    // With hardly any reuse, it is a reduction like another, and may be split along K.
    if (!isWide)
      scheduleRows({kTinyExtent - min(m, n)});

    struct Block {
      int64_t rows;
      int64_t columns;
      int64_t depth;
    };
    constexpr Block kMedium{64, 64, 16};
    constexpr Block kFlat{TileLayout::kSide, kMedium.columns, kMedium.depth};
    constexpr Block kLarge{128, 128, 8};
    auto matmul = [&](unsigned lanes, Block block, ConditionAttr when) {
      return CudaMatmulAttr::get(context, lanes, block.rows, block.columns, block.depth, isWide,
                                 when);
    };
    auto offerBlocks = [&](const Choice &choice, Block block) {
      offer(choice, [&](ConditionAttr when) { return matmul(choice.lanes, block, when); });
    };
    SmallVector<Part, 3> parts;
    for (const TileLayout::Operand &operand :
         TileLayout(kernel, matmul(1, kMedium, nullptr)).operands)
      parts.push_back({operand.fastAxis, nodesBelow(kernel, operand.node)});
    SmallVector<NodeId> results;
    for (const Store &store : kernel.rowStores)
      results.push_back(store.value);
    parts.push_back({NAxis, nodesBelow(kernel, results), kernel.allStores()});

    // 64 sums leave no registers for wide types, or for much work on the operands.
    constexpr double kLightWork = 24;
    bool isLight = byteWidthOf(kernel.nodes[*kernel.contraction].type) <= 4 &&
                   costOf(parts[0].nodes) + costOf(parts[1].nodes) <= kLightWork;
    withAndWithoutVectors({.axis = NAxis}, parts, kTinyExtent, [&](const Choice &choice) {
      if (!isWide)
        offerBlocks(choice.when(kFlat.rows - m), kFlat);
      Expr largeBlocks =
          kernel.extent(BatchAxis) * floorDiv(m, kLarge.rows) * floorDiv(n, kLarge.columns);
      if (isLight && choice.lanes > 1)
        offerBlocks(choice.when(largeBlocks - kEnoughBlocks), kLarge);
      offerBlocks(choice, kMedium);
    });
  }

  void scheduleRows(const Exprs &margins) {
    Choice across{.axis = cheapestAxis(0, kernel.outerCount), .margins = margins};
    if (kernel.scatter)
      return scheduleScatter(across);
    if (kernel.stages.empty())
      return kernel.accumulations.empty() ? scheduleElementwise(across) : offer(across);

    // Threads along a row keep its order only if they take its last axis.
    Choice along{.axis = kernel.runsInOrder() ? kernel.axisCount - 1
                                              : cheapestAxis(kernel.outerCount, kernel.axisCount),
                 .margins = margins};
    // Along a row, a product of some terms could overflow where no result does.
    bool multiplies = llvm::any_of(kernel.scans(), [&](NodeId id) {
      return kernel.nodes[id].combiner == Combiner::Product &&
             isa<FloatType>(kernel.nodes[id].type);
    });
    if (multiplies ||
        (kernel.accumulations.empty() && costAlong(across.axis) < costAlong(along.axis)))
      return withAndWithoutVectors(across, wholeKernel(across.axis), lanesByCost(kTinyExtent),
                                   [&](const Choice &choice) { scheduleAcross(choice); });
    withAndWithoutVectors(along, wholeKernel(along.axis),
                          kernel.runsInOrder() ? 1 : lanesByCost(kVectorBytes),
                          [&](const Choice &choice) { scheduleAlong(choice); });
  }

  void scheduleElementwise(const Choice &scalar) {
    if (std::optional<unsigned> other = findTransposedAxis(scalar.axis)) {
      SmallVector<NodeId> loads = transposedLoads(kernel, scalar.axis, *other);
      int64_t bytes = keptBytesPerElement(kernel, loads);
      Part ordinary = wholeKernel(scalar.axis);
      return withAndWithoutVectors(
          scalar, {ordinary, {*other, loads}}, lanesByCost(kTinyExtent), [&](const Choice &choice) {
            int64_t side = choice.lanes == kTinyExtent && bytes <= 8 ? 64 : 32;
            offer(choice, [&](ConditionAttr when) {
              return CudaTransposeAttr::get(context, choice.axis, choice.lanes, *other, side,
                                            isWide, when);
            });
          });
    }
    withAndWithoutVectors(scalar, wholeKernel(scalar.axis), lanesByCost(kVectorBytes),
                          [&](Choice choice) {
                            choice.unroll = stepsAtOnce(choice, choice.lanes == 1 ? 4 : 2);
                            offer(choice);
                          });
  }

  std::optional<unsigned> findTransposedAxis(unsigned axis) const {
    constexpr int64_t kMostBytes = 32;
    constexpr double kLeastExtent = 8;
    std::optional<unsigned> best;
    size_t most = 0;
    for (unsigned other = 0; other < kernel.axisCount; ++other) {
      SmallVector<NodeId> loads = transposedLoads(kernel, axis, other);
      if (loads.size() > most && keptBytesPerElement(kernel, loads) <= kMostBytes &&
          std::min(ranges.typical(kernel.extent(axis)), ranges.typical(kernel.extent(other))) >=
              kLeastExtent) {
        best = other;
        most = loads.size();
      }
    }
    return best;
  }

  /// Updates to one element must come from one thread. To have more threads than rows or copies,
  /// several look at every index, and each makes the updates to the elements that it owns.
  void scheduleScatter(const Choice &choice) {
    constexpr double kEnoughThreads = 16 << 10;
    constexpr unsigned kMostOwners = 64;
    unsigned owners = 1;
    auto scatter = [&](ConditionAttr when) {
      return CudaScatterAttr::get(context, choice.axis, owners, isWide, when);
    };
    double sequences = ranges.typical(product(kernel.extents(0, kernel.outerCount)));
    double updates = sequences * ranges.typical(kernel.rowLength());
    bool onlyUpdates = kernel.accumulations.empty() ||
                       (kernel.stages.empty() && llvm::all_of(kernel.rowStores, [](auto &store) {
                          return store.combiner.has_value();
                        }));
    if (!kernel.accumulations.empty())
      sequences = ranges.typical(CopyLayout(kernel, scatter(nullptr)).count);
    if (onlyUpdates)
      owners = powerOfTwoWithin(std::min(kEnoughThreads, updates / kTinyExtent) /
                                    std::max(1.0, sequences),
                                1, kMostOwners);
    // The owners multiply the number of threads.
    offer(isWide ? choice
                 : choice.when((1 << 30) / kMostOwners -
                               product(kernel.extents(0, kernel.outerCount))),
          scatter);
  }

  void scheduleAcross(Choice choice) {
    constexpr int64_t kShortRow = 16;
    const Expr length = kernel.rowLength();
    if (std::optional<int64_t> known = length.asConstant(); known && *known <= mostHeld(choice))
      return offer(inRegisters(choice, *known));
    choice.unroll = stepsAtOnce(choice, 4);
    if (kernel.runsInOrder())
      return offer(choice);
    if (!isWide)
      offer(choice.when(kShortRow - length));
    // A warp takes neighbouring rows, as far as there are any.
    double rows = ranges.typical(RowLayout(kernel, toAttribute(choice)).rows.total);
    choice.group = kMostThreads / powerOfTwoWithin(2 * rows - 1, 1, kWarp);
    if (std::optional<int64_t> known = length.asConstant();
        known && *known <= int64_t{choice.group} * mostHeld(choice))
      return offer(inRegisters(choice, *known));
    offerLongRows(choice);
  }

  void scheduleAlong(Choice choice) {
    constexpr unsigned kLeastGroup = 8;
    constexpr int64_t kUsualSteps = 4;
    Expr steps = RowLayout(kernel, toAttribute(choice)).positions.total;
    int64_t most = mostHeld(choice);
    if (std::optional<int64_t> known = steps.asConstant(); known && *known <= most * kMostThreads) {
      auto enough = [&](int64_t each) {
        return llvm::bit_ceil<uint64_t>(llvm::divideCeilSigned(*known, each));
      };
      // A warp needs no barrier, and a quarter of one still reads whole cache lines.
      choice.group = std::max({std::min<uint64_t>(enough(1), kLeastGroup),
                               std::min<uint64_t>(enough(kUsualSteps), kWarp), enough(most)});
      return offer(inRegisters(choice, *known));
    }

    bool rereads = kernel.stages.size() > 1 || !kernel.accumulations.empty();
    choice.unroll = stepsAtOnce(choice, kUsualSteps);
    for (unsigned group : {kLeastGroup, kWarp, 4 * kWarp, kMostThreads}) {
      choice.group = group;
      int64_t held = group * (group == kMostThreads ? most : std::min(most, kUsualSteps));
      if (rereads && !isWide)
        offer(inRegisters(choice, held).when(held - steps));
      else if (!rereads && group == kWarp)
        offer(choice.when(kWarp * kWarp - steps));
      else if (!isWide && group == kLeastGroup)
        offer(choice.when(kWarp - steps));
    }
    offerLongRows(choice);
  }

  static Choice inRegisters(Choice choice, int64_t steps) {
    choice.keep = RowStorage::Registers;
    choice.unroll = std::max<int64_t>(1, llvm::divideCeilSigned(steps, choice.group));
    return choice;
  }

  void offerLongRows(const Choice &choice) {
    constexpr int64_t kLongRowSteps = 16;
    Choice sharing = choice;
    sharing.keep = RowStorage::Shared;
    if (RowLayout layout(kernel, toAttribute(sharing)); !layout.held.empty())
      offer(sharing.when(architecture.sharedBytes - layout.heldOffsets.back()));

    RowLayout layout(kernel, toAttribute(choice));
    Choice splitting = choice.when(kEnoughBlocks - 1 - layout.blocks)
                           .when(layout.positions.total - kLongRowSteps * choice.group - 1);
    splitting.split = true;
    if (!kernel.runsInOrder() && kernel.accumulations.empty())
      offer(splitting);
    offer(choice);
  }

  double costOf(ArrayRef<NodeId> nodes) const {
    double cost = 0;
    for (NodeId id : nodes)
      cost += kernel.nodes[id].cost();
    return cost;
  }

  /// For one point. Wide types take two registers, and longer formulas.
  double work() const {
    constexpr double kPerLoad = 8;
    double total = 1;
    // Their detour for large arguments takes little time, but many registers.
    constexpr double kTrigonometric = 6;
    for (const Node &node : kernel.nodes) {
      double cost = node.kind == Node::Kind::Load ? kPerLoad : node.cost();
      if (isa_and_present<math::SinOp, math::CosOp, math::TanOp>(node.op))
        cost *= kTrigonometric;
      total += cost * (byteWidthOf(node.type) > 4 ? 2 : 1);
    }
    return total;
  }

  /// More points at once hide latency, until they no longer fit in the registers.
  unsigned lanesByCost(unsigned most) const {
    constexpr double kMostWork = 1200;
    return powerOfTwoWithin(kMostWork / work(), 1, most);
  }

  unsigned stepsAtOnce(const Choice &choice, unsigned most) const {
    constexpr double kMostWork = 600;
    return powerOfTwoWithin(kMostWork / (work() * choice.lanes), 1, most);
  }

  /// How many steps of a row one thread's registers hold.
  int64_t mostHeld(const Choice &choice) const {
    constexpr int64_t kWords = 64;
    constexpr double kMostWork = 3200;
    int64_t words = 0;
    for (NodeId id : heldNodes(kernel))
      words += byteWidthOf(kernel.nodes[id].type) > 4 ? 2 : 1;
    for (const Accumulation &accumulation : kernel.accumulations)
      words += byteWidthOf(accumulation.type) > 4 ? 2 : 1;
    auto byWork = static_cast<int64_t>(kMostWork / (work() * choice.lanes));
    return std::clamp<int64_t>(
        std::min(byWork, kWords / (std::max<int64_t>(words, 1) * choice.lanes)), 1,
        choice.lanes == 1 ? 16 : 8);
  }

  unsigned cheapestAxis(unsigned begin, unsigned end) const {
    return *llvm::min_element(llvm::to_vector(llvm::reverse(llvm::seq(begin, end))),
                              [&](unsigned a, unsigned b) { return costAlong(a) < costAlong(b); });
  }

  /// The memory touched for each point, with neighbouring threads along `axis`.
  double costAlong(unsigned axis) const {
    double perRow = 1 / std::max(1.0, ranges.typical(kernel.rowLength()));
    double cost = 0;
    for (const Node &node : kernel.nodes)
      if (node.kind == Node::Kind::Load)
        cost += accessCost(kernel, node.expr, axis) *
                ((node.axes & kernel.innerAxes()) != 0 ? 1 : perRow);
    // A scattered load can go through a square, and a store cannot.
    constexpr double kStoreWeight = 4;
    for (const Stage &stage : kernel.stages)
      for (const Store &store : stage.stores)
        cost += accessCost(kernel, store.offset, axis);
    for (const Store &store : kernel.rowStores)
      cost +=
          accessCost(kernel, store.offset, axis) * (kernel.stages.empty() ? kStoreWeight : perRow);
    return cost;
  }

  const StagedKernel &kernel;
  const Ranges &ranges;
  const Architecture &architecture;
  MLIRContext *context;
  bool canJoin;
  Exprs narrow;
  bool isWide = false;
  SmallVector<ScheduleAttr> variants;
};

} // namespace

SmallVector<ScheduleAttr> scheduleKernel(const StagedKernel &kernel,
                                         const Architecture &architecture, MLIRContext *context) {
  if (Sort::of(kernel))
    return scheduleSort(kernel, context);
  return Scheduler(kernel, architecture, context).run();
}

} // namespace fusec::gpu
