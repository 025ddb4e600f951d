#include "compiler/interpreter/Sort.h"

#include "compiler/interpreter/Ops.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace fusec::reference {
namespace {

constexpr long double kLast = std::numeric_limits<long double>::infinity();

/// An element on a line that holds every integer, and has NaN beyond the infinities.
struct Entry {
  long double value;
  long double lower;
  long double upper;
  int64_t position = 0;
  bool known = true;

  void negate() {
    value = -value;
    upper = -std::exchange(lower, -upper);
  }
};

long double placeOf(double x) {
  constexpr long double kLargest = std::numeric_limits<long double>::max();
  return std::isnan(x) ? kLast : std::clamp<long double>(x, -kLargest, kLargest);
}

Entry entryAt(const Bounded &input, int64_t offset, bool isUnsigned) {
  if (isFloat(input.type())) {
    Real x = input.real(offset);
    return {placeOf(x.value), placeOf(x.lower), x.isKnown() ? placeOf(x.upper) : kLast};
  }
  Integer x = input.integer(offset);
  long double value = x.value;
  if (isUnsigned)
    value = zeroExtend(x.value, bitWidth(input.type()));
  return x.known ? Entry{value, value, value} : Entry{value, -kLast, kLast};
}

/// Marks each entry that one before it may reach. Exact ones that tie have their order.
void markOvertaken(std::vector<Entry> &row) {
  std::optional<long double> reach;
  std::optional<long double> inexactReach;
  for (Entry &entry : row) {
    bool isExact = entry.lower == entry.upper;
    entry.known &= (isExact ? inexactReach : reach) < entry.lower;
    reach = std::max(reach, {entry.upper});
    if (!isExact)
      inexactReach = std::max(inexactReach, {entry.upper});
  }
}

void mirror(std::vector<Entry> &row) {
  std::ranges::reverse(row);
  std::ranges::for_each(row, &Entry::negate);
}

} // namespace

Bounded sort(SortOp op, const Bounded &input, const Sizes &sizes) {
  size_t axis = op.getAxis();
  int64_t length = input.sizes()[axis];
  int64_t count = sizes[axis];
  if (count > length)
    fail("cannot take {} of {} elements", count, length);
  Bounded result(DType::I64, sizes);
  if (result.count() == 0)
    return result;
  int64_t stride = llvm::product_of(llvm::drop_begin(sizes, axis + 1));
  std::vector<Entry> row(length);
  for (int64_t number = 0; number < result.count() / count; ++number) {
    auto offsetOf = [&](int64_t position, int64_t size) {
      return (((number / stride * size) + position) * stride) + (number % stride);
    };
    for (int64_t position = 0; position < length; ++position) {
      row[position] = entryAt(input, offsetOf(position, length), op.getIsUnsigned());
      row[position].position = position;
      if (op.getDescending())
        row[position].negate();
    }
    std::ranges::sort(row, {}, [](const Entry &e) { return std::pair(e.value, e.position); });
    for (int side = 0; side < 2; ++side) {
      markOvertaken(row);
      mirror(row);
    }
    for (int64_t rank = 0; rank < count; ++rank)
      result.set(offsetOf(rank, count), Integer{row[rank].position, row[rank].known});
  }
  return result;
}

} // namespace fusec::reference
