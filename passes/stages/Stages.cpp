#include "passes/stages/Stages.h"

#include "passes/common/GraphUtils.h"
#include "passes/stages/Sort.h"

#include "llvm/ADT/TypeSwitch.h"

#include <set>

using namespace mlir;

namespace fusec {
namespace {

double costOf(Operation *op) {
  if (isIntegerDivision(op) || isa<arith::RemFOp, math::PowFOp>(op))
    return 64;
  if (isa<arith::DivFOp, math::SqrtOp>(op))
    return 8;
  if (isa<math::AbsFOp, math::AbsIOp, math::FmaOp, math::CopySignOp, math::FloorOp, math::CeilOp,
          math::RoundEvenOp, math::TruncOp, math::IsNaNOp, math::IsInfOp, math::IsFiniteOp>(op))
    return 1;
  return isa<math::MathDialect>(op->getDialect()) ? 20 : 1;
}

} // namespace

bool Node::mayFault() const {
  return kind == Kind::CheckedIndex || (kind == Kind::Compute && mayDivideByZero(op));
}

double Node::cost() const {
  switch (kind) {
  case Kind::Constant:
  case Kind::Gathered:
    return 0;
  case Kind::Compute:
    return costOf(op);
  case Kind::CheckedIndex:
    return 8;
  default:
    return 1;
  }
}

Exprs StagedKernel::extents(unsigned begin, unsigned end) const {
  Exprs result;
  for (unsigned axis = begin; axis < end; ++axis)
    result.push_back(extent(axis));
  return result;
}

AxisSet StagedKernel::innerAxes() const {
  return llvm::maskTrailingOnes<AxisSet>(axisCount) & llvm::maskTrailingZeros<AxisSet>(outerCount);
}

SmallVector<const Store *> StagedKernel::allStores() const {
  SmallVector<const Store *> stores;
  for (const Stage &stage : stages)
    llvm::append_range(stores, llvm::make_pointer_range(stage.stores));
  llvm::append_range(stores, llvm::make_pointer_range(rowStores));
  return stores;
}

Exprs StagedKernel::accesses() const {
  Exprs offsets;
  for (const Node &node : nodes)
    if (node.kind == Node::Kind::Load)
      offsets.push_back(node.expr);
  for (const Store *store : allStores())
    offsets.push_back(store->offset);
  return offsets;
}

void StagedKernel::forEachExpr(function_ref<void(Expr &)> visit) {
  for (Node &node : nodes) {
    visit(node.expr);
    llvm::for_each(node.predicate, visit);
  }
  for (Stage &stage : stages)
    for (Store &store : stage.stores)
      visit(store.offset);
  for (Store &store : rowStores)
    visit(store.offset);
}

void StagedKernel::analyze(Node &node) const {
  node.axes = 0;
  node.level = 0;
  for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after)) {
    node.axes |= nodes[input].axes;
    node.level = std::max(node.level, nodes[input].level);
  }
  auto addAxis = [&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Variable && atom.id < axisCount)
      node.axes |= AxisSet{1} << atom.id;
  };
  node.expr.walk(addAxis);
  for (const Expr &margin : node.predicate)
    margin.walk(addAxis);
  if (node.kind == Node::Kind::Scanned)
    node.axes = llvm::maskTrailingOnes<AxisSet>(axisCount);
  if (node.isReduction()) {
    node.axes = llvm::maskTrailingOnes<AxisSet>(outerCount);
    ++node.level;
  }
}

std::vector<std::string> StagedKernel::symbols() const {
  std::set<std::string> names;
  auto collect = [&](const Expr &expr) {
    expr.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Symbol)
        names.insert(atom.name);
    });
  };
  for (const Node &node : nodes) {
    collect(node.expr);
    llvm::for_each(node.predicate, collect);
  }
  for (const Store *store : allStores())
    collect(store->offset);
  llvm::for_each(extents(0, axisCount), collect);
  if (std::optional<Sort> sort = Sort::of(*this))
    collect(sort->count);
  // They size the copies of the result.
  for (const Accumulation &accumulation : accumulations)
    for (Value value : {buffers[accumulation.buffer],
                        buffers[accumulation.buffer].getDefiningOp()->getOperands().back()})
      llvm::for_each(sizesOf(value), collect);
  return {names.begin(), names.end()};
}

SmallVector<NodeId> StagedKernel::scans() const {
  return llvm::filter_to_vector(llvm::seq<NodeId>(nodes.size()),
                                [&](NodeId id) { return nodes[id].kind == Node::Kind::Scanned; });
}

SmallVector<NodeId> StagedKernel::faults() const {
  SmallVector<NodeId> ids;
  for (auto [id, node] : llvm::enumerate(nodes))
    if (node.mayFault())
      ids.push_back(id);
  return ids;
}

SmallVector<NodeId> nodesBelow(const StagedKernel &kernel, ArrayRef<NodeId> roots) {
  std::vector<bool> needed(kernel.nodes.size());
  for (NodeId root : roots)
    needed[root] = true;
  SmallVector<NodeId> found;
  for (NodeId id = kernel.nodes.size(); id-- > 0;) {
    const Node &node = kernel.nodes[id];
    if (!needed[id] || node.isReduction())
      continue;
    found.push_back(id);
    for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
      needed[input] = true;
  }
  std::ranges::reverse(found);
  return found;
}

} // namespace fusec
