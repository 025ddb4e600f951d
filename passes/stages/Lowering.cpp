#include "passes/stages/Lowering.h"

#include "passes/GraphUtils.h"

#include "llvm/ADT/SetVector.h"

#include <fmt/format.h>

#include <set>

using namespace mlir;

namespace fusec {
namespace {

/// An index into a tensor, and the condition under which it is valid.
struct Point {
  Exprs index;
  Exprs predicate;

  bool operator<(const Point &other) const {
    auto less = [](const Exprs &a, const Exprs &b) {
      return std::ranges::lexicographical_compare(a, b, ExprLess());
    };
    return index != other.index ? less(index, other.index) : less(predicate, other.predicate);
  }
};

/// Points are interned, so the address stands for the value.
using Demand = std::pair<Value, const Point *>;

Type accumulatorType(Type element) {
  return element.isF16() || element.isBF16() ? Float32Type::get(element.getContext()) : element;
}

/// Builds the node for each (value, point) that the outputs need. A builder that misses an operand
/// asks for it and is called again, so there is no recursion over the depth of the graph.
class NodeBuilder {
public:
  NodeBuilder(ArrayRef<Operation *> ops, ArrayRef<Value> inputs, StagedKernel &kernel,
              const DenseMap<Value, Placement> &placements, size_t nodeLimit)
      : members(ops.begin(), ops.end()), buffers(inputs.begin(), inputs.end()), kernel(kernel),
        ranges(kernel.ranges), placements(placements), nodeLimit(nodeLimit) {}

  std::optional<NodeId> lower(Value value, const Exprs &index) {
    Demand root{value, intern({index, {}})};
    stack.push_back(root);
    return drain() ? std::optional(built.at(root)) : std::nullopt;
  }

  /// The store of one update, into the buffer that follows those read.
  std::optional<Store> lowerUpdate(ScatterOp scatter, const Exprs &index) {
    std::optional<NodeId> value = lower(scatter.getUpdates(), index);
    const Point &point = *intern({index, {}});
    std::optional<Address> target;
    while (value && !(target = resolve(scatter, point)))
      value = drain() ? value : std::nullopt;
    if (!value || !target)
      return std::nullopt;
    buffers.insert(scatter.getDest());
    kernel.scatterBase = llvm::find(buffers, scatter.getDest()) - buffers.begin();
    Store store{static_cast<unsigned>(buffers.size()), offsetOf(scatter, target->index), *value};
    Type type = elementTypeOf(scatter);
    if (std::optional<Combiner> combiner = scatter.getCombiner()) {
      NodeId current = add({.kind = Node::Kind::Current,
                            .type = type,
                            .after = target->checks,
                            .expr = store.offset,
                            .slot = store.buffer});
      store.value = add({.kind = Node::Kind::Combine,
                         .type = type,
                         .operands = {current, *value},
                         .combiner = *combiner});
    }
    store.value = add({.kind = Node::Kind::Gathered,
                       .type = type,
                       .operands = {store.value},
                       .after = target->checks});
    return store;
  }

  ArrayRef<Value> buffersRead() const { return buffers.getArrayRef(); }

  std::string refusal;

private:
  /// Where a gather or a scatter points.
  struct Address {
    Exprs index;
    SmallVector<NodeId, 1> checks;
  };

  /// Builds all that has been asked for, unless it is refused.
  bool drain() {
    while (!stack.empty() && refusal.empty()) {
      Demand demand = stack.back();
      if (built.contains(demand))
        stack.pop_back();
      else if (std::optional<NodeId> node = build(demand.first, *demand.second))
        built[demand] = *node;
      if (kernel.nodes.size() > nodeLimit)
        refusal = "the kernel would compute the same ops at too many different indices";
    }
    return refusal.empty();
  }

  const Point *intern(Point point) { return &*points.insert(std::move(point)).first; }

