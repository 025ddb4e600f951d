#include "runtime/execution/Walk.h"

namespace fusec {

void failGuard(const Guard &guard, const LateSizes &late, std::span<const int64_t> sizes) {
  if (sizes[guard.margin] == overflowedSize)
    late.failUnsound(guard.margin, sizes);
  if (guard.mayRetry)
    throw BrokenAssumption(guard.message);
  throw Error(late.blame(guard.message, {&guard.margin, 1}, sizes));
}

void failNegativeSize(const Plan &plan, SizeId id, int64_t value) {
  fail("{} gives the size {}, which is negative; check the inputs that it comes from",
       originOf(plan, id), value);
}

size_t bytesOfRows(const Plan &plan, const Loop &loop, const Stack &stack, int64_t rows,
                   std::span<const int64_t> sizes) {
  int64_t row = sizes[plan.buffers[stack.row].bytes];
  int64_t bytes = 0;
  if (rows > 0 && row < 0 && row != overflowedSize)
    fail("{} stacks a tensor of negative size; check the inputs that the size comes from",
         originOf(plan, loop.counter));
  if (rows > 0 && (row < 0 || __builtin_mul_overflow(rows, row, &bytes)))
    fail("{} stacks {} steps, whose size overflows 64 bits; check the inputs that the sizes come "
         "from",
         originOf(plan, loop.counter), rows);
  return bytes;
}

} // namespace fusec
