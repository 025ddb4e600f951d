// The first operand of a 1-D convolution's matmul has a window in each row, and the windows
// overlap. With 3 taps of C channels, and `f` for any prologue, padding included:
//
//   Windows:  d1 < n, d3 < 3*C      f(x[(d1 + d3 floordiv C)*C + d3 mod C])
//   Signal:   d1 < n + 2, d3 < C    f(x[d1*C + d3])
//
// A back end that packs the signal in place of the windows evaluates `f` a third as often.
#pragma once

#include "passes/stages/Stages.h"

namespace fusec {

/// Row `w`, at depth `t * channels + c`, holds channel `c` of point `w * stride + t * dilation`.
/// The stride or the dilation is 1.
struct SlidingWindow {
  int64_t channels;
  int64_t taps;
  int64_t stride;
  int64_t dilation;

  /// So many windows leave no point between them unread, whatever the dilation.
  static constexpr int64_t kLeastRows = 32;

  /// The points that so many rows cover.
  Expr pointsOf(const Expr &rows) const { return (rows - 1) * stride + (taps - 1) * dilation + 1; }
};

/// For a matmul of f32 or f64, whose domain need not be normalised. Its rows are those along the
/// last axis that only the first operand varies along.
std::optional<SlidingWindow> findSlidingWindow(const StagedKernel &kernel);

/// A normalised matmul has the places of a whole batch of signals along M. In the result, M has
/// those of one signal, and the batch axis has the signals.
StagedKernel separateSignals(StagedKernel kernel);

/// For the result of `separateSignals`: a kernel whose first operand has a point of the signal in
/// each row, and its channels along K. Its other nodes mean nothing.
StagedKernel signalOf(StagedKernel kernel, const SlidingWindow &window);

} // namespace fusec