  std::optional<NodeId> need(Value value, const Point *point) {
    if (auto found = built.find({value, point}); found != built.end())
      return found->second;
    stack.emplace_back(value, point);
    return std::nullopt;
  }

  std::optional<SmallVector<NodeId, 3>> needAll(ArrayRef<Demand> demands) {
    SmallVector<NodeId, 3> nodes(demands.size());
    size_t waiting = stack.size();
    for (size_t i = demands.size(); i-- > 0;)
      nodes[i] = need(demands[i].first, demands[i].second).value_or(0);
    return stack.size() == waiting ? std::optional(nodes) : std::nullopt;
  }

  NodeId add(Node node) {
    auto waitForIndex = [&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Variable && atom.id >= kernel.axisCount)
        node.after.push_back(checkedIndices[atom.id - kernel.axisCount]);
    };
    node.expr.walk(waitForIndex);
    for (const Expr &margin : node.predicate)
      margin.walk(waitForIndex);
    kernel.analyze(node);
    kernel.nodes.push_back(std::move(node));
    return kernel.nodes.size() - 1;
  }

  NodeId constant(TypedAttr value) {
    auto [entry, isNew] = constants.try_emplace(value);
    if (isNew)
      entry->second =
          add({.kind = Node::Kind::Constant, .type = value.getType(), .constant = value});
    return entry->second;
  }

  NodeId zero(Value like) {
    return constant(Builder(like.getContext()).getZeroAttr(elementTypeOf(like)));
  }

  NodeId convert(NodeId value, Type type) {
    if (kernel.nodes[value].type == type)
      return value;
    return add({.kind = Node::Kind::Convert, .type = type, .operands = {value}});
  }

  Expr offsetOf(Value value, const Exprs &index) const {
    return ranges.simplify(linearize(index, sizesOf(value)));
  }

  std::optional<NodeId> build(Value value, const Point &point) {
    Operation *op = value.getDefiningOp();
    if (TypedAttr splat = splatValue(value))
      return constant(splat);
    if (!members.contains(op))
      return load(value, point);
    if (auto view = dyn_cast<ViewOp>(op))
      return need(view.getSource(), sourcePoint(view, point));
    if (auto iota = dyn_cast<IotaOp>(op))
      return add({.kind = Node::Kind::Index,
                  .type = elementTypeOf(value),
                  .expr = ranges.simplify(iota.getExpr().compose(point.index))});
    if (auto concat = dyn_cast<ConcatOp>(op))
      return buildConcat(concat, point);
    if (auto gather = dyn_cast<GatherOp>(op))
      return buildGather(gather, point);
    if (isa<ReduceOp, ContractOp>(op))
      return buildReduction(op, point);
    return buildElementwise(cast<OpResult>(value), point);
  }

  NodeId load(Value value, const Point &point) {
    buffers.insert(value);
    if (product(sizesOf(value)) == 0)
      return zero(value);
    return add({.kind = Node::Kind::Load,
                .type = elementTypeOf(value),
                .expr = offsetOf(value, point.index),
                .predicate = point.predicate,
                .slot = static_cast<unsigned>(llvm::find(buffers, value) - buffers.begin())});
  }

  const Point *sourcePoint(ViewOp view, const Point &point) {
    const Point *&source = sourcePoints[{view, &point}];
    if (!source)
      source = intern({llvm::map_to_vector<4>(view.getMap().getResults(),
                                              [&](const Expr &result) {
                                                return ranges.simplify(result.compose(point.index));
                                              }),
                       point.predicate});
    return source;
  }

  std::optional<NodeId> buildElementwise(OpResult value, const Point &point) {
    Operation *op = value.getOwner();
    auto operands = needAll(llvm::map_to_vector(
        op->getOperands(), [&](Value operand) { return Demand(operand, &point); }));
    if (!operands)
      return std::nullopt;
    Node node{.kind = Node::Kind::Compute,
              .type = elementTypeOf(value),
              .operands = *operands,
              .op = op,
              .slot = value.getResultNumber()};
    if (node.mayFault())
      node.predicate = point.predicate;
    return add(std::move(node));
  }

