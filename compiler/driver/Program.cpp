#include "compiler/driver/Program.h"

#include "compiler/driver/InputLayout.h"
#include "runtime/execution/PlannedStrides.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"
#include "runtime/threads/OpenMp.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace fusec {
namespace {

/// Each compilation holds its own packed weights, and inputs can call for any number of them.
constexpr size_t kKeptForGood = 16;
constexpr size_t kMostKept = 32;

std::string describeSizes(const Compilation &compilation, std::span<const Tensor> inputs) {
  std::vector<std::string> parts;
  for (auto [port, input] : llvm::zip_equal(compilation.executable().plan().inputs, inputs))
    parts.push_back(fmt::format("{} [{}]", port.name, fmt::join(input.sizes, ", ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

} // namespace

Program::Program(std::shared_ptr<const Model> model, std::string name, Options options)
    : model(std::move(model)), modelName(std::move(name)), options(std::move(options)),
      hostThreads(this->options.openMp ? findOpenMp() : nullptr), seeds(this->options.seed),
      first{Compilation(*this->model, modelName, this->options, std::nullopt)} {
  const Plan &plan = signature().executable().plan();
  for (auto [index, port] : llvm::enumerate(plan.inputs))
    if (!port.sizes.empty() && plan.sizes[port.sizes.back()].kind != SizeOp::Kind::Constant)
      openRows.push_back(index);
}

const Compilation &Program::general() const {
  if (const std::optional<std::string> &input = first.values.missingInput())
    failForWantOfValues(*input);
  return first.compilation;
}

bool Program::isMadeFor(const Entry &entry, std::span<const Tensor> inputs) const {
  for (auto [position, index] : llvm::enumerate(openRows))
    if (index < inputs.size() &&
        tinyRowLength(inputs[index]) != (entry.rowLengths.empty() ? 0 : entry.rowLengths[position]))
      return false;
  return entry.values.holdFor(inputs);
}

void Program::keep(std::shared_ptr<const Entry> entry) const {
  if (later.size() < kKeptForGood)
    (later.empty() ? first : *later.back()).next = entry.get();
  if (later.size() == kMostKept) {
    pastCompileCount += later[kKeptForGood]->compilation.compileCount();
    later.erase(later.begin() + kKeptForGood);
  }
  later.push_back(std::move(entry));
}

std::shared_ptr<const Compilation> Program::compilationFor(std::span<const Tensor> inputs) const {
  std::shared_ptr<const Entry> entry = entryFor(inputs, {});
  return {entry, &entry->compilation};
}

std::shared_ptr<const Program::Entry> Program::entryFor(std::span<const Tensor> given,
                                                        const Entries &refused) const {
  std::vector<Tensor> inputs(given.begin(), given.end());
  for (Tensor &input : inputs) {
    if (!runsBackwards(input))
      continue;
    if (input.data && input.elementCount() <= kMaxFixedElements)
      input = input.rowMajor();
    else
      input = {input.type, input.sizes, rowMajorStrides(input.sizes)};
  }

  std::optional<Mismatch> mismatch = first.compilation.executable().check(inputs);
  bool breaksSignature = mismatch && mismatch->kind == Mismatch::Kind::Signature;
  if (breaksSignature && !model->mayTake(inputs))
    throw Error(mismatch->message);
  auto mayTake = [&](const Entry &entry) {
    return isMadeFor(entry, inputs) &&
           llvm::none_of(refused, [&](const auto &other) { return other.get() == &entry; });
  };
  if (!mismatch && mayTake(first))
    return {std::shared_ptr<void>(), &first};

  ForkSafeLock lock(growing);
  for (size_t index = 0; index < later.size(); ++index) {
    std::shared_ptr<const Entry> entry = later[index];
    if (!mayTake(*entry) || entry->compilation.executable().check(inputs))
      continue;
    if (index >= kKeptForGood)
      std::rotate(&later[index], &later[index] + 1, later.data() + later.size());
    return entry;
  }
  std::shared_ptr<Entry> entry;
  try {
    // A Compilation cannot be moved into place.
    entry = std::shared_ptr<Entry>( // NOLINT(modernize-make-shared)
        new Entry{Compilation(*model, modelName, options, inputs)});
  } catch (const OutOfMemory &) {
    throw;
  } catch (const Error &error) {
    if (breaksSignature)
      fail("{}\n{}", mismatch->message, error.what());
    throw;
  }
  mismatch = entry->compilation.executable().check(inputs);
  if (mismatch)
    fail("{} (the inputs are {})", mismatch->message, describeSizes(signature(), inputs));
  // Saved IR keeps the values that it was made for, whatever the example.
  if (!entry->values.holdFor(inputs))
    fail("the graph was saved for other values of its inputs; compile the model that it came from");
  for (size_t index : openRows)
    entry->rowLengths.push_back(tinyRowLength(inputs[index]));
  for (const Tensor &input : inputs)
    entry->example.push_back({input.type, input.sizes});
  keep(entry);
  return entry;
}

void Program::refuse(const Mismatch &mismatch, std::span<const Tensor> inputs) const {
  fail("{} (the inputs are {})", mismatch.message, describeSizes(signature(), inputs));
}

std::pair<std::shared_ptr<const Program::Entry>, std::vector<Tensor>>
Program::compileAndRun(std::span<const Tensor> inputs, const CallSeed &seed) const {
  for (Entries refused;;) {
    const Entry &entry = *refused.emplace_back(entryFor(inputs, refused));
    auto result = entry.compilation.executable().run(inputs, nullptr, seed);
    if (auto *outputs = std::get_if<std::vector<Tensor>>(&result))
      return {refused.back(), std::move(*outputs)};
    if (std::ranges::equal(entry.example, inputs, {}, &Tensor::sizes, &Tensor::sizes))
      refuse(std::get<Mismatch>(result), inputs);
  }
}

std::shared_ptr<const Compilation>
Program::compilationThatRuns(std::span<const Tensor> inputs) const {
  std::shared_ptr<const Entry> entry = entryFor(inputs, {});
  if (llvm::any_of(entry->compilation.executable().plan().blocks, [](const auto &block) {
        return llvm::any_of(block.guards, std::mem_fn(&Guard::mayRetry));
      }))
    entry = compileAndRun(runningForwards(inputs), seeds.next()).first;
  return {entry, &entry->compilation};
}

std::vector<Tensor> Program::observe(const Compilation &compilation, std::span<const Tensor> inputs,
                                     const LaunchObserver &observer) const {
  std::optional<LentThreads> lent;
  if (hostThreads)
    lent.emplace(hostThreads);
  auto result = compilation.executable().run(runningForwards(inputs), observer, seeds.next());
  if (auto *mismatch = std::get_if<Mismatch>(&result))
    refuse(*mismatch, inputs);
  return std::get<std::vector<Tensor>>(std::move(result));
}

void Program::warmUp() const {
  std::optional<LentThreads> lent;
  if (hostThreads)
    lent.emplace(hostThreads);
  std::vector<std::shared_ptr<const Entry>> entries;
  {
    ForkSafeLock lock(growing);
    entries = later;
  }
  if (!needsValues() || entries.empty()) {
    general().executable().warmUp();
    first.isWarm = true;
  }
  for (const std::shared_ptr<const Entry> &entry : entries) {
    entry->compilation.executable().warmUp();
    entry->isWarm = true;
  }
  isWarm = true;
}

uint64_t Program::compileCount() const {
  ForkSafeLock lock(growing);
  uint64_t count = pastCompileCount + first.compilation.compileCount();
  for (const std::shared_ptr<const Entry> &entry : later)
    count += entry->compilation.compileCount();
  return count;
}

std::optional<std::vector<Tensor>> Program::runWarm(std::span<const Tensor> inputs,
                                                    const CallSeed &seed) const {
  for (const Entry *entry = &first; entry; entry = entry->next) {
    if (!entry->isWarm || !entry->values.holdFor(inputs))
      continue;
    const Executable &executable = entry->compilation.executable();
    std::optional<Mismatch> mismatch = executable.check(inputs);
    // One that was made for inputs which pass its check has been tried.
    if (mismatch ? mismatch->kind != Mismatch::Kind::Strides : isMadeFor(*entry, inputs))
      continue;
    auto result = runWithPlannedStrides(executable, inputs, seed);
    if (auto *outputs = std::get_if<std::vector<Tensor>>(&result))
      return std::move(*outputs);
  }
  return std::nullopt;
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs) const {
  std::optional<LentThreads> lent;
  if (hostThreads)
    lent.emplace(hostThreads);
  CallSeed seed = seeds.next();
  for (const Entry *entry = &first; entry; entry = entry->next) {
    if (!isMadeFor(*entry, inputs) || (isWarm && !entry->isWarm))
      continue;
    auto result = entry->compilation.executable().run(inputs, nullptr, seed);
    if (auto *outputs = std::get_if<std::vector<Tensor>>(&result))
      return std::move(*outputs);
  }
  const Plan &plan = signature().executable().plan();
  for (const Port &output : plan.outputs)
    if (auto updated = updatedInput(plan, output);
        updated && *updated < inputs.size() && runsBackwards(inputs[*updated]))
      fail("input '{}' is updated in place, so its strides must not be negative; pass a contiguous "
           "array",
           plan.inputs[*updated].name);
  if (auto outputs = isWarm ? runWarm(inputs, seed) : std::nullopt)
    return std::move(*outputs);
  return compileAndRun(runningForwards(inputs), seed).second;
}

} // namespace fusec
