// Chains of shifted slices, pads and small windows, with elementwise ops between them.
#include "test/unit/random/Generator.h"

using namespace mlir;

namespace fusec::fuzz {
namespace {

Value pad(Generator &g, Value x, int64_t axis, int64_t before, int64_t after) {
  SmallVector<Value> parts{x};
  Value fill = g.literal({}, elementTypeOf(x));
  Exprs sizes = sizesOf(x);
  if (sizes[axis] = before; before != 0)
    parts.insert(parts.begin(), g.view(fill, sizes, {}));
  if (sizes[axis] = after; after != 0)
    parts.push_back(g.view(fill, sizes, {}));
  return parts.size() == 1 ? x : g.concat(axis, parts);
}

/// Gives each of `axes` room for a window that reaches so far, by a pad if need be.
Value makeRoom(Generator &g, Value x, ArrayRef<int64_t> axes, int64_t reach) {
  for (int64_t axis : axes) {
    int64_t before = g.between(0, reach);
    if (g.least(sizesOf(x)[axis]) < reach || g.oneIn(3))
      x = pad(g, x, axis, before, reach - before);
  }
  return x;
}

Value playShifts(Generator &g) {
  Value x = g.pick();
  std::vector<int64_t> axes = g.someAxes(rankOf(x));
  int64_t reach = g.among({1, 2, 2, 2, 4, 9});
  x = makeRoom(g, x, axes, reach);
  Value total;
  for (int64_t taps = g.between(2, 5); taps > 0; --taps) {
    Value tap = x;
    for (int64_t axis : axes)
      tap = g.slice(tap, axis, g.between(0, reach), sizesOf(x)[axis] - reach);
    Combiner combiner = g.among({Combiner::Sum, Combiner::Sum, Combiner::Product, Combiner::Max});
    total = total ? createCombine(g, combiner, total, tap) : tap;
  }
  return total;
}

/// Pooling, or with weights a depthwise filter.
Value playWindow(Generator &g) {
  Value x = g.pick();
  std::vector<int64_t> axes = g.someAxes(rankOf(x));
  axes.resize(std::min<size_t>(axes.size(), 2));
  int64_t side = g.between(2, 4);
  int64_t stride = g.oneIn(5) ? 2 : 1;
  x = makeRoom(g, x, axes, side);
  Exprs sizes = sizesOf(x);
  Exprs map = identityIndex(sizes.size());
  std::vector<int64_t> window;
  for (int64_t axis : axes) {
    sizes[axis] = floorDiv(sizes[axis] - side, stride) + 1;
    map[axis] = map[axis] * stride + Expr::variable(sizes.size());
    window.push_back(std::ssize(sizes));
    sizes.emplace_back(side);
  }
  Value windows = g.view(x, sizes, map);
  if (g.oneIn(2))
    return g.reduce(g.among({Combiner::Max, Combiner::Min}), windows, window);
  Value weights = g.input(ArrayRef(sizes).take_back(axes.size()), elementTypeOf(x));
  return g.reduce(Combiner::Sum,
                  createCombine(g, Combiner::Product, windows, g.broadcast(weights, sizes)),
                  window);
}

/// Reads that are no shifts: a repeated edge, a flip, repeated elements and a transpose.
Value playWarp(Generator &g) {
  Value x = g.pick();
  Exprs sizes = sizesOf(x);
  Exprs map = identityIndex(sizes.size());
  int64_t axis = g.below(sizes.size());
  if (g.least(sizes[axis]) == 0 || g.oneIn(4))
    return g.transpose(x, g.permutation(sizes.size()));
  if (g.oneIn(3)) {
    map[axis] = sizes[axis] - 1 - map[axis];
  } else if (g.oneIn(2)) {
    map[axis] = min(max(map[axis] - 1, 0), sizes[axis] - 1);
    sizes[axis] = sizes[axis] + 2;
  } else {
    map[axis] = floorDiv(map[axis], 2);
    sizes[axis] = sizes[axis] * 2;
  }
  return g.view(x, sizes, map);
}

} // namespace

void Generator::chooseImageSizes() {
  std::vector<int64_t> shape = among<std::vector<int64_t>>({
      {between(20, 9000)},
      {between(3, 90), between(3, 130)},
      {between(3, 90), between(3, 130)},
      {between(3, 8), between(4100, 4500)},
      {between(5, 40), between(5, 40), between(2, 4)},
      {between(2, 40), between(5, 40), between(9, 40)},
  });
  symbols.clear();
  palette.clear();
  // Under the second binding, a symbol is shorter than a vector or a window.
  graph.bindings.assign(2, {});
  for (auto [number, size] : llvm::enumerate(shape)) {
    std::string name(1, "nms"[number]);
    palette.push_back(oneIn(3) ? Expr::symbol(name) : size);
    if (palette.back().asConstant())
      continue;
    graph.bindings[0][name] = size;
    symbols.push_back({name, oneIn(2) ? between(0, 2) : std::min<int64_t>(size, 9)});
    graph.bindings[1][name] = symbols.back().lower;
  }
  graph.bindings.resize(symbols.empty() ? 1 : 2);
  graph.isLarge = true;
  mostElements = std::numeric_limits<int32_t>::max();
}

RandomGraph Generator::generateStencils(unsigned moveLimit) {
  chooseImageSizes();
  offer(input(palette, mainType));
  for (int64_t moves = std::min<int64_t>(between(2, 4), moveLimit); moves > 0; --moves) {
    if (Value changed = oneIn(2) ? among(elementwiseMoves()).play(*this) : nullptr)
      offer(changed);
    if (oneIn(8))
      offer(playWarp(*this));
    Value next = oneIn(4) ? playWindow(*this) : playShifts(*this);
    // A value that is returned ends a chain, so most are forgotten.
    if (!oneIn(4))
      pool.clear();
    offer(next);
  }
  finish();
  llvm::raw_string_ostream(graph.text) << *function << "\n";
  return graph;
}

RandomGraph generateStencilGraph(uint64_t seed, unsigned moveLimit) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect, func::FuncDialect>();
  return Generator(context, seed).generateStencils(moveLimit);
}

} // namespace fusec::fuzz
