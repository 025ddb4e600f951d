#include "compiler/backends/common/Reducer.h"

#include "compiler/backends/common/NodeOps.h"
#include "dialects/fuse/GraphBuilder.h"

#include <limits>

using namespace mlir;

namespace fusec {
namespace {

using Predicate = arith::CmpFPredicate;

unsigned mostLanes(ArrayRef<Value> values) {
  return CodeBuilder::lanesOf(*llvm::max_element(
      values, [](Value a, Value b) { return CodeBuilder::lanesOf(a) < CodeBuilder::lanesOf(b); }));
}

/// One value and a combiner, or the sum of a contraction.
class Plain : public Reducer {
public:
  using Reducer::Reducer;

  State update(const State &state, const Values &terms) const override {
    if (node.kind == Node::Kind::Contracted)
      return {multiplyAdd(builder, node, terms[0], terms[1], state.front())};
    return merge(state, terms);
  }

  /// Masking the term keeps the select out of the chain from one state to the next.
  State updateLanes(const State &state, const Values &terms, Value mask) const override {
    if (node.kind == Node::Kind::Contracted)
      return Reducer::updateLanes(state, terms, mask);
    return merge(state, select(mask, terms, init(1)));
  }

  State merge(const State &a, const State &b) const override {
    return {builder.combine(node.combiner, a.front(), b.front())};
  }

private:
  SmallVector<TypedAttr> identity() const override { return {startOf(node)}; }
  Values resultsOf(const State &state, Origin) const override { return state; }
};

/// The extreme so far, and the index that the node's combiner picks among the terms that equal it.
/// NaN is more extreme than any number.
class ArgExtreme : public Reducer {
public:
  using Reducer::Reducer;

  State update(const State &state, const Values &terms) const override {
    return merge(state, terms);
  }

  State merge(const State &a, const State &b) const override {
    Value never = builder.constant(startOf(node));
    Value aCounts = isAsExtreme(a[0], b[0]);
    Value first = builder.select(aCounts, a[1], never);
    Value second = builder.select(isAsExtreme(b[0], a[0]), b[1], never);
    Value index = builder.combine(node.combiner, first, second);
    return {builder.select(aCounts, a[0], b[0]), index};
  }

private:
  const Node &extreme() const { return kernel.nodes[node.join->origin]; }

  Value isAsExtreme(Value a, Value b) const {
    Combiner order = extreme().combiner;
    bool greatest = order == Combiner::Max || order == Combiner::UnsignedMax;
    Value high = greatest ? a : b;
    Value low = greatest ? b : a;
    if (isa<FloatType>(extreme().type)) {
      Value reaches = builder.make<arith::CmpFOp>(Predicate::OGE, high, low);
      return builder.make<arith::OrIOp>(reaches, builder.make<arith::CmpFOp>(Predicate::UNO, a, a));
    }
    bool isSigned = order == Combiner::Max || order == Combiner::Min;
    return builder.compare(isSigned ? LLVM::ICmpPredicate::sge : LLVM::ICmpPredicate::uge, high,
                           low);
  }

  SmallVector<TypedAttr> identity() const override { return {startOf(extreme()), startOf(node)}; }
  Values resultsOf(const State &state, Origin) const override { return {state[1]}; }
};

/// For states whose fields all have the float type of the result.
class FloatReducer : public Reducer {
public:
  using Reducer::Reducer;

protected:
  static constexpr double kInfinity = std::numeric_limits<double>::infinity();

  TypedAttr attribute(double value) const { return builder.getFloatAttr(node.type, value); }
  Value number(double value) const { return builder.constant(attribute(value)); }
  Value add(Value a, Value b) const { return builder.join<arith::AddFOp>(a, b); }
  Value sub(Value a, Value b) const { return builder.join<arith::SubFOp>(a, b); }
  Value mul(Value a, Value b) const { return builder.join<arith::MulFOp>(a, b); }
  Value div(Value a, Value b) const { return builder.join<arith::DivFOp>(a, b); }
  Value exp(Value x) const { return builder.make<math::ExpOp>(x); }
  Value compare(Predicate predicate, Value a, Value b) const {
    unsigned lanes = mostLanes({a, b});
    a = builder.splat(a, lanes);
    return builder.make<arith::CmpFOp>(predicate, a, builder.splat(b, lanes));
  }
};

/// The maximum so far, and the sum of `exp(x - maximum)`, which is at least 1 once there is a term.
/// This is the online softmax of Milakov and Gimelshein.
class ScaledExpSum : public FloatReducer {
public:
  using FloatReducer::FloatReducer;

