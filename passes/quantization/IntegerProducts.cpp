#include "passes/quantization/IntegerProducts.h"

#include "dialects/fuse/SmallFactors.h"
#include "passes/common/GraphUtils.h"
#include "passes/quantization/Dequantized.h"

using namespace mlir;

namespace fusec::quantization {
namespace {

/// A shorter `fuse.reduce` may not take the roundings that moving the scales brings.
constexpr int64_t kLeastReducedTerms = 8;

/// One of the two tensors whose products are summed.
struct Factor {
  Value value;
  /// For each axis, its place in the result. A summed axis has none.
  SmallVector<std::optional<unsigned>> places;
  bool isWeights = false;
  Dequantized parts;

  Exprs indexInResult() const {
    return llvm::map_to_vector<4>(places, [](std::optional<unsigned> place) {
      return place ? Expr::variable(*place) : Expr(0);
    });
  }
};

class Product {
public:
  Product(Operation *op, Factor lhs, Factor rhs)
      : op(op), b(op), sizes(sizesOf(op->getResult(0))), type(elementTypeOf(op->getResult(0))),
        lhs(std::move(lhs)), rhs(std::move(rhs)) {
    for (auto [place, size] : llvm::zip_equal(this->lhs.places, sizesOf(this->lhs.value)))
      depth = depth * (place ? 1 : size);
  }

  /// Null if the operands are not quantised, or the sum may not be exact.
  Value derive(Signs signs) {
    if (!match(lhs) || !match(rhs) || !isAllowed())
      return nullptr;
    auto contract = dyn_cast<ContractOp>(op);
    Value sums =
        contract ? multiplyLevels(contract, signs) : reduceProducts(cast<ReduceOp>(op), signs);
    if (!isa<FloatType>(type))
      return sums;
    Value scale;
    for (const Factor *factor : {&lhs, &rhs}) {
      for (const Scale &each : factor->parts.scales) {
        Value next = each.factor.build(b, sizes, factor->indexInResult());
        if (each.divides)
          scale = b.make<arith::DivFOp>(scale ? scale : b.constantLike(next, 1), next);
        else
          scale = scale ? b.make<arith::MulFOp>(scale, next) : next;
      }
    }
    sums = b.convert(sums, type);
    return b.make<arith::MulFOp>(sums, scale ? scale : b.constantLike(sums, 1));
  }

private:
  bool match(Factor &factor, bool flipsSign = false) {
    std::optional<Dequantized> parts = matchDequantized(b, factor.value, flipsSign);
    if (!parts)
      return false;
    for (auto [axis, place] : llvm::enumerate(factor.places))
      if (!place && parts->variesAlong(axis))
        return false;
    factor.parts = std::move(*parts);
    return true;
  }

  bool isAllowed() const {
    if (!isa<FloatType>(type))
      return type.isInteger(32);
    if (isa<ReduceOp>(op) && !rangesAround(op).provesNonNegative(depth - kLeastReducedTerms))
      return false;
    return lhs.parts.zeroPointFits && rhs.parts.zeroPointFits &&
           holdsInEachCall(INT32_MAX / (lhs.parts.largestStep() * rhs.parts.largestStep()) - depth);
  }

  /// Whether `margin` is never negative in a call that the function accepts.
  bool holdsInEachCall(const Expr &margin) const {
    Ranges ranges = rangesAround(op);
    if (ranges.provesNonNegative(margin))
      return true;
    for (Operation *inner = op; !isa<func::FuncOp>(inner); inner = inner->getParentOp())
      for (RequireOp require : inner->getBlock()->getOps<RequireOp>())
        if (ranges.provesNonNegative(margin - require.getCondition().getValue().margin()))
          return true;
    return false;
  }

