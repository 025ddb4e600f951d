#include "compiler/Program.h"

#include "compiler/InputLayout.h"
#include "runtime/Error.h"
#include "runtime/Fork.h"
#include "runtime/OpenMp.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

std::string describeSizes(const Compilation &compilation, std::span<const Tensor> inputs) {
  std::vector<std::string> parts;
  for (auto [port, input] : llvm::zip_equal(compilation.executable().plan().inputs, inputs))
    parts.push_back(fmt::format("{} [{}]", port.name, fmt::join(input.sizes, ", ")));
  return fmt::format("{}", fmt::join(parts, ", "));
}

} // namespace

Program::Program(std::unique_ptr<Model> model, std::string name, Options options)
    : model(std::move(model)), modelName(std::move(name)), options(std::move(options)),
      hostThreads(this->options.openMp ? findOpenMp() : nullptr),
      first{Compilation(*this->model, modelName, this->options, std::nullopt)} {
  const Plan &plan = general().executable().plan();
  for (auto [index, port] : llvm::enumerate(plan.inputs))
    if (!port.sizes.empty() && plan.sizes[port.sizes.back()].kind != SizeOp::Kind::Constant)
      openRows.push_back(index);
}

bool Program::isMadeFor(const Entry &entry, std::span<const Tensor> inputs) const {
  for (auto [position, index] : llvm::enumerate(openRows))
    if (index < inputs.size() &&
        tinyRowLength(inputs[index]) != (entry.rowLengths.empty() ? 0 : entry.rowLengths[position]))
      return false;
  return true;
}

const Compilation &Program::compilationFor(std::span<const Tensor> given) const {
  std::vector<Tensor> inputs(given.begin(), given.end());
  for (Tensor &input : inputs)
    if (runsBackwards(input))
      input.strides = rowMajorStrides(input.sizes);

  ForkSafeLock lock(growing);
  const Entry *last = nullptr;
  for (const Entry *entry = &first; entry; entry = entry->next) {
    std::optional<Mismatch> mismatch = entry->compilation.executable().check(inputs);
    if (!mismatch && isMadeFor(*entry, inputs))
      return entry->compilation;
    if (mismatch && mismatch->kind == Mismatch::Kind::Signature && entry == &first)
      throw Error(mismatch->message);
    last = entry;
  }
  std::unique_ptr<Entry> entry(new Entry{Compilation(*model, modelName, options, inputs)});
  if (std::optional<Mismatch> mismatch = entry->compilation.executable().check(inputs))
    fail("{} (the inputs are {})", mismatch->message, describeSizes(general(), inputs));
  for (size_t index : openRows)
    entry->rowLengths.push_back(tinyRowLength(inputs[index]));
  last->next = later.emplace_back(std::move(entry)).get();
  return later.back()->compilation;
}

std::vector<Tensor> Program::run(std::span<const Tensor> inputs,
                                 const LaunchObserver &observer) const {
  LentThreads lent(hostThreads);
  for (const Entry *entry = &first; entry; entry = entry->next) {
    if (!isMadeFor(*entry, inputs))
      continue;
    auto result = entry->compilation.executable().run(inputs, observer);
    if (auto *outputs = std::get_if<std::vector<Tensor>>(&result))
      return std::move(*outputs);
  }
  const Plan &plan = general().executable().plan();
  for (const Port &output : plan.outputs)
    if (auto updated = updatedInput(plan, output);
        updated && *updated < inputs.size() && runsBackwards(inputs[*updated]))
      fail("input '{}' is updated in place, so its strides must not be negative; pass a contiguous "
           "array",
           plan.inputs[*updated].name);
  std::vector<Tensor> forwards = runningForwards(inputs);
  return std::get<std::vector<Tensor>>(
      compilationFor(forwards).executable().run(forwards, observer));
}

} // namespace fusec