  State update(const State &state, const Values &terms) const override {
    return merge(state, {terms.front(), number(1)});
  }

  /// Only the sum with the lower maximum is rescaled, so one exponential is enough.
  State merge(const State &a, const State &b) const override {
    Value aIsLower = compare(Predicate::OLT, a[0], b[0]);
    Value peak = builder.combine(Combiner::Max, a[0], b[0]);
    Value lower = builder.select(aIsLower, a[0], b[0]);
    // Equal infinities must not give NaN: a finite term may yet follow a run of -inf.
    Value areEqual = compare(Predicate::OEQ, a[0], b[0]);
    Value zero = number(0);
    Value factor = exp(builder.select(areEqual, zero, sub(lower, peak)));
    Value rescaled = mul(builder.select(aIsLower, a[1], b[1]), factor);
    return {peak, add(builder.select(aIsLower, b[1], a[1]), rescaled)};
  }

private:
  SmallVector<TypedAttr> identity() const override { return {attribute(-kInfinity), attribute(0)}; }

  /// The factor is the graph's own term at the maximum: 1 as a rule, and NaN, infinite or 0 just
  /// where the plain sum is.
  Values resultsOf(const State &state, Origin origin) const override {
    Value total = mul(state[1], exp(sub(state[0], origin())));
    return {builder.select(isZero(builder, state[1]), state[1], total)};
  }
};

/// The count, the mean and the squared distances from that, by Welford's update and Chan's merge.
/// The mean is `anchor + offset`, with the anchor near the terms. As one number it would be rounded
/// by as much as terms with a large mean and a small spread differ.
class Moments : public FloatReducer, MomentsField {
public:
  using FloatReducer::FloatReducer;

  /// One division then serves all lanes.
  State initInLockstep(unsigned lanes) const override {
    State state = init(lanes);
    state[Count] = number(0);
    return state;
  }

  State update(const State &state, const Values &terms) const override {
    Value x = terms.front();
    Value one = number(1);
    Value count = add(state[Count], one);
    Value anchor = builder.select(isZero(builder, state[Count]), x, state[Anchor]);
    Value distance = sub(sub(x, anchor), state[Offset]);
    Value step = mul(distance, div(one, count));
    Value rest = sub(distance, step);
    State next = {count, anchor, add(state[Offset], step),
                  builder.combine(Combiner::Min, state[Least], x),
                  builder.combine(Combiner::Max, state[Greatest], x)};
    for (size_t i = 0; i < shape.results.size(); ++i)
      next.push_back(add(state[FirstSquares + i], mul(scaled(i, distance), rest)));
    return next;
  }

  State merge(const State &a, const State &b) const override {
    // The mean moves from that of the larger part, so that an outlier leaves no large error in it.
    Value aIsLarger = compare(Predicate::OGE, a[Count], b[Count]);
    State large =
        select(aIsLarger, State(a.begin(), a.begin() + Least), State(b.begin(), b.begin() + Least));
    State small =
        select(aIsLarger, State(b.begin(), b.begin() + Least), State(a.begin(), a.begin() + Least));
    Value count = add(a[Count], b[Count]);
    Value share = builder.select(isZero(builder, count), count, div(small[Count], count));
    Value coarse = sub(small[Anchor], large[Anchor]);
    Value distance = add(coarse, sub(small[Offset], large[Offset]));
    Value offset = add(large[Offset], mul(distance, share));
    Value anchor = add(large[Anchor], offset);
    State next = {builder.splat(count, CodeBuilder::lanesOf(anchor)), anchor,
                  sub(offset, sub(anchor, large[Anchor])),
                  builder.combine(Combiner::Min, a[Least], b[Least]),
                  builder.combine(Combiner::Max, a[Greatest], b[Greatest])};
    Value weight = mul(large[Count], share);
    for (size_t i = 0; i < shape.results.size(); ++i) {
      Value within = add(a[FirstSquares + i], b[FirstSquares + i]);
      next.push_back(add(within, mul(mul(scaled(i, distance), weight), distance)));
    }
    return next;
  }

private:
  Value scaled(size_t result, Value value) const {
    double scale = kernel.nodes[shape.results[result]].join->scale;
    return scale == 1 ? value : mul(value, number(scale));
  }

