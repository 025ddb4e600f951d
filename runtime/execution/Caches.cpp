#include "runtime/execution/Caches.h"

#include "runtime/memory/Memory.h"
#include "runtime/plan/Steps.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>
#include <set>
#include <utility>

#include <pthread.h>

namespace fusec {
namespace {

struct Cache {
  /// Row-major, with its capacity along `axis`.
  Tensor buffer;
  size_t axis;
  /// From here on the buffer holds zeros.
  int64_t written;
  /// The length of each output that is alive.
  std::multiset<int64_t> held;
  bool isLeased = false;
  /// Only a call with the same one may append, since an allocator need not outlive the outputs of
  /// its own program.
  HostAllocator allocator = LentMemory::current();
};

/// Guards all of `caches()`, but for the elements.
constinit std::mutex mutex;

/// By address. It has no destructor, as tensors may be freed during exit.
std::map<const void *, Cache> &caches() {
  static auto &all = *new std::map<const void *, Cache>;
  return all;
}

/// The lock is only held for moments, so a fork need not wait as it does for a ForkGuard.
[[gnu::constructor(101)]] void lockCachesAcrossForks() {
  auto unlock = [] { mutex.unlock(); };
  pthread_atfork([] { mutex.lock(); }, unlock, unlock);
}

/// The owner of one output. The last of a cache frees it.
class Hold {
public:
  Hold() = default;
  Hold(const Hold &) = delete;
  Hold &operator=(const Hold &) = delete;

  ~Hold() {
    // Freeing may call the caller's allocator, so it comes after unlocking.
    std::map<const void *, Cache>::node_type last;
    if (!cache)
      return;
    std::scoped_lock lock(mutex);
    cache->held.erase(entry);
    if (cache->held.empty())
      last = caches().extract(cache->buffer.data);
  }

  /// Needs the lock.
  void lease(Cache &given, int64_t length) {
    entry = given.held.insert(length);
    cache = &given;
    given.isLeased = true;
  }

  Cache *cache = nullptr;

private:
  std::multiset<int64_t>::iterator entry;
};

int64_t countOf(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies());
}

/// A row-major buffer as lines, each of which holds all positions along one axis.
struct Lines {
  Lines(const Tensor &buffer, size_t axis)
      : start(static_cast<std::byte *>(buffer.data)),
        count(buffer.elementCount() == 0 ? 0 : countOf(std::span(buffer.sizes).first(axis))),
        step(buffer.strides[axis] * static_cast<int64_t>(byteWidth(buffer.type))),
        capacity(buffer.sizes[axis]) {}

  std::byte *at(int64_t line, int64_t position) const {
    return start + (line * capacity + position) * step;
  }

  void clear(int64_t begin, int64_t end) const {
    for (int64_t line = 0; line < count && begin < end; ++line)
      std::memset(at(line, begin), 0, (end - begin) * step);
  }

  std::byte *start;
  int64_t count;
  /// The bytes of one position.
  int64_t step;
  int64_t capacity;
};

/// Whether `past` is all that any caller still sees of the cache.
bool isLatest(const Cache &cache, const Tensor &past, size_t axis) {
  const Tensor &buffer = cache.buffer;
  if (cache.isLeased || cache.axis != axis || past.type != buffer.type ||
      past.sizes.size() != buffer.sizes.size())
    return false;
  for (size_t i = 0; i < past.sizes.size(); ++i)
    if (past.sizes[i] != (i == axis ? *cache.held.rbegin() : buffer.sizes[i]) ||
        (past.sizes[i] > 1 && past.strides[i] != buffer.strides[i]))
      return false;
  return true;
}

/// Outputs of one length have one address, so a call cannot tell which of them it was given. If it
/// replaced elements, it might undo what another branch has written.
bool mayHaveBranched(const Cache &cache, const Plan &plan, const Tie &tie) {
  if (cache.held.count(*cache.held.rbegin()) == 1)
    return false;
  bool isWritten = false;
  forEachLaunch(plan, [&](const Launch &launch) {
    isWritten |= std::ranges::count(std::span(launch.buffers).subspan(launch.operandCount),
                                    plan.inputs[tie.input].buffer) > 0;
  });
  return isWritten;
}

/// Whether some element of `input` may lie in the row-major `buffer`.
bool liesIn(const Tensor &input, const Tensor &buffer) {
  auto offset = reinterpret_cast<uintptr_t>(input.data) - reinterpret_cast<uintptr_t>(buffer.data);
  return offset < buffer.elementCount() * byteWidth(buffer.type);
}

/// Doubling keeps the cost of all moves together below that of two.
int64_t capacityFor(int64_t length) {
  constexpr uint64_t kLeast = 64;
  constexpr int64_t kMost = int64_t{1} << 61;
  return length > kMost ? length : static_cast<int64_t>(std::bit_ceil<uint64_t>(length + kLeast));
}

} // namespace

