#include "runtime/execution/PreparedWeights.h"

#include "runtime/plan/Steps.h"
#include "runtime/support/Fork.h"

#include <algorithm>
#include <string>
#include <unordered_map>

#include <malloc.h>

namespace fusec {

struct PreparedWeights::Contents {
  /// Its recipe names these by their addresses, which must not pass to anything else.
  std::vector<std::shared_ptr<void>> sources;
  /// What comes from constants alone may be the same in another model. Sharing it would keep all of
  /// this model's block alive, and call its allocator after its end.
  bool comesFromWeights = false;
  /// Null until an executable has made it and kept it. The registry's mutex guards both.
  std::shared_ptr<MemoryBlock> memory;
  std::byte *address = nullptr;
};

namespace {

using Contents = PreparedWeights::Contents;

/// Packing so many takes longer than a walk through the heap.
constexpr size_t leastBytesWorthTrimming = size_t(32) << 20;
/// A recipe holds a copy of each constant.
constexpr size_t mostCopiedBytes = 4 << 10;

/// All that decides the bytes of a buffer.
class Recipe {
public:
  explicit Recipe(Buffer::Kind kind) { add(kind); }

  template <typename T>
  Recipe &add(const T &plain) {
    return addBytes(std::as_bytes(std::span(&plain, 1)));
  }
  Recipe &addBytes(std::span<const std::byte> bytes) {
    text += std::to_string(bytes.size()) + ':';
    text.append(reinterpret_cast<const char *>(bytes.data()), bytes.size());
    return *this;
  }
  Recipe &addSource(std::shared_ptr<void> source) {
    return add(reinterpret_cast<uintptr_t>(sources.emplace_back(std::move(source)).get()));
  }

  std::string text;
  std::vector<std::shared_ptr<void>> sources;
  bool hasWeights = false;
};

struct Registry {
  std::shared_ptr<Contents> find(const Recipe &recipe) {
    std::weak_ptr<Contents> &entry = byRecipe[recipe.text];
    std::shared_ptr<Contents> found = entry.lock();
    if (!found)
      entry = found = std::make_shared<Contents>(Contents{recipe.sources, recipe.hasWeights});
    return found;
  }

