// A stand-in for libcuda.so.1. It ends the process on a call that the driver's documentation rules
// out, and interprets the PTX that it is given. Work waits in its stream until someone waits for
// it, so a missing wait gives wrong results.
//
// These variables are read at each use:
//   STAND_IN_DEVICES (2), STAND_IN_CAPABILITY (90), STAND_IN_VERSION (12040), STAND_IN_MEMORY,
//   STAND_IN_CAPTURING, and STAND_IN_ with a function's name: the error that it gives.
#include "test/cuda/driver/Machine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <set>
#include <utility>

namespace standin {
namespace {

enum Result : int {
  Success = 0,
  OutOfMemory = 2,
  NoDevice = 100,
  InvalidDevice = 101,
  InvalidPtx = 218,
  NotFound = 500,
  IllegalAddress = 700
};

using Address = unsigned long long;
struct Context;

struct Function {
  Kernel kernel;
  Context *context;
  size_t mostSharedBytes = 48 << 10;
};
using LoadedModule = std::map<std::string, Function>;

struct Context {
  int references = 0;
  std::map<Address, size_t> allocations;
  size_t usedBytes = 0;
  std::set<LoadedModule *> modules;
  std::map<void *, std::deque<std::function<void()>>> streams;
  Result error = Success;

  bool holds(Address address, size_t bytes) const {
    auto next = allocations.upper_bound(address);
    return next != allocations.begin() &&
           address + bytes <= std::prev(next)->first + std::prev(next)->second;
  }

  bool isIdle() const {
    return std::ranges::all_of(streams, [](auto &stream) { return stream.second.empty(); });
  }

