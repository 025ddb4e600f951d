#include "runtime/Faults.h"

#include "runtime/Error.h"

namespace fusec {

void reportFault(const Fault &fault, int64_t value, std::span<const int64_t> sizes) {
  if (fault.kind == Fault::Kind::DivisionByZero)
    fail("{}: integer division by zero; check the inputs that the divisor comes from", fault.where);
  fail("{}: index {} is out of range for an axis of size {}; check the inputs that the indices "
       "come from",
       fault.where, value, sizes[fault.limit]);
}

} // namespace fusec
