#include "compiler/backends/cuda/Group.h"

using namespace mlir;

namespace fusec::gpu {

using Shuffle = ThreadBuilder::Shuffle;

Group::Group(ThreadBuilder &builder, const RowLayout &layout)
    : builder(builder), size(layout.group), stride(layout.memberStride),
      inWarp(std::min(size, kWarp / stride)), thread(builder.threadId()),
      groupNumber(stride == 1 ? quotient(thread, size) : remainder(thread, stride)),
      memberNumber(remainder(quotient(thread, stride), size)) {}

Value Group::remainder(Value value, unsigned divisor) const {
  return builder.make<LLVM::URemOp>(value, builder.index(divisor));
}

Value Group::quotient(Value value, unsigned divisor) const {
  return builder.make<LLVM::UDivOp>(value, builder.index(divisor));
}

Values Group::gatherWarps(Value value, Value speaks) const {
  unsigned lanes = CodeBuilder::lanesOf(value);
  unsigned warps = size / inWarp;
  Type type = elementTypeOf(value);
  auto slotOf = [&](Value warp) {
    Value slot = builder.add(builder.mul(warp, builder.index(stride)), remainder(thread, stride));
    return builder.address(builder.sharedMemory(), type, builder.mul(slot, builder.index(lanes)));
  };
  Value warp = quotient(thread, kWarp);
  builder.when(speaks, [&] { builder.write(value, slotOf(warp)); });
  builder.barrier();
  Value first = builder.sub(warp, remainder(warp, warps));
  Values parts = llvm::map_to_vector(llvm::seq(warps), [&](unsigned other) {
    return builder.read(slotOf(builder.add(first, builder.index(other))), type, lanes);
  });
  // The next exchange uses the same slots.
  builder.barrier();
  return parts;
}

Value Group::reduce(Combiner combiner, Value value) const {
  for (unsigned distance = inWarp / 2; distance > 0; distance /= 2)
    value = builder.combine(
        combiner, value, builder.exchange(Shuffle::Xor, value, builder.index(distance * stride)));
  if (inWarp == size)
    return value;
  Values parts = gatherWarps(value, builder.equal(remainder(member(), inWarp), builder.index(0)));
  for (; parts.size() > 1; parts.resize(parts.size() / 2))
    for (size_t i = 0; i < parts.size() / 2; ++i)
      parts[i] = builder.combine(combiner, parts[2 * i], parts[2 * i + 1]);
  // This moves nothing. Without it LLVM combines the parts at their first use, and those of several
  // reductions then wait in registers together.
  return builder.exchange(Shuffle::Xor, parts.front(), builder.index(0));
}

Group::Scan Group::scan(Combiner combiner, Value value) const {
  if (size == 1)
    return {value, value};
  Value place = remainder(member(), inWarp);
  // Each round doubles the number of terms that a member has seen.
  for (unsigned distance = 1; distance < inWarp; distance *= 2) {
    Value earlier = builder.exchange(Shuffle::Up, value, builder.index(distance));
    value = builder.select(builder.less(place, builder.index(distance)), value,
                           builder.combine(combiner, earlier, value));
  }
  Value last = builder.index(inWarp - 1);
  if (inWarp == size)
    return {value, builder.exchange(Shuffle::Index, value,
                                    builder.make<LLVM::OrOp>(remainder(thread, kWarp), last))};
  Values parts = gatherWarps(value, builder.equal(place, last));
  Scan result{value, parts.front()};
  for (size_t warp = 1; warp < parts.size(); ++warp) {
    result.upToHere =
        builder.select(builder.equal(quotient(member(), kWarp), builder.index(warp)),
                       builder.combine(combiner, result.total, value), result.upToHere);
    result.total = builder.combine(combiner, result.total, parts[warp]);
  }
  return result;
}

} // namespace fusec::gpu
