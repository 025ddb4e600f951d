// The length decides the method:
//
//   Short             One matmul with the transform's matrix
//   Small factors     Cooley and Tukey's recursion, with a matmul for each factor of up to 64
//   A large prime     Bluestein's convolution, by transforms of a length with small factors
//   Symbolic          The same, by loops of butterflies; or a matmul, if it turns out short
//
// Matmuls do several times the arithmetic of butterflies, but in a fifth of the passes and kernels.
#include "passes/composites/Fourier.h"

#include "dialects/fuse/ControlOps.h"

#include <numbers>

using namespace mlir;

namespace fusec::composites {
namespace {

/// Up to this many elements, the whole matrix is faster than passes over the data.
constexpr int64_t kMostMatrixElements = 200'000;
constexpr int64_t kUsualRadix = 64;
/// A larger prime costs more than Bluestein's two transforms of twice the length.
constexpr int64_t kLargestRadix = 256;

enum Axis : uint8_t { Rows, Parts, Length };

/// Factors that are about equal, or nothing if a prime is too large. The last has the most twos,
/// since its multiples are what vectors run along.
SmallVector<int64_t> findRadices(int64_t length) {
  SmallVector<int64_t> primes;
  for (int64_t prime = 2; prime <= kLargestRadix; ++prime)
    for (; length % prime == 0; length /= prime)
      primes.push_back(prime);
  if (length != 1)
    return {};
  for (size_t count = 2;; ++count) {
    SmallVector<int64_t> radices(count, 1);
    bool fits = true;
    for (int64_t prime : llvm::reverse(primes)) {
      int64_t &least = *llvm::min_element(radices);
      fits &= least == 1 || least * prime <= kUsualRadix;
      least *= prime;
    }
    llvm::erase(radices, 1);
    llvm::sort(radices, [](uint64_t a, uint64_t b) {
      return std::pair(llvm::countr_zero(a), a) < std::pair(llvm::countr_zero(b), b);
    });
    if (fits)
      return radices;
  }
}

class Transformer {
public:
  Transformer(Expansion &b, Type element) : b(b), element(element) {}

  Value run(Value x, const Transform &transform) {
    Exprs sizes = sizesOf(x);
    std::optional<int64_t> length = transform.length.asConstant();
    if (!length)
      return chooseAtRunTime(x, transform);
    if (!sizes[Length].asConstant())
      return run(padded(x, *length), transform);
    std::optional<int64_t> elements =
        (sizes[Parts] * sizes[Length] * transform.parts * transform.kept).asConstant();
    if (elements && *elements <= kMostMatrixElements)
      return byMatrix(x, transform, /*interleaved=*/true);
    SmallVector<int64_t> radices = findRadices(*length);
    if (radices.empty())
      return byConvolution(x, transform);
    return byFactors(padded(x, *length), transform, radices);
  }

private:
  /// The matrix is then computed in each call, which only a short length or many rows pay for.
  Value chooseAtRunTime(Value x, const Transform &transform) {
    constexpr int64_t kShort = 32;
    constexpr int64_t kLongest = 200;
    Expr rows = sizesOf(x)[Rows];
    Value longest = b.iota({}, min(max(floorDiv(rows, 4), kShort), kLongest));
    Value isShort =
        b.make<arith::CmpIOp>(arith::CmpIPredicate::sle, b.iota({}, transform.length), longest);
    // In the order in which callers want the elements.
    auto branch = IfOp::create(b, tensorType({rows, transform.kept, transform.parts}, element),
                               isShort, b.getArrayAttr({}));
    for (Region &region : branch->getRegions()) {
      OpBuilder::InsertionGuard guard(b);
      b.createBlock(&region);
      Value y = &region == &branch.getThenRegion() ? byMatrix(x, transform, /*interleaved=*/true)
                                                   : byConvolution(x, transform);
      YieldOp::create(b, b.transpose(y, {0, 2, 1}));
    }
    return b.transpose(branch.getResult(0), {0, 2, 1});
  }

  Value padded(Value x, const Expr &length) {
    return padWith(b, x, Exprs(3), {0, 0, length - sizesOf(x)[Length]},
                   b.constant(b.getZeroAttr(element)));
  }

  /// `exp(2 pi i turns / period)`, where the last axis but one is that of the parts.
  Value roots(ArrayRef<Expr> sizes, const Expr &turns, const Expr &period) {
    return b.convert(cosineOfTurns(b, sizes, turns, period, -Expr::variable(sizes.size() - 2)),
                     element);
  }

  /// The last axis but one is that of the parts. `w` is complex, and broadcasts to the result.
  Value multiply(Value z, Value w, int64_t parts = 2) {
    Exprs sizes = sizesOf(z);
    size_t axis = sizes.size() - 2;
    bool isReal = std::exchange(sizes[axis], 2) == 1;
    w = b.broadcast(w, sizes);
    sizes[axis] = parts;
    auto at = [&](Value x, const Expr &part) {
      Exprs index = identityIndex(sizes.size());
      index[axis] = part;
      return b.view(x, sizes, index);
    };
    Expr own = Expr::variable(axis);
    if (isReal)
      return b.multiply(at(z, 0), at(w, own));
    Value sine = b.multiply(at(w, 1), at(plusOrMinus(sizesOf(w), axis), 1 - own));
    return b.make<math::FmaOp>(at(z, 1 - own), sine, b.multiply(at(z, own), at(w, 0)));
  }

