// A 3 x 3 convolution by Winograd's F(2 x 2, 3 x 3), with 16 multiplications for four results where
// the plain way has 36. Along one axis, for inputs d and weights g:
//
//   v = (d0 - d2,  d1 + d2,             d2 - d1,             d3 - d1)
//   u = (g0,       (g0 + g1 + g2) / 2,  (g0 - g1 + g2) / 2,  g2)
//   m = u v, summed over the channels by a matmul
//   y = (m1 + m2 + m0,  m1 - m2 + m3)
//
// A result reads only its own window, but each element of that with the error of the largest
// weight, and an infinity meets its own negative. So some windows must be summed the plain way.
#pragma once

#include "passes/composites/Expansion.h"

namespace fusec::composites {

/// `x` is f32 [batch, height, width, channels], padded so that both sizes are even. `places` has
/// the first three sizes of the result, which may leave out the last row and column.
mlir::Value convolveByWinograd(Expansion &b, mlir::Value x, mlir::Value weights,
                               llvm::ArrayRef<Expr> places);

/// The greatest magnitude among each pixel's channels, as an image of one channel.
mlir::Value peakOfPixels(Expansion &b, mlir::Value x);

/// True at the places whose results Winograd may spoil. `peaks` is padded as the input is.
mlir::Value findOutlierWindows(Expansion &b, mlir::Value peaks, mlir::Value weights,
                               llvm::ArrayRef<Expr> places);

} // namespace fusec::composites
