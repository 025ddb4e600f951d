#include "passes/graph/BatchSteps.h"

#include "passes/common/Limits.h"
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// The results of all steps are stored, and so must stay in proportion to the inputs that they
/// come from.
constexpr double kMostGrowth = 64;

class Batcher {
public:
  Batcher(LoopOp loop, const Ranges &ranges)
      : loop(loop), body(*loop.getBody()), ranges(ranges), builder(loop),
        steps(ranges.simplify(max(*loop.getLimit(), 0))), varying(symbolsBoundWithin(loop)),
        others(varying) {
    others.erase(loop.getCounter());
  }

  void run() {
    for (Operation &op : llvm::make_early_inc_range(body.without_terminator())) {
      if (!canBatch(&op))
        continue;
      double read = elementsRead[op.getResult(0)] = countElementsRead(&op);
      auto matmul = dyn_cast<ContractOp>(op);
      if (!matmul)
        continue;
      if (isLocal(matmul.getLhs()) == isLocal(matmul.getRhs()) || !unusedLetter(matmul) ||
          countOf(matmul) > kMostGrowth * read) {
        elementsRead.erase(matmul);
        continue;
      }
      Exprs index = identityIndex(sizesOf(matmul).size());
      index.insert(index.begin(), Expr::symbol(loop.getCounter()));
      Value step = GraphBuilder(matmul).view(batch(matmul), sizesOf(matmul), index);
      matmul.replaceAllUsesWith(step);
      elementsRead[step] = read;
    }
  }

private:
  bool isLocal(Value value) const { return value.getParentBlock() == &body; }
  double countOf(Value value) const { return ranges.typical(product(sizesOf(value))); }

  static std::optional<char> unusedLetter(ContractOp matmul) {
    for (char letter : StringRef("tTabcdefghijklmnopqrsuvwxyz"))
      if (!matmul.getEquation().contains(letter))
        return letter;
    return std::nullopt;
  }

  bool canBatch(Operation *op) const {
    return (isElementwise(op) || isa<ViewOp, IotaOp, ReduceOp, ContractOp>(op)) &&
           op->getNumResults() == 1 &&
           llvm::all_of(
               op->getOperands(),
               [&](Value input) { return !isLocal(input) || elementsRead.contains(input); }) &&
           std::ssize(sizesOf(op->getResult(0))) < kMaxGraphRank &&
           !usesAny(op->getResult(0).getType(), varying) && !usesAny(op, others) &&
           !(product(sizesOf(op->getResult(0))) * steps * 8).overflowed() &&
           needsNoGuard(op, ranges) && !mayFault(op, ranges);
  }

  /// How many elements `op` gets from the inputs that no other step gets, as a rule.
  double countElementsRead(Operation *op) const {
    double most = 0;
    for (Value input : op->getOperands())
      most = std::max(most, elementsRead.lookup(input));
    if (auto view = dyn_cast<ViewOp>(op); view && !isLocal(view.getSource()))
      for (auto [index, size] :
           llvm::zip_equal(view.getMap().getResults(), sizesOf(view.getSource())))
        if (usesAny(index, varying) && ranges.provesNonNegative(size - steps))
          return std::min(countOf(view), countOf(view.getSource()) / ranges.typical(size));
    return most;
  }

  Exprs withSteps(Value value) const {
    Exprs sizes = sizesOf(value);
    sizes.insert(sizes.begin(), steps);
    return sizes;
  }

  /// `index`, where the counter has become the first axis.
  Expr shift(const Expr &index) const {
    return index.substitute([&](const Atom &atom) -> std::optional<Expr> {
      if (atom.kind == Atom::Kind::Variable)
        return Expr::variable(atom.id + 1);
      if (atom.kind == Atom::Kind::Symbol && atom.name == loop.getCounter())
        return Expr::variable(0);
      return std::nullopt;
    });
  }

  /// What `value` is in all steps, along a new first axis.
  Value batch(Value value) {
    llvm::SetVector<Operation *> ops;
    ops.insert(value.getDefiningOp());
    for (size_t next = 0; next < ops.size(); ++next)
      for (Value input : ops[next]->getOperands())
        if (isLocal(input) && !batched.contains(input))
          ops.insert(input.getDefiningOp());
    SmallVector<Operation *> sorted = ops.takeVector();
    llvm::sort(sorted, comesBefore);
    for (Operation *op : sorted) {
      builder.setLoc(op->getLoc());
      batched.map(op->getResult(0), batchOp(op));
    }
    return batched.lookup(value);
  }

  Value batchOp(Operation *op) {
    Exprs sizes = withSteps(op->getResult(0));
    if (auto iota = dyn_cast<IotaOp>(op))
      return builder.iota(sizes, shift(iota.getExpr()));
    if (auto view = dyn_cast<ViewOp>(op)) {
      Exprs map(isLocal(view.getSource()) ? 1 : 0, Expr::variable(0));
      for (const Expr &index : view.getMap().getResults())
        map.push_back(shift(index));
      return builder.view(batched.lookupOrDefault(view.getSource()), sizes, map);
    }
    SmallVector<Value> inputs = llvm::map_to_vector(op->getOperands(), [&](Value input) {
      if (isLocal(input))
        return batched.lookup(input);
      return isa<ContractOp>(op) ? input : builder.broadcast(input, withSteps(input));
    });
    Operation *copy = builder.clone(*op);
    copy->setOperands(inputs);
    copy->getResult(0).setType(tensorType(sizes, elementTypeOf(op->getResult(0))));
    if (auto reduce = dyn_cast<ReduceOp>(copy))
      reduce.setAxes(llvm::map_to_vector(reduce.getAxes(), [](int64_t axis) { return axis + 1; }));
    if (auto matmul = dyn_cast<ContractOp>(copy)) {
      Equation letters = matmul.getLetters();
      std::string step(1, *unusedLetter(matmul));
      bool isLeft = isLocal(op->getOperand(0));
      matmul.setEquation((isLeft ? step : "") + letters.lhs.str() + "," + (isLeft ? "" : step) +
                         letters.rhs.str() + "->" + step + letters.result.str());
    }
    return copy->getResult(0);
  }

  mutable LoopOp loop;
  Block &body;
  const Ranges &ranges;
  GraphBuilder builder;
  Expr steps;
  llvm::StringSet<> varying;
  /// Those but the counter.
  llvm::StringSet<> others;
  /// Has each value that can be batched.
  DenseMap<Value, double> elementsRead;
  IRMapping batched;
};

} // namespace

void batchSteps(LoopOp loop, const Ranges &ranges) {
  // A loop that may end early would waste the work for the steps that it leaves out.
  if (loop.getCondition() || loop.getBody()->getOps<ContractOp>().empty())
    return;
  // The views are in range by the counter's bounds, which a later step could fail.
  SymbolBounds bounds = ranges.bounds(loop.getCounter());
  auto covers = [&](const Expr &end) { return ranges.provesNonNegative(end - *loop.getLimit()); };
  if (bounds.lower == 0 && (!bounds.upper || covers(Expr(*bounds.upper) + 1)) &&
      (!bounds.limit || covers(*bounds.limit)))
    Batcher(loop, ranges).run();
}

} // namespace fusec
