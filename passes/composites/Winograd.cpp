#include "passes/composites/Winograd.h"

#include <array>
#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

Value table(Expansion &b, ArrayRef<Expr> sizes, ArrayRef<float> values) {
  return b.make<arith::ConstantOp>(
      DenseElementsAttr::get(tensorType(sizes, b.getF32Type()), values));
}

/// [4, 4, channels, outputs].
Value transformWeights(Expansion &b, Value weights) {
  constexpr std::array<std::array<float, 3>, 4> kFactors = {
      {{1, 0, 0}, {0.5, 0.5, 0.5}, {0.5, -0.5, 0.5}, {0, 0, 1}}};
  SmallVector<float> products;
  for (const auto &down : kFactors)
    for (const auto &across : kFactors)
      for (float first : down)
        for (float second : across)
          products.push_back(first * second);
  return b.contract("xyij,mcij->xycm", table(b, {4, 4, 3, 3}, products), weights);
}

/// The transforms add up to 16 terms, and the matmul multiplies two such sums.
constexpr double kMostMagnitude = 0x1p48;

/// False for NaN.
Value atMost(Expansion &b, Expansion::Float low, Expansion::Float high) {
  return b.binary<arith::CmpFOp>(low, high, arith::CmpFPredicate::OLE);
}

/// Of rank 0. A trained layer's largest weight is tens or hundreds of times its mean.
Value hasEvenWeights(Expansion &b, Value magnitudes, Value peak) {
  constexpr double kMostRatio = 4096;
  Value total = b.reduce(Combiner::Sum, magnitudes, {0, 1, 2, 3});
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
  return b.view(bitcast(b.reduce(Combiner::Max, bits, 3), b.getF32Type()), sizes, identityIndex(3));
}

Value findOutlierWindows(Expansion &b, Value peaks, Value weights, ArrayRef<Expr> places) {
  constexpr double kMostRatio = 64;
  // The ratios miss an outlier that lies among its like. This bounds the error that it can spread.
  constexpr double kMostProduct = 0x1p13;
  Exprs at = identityIndex(5);
  Value pixels = b.view(peaks, {places[0], places[1], places[2], 3, 3},
                        {at[0], at[1] + at[3], at[2] + at[4], 0});
  auto overWindow = [&](Combiner combiner, Value terms) {
    return b.reduce(combiner, terms, {3, 4});
  };
  Value peak = overWindow(Combiner::Max, pixels);
  // Padding is zero, also where a model does its own, so a zero makes no neighbour an outlier
  // unless that stands alone.
  Value least =
      overWindow(Combiner::Min,
                 b.select(b.equal(pixels, 0.0), std::numeric_limits<double>::infinity(), pixels));
  Value others = b.subtract(overWindow(Combiner::Sum, pixels), peak);
  Value magnitudes = b.make<math::AbsFOp>(weights);
  Value peakWeight = b.reduce(Combiner::Max, magnitudes, {0, 1, 2, 3});
  Value mostPeak = b.minimum(b.divide(kMostProduct, peakWeight), kMostMagnitude);
  Value limit =
      b.minimum(b.multiply(b.minimum(least, others), kMostRatio), b.broadcast(mostPeak, places));
  Value isEven = b.make<arith::AndIOp>(
      atMost(b, peak, limit), b.broadcast(hasEvenWeights(b, magnitudes, peakWeight), places));
  return b.make<arith::XOrIOp>(isEven, b.constant(b.getBoolAttr(true), places));
}

Value convolveByWinograd(Expansion &b, Value x, Value weights, ArrayRef<Expr> places) {
  // [4, 4, batch, tiles down, tiles across, channels].
  Exprs sizes = {4, 4, places[0], ceilDiv(places[1], 2), ceilDiv(places[2], 2), sizesOf(x)[3]};
  Exprs at = identityIndex(6);
  Value inputSigns = table(b, {4}, {-1, 1, -1, -1});
  auto transformInput = [&](unsigned axis, auto term) {
    Value first = term(at[axis]);
    Value second = term(2 - floorDiv(at[axis], 2));
    return b.make<math::FmaOp>(second, b.view(inputSigns, sizes, at[axis]), first);
  };
  Value v = transformInput(0, [&](const Expr &down) {
    return transformInput(1, [&](const Expr &across) {
      return b.view(x, sizes, {at[2], 2 * at[3] + down, 2 * at[4] + across, at[5]});
    });
  });
  Value m = b.contract("xynhwc,xycm->xynhwm", v, transformWeights(b, weights));

  sizes = {places[0], places[1], places[2], sizesOf(m).back()};
  Value outputSigns = table(b, {2}, {1, -1});
  auto transformOutput = [&](unsigned axis, auto term) {
    Expr side = mod(at[axis], 2);
    Value first = term(1);
    Value second = term(2);
    Value middle = b.make<math::FmaOp>(second, b.view(outputSigns, sizes, side), first);
    return b.add(middle, term(3 * side));
  };
  return transformOutput(1, [&](const Expr &down) {
    return transformOutput(2, [&](const Expr &across) {
      return b.view(m, sizes, {down, across, at[0], floorDiv(at[1], 2), floorDiv(at[2], 2), at[3]});
    });
  });
}

} // namespace fusec::composites
