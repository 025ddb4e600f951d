#include "compiler/backends/common/Backend.h"

#include "compiler/backends/cuda/CudaBackend.h"
#include "compiler/backends/opencl/OpenClBackend.h"
#include "passes/stages/Lowering.h"

namespace fusec {

StagedKernel Backend::stagesOf(KernelOp kernel) const {
  return std::get<StagedKernel>(lowerToStages(kernel));
}

std::unique_ptr<Backend> createBackend(const Options &options) {
  if (isCuda(options))
    return createCudaBackend(options);
  if (options.target == DeviceKind::OpenCl && options.dryRun)
    return createOpenClBackend(options, {.name = "any device", .hasF64 = true});
  if (options.target == DeviceKind::OpenCl)
    return createOpenClBackend(options, requireOpenClDevice(listOpenClDevices(), options.device));
  return createCpuBackend(options);
}

} // namespace fusec