  std::optional<NodeId> buildConcat(ConcatOp concat, const Point &point) {
    size_t axis = concat.getAxis();
    SmallVector<Demand> parts;
    Exprs beforeEnds;
    Expr start = 0;
    for (auto [i, input] : llvm::enumerate(concat.getInputs())) {
      Expr size = sizesOf(input)[axis];
      Point part = point;
      Expr &position = part.index[axis] = point.index[axis] - start;
      Expr beforeEnd = size - 1 - position;
      start = start + size;
      if (size == 0 || ranges.provesNonNegative(-position - 1) ||
          ranges.provesNonNegative(-beforeEnd - 1))
        continue;
      if (i != 0 && !ranges.provesNonNegative(position))
        part.predicate.push_back(position);
      if (i + 1 != concat.getInputs().size() && !ranges.provesNonNegative(beforeEnd))
        part.predicate.push_back(beforeEnd);
      parts.emplace_back(input, intern(std::move(part)));
      beforeEnds.push_back(beforeEnd);
    }
    auto values = needAll(parts);
    if (!values)
      return std::nullopt;
    if (values->empty())
      return zero(concat);
    NodeId chosen = values->back();
    for (size_t i = values->size() - 1; i-- > 0;)
      chosen = add({.kind = Node::Kind::Choose,
                    .type = elementTypeOf(concat),
                    .operands = {(*values)[i], chosen},
                    .expr = beforeEnds[i]});
    return chosen;
  }

  template <typename Op>
  std::optional<Address> resolve(Op op, const Point &point) {
    Address address;
    for (auto [index, size] : llvm::zip_equal(op.getIndices(), sizesOf(op->getOperand(0)))) {
      if (std::optional<Expr> known = indexWithin(index, size, ranges)) {
        address.index.push_back(ranges.simplify(known->compose(point.index)));
        continue;
      }
      std::optional<NodeId> raw = need(index, &point);
      if (!raw)
        return std::nullopt;
      address.checks.push_back(checkIndex(op, op.getWrap(), *raw, size, point));
      address.index.push_back(Expr::variable(kernel.nodes[address.checks.back()].slot));
    }
    return address;
  }

  std::optional<NodeId> buildGather(GatherOp gather, const Point &point) {
    std::optional<Address> source = resolve(gather, point);
    if (!source)
      return std::nullopt;
    std::optional<NodeId> value =
        need(gather.getSource(), intern({source->index, point.predicate}));
    if (!value)
      return std::nullopt;
    return add({.kind = Node::Kind::Gathered,
                .type = elementTypeOf(gather),
                .operands = {*value},
                .after = source->checks});
  }

  NodeId checkIndex(Operation *op, bool wraps, NodeId raw, const Expr &size, const Point &point) {
    for (NodeId id : checkedIndices) {
      const Node &check = kernel.nodes[id];
      if (check.operands.front() == raw && check.expr == size &&
          check.predicate == point.predicate && check.wraps == wraps)
        return id;
    }
    NodeId id = add({.kind = Node::Kind::CheckedIndex,
                     .type = kernel.nodes[raw].type,
                     .operands = {raw},
                     .expr = size,
                     .predicate = point.predicate,
                     .op = op,
                     .slot = ranges.addVariable(size),
                     .wraps = wraps});
    checkedIndices.push_back(id);
    return id;
  }