  /// 1, then -1, along an axis of size 2.
  Value plusOrMinus(ArrayRef<Expr> sizes, unsigned axis) {
    Value both = b.concat(0, {b.constant(b.getFloatAttr(element, 1), Expr(1)),
                              b.constant(b.getFloatAttr(element, -1), Expr(1))});
    return b.view(both, sizes, Expr::variable(axis));
  }

  /// Where an element of a matrix's side lies among complex numbers.
  struct Place {
    Expr part;
    Expr position;
  };
  static Place placeOf(unsigned variable, const Expr &parts, const Expr &count, bool interleaved) {
    Expr index = Expr::variable(variable);
    if (interleaved)
      return {mod(index, parts), floorDiv(index, parts)};
    return {floorDiv(index, count), mod(index, count)};
  }

  /// The real matrix of a transform.
  Value matrix(ArrayRef<Expr> sizes, const Place &from, const Place &to, const Expr &length,
               int64_t sign) {
    return b.convert(
        cosineOfTurns(b, sizes, sign * from.position * to.position, length, from.part - to.part),
        element);
  }

  /// `interleaved` says that the two parts of a number are neighbours in memory, before and after.
  Value byMatrix(Value x, const Transform &transform, bool interleaved) {
    Exprs sizes = sizesOf(x);
    Expr depth = sizes[Parts] * sizes[Length];
    Value weights = matrix({depth, transform.parts * transform.kept},
                           placeOf(0, sizes[Parts], sizes[Length], interleaved),
                           placeOf(1, transform.parts, transform.kept, interleaved),
                           transform.length, transform.sign);
    Value rows = b.reshape(interleaved ? b.transpose(x, {0, 2, 1}) : x, {sizes[Rows], depth});
    Value y = b.contract("mk,kn->mn", rows, weights);
    if (!interleaved)
      return b.reshape(y, {sizes[Rows], transform.parts, transform.kept});
    return b.transpose(b.reshape(y, {sizes[Rows], transform.kept, transform.parts}), {0, 2, 1});
  }

  /// With `length = radix * rest`: a transform over elements that lie `rest` apart, a twiddle, and
  /// for each of its results a transform of `rest` neighbours.
  Value byFactors(Value x, const Transform &transform, ArrayRef<int64_t> radices) {
    if (radices.size() == 1)
      return byMatrix(x, transform, /*interleaved=*/false);
    Exprs sizes = sizesOf(x);
    Exprs at = identityIndex(4);
    int64_t radix = radices.front();
    Expr rest = floorDiv(transform.length, radix);
    Expr depth = sizes[Parts] * radix;
    Value weights = matrix({2 * radix, depth}, placeOf(1, sizes[Parts], radix, false),
                           placeOf(0, 2, radix, true), radix, transform.sign);
    Value y = b.contract("mk,bkn->bmn", weights, b.reshape(x, {sizes[Rows], depth, rest}));
    y = multiply(b.reshape(y, {sizes[Rows], radix, 2, rest}),
                 roots({radix, 2, rest}, transform.sign * at[0] * at[2], transform.length));
    Transform inner{rest, ceilDiv(transform.kept, radix), transform.parts, transform.sign};
    y = byFactors(b.reshape(y, {sizes[Rows] * radix, 2, rest}), inner, radices.drop_front());
    return b.view(y, {sizes[Rows], transform.parts, transform.kept},
                  {at[0] * radix + mod(at[2], radix), at[1], floorDiv(at[2], radix)});
  }

  /// `2jk` is `j^2 + k^2 - (k - j)^2`, so the transform is a convolution between two products with
  /// a chirp.
  Value byConvolution(Value x, const Transform &transform) {
    auto chirp = [&](const Expr &count, const Expr &position, int64_t sign) {
      return roots({1, 2, count}, sign * position * position, 2 * transform.length);
    };
    Expr position = Expr::variable(Length);
    Expr least = 2 * transform.length - 2;
    std::optional<Expr> passes;
    Expr cycle;
    if (std::optional<int64_t> known = least.asConstant()) {
      auto power = static_cast<int64_t>(llvm::PowerOf2Ceil(std::max<int64_t>(*known, 2)));
      cycle = power / 4 * 3 >= std::max<int64_t>(*known, 2) ? power / 4 * 3 : power;
    } else {
      std::tie(cycle, passes) = readPowerOfTwo(least);
    }
    Value filter = chirp(cycle, min(position, cycle - position), -transform.sign);
    Value forward = chirp(transform.length, position, transform.sign);
    Value signal = padded(multiply(x, b.slice(forward, Length, 0, sizesOf(x)[Length])), cycle);
    Value y = passes ? convolveByButterflies(signal, filter, *passes, transform.kept)
                     : convolve(signal, filter, transform.kept);
    Value last = b.slice(forward, Length, 0, transform.kept);
    last = b.divide(last, b.convert(b.iota(sizesOf(last), cycle), element));
    return multiply(y, last, transform.parts);
  }

