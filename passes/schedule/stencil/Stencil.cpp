#include "passes/schedule/stencil/Stencil.h"

#include "passes/common/GraphUtils.h"
#include "passes/stages/Nodes.h"

#include <set>

using namespace mlir;

namespace fusec {
namespace {

// These bound the time that Halide takes.
constexpr size_t kMostStages = 32;
constexpr size_t kMostNodes = 2048;
constexpr size_t kMostIndexComplexity = 200;
constexpr int64_t kLargestWindow = 121;
/// Reads that lie further apart get a stage each.
constexpr int64_t kLongestShift = 32;

double typicalCount(Value value, const Ranges &ranges) {
  return ranges.typical(product(sizesOf(value)));
}

/// The ops whose elements are each read more than once, and so are worth keeping.
DenseSet<Operation *> findReusedOps(Block &body, const Ranges &ranges) {
  // A reader stands for one stage and one path of views from it.
  using Reader = unsigned;
  constexpr Reader kMany = 0;
  DenseMap<std::pair<Reader, const void *>, Reader> paths;
  auto through = [&](Reader reader, const void *step) {
    return paths.try_emplace({reader, step}, paths.size() + 1).first->second;
  };
  // A much smaller tensor is a broadcast weight, which has no neighbours to share it with.
  constexpr double kLeastShare = 1.0 / 64;
  double least = kLeastShare * typicalCount(body.getTerminator()->getOperand(0), ranges);

  DenseSet<Operation *> reused;
  DenseMap<Value, Reader> readers;
  for (Operation &op : llvm::reverse(body)) {
    Reader reader = isa<YieldOp>(op) ? through(kMany, &op) : readers.lookup(op.getResult(0));
    if (auto view = dyn_cast<ViewOp>(op)) {
      bool repeats = typicalCount(view, ranges) > typicalCount(view.getSource(), ranges);
      reader =
          reader == kMany || repeats ? kMany : through(reader, view.getMap().getAsOpaquePointer());
    } else if (reader == kMany && op.getNumOperands() != 0 &&
               typicalCount(op.getResult(0), ranges) >= least) {
      reused.insert(&op);
      reader = through(kMany, &op);
    }
    for (Value operand : op.getOperands())
      if (auto [entry, isNew] = readers.try_emplace(operand, reader); entry->second != reader)
        entry->second = kMany;
  }
  return reused;
}

Exprs shifted(ArrayRef<Expr> index, const Shift &shift) {
  Exprs point = identityIndex(shift.size());
  for (auto [position, amount] : llvm::zip_equal(point, shift))
    position = position + amount;
  return llvm::map_to_vector<4>(index, [&](const Expr &expr) { return expr.compose(point); });
}

/// The shift, of either sign, that turns `home` into `index`.
std::optional<Shift> findShift(const Exprs &home, const Exprs &index, const Ranges &ranges) {
  Shift shift(ranges.variableCount());
  for (auto [from, to] : llvm::zip_equal(home, index)) {
    std::optional<int64_t> distance = (to - from).asConstant();
    if (!distance || *distance == 0)
      continue;
    for (unsigned axis = 0; axis < shift.size(); ++axis)
      for (int64_t amount = -kLongestShift; from.uses(axis) && amount <= kLongestShift; ++amount)
        if (from.replaceVariable(axis, Expr::variable(axis) + amount) == to)
          shift[axis] = amount;
  }
  if (ranges.simplify(shifted(home, shift)) != ranges.simplify(index))
    return std::nullopt;
  return shift;
}

class StencilLowering {
public:
  explicit StencilLowering(KernelOp kernel)
      : body(*kernel.getBody()), symbols(rangesAround(kernel)),
        reused(findReusedOps(body, symbols)), operands(body.getArguments()) {}

