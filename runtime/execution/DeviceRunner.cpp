#include "runtime/execution/DeviceRunner.h"

#include "runtime/execution/HostLaunch.h"
#include "runtime/memory/Memory.h"
#include "runtime/memory/WeightFile.h"
#include "runtime/plan/Faults.h"
#include "runtime/plan/Signature.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <algorithm>
#include <chrono>

namespace fusec {
namespace {

bool outlivesCall(const Buffer &buffer) {
  return buffer.kind == Buffer::Kind::Parameter || buffer.kind == Buffer::Kind::Constant ||
         buffer.kind == Buffer::Kind::Prepared;
}

std::vector<int64_t> valuesOf(const std::vector<SizeId> &ids, std::span<const int64_t> sizes) {
  std::vector<int64_t> values;
  values.reserve(ids.size());
  for (SizeId id : ids)
    values.push_back(sizes[id]);
  return values;
}

} // namespace

/// A buffer gets its memory when a step first needs it, and gives it back after the last. A cell
/// gets new memory for each buffer.
class DeviceRunner::Call {
public:
  Call(DeviceRunner &runner, Queue &queue, std::span<const Tensor> inputs, std::span<int64_t> sizes,
       CallSeed seed = {})
      : runner(runner), plan(runner.plan), queue(queue), inputs(inputs), sizes(sizes), seed(seed),
        memory(runner.resident), cells(runner.cellCount), usesLeft(plan.buffers.size()) {}

  /// Gives the buffers that outlive the call.
  std::vector<DeviceMemory> initialize() {
    Unwatched unwatched;
    Walker(plan, runner.late, sizes, *this, nullptr, runner.work).walk(initBlock);
    reportFaults();
    std::vector<DeviceMemory> kept(plan.buffers.size());
    forEachUse(plan, mainBlock, [&](std::span<const BufferId> buffers) {
      for (BufferId id : buffers)
        if (outlivesCall(plan.buffers[id]))
          kept[id] = place(id);
    });
    // Later calls may come on other streams.
    queue.finish();
    return kept;
  }

  std::vector<Tensor> run(const LaunchObserver &observer) {
    for (const Port &port : plan.outputs)
      if (std::optional<size_t> updated = updatedInput(plan, port))
        requireNoOverlap(plan, inputs, sizes, *updated);
    Walker(plan, runner.late, sizes, *this, observer, runner.work).walk(mainBlock);
    reportFaults();
    if (runner.work == Work::Skipped && !isStraight(plan))
      return {};
    // Only CUDA's tensors can be handed over.
    bool stays = plan.device == DeviceKind::Cuda &&
                 (CallerStream::current() || !std::ranges::all_of(inputs, &Tensor::isOnHost));
    std::vector<Tensor> outputs;
    outputs.reserve(plan.outputs.size());
    for (const Port &port : plan.outputs)
      outputs.push_back(takeOutput(port, stays));
    if (!CallerStream::current())
      queue.finish();
    return outputs;
  }

  // The rest is for Walker.

  BlockId enter(BlockId block) {
    // A loop would pile them up.
    reportFaults();
    runner.late.requireSound(block, sizes);
    if (block > initBlock) {
      ForkSafeLock lock(runner.mutex);
      runner.loadBlocks(queue, {block}, sizes);
    }
    for (BufferId id : runner.held[block])
      slotOf(id).reset();
    auto count = [&](std::span<const BufferId> buffers) {
      for (BufferId id : buffers)
        ++usesLeft[id];
    };
    forEachOwnStep(plan, block, visitingUses(count));
    return block;
  }

  void runLaunch(BlockId block, const Launch &step, size_t number, const Watchers &watchers) {
    if (watchers.see(number))
      observe(step, watchers, number);
    else
      launch(step, nullptr);
    release(block, step.buffers);
  }

  void runCopy(BlockId block, const Copy &copy) {
    queue.copy(place(copy.to).get(), place(copy.from).get(), bytesOf(copy.from));
    release(block, buffersOf(copy));
  }

  void runMove(const Move &move) {
    // The sizes that their messages name may be about to change.
    reportFaults();
    slotOf(move.to) = std::exchange(slotOf(move.from), nullptr);
  }

