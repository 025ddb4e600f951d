// Pooling is a reduction over a view of windows, which is never stored.
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

/// The batch and the channels.
constexpr size_t kLeadingAxes = 2;

class Windows {
public:
  explicit Windows(Expansion &b) : b(b), input(sizesOf(b.operand(0))) {
    if (input.size() <= kLeadingAxes)
      fail("needs an operand of rank 3 or more: a batch, channels, and the axes to pool");
    size_t rank = input.size() - kLeadingAxes;
    window = b.countPerAxis("window", rank);
    strides = b.countPerAxis("strides", rank);
    dilations = b.countPerAxis("dilations", rank);
    before = b.sizePerAxis("before", rank);
    after = b.sizePerAxis("after", rank);

    result.assign(input.begin(), input.begin() + kLeadingAxes);
    for (size_t axis = 0; axis < rank; ++axis) {
      Expr span = Expr(window[axis] - 1) * dilations[axis] + 1;
      Expr room = length(axis) + before[axis] + after[axis] - span;
      insistOnNonNegative(min(before[axis], after[axis]), "needs padding that is not negative");
      insistOnNonNegative(room, "needs its window to fit in the padded input");
      result.push_back(floorDiv(room, strides[axis]) + 1);
    }
  }

  /// The axes of the result, then those of the window. `x` has the sizes of the first operand.
  Value of(Value x, TypedAttr fill) {
    auto everyAxis = [](Exprs amounts) {
      amounts.insert(amounts.begin(), kLeadingAxes, 0);
      return amounts;
    };
    Exprs sizes = result;
    Exprs map = identityIndex(result.size());
    for (auto [index, size, stride, dilation] :
         llvm::zip_equal(llvm::drop_begin(map, kLeadingAxes), window, strides, dilations)) {
      index = index * stride + Expr::variable(sizes.size()) * dilation;
      sizes.push_back(size);
    }
    return b.view(padWith(b, x, everyAxis(before), everyAxis(after), b.constant(fill)), sizes, map);
  }

  Value reduce(Combiner combiner, Value windows) {
    auto first = std::ssize(result);
    return b.reduce(combiner, windows,
                    llvm::to_vector(llvm::seq(first, first + std::ssize(window))));
  }

  Value combine(Combiner combiner, Value x) {
    return reduce(combiner, of(x, identityOf(combiner, elementTypeOf(x))));
  }

  /// For each window, how many of its elements are not padding, but at least 1.
  Value counts(Type element) {
    Expr count = 1;
    for (size_t axis = 0; axis < window.size(); ++axis) {
      Expr start = Expr::variable(axis) * strides[axis] - before[axis];
      Expr first = before[axis] == 0 ? 0 : max(ceilDiv(-start, dilations[axis]), 0);
      Expr last = window[axis] - 1;
      if (after[axis] != 0)
        last = min(last, floorDiv(length(axis) - 1 - start, dilations[axis]));
      count = count * max(last - first + 1, 1);
    }
    Value perPlace = b.iota(ArrayRef<Expr>(result).drop_front(kLeadingAxes), count);
    return b.broadcast(b.convert(perPlace, element), result);
  }

  /// Where each window has its first `extreme`, counted row by row within its own image.
  Value findFirst(Value x, Value extreme) {
    Value windows = of(x, b.getZeroAttr(elementTypeOf(x)));
    Value wanted = b.view(extreme, sizesOf(windows), identityIndex(result.size()));
    // With a NaN in the window the extreme is NaN, which equals nothing.
    Value matches = isa<FloatType>(elementTypeOf(x))
                        ? b.make<arith::OrIOp>(
                              b.equal(windows, wanted),
                              b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, windows, windows))
                        : b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, windows, wanted);
    Exprs index = identityIndex(input.size());
    Expr place = linearize(ArrayRef<Expr>(index).drop_front(kLeadingAxes),
                           ArrayRef<Expr>(input).drop_front(kLeadingAxes));
    TypedAttr never = identityOf(Combiner::Min, b.getI64Type());
    return reduce(Combiner::Min, b.select(matches, of(b.iota(input, place), never),
                                          b.constant(never, sizesOf(windows))));
  }

private:
  const Expr &length(size_t axis) const { return input[kLeadingAxes + axis]; }

  void insistOnNonNegative(const Expr &size, StringRef message) {
    Ranges ranges = rangesAround(b.getInsertionBlock()->getParentOp());
    Condition condition{0, Condition::Relation::LessOrEqual, size};
    if (ranges.proves(condition.negated()))
      fail("{}", message.str());
    if (!ranges.proves(condition))
      b.require(condition, "pooling " + message);
  }

  Expansion &b;
  Exprs input;
  Exprs result;
  /// These have an entry for each pooled axis.
  Axes window;
  Axes strides;
  Axes dilations;
  Exprs before;
  Exprs after;
};

Values maxPool(Expansion &b) {
  Value x = b.operand(0);
  Type element = elementTypeOf(x);
  bool isUnsigned = !isa<FloatType>(element) && (b.flag("unsigned") || element.isInteger(1));
  Windows windows(b);
  Value greatest = windows.combine(isUnsigned ? Combiner::UnsignedMax : Combiner::Max, x);
  if (b.resultCount() == 2)
    return {greatest, windows.findFirst(x, greatest)};
  return {greatest};
}

Values sumPool(Expansion &b) {
  return {b.narrow(Windows(b).combine(Combiner::Sum, b.wideOperand(0)))};
}

Values averagePool(Expansion &b) {
  Windows windows(b);
  Value sums = windows.combine(Combiner::Sum, b.wideOperand(0));
  return {b.narrow(b.divide(sums, windows.counts(elementTypeOf(sums))))};
}

constexpr Composite kComposites[] = {
    {"average_pool", 1, 1, averagePool}, {"max_pool", 1, 1, maxPool}, {"sum_pool", 1, 1, sumPool}};

} // namespace

ArrayRef<Composite> poolingComposites() { return kComposites; }

} // namespace fusec::composites