Tensor copyWithRoom(const Tensor &tensor, size_t axis, int64_t capacity) {
  std::vector<int64_t> sizes = tensor.sizes;
  int64_t length = std::exchange(sizes[axis], capacity);
  Tensor buffer = Tensor::allocate(tensor.type, std::move(sizes));
  Lines lines(buffer, axis);
  lines.clear(length, capacity);
  // The trailing axes, from `axis` on, are one line.
  Tensor line = tensor;
  line.sizes.erase(line.sizes.begin(), line.sizes.begin() + axis);
  line.strides.erase(line.strides.begin(), line.strides.begin() + axis);
  for (int64_t number = 0; number < lines.count && length > 0; ++number) {
    int64_t offset = 0;
    int64_t rest = number;
    for (size_t i = axis; i-- > 0; rest /= tensor.sizes[i])
      offset += rest % tensor.sizes[i] * tensor.strides[i];
    line.data = static_cast<std::byte *>(tensor.data) +
                offset * static_cast<int64_t>(byteWidth(tensor.type));
    std::memcpy(lines.at(number, 0), line.rowMajor().data, length * lines.step);
  }
  return buffer;
}

void CacheLease::EndLease::operator()(void *cache) const {
  std::scoped_lock lock(mutex);
  static_cast<Cache *>(cache)->isLeased = false;
}

CacheLease::CacheLease(const Plan &plan, std::span<const Tensor> inputs,
                       std::span<const int64_t> sizes)
    : placed(inputs.begin(), inputs.end()) {
  std::vector<bool> isTied(inputs.size());
  for (const Tie &tie : plan.ties)
    isTied[tie.input] = true;
  auto isReadUntied = [&](const Cache &cache) {
    for (size_t i = 0; i < inputs.size(); ++i)
      if (!isTied[i] && liesIn(inputs[i], cache.buffer))
        return true;
    return false;
  };

  leases.reserve(plan.ties.size());
  // By Tie::capacity. The first tie decides for those that share it. No stride depends on axis 0.
  std::map<SizeId, int64_t> capacities;
  for (const Tie &tie : plan.ties) {
    Tensor &past = placed[tie.input];
    SizeId lengthId = plan.outputs[tie.output].sizes[tie.axis];
    int64_t length = std::max(sizes[lengthId], past.sizes[tie.axis]);
    bool grows = lengthId != plan.inputs[tie.input].sizes[tie.axis];
    auto agreed = capacities.find(tie.capacity);
    bool isFree = tie.axis == 0 || agreed == capacities.end();
    int64_t wanted = !isFree ? agreed->second : grows ? capacityFor(length) : length;

    auto hold = std::make_shared<Hold>();
    {
      std::scoped_lock lock(mutex);
      if (auto found = caches().find(past.data); found != caches().end()) {
        Cache &cache = found->second;
        int64_t capacity = cache.buffer.sizes[cache.axis];
        if (isLatest(cache, past, tie.axis) && (isFree ? capacity >= length : capacity == wanted) &&
            cache.allocator == LentMemory::current() && !isReadUntied(cache) &&
            !mayHaveBranched(cache, plan, tie))
          hold->lease(cache, length);
      }
    }
    if (!hold->cache) {
      Cache fresh{copyWithRoom(past, tie.axis, wanted), tie.axis, 0};
      std::scoped_lock lock(mutex);
      const void *address = fresh.buffer.data;
      hold->lease(caches().emplace(address, std::move(fresh)).first->second, length);
    }
    Cache &cache = *hold->cache;
    leases.emplace_back(&cache);
    past.owner = std::move(hold);
    if (tie.axis != 0)
      capacities.try_emplace(tie.capacity, cache.buffer.sizes[tie.axis]);
    // What an output that is gone, or a call that failed, has left there.
    Lines(cache.buffer, tie.axis).clear(past.sizes[tie.axis], std::exchange(cache.written, length));
    moved |= past.strides != cache.buffer.strides;
    past.strides = cache.buffer.strides;
    past.data = cache.buffer.data;
  }
}

} // namespace fusec
