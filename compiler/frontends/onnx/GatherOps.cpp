// ONNX ops that read or write at indices.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Operand indicesInput(NodeImporter &n) { return n.cast(n.input(1, SignedIntegers), DType::I64); }

void gather(NodeImporter &n) {
  Operand x = n.input(0);
  n.output(take(n, x, n.axisIn(n.integer("axis", 0), x.rank()), indicesInput(n)));
}

/// For each axis of `x`, the indices that GatherElements reads and ScatterElements writes.
SmallVector<Value> elementIndices(NodeImporter &n, const Operand &x) {
  Operand indices = indicesInput(n);
  int64_t chosen = n.axisIn(n.integer("axis", 0), x.rank());
  Exprs sizes = indices.sizes();
  std::string problem =
      fmt::format("indices of the sizes {} do not fit {}", toString(sizes), toString(x.sizes()));
  if (indices.rank() != x.rank())
    invalid("{}", problem);
  SmallVector<Value> perAxis;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axis != chosen)
      n.sizes().demand(atMost(sizes[axis], x.size(axis)), problem);
    perAxis.push_back(axis == chosen ? indices.value : n.iota(sizes, Expr::variable(axis)));
  }
  return perAxis;
}

/// The same for GatherND and ScatterND.
SmallVector<Value> tupleIndices(NodeImporter &n, const Operand &x, int64_t batchRank) {
  Operand indices = indicesInput(n);
  std::string problem = fmt::format("indices of the sizes {} do not fit {} with batch_dims {}",
                                    toString(indices.sizes()), toString(x.sizes()), batchRank);
  if (batchRank < 0 || batchRank >= indices.rank())
    invalid("{}", problem);
  Exprs sizes = indices.sizes();
  int64_t tupleLength = n.sizes().fix(sizes.pop_back_val());
  if (tupleLength > x.rank() - batchRank)
    invalid("{}", problem);
  Exprs tuple = identityIndex(sizes.size());
  llvm::append_range(sizes, llvm::drop_begin(x.sizes(), batchRank + tupleLength));

  SmallVector<Value> perAxis;
  for (int64_t axis = 0; axis < batchRank; ++axis) {
    n.sizes().demand(equal(sizes[axis], x.size(axis)), problem);
    perAxis.push_back(n.iota(sizes, Expr::variable(axis)));
  }
  for (int64_t entry = 0; entry < tupleLength; ++entry) {
    Exprs map = tuple;
    map.push_back(entry);
    perAxis.push_back(n.view(indices, sizes, map));
  }
  for (size_t axis = tuple.size(); axis < sizes.size(); ++axis)
    perAxis.push_back(n.iota(sizes, Expr::variable(axis)));
  return perAxis;
}

void gatherElements(NodeImporter &n) {
  Operand x = n.input(0);
  n.output(x.with(n.gather(x, elementIndices(n, x), /*wrap=*/true)));
}

void gatherTuples(NodeImporter &n) {
  Operand x = n.input(0);
  if (x.rank() == 0)
    invalid("its data has rank 0");
  n.output(x.with(n.gather(x, tupleIndices(n, x, n.integer("batch_dims", 0)), /*wrap=*/true)));
}

std::optional<Combiner> combinerFor(StringRef name, DType type) {
  if (name == "none")
    return std::nullopt;
  bool isBool = type == DType::Bool;
  if (!isBool && (name == "add" || name == "mul"))
    return name == "add" ? Combiner::Sum : Combiner::Product;
  bool hasSign = !isBool && !isUnsigned(type);
  if (name == "max" || name == "add")
    return hasSign ? Combiner::Max : Combiner::UnsignedMax;
  return hasSign ? Combiner::Min : Combiner::UnsignedMin;
}

/// The mean of each element of `x` and its updates. Integers round down.
Operand scatterMean(NodeImporter &n, const Operand &x, ArrayRef<Value> indices,
                    const Operand &updates) {
  auto add = [&](Value to, Value terms) {
    return n.scatter(to, indices, terms, /*wrap=*/true, Combiner::Sum);
  };
  DType wide = isFloat(x.type) ? DType::F64 : isUnsigned(x.type) ? DType::U64 : DType::I64;
  Operand own = n.cast(x, wide);
  Operand others = n.cast(updates, wide);
  Value counts = add(n.constantLike(own, 1), n.constantLike(others, 1));
  if (isFloat(wide))
    return n.cast(own.with(n.make<arith::DivFOp>(add(own, others), counts)), x.type);

  // The sum of the elements could wrap, but not that of their quotients or of their remainders.
  Value theirCounts = n.gather(counts, indices, /*wrap=*/true);
  auto sumOf = [&]<typename Op>() {
    return add(n.make<Op>(own.value, counts), n.make<Op>(others.value, theirCounts));
  };
  bool hasSign = wide == DType::I64;
  Value whole = hasSign ? sumOf.operator()<arith::DivSIOp>() : sumOf.operator()<arith::DivUIOp>();
  Value rest = hasSign ? sumOf.operator()<arith::RemSIOp>() : sumOf.operator()<arith::RemUIOp>();
  Value total = n.make<arith::AddIOp>(whole, n.make<arith::FloorDivSIOp>(rest, counts));
  return n.cast(own.with(total), x.type);
}