  /// Each element of a reduction is made once, by its own row. A second schedule would give other
  /// bits.
  std::optional<NodeId> buildReduction(Operation *op, const Point &point) {
    Value result = op->getResult(0);
    const Exprs &home = placements.at(result).index;
    if (const Point *homePoint = intern({home, {}}); homePoint != &point) {
      if (offsetOf(result, point.index) == offsetOf(result, home))
        return need(result, homePoint);
      refusal = fmt::format("the {} at {} is read at other indices than those that compute it",
                            isa<ReduceOp>(op) ? "reduction" : "matmul", describe(op->getLoc()));
      return std::nullopt;
    }
    auto operands = needAll(llvm::map_to_vector(op->getOpOperands(), [&](OpOperand &operand) {
      return Demand(operand.get(),
                    intern({operandIndex(op, operand.getOperandNumber(), home, kernel), {}}));
    }));
    if (!operands)
      return std::nullopt;
    Node node{
        .kind = Node::Kind::Contracted, .type = accumulatorType(elementTypeOf(result)), .op = op};
    for (NodeId operand : *operands)
      node.operands.push_back(convert(operand, node.type));
    if (auto reduce = dyn_cast<ReduceOp>(op)) {
      node.kind = Node::Kind::Reduced;
      node.combiner = reduce.getCombiner();
    }
    return convert(add(std::move(node)), elementTypeOf(result));
  }

  DenseSet<Operation *> members;
  llvm::SetVector<Value> buffers;
  StagedKernel &kernel;
  Ranges &ranges;
  const DenseMap<Value, Placement> &placements;
  size_t nodeLimit;

  std::set<Point> points;
  DenseMap<Demand, NodeId> built;
  DenseMap<Demand, const Point *> sourcePoints;
  DenseMap<Attribute, NodeId> constants;
  /// By variable, after the axes.
  SmallVector<NodeId> checkedIndices;
  SmallVector<Demand> stack;
};

std::optional<Refusal> checkKinds(ArrayRef<Operation *> ops) {
  auto contractions = llvm::count_if(ops, llvm::IsaPred<ContractOp>);
  if (contractions > 1)
    return Refusal{"a kernel holds at most one matmul"};
  if (contractions == 1 && llvm::any_of(ops, llvm::IsaPred<ReduceOp>))
    return Refusal{"a matmul works in tiles, and a reduction needs whole rows"};
  return std::nullopt;
}

std::optional<Refusal> checkPlacements(ArrayRef<Operation *> ops, ArrayRef<Value> outputs,
                                       const DenseMap<Value, Placement> &placements,
                                       const StagedKernel &kernel) {
  for (Operation *op : ops) {
    if (!isa<ReduceOp>(op))
      continue;
    auto found = placements.find(op->getResult(0));
    if (found == placements.end() || !found->second.perRow ||
        product(reducedSizes(op)) != kernel.rowLength())
      return Refusal{fmt::format("the reduction at {} runs over other axes than the one before it",
                                 describe(op->getLoc()))};
  }
  for (Value output : outputs)
    if (!placements.contains(output))
      return Refusal{fmt::format("the result of {} has sizes {}, and the kernel's loops cover {}",
                                 describe(output.getLoc()), toString(sizesOf(output)),
                                 toString(kernel.extents(0, kernel.axisCount)))};
  return std::nullopt;
}

std::variant<StagedKernel, Refusal> lowerScatter(ScatterOp scatter, ArrayRef<Operation *> ops,
                                                 ArrayRef<Value> inputs, ArrayRef<Value> outputs,
                                                 const Ranges &symbols, size_t nodeLimit) {
  if (ops.back() != scatter || outputs.size() != 1 || outputs.front() != scatter.getResult() ||
      llvm::any_of(ops, llvm::IsaPred<ReduceOp, ContractOp>) ||
      llvm::is_contained(ops, scatter.getDest().getDefiningOp()))
    return Refusal{
        "a scatter shares its kernel only with the ops that make its indices and updates"};
  StagedKernel kernel{.ranges = symbols};
  Exprs index = placeUpdates(scatter, kernel);
  DenseMap<Value, Placement> noReductions;
  NodeBuilder builder(ops, inputs, kernel, noReductions, nodeLimit);
  std::optional<Store> store = builder.lowerUpdate(scatter, index);
  if (!store)
    return Refusal{builder.refusal};
  kernel.stages.push_back({.stores = {*store}});
  kernel.buffers.assign(builder.buffersRead().begin(), builder.buffersRead().end());
  kernel.buffers.push_back(scatter);
  return kernel;
}

} // namespace

