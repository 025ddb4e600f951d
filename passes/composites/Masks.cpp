// Counts and finds the set elements of a mask.
//
// The mask is packed into words of 32 bits, so the one step that runs in order has little to do.
// Each place of the result then finds its word, and its bit within that by bisection. No step
// branches on the data, and the time is that of reading the mask plus that of writing the result.
#include "passes/common/GraphUtils.h"
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

constexpr int64_t kWordBits = 32;

/// Element `32*i + j` in row-major order is bit `j` of word `i`. There is at least one word.
Value packWords(Expansion &b) {
  Value mask = b.convert(b.operand(0), b.getI1Type());
  Expr total = product(sizesOf(mask));
  Exprs sizes = {floorDiv(total, kWordBits) + 1, kWordBits};
  Value padded =
      b.concat(0, {b.reshape(mask, total), b.constant(b.getBoolAttr(false), {kWordBits})});
  Value isSet = b.view(padded, sizes, Expr::variable(0) * kWordBits + Expr::variable(1));
  Value places = b.convert(b.iota({kWordBits}, Expr::variable(0)), b.getI32Type());
  Value bits = b.broadcast(b.make<arith::ShLIOp>(b.constantLike(places, 1), places), sizes);
  return b.reduce(Combiner::Sum, b.make<arith::SelectOp>(isSet, bits, b.constantLike(bits, 0)), 1);
}

Value bitsIn(Expansion &b, Value words) {
  return b.convert(b.make<math::CtPopOp>(words), b.getI64Type());
}

/// The position of the set bit that has `before` set bits below it.
Value findBit(Expansion &b, Value word, Value before) {
  Value zero = b.constantLike(word, 0);
  Value position = zero;
  for (int width = kWordBits / 2; width > 0; width /= 2) {
    Value low =
        b.make<math::CtPopOp>(b.make<arith::AndIOp>(word, b.constantLike(word, (1 << width) - 1)));
    Value isHigh = b.make<arith::CmpIOp>(arith::CmpIPredicate::sge, before, low);
    Value shift = b.constantLike(word, width);
    word = b.make<arith::SelectOp>(isHigh, b.make<arith::ShRUIOp>(word, shift), word);
    before = b.make<arith::SelectOp>(isHigh, b.make<arith::SubIOp>(before, low), before);
    position = b.make<arith::AddIOp>(position, b.make<arith::SelectOp>(isHigh, shift, zero));
  }
  return position;
}

/// The row-major offsets of the first `count` set elements.
Value findOffsets(Expansion &b, const Expr &count) {
  Value words = packWords(b);
  Exprs wordCount = sizesOf(words);
  Value counts = bitsIn(b, words);
  Value starts = b.make<arith::SubIOp>(b.scan(Combiner::Sum, counts, 0), counts);
  // Each word signs the place at which it starts. An empty one is overwritten by the next.
  Value places = b.make<arith::MinSIOp>(starts, b.iota(wordCount, count));
  b.demand({wordCount.front(), Condition::Relation::LessOrEqual, INT32_MAX}, "\"nonzero\"",
           "takes under 2^36 - 32 elements");
  Value numbers = b.convert(b.iota(wordCount, Expr::variable(0)), b.getI32Type());
  Value signs =
      b.scatter(b.constant(b.getI32IntegerAttr(0), count + 1), places, numbers, /*wrap=*/false);
  Value first = b.slice(signs, 0, 0, count);
  Value latest = b.scan(Combiner::Max, first, 0);
  // As a kernel, or all that follows would join its one row, and so run on one thread.
  latest = outlineKernel(b, b.getLoc(), "owners", {first.getDefiningOp(), latest.getDefiningOp()},
                         signs, latest)
               .getResult(0);
  Value owners = b.convert(latest, b.getI64Type());

  // One gather fetches a word and the low half of its start, which is enough for a difference.
  Value records =
      b.make<arith::OrIOp>(b.make<arith::ShLIOp>(starts, b.constantLike(starts, kWordBits)),
                           b.convert(words, b.getI64Type(), /*fromUnsigned=*/true));
  Value own = b.gather(records, owners, /*wrap=*/false);
  Value before = b.make<arith::SubIOp>(b.iota(count, Expr::variable(0)),
                                       b.make<arith::ShRUIOp>(own, b.constantLike(own, kWordBits)));
  Value bit = findBit(b, b.convert(own, b.getI32Type()), b.convert(before, b.getI32Type()));
  return b.make<arith::AddIOp>(b.make<arith::MulIOp>(owners, b.constantLike(owners, kWordBits)),
                               b.convert(bit, b.getI64Type()));
}

Values countNonZero(Expansion &b) { return {b.reduce(Combiner::Sum, bitsIn(b, packWords(b)), 0)}; }

Values nonZero(Expansion &b) {
  Exprs sizes = sizesOf(b.operand(0));
  std::optional<Expr> count = b.size("count");
  if (!count || sizes.empty())
    fail("needs the option 'count', and an operand of rank 1 or more");
  b.demand({0, Condition::Relation::LessOrEqual, *count}, "\"nonzero\"",
           "needs a count that is not negative");
  Value rest = b.reshape(findOffsets(b, *count), {1, *count});
  Values coordinates;
  for (const Expr &size : llvm::reverse(llvm::drop_begin(sizes))) {
    Value divisor = b.iota(sizesOf(rest), max(size, 1));
    Value quotient = b.make<arith::DivUIOp>(rest, divisor);
    coordinates.push_back(b.make<arith::SubIOp>(rest, b.make<arith::MulIOp>(quotient, divisor)));
    rest = quotient;
  }
  coordinates.push_back(rest);
  return {b.concat(0, llvm::to_vector(llvm::reverse(coordinates)))};
}

constexpr Composite kComposites[] = {{"count_nonzero", 1, 1, countNonZero},
                                     {"nonzero", 1, 1, nonZero}};

} // namespace

ArrayRef<Composite> maskComposites() { return kComposites; }

} // namespace fusec::composites
