#include "runtime/plan/Faults.h"

#include "runtime/support/Error.h"

#include <cstring>

namespace fusec {

void reportFault(const Fault &fault, int64_t value, std::span<const int64_t> sizes) {
  if (fault.kind == Fault::Kind::DivisionByZero)
    fail<DivisionByZero>(
        "{}: integer division by zero; check the inputs that the divisor comes from", fault.where);
  fail<IndexOutOfRange>(
      "{}: index {} is out of range for an axis of size {}; check the inputs that the indices "
      "come from",
      fault.where, value, sizes[fault.limit]);
}

void reportStatus(const Launch &launch, int32_t status, const std::byte *scratch,
                  std::span<const int64_t> sizes) {
  if (status < 0 || std::cmp_greater(status, launch.faults.size()))
    fail(
        "the plan is malformed: kernel '{}' gives the unknown status {} for these sizes; this is a "
        "bug in fusec, please report it",
        launch.name, status);
  int64_t value = 0;
  std::memcpy(&value, scratch, sizeof(value));
  reportFault(launch.faults[status - 1], value, sizes);
}

} // namespace fusec
