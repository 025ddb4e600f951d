#include "compiler/backends/cuda/Group.h"

using namespace mlir;

namespace fusec::gpu {

using Shuffle = ThreadBuilder::Shuffle;

Group::Group(ThreadBuilder &builder, const RowLayout &layout)
    : builder(builder), size(layout.group), stride(layout.memberStride),
      inWarp(std::min(size, kWarp / stride)), exchanged(layout.exchanged),
      thread(builder.threadId()),
      groupNumber(stride == 1 ? quotient(thread, size) : remainder(thread, stride)),
      memberNumber(remainder(quotient(thread, stride), size)) {}

Value Group::remainder(Value value, unsigned divisor) const {
  return builder.make<LLVM::URemOp>(value, builder.index(divisor));
}

Value Group::quotient(Value value, unsigned divisor) const {
  return builder.make<LLVM::UDivOp>(value, builder.index(divisor));
}

Value Group::slotOf(Value warp, Value like, int64_t byteOffset) const {
  Value slot = builder.add(builder.mul(warp, builder.index(stride)), remainder(thread, stride));
  Value start = builder.atByte(builder.sharedMemory(), builder.index(byteOffset));
  return builder.address(start, elementTypeOf(like),
                         builder.mul(slot, builder.index(CodeBuilder::lanesOf(like))));
}

Values Group::exchange(Shuffle kind, const Values &values, Value operand) const {
  return llvm::map_to_vector(values,
                             [&](Value value) { return builder.exchange(kind, value, operand); });
}

Values Group::gatherWarps(Value value, Value speaks) const {
  unsigned warps = size / inWarp;
  Value warp = quotient(thread, kWarp);
  builder.when(speaks, [&] { builder.write(value, slotOf(warp, value)); });
  builder.barrier();
  Value first = builder.sub(warp, remainder(warp, warps));
  Values parts = llvm::map_to_vector(llvm::seq(warps), [&](unsigned other) {
    return builder.read(slotOf(builder.add(first, builder.index(other)), value),
                        elementTypeOf(value), CodeBuilder::lanesOf(value));
  });
  // The next exchange uses the same slots.
  builder.barrier();
  return parts;
}

Reducer::State Group::mergeWarps(const Reducer &reducer, const Reducer::State &state,
                                 Value speaks) const {
  auto forEachSlot = [&](Value warp, function_ref<void(Value field, Value address)> action) {
    int64_t offset = 0;
    for (Value field : state) {
      action(field, slotOf(warp, field, offset));
      offset += exchanged * CodeBuilder::lanesOf(field) * exchangedBytes(elementTypeOf(field));
    }
  };
  auto stateOf = [&](Value warp) {
    Reducer::State part;
    forEachSlot(warp, [&](Value field, Value address) {
      part.push_back(builder.read(address, elementTypeOf(field), CodeBuilder::lanesOf(field)));
    });
    return part;
  };
  unsigned warps = size / inWarp;
  Value warp = quotient(thread, kWarp);
  builder.when(speaks, [&] {
    forEachSlot(warp, [&](Value field, Value address) { builder.write(field, address); });
  });
  builder.barrier();
  Value first = builder.sub(warp, remainder(warp, warps));
  Reducer::State start = stateOf(first);
  Reducer::State total =
      builder.loop(builder.index(1), builder.index(warps), builder.index(1), start,
                   [&](Value other, const Values &soFar) {
                     return reducer.merge(soFar, stateOf(builder.add(first, other)));
                   });
  builder.barrier();
  return total;
}

Reducer::State Group::reduce(const Reducer &reducer, Reducer::State state) const {
  for (unsigned distance = inWarp / 2; distance > 0; distance /= 2)
    state = reducer.merge(state, exchange(Shuffle::Xor, state, builder.index(distance * stride)));
  // Partners merged in opposite orders, which gives the same bits only for a plain reduction. The
  // others are for long rows, where one member speaks for each warp.
  assert(state.size() == 1 || inWarp < size);
  if (inWarp == size)
    return state;
  Value speaks = builder.equal(remainder(member(), inWarp), builder.index(0));
  if (state.size() > 1)
    return mergeWarps(reducer, state, speaks);
  Values parts = gatherWarps(state.front(), speaks);
  for (; parts.size() > 1; parts.resize(parts.size() / 2))
    for (size_t i = 0; i < parts.size() / 2; ++i)
      parts[i] = reducer.merge({parts[2 * i]}, {parts[2 * i + 1]}).front();
  // This moves nothing. Without it LLVM combines the parts at their first use, and those of several
  // reductions then wait in registers together.
  return exchange(Shuffle::Xor, parts, builder.index(0));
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
