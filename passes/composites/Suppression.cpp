// Greedy non-maximum suppression. A *row* is one class of one batch. Its boxes are visited from the
// best score down, and one is kept unless it overlaps too much with one that was kept before it.
//
// Each *round* sorts a longer prefix of the rows that are still open, and visits the new part of it
// in *blocks* of 64 boxes. So the work is the boxes visited times the boxes kept, as for a plain
// loop, but it is done in vectors, and a row that ends early is never sorted whole.
#include "dialects/fuse/ControlOps.h"
#include "passes/composites/Order.h"
#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

/// The boxes of a block are the bits of an i64.
constexpr int64_t kBlock = 64;
constexpr int64_t kGrowth = 4;

/// The low and the high ends along one axis, then along the other.
using Boxes = std::array<Value, 4>;
using State = SmallVector<Value>;

class Suppression {
public:
  explicit Suppression(Expansion &b) : b(b), hasCenters(b.flag("centers")) {
    Exprs sizes = sizesOf(b.operand(1));
    if (sizes.size() != 3)
      fail("needs scores of the sizes [batches, classes, boxes], but has {}", toString(sizes));
    classes = sizes[1];
    rows = sizes[0] * classes;
    length = sizes[2];
    b.checkHasSizes(0, {sizes[0], length, 4});
    for (size_t index : llvm::seq<size_t>(2, b.operandCount()))
      b.checkHasSizes(index, {});
    if (!elementTypeOf(b.operand(2)).isInteger(64))
      fail("needs the most boxes of a class as an i64");
    demandSortable(b, "non_max_suppression", length);
    coordinates = b.widened(0);
    scores = b.reshape(b.widened(1), {rows, length});
    mostOverlap = b.widened(3);
    if (b.operandCount() > 4)
      leastScore = b.widened(4);
  }

  Values run() {
    candidates = b.iota(rows, length);
    if (leastScore)
      candidates = countAlongLast(passes(scores));
    quotas = b.make<arith::MinSIOp>(
        candidates, b.broadcast(b.make<arith::MaxSIOp>(b.operand(2), number(0)), rows));
    room = readSizes({{greatest(quotas), "room", length}}).front();

    // The last column of the kept boxes takes those that are not kept.
    State start = {number(0), number(0, rows), number(0, {rows, room + 1})};
    LoopOp rounds = createLoop(
        b, length, start, [&](const Expr &, ValueRange state) { return runRound(state); },
        any(isOpen(start[0], start[1])));
    return listTriples(rounds.getResult(1), rounds.getResult(2));
  }

private:
  Value number(int64_t value, ArrayRef<Expr> sizes = {}) {
    return b.constant(b.getI64IntegerAttr(value), sizes);
  }
  Value less(Value x, Value y) { return b.make<arith::CmpIOp>(CmpIPredicate::slt, x, y); }
  Value both(Value x, Value y) { return b.make<arith::AndIOp>(x, y); }
  Value any(Value flags) { return b.reduce(Combiner::UnsignedMax, flags, 0); }
  /// Of counts, and 0 of none.
  Value greatest(Value counts) { return b.reduce(Combiner::UnsignedMax, counts, 0); }
  Value countAlongLast(Value flags) {
    return b.convert(
        b.reduce(Combiner::Sum, b.convert(flags, b.getI32Type()), std::ssize(sizesOf(flags)) - 1),
        b.getI64Type());
  }
  /// Repeats `x`, whose axes become `axes`.
  Value spread(Value x, ArrayRef<Expr> sizes, ArrayRef<unsigned> axes) {
    return b.view(x, sizes, llvm::map_to_vector(axes, Expr::variable));
  }
  /// A bit for each of the flags along axis 1.
  Value toBits(Value flags) {
    Value bits = b.make<arith::ShLIOp>(b.convert(flags, b.getI64Type()),
                                       b.iota(sizesOf(flags), Expr::variable(1)));
    return b.reduce(Combiner::Sum, bits, 1);
  }

