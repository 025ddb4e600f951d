// Moves with branches, loops and sizes from data. Each such size equals a known expression, which
// the other moves need. The compiler cannot see that.
#include "dialects/fuse/ControlOps.h"
#include "test/unit/random/Generator.h"

using namespace mlir;

namespace fusec::fuzz {
namespace {

Value opaque(Generator &g, const Expr &value) {
  Value zero = g.input({}, g.getI64Type(), Domain{Domain::Kind::Index, 1});
  return g.make<arith::AddIOp>(zero, g.iota({}, value));
}

Value isBelow(Generator &g, const Expr &a, const Expr &b) {
  return g.make<arith::CmpIOp>(arith::CmpIPredicate::slt, g.iota({}, a), opaque(g, b));
}

Expr readSize(Generator &g, const Expr &value) {
  Expr size = g.boundSymbol(value, g.oneIn(2) ? std::optional(value + 1) : std::nullopt);
  ReadSizesOp::create(g, g.getStrArrayAttr(*size.asSymbol()),
                      g.oneIn(6) ? g.iota({}, value) : opaque(g, value));
  return size;
}

Value resized(Generator &g, Value x, size_t axis, const Expr &size) {
  Exprs sizes = sizesOf(x);
  sizes[axis] = size;
  return g.view(x, sizes, identityIndex(sizes.size()));
}

Value playRead(Generator &g) {
  Value x = g.pick();
  if (rankOf(x) == 0)
    return nullptr;
  size_t axis = g.below(rankOf(x));
  Expr size = sizesOf(x)[axis];
  return decorate(g, resized(g, x, axis, readSize(g, g.oneIn(2) ? size : floorDiv(size, 2))));
}

/// Plays some moves, and gives a value of the type of `like` that may depend on them.
Value wander(Generator &g, Value like) {
  g.offer(like);
  g.play(g.between(0, 2));
  Value last = g.pick();
  if (sizesOf(last) == sizesOf(like))
    return g.cast(last, elementTypeOf(like));
  Value peak = g.reduce(Combiner::Max, last, llvm::to_vector(llvm::seq<int64_t>(rankOf(last))));
  return createCombine(g, Combiner::Max, decorate(g, like),
                       g.broadcast(g.cast(peak, elementTypeOf(like)), sizesOf(like)));
}

Value playBranch(Generator &g) {
  Value x = g.pick();
  bool takesThen = g.oneIn(2);
  Value flag = g.oneIn(6) ? g.constant(g.getBoolAttr(takesThen)) : isBelow(g, 0, takesThen ? 1 : 0);
  Exprs sizes = sizesOf(x);
  SmallVector<StringRef> binds;
  Expr half;
  if (!sizes.empty() && g.oneIn(2)) {
    half = floorDiv(sizes.front(), 2);
    sizes.front() = g.boundSymbol(takesThen ? sizes.front() : half);
    binds.push_back(*sizes.front().asSymbol());
  }
  SmallVector<Type> types = {tensorType(sizes, elementTypeOf(x)), x.getType()};
  auto branch = IfOp::create(g, types, flag, g.getStrArrayAttr(binds));
  for (Region &region : branch->getRegions())
    g.fill(region.emplaceBlock(), [&]() -> SmallVector<Value> {
      Value y = g.oneIn(4) ? x : wander(g, x);
      bool isHalved = !binds.empty() && region.getRegionNumber() == 1;
      return {isHalved ? resized(g, y, 0, half) : y, g.oneIn(2) ? y : g.operandLike(x)};
    });
  g.offer(branch.getResult(1));
  return branch.getResult(0);
}

/// It carries two values, of which one may grow, reads a row in each step, and stacks a value.
Value playLoop(Generator &g) {
  Value x = g.pick();
  Expr steps = g.oneIn(3) ? min(g.anySize(), 4) : g.between(0, 4);
  Exprs stackSizes = sizesOf(x);
  stackSizes.insert(stackSizes.begin(), steps + 1);
  if (stackSizes.size() > kMostAxes || !g.fits(stackSizes))
    return nullptr;
  Value rows = g.operand(stackSizes, elementTypeOf(x));
  bool hasCondition = g.oneIn(2);
  bool grows = rankOf(x) != 0 && g.oneIn(2);
  size_t axis = grows ? g.below(rankOf(x)) : 0;
  std::optional<Expr> limit = hasCondition ? steps + g.between(0, 1) : steps;
  if (g.oneIn(4))
    limit = readSize(g, *limit);
  if (hasCondition && g.oneIn(3))
    limit.reset();

  SmallVector<StringRef> binds;
  auto bind = [&](const Expr &value) {
    Expr symbol = g.boundSymbol(value);
    binds.push_back(*symbol.asSymbol());
    return symbol;
  };
  Exprs stateSizes = sizesOf(x);
  Exprs lastSizes = sizesOf(x);
  if (grows) {
    // Only this move uses the sizes that change from step to step.
    stateSizes[axis] = bind(0);
    lastSizes[axis] = bind(sizesOf(x)[axis] * (steps + 1));
  }
  stackSizes.front() = hasCondition ? bind(steps) : *limit;
  Expr step = g.boundSymbol(0);
  Type element = elementTypeOf(x);
  SmallVector<Type> types = {x.getType(), tensorType(lastSizes, element),
                             tensorType(stackSizes, element)};
  Value condition = hasCondition ? isBelow(g, 0, steps) : nullptr;
  SmallVector<Value> initial = {x, g.operandLike(x)};
  auto loop = LoopOp::create(g, types, g.getStringAttr(*step.asSymbol()),
                             limit ? SizesAttr::get(g.getContext(), Exprs{*limit}) : nullptr,
                             condition, initial, g.getStrArrayAttr(binds));
  Block &body = loop.getRegion().emplaceBlock();
  Value first = body.addArgument(x.getType(), g.getLoc());
  Value second = body.addArgument(tensorType(stateSizes, element), g.getLoc());
  g.fill(body, [&] {
    Exprs index = identityIndex(rankOf(x));
    index.insert(index.begin(), step);
    Value row = wander(g, g.view(rows, sizesOf(x), index));
    Value next = wander(g, createCombine(g, Combiner::Min, first, row));
    Value other = grows ? g.concat(static_cast<int64_t>(axis), {second, row})
                        : g.among({first, second, next, row, x});
    if (Value read = g.among({second, other, Value()}); read && grows)
      next = createCombine(
          g, Combiner::Max, next,
          g.broadcast(g.reduce(Combiner::Min, read, static_cast<int64_t>(axis), true), sizesOf(x)));
    else if (!grows && g.oneIn(3))
      next = second;
    SmallVector<Value> yielded = {next, other, g.among({first, next, row})};
    if (hasCondition)
      yielded.insert(yielded.begin(), isBelow(g, step + 1, steps));
    return yielded;
  });
  SmallVector<Value> results(loop.getResults());
  g.shuffle(results);
  for (Value result : llvm::drop_begin(results))
    g.offer(result);
  return results.front();
}

} // namespace

ArrayRef<Move> controlMoves() {
  static constexpr std::array kMoves{Move{1, playRead}, Move{1, playBranch}, Move{1, playLoop}};
  return kMoves;
}

} // namespace fusec::fuzz