  std::optional<Stencil> run() {
    ValueRange results = body.getTerminator()->getOperands();
    Exprs sizes = sizesOf(results.front());
    if (llvm::any_of(results, [&](Value result) { return sizesOf(result) != sizes; }))
      return std::nullopt;
    Exprs index = chooseAxes(sizes);
    stencil.buffers = operands;
    llvm::append_range(stencil.buffers, results);
    if (stencil.extents.empty() || !addStage(results, index, Shift(stencil.extents.size())))
      return std::nullopt;
    // Backwards, so that all reads of a value are known when its turn comes.
    for (Operation &op : llvm::reverse(body))
      if (reused.contains(&op) && !addStagesOf(op.getResult(0)))
        return std::nullopt;
    return std::move(stencil);
  }

private:
  struct PendingRead {
    unsigned stage;
    NodeId load;
    Exprs index;
    Shift shift;
  };

  /// Gives the index into the results. A short last axis, such as the colours of a pixel, joins the
  /// one before it and so fills the lanes.
  Exprs chooseAxes(const Exprs &sizes) {
    constexpr int64_t kShortAxis = 8;
    Exprs &extents = stencil.extents;
    Exprs index;
    for (const Expr &size : sizes) {
      index.push_back(size == 1 ? 0 : Expr::variable(extents.size()));
      if (size != 1)
        extents.push_back(size);
    }
    std::optional<int64_t> last = extents.size() > 1 ? extents.back().asConstant() : std::nullopt;
    if (!last || *last == 0 || *last > kShortAxis)
      return index;
    extents.pop_back();
    extents.back() = extents.back() * *last;
    Exprs point = identityIndex(extents.size());
    Expr joined = point.pop_back_val();
    point.append({floorDiv(joined, *last), mod(joined, *last)});
    return llvm::map_to_vector<4>(index, [&](const Expr &expr) { return expr.compose(point); });
  }

  /// One stage serves all reads that differ by shifts. Every second column, say, needs its own.
  bool addStagesOf(Value value) {
    SmallVector<PendingRead> rest = std::move(pending[value]);
    while (!rest.empty()) {
      Exprs home = rest.front().index;
      SmallVector<PendingRead> served;
      llvm::erase_if(rest, [&](PendingRead read) {
        std::optional<Shift> shift =
            findShift(home, read.index, stencil.stages[read.stage].body.ranges);
        if (shift) {
          read.shift = *shift;
          served.push_back(read);
        }
        return shift.has_value();
      });
      Shift lowest(stencil.extents.size());
      for (const PendingRead &read : served)
        for (auto [least, amount] : llvm::zip_equal(lowest, read.shift))
          least = std::min(least, amount);
      Shift halo(lowest.size());
      for (PendingRead &read : served) {
        StencilStage &reader = stencil.stages[read.stage];
        for (auto [axis, amount] : llvm::enumerate(read.shift)) {
          amount -= lowest[axis];
          halo[axis] = std::max(halo[axis], reader.halo[axis] + amount);
        }
        reader.reads[read.load] = {static_cast<unsigned>(stencil.stages.size()), read.shift};
      }
      if (!addStage(value, shifted(home, lowest), halo))
        return false;
    }
    return true;
  }

  bool addStage(ValueRange values, const Exprs &index, const Shift &halo) {
    Exprs extents = stencil.extents;
    for (auto [extent, more] : llvm::zip_equal(extents, halo))
      extent = extent + more;
    StencilStage stage{.body = {.ranges = symbols.over(extents)}, .halo = halo};
    stage.body.outerCount = stage.body.axisCount = extents.size();

    Operation *own = stencil.stages.empty() ? nullptr : values.front().getDefiningOp();
    SmallVector<Operation *> ops;
    for (Operation &op : body.without_terminator())
      if (&op == own || !reused.contains(&op))
        ops.push_back(&op);
    auto outputs = llvm::map_to_vector(
        values, [&](Value value) { return Output{value, value, {index, true}}; });
    DenseMap<NodeId, Exprs> indices;
    auto stores = buildStores({.ops = ops,
                               .inputs = operands,
                               .nodeLimit = nodesLeft,
                               .indexLimit = kMostIndexComplexity,
                               .writesOutAll = true,
                               .loadIndices = &indices},
                              outputs, DenseMap<Value, Placement>(), stage.body);
    if (std::holds_alternative<Refusal>(stores) || stencil.stages.size() == kMostStages)
      return false;
    stage.body.rowStores = std::get<SmallVector<Store>>(stores);
    nodesLeft -= stage.body.nodes.size();
    for (auto [id, node] : llvm::enumerate(stage.body.nodes))
      if (node.kind == Node::Kind::Load && node.slot >= operands.size())
        pending[stage.body.buffers[node.slot]].push_back(
            {static_cast<unsigned>(stencil.stages.size()), static_cast<NodeId>(id), indices[id]});
    stencil.stages.push_back(std::move(stage));
    return true;
  }

