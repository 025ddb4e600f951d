#pragma once

namespace fusec {

/// The rates by which fusion compares kernels. Only their ratios matter.
struct CostModel {
  double launchCycles;
  double bytesPerCycle;
  /// In units of `Node::cost`.
  double additionsPerCycle;
  /// A matmul evaluates an operand again for each block of this many rows or columns of the other.
  double matmulBlock;
  /// How much slower a merged kernel may seem. An estimate adds arithmetic to memory time, where
  /// the hardware overlaps them. So a few cheap ops, such as those of a mask, are better computed
  /// again than given a kernel and a buffer.
  double tolerance;
  /// Whether a matmul evaluates an element only once for all the sliding windows that hold it.
  bool slidesWindows = false;

  /// One launch that moves so many bytes to and from memory, and does so much arithmetic.
  double cycles(double bytes, double additions) const {
    return launchCycles + bytes / bytesPerCycle + additions / additionsPerCycle;
  }
};

/// The rates of one core of a CPU.
constexpr CostModel kGenericCosts = {.launchCycles = 1000,
                                     .bytesPerCycle = 8,
                                     .additionsPerCycle = 16,
                                     .matmulBlock = 192,
                                     .tolerance = 1.12};

constexpr CostModel kCpuCosts = [] {
  CostModel costs = kGenericCosts;
  costs.slidesWindows = true;
  return costs;
}();

} // namespace fusec
