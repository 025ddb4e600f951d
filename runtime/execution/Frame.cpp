#include "runtime/execution/Frame.h"

#include "runtime/plan/Faults.h"
#include "runtime/plan/Signature.h"
#include "runtime/support/Error.h"
#include "runtime/threads/InterruptibleFor.h"
#include "runtime/threads/ThreadPool.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

namespace fusec {
namespace {

[[noreturn]] void failMalformed(std::string_view what) {
  fail("the plan is malformed: {} for these sizes; this is a bug in fusec, please report it", what);
}

/// Reuses the storage of `picked`.
template <typename T>
void pick(const std::vector<T> &values, const std::vector<uint32_t> &ids, std::vector<T> &picked) {
  picked.resize(ids.size());
  for (size_t i = 0; i < ids.size(); ++i)
    picked[i] = values[ids[i]];
}

} // namespace

Frame::Frame(const Plan &plan, const CodeTable &code, unsigned threads, Work work)
    : plan(plan), code(code), threadLimit(threads ? threads : usableCores()),
      skipsWork(work == Work::Skipped), blocks(plan.blocks.size()) {
  for (const Port &port : plan.outputs) {
    updatedInputs.push_back(updatedInput(plan, port));
    ties.push_back(findTie(plan, port));
  }
  for (BlockId id = 0; id < blocks.size(); ++id) {
    BoundBlock &block = blocks[id];
    auto addLaunch = [&](const Launch &launch) {
      block.dispatches.push_back(
          {.launch = &launch,
           .arguments = std::vector<void *>(launch.buffers.size() + 1),
           .buffers = launch.buffers,
           .writesLink = plan.buffers[launch.buffers.back()].kind == Buffer::Kind::Link});
    };
    auto addChain = [&](const Chain &chain) {
      block.chains.emplace_back(&chain, block.dispatches.size());
    };
    auto addCopy = [&](const Copy &copy) { block.copies.push_back(&copy); };
    forEachStep(plan, id, Overloaded{addLaunch, addChain, addCopy});
  }
}

bool Frame::isBoundTo(std::span<const Tensor> inputs) const {
  return boundInputs &&
         std::ranges::equal(inputs, *boundInputs, [](const Tensor &a, const Tensor &b) {
           return a.type == b.type && a.sizes == b.sizes && a.strides == b.strides;
         });
}

std::optional<Mismatch> Frame::match(std::span<const Tensor> inputs) {
  boundInputs.reset();
  return matchInputs(plan, inputs, sizeValues);
}

void Frame::bind(std::span<const Tensor> inputs, std::span<void *const> shared) {
  addresses.assign(shared.begin(), shared.end());
  for (BoundBlock &block : blocks)
    block.isCurrent = false;
  std::vector<Tensor> shapes;
  shapes.reserve(inputs.size());
  for (const Tensor &input : inputs)
    shapes.push_back({input.type, input.sizes, input.strides});
  boundInputs = std::move(shapes);
}

Frame::BoundBlock &Frame::enter(BlockId id) {
  if (!blocks[id].isCurrent)
    bindBlock(id);
  return blocks[id];
}

void Frame::bindBlock(BlockId id) {
  BoundBlock &block = blocks[id];
  placeTemporaries(id);
  for (Dispatch &dispatch : block.dispatches)
    decide(dispatch);
  for (const Copy *copy : block.copies)
    if (sizeValues[plan.buffers[copy->from].bytes] > sizeValues[plan.buffers[copy->to].bytes])
      failMalformed("a copy is larger than its destination");
  // `afterStep` must follow each launch.
  if (!afterStep)
    formTeams(block);
  block.isCurrent = true;
}

void Frame::placeTemporaries(BlockId block) {
  int64_t arenaBytes = sizeValues[plan.blocks[block].arenaBytes];
  if (arenaBytes < 0)
    failMalformed("the arena's size is negative");
  MemoryBlock &arena = blocks[block].arena;
  arena.reserve(arenaBytes);
  for (size_t id = 0; id < plan.buffers.size(); ++id) {
    const Buffer &buffer = plan.buffers[id];
    if (buffer.kind != Buffer::Kind::Temporary || buffer.block != block)
      continue;
    int64_t offset = sizeValues[buffer.offset];
    if (offset < 0 || offset > arenaBytes || sizeValues[buffer.bytes] > arenaBytes - offset)
      failMalformed("a temporary is outside the arena");
    addresses[id] = arena.data() + offset;
  }
}

unsigned Frame::threadsFor(int64_t work, int64_t tasks) const {
  int64_t worthwhile = std::min(work / workPerThread, tasks);
  if (worthwhile <= 1)
    return 1;
  return std::min<int64_t>({worthwhile, threadLimit, maxThreads});
}

void Frame::reserveScratch(size_t bytesPerThread, unsigned threads) {
  size_t bytes = 0;
  if (__builtin_mul_overflow(bytesPerThread, threads, &bytes))
    bytes = SIZE_MAX;
  scratch.reserve(bytes);
}

void Frame::decide(Dispatch &dispatch) {
  const Launch &launch = *dispatch.launch;
  dispatch.team = {};
  dispatch.variant = chooseVariant(launch, sizeValues);
  const Variant &variant = launch.variants[dispatch.variant];
  dispatch.phases = variant.phases;
  // Capped, so that the work of a whole group fits too.
  constexpr int64_t most = int64_t{1} << 40;
  dispatch.work = std::clamp<int64_t>(sizeValues[launch.bytesMoved], 0, most) +
                  std::clamp<int64_t>(sizeValues[launch.operations], 0, most);
  dispatch.scratchBytes =
      roundUp(std::max(sizeValues[variant.scratchBytes], leastScratchBytes), leastScratchBytes);
  for (const Phase &phase : variant.phases)
    reserveScratch(dispatch.scratchBytes, threadsFor(dispatch.work, sizeValues[phase.tasks]));
  if (sizeValues[variant.partialBytes] > 0)
    partials.reserve(sizeValues[variant.partialBytes]);
  pick(sizeValues, launch.sizes, dispatch.sizes);
}

void Frame::placeInputs(std::span<const Tensor> inputs) {
  for (size_t i = 0; i < inputs.size(); ++i)
    addresses[plan.inputs[i].buffer] = inputs[i].data;
}

void Frame::runInit(std::span<const Tensor> inputs, const AfterStep &after) {
  placeInputs(inputs);
  Unwatched unwatched;
  afterStep = after;
  walk(plan, initBlock, *this, nullptr);
  afterStep = nullptr;
}

std::vector<Tensor> Frame::run(std::span<const Tensor> inputs, const LaunchObserver &observer) {
  placeInputs(inputs);
  std::vector<Tensor> outputs;
  outputs.reserve(plan.outputs.size());
  for (const Port &port : plan.outputs) {
    if (std::optional<size_t> updated = updatedInputs[outputs.size()]) {
      requireNoOverlap(plan, inputs, sizeValues, *updated);
      outputs.push_back(inputs[*updated]);
      continue;
    }
    if (const Tie *tie = ties[outputs.size()]) {
      pick(sizeValues, port.sizes, outputs.emplace_back(inputs[tie->input]).sizes);
      continue;
    }
    std::vector<int64_t> shape;
    pick(sizeValues, port.sizes, shape);
    Tensor &output = outputs.emplace_back(Tensor::allocate(port.type, std::move(shape)));
    pick(sizeValues, port.strides, output.strides);
    addresses[port.buffer] = output.data;
  }
  walk(plan, mainBlock, *this, observer);
  return outputs;
}

void Frame::setArguments(Dispatch &dispatch) const {
  void **argument = dispatch.arguments.data();
  for (BufferId id : dispatch.buffers)
    *argument++ = addresses[id];
  *argument = partials.data();
}

void Frame::prefetchAfter(const BoundBlock &block, size_t number) {
  if (number + 2 >= block.dispatches.size())
    return;
  const Dispatch &next = block.dispatches[number + 1];
  for (const void *part : std::initializer_list<const void *>{
           static_cast<const void *>(next.phases.data()), next.buffers.data(), next.sizes.data(),
           static_cast<const void *>(next.arguments.data())})
    __builtin_prefetch(part);
  const auto *later = reinterpret_cast<const std::byte *>(&next + 1);
  for (size_t offset = 0; offset < sizeof(Dispatch); offset += MemoryBlock::alignment)
    __builtin_prefetch(later + offset);
}

void Frame::runLaunch(BoundBlock &block, const Launch &launch, size_t number,
                      const Watchers &watchers) {
  Dispatch &dispatch = block.dispatches[number];
  prefetchAfter(block, number);
  if (dispatch.writesLink)
    placeWholeLink(dispatch.buffers.back());
  if (skipsWork)
    return;
  setArguments(dispatch);
  auto run = [&] {
    for (const Phase &phase : dispatch.phases) {
      auto body = [&](int64_t begin, int64_t end, unsigned member) {
        runTasks(dispatch, phase, dispatch.arguments.data(), begin, end,
                 scratch.data() + member * dispatch.scratchBytes);
      };
      int64_t tasks = sizeValues[phase.tasks];
      // By reference, so that std::function allocates nothing.
      interruptibleFor(tasks, threadsFor(dispatch.work, tasks), dispatch.work, std::ref(body));
    }
  };
  if (watchers.see(number)) {
    std::span buffers(dispatch.arguments.data(), launch.buffers.size());
    watchers.launch(number, {launch, dispatch.variant, buffers, sizeValues}, std::ref(run));
  } else {
    run();
  }
  if (afterStep)
    afterStep(launch.buffers);
}

void Frame::runTasks(const Dispatch &dispatch, const Phase &phase, void *const *arguments,
                     int64_t begin, int64_t end, std::byte *ownScratch) const {
  runKernel(*dispatch.launch, code[phase.code], arguments, dispatch.sizes.data(), begin, end,
            ownScratch, sizeValues);
}

void Frame::runCopy(BoundBlock &, const Copy &copy) const {
  if (skipsWork)
    return;
  auto body = [&](int64_t begin, int64_t end, unsigned) {
    std::memcpy(static_cast<std::byte *>(addresses[copy.to]) + begin,
                static_cast<const std::byte *>(addresses[copy.from]) + begin, end - begin);
  };
  int64_t bytes = sizeValues[plan.buffers[copy.from].bytes];
  parallelFor(bytes, threadsFor(bytes, bytes), std::ref(body));
  if (afterStep)
    afterStep(buffersOf(copy));
}

} // namespace fusec
