#include "passes/composites/Winograd.h"

#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

Value table(Expansion &b, ArrayRef<Expr> sizes, ArrayRef<float> values) {
  return b.make<arith::ConstantOp>(
      DenseElementsAttr::get(tensorType(sizes, b.getF32Type()), values));
}

/// F(2, taps), or with one tap no transform at all. A `Term` gives an input or a product by its
/// number.
class Transform {
public:
  using Term = function_ref<Value(const Expr &)>;

  explicit Transform(int64_t taps) : taps(taps) {}

  int64_t products() const { return taps == 1 ? 1 : taps + 1; }
  int64_t results() const { return taps == 1 ? 1 : 2; }

  float factor(int64_t product, int64_t tap) const {
    if (product == 0 || product == taps)
      return tap == std::min(product, taps - 1) ? 1 : 0;
    if (taps == 2)
      return 1;
    return product == 2 && tap == 1 ? -0.5 : 0.5;
  }

  Value input(Expansion &b, const Expr &product, Term term) const {
    Value first = term(product);
    if (taps == 1)
      return first;
    // The zero meets the very element that it is added to, so it spreads nothing.
    Value signs = taps == 2 ? table(b, {3}, {-1, 0, -1}) : table(b, {4}, {-1, 1, -1, -1});
    Value second = term(taps == 2 ? 1 : 2 - floorDiv(product, 2));
    return b.make<math::FmaOp>(second, b.view(signs, sizesOf(first), product), first);
  }

  Value output(Expansion &b, const Expr &result, Term term) const {
    if (taps == 1)
      return term(0);
    Value middle = term(1);
    if (taps == 3) {
      Value second = term(2);
      middle = b.make<math::FmaOp>(second, b.view(table(b, {2}, {1, -1}), sizesOf(middle), result),
                                   middle);
    }
    return b.add(middle, term(taps * result));
  }

private:
  int64_t taps;
};

Axes allAxesOf(Value tensor) { return llvm::to_vector<4>(llvm::seq(std::ssize(sizesOf(tensor)))); }

/// The transforms add up to 16 terms, and the matmul multiplies two such sums.
constexpr double kMostMagnitude = 0x1p48;

/// False for NaN.
Value atMost(Expansion &b, Expansion::Float low, Expansion::Float high) {
  return b.binary<arith::CmpFOp>(low, high, arith::CmpFPredicate::OLE);
}

/// Of rank 0. A trained layer's largest weight is tens or hundreds of times its mean.
Value hasEvenWeights(Expansion &b, Value magnitudes, Value peak) {
  constexpr double kMostRatio = 4096;
  Value total = b.reduce(Combiner::Sum, magnitudes, allAxesOf(magnitudes));
  Value count = b.convert(b.iota({}, product(sizesOf(magnitudes))), b.getF32Type());
  return b.make<arith::AndIOp>(atMost(b, b.multiply(peak, count), b.multiply(total, kMostRatio)),
                               atMost(b, peak, kMostMagnitude));
}

} // namespace

Value peakOfPixels(Expansion &b, Value x) {
  auto bitcast = [&](Value from, Type element) {
    return b.make<arith::BitcastOp>(cast<ShapedType>(from.getType()).clone(element), from);
  };
  // The bits order as the magnitudes do, with NaN last, and their maximum takes one instruction.
  Value bits = bitcast(b.make<math::AbsFOp>(x), b.getI32Type());
  Exprs sizes = sizesOf(x);
  sizes.back() = 1;
  return b.view(bitcast(b.reduce(Combiner::Max, bits, std::ssize(sizes) - 1), b.getF32Type()),
                sizes, identityIndex(sizes.size() - 1));
}

Value findOutlierWindows(Expansion &b, Value peaks, Value weights, ArrayRef<Expr> places,
                         ArrayRef<int64_t> dilations) {
  constexpr double kMostRatio = 64;
  // The ratios miss an outlier that lies among its like. This bounds the error that it can spread.
  constexpr double kMostProduct = 0x1p13;
  Exprs sizes(places);
  Exprs index = identityIndex(places.size());
  for (auto [axis, dilation] : llvm::enumerate(dilations)) {
    index[1 + axis] = index[1 + axis] + Expr::variable(sizes.size()) * dilation;
    sizes.push_back(sizesOf(weights)[2 + axis]);
  }
  index.emplace_back(0);
  Value pixels = b.view(peaks, sizes, index);
  auto overWindow = [&](Combiner combiner, Value terms) {
    return b.reduce(combiner, terms, ArrayRef<int64_t>(allAxesOf(terms)).drop_front(places.size()));
  };
  Value peak = overWindow(Combiner::Max, pixels);
  // Padding is zero, also where a model does its own, so a zero makes no neighbour an outlier
  // unless that stands alone.
  Value least =
      overWindow(Combiner::Min,
                 b.select(b.equal(pixels, 0.0), std::numeric_limits<double>::infinity(), pixels));
  Value others = b.subtract(overWindow(Combiner::Sum, pixels), peak);
  Value magnitudes = b.make<math::AbsFOp>(weights);
  Value peakWeight = b.reduce(Combiner::Max, magnitudes, allAxesOf(magnitudes));
  Value mostPeak = b.minimum(b.divide(kMostProduct, peakWeight), kMostMagnitude);
  Value limit =
      b.minimum(b.multiply(b.minimum(least, others), kMostRatio), b.broadcast(mostPeak, places));
  Value isEven = b.make<arith::AndIOp>(
      atMost(b, peak, limit), b.broadcast(hasEvenWeights(b, magnitudes, peakWeight), places));
  return b.make<arith::XOrIOp>(isEven, b.constant(b.getBoolAttr(true), places));
}