void scatter(NodeImporter &n, const Operand &x, ArrayRef<Value> indices) {
  std::string name = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  Operands both{x, n.withSizes(n.inputLike(2, x), sizesOf(indices.front()))};
  if (name != "none" && isStorageType(x.type))
    fail("it cannot compute in {}; put a Cast in front of it", toString(x.type));
  if (name == "mean" && x.type == DType::Bool)
    invalid("bools have no mean");
  if (name == "mean")
    return n.output(scatterMean(n, x, indices, both[1]));
  if (name == "add" || name == "mul")
    both[0] = n.cast(x, x.type);
  n.holdAlike(both);
  n.output(x.with(n.scatter(both[0], indices, both[1], /*wrap=*/true, combinerFor(name, x.type))));
}

void scatterElements(NodeImporter &n) {
  Operand x = n.input(0);
  scatter(n, x, elementIndices(n, x));
}

void scatterTuples(NodeImporter &n) {
  Operand x = n.input(0);
  if (x.rank() == 0)
    invalid("its data has rank 0");
  scatter(n, x, tupleIndices(n, x, 0));
}

void updateCache(NodeImporter &n) {
  Operand cache = n.input(0);
  Operand update = n.inputLike(1, cache);
  int64_t axis = n.axisIn(n.integer("axis", -2), cache.rank());
  if (axis == 0 || update.rank() != cache.rank())
    invalid("it needs an axis other than 0, and an update of the cache's rank");
  Exprs sizes = cache.sizes();
  sizes[axis] = update.size(axis);
  update = n.withSizes(update, sizes);
  n.sizes().demand(atMost(sizes[axis], cache.size(axis)), "its update is longer than the cache");
  bool isCircular = n.choice("mode", {"linear", "circular"}) == "circular";

  SmallVector<Value> perAxis;
  for (const Expr &index : identityIndex(sizes.size()))
    perAxis.push_back(n.iota(sizes, index));
  if (n.hasInput(2)) {
    Operand starts = n.withSizes(n.cast(n.input(2, SignedIntegers), DType::I64), sizes[0]);
    Operand places =
        starts.with(n.make<arith::AddIOp>(perAxis[axis], n.view(starts, sizes, Expr::variable(0))));
    if (isCircular)
      places = n.apply("remainder", {places, places.with(n.iota(sizes, cache.size(axis)))});
    perAxis[axis] = places;
  }
  Operands both{cache, update};
  n.holdAlike(both);
  n.output(cache.with(n.scatter(both[0], perAxis, both[1], /*wrap=*/false)));
}

void reverseSequence(NodeImporter &n) {
  Operand x = n.input(0);
  Integers axes = n.axesIn({n.integer("batch_axis", 1), n.integer("time_axis", 0)}, x.rank());
  Exprs sizes = x.sizes();
  Value lengths =
      n.view(n.withSizes(indicesInput(n), sizes[axes[0]]), sizes, Expr::variable(axes[0]));
  SmallVector<Value> perAxis;
  for (const Expr &index : identityIndex(sizes.size()))
    perAxis.push_back(n.iota(sizes, index));
  Value &time = perAxis[axes[1]];
  Value mirrored = n.make<arith::SubIOp>(lengths, n.iota(sizes, Expr::variable(axes[1]) + 1));
  Value isInside = n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, time, lengths);
  time = n.make<arith::SelectOp>(isInside, mirrored, time);
  n.output(x.with(n.gather(x, perAxis, /*wrap=*/false)));
}

/// The indices as an expression of their own index, counted from the start of an axis of `size`.
/// Nothing if they are data, or if one may be out of range, which only a gather would report.
std::optional<Expr> indexInRange(NodeImporter &n, const Operand &indices, const Expr &size) {
  std::optional<Expr> formula = n.evaluator().formula(indices);
  if (!formula)
    return std::nullopt;
  Assumptions &sizes = n.sizes();
  auto [lowest, highest] = sizes.interval(*formula, indices.sizes());
  if (!isTractable(lowest + size) || !isTractable(highest - size))
    return std::nullopt;
  auto holds = [&](const Condition &condition) { return sizes.tryDecide(condition, true) == true; };
  if (sizes.tryDecide(atMost(0, lowest)) == true)
    return holds(atMost(highest + 1, size)) ? formula : std::nullopt;
  if (holds(less(highest, 0)) && holds(atMost(0, lowest + size)))
    return *formula + size;
  return std::nullopt;
}

constexpr OpImporter kOps[] = {
    {"Gather", gather},           {"GatherElements", gatherElements},
    {"GatherND", gatherTuples},   {"ReverseSequence", reverseSequence},
    {"Scatter", scatterElements}, {"ScatterElements", scatterElements},
    {"ScatterND", scatterTuples}, {"TensorScatter", updateCache},
};

} // namespace

Operand take(NodeImporter &n, const Operand &x, int64_t axis, const Operand &indices, bool wraps) {
  Exprs sizes = x.sizes();
  Exprs inner = indices.sizes();
  sizes.insert(sizes.erase(sizes.begin() + axis), inner.begin(), inner.end());
  Exprs map = identityIndex(sizes.size());
  Exprs innerIndex(map.begin() + axis, map.begin() + axis + indices.rank());
  map.insert(map.erase(map.begin() + axis, map.begin() + axis + indices.rank()), 0);

  if (std::optional<Expr> index = indexInRange(n, indices, x.size(axis))) {
    map[axis] = index->compose(innerIndex);
    return x.with(n.view(x, sizes, map));
  }
  SmallVector<Value> perAxis;
  for (int64_t i = 0; i < x.rank(); ++i)
    perAxis.push_back(i == axis ? n.view(indices, sizes, innerIndex) : n.iota(sizes, map[i]));
  return x.with(n.gather(x, perAxis, wraps));
}

ArrayRef<OpImporter> gatherOps() { return kOps; }

} // namespace fusec::onnx