  struct Wanted {
    Value value;
    const char *name;
    Expr most;
  };
  Exprs readSizes(ArrayRef<Wanted> all) {
    Exprs sizes;
    SmallVector<Value> values;
    for (const Wanted &wanted : all) {
      sizes.push_back(declareSymbol(b, {.name = wanted.name, .limit = wanted.most + 1}));
      values.push_back(b.reshape(wanted.value, Expr(1)));
    }
    auto names = llvm::map_to_vector(sizes, [](const Expr &size) { return *size.asSymbol(); });
    ReadSizesOp::create(b, b.getStrArrayAttr(names), b.concat(0, values));
    return sizes;
  }

  Value passes(Value x) { return b.less(b.broadcast(leastScore, sizesOf(x)), x); }

  Value isOpen(Value visited, Value counts) {
    return both(less(counts, quotas), less(b.broadcast(visited, rows), candidates));
  }

  /// The boxes that `ids` names in each of the rows `open`.
  Boxes boxesAt(Value open, Value ids) {
    Exprs sizes = sizesOf(ids);
    Value batches = takeSlices(b, b.iota(rows, floorDiv(Expr::variable(0), classes)), 0, open);
    auto coordinate = [&](int64_t index) {
      return b.gather(coordinates, {spread(batches, sizes, 0), ids, b.iota(sizes, index)},
                      /*wrap=*/false);
    };
    Boxes boxes;
    for (int64_t axis : {0, 1}) {
      Value first = coordinate(axis);
      Value second = coordinate(axis + 2);
      Value &low = boxes[2 * axis];
      Value &high = boxes[2 * axis + 1];
      if (hasCenters) {
        Value half = b.multiply(second, 0.5);
        low = b.subtract(first, half);
        high = b.add(first, half);
      } else {
        Value isOrdered = b.less(first, second);
        low = b.select(isOrdered, first, second);
        high = b.select(isOrdered, second, first);
      }
    }
    return boxes;
  }

  /// Whether each of the `earlier` boxes, along axis 1, suppresses each of the `later` ones, along
  /// axis 2. It rounds as ONNX Runtime does, and a NaN suppresses nothing.
  Value suppresses(const Boxes &earlier, const Boxes &later) {
    Exprs pairs = sizesOf(earlier.front());
    pairs.emplace_back(kBlock);
    auto ofEarlier = [&](Value x) { return spread(x, pairs, {0, 1}); };
    auto ofLater = [&](Value x) { return spread(x, pairs, {0, 2}); };
    auto larger = [&](Value x, Value y) { return b.select(b.less(y, x), x, y); };
    auto smaller = [&](Value x, Value y) { return b.select(b.less(x, y), x, y); };
    auto shared = [&](size_t low) {
      Value side = b.subtract(smaller(ofEarlier(earlier[low + 1]), ofLater(later[low + 1])),
                              larger(ofEarlier(earlier[low]), ofLater(later[low])));
      return larger(side, b.constantLike(side, 0));
    };
    auto areaOf = [&](const Boxes &boxes) {
      return b.multiply(b.subtract(boxes[1], boxes[0]), b.subtract(boxes[3], boxes[2]));
    };
    Value common = b.multiply(shared(0), shared(2));
    Value total = b.subtract(b.add(ofEarlier(areaOf(earlier)), ofLater(areaOf(later))), common);
    return b.less(b.broadcast(mostOverlap, pairs), b.divide(common, total));
  }

  /// The new part of the sorted prefix, for each open row.
  struct Round {
    Value open;
    Value quotas;
    /// How many of `ids` are candidates.
    Value lengths;
    /// Whole blocks.
    Value ids;
    Boxes boxes;
  };