  void read(BufferId id, void *to, size_t bytes) {
    // A fault is the cause of whatever is there.
    reportFaults();
    if (bytesOf(id) < bytes)
      fail("the plan is malformed: a step reads more than its buffer holds");
    queue.download(to, place(id).get(), bytes);
    if (plan.buffers[id].kind == Buffer::Kind::Temporary)
      release(plan.buffers[id].block, {&id, 1});
  }

  void growStack(const Stack &stack, size_t bytes, size_t keptBytes) {
    if (keptBytes == 0) {
      slotOf(stack.all).reset();
      slotOf(stack.row).reset();
    }
    DeviceMemory larger = queue.allocate(bytes);
    if (keptBytes != 0)
      queue.copy(larger.get(), slotOf(stack.all).get(), keptBytes);
    slotOf(stack.all) = std::move(larger);
  }

  /// Kernels need aligned buffers, so a row is made apart and then copied.
  static void openRow(const Stack &, size_t) {}
  void closeRow(const Stack &stack, size_t offset) {
    queue.copyInto(slotOf(stack.all).get(), offset, place(stack.row).get(), bytesOf(stack.row));
  }

private:
  size_t bytesOf(BufferId id) const { return sizes[plan.buffers[id].bytes]; }

  DeviceMemory &slotOf(BufferId id) {
    return plan.buffers[id].isInCell() ? cells[plan.buffers[id].cell] : memory[id];
  }

  const DeviceMemory &place(BufferId id) {
    DeviceMemory &slot = slotOf(id);
    if (slot)
      return slot;
    const Buffer &buffer = plan.buffers[id];
    if (buffer.kind == Buffer::Kind::Input)
      return slot = placeInput(id);
    slot = queue.allocate(bytesOf(id),
                          outlivesCall(buffer) ? Queue::Use::AnyQueue : Queue::Use::ThisQueue);
    if (buffer.kind == Buffer::Kind::Constant) {
      queue.upload(slot.get(), buffer.contents.data(),
                   std::min(bytesOf(id), buffer.contents.size()));
    } else if (buffer.kind == Buffer::Kind::Parameter) {
      const Tensor &weight = runner.parameters.find(buffer.name)->second;
      queue.upload(slot.get(), pinned(weight).data, bytesOf(id));
      evict(weight);
    } else if (buffer.kind == Buffer::Kind::Seed || buffer.kind == Buffer::Kind::CallCount) {
      seed = seed.settled();
      uint64_t value = buffer.kind == Buffer::Kind::Seed ? *seed.value : seed.earlierCalls;
      queue.upload(slot.get(), &value, std::min(bytesOf(id), sizeof(value)));
    }
    return slot;
  }

  DeviceMemory placeInput(BufferId id) {
    const Tensor &input =
        inputs[std::ranges::find(plan.inputs, id, &Port::buffer) - plan.inputs.begin()];
    if (!input.isOnHost() && input.data &&
        reinterpret_cast<uintptr_t>(input.data) % deviceAlignment == 0)
      return {DeviceMemory(), input.data};
    DeviceMemory copy = queue.allocate(bytesOf(id));
    if (input.isOnHost())
      queue.upload(copy.get(), input.data, bytesOf(id));
    else
      queue.copy(copy.get(), input.data, bytesOf(id));
    return copy;
  }

  Tensor takeOutput(const Port &port, bool staysOnDevice) {
    const DeviceMemory &result = place(port.buffer);
    if (std::optional<size_t> updated = updatedInput(plan, port)) {
      const Tensor &input = inputs[*updated];
      if (input.isOnHost())
        queue.download(input.data, result.get(), bytesOf(port.buffer));
      else if (input.data != result.get())
        queue.copy(input.data, result.get(), bytesOf(port.buffer));
      return input;
    }
    if (staysOnDevice)
      return {port.type, valuesOf(port.sizes, sizes), valuesOf(port.strides, sizes), result.get(),
              result,    runner.opened->id()};
    Tensor output = Tensor::allocate(port.type, valuesOf(port.sizes, sizes));
    output.strides = valuesOf(port.strides, sizes);
    queue.download(output.data, result.get(), bytesOf(port.buffer));
    return output;
  }

