#pragma once

#include "compiler/interpreter/Numbers.h"
#include "runtime/memory/Tensor.h"

#include <cstdint>
#include <span>
#include <vector>

namespace fusec::reference {

using Sizes = std::vector<int64_t>;

/// A row-major tensor of Reals or Integers. Copies share the elements. Bounds take no memory until
/// an element needs them, so weights are read where they lie.
class Bounded {
public:
  Bounded() = default;
  /// Shares the memory of a row-major tensor and copies any other.
  explicit Bounded(const Tensor &exact);
  /// Uninitialised.
  Bounded(DType type, Sizes sizes);

  /// The same, in memory of its own.
  Bounded clone() const;

  DType type() const { return nominal.type; }
  const Sizes &sizes() const { return nominal.sizes; }
  int64_t count() const { return nominal.elementCount(); }
  bool isExact() const { return !lower.data; }
  /// The values without their bounds.
  const Tensor &values() const { return nominal; }

  Real real(int64_t position) const;
  Integer integer(int64_t position) const;
  void set(int64_t position, const Real &x);
  void set(int64_t position, Integer x);

  /// Sets the elements from `first` on to those of `source` at `positions`.
  void copyFrom(int64_t first, const Bounded &source, std::span<const int64_t> positions);
  /// Keeps the value and drops what is known of it.
  void forget(int64_t position);

private:
  void addBounds();

  Tensor nominal;
  /// For an integer, these differ if it is unknown.
  Tensor lower;
  Tensor upper;
};

/// A row-major copy in memory of its own.
Tensor copyOf(const Tensor &tensor);
/// The index of the element at a row-major position.
std::vector<int64_t> indexAt(int64_t position, const Sizes &sizes);

} // namespace fusec::reference
