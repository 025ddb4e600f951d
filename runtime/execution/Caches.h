// The memory behind a plan's ties. A tied output is the start of a *cache*, a buffer with room to
// spare. When it comes back as the tied input, and no longer output of that cache is alive, the
// call appends to it. Any other input is first copied to a new cache.
//
// Caches belong to the process, and not to a program: callers hand back mere addresses, and a
// prompt may be read by another compilation than the steps after it.
#pragma once

#include "runtime/plan/Plan.h"

#include <span>
#include <vector>

namespace fusec {

/// One call's right to write to its caches. No two calls get the same cache at once.
class CacheLease {
public:
  /// `sizes` are those that `matchInputs` gives for these inputs. Throws Error.
  CacheLease(const Plan &plan, std::span<const Tensor> inputs, std::span<const int64_t> sizes);

  /// The inputs, of which each tied one lies in a cache. Its `owner` is meant for the output.
  std::span<const Tensor> inputs() const { return placed; }
  /// Whether they have other strides than the given ones, so that the sizes must be matched again.
  bool hasMoved() const { return moved; }

private:
  struct EndLease {
    void operator()(void *cache) const;
  };

  std::vector<Tensor> placed;
  bool moved = false;
  /// After `placed`, which keeps the caches alive.
  std::vector<std::unique_ptr<void, EndLease>> leases;
};

/// A row-major tensor of `capacity` along `axis`, which starts with `tensor` and goes on with
/// zeros.
Tensor copyWithRoom(const Tensor &tensor, size_t axis, int64_t capacity);

} // namespace fusec