  /// How far a round goes, for `count` open rows whose candidates are `lengths`. All visit as many
  /// boxes, so the first round stops at their mean, or where they are likely to have their quotas.
  Value nextPrefix(Value visited, Value count, Value lengths) {
    Value mean = b.make<arith::DivUIOp>(b.reduce(Combiner::Sum, lengths, 0),
                                        b.make<arith::MaxSIOp>(count, number(1)));
    Value first = b.make<arith::MinSIOp>(mean, b.iota({}, room * 2));
    Value blocks = both(b.make<arith::AddIOp>(first, number(kBlock)), number(-kBlock));
    Value grown = b.make<arith::MulIOp>(visited, number(kGrowth));
    return b.make<arith::MinSIOp>(b.make<arith::MaxSIOp>(grown, blocks), greatest(lengths));
  }

  /// The state is how many boxes of a row were visited, and for each row its count and its boxes.
  State runRound(ValueRange state) {
    Value visited = state[0];
    Value flags = isOpen(visited, state[1]);
    Value count = countAlongLast(flags);
    Value target =
        nextPrefix(visited, count, b.make<arith::SelectOp>(flags, candidates, number(0, rows)));
    Exprs read = readSizes({{count, "open", rows},
                            {visited, "visited", length},
                            {b.make<arith::SubIOp>(target, visited), "fresh", length}});
    const Expr &height = read[0];
    const Expr &begin = read[1];
    const Expr &fresh = read[2];

    Round round{.open = b.sort(flags, 0, height, /*descending=*/true, /*isUnsigned=*/true)};
    auto ofOpen = [&](Value x) { return takeSlices(b, x, 0, round.open); };
    Value keys = ofOpen(scores);
    if (leastScore)
      keys = b.select(passes(keys), keys, -HUGE_VAL);
    Expr blocks = ceilDiv(fresh, kBlock);
    Value order = b.sort(keys, 1, begin + fresh, /*descending=*/true);
    round.ids = b.concat(
        1, {b.slice(order, 1, begin, fresh), number(0, {height, blocks * kBlock - fresh})});
    round.boxes = boxesAt(round.open, round.ids);
    round.quotas = ofOpen(quotas);
    round.lengths = b.make<arith::SubIOp>(ofOpen(candidates), b.iota(height, begin));

    LoopOp loop = createLoop(
        b, blocks, {ofOpen(state[1]), state[2]},
        [&](const Expr &step, ValueRange now) { return runBlock(round, step, now[0], now[1]); },
        b.constant(b.getBoolAttr(true)));
    Value counts = b.scatter(state[1], round.open, loop.getResult(0), /*wrap=*/false);
    return {any(isOpen(target, counts)), target, counts, loop.getResult(1)};
  }

  State runBlock(const Round &round, const Expr &step, Value counts, Value kept) {
    Expr height = sizesOf(counts).front();
    Expr width = readSizes({{greatest(counts), "kept", room}}).front();
    Exprs block = {height, kBlock};
    auto ofBlock = [&](Value x) { return b.slice(x, 1, step * kBlock, kBlock); };
    auto ofRow = [&](Value x) { return spread(x, block, 0); };
    Boxes boxes;
    llvm::transform(round.boxes, boxes.begin(), ofBlock);

    Exprs before = {height, width};
    Exprs pairs = {height, width, kBlock};
    Value isFilled = less(b.iota(before, Expr::variable(1)), spread(counts, before, 0));
    Boxes earlier = boxesAt(round.open, takeSlices(b, b.slice(kept, 1, 0, width), 0, round.open));
    Value isHit = b.reduce(Combiner::UnsignedMax,
                           both(suppresses(earlier, boxes), spread(isFilled, pairs, {0, 1})), 1);
    Value isCandidate =
        less(b.iota(block, step * kBlock + Expr::variable(1)), ofRow(round.lengths));
    Value bits = settle(boxes, b.make<arith::CmpIOp>(CmpIPredicate::ugt, isCandidate, isHit));

    Value bit = b.make<arith::ShRUIOp>(ofRow(bits), b.iota(block, Expr::variable(1)));
    Value ones = both(bit, number(1, block));
    Value slots = b.make<arith::AddIOp>(
        ofRow(counts), b.make<math::CtPopOp>(b.make<arith::AndIOp>(ofRow(bits), bitsBelow(block))));
    Value isKept = both(less(number(0, block), ones), less(slots, ofRow(round.quotas)));
    kept = b.scatter(
        kept, {ofRow(round.open), b.make<arith::SelectOp>(isKept, slots, b.iota(block, room))},
        ofBlock(round.ids), /*wrap=*/false);
    counts = b.make<arith::MinSIOp>(b.make<arith::AddIOp>(counts, b.make<math::CtPopOp>(bits)),
                                    round.quotas);
    return {any(less(counts, round.quotas)), counts, kept};
  }

