#include "passes/composites/Winograd.h"

#include <array>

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

} // namespace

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