  Result finish(void *stream) {
    for (auto &work = streams[stream]; !work.empty(); work.pop_front()) {
      try {
        work.front()();
      } catch (const std::runtime_error &fault) {
        fmt::print(stderr, "stand-in driver: {}\n", fault.what());
        error = IllegalAddress;
      }
    }
    return error;
  }
};

struct State {
  std::mutex mutex;
  bool initialized = false;
  std::map<int, Context> contexts;
  std::map<std::string, int64_t> calls;
  void *lastStream = nullptr;
};
// Never destroyed, as the library under test may call while the process ends.
State &state = *new State;
thread_local std::array<Context *, 8> stack;
thread_local size_t depth = 0;

int64_t setting(const std::string &name, int64_t fallback) {
  const char *text = std::getenv(("STAND_IN_" + name).c_str());
  return text ? std::stoll(text) : fallback;
}

int64_t totalMemory() { return setting("MEMORY", int64_t{8} << 30); }
int mostSharedBytes() { return (setting("CAPABILITY", 90) < 80 ? 64 : 99) << 10; }

void require(bool holds, std::string_view rule) {
  if (holds)
    return;
  fmt::print(stderr, "stand-in driver: a call breaks the rule that {}\n", rule);
  std::abort();
}

Context &current() {
  require(depth > 0 && stack[depth - 1]->references > 0, "a live context is current");
  return *stack[depth - 1];
}

template <typename Body>
Result call(const std::string &name, Body body) {
  std::scoped_lock lock(state.mutex);
  ++state.calls[name];
  require(state.initialized || name == "cuInit" || name == "cuDriverGetVersion",
          "cuInit comes first");
  if (int64_t error = setting(name, Success))
    return static_cast<Result>(error);
  if constexpr (std::is_void_v<decltype(body())>)
    return body(), Success;
  else
    return body();
}

void enqueue(void *stream, std::function<void()> work) {
  current().streams[stream].push_back(std::move(work));
  state.lastStream = stream;
}

void *onDevice(Address address, size_t bytes) {
  require(bytes > 0 && current().holds(address, bytes), "a copy stays within the device's memory");
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

Result loadModule(void **handle, const char *text, std::span<char> log) try {
  Module module = parse(text);
  int64_t version = setting("VERSION", 12040);
  require(module.target <= setting("CAPABILITY", 90), "the device can run the target");
  require(module.version + 40 <= version / 100 + version % 1000 / 10, "the driver knows the PTX");
  auto loaded = std::make_unique<LoadedModule>();
  for (auto &[name, entry] : module.entries)
    loaded->emplace(name, Function{Kernel(std::move(entry)), &current()});
  current().modules.insert(loaded.get());
  *handle = loaded.release();
  return Success;
} catch (const std::exception &error) {
  *fmt::format_to_n(log.data(), log.size() - 1, "{}", error.what()).out = '\0';
  return InvalidPtx;
}

void launch(const Function &function, unsigned blocks, unsigned threads, unsigned sharedBytes,
            void *stream, void **parameters) {
  const Entry &entry = function.kernel.entry;
  Context &context = current();
  require(function.context == &context, "a kernel runs in the context that loaded it");
  require(blocks >= 1 && blocks <= INT32_MAX, "a grid has from 1 to 2^31 - 1 blocks");
  require(threads <= 1024 && threads == entry.requiredThreads, "a block is as its kernel asks");
  require(sharedBytes <= function.mostSharedBytes, "shared memory is within the kernel's limit");
  require(entry.isPointer.size() * 8 <= 4096, "parameters take at most 4 KB");
  Kernel::Launch work{blocks, sharedBytes, {}, [&context](uint64_t address, size_t bytes) {
                        return context.holds(address, bytes);
                      }};
  for (size_t i = 0; i < entry.isPointer.size(); ++i) {
    uint64_t word = work.parameters.emplace_back(*static_cast<uint64_t *>(parameters[i]));
    require(!entry.isPointer[i] || word == 0 || context.holds(word, 0),
            "a pointer is into the device's memory");
  }
  enqueue(stream, [&function, work = std::move(work)] { function.kernel.run(work); });
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#pragma GCC visibility push(default)
extern "C" {

/// How often a function was called, or how many of "allocations", "modules", "contexts", "pushed"
/// and "pending" there are. "stream" is the latest that got work.
int64_t standInCount(const char *what) {
  std::scoped_lock lock(state.mutex);
  std::map<std::string, int64_t> counts = state.calls;
  counts["pushed"] = static_cast<int64_t>(depth);
  counts["stream"] = reinterpret_cast<intptr_t>(state.lastStream);
  for (const auto &[device, context] : state.contexts) {
    counts["allocations"] += std::ssize(context.allocations);
    counts["modules"] += std::ssize(context.modules);
    counts["contexts"] += context.references;
    counts["pending"] += context.isIdle() ? 0 : 1;
  }
  return counts[what];
}

Result cuGetErrorString(Result error, const char **text) {
  *text = error == NoDevice ? "no CUDA-capable device is detected" : "the stand-in's error";
  return Success;
}

Result cuDriverGetVersion(int *version) {
  return call(__func__, [&] { *version = setting("VERSION", 12040); });
}

Result cuInit(unsigned flags) {
  return call(__func__, [&] {
    require(flags == 0, "cuInit takes no flags");
    state.initialized = setting("DEVICES", 2) > 0;
    return state.initialized ? Success : NoDevice;
  });
}

Result cuDeviceGetCount(int *count) {
  return call(__func__, [&] { *count = setting("DEVICES", 2); });
}

Result cuDeviceGet(int *device, int ordinal) {
  return call(__func__, [&] {
    // A handle need not be the ordinal.
    *device = 100 + ordinal;
    return ordinal >= 0 && ordinal < setting("DEVICES", 2) ? Success : InvalidDevice;
  });
}

Result cuDeviceGetName(char *name, int length, int) {
  return call(__func__, [&] { std::strncpy(name, "Stand-in", length); });
}

Result cuDeviceGetAttribute(int *value, int attribute, int device) {
  return call(__func__, [&] {
    require(device >= 100, "a device's handle comes from cuDeviceGet");
    int capability = setting("CAPABILITY", 90);
    *value =
        std::map<int, int>{{75, capability / 10}, {76, capability % 10}, {97, mostSharedBytes()}}
            .at(attribute);
  });
}

Result cuDevicePrimaryCtxRetain(Context **context, int device) {
  return call(__func__, [&] {
    *context = &state.contexts[device];
    ++(*context)->references;
  });
}

Result cuDevicePrimaryCtxRelease_v2(int device) {
  return call(__func__, [&] {
    require(state.contexts[device].references > 0, "a context is retained before it is released");
    --state.contexts[device].references;
  });
}

Result cuCtxPushCurrent_v2(Context *context) {
  return call(__func__, [&] { stack.at(depth++) = context; });
}

Result cuCtxPopCurrent_v2(Context **context) {
  return call(__func__, [&] { *context = stack.at(--depth); });
}

Result cuCtxSynchronize() {
  return call(__func__, [&] {
    for (const auto &[stream, work] : current().streams)
      current().finish(stream);
    return current().error;
  });
}

Result cuStreamSynchronize(void *stream) {
  return call(__func__, [&] { return current().finish(stream); });
}

Result cuStreamIsCapturing(void *, int *status) {
  return call(__func__, [&] { *status = setting("CAPTURING", 0); });
}

Result cuMemGetInfo_v2(size_t *free, size_t *total) {
  return call(__func__, [&] {
    *total = totalMemory();
    *free = *total - std::min(*total, current().usedBytes);
  });
}

Result cuMemAlloc_v2(Address *address, size_t bytes) {
  return call(__func__, [&] {
    require(bytes > 0, "an allocation is not empty");
    if (std::cmp_greater(current().usedBytes + bytes, totalMemory()))
      return OutOfMemory;
    void *memory = std::memset(std::aligned_alloc(256, bytes / 256 * 256 + 256), 0xff, bytes);
    *address = reinterpret_cast<uintptr_t>(memory);
    current().allocations[*address] = bytes;
    current().usedBytes += bytes;
    return Success;
  });
}

Result cuMemFree_v2(Address address) {
  return call(__func__, [&] {
    require(current().allocations.contains(address), "memory is freed once, by its context");
    std::free(onDevice(address, 1));
    current().usedBytes -= current().allocations.extract(address).mapped();
  });
}

Result cuMemcpyHtoDAsync_v2(Address to, const void *from, size_t bytes, void *stream) {
  return call(__func__, [&] {
    enqueue(stream, [=, target = onDevice(to, bytes)] { std::memcpy(target, from, bytes); });
  });
}

Result cuMemcpyDtoHAsync_v2(void *to, Address from, size_t bytes, void *stream) {
  return call(__func__, [&] {
    enqueue(stream, [=, source = onDevice(from, bytes)] { std::memcpy(to, source, bytes); });
  });
}

Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t bytes, void *stream) {
  return call(__func__, [&] {
    enqueue(stream, [bytes, target = onDevice(to, bytes), source = onDevice(from, bytes)] {
      std::memcpy(target, source, bytes);
    });
  });
}

Result cuMemsetD8Async(Address to, unsigned char value, size_t bytes, void *stream) {
  return call(__func__, [&] {
    enqueue(stream, [=, target = onDevice(to, bytes)] { std::memset(target, value, bytes); });
  });
}

Result cuModuleLoadDataEx(void **module, const void *image, unsigned count, const int *options,
                          void **values) {
  return call(__func__, [&] {
    require(count == 2 && options[0] == 5 && options[1] == 6, "the error log comes with its size");
    return loadModule(module, static_cast<const char *>(image),
                      {static_cast<char *>(values[0]), reinterpret_cast<size_t>(values[1])});
  });
}

Result cuModuleUnload(LoadedModule *module) {
  return call(__func__, [&] {
    require(current().modules.erase(module) == 1, "a module is unloaded once, by its context");
    delete module;
  });
}

Result cuModuleGetFunction(Function **function, LoadedModule *module, const char *name) {
  return call(__func__, [&] {
    *function = module->contains(name) ? &module->at(name) : nullptr;
    return *function ? Success : NotFound;
  });
}

Result cuFuncSetAttribute(Function *function, int attribute, int value) {
  return call(__func__, [&] {
    require(attribute == 8 && value <= mostSharedBytes(), "the device has that shared memory");
    function->mostSharedBytes = value;
  });
}

Result cuLaunchKernel(Function *function, unsigned blocks, unsigned gridY, unsigned gridZ,
                      unsigned threads, unsigned blockY, unsigned blockZ, unsigned sharedBytes,
                      void *stream, void **parameters, void **extra) {
  return call(__func__, [&] {
    require(gridY * gridZ * blockY * blockZ == 1 && !extra, "launches have one dimension");
    launch(*function, blocks, threads, sharedBytes, stream, parameters);
  });
}

Result cuEventCreate(bool **event, unsigned) {
  return call(__func__, [&] { *event = new bool(false); });
}

Result cuEventDestroy_v2(const bool *event) {
  return call(__func__, [&] { delete event; });
}

Result cuEventRecord(bool *event, void *stream) {
  return call(__func__, [&] { enqueue(stream, [event] { *event = true; }); });
}

Result cuEventElapsedTime(float *milliseconds, const bool *start, const bool *end) {
  return call(__func__, [&] {
    require(*start && *end, "events have happened before they are compared");
    *milliseconds = 2;
  });
}

} // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming)

} // namespace standin
