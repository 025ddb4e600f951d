#include "compiler/backends/cuda/simulator/Grid.h"

#include "compiler/backends/cuda/simulator/Fiber.h"
#include "compiler/backends/cuda/simulator/Races.h"
#include "compiler/backends/cuda/simulator/TrafficCounter.h"
#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"
#include "runtime/support/PerThread.h"

#include <algorithm>
#include <deque>
#include <exception>
#include <optional>

namespace fusec::simulator {
namespace {

constexpr uint32_t kWarp = 32;

class Scheduler;

struct Lane : Thread {
  enum class Stop : uint8_t { Barrier, Shuffle, End };

  Scheduler *scheduler;
  Fiber *fiber;
  Stop stop;
  uint32_t site;
  uint32_t value;
  uint32_t sourceLane;
  uint32_t received;

  void wait(Stop where, uint32_t at) {
    stop = where;
    site = at;
    fiber->yield();
  }

  bool waitsWith(const Lane &other) const { return stop == other.stop && site == other.site; }

  std::string_view place() const {
    if (stop == Stop::End)
      return "has ended";
    return stop == Stop::Barrier ? "waits at a barrier" : "waits at a shuffle";
  }
};

/// UBSan would look for a type signature in front of the generated code.
[[clang::no_sanitize("function")]] void callKernel(Kernel kernel, Thread *thread) {
  kernel(thread);
}

class Scheduler {
public:
  explicit Scheduler(const Grid &grid)
      : grid(grid), sharedMemory(grid.sharedBytes), sharedRaces(grid.sharedBytes, true) {
    for (std::span<std::byte> buffer : grid.buffers)
      races.emplace_back(buffer.size(), false);
    if (!grid.traffic.empty())
      traffic.emplace(grid.traffic);
    auto &fibers = perThread<std::deque<Fiber>>();
    while (fibers.size() < grid.threadsPerBlock)
      fibers.emplace_back();
    for (uint32_t id = 0; id < grid.threadsPerBlock; ++id)
      lanes.push_back(
          {{id, 0, sharedMemory.data(), grid.parameters, onAccess, onBarrier, onShuffle},
           this,
           &fibers[id]});
  }

  void runBlock(uint32_t block) {
    for (Lane &lane : lanes) {
      lane.blockId = block;
      lane.fiber->start(runThread, &lane);
    }
    blockStart = time + 1;
    do {
      ++time;
      for (size_t first = 0; first < lanes.size(); first += kWarp)
        runWarp(std::span(lanes).subspan(first, kWarp));
      requireTogether(lanes);
    } while (lanes.front().stop != Lane::Stop::End);
  }

private:
  static void runThread(void *argument) {
    auto *lane = static_cast<Lane *>(argument);
    callKernel(lane->scheduler->grid.kernel, lane);
    lane->stop = Lane::Stop::End;
    lane->site = 0;
  }

  static void onBarrier(Thread *thread, uint32_t site) {
    static_cast<Lane *>(thread)->wait(Lane::Stop::Barrier, site);
  }

  static uint32_t onShuffle(Thread *thread, uint32_t site, Thread::Shuffle kind, uint32_t value,
                            uint32_t operand) {
    Lane &lane = *static_cast<Lane *>(thread);
    uint32_t own = lane.threadId % kWarp;
    operand %= kWarp;
    lane.value = value;
    if (kind == Thread::Shuffle::Up)
      lane.sourceLane = own < operand ? own : own - operand;
    else
      lane.sourceLane = kind == Thread::Shuffle::Xor ? own ^ operand : operand;
    lane.wait(Lane::Stop::Shuffle, site);
    return lane.received;
  }

  static void onAccess(Thread *thread, uint32_t site, uintptr_t address, uint32_t bytes,
                       uint32_t alignment, uint32_t flags) {
    Lane &lane = *static_cast<Lane *>(thread);
    try {
      return lane.scheduler->checkAccess(lane, site, address, bytes, alignment, flags);
    } catch (...) {
      lane.scheduler->failure = std::current_exception();
    }
    lane.wait(Lane::Stop::End, site);
  }