  /// A flip gives its operand a zero point, which calls for the sums of the other operand. Those
  /// of weights are free, and those of activations are needed anyway if the weights have one.
  void chooseSigns(Signs signs) {
    bool areEqual = lhs.parts.isUnsigned == rhs.parts.isUnsigned;
    if (signs == Signs::Any || areEqual == (signs == Signs::Equal))
      return;
    auto [activations, weights] = byRole();
    constexpr double kManyRows = 32;
    Ranges ranges = rangesAround(op);
    bool addsPassOverWeights =
        !weights.isWeights && !weights.parts.zeroPoint && !activations.parts.zeroPoint;
    if (addsPassOverWeights &&
        ranges.typical(product(sizesOf(activations.value))) < kManyRows * ranges.typical(depth))
      return;
    match(weights.parts.zeroPoint ? weights : activations, /*flipsSign=*/true);
  }

  std::pair<Factor &, Factor &> byRole() {
    if (lhs.isWeights && !rhs.isWeights)
      return {rhs, lhs};
    return {lhs, rhs};
  }

  Value multiplyLevels(ContractOp contract, Signs signs) {
    chooseSigns(signs);
    Value sums = b.make<ContractOp>(tensorType(sizes, b.getI32Type()), contract.getEquation(),
                                    lhs.parts.levels, rhs.parts.levels, lhs.parts.isUnsigned,
                                    rhs.parts.isUnsigned);
    auto [activations, weights] = byRole();
    if (weights.parts.zeroPoint)
      sums = b.make<arith::SubIOp>(
          sums, b.make<arith::MulIOp>(zeroPointOf(weights), sumOfLevels(activations)));
    return withoutZeroPointOf(activations, weights, sums);
  }

  /// Without tiles, as in a depthwise convolution. The weights lose their zero point first.
  Value reduceProducts(ReduceOp reduce, Signs signs) {
    auto [activations, weights] = byRole();
    if (signs == Signs::Mixed && weights.isWeights && !activations.parts.isUnsigned)
      match(activations, /*flipsSign=*/true);
    Value steps = widened(weights.parts.levels, weights);
    if (weights.parts.zeroPoint)
      steps = b.make<arith::SubIOp>(
          steps,
          weights.parts.zeroPoint->build(b, sizesOf(steps), identityIndex(weights.places.size())));
    Value terms = b.make<arith::MulIOp>(widened(activations.parts.levels, activations), steps);
    if (activations.parts.isUnsigned && weights.parts.zeroPointFits)
      terms.getDefiningOp()->setAttr(kSmallFactorsAttr, b.getUnitAttr());
    return withoutZeroPointOf(activations, weights,
                              b.reduce(Combiner::Sum, terms, reduce.getAxes()));
  }

  Value withoutZeroPointOf(const Factor &activations, const Factor &weights, Value sums) {
    if (!activations.parts.zeroPoint)
      return sums;
    Value steps = sumOfLevels(weights);
    if (weights.parts.zeroPoint)
      steps = b.make<arith::SubIOp>(
          steps, b.make<arith::MulIOp>(zeroPointOf(weights),
                                       b.convert(b.iota(sizes, depth), b.getI32Type())));
    return b.make<arith::SubIOp>(sums, b.make<arith::MulIOp>(zeroPointOf(activations), steps));
  }

  Value widened(Value levels, const Factor &factor) {
    return b.convert(levels, b.getI32Type(), factor.parts.isUnsigned);
  }

  Value zeroPointOf(const Factor &factor) {
    return factor.parts.zeroPoint->build(b, sizes, factor.indexInResult());
  }

  /// With the sizes of the result. An axis along which the operand only repeats is summed once.
  Value sumOfLevels(const Factor &factor) {
    Spread whole = Spread::of(factor.value);
    Exprs kept;
    Exprs narrowing(factor.places.size());
    Exprs inResult;
    SmallVector<int64_t> summed;
    for (auto [axis, place, size] : llvm::enumerate(factor.places, sizesOf(factor.value))) {
      if (place && !whole.variesAlong(axis))
        continue;
      if (place)
        inResult.push_back(Expr::variable(*place));
      else
        summed.push_back(std::ssize(kept));
      narrowing[axis] = Expr::variable(kept.size());
      kept.push_back(size);
    }
    Value levels = widened(b.view(factor.parts.levels, kept, narrowing), factor);
    return b.view(b.reduce(Combiner::Sum, levels, summed), sizes, inResult);
  }