  SmallVector<TypedAttr> identity() const override {
    SmallVector<TypedAttr> values(shape.fields.size(), attribute(0));
    values[Least] = attribute(kInfinity);
    values[Greatest] = attribute(-kInfinity);
    return values;
  }

  /// Where the graph's term at the least or the greatest `x` is NaN or infinite, so is the plain
  /// sum. Everywhere else, no distance has overflowed.
  Values resultsOf(const State &state, Origin origin) const override {
    Value center = origin();
    Value distance = add(sub(state[Anchor], center), state[Offset]);
    Value below = sub(state[Least], center);
    Value above = sub(state[Greatest], center);
    Values results;
    for (size_t i = 0; i < shape.results.size(); ++i) {
      Value total =
          add(state[FirstSquares + i], mul(mul(scaled(i, distance), state[Count]), distance));
      Value low = mul(scaled(i, below), below);
      Value largest = builder.combine(Combiner::Max, low, mul(scaled(i, above), above));
      total = builder.select(compare(Predicate::OLT, largest, number(kInfinity)), total, largest);
      results.push_back(builder.select(isZero(builder, state[Count]), state[Count], total));
    }
    return results;
  }
};

std::unique_ptr<Reducer> createReducer(CodeBuilder &builder, const StagedKernel &kernel,
                                       const ReductionState &state) {
  const std::optional<Join> &join = kernel.nodes[state.results.front()].join;
  if (!join)
    return std::make_unique<Plain>(builder, kernel, state);
  switch (join->kind) {
  case Join::Kind::ArgExtreme:
    return std::make_unique<ArgExtreme>(builder, kernel, state);
  case Join::Kind::Moments:
    return std::make_unique<Moments>(builder, kernel, state);
  case Join::Kind::ScaledExpSum:
    return std::make_unique<ScaledExpSum>(builder, kernel, state);
  }
  llvm_unreachable("unknown kind of join");
}

} // namespace

Reducer::Reducer(CodeBuilder &builder, const StagedKernel &kernel, ReductionState shape)
    : builder(builder), kernel(kernel), shape(std::move(shape)),
      node(kernel.nodes[this->shape.results.front()]) {}

Reducer::State Reducer::init(unsigned lanes) const {
  return llvm::map_to_vector(identity(),
                             [&](TypedAttr value) { return builder.constant(value, lanes); });
}

Reducer::State Reducer::updateLanes(const State &state, const Values &terms, Value mask) const {
  return select(mask, update(state, terms), state);
}

Reducer::State Reducer::mergeLanes(State state, unsigned lanes) const {
  unsigned all = mostLanes(state);
  for (Value &field : state)
    field = builder.splat(field, all);
  for (unsigned half = all / 2; half >= lanes; half /= 2) {
    auto part = [&](unsigned first) -> State {
      return llvm::map_to_vector(state,
                                 [&](Value field) { return builder.slice(field, first, half); });
    };
    State low = part(0);
    state = merge(low, part(half));
  }
  return state;
}

Reducer::State Reducer::select(Value condition, const State &a, const State &b) const {
  State chosen;
  for (auto [first, second] : llvm::zip_equal(a, b))
    chosen.push_back(builder.select(condition, first, second));
  return chosen;
}

bool Reducer::needsChunks() const {
  return node.combiner == Combiner::Sum && isa<FloatType>(node.type);
}

Reducers reducersOf(CodeBuilder &builder, const StagedKernel &kernel, const Stage &stage) {
  Reducers reducers;
  for (const ReductionState &state : statesOf(kernel, stage))
    reducers.push_back(createReducer(builder, kernel, state));
  return reducers;
}

TypedAttr startOf(const Node &node) {
  return node.constant ? node.constant : identityOf(node.combiner, node.type);
}

} // namespace fusec