  std::mutex mutex;
  std::unordered_map<std::string, std::weak_ptr<Contents>> byRecipe;
};

/// Never destroyed, as programs may be freed during exit.
Registry &registry() {
  static auto *all = new Registry;
  return *all;
}

/// Where the next buffer can start.
size_t after(size_t offset, size_t bytes) {
  return __builtin_add_overflow(offset, roundUp(bytes, MemoryBlock::alignment), &offset) ? SIZE_MAX
                                                                                         : offset;
}

std::vector<BufferId> buffersOf(const Step &step, bool results) {
  if (const auto *copy = std::get_if<Copy>(&step))
    return {results ? copy->to : copy->from};
  const auto &launch = std::get<Launch>(step);
  auto middle = launch.buffers.begin() + launch.operandCount;
  return results ? std::vector(middle, launch.buffers.end())
                 : std::vector(launch.buffers.begin(), middle);
}

/// What each buffer holds after the init block, by BufferId.
std::vector<std::shared_ptr<Contents>> identify(const Plan &plan, const Parameters &parameters,
                                                const CodeTable &code,
                                                std::span<const int64_t> sizes) {
  std::vector<std::shared_ptr<Contents>> contents(plan.buffers.size());
  auto contentsOf = [&](BufferId id) {
    const Buffer &buffer = plan.buffers[id];
    if (contents[id])
      return contents[id];
    const Tensor *weight =
        buffer.kind == Buffer::Kind::Parameter ? &parameters.at(buffer.name) : nullptr;
    // The caller's memory may hold something else for the next executable.
    bool isCallers = buffer.kind == Buffer::Kind::Input || (weight && !weight->owner);
    if (isCallers || buffer.contents.size() > mostCopiedBytes)
      return contents[id] = std::make_shared<Contents>();
    Recipe recipe(buffer.kind);
    recipe.add(sizes[buffer.bytes]).addBytes(std::as_bytes(std::span(buffer.contents)));
    recipe.hasWeights = weight != nullptr;
    if (weight)
      recipe.addSource(weight->owner).add(reinterpret_cast<uintptr_t>(weight->data));
    return contents[id] = registry().find(recipe);
  };
  auto identifyResults = [&](const Launch &launch) {
    Recipe recipe(Buffer::Kind::Prepared);
    for (const Phase &phase : launch.variants[chooseVariant(launch, sizes)].phases)
      if (sizes[phase.tasks] > 0)
        recipe.add(sizes[phase.tasks]).addBytes(code.imageOf(phase.code));
    for (SizeId size : launch.sizes)
      recipe.add(sizes[size]);
    // A scatter starts from what its result holds.
    for (BufferId id : launch.buffers) {
      recipe.addSource(contentsOf(id));
      recipe.hasWeights |= contents[id]->comesFromWeights;
    }
    for (size_t index = launch.operandCount; index < launch.buffers.size(); ++index)
      contents[launch.buffers[index]] = registry().find(recipe.add(index));
  };
  forEachStep(plan, initBlock,
              Overloaded{identifyResults,
                         [&](const Copy &copy) { contents[copy.to] = contentsOf(copy.from); },
                         [](const auto &) {}});
  return contents;
}

} // namespace

PreparedWeights::PreparedWeights(const Plan &plan, const Parameters &parameters,
                                 const CodeTable &code, std::span<const int64_t> sizes,
                                 std::span<void *> addresses)
    : steps(plan.blocks[initBlock].steps), contents(plan.buffers.size()) {
  auto isPrepared = [&](BufferId id) { return plan.buffers[id].kind == Buffer::Kind::Prepared; };
  std::vector<bool> isMissing(plan.buffers.size());
  ForkSafeLock lock(registry().mutex);
  std::erase_if(registry().byRecipe, [](const auto &entry) { return entry.second.expired(); });
  // The compiler puts no chain there.
  if (countSteps<Chain>(plan, initBlock) == 0)
    contents = identify(plan, parameters, code, sizes);
  bool foundAny = false;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    isMissing[id] = isPrepared(id) && !(contents[id] && contents[id]->memory);
    if (isPrepared(id) && !isMissing[id]) {
      addresses[id] = contents[id]->address;
      foundAny = true;
    }
  }
  for (size_t index = foundAny ? steps.size() : 0; index-- > 0;) {
    std::vector<BufferId> results = buffersOf(steps[index], /*results=*/true);
    if (std::ranges::none_of(results, [&](BufferId id) { return isMissing[id]; })) {
      steps.erase(steps.begin() + static_cast<ptrdiff_t>(index));
      continue;
    }
    // It must not write to what others are reading.
    for (BufferId id : results)
      isMissing[id] = true;
    for (BufferId id : buffersOf(steps[index], /*results=*/false))
      isMissing[id] = isMissing[id] || !isPrepared(id);
  }

  std::vector<size_t> offsets;
  size_t bytes = 0;
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    if (!isPrepared(id) || !isMissing[id])
      continue;
    made.push_back(id);
    offsets.push_back(bytes);
    bytes = after(bytes, sizes[plan.buffers[id].bytes]);
  }
#ifdef __GLIBC__
  // Memory peaks while weights are packed, and the compiler has just freed some megabytes.
  if (bytes >= leastBytesWorthTrimming)
    malloc_trim(0);
#endif
  memory = std::make_shared<MemoryBlock>(bytes);
  for (size_t index = 0; index < made.size(); ++index)
    addresses[made[index]] = places.emplace_back(memory->data() + offsets[index]);
}

size_t PreparedWeights::bytesOf(const Plan &plan, std::span<const int64_t> sizes) {
  size_t bytes = 0;
  for (const Buffer &buffer : plan.buffers)
    if (buffer.kind == Buffer::Kind::Prepared)
      bytes = after(bytes, sizes[buffer.bytes]);
  return bytes;
}

void PreparedWeights::share() {
  steps.clear();
  ForkSafeLock lock(registry().mutex);
  for (size_t index = 0; index < made.size(); ++index) {
    if (Contents *kept = contents[made[index]].get();
        kept && kept->comesFromWeights && !kept->memory) {
      kept->memory = memory;
      kept->address = places[index];
    }
  }
}

} // namespace fusec