  void release(BlockId block, std::span<const BufferId> buffers) {
    for (BufferId id : buffers)
      if (Buffer::Kind kind = plan.buffers[id].kind;
          --usesLeft[id] == 0 && (kind == Buffer::Kind::Temporary ||
                                  (kind == Buffer::Kind::Parameter && block == initBlock)))
        memory[id].reset();
  }

  void launch(const Launch &launch, LaunchCost *cost) {
    if (runsOnHost(launch))
      return launchOnCopies(launch, cost);
    const Variant &variant = launch.variants[chooseVariant(launch, sizes)];
    std::vector<void *> buffers;
    buffers.reserve(launch.buffers.size() + 2);
    for (BufferId id : launch.buffers)
      buffers.push_back(place(id).get());
    DeviceMemory partials;
    if (sizes[variant.partialBytes] > 0)
      partials = queue.allocate(sizes[variant.partialBytes]);
    buffers.push_back(partials.get());
    buffers.push_back(launch.faults.empty() ? nullptr : watchFaults(launch));
    std::vector<int64_t> values = valuesOf(launch.sizes, sizes);
    for (const Phase &phase : variant.phases)
      if (sizes[phase.tasks] > 0)
        queue.launch({launch, runner.kernels[phase.code].get(), sizes[phase.tasks], phase.threads,
                      static_cast<size_t>(sizes[variant.scratchBytes]), buffers, values, cost});
  }

