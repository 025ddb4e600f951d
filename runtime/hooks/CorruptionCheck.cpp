#include "runtime/hooks/CorruptionCheck.h"

#include "runtime/support/Fork.h"
#include "runtime/threads/Cores.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstring>
#include <mutex>

namespace fusec {
namespace {

/// 0 while the check is off.
constinit std::atomic<double> checkedShare = 0;
constinit std::atomic<uint64_t> launches = 0;
constinit std::atomic<uint64_t> turns = 0;
constinit std::mutex mutex;

/// Never destroyed, since other threads may run until the very end. Needs the mutex.
CorruptionResult &findings() {
  static CorruptionResult &result = *new CorruptionResult;
  return result;
}

using Bytes = std::span<uint8_t>;

Bytes bytesOf(const Tensor &tensor) {
  return {static_cast<uint8_t *>(tensor.data), tensor.elementCount() * byteWidth(tensor.type)};
}

/// Two sets with no core in common, others each time. Both are empty if there are none such.
std::array<std::vector<int>, 2> splitCores(DeviceId device) {
  std::vector<int> cores = device.kind == DeviceKind::Cpu ? allowedCores() : std::vector<int>();
  if (cores.size() < 2)
    return {};
  std::ranges::rotate(cores, cores.begin() + turns++ % cores.size());
  auto middle = cores.begin() + cores.size() / 2;
  return {{{cores.begin(), middle}, {middle, cores.end()}}};
}

std::string describeCores(const std::vector<int> &cores) {
  return fmt::format("core{} {}", cores.size() == 1 ? "" : "s", fmt::join(cores, ", "));
}

/// Says how many bits differ, and where the first of them is.
std::pair<int64_t, std::string> compare(std::span<const Tensor> first,
                                        std::span<const Tensor> second) {
  int64_t bits = 0;
  std::string place;
  for (size_t result = 0; result < first.size(); ++result) {
    Bytes a = bytesOf(first[result]);
    Bytes b = bytesOf(second[result]);
    if (std::ranges::equal(a, b))
      continue;
    for (size_t i = 0; i < a.size(); ++i) {
      bits += std::popcount<uint8_t>(a[i] ^ b[i]);
      if (bits > 0 && place.empty())
        place = fmt::format("element {} of result {}", i / byteWidth(first[result].type), result);
    }
  }
  return {bits, place};
}

} // namespace

void startCorruptionCheck(double share) {
  ForkSafeLock lock(mutex);
  findings() = {};
  launches = 0;
  checkedShare = share;
}

void stopCorruptionCheck() { checkedShare = 0; }

CorruptionResult corruptionResult() {
  ForkSafeLock lock(mutex);
  CorruptionResult result = findings();
  result.launches = launches;
  return result;
}

bool isCheckingCorruption() { return checkedShare.load(std::memory_order_relaxed) > 0; }

std::vector<bool> chooseLaunchesToCheck(size_t count) {
  // Multiples of the golden ratio spread evenly, and keep step with no model's count of launches.
  constexpr uint64_t goldenRatio = 0x9e3779b97f4a7c15;
  uint64_t number = launches.fetch_add(count);
  double limit = std::ldexp(checkedShare, 53);
  std::vector<bool> chosen;
  chosen.reserve(count);
  while (chosen.size() < count)
    chosen.push_back(static_cast<double>(number++ * goldenRatio >> 11) < limit);
  return chosen;
}

void runTwice(const LaunchEvent &event, const std::function<void()> &kernel,
              const std::function<void(const std::function<void()> &)> &through) {
  std::array<std::vector<int>, 2> cores = splitCores(event.device);
  bool wereApart = !cores[0].empty();
  auto runOn = [&](const std::vector<int> &chosen) {
    through([&] {
      std::optional<OnCores> pinned;
      if (!chosen.empty())
        wereApart &= pinned.emplace(chosen).holds();
      kernel();
    });
  };

  // A kernel may read what it overwrites, so both runs must find the results as they are now.
  std::vector<Tensor> results = event.results();
  std::vector<Tensor> copies;
  copies.reserve(results.size());
  for (const Tensor &result : results)
    std::ranges::copy(
        bytesOf(result),
        bytesOf(copies.emplace_back(Tensor::allocate(result.type, result.sizes))).begin());
  runOn(cores[0]);
  for (size_t i = 0; i < results.size(); ++i)
    std::ranges::swap_ranges(bytesOf(results[i]), bytesOf(copies[i]));
  runOn(cores[1]);

  auto [bits, place] = compare(copies, results);
  ForkSafeLock lock(mutex);
  CorruptionResult &result = findings();
  ++result.checked;
  if (bits == 0 || ++result.corrupt > CorruptionResult::mostKept)
    return;
  std::string device = toString(event.device);
  std::string where =
      wereApart ? fmt::format(" ({}, then {})", describeCores(cores[0]), describeCores(cores[1]))
                : "";
  result.corruptions.push_back(
      {event.launch.name, device, bits,
       fmt::format("two runs of kernel '{}' on {}{} differ in {} bit{}, first in {}",
                   event.launch.name, device, where, bits, bits == 1 ? "" : "s", place)});
}

} // namespace fusec
