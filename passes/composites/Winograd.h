// Convolutions with fewer multiplications. Winograd's F(2, 3) takes 4 for two results of 3 taps,
// where the plain way has 6. For inputs d and weights g:
//
//   v = (d0 - d2,  d1 + d2,             d2 - d1,             d3 - d1)
//   u = (g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2)
//   m = u v, summed over the channels by a matmul
//   y = (m1 + m2 + m0,  m1 - m2 + m3)
//
// F(2, 2) takes 3 in place of 4:
//
//   v = (d0 - d1,  d1,  d2 - d1)     u = (g0,  g0 + g1,  g1)     y = (m1 + m0,  m1 + m2)
//
// Two of these nest. A 3 x 3 window has F(2, 3) along each axis. Along one axis, the outer one
// takes pairs of taps and gives pairs of results, and a longer window is cut into pieces that the
// matmul sums too.
//
// Unlike with larger transforms, a result reads only its own window. But it reads each element of
// that with the error of the largest weight, and an infinity meets its own negative. So some
// windows must be summed the plain way.
#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

class Winograd {
public:
  /// The transforms that pay for weights of these sizes, if any. `places` has the result's sizes
  /// but the last. The strides are 1.
  static std::optional<Winograd> choose(llvm::ArrayRef<Expr> weightSizes,
                                        llvm::ArrayRef<int64_t> dilations,
                                        llvm::ArrayRef<Expr> places, const Ranges &ranges);

  /// Along each axis, the input must be padded for a multiple of so many places.
  int64_t tile() const { return (rank == 1 && innerTaps > 1 ? 4 : 2) * dilation; }
  /// `x` is f32 [batch, places..., channels]. `places` has the result's sizes but the last.
  mlir::Value convolve(Expansion &b, mlir::Value x, mlir::Value weights,
                       llvm::ArrayRef<Expr> places) const;

private:
  Winograd(size_t rank, int64_t outerTaps, int64_t innerTaps, int64_t dilation)
      : rank(rank), outerTaps(outerTaps), innerTaps(innerTaps), dilation(dilation) {}

  mlir::Value transformWeights(Expansion &b, mlir::Value weights) const;
  /// How many pieces a window along one axis has.
  int64_t piecesOf(int64_t window) const {
    return llvm::divideCeilSigned(window, outerTaps * innerTaps);
  }

  size_t rank;
  /// The taps of each transform. With 1 there is none.
  int64_t outerTaps;
  int64_t innerTaps;
  int64_t dilation;
};

/// The greatest magnitude among each pixel's channels, as an image of one channel.
mlir::Value peakOfPixels(Expansion &b, mlir::Value x);

/// True at the places whose results Winograd may spoil. `peaks` is padded as the input is.
mlir::Value findOutlierWindows(Expansion &b, mlir::Value peaks, mlir::Value weights,
                               llvm::ArrayRef<Expr> places, llvm::ArrayRef<int64_t> dilations);

} // namespace fusec::composites