  Operation *op;
  GraphBuilder b;
  Exprs sizes;
  Type type;
  Factor lhs;
  Factor rhs;
  Expr depth = 1;
};

/// Makes `Factor`s of the operands of an op, if it is a sum of products.
class FactorFinder {
public:
  using Factors = std::optional<std::array<Factor, 2>>;

  explicit FactorFinder(Block &block) : weightsOnly(findWeightsOnlyOps(block)) {}

  Factors find(Operation *op) const {
    if (auto contract = dyn_cast<ContractOp>(op))
      return {{factorOf(contract, 0), factorOf(contract, 1)}};
    auto reduce = dyn_cast<ReduceOp>(op);
    if (!reduce || reduce.getCombiner() != Combiner::Sum)
      return std::nullopt;
    // Simplification takes axes of size 1 out of a product, and leaves a view after it.
    Spread terms = Spread::of(reduce.getInput());
    if (!isa_and_present<arith::MulFOp, arith::MulIOp>(terms.source.getDefiningOp()) ||
        !terms.source.hasOneUse())
      return std::nullopt;
    return {{factorOf(reduce, terms, 0), factorOf(reduce, terms, 1)}};
  }

private:
  bool holdsWeights(Value operand) const {
    Value source = Spread::of(operand).source;
    return weightsOnly.contains(source.getDefiningOp()) || isFrozen(source);
  }

  Factor factorOf(ContractOp contract, unsigned side) const {
    Factor factor{.value = contract.getOperand(side)};
    factor.isWeights = holdsWeights(factor.value);
    // One that has narrow operands already may still gain by other signs.
    if (Type sum = elementTypeOf(contract); sum.isInteger(32))
      factor.value = GraphBuilder(contract).convert(
          factor.value, sum, side == 0 ? contract.getLhsUnsigned() : contract.getRhsUnsigned());
    Equation letters = contract.getLetters();
    for (char letter : side == 0 ? letters.lhs : letters.rhs)
      factor.places.push_back(letters.result.contains(letter)
                                  ? std::optional<unsigned>(letters.result.find(letter))
                                  : std::nullopt);
    return factor;
  }

  Factor factorOf(ReduceOp reduce, const Spread &terms, unsigned side) const {
    Value operand = terms.source.getDefiningOp()->getOperand(side);
    GraphBuilder b(reduce);
    Factor factor{.value = Spread::of(operand).build(b, sizesOf(reduce.getInput()), terms.map),
                  .isWeights = holdsWeights(operand)};
    unsigned next = 0;
    for (int64_t axis : llvm::seq(reduce.getInput().getType().getRank()))
      factor.places.push_back(llvm::is_contained(reduce.getAxes(), axis) ? std::nullopt
                                                                         : std::optional(next++));
    return factor;
  }

  DenseSet<Operation *> weightsOnly;
};

} // namespace

bool deriveIntegerProducts(Block &block, Signs signs, ScaledSums &sums) {
  FactorFinder finder(block);
  bool changed = false;
  for (Operation &op : block) {
    FactorFinder::Factors factors = finder.find(&op);
    if (!factors)
      continue;
    if (Value result = Product(&op, factors->front(), factors->back()).derive(signs)) {
      op.getResult(0).replaceAllUsesWith(result);
      if (isa<FloatType>(elementTypeOf(result)))
        sums.insert(result);
      changed = true;
    }
  }
  eraseDeadOps(block);
  return changed;
}

} // namespace fusec::quantization
