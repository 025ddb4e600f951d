// Spectra of signals, and the windows and filters that go with them. The last axis of a signal
// holds a real part, or a real and an imaginary one.
#include "passes/composites/Fourier.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::composites {
namespace {

Condition atMost(const Expr &a, const Expr &b) { return {a, Condition::Relation::LessOrEqual, b}; }

Expr requiredSize(Expansion &b, StringRef name, int64_t least) {
  std::optional<Expr> size = b.size(name);
  if (!size)
    fail("needs a size for the option '{}'", name.str());
  b.demand(atMost(least, *size), "a signal's composite",
           fmt::format("needs the option '{}' to be at least {}", name.str(), least));
  return *size;
}

Type declaredFloat(Expansion &b) {
  if (b.resultCount() != 1 || !isa<FloatType>(elementTypeOf(b.result(0))))
    fail("must be declared to give one result, of floats");
  return elementTypeOf(b.result(0));
}

Value signalOperand(Expansion &b) {
  Exprs sizes = sizesOf(b.operand(0));
  if (sizes.size() < 2 || (sizes.back() != 1 && sizes.back() != 2))
    fail("needs operand 0 to have at least two axes, of which the last has the size 1 or 2");
  return b.widened(0);
}

/// The transform of [..., samples, parts].
Value alongLastAxis(Expansion &b, Value x, const Transform &transform) {
  Exprs sizes = sizesOf(x);
  Expr parts = sizes.pop_back_val();
  Expr samples = sizes.pop_back_val();
  Value rows = b.transpose(b.reshape(x, {product(sizes), samples, parts}), {0, 2, 1});
  sizes.append({transform.kept, transform.parts});
  return b.reshape(b.transpose(fourierTransform(b, rows, transform), {0, 2, 1}), sizes);
}

Expr oneSideOf(const Expr &length) { return floorDiv(length, 2) + 1; }

Transform forwardTransform(Value x, const Expr &length, bool isOneSided) {
  if (isOneSided && sizesOf(x).back() != 1)
    fail("needs a real signal for the flag 'onesided'");
  return {length, isOneSided ? oneSideOf(length) : length};
}

/// Each frequency but 0 and the highest stands for its mirror image too, whose wave has the same
/// real part.
Value countMirrorImages(Expansion &b, Value x, const Expr &length) {
  Exprs sizes = sizesOf(x);
  Expr frequency = Expr::variable(sizes.size() - 2);
  Value images = b.iota(sizes, min(min(frequency, length - 2 * frequency), 1));
  Value isSingle =
      b.make<arith::CmpIOp>(arith::CmpIPredicate::eq, images, b.constantLike(images, 0));
  Value isReal = b.make<arith::CmpIOp>(arith::CmpIPredicate::eq,
                                       b.iota(sizes, Expr::variable(sizes.size() - 1)),
                                       b.constantLike(images, 0));
  return b.select(isSingle, b.select(isReal, x, 0.0), b.add(x, x));
}

Values dft(Expansion &b) {
  Value x = signalOperand(b);
  int64_t axis = b.axis();
  int64_t last = std::ssize(sizesOf(x)) - 2;
  if (axis > last)
    fail("cannot run along the last axis, which holds the parts of complex numbers");
  bool isInverse = b.flag("inverse");
  bool isOneSided = b.flag("onesided");
  bool givesReals = isInverse && isOneSided;
  Expr given = sizesOf(x)[axis];
  Expr length = b.size("length").value_or(givesReals ? 2 * given - 2 : given);
  b.demand(atMost(1, length), "\"dft\"", "needs a length of at least 1");

  auto order = llvm::to_vector(llvm::seq(last + 2));
  std::swap(order[axis], order[last]);
  Ranges ranges = rangesAround(b.getInsertionBlock()->getParentOp());
  x = b.slice(b.transpose(x, order), last, 0,
              ranges.simplify(min(given, givesReals ? oneSideOf(length) : length)));
  if (!isInverse)
    return {
        b.narrow(b.transpose(alongLastAxis(b, x, forwardTransform(x, length, isOneSided)), order))};
  if (givesReals)
    x = countMirrorImages(b, x, length);
  Value y = alongLastAxis(b, x, {length, length, givesReals ? 1 : 2, /*sign=*/1});
  y = b.divide(y, b.convert(b.iota(sizesOf(y), length), elementTypeOf(y)));
  return {b.narrow(b.transpose(y, order))};
}

Values stft(Expansion &b) {
  Value x = signalOperand(b);
  Exprs sizes = sizesOf(x);
  if (sizes.size() != 3)
    fail("needs operand 0 as [batch, samples, parts]");
  Expr length = requiredSize(b, "length", 1);
  Expr step = requiredSize(b, "step", 1);
  b.demand(atMost(length, sizes[1]), "\"stft\"", "needs a signal that is no shorter than a frame");
  Exprs at = identityIndex(4);
  Exprs framed = {sizes[0], floorDiv(sizes[1] - length, step) + 1, length, sizes[2]};
  Value frames = b.view(x, framed, {at[0], at[1] * step + at[2], at[3]});
  if (b.operandCount() > 1) {
    b.checkHasSizes(1, length);
    frames = b.multiply(frames, b.view(b.widened(1), framed, at[2]));
  }
  return {b.narrow(alongLastAxis(b, frames, forwardTransform(x, length, b.flag("onesided"))))};
}

Values cosineWindow(Expansion &b) {
  Type element = declaredFloat(b);
  Expr size = requiredSize(b, "size", 0);
  Expr span = b.flag("symmetric") ? size - 1 : size;
  // A symmetric window of one element has only its peak.
  Expr halves = 2 * Expr::variable(0) + 1 - min(span, 1);
  auto wave = [&](int64_t harmonic, double height) {
    return b.multiply(cosineOfTurns(b, size, harmonic * halves, 2 * max(span, 1)), height);
  };
  Value window = b.subtract(b.number("a0"), wave(1, b.number("a1")));
  if (b.hasOption("a2"))
    window = b.add(window, wave(2, b.number("a2")));
  return {b.convert(window, element)};
}

/// The corners of the triangles are evenly spaced in `log(1 + hertz / 700)`, and are rounded down
/// to whole frequency bins.
Values melWeights(Expansion &b) {
  constexpr double kBreakHertz = 700;
  Type element = declaredFloat(b);
  Expr bands = requiredSize(b, "bands", 0);
  Expr length = requiredSize(b, "length", 0);
  Expr corners = bands + 2;
  auto number = [&](ArrayRef<Expr> sizes, const Expr &expr) {
    return b.convert(b.iota(sizes, expr), b.getF64Type());
  };
  auto hertz = [&](size_t index) {
    b.checkHasSizes(index, {});
    return b.broadcast(b.convert(b.operand(index), b.getF64Type()), corners);
  };
  Value low = b.make<math::Log1pOp>(b.divide(hertz(1), kBreakHertz));
  Value high = b.make<math::Log1pOp>(b.divide(hertz(2), kBreakHertz));
  Value step = b.divide(b.subtract(high, low), number(corners, corners));
  Value rise = b.multiply(number(corners, Expr::variable(0)), step);
  // From the lower edge itself, which the round trip through its logarithm could move down a bin.
  Value frequency =
      b.add(hertz(1), b.multiply(b.add(hertz(1), kBreakHertz), b.make<math::ExpM1Op>(rise)));
  Value bins =
      b.make<math::FloorOp>(b.divide(b.multiply(frequency, number(corners, length + 1)), hertz(0)));

  Exprs sizes = {oneSideOf(length), bands};
  auto corner = [&](int64_t offset) { return b.view(bins, sizes, Expr::variable(1) + offset); };
  Value bin = number(sizes, Expr::variable(0));
  Value peak = corner(1);
  Value foot = b.select(b.less(bin, peak), corner(0), corner(2));
  Value slope = b.divide(b.subtract(bin, foot), b.subtract(peak, foot));
  Value isOnSlope = b.make<arith::AndIOp>(b.less(0.0, slope), b.less(slope, 1.0));
  return {b.convert(b.select(b.equal(bin, peak), 1.0, b.select(isOnSlope, slope, 0.0)), element)};
}

constexpr Composite kComposites[] = {{"cosine_window", 0, 0, cosineWindow},
                                     {"dft", 1, 1, dft},
                                     {"mel_weights", 3, 3, melWeights},
                                     {"stft", 1, 2, stft}};

} // namespace

ArrayRef<Composite> signalComposites() { return kComposites; }

} // namespace fusec::composites