  void runWarp(std::span<Lane> warp) {
    do {
      for (Lane &lane : warp) {
        if (traffic)
          traffic->nextThread();
        lane.fiber->resume();
        if (failure)
          std::rethrow_exception(failure);
      }
      requireTogether(warp);
      if (traffic)
        traffic->endRequests();
      for (Lane &lane : warp)
        lane.received = warp[lane.sourceLane].value;
    } while (warp.front().stop == Lane::Stop::Shuffle);
  }

  static void requireTogether(std::span<const Lane> threads) {
    const Lane &first = threads.front();
    for (const Lane &other : threads)
      if (!other.waitsWith(first))
        fail("divergence in block {}: thread {} {}, and thread {} {}{}", first.blockId,
             first.threadId, first.place(), other.threadId, other.place(),
             other.stop == first.stop ? " elsewhere" : "");
  }

  static bool holds(std::span<std::byte> memory, uintptr_t address, size_t bytes) {
    size_t offset = address - reinterpret_cast<uintptr_t>(memory.data());
    return offset <= memory.size() && bytes <= memory.size() - offset;
  }

  /// That which holds the access, or else the nearest.
  size_t findBuffer(uint32_t site, uintptr_t address, size_t bytes) {
    bufferOfSite.resize(std::max<size_t>(bufferOfSite.size(), site + 1));
    size_t &buffer = bufferOfSite[site];
    if (holds(grid.buffers[buffer], address, bytes))
      return buffer;
    auto distance = [&](std::span<std::byte> memory) -> size_t {
      auto begin = reinterpret_cast<uintptr_t>(memory.data());
      if (holds(memory, address, bytes))
        return 0;
      return address < begin ? begin - address : address + bytes - begin - memory.size();
    };
    return buffer = std::ranges::min_element(grid.buffers, {}, distance) - grid.buffers.begin();
  }

  void checkAccess(const Lane &lane, uint32_t site, uintptr_t address, uint32_t bytes,
                   uint32_t alignment, uint32_t flags) {
    bool writes = (flags & Thread::Writes) != 0;
    bool isShared = (flags & Thread::Shared) != 0;
    size_t buffer = isShared ? 0 : findBuffer(site, address, bytes);
    std::span<std::byte> memory =
        isShared ? std::span(lane.sharedMemory, grid.sharedBytes) : grid.buffers[buffer];
    size_t offset = address - reinterpret_cast<uintptr_t>(memory.data());
    auto report = [&](std::string_view kind, std::string_view detail) {
      fail("{}: thread {} of block {} {} {} bytes at offset {} of {}, {}", kind, lane.threadId,
           lane.blockId, writes ? "writes" : "reads", bytes, static_cast<ptrdiff_t>(offset),
           isShared ? "shared memory" : fmt::format("buffer {}", buffer), detail);
    };
    if (!holds(memory, address, bytes))
      report("out-of-bounds access", fmt::format("which has {}", memory.size()));
    if ((offset & (alignment - 1)) != 0)
      report("misaligned access", fmt::format("which must be a multiple of {}", alignment));
    if (!isShared && buffer == grid.faultBuffer)
      return;
    if (!isShared && traffic)
      traffic->access(site, buffer, offset, bytes);
    Moment now{time, blockStart, static_cast<uint16_t>(lane.threadId)};
    switch ((isShared ? sharedRaces : races[buffer]).access(offset, bytes, writes, now)) {
    case Hazard::RaceInBlock:
      return report("race", "which another thread has used since the last barrier");
    case Hazard::RaceBetweenBlocks:
      return report("race", "which another block uses");
    case Hazard::NeverWritten:
      return report("undefined value", "which the block has not written");
    case Hazard::None:
      return;
    }
  }

  const Grid &grid;
  std::vector<Lane> lanes;
  MemoryBlock sharedMemory;
  RaceDetector sharedRaces;
  std::vector<RaceDetector> races;
  std::optional<TrafficCounter> traffic;
  std::vector<size_t> bufferOfSite;
  uint32_t time = 0;
  uint32_t blockStart = 0;
  std::exception_ptr failure;
};

} // namespace

void run(const Grid &grid) {
  Scheduler scheduler(grid);
  for (uint32_t block = 0; block < grid.blocks; ++block)
    scheduler.runBlock(block);
}

} // namespace fusec::simulator
