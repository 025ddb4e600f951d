#include "runtime/execution/PeakMemory.h"

#include "runtime/execution/DeviceRunner.h"
#include "runtime/execution/Frame.h"
#include "runtime/execution/PreparedWeights.h"
#include "runtime/hooks/Hooks.h"
#include "runtime/plan/Signature.h"
#include "runtime/plan/Steps.h"
#include "runtime/support/Error.h"

#include <algorithm>

namespace fusec {
namespace {

/// Hands out addresses with no memory behind them.
class Ledger {
public:
  void *take(size_t bytes) {
    if (__builtin_add_overflow(held, bytes, &held) ||
        __builtin_add_overflow(next, roundUp(bytes + 1, MemoryBlock::alignment), &next))
      fail("the call's memory overflows 64 bits; use smaller sizes");
    most = std::max(most, held);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is ever read there.
    return reinterpret_cast<void *>(next - roundUp(bytes + 1, MemoryBlock::alignment));
  }
  void giveBack(size_t bytes) { held -= static_cast<int64_t>(bytes); }
  int64_t peak() const { return most; }

  HostAllocator allocator() {
    return {[](void *self, size_t bytes) { return static_cast<Ledger *>(self)->take(bytes); },
            [](void *self, void *, size_t bytes) { static_cast<Ledger *>(self)->giveBack(bytes); },
            this};
  }

private:
  int64_t held = 0;
  int64_t most = 0;
  uintptr_t next = MemoryBlock::alignment;
};

class IdleQueue : public Queue {
public:
  explicit IdleQueue(Ledger &ledger) : ledger(ledger) {}

  DeviceMemory allocate(size_t bytes, Use) override {
    return {ledger.take(bytes), [&ledger = ledger, bytes](void *) { ledger.giveBack(bytes); }};
  }
  void upload(void *, const void *, size_t) override {}
  void download(void *, const void *, size_t) override {}
  void copy(void *, const void *, size_t) override {}
  void clear(void *, size_t) override {}
  DeviceKernel load(const Code &) override { return nullptr; }
  void launch(const DeviceLaunch &) override {}
  void finish() override {}

private:
  Ledger &ledger;
};

class IdleDevice : public Device {
public:
  IdleDevice(DeviceKind kind, Ledger &ledger) : kind(kind), ledger(ledger) {}

  DeviceId id() const override { return {kind}; }
  std::unique_ptr<Queue> open(void *) override { return std::make_unique<IdleQueue>(ledger); }

private:
  DeviceKind kind;
  Ledger &ledger;
};

std::vector<Code> noCode(std::span<const uint32_t> indices) {
  return std::vector<Code>(indices.size(), Code{{0}});
}

/// As Executable does in a first call.
void allocateOnHost(const Plan &plan, unsigned threads, std::span<const Tensor> inputs,
                    std::span<const int64_t> sizes) {
  CodeTable code(plan.code, noCode);
  MemoryBlock prepared(PreparedWeights::bytesOf(plan, sizes));
  for (bool isInit : {true, false}) {
    Frame frame(plan, code, threads, Work::Skipped);
    frame.match(inputs);
    frame.bind(inputs, std::vector<void *>(plan.buffers.size()));
    if (isInit)
      frame.runInit(inputs, [](std::span<const BufferId>) {});
    else
      frame.run(inputs, nullptr);
  }
}

void allocateOnDevice(Plan plan, const Parameters &parameters, std::span<const Tensor> inputs,
                      std::span<int64_t> sizes, Ledger &ledger) {
  // A launch that runs on the host keeps its buffers on the device all the same.
  forEachLaunch(plan, [](Launch &launch) {
    for (Variant &variant : launch.variants)
      for (Phase &phase : variant.phases)
        phase.threads = 1;
  });
  auto open = [&] { return std::make_shared<IdleDevice>(plan.device, ledger); };
  DeviceRunner(plan, parameters, noCode, open, 1, Work::Skipped).run(inputs, sizes, nullptr);
}

} // namespace

int64_t peakBytesOfCall(const Plan &plan, const Parameters &parameters, unsigned threads,
                        std::span<const Tensor> given) {
  std::vector<int64_t> sizes;
  if (std::optional<Mismatch> mismatch = matchInputs(plan, given, sizes))
    throw Error(mismatch->message);
  // An input that is updated in place must overlap no other.
  Ledger callers;
  std::vector<Tensor> inputs;
  inputs.reserve(given.size());
  for (const Tensor &input : given)
    inputs.push_back({input.type, input.sizes, input.strides,
                      callers.take(sizes[plan.buffers[plan.inputs[inputs.size()].buffer].bytes])});

  Ledger host;
  Ledger device;
  LentMemory memory(host.allocator());
  Unwatched unwatched;
  if (plan.device == DeviceKind::Cpu) {
    allocateOnHost(plan, threads, inputs, sizes);
    return host.peak();
  }
  allocateOnDevice(plan, parameters, inputs, sizes, device);
  return device.peak();
}

} // namespace fusec
