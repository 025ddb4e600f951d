#include "passes/import/linalg/Reduction.h"

#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::importing {
namespace {

std::optional<Combiner> combinerOf(Operation *op) {
  bool onBits = op->getResult(0).getType().isInteger(1);
  if (isa<arith::AddFOp, arith::SubFOp, arith::AddIOp, arith::SubIOp, math::FmaOp>(op) ||
      (onBits && isa<arith::XOrIOp>(op)))
    return Combiner::Sum;
  if (isa<arith::MulFOp, arith::MulIOp>(op))
    return Combiner::Product;
  if (isa<arith::MaximumFOp, arith::MaxSIOp>(op))
    return Combiner::Max;
  if (isa<arith::MinimumFOp, arith::MinSIOp>(op))
    return Combiner::Min;
  if (isa<arith::MaxUIOp>(op) || (onBits && isa<arith::OrIOp>(op)))
    return Combiner::UnsignedMax;
  if (isa<arith::MinUIOp>(op) || (onBits && isa<arith::AndIOp>(op)))
    return Combiner::UnsignedMin;
  return std::nullopt;
}

} // namespace

Reduction::Reduction(Loops &loops, Block &body, LoopSet reduced, ArrayRef<Element> initial)
    : loops(loops), body(body), reduced(reduced), initial(initial) {
  running.insert_range(body.getArguments().take_back(initial.size()));
  for (Operation &op : body.without_terminator()) {
    bool needsRunning = false;
    op.walk([&](Operation *nested) {
      needsRunning |=
          llvm::any_of(nested->getOperands(), [&](Value value) { return isRunning(value); });
    });
    if (!needsRunning)
      loops.translate(&op);
    else if (!isMemoryEffectFree(&op))
      throw UnknownOp{&op};
    else
      running.insert_range(op.getResults());
  }
}

std::optional<std::pair<Value, Value>> Reduction::factors(unsigned number) const {
  Operation *sum = update(number).getDefiningOp();
  Operation *product = nullptr;
  if (isa_and_present<math::FmaOp>(sum) && sum->getOperand(2) == accumulator(number))
    product = sum;
  if (isa_and_present<arith::AddFOp, arith::AddIOp>(sum))
    for (unsigned side : {0, 1})
      if (Operation *term = sum->getOperand(1 - side).getDefiningOp();
          sum->getOperand(side) == accumulator(number) &&
          isa_and_present<arith::MulFOp, arith::MulIOp>(term))
        product = term;
  if (!product || isRunning(product->getOperand(0)) || isRunning(product->getOperand(1)))
    return std::nullopt;
  return std::pair(product->getOperand(0), product->getOperand(1));
}

std::optional<Element> Reduction::contract(Element lhs, Element rhs) {
  // Weights are packed on the side that has the result's last axis.
  if ((lhs.loops & ~rhs.loops) > (rhs.loops & ~lhs.loops) && (rhs.loops & ~lhs.loops) != 0)
    std::swap(lhs, rhs);
  LoopSet shared = lhs.loops & rhs.loops;
  bool isMatmul = lhs.loops != shared && rhs.loops != shared;
  bool isMatvec = lhs.loops != rhs.loops && shared == reduced && llvm::has_single_bit(reduced);
  if ((shared & reduced) != reduced || (!isMatmul && !isMatvec))
    return std::nullopt;
  if (!isMatmul && lhs.loops != shared)
    std::swap(lhs, rhs);
  auto letters = [](LoopSet set) {
    std::string text;
    for (unsigned loop : Loops::members(set))
      text.push_back(static_cast<char>('a' + loop));
    return text;
  };
  LoopSet kept = (lhs.loops | rhs.loops) & ~reduced;
  std::string equation = letters(lhs.loops) + "," + letters(rhs.loops) + "->" + letters(kept);
  return Element{loops.b.contract(equation, lhs.tensor, rhs.tensor), kept};
}

/// The `term` for which `update` is `accumulator` combined with `term`.
std::optional<Element> Reduction::termOf(Value update, Value accumulator, Combiner combiner) {
  if (update == accumulator)
    return loops.constant(neutralOf(combiner, loops.b.graphElement(update.getType())));
  Operation *op = update.getDefiningOp();
  if (!op || !isRunning(update))
    return std::nullopt;
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    if (isRunning(select.getCondition()))
      return std::nullopt;
    std::optional<Element> yes = termOf(select.getTrueValue(), accumulator, combiner);
    std::optional<Element> no = termOf(select.getFalseValue(), accumulator, combiner);
    return yes && no ? std::optional(loops.select(loops[select.getCondition()], *yes, *no))
                     : std::nullopt;
  }
  SmallVector<Value> terms(op->getOperands());
  bool subtracts = isa<arith::SubFOp, arith::SubIOp>(op);
  if (subtracts || (terms.size() == 2 && isRunning(terms.front())))
    std::swap(terms.front(), terms.back());
  Value earlier = terms.empty() ? nullptr : terms.pop_back_val();
  if (combinerOf(op) != combiner || llvm::any_of(terms, [&](Value v) { return isRunning(v); }))
    return std::nullopt;
  Element term = loops[terms.front()];
  if (isa<math::FmaOp>(op))
    term = loops.combine(Combiner::Product, term, loops[terms.back()]);
  if (subtracts)
    term =
        loops.combine(Combiner::Product, term, {loops.b.constantLike(term.tensor, -1), term.loops});
  if (earlier == accumulator)
    return term;
  std::optional<Element> others = termOf(earlier, accumulator, combiner);
  return others ? std::optional(loops.combine(combiner, *others, term)) : std::nullopt;
}

Element Reduction::withInitial(unsigned number, Combiner combiner, const Element &total) {
  TypedAttr start = splatValue(initial[number].tensor);
  if (start == identityOf(combiner, elementTypeOf(total.tensor)))
    return total;
  return loops.combine(combiner, initial[number], total);
}

Element Reduction::result(unsigned number) {
  if (update(number) == accumulator(number))
    return initial[number];
  if (auto pair = factors(number))
    if (std::optional<Element> sums = contract(loops[pair->first], loops[pair->second]))
      return withInitial(number, Combiner::Sum, *sums);
  for (Operation &op : body.without_terminator())
    if (std::optional<Combiner> combiner = llvm::is_contained(op.getOperands(), accumulator(number))
                                               ? combinerOf(&op)
                                               : std::nullopt)
      if (std::optional<Element> term = termOf(update(number), accumulator(number), *combiner))
        return withInitial(number, *combiner, loops.reduce(*combiner, *term, reduced));
  if (std::optional<Element> extreme = findExtreme(*this, number))
    return *extreme;
  fail("result {} is no sum, product, maximum, minimum, any or all of its terms, nor the index of "
       "an extreme; write it with those",
       number);
}

} // namespace fusec::importing
