#pragma once

#include "runtime/CodeTable.h"
#include "runtime/Executable.h"
#include "runtime/Memory.h"

#include <optional>
#include <span>
#include <vector>

namespace fusec {

/// The state of one call: its sizes, arena, scratch and buffer addresses. One thread uses it at a
/// time. Later calls reuse it, and skip all size arithmetic while the shapes stay the same.
class Frame {
public:
  /// `threads` is as for Executable.
  Frame(const Plan &plan, const CodeTable &code, unsigned threads);

  bool isBoundTo(std::span<const Tensor> inputs) const;
  /// Works out the sizes for inputs shaped like these, or says why they do not fit.
  std::optional<Mismatch> match(std::span<const Tensor> inputs);
  /// The value of every SizeId, after `match`.
  std::span<const int64_t> sizes() const { return sizeValues; }
  /// Completes `match`: chooses variants and makes room for temporaries and scratch. `shared` has,
  /// by BufferId, the addresses of the buffers that outlive a call.
  void bind(std::span<const Tensor> inputs, std::span<void *const> shared);

  /// Both need a bound frame, and the code for its variants loaded.
  void runInit();
  std::vector<Tensor> run(std::span<const Tensor> inputs, const LaunchObserver &observer);

private:
  /// What the sizes decide about a step.
  struct Dispatch {
    size_t variant = 0;
    unsigned threads = 1;
    /// Per thread.
    size_t scratchBytes = 0;
    /// The values of Launch::sizes.
    std::vector<int64_t> sizes;
  };

  void placeTemporaries();
  void requireNoOverlap(std::span<const Tensor> inputs, size_t updated) const;
  void decide(const Launch &launch, Dispatch &dispatch);
  void decide(const Copy &copy, Dispatch &dispatch) const;
  unsigned threadsFor(int64_t bytesMoved, int64_t operations) const;
  void runStep(const Step &step, const Dispatch &dispatch, const LaunchObserver &observer);
  void runKernel(const Launch &launch, const Dispatch &dispatch) const;
  void runCopy(const Copy &copy, const Dispatch &dispatch) const;

  const Plan &plan;
  const CodeTable &code;
  unsigned threadLimit;

  /// The inputs that the frame is bound to, without their data.
  std::optional<std::vector<Tensor>> boundInputs;
  /// For each output, the input that it updates, if any.
  std::vector<std::optional<size_t>> updatedInputs;
  std::vector<int64_t> sizeValues;
  /// One for each of Plan::steps.
  std::vector<Dispatch> dispatches;
  /// By BufferId.
  std::vector<void *> addresses;
  /// The addresses of the running launch's buffers.
  std::vector<void *> arguments;
  MemoryBlock arena;
  MemoryBlock scratch;
};

} // namespace fusec
