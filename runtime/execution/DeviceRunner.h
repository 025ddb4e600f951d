#pragma once

#include "runtime/device/Device.h"
#include "runtime/execution/CodeTable.h"
#include "runtime/execution/Executable.h"

#include <mutex>

namespace fusec {

/// Runs a plan on a device, which it opens on the first call. Any number of threads may share one.
///
/// Inputs in host memory are copied over. Results stay on a CUDA device if an input was there, or
/// under a CallerStream; otherwise they are copied back.
class DeviceRunner {
public:
  /// `plan` and `parameters`, which are row-major, must outlive it. `threads` is as for Executable.
  DeviceRunner(const Plan &plan, const Parameters &parameters, CodeSource compile,
               DeviceSource source, unsigned threads);

  /// `sizes` has the value of every SizeId, for inputs that fit the plan.
  void prepare(std::span<const int64_t> sizes);
  /// Compiles and loads these entries of Plan::code.
  void load(std::vector<uint32_t> indices);
  /// Runs the init block, whose code is loaded, unless that is done.
  void initialize(std::span<const Tensor> inputs, std::span<const int64_t> sizes);
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<const int64_t> sizes,
                          const LaunchObserver &observer);

private:
  class Call;

  Device &device();
  /// Both need the mutex.
  void loadKernels(Queue &queue, std::vector<uint32_t> missing);
  void initialize(Queue &queue, std::span<const Tensor> inputs, std::span<const int64_t> sizes);

  const Plan &plan;
  const Parameters &parameters;
  CodeSource compile;
  DeviceSource source;
  /// For the launches that run on the CPU.
  CodeTable hostCode;
  std::vector<bool> isHostCode;
  unsigned threads;

  std::mutex mutex;
  std::shared_ptr<Device> opened;
  /// An entry is set once, under the mutex.
  std::vector<DeviceKernel> kernels;
  /// By BufferId, the weights and constants. Fixed once `initialized`.
  std::vector<DeviceMemory> resident;
  bool initialized = false;
};

} // namespace fusec
