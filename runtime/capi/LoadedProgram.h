#pragma once

#include "runtime/artifact/LoadedModel.h"
#include "runtime/capi/Handle.h"
#include "runtime/threads/ThreadPool.h"

namespace fusec {

/// A handle with an artifact behind it.
struct LoadedProgram final : fusec_program {
  LoadedProgram(std::string name, std::unique_ptr<LoadedModel> loaded, LentThreads::Runner openMp)
      : fusec_program(std::move(name), loaded->executable().plan(), true), model(std::move(loaded)),
        openMp(openMp) {}

  std::vector<Tensor> run(std::span<const Tensor> given) const override;
  void warmUp() const override;

  std::unique_ptr<LoadedModel> model;
  /// Null unless the option `openmp` is in force.
  LentThreads::Runner openMp;
};

} // namespace fusec
