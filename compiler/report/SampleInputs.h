// Makes up the inputs that the user did not give.
#pragma once

#include "compiler/driver/Program.h"
#include "runtime/memory/Tensor.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusec {

struct SampleRequest {
  /// One entry per input of the model.
  std::vector<std::optional<Tensor>> given;
  std::map<std::string, int64_t> symbols;
  uint64_t seed = 0;
  /// Without it, the tensors that are made up have null data.
  bool withValues = true;
};

struct Sample {
  /// Every input, the given ones too.
  std::vector<Tensor> inputs;
  /// A line for each choice made.
  std::string notes;
};

/// Throws Error if what was given does not fit the model or contradicts itself.
Sample sampleInputs(const Program &program, const SampleRequest &request);

/// What sampling needs of a graph, as text for an artifact to keep: its arguments, the values that
/// they may take, and its assumptions about sizes.
std::string outlineOf(mlir::func::FuncOp graph);
/// The same inputs for an artifact as its model gets.
Sample sampleInputs(const std::string &name, const Executable &executable,
                    const std::string &outline, const SampleRequest &request);

/// The types and sizes of `sampleInputs`, with no data in the tensors that were not given.
Sample sampleSizes(const std::string &name, const Executable &executable, mlir::func::FuncOp graph,
                   const SampleRequest &request);

} // namespace fusec