  Block &body;
  Ranges symbols;
  DenseSet<Operation *> reused;
  SmallVector<Value> operands;
  Stencil stencil;
  DenseMap<Value, SmallVector<PendingRead>> pending;
  size_t nodesLeft = kMostNodes;
};

bool suitsStencil(Operation &op) {
  if (!isLowerable(&op) || op.getNumResults() != 1)
    return false;
  if (isa<ReduceOp>(op))
    return product(reducedSizes(&op)).asConstant().value_or(kLargestWindow + 1) <= kLargestWindow;
  // The formulas of the last five branch, which lanes in Halide cannot.
  return !mayDivideByZero(&op) && !isa<ScanOp, SortOp, ContractOp, GatherOp, ScatterOp, math::SinOp,
                                       math::CosOp, math::TanOp, arith::RemFOp, math::IPowIOp>(op);
}

/// A window of a quantised network. Its channels fill the lanes, and its bytes stay in the cache,
/// so Halide would only add to the time of compiling.
bool slidesOverChannels(Operation &op) {
  constexpr int64_t kManyChannels = 16;
  auto reduce = dyn_cast<ReduceOp>(op);
  return reduce && isa<IntegerType>(elementTypeOf(reduce)) && reduce.getType().getRank() >= 3 &&
         sizesOf(reduce.getInput()).back().asConstant().value_or(0) >= kManyChannels &&
         llvm::any_of(op.getParentOp()->getOperands(),
                      [](Value operand) { return elementTypeOf(operand).isInteger(8); });
}

} // namespace

int64_t Stencil::halo(unsigned axis) const {
  int64_t most = 0;
  for (const StencilStage &stage : stages)
    most = std::max(most, stage.halo[axis]);
  return most;
}

std::vector<std::string> Stencil::symbols() const {
  std::set<std::string> names;
  for (const StencilStage &stage : stages)
    for (const std::string &name : stage.body.symbols())
      names.insert(name);
  for (Value buffer : buffers)
    product(sizesOf(buffer)).walk([&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Symbol)
        names.insert(atom.name);
    });
  return {names.begin(), names.end()};
}

Expr Stencil::bytesMoved() const {
  Expr bytes;
  for (Value buffer : buffers)
    bytes = bytes + product(sizesOf(buffer)) * byteWidthOf(elementTypeOf(buffer));
  return bytes;
}

Expr Stencil::operationCount() const {
  int64_t perPoint = 0;
  for (const StencilStage &stage : stages)
    for (const Node &node : stage.body.nodes)
      if (node.axes != 0 && (node.kind == Node::Kind::Compute || node.kind == Node::Kind::Combine))
        perPoint += std::lround(node.cost());
  return product(extents) * perPoint;
}

bool suitsStencil(KernelOp kernel) {
  return kernel.getNumResults() != 0 && llvm::all_of(kernel.getResultTypes(), hasSizes) &&
         llvm::all_of(kernel.getOperandTypes(), hasSizes) &&
         llvm::all_of(kernel.getBody()->without_terminator(),
                      [](Operation &op) { return suitsStencil(op) && !slidesOverChannels(op); });
}

std::optional<Stencil> lowerToStencil(KernelOp kernel) { return StencilLowering(kernel).run(); }

} // namespace fusec