  void launchOnCopies(const Launch &launch, LaunchCost *cost) {
    auto start = std::chrono::steady_clock::now();
    std::map<BufferId, MemoryBlock> copies;
    std::vector<void *> addresses;
    for (BufferId id : launch.buffers) {
      auto [copy, isNew] = copies.try_emplace(id, bytesOf(id));
      if (isNew)
        queue.download(copy->second.data(), place(id).get(), bytesOf(id));
      addresses.push_back(copy->second.data());
    }
    // A fault of an earlier launch is the cause of any here.
    reportFaults();
    launchOnHost(launch, runner.hostCode, std::move(addresses), sizes, runner.threads);
    // The plan does not say which are results, but those that other calls share are none.
    for (const auto &[id, copy] : copies)
      if (!runner.resident[id])
        queue.upload(place(id).get(), copy.data(), bytesOf(id));
    if (cost)
      cost->seconds +=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  /// Watchers see copies in host memory, and may write to those of the results.
  void observe(const Launch &observed, const Watchers &watchers, size_t number) {
    std::vector<MemoryBlock> copies;
    std::vector<void *> addresses;
    addresses.reserve(observed.buffers.size());
    for (BufferId id : observed.buffers)
      addresses.push_back(copies.emplace_back(bytesOf(id)).data());
    auto refresh = [&] {
      for (size_t i = 0; i < addresses.size(); ++i)
        queue.download(addresses[i], place(observed.buffers[i]).get(),
                       bytesOf(observed.buffers[i]));
    };
    auto storeResults = [&] {
      for (size_t i = observed.operandCount; i < observed.types.size(); ++i)
        queue.upload(place(observed.buffers[i]).get(), addresses[i], bytesOf(observed.buffers[i]));
    };
    refresh();
    std::optional<LaunchCost> cost;
    LaunchEvent event{observed,           chooseVariant(observed, sizes), addresses, sizes, &cost,
                      runner.opened->id()};
    watchers.launch(number, event, [&] {
      storeResults();
      launch(observed, cost ? &*cost : nullptr);
      reportFaults();
      refresh();
    });
    storeResults();
  }

  void *watchFaults(const Launch &launch) {
    size_t bytes = launch.faults.size() * sizeof(FaultSlot);
    DeviceMemory slots = queue.allocate(bytes);
    queue.clear(slots.get(), bytes);
    return watched.emplace_back(&launch, std::move(slots)).second.get();
  }

  /// This waits for the device, so that the call which caused a fault is the one that fails.
  void reportFaults() {
    for (const auto &[launch, onDevice] : std::exchange(watched, {})) {
      std::vector<FaultSlot> slots(launch->faults.size());
      queue.download(slots.data(), onDevice.get(), std::span(slots).size_bytes());
      for (size_t i = 0; i < slots.size(); ++i)
        if (slots[i].happened != 0)
          reportFault(launch->faults[i], slots[i].value, sizes);
    }
  }

  DeviceRunner &runner;
  const Plan &plan;
  Queue &queue;
  std::span<const Tensor> inputs;
  std::span<int64_t> sizes;
  CallSeed seed;
  /// By BufferId, for those in no cell.
  std::vector<DeviceMemory> memory;
  std::vector<DeviceMemory> cells;
  /// By BufferId, in the present block.
  std::vector<uint32_t> usesLeft;
  std::vector<std::pair<const Launch *, DeviceMemory>> watched;
};

DeviceRunner::DeviceRunner(const Plan &plan, const Parameters &parameters, CodeSource compile,
                           DeviceSource source, unsigned threads, Work work)
    : plan(plan), late(plan), parameters(parameters), compile(std::move(compile)),
      source(std::move(source)), hostCode(plan, this->compile), threads(threads), work(work),
      held(plan.blocks.size()), cellCount(countCells(plan)), kernels(plan.code.size()),
      resident(plan.buffers.size()) {
  if (!this->source)
    fail("the model was compiled for the target '{}', which this program cannot run; compile it "
         "for the CPU",
         toString(plan.device));
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    if (plan.buffers[id].kind == Buffer::Kind::Held)
      held[plan.buffers[id].block].push_back(id);
  isHostCode.resize(plan.code.size());
  forEachLaunch(plan, [&](const Launch &launch) {
    if (runsOnHost(launch))
      for (const Variant &variant : launch.variants)
        for (const Phase &phase : variant.phases)
          isHostCode[phase.code] = true;
  });
}

Device &DeviceRunner::device() {
  ForkSafeLock lock(mutex);
  if (!opened)
    opened = source();
  return *opened;
}

void DeviceRunner::loadBlocks(Queue &queue, std::vector<BlockId> blocks,
                              std::span<const int64_t> sizes) {
  if (!initialized)
    blocks.push_back(initBlock);
  loadCode(queue, codeNeeded(plan, blocks, sizes));
}

void DeviceRunner::loadCode(Queue &queue, std::vector<uint32_t> indices) {
  std::vector<uint32_t> onHost;
  std::erase_if(indices, [&](uint32_t index) {
    if (isHostCode[index])
      onHost.push_back(index);
    return isHostCode[index] || kernels[index] != nullptr;
  });
  hostCode.load(std::move(onHost));
  std::vector<Code> code = fetchCode(plan.code, indices, compile);
  for (size_t i = 0; i < indices.size(); ++i)
    kernels[indices[i]] = queue.load(code[i]);
}

void DeviceRunner::prepare(std::span<const int64_t> sizes) {
  std::unique_ptr<Queue> queue = openQueue(device());
  ForkSafeLock lock(mutex);
  loadBlocks(*queue, blocksFrom(plan, mainBlock), sizes);
}

void DeviceRunner::prepareCode(std::vector<uint32_t> indices) {
  std::unique_ptr<Queue> queue = openQueue(device());
  ForkSafeLock lock(mutex);
  loadCode(*queue, std::move(indices));
}

void DeviceRunner::initialize(std::span<const Tensor> inputs, std::span<int64_t> sizes) {
  initializeOn(*openQueue(device()), inputs, sizes);
}

void DeviceRunner::initializeOn(Queue &queue, std::span<const Tensor> inputs,
                                std::span<int64_t> sizes) {
  ForkSafeLock lock(mutex);
  loadBlocks(queue, {mainBlock}, sizes);
  if (!initialized) {
    requireWeightsFit(plan, parameters, sizes);
    resident = Call(*this, queue, inputs, sizes).initialize();
  }
  initialized = true;
}

std::vector<Tensor> DeviceRunner::run(std::span<const Tensor> inputs, std::span<int64_t> sizes,
                                      const LaunchObserver &observer, CallSeed seed) {
  Device &target = device();
  requireInputsOn(plan, inputs, target.id());
  std::unique_ptr<Queue> queue = openQueue(target);
  initializeOn(*queue, inputs, sizes);
  return Call(*this, *queue, inputs, sizes, seed).run(observer);
}

} // namespace fusec