  /// For each box of a block, the bits of those before it.
  Value bitsBelow(ArrayRef<Expr> block) {
    Value one = number(1, block);
    return b.make<arith::SubIOp>(b.make<arith::ShLIOp>(one, b.iota(block, Expr::variable(1))), one);
  }

  /// The boxes of a block that are kept, as bits. Each step drops those that the last step's choice
  /// suppresses. After k steps the first k boxes are right, and as a rule a few steps settle all.
  Value settle(const Boxes &boxes, Value isEligible) {
    Exprs block = sizesOf(isEligible);
    Value rivals = both(toBits(suppresses(boxes, boxes)), bitsBelow(block));
    auto choose = [&](const Expr &, ValueRange last) {
      Value isFree = b.make<arith::CmpIOp>(
          CmpIPredicate::eq, both(rivals, spread(last.front(), block, 0)), number(0, block));
      Value next = toBits(both(isEligible, isFree));
      return State{any(b.make<arith::CmpIOp>(CmpIPredicate::ne, next, last.front())), next};
    };
    return createLoop(b, kBlock, toBits(isEligible), choose, b.constant(b.getBoolAttr(true)))
        .getResult(0);
  }

  Values listTriples(Value counts, Value kept) {
    Value sum = b.reduce(Combiner::Sum, counts, 0);
    Exprs read = readSizes({{sum, "selected", rows * length}, {greatest(counts), "kept", room}});
    const Expr &total = read[0];
    Exprs column = {rows, read[1], 1};
    Exprs sizes = {rows, read[1], 3};
    Expr row = Expr::variable(0);
    Value triples = b.concat(2, {b.iota(column, floorDiv(row, classes)),
                                 b.iota(column, mod(row, classes)), spread(kept, column, {0, 1})});
    Value starts = b.make<arith::SubIOp>(b.scan(Combiner::Sum, counts, 0), counts);
    Value ranks = b.iota(sizes, Expr::variable(1));
    Value slots = b.make<arith::SelectOp>(less(ranks, spread(counts, sizes, 0)),
                                          b.make<arith::AddIOp>(spread(starts, sizes, 0), ranks),
                                          b.iota(sizes, total));
    Value list = b.scatter(number(0, {total + 1, 3}), {slots, b.iota(sizes, Expr::variable(2))},
                           triples, /*wrap=*/false);
    // As a view, the padding takes no memory.
    return {b.view(list, {rows * length, 3}, {min(row, total), Expr::variable(1)}), sum};
  }

  Expansion &b;
  bool hasCenters;
  Expr classes;
  Expr rows;
  Expr length;
  Value coordinates;
  Value scores;
  Value mostOverlap;
  /// Null if every box is a candidate.
  Value leastScore;
  /// For each row, how many boxes pass that score, and how many it may keep.
  Value candidates;
  Value quotas;
  /// The greatest quota.
  Expr room;
};

} // namespace

Values nonMaxSuppression(Expansion &b) { return Suppression(b).run(); }

} // namespace fusec::composites