std::optional<Winograd> Winograd::choose(ArrayRef<Expr> weightSizes, ArrayRef<int64_t> dilations,
                                         ArrayRef<Expr> places, const Ranges &ranges) {
  constexpr double kLeastPlaces = 128;
  constexpr double kLeastChannels = 32;
  double channels = std::min(ranges.typical(weightSizes[0]), ranges.typical(weightSizes[1]));
  // A symbolic batch is often 1, and the transformed weights take more memory.
  double count =
      ranges.typical(places.front().asConstant().value_or(1) * product(places.drop_front()));
  if (channels < kLeastChannels || count < kLeastPlaces)
    return std::nullopt;
  if (weightSizes.drop_front(2).equals({3, 3}) && dilations.equals({1, 1}))
    return Winograd(2, 3, 3, 1);
  constexpr int64_t kLanes = 16;
  constexpr int64_t kLongestWindow = 64;
  int64_t window = weightSizes.back().asConstant().value_or(0);
  if (dilations.size() != 1 || window > kLongestWindow)
    return std::nullopt;
  // Times are for one result, in multiplications. Each product passes through memory, and so do the
  // input and the result a few more times.
  constexpr double kPerProduct = 32;
  constexpr double kPerResult = 64;
  constexpr double kWorthwhile = 0.85;
  double least = kWorthwhile * static_cast<double>(window) * channels;
  std::optional<Winograd> best;
  for (auto [outer, inner] : {std::pair(3, 1), {2, 2}, {3, 2}}) {
    Winograd each(1, outer, inner, dilations.front());
    double products =
        static_cast<double>(Transform(outer).products() * Transform(inner).products()) /
        static_cast<double>(2 * Transform(inner).results());
    // A tile is computed whole, and a large dilation makes it longer than the signal.
    products *=
        ranges.typical(ceilDiv(places[1], each.tile()) * each.tile()) / ranges.typical(places[1]);
    double time = products * (static_cast<double>(each.piecesOf(window)) * channels + kPerProduct) +
                  kPerResult;
    // Pieces must start at whole vectors. Nested transforms have the most weights to read.
    bool fits = outer * inner == window ||
                (outer * inner < window && exactQuotient(weightSizes[1], kLanes));
    if (fits && count >= kLeastPlaces * inner && time < least) {
      least = time;
      best = each;
    }
  }
  return best;
}

/// [outer products, inner products, pieces * channels, outputs]. The last piece ends with the
/// window, so that it reads nothing beyond. The taps that it shares with the one before are zeros.
Value Winograd::transformWeights(Expansion &b, Value weights) const {
  Transform outer(outerTaps);
  Transform inner(innerTaps);
  Exprs sizes = sizesOf(weights);
  int64_t window = product(ArrayRef(sizes).drop_front(2)).constantTerm();
  int64_t length = outerTaps * innerTaps;
  int64_t pieces = piecesOf(window);
  SmallVector<float> factors;
  for (int64_t x = 0; x < outer.products(); ++x) {
    for (int64_t y = 0; y < inner.products(); ++y) {
      for (int64_t piece = 0; piece < pieces; ++piece) {
        for (int64_t tap = 0; tap < window; ++tap) {
          int64_t own = tap - std::min(piece * length, window - length);
          factors.push_back(tap / length == piece ? outer.factor(x, own / innerTaps) *
                                                        inner.factor(y, own % innerTaps)
                                                  : 0);
        }
      }
    }
  }
  Value sums = b.contract("xypt,mct->xypcm",
                          table(b, {outer.products(), inner.products(), pieces, window}, factors),
                          b.reshape(weights, {sizes[0], sizes[1], window}));
  return b.reshape(sums, {outer.products(), inner.products(), pieces * sizes[1], sizes[0]});
}

Value Winograd::convolve(Expansion &b, Value x, Value weights, ArrayRef<Expr> places) const {
  Transform outer(outerTaps);
  Transform inner(innerTaps);
  Expr channels = sizesOf(x).back();
  int64_t window = product(ArrayRef<Expr>(sizesOf(weights)).drop_front(2)).constantTerm();
  int64_t length = outerTaps * innerTaps;
  // Along one axis, a tile's results are `dilation` apart, and so many tiles are interleaved.
  Exprs sizes = {outer.products(),
                 inner.products(),
                 places[0],
                 ceilDiv(places[1], tile()),
                 rank == 1 ? dilation : ceilDiv(places[2], tile()),
                 piecesOf(window) * channels};
  Exprs at = identityIndex(6);
  Expr start = min(floorDiv(at[5], channels) * length, window - length);
  Value v = outer.input(b, at[0], [&](const Expr &i) {
    return inner.input(b, at[1], [&](const Expr &j) {
      if (rank == 2)
        return b.view(x, sizes, {at[2], 2 * at[3] + i, 2 * at[4] + j, at[5]});
      Expr place = at[3] * tile() + at[4] + (start + i * innerTaps + j) * dilation;
      return b.view(x, sizes, {at[2], place, mod(at[5], channels)});
    });
  });
  Value m = b.contract("xynhwc,xycm->xynhwm", v, transformWeights(b, weights));

  sizes.assign(places.begin(), places.end());
  sizes.push_back(sizesOf(m).back());
  // The place's tile, and where it lies in that.
  Expr down = floorDiv(at[1], tile());
  Expr across = rank == 1 ? mod(at[1], dilation) : floorDiv(at[2], 2);
  Expr first = mod(floorDiv(at[1], tile() / 2), 2);
  Expr second = mod(floorDiv(at[rank], dilation), 2);
  return outer.output(b, first, [&](const Expr &i) {
    return inner.output(b, second, [&](const Expr &j) {
      return b.view(m, sizes, {i, j, at[0], down, across, at[rank + 1]});
    });
  });
}

} // namespace fusec::composites
