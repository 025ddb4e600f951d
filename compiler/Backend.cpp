#include "compiler/Backend.h"

#include "compiler/gpu/CudaBackend.h"
#include "passes/stages/Lowering.h"
#include "runtime/Error.h"

namespace fusec {

StagedKernel Backend::stagesOf(KernelOp kernel) const {
  return std::get<StagedKernel>(lowerToStages(kernel));
}

std::unique_ptr<Backend> createBackend(const Options &options) {
  if (options.target == DeviceKind::Cpu)
    return createCpuBackend(options);
  if (isCuda(options))
    return createCudaBackend(options);
  fail("this version of fusec cannot compile for the target '{}'; use the target 'cpu'",
       toString(options.target));
}

} // namespace fusec
