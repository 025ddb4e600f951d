#include "test/unit/random/Generator.h"

using namespace mlir;

namespace fusec::fuzz {
namespace {

Value playInput(Generator &g) { return g.input(g.anySizes(), g.anyType()); }

Value playTranspose(Generator &g) {
  Value x = g.pick();
  return rankOf(x) < 2 ? nullptr : g.transpose(x, g.permutation(rankOf(x)));
}

Value playBroadcast(Generator &g) {
  Value x = g.pick();
  Exprs sizes = sizesOf(x);
  int64_t axis = g.below(sizes.size() + 1);
  sizes.insert(sizes.begin() + axis, g.anySize());
  if (sizes.size() > kMostAxes || !g.fits(sizes))
    return nullptr;
  Exprs map = identityIndex(sizes.size());
  map.erase(map.begin() + axis);
  return g.view(x, sizes, map);
}

/// Splits a size into as many factors as it has.
void appendFactors(Exprs &factors, const Expr &size) {
  int64_t rest = size.constantTerm();
  if (size.terms().size() == 1 && rest == 0) {
    rest = size.terms().front().coefficient;
    for (const AtomRef &atom : size.terms().front().factors)
      factors.emplace_back(atom);
  } else if (!size.asConstant() || rest == 0) {
    factors.push_back(size);
    return;
  }
  for (int64_t prime : {2, 3, 5, 7})
    for (; rest % prime == 0; rest /= prime)
      factors.push_back(prime);
  factors.push_back(rest);
}

Value playReshape(Generator &g) {
  Value x = g.pick();
  Exprs factors;
  for (const Expr &size : sizesOf(x))
    appendFactors(factors, size);
  // In order, the factors split and merge axes. Shuffled, they cut across them.
  if (g.oneIn(4))
    g.shuffle(factors);
  Exprs sizes(g.between(1, g.oneIn(4) ? kMostAxes : 3), 1);
  std::vector<int64_t> axes;
  for (size_t count = factors.size(); count > 0; --count)
    axes.push_back(g.below(sizes.size()));
  llvm::sort(axes);
  for (auto [axis, factor] : llvm::zip_equal(axes, factors))
    sizes[axis] = sizes[axis] * factor;
  return g.fits(sizes) ? g.reshape(x, sizes) : nullptr;
}

Value playSlice(Generator &g) {
  Value x = g.pick();
  if (rankOf(x) == 0)
    return nullptr;
  int64_t axis = g.below(rankOf(x));
  Expr size = sizesOf(x)[axis];
  if (g.oneIn(4))
    return g.slice(x, axis, size - 1, size, -1);
  Expr start = g.oneIn(5) ? floorDiv(size, 2) : g.below(std::min<int64_t>(g.least(size), 3) + 1);
  int64_t step = g.among({1, 1, 2, 3});
  Expr count = ceilDiv(size - start, step);
  if (g.oneIn(3))
    count = g.oneIn(2) ? min(count, g.anySize()) : g.below(g.least(count) + 1);
  if (g.oneIn(6))
    return g.slice(x, axis, size - 1 - start, count, -step);
  return g.slice(x, axis, start, count, step);
}

/// Views that are none of the usual kinds: one element, alone or repeated, a roll, repeats,
/// windows, a diagonal.
Value playOddView(Generator &g) {
  Value x = g.pick();
  if (rankOf(x) == 0)
    return nullptr;
  int64_t axis = g.below(rankOf(x));
  Exprs sizes = sizesOf(x);
  Exprs map = identityIndex(sizes.size());
  Expr size = sizes[axis];
  Expr i = map[axis];
  Expr extra = Expr::variable(sizes.size());
  switch (g.below(6)) {
  case 0:
    sizes[axis] = g.least(size) > 0 && g.oneIn(2) ? 1 : size;
    map[axis] = g.oneIn(2) ? size - 1 : 0;
    break;
  case 1:
    map[axis] = mod(i + g.between(1, 9), size);
    break;
  case 2:
    sizes[axis] = size * 2;
    map[axis] = g.oneIn(2) ? floorDiv(i, 2) : mod(i, size);
    break;
  case 3:
    sizes[axis] = size + min(size, 3);
    map[axis] = min(max(i - 2, 0), size - 1);
    break;
  case 4: {
    int64_t window = std::clamp<int64_t>(g.least(size), 1, 3);
    sizes[axis] = size - window + 1;
    sizes.push_back(window);
    map[axis] = i + extra;
    break;
  }
  default: {
    int64_t other = g.below(sizes.size());
    sizes[axis] = min(size, sizes[other]);
    map[other] = i;
  }
  }
  return sizes.size() <= kMostAxes && g.fits(sizes) ? g.view(x, sizes, map) : nullptr;
}

Value playConcat(Generator &g) {
  Value x = g.pick();
  if (rankOf(x) == 0)
    return nullptr;
  int64_t axis = g.below(rankOf(x));
  Exprs sizes = sizesOf(x);
  Exprs total = sizes;
  Exprs lengths;
  for (int count = g.among({1, 1, 2, 4}); count > 0; --count) {
    lengths.push_back(g.among<Expr>({sizes[axis], g.anySize(), g.between(0, 3)}));
    total[axis] = total[axis] + lengths.back();
  }
  if (!g.fits(total))
    return nullptr;
  SmallVector<Value> pieces{x};
  for (const Expr &length : lengths) {
    sizes[axis] = length;
    pieces.push_back(decorate(g, g.operand(sizes, elementTypeOf(x))));
  }
  g.shuffle(pieces);
  return g.concat(axis, pieces);
}

/// Indices below `limit`, from an input or computed.
Value anyIndices(Generator &g, ArrayRef<Expr> sizes, const Expr &limit, bool wrap) {
  if (g.oneIn(3))
    return g.make<arith::RemUIOp>(g.operand(sizes, g.getI64Type()), g.iota(sizes, limit));
  Domain domain{wrap ? Domain::Kind::WrappedIndex : Domain::Kind::Index, limit};
  return g.convert(g.input(sizes, g.getIntegerType(g.among({32, 64})), domain), g.getI64Type());
}

Value playGatherOrScatter(Generator &g) {
  Value source = g.pick();
  Exprs from = sizesOf(source);
  std::vector<int64_t> indexed = g.someAxes(from.size());
  if (indexed.empty() || llvm::any_of(indexed, [&](int64_t a) { return g.least(from[a]) < 1; }))
    return nullptr;

  // The axes of the indices take the place of the first indexed axis.
  Exprs indexSizes;
  for (int rank = g.among({0, 1, 1, 2}); rank > 0; --rank)
    indexSizes.push_back(g.anySize());
  Exprs sizes;
  Exprs indexMap;
  Exprs passed(from.size());
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (!llvm::is_contained(indexed, axis)) {
      passed[axis] = Expr::variable(sizes.size());
      sizes.push_back(from[axis]);
    }
    for (const Expr &size : axis == indexed.front() ? indexSizes : Exprs()) {
      indexMap.push_back(Expr::variable(sizes.size()));
      sizes.push_back(size);
    }
  }
  if (sizes.size() > kMostAxes || !g.fits(sizes))
    return nullptr;

  bool wrap = g.oneIn(2);
  SmallVector<Value> indices;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    if (!llvm::is_contained(indexed, axis))
      indices.push_back(g.iota(sizes, passed[axis]));
    else if (g.oneIn(3))
      indices.push_back(anyIndices(g, sizes, from[axis], wrap));
    else
      indices.push_back(g.view(anyIndices(g, indexSizes, from[axis], wrap), sizes, indexMap));
  }
  if (!g.oneIn(3))
    return g.gather(source, indices, wrap);
  std::optional<Combiner> combiner;
  if (g.oneIn(2))
    combiner = g.among({Combiner::Sum, Combiner::Sum, Combiner::Max, Combiner::Min});
  return g.scatter(source, indices, decorate(g, g.operand(sizes, elementTypeOf(source))), wrap,
                   combiner);
}

constexpr Move kMoves[] = {{1, playInput},   {6, playTranspose},      {3, playBroadcast},
                           {6, playReshape}, {5, playSlice},          {3, playOddView},
                           {5, playConcat},  {5, playGatherOrScatter}};

} // namespace

ArrayRef<Move> layoutMoves() { return kMoves; }

} // namespace fusec::fuzz
