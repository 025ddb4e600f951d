#include "compiler/backends/cpu/Scope.h"

#include "compiler/backends/common/NodeOps.h"
#include "compiler/backends/cpu/DotProducts.h"
#include "dialects/fuse/SmallFactors.h"
#include "passes/math/Hints.h"
#include "passes/stages/Signs.h"

using namespace mlir;

namespace fusec {

Scope::Scope(const KernelArguments &arguments)
    : builder(arguments.builder), kernel(arguments.kernel), target(arguments.target),
      here(arguments), values(kernel.nodes.size()) {}

Scope Scope::at(unsigned axis, Value position) const {
  Scope inner = *this;
  inner.here.bind(axis, position);
  return inner;
}

Scope Scope::atLane(unsigned axis, Value position) const {
  Scope inner = across(axis, position, 1);
  llvm::fill(inner.values, Value());
  return inner;
}

Scope Scope::across(unsigned axis, Value start, unsigned count, Value remaining) const {
  Scope inner = *this;
  inner.here.bindLanes(axis, start, count, remaining);
  return inner;
}

void Scope::compute(ArrayRef<NodeId> roots) {
  std::vector<bool> needed(values.size());
  for (NodeId root : roots)
    needed[root] = true;
  SmallVector<std::pair<NodeId, bool>> missing;
  for (NodeId id = values.size(); id-- > 0;) {
    const Node &node = kernel.nodes[id];
    if (!needed[id] || values[id] || node.isReduction() || node.kind == Node::Kind::Scanned)
      continue;
    bool branches = canBranch(node);
    missing.emplace_back(id, branches);
    if (!branches)
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
  }
  for (auto [id, branches] : llvm::reverse(missing)) {
    const Node &node = kernel.nodes[id];
    if (branches)
      values[id] = emitBranch(node);
    else if ((node.axes & ~here.boundAxes()) == 0 &&
             llvm::all_of(llvm::concat<const NodeId>(node.operands, node.after),
                          [&](NodeId input) { return values[input] != nullptr; }))
      values[id] = emit(id);
  }
}

bool Scope::canBranch(const Node &node) const {
  // Nothing may be missing inside the branch: no axis, no reduction and no checked index.
  return node.kind == Node::Kind::Choose && (node.axes & ~here.boundAxes()) == 0 &&
         node.level == 0 && node.after.empty() &&
         (here.isUniform(node.expr) || here.changesSignOnce(node.expr));
}

Value Scope::emitBranch(const Node &choice) {
  unsigned lanes = here.lanesOf(choice);
  auto side = [&](unsigned operand) {
    Scope inner = *this;
    inner.compute(choice.operands[operand]);
    return Values{builder.splat(inner[choice.operands[operand]], lanes)};
  };
  auto first = [&] { return side(0); };
  auto second = [&] { return side(1); };
  Value takesFirst = here.holds(ArrayRef(choice.expr));
  if (here.isUniform(choice.expr))
    return builder.branch(takesFirst, first, second).front();
  auto unused = [&] { return Values{builder.constant(builder.getZeroAttr(choice.type), lanes)}; };
  Value a = builder.branch(here.holdsInSomeLane(choice.expr), first, unused).front();
  Value b = builder.branch(here.holdsInSomeLane(-1 - choice.expr), second, unused).front();
  return builder.select(takesFirst, a, b);
}

Value Scope::vectorOf(NodeId id) {
  compute(id);
  return builder.splat(values[id], here.laneCount());
}

void Scope::store(ArrayRef<Store> stores, bool stream) {
  compute(llvm::map_to_vector(stores, [](const Store &store) { return store.value; }));
  for (size_t count = 0; !stores.empty(); stores = stores.drop_front(count)) {
    count = here.countInterleaved(stores);
    Values group = llvm::map_to_vector(stores.take_front(count),
                                       [&](const Store &store) { return values[store.value]; });
    if (count == 1)
      here.store(stores.front(), group.front(), stream);
    else
      here.storeInterleaved(stores.front(), group);
  }
}

Value Scope::emit(NodeId id) {
  const Node &node = kernel.nodes[id];
  switch (node.kind) {

  case Node::Kind::Index:
    return here.emit(node.expr);
  case Node::Kind::Load:
    return here.load(node);
  case Node::Kind::Choose:
    return builder.select(here.holds(ArrayRef(node.expr)), values[node.operands[0]],
                          values[node.operands[1]]);
  case Node::Kind::CheckedIndex:
    return emitCheckedIndex(id, node);
  default:
    return emitCompute(id, node);
  }
}

Value Scope::emitCompute(NodeId id, const Node &node) {

  if (node.mayFault()) {
    Value zero = builder.constant(builder.getZeroAttr(node.type));
    reportFault(id, builder.compare(LLVM::ICmpPredicate::eq, values[node.operands[1]], zero),
                builder.index(0));
  }
  if (unsigned lanes = here.lanesOf(node);
      lanes > 1 && node.kind == Node::Kind::Compute && node.op->hasAttr(kSmallFactorsAttr))
    if (Value product = multiplyPairs(builder, target.levelFeatures(),
                                      builder.splat(values[node.operands[0]], lanes),
                                      builder.splat(values[node.operands[1]], lanes)))
      return product;
  Value result = emitArithmetic(
      builder, node,
      llvm::map_to_vector(node.operands, [&](NodeId input) { return values[input]; }));
  if (node.kind == Node::Kind::Compute && isa<math::ExpOp>(node.op) &&
      isDistanceBelowPeak(kernel, node.operands.front()))
    result.getDefiningOp()->setAttr(kNotPositiveHint, builder.getUnitAttr());
  return result;
}

Value Scope::emitCheckedIndex(NodeId id, const Node &node) {
  Value raw = values[node.operands.front()];
  Value size = here.emitFirst(node.expr);
  Value index = raw;
  if (node.wraps)
    index = builder.select(builder.less(raw, builder.index(0)), builder.add(raw, size), raw);
  reportFault(id, builder.compare(LLVM::ICmpPredicate::uge, index, size), raw);
  here.bind(node.slot, index);
  return index;
}

void Scope::reportFault(NodeId id, Value bad, Value detail) {
  bad = builder.both(bad, here.holds(kernel.nodes[id].predicate));
  if (CodeBuilder::lanesOf(bad) > 1)
    bad = builder.both(bad, here.laneMask());
  SmallVector<NodeId> faults = kernel.faults();
  auto status = static_cast<int32_t>(llvm::find(faults, id) - faults.begin() + 1);
  builder.failIf(builder.any(bad), status, [&] {
    if (CodeBuilder::lanesOf(detail) == 1)
      return detail;
    Value culprits = builder.select(bad, detail, builder.index(0));
    return builder.make<LLVM::vector_reduce_umax>(builder.getI64Type(), culprits);
  });
}

void Scope::forEachLoop(const VectorLoops &loops,
                        function_ref<void(unsigned, Loop)> emitLoop) const {
  auto emitRange = [&](Value begin, Value end, unsigned count, bool masked) {
    emitLoop(count, [&](const Values &carried, Body body) {
      return builder.loop(
          begin, end, builder.index(count), carried, [&](Value start, Values current) {
            Scope inner =
                across(loops.axis, start, count, masked ? builder.sub(end, start) : Value());
            return body(inner, std::move(current));
          });
    });
  };
  const Expr &extent = kernel.extent(loops.axis);
  int64_t step = int64_t{loops.lanes} * loops.unroll;
  if (exactQuotient(extent, step))
    return emitRange(loops.begin, loops.end, step, false);
  Value middle = loops.begin;
  if (!kernel.ranges.provesNonNegative(step - 1 - extent)) {
    middle = builder.make<LLVM::AndOp>(loops.end, builder.index(-step));
    emitRange(loops.begin, middle, step, false);
  }
  emitRange(middle, loops.end, loops.lanes, !exactQuotient(extent, loops.lanes));
}

void Scope::forEachVector(const VectorLoops &loops, function_ref<void(Scope &)> body) const {
  forEachLoop(loops, [&](unsigned, Loop loop) {
    loop({}, [&](Scope &inner, const Values &) {
      body(inner);
      return Values();
    });
  });
}

} // namespace fusec
