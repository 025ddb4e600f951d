// A *late* size depends on one that a step assigns, so the inputs' sizes alone do not give it.
#pragma once

#include "runtime/plan/Plan.h"

#include <algorithm>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// The value of a size that has left 64 bits, and of all that are computed from it. That is an
/// error only in a block that runs.
constexpr int64_t overflowedSize = INT64_MIN;

/// For a binary kind. Returns false if it overflows.
inline bool combineSizes(SizeOp::Kind kind, int64_t a, int64_t b, int64_t &result) {
  auto roundsDown = [&] { return a % b != 0 && (a < 0) != (b < 0); };
  switch (kind) {
  case SizeOp::Kind::Add:
    return !__builtin_add_overflow(a, b, &result);
  case SizeOp::Kind::Mul:
    return !__builtin_mul_overflow(a, b, &result);
  case SizeOp::Kind::FloorDiv:
    if (b == -1) // INT64_MIN / -1 traps, and so does its remainder.
      return !__builtin_mul_overflow(a, b, &result);
    result = b == 0 ? 0 : a / b - (roundsDown() ? 1 : 0);
    return true;
  case SizeOp::Kind::Mod:
    result = b == 0 || b == -1 ? 0 : a % b + (roundsDown() ? b : 0);
    return true;
  case SizeOp::Kind::Min:
    result = std::min(a, b);
    return true;
  default:
    result = std::max(a, b);
    return true;
  }
}

/// What follows from each assigned size of a valid plan, which must outlive this. Every `values`
/// has the value of every SizeId.
class LateSizes {
public:
  explicit LateSizes(const Plan &plan);

  bool isLate(SizeId id) const { return !latest.empty() && latest[id] != none; }

  /// Also works out the sizes for which this was the last one missing.
  void assign(SizeId id, int64_t value, std::span<int64_t> values) const {
    values[id] = value;
    for (SizeId dependent : dependents[plan.sizes[id].a]) {
      const SizeOp &op = plan.sizes[dependent];
      int64_t a = values[op.a];
      int64_t b = values[op.b];
      if (a == overflowedSize || b == overflowedSize ||
          !combineSizes(op.kind, a, b, values[dependent]))
        values[dependent] = overflowedSize;
    }
  }

  /// The late ones among the sizes that decide a block's variants and memory. A size that kernels
  /// merely take as an argument decides neither.
  std::span<const SizeId> deciding(BlockId block) const { return blocks[block].late; }
  /// Whether none of the block's sizes has overflowed, and no tensor's is negative.
  bool areSound(BlockId block, std::span<const int64_t> values) const;
  /// Throws Error unless they are.
  void requireSound(BlockId block, std::span<const int64_t> values) const;
  [[noreturn]] void failUnsound(SizeId id, std::span<const int64_t> values) const;

  /// `message`, and then "(node 'shape' gives the sizes 3, 12)" for the assigned sizes behind
  /// `ids`.
  std::string blame(std::string_view message, std::span<const SizeId> ids,
                    std::span<const int64_t> values) const;

private:
  static constexpr SizeId none = UINT32_MAX;

  struct BlockSizes {
    /// Of tensors, in elements or bytes.
    std::vector<SizeId> extents;
    std::vector<SizeId> others;
    std::vector<SizeId> late;
  };
  BlockSizes collect(BlockId block) const;
  const SizeId *findUnsound(BlockId block, std::span<const int64_t> values) const;

  const Plan &plan;
  /// By SizeId, the last assigned size that it depends on. Empty in a straight plan.
  std::vector<SizeId> latest;
  /// For each of Plan::sizeOrigins, in order.
  std::vector<std::vector<SizeId>> dependents;
  std::vector<BlockSizes> blocks;
};

} // namespace fusec
