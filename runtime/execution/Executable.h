#pragma once

#include "runtime/device/Device.h"
#include "runtime/execution/Seeds.h"
#include "runtime/hooks/LaunchEvent.h"
#include "runtime/memory/Tensor.h"
#include "runtime/plan/Signature.h"

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// Compiles the entries of Plan::code with these indices, all of which a call is about to need.
using CodeSource = std::function<std::vector<Code>(std::span<const uint32_t>)>;

/// Opens the device that a plan runs on. Throws Error.
using DeviceSource = std::function<std::shared_ptr<Device>()>;

/// A plan, ready to be called. All state of a call belongs to that call, so any number of threads
/// may use one executable at once.
class Executable {
public:
  /// `threads` is an upper limit; 0 means every usable core. Without `compile`, the plan must hold
  /// all its code, and without `device` it must be for the CPU. Throws Error if a parameter is
  /// missing or this CPU lacks a feature.
  Executable(Plan plan, Parameters parameters, unsigned threads, CodeSource compile = nullptr,
             DeviceSource device = nullptr);
  ~Executable();
  Executable(const Executable &) = delete;
  Executable &operator=(const Executable &) = delete;

  const Plan &plan() const;

  /// Reads only types, sizes and strides, so `data` may be null.
  std::optional<Mismatch> check(std::span<const Tensor> inputs) const;
  /// The value of every SizeId, for inputs that pass `check`. Late sizes have their estimates.
  std::vector<int64_t> sizesFor(std::span<const Tensor> inputs) const;
  /// Compiles and loads the code that these inputs need, if late sizes are as estimated. `run`
  /// does so too, on first use.
  void prepare(std::span<const Tensor> inputs) const;
  /// Compiles and loads all code. It also prepares the weights, unless that needs a frozen input.
  void warmUp() const;

  /// Gives fresh outputs, which the caller owns (or an input, where the plan updates it, or part of
  /// a cache, where it has a tie), or why the inputs do not fit. A guard in a branch
  /// or loop may show that only after kernels have run. Throws Error on a kernel's fault.
  std::variant<std::vector<Tensor>, Mismatch> run(std::span<const Tensor> inputs,
                                                  const LaunchObserver &observer = nullptr,
                                                  CallSeed seed = {}) const;

private:
  struct State;
  std::unique_ptr<State> state;
};

/// The index of the first variant whose guard holds.
size_t chooseVariant(const Launch &launch, std::span<const int64_t> sizes);
/// The entries of Plan::code that these blocks run with these sizes, sorted.
std::vector<uint32_t> codeNeeded(const Plan &plan, std::span<const BlockId> blocks,
                                 std::span<const int64_t> sizes);
/// Those entries of `stored`. The empty ones are compiled, in one batch.
std::vector<Code> fetchCode(std::span<const Code> stored, std::span<const uint32_t> indices,
                            const CodeSource &compile);

} // namespace fusec