bool isLowerable(Operation *op) {
  auto isSized = [](Type type) {
    return hasSizes(type) && getElementTypeOrSelf(type).isIntOrFloat();
  };
  bool known = isElementwise(op) ||
               isa<ViewOp, IotaOp, ReduceOp, ContractOp, ConcatOp, GatherOp, ScatterOp>(op) ||
               (isa<arith::ConstantOp>(op) && splatValue(op->getResult(0)));
  return known && llvm::all_of(op->getOperandTypes(), isSized) &&
         llvm::all_of(op->getResultTypes(), isSized);
}

std::variant<StagedKernel, Refusal> lowerToStages(ArrayRef<Operation *> ops, ArrayRef<Value> inputs,
                                                  ArrayRef<Value> outputs, const Ranges &symbols,
                                                  RearrangementCache &cache, size_t nodeLimit) {
  if (const auto *scatter = llvm::find_if(ops, llvm::IsaPred<ScatterOp>); scatter != ops.end())
    return lowerScatter(cast<ScatterOp>(*scatter), ops, inputs, outputs, symbols, nodeLimit);
  if (std::optional<Refusal> refusal = checkKinds(ops))
    return *refusal;
  StagedKernel kernel{.ranges = symbols};
  DenseMap<Value, Placement> placements = place(ops, outputs, kernel, cache);
  if (std::optional<Refusal> refusal = checkPlacements(ops, outputs, placements, kernel))
    return *refusal;

  NodeBuilder builder(ops, inputs, kernel, placements, nodeLimit);
  SmallVector<NodeId> values;
  for (Value output : outputs) {
    std::optional<NodeId> value = builder.lower(output, placements.at(output).index);
    if (!value)
      return Refusal{builder.refusal};
    values.push_back(*value);
  }

  auto stageAt = [&](unsigned level) -> Stage & {
    kernel.stages.resize(std::max<size_t>(kernel.stages.size(), level + 1));
    return kernel.stages[level];
  };
  for (auto [id, node] : llvm::enumerate(kernel.nodes)) {
    if (node.isReduction())
      stageAt(node.level - 1).reductions.push_back(id);
    if (node.kind == Node::Kind::Contracted)
      kernel.contraction = id;
  }
  kernel.buffers.assign(builder.buffersRead().begin(), builder.buffersRead().end());
  for (auto [output, value] : llvm::zip_equal(outputs, values)) {
    const Placement &placement = placements.at(output);
    Store store{static_cast<unsigned>(kernel.buffers.size()),
                kernel.ranges.simplify(linearize(placement.index, sizesOf(output))), value};
    (placement.perRow ? kernel.rowStores : stageAt(kernel.nodes[value].level).stores)
        .push_back(store);
    kernel.buffers.push_back(output);
  }
  return kernel;
}

std::variant<StagedKernel, Refusal> lowerToStages(KernelOp kernel) {
  Block &body = *kernel.getBody();
  SmallVector<Operation *> ops;
  for (Operation &op : body.without_terminator()) {
    if (!isLowerable(&op))
      return Refusal{
          fmt::format("'{}' cannot run inside a kernel", op.getName().getStringRef().str())};
    ops.push_back(&op);
  }
  RearrangementCache cache;
  auto result = lowerToStages(ops, llvm::to_vector_of<Value>(body.getArguments()),
                              llvm::to_vector(body.getTerminator()->getOperands()),
                              rangesAround(kernel), cache);
  if (auto *staged = std::get_if<StagedKernel>(&result))
    normalizeDomain(*staged);
  return result;
}

} // namespace fusec