  /// The first `kept` elements of a cyclic convolution, times its length.
  Value convolve(Value signal, Value filter, const Expr &kept) {
    Expr cycle = sizesOf(signal)[Length];
    Value spectrum = run(filter, {cycle, cycle});
    return run(multiply(run(signal, {cycle, cycle}), spectrum), {cycle, kept, 2, 1});
  }

  /// The first power of two from `least` and 2 on, and its logarithm. No Expr gives those.
  std::pair<Expr, Expr> readPowerOfTwo(const Expr &least) {
    Value zeros = b.make<math::CountLeadingZerosOp>(b.iota(Expr(1), max(least - 1, 1)));
    Value exponent = b.make<arith::SubIOp>(b.constantLike(zeros, 63), zeros);
    Value power = b.make<arith::ShLIOp>(b.constantLike(zeros, 1), exponent);
    Expr half = declareSymbol(b, {.name = "half_cycle", .lower = 1, .limit = least + 2});
    Expr doublings = declareSymbol(b, {.name = "doublings", .upper = 62});
    ReadSizesOp::create(b, b.getStrArrayAttr({*half.asSymbol(), *doublings.asSymbol()}),
                        b.concat(0, {power, exponent}));
    return {2 * half, doublings + 1};
  }

  /// As `convolve`, by Pease's butterflies, which read and write the same places in every pass.
  /// They leave a spectrum in bit-reversed order, which does not matter to a product.
  Value convolveByButterflies(Value signal, Value filter, const Expr &passes, const Expr &kept) {
    Exprs sizes = sizesOf(signal);
    Exprs at = identityIndex(4);
    Expr half = floorDiv(sizes[Length], 2);
    Value table = roots({2, half}, -at[1], sizes[Length]);
    auto twiddles = [&](const Expr &pass) {
      Value shift = b.iota({2, half}, pass);
      Value high = b.make<arith::ShRUIOp>(b.iota({2, half}, at[1]), shift);
      return b.gather(table, {b.iota({2, half}, at[0]), b.make<arith::ShLIOp>(high, shift)},
                      /*wrap=*/false);
    };
    auto split = [&](const Expr &pass, ValueRange carried) {
      Value low = b.slice(carried.front(), Length, 0, half);
      Value high = b.slice(carried.front(), Length, half, half);
      Exprs column = sizesOf(low);
      column.push_back(1);
      Value even = b.reshape(b.add(low, high), column);
      Value odd = b.reshape(multiply(b.subtract(low, high), twiddles(pass)), column);
      return SmallVector<Value>{b.reshape(b.concat(3, {even, odd}), sizesOf(carried.front()))};
    };
    auto merge = [&](const Expr &step, ValueRange carried) {
      Value inverse = b.multiply(twiddles(passes - 1 - step), plusOrMinus({2, half}, 0));
      Value even = b.slice(carried.front(), Length, 0, half, 2);
      Value odd = multiply(b.slice(carried.front(), Length, 1, half, 2), inverse);
      // A concat would put these loads under a condition, and so make them gathers.
      Exprs halves = {sizes[Rows], 2, 2, half};
      auto inBoth = [&](Value x) { return b.view(x, halves, {at[0], at[1], at[3]}); };
      Value next = b.make<math::FmaOp>(inBoth(odd), plusOrMinus(halves, 2), inBoth(even));
      return SmallVector<Value>{b.reshape(next, sizes)};
    };
    Value spectra = createLoop(b, passes, b.concat(Rows, {filter, signal}), split).getResult(0);
    Value product = multiply(b.slice(spectra, Rows, 1, sizes[Rows]), b.slice(spectra, Rows, 0, 1));
    return b.slice(createLoop(b, passes, product, merge).getResult(0), Length, 0, kept);
  }

  Expansion &b;
  Type element;
};

} // namespace

Value cosineOfTurns(Expansion &b, ArrayRef<Expr> sizes, const Expr &turns, const Expr &period,
                    const Expr &quarters) {
  // In these units a right angle is `period`. The cosine is the sine of an angle within one.
  Value angle = b.iota(sizes, mod(4 * turns + quarters * period, 4 * period) - 2 * period);
  Value right = b.iota(sizes, period);
  Value within = b.make<arith::SubIOp>(b.make<math::AbsIOp>(angle), right);
  Value share = b.divide(b.convert(within, b.getF64Type()), b.convert(right, b.getF64Type()));
  return b.make<math::SinOp>(b.multiply(share, std::numbers::pi / 2));
}

Value fourierTransform(Expansion &b, Value x, const Transform &transform) {
  return Transformer(b, elementTypeOf(x)).run(x, transform);
}

} // namespace fusec::composites
