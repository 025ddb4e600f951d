#pragma once

#include "compiler/plan/Planner.h"

#include <unordered_map>

namespace fusec {

Expr bytesMovedBy(const StagedKernel &kernel);

/// Turns scheduled kernels into launches, and adds the recipes for their code to `result`. Equal
/// kernels share their code.
class LaunchMaker {
public:
  LaunchMaker(const Backend &backend, SizeTable &sizes, PlannedFunction &result)
      : backend(backend), sizes(sizes), result(result) {}

  /// The launch still lacks its buffers.
  Launch make(KernelOp kernel, const std::shared_ptr<const StagedKernel> &staged);

private:
  void describeContents(KernelOp kernel, Launch &launch);
  std::string symbolName(llvm::StringRef label) const;
  std::pair<size_t, bool> findCode(KernelOp kernel);

  const Backend &backend;
  SizeTable &sizes;
  PlannedFunction &result;
  std::unordered_map<size_t, llvm::SmallVector<std::pair<KernelOp, size_t>, 1>> distinctKernels;
};

} // namespace fusec
