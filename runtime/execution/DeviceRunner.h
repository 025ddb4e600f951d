#pragma once

#include "runtime/device/Device.h"
#include "runtime/execution/CodeTable.h"
#include "runtime/execution/Executable.h"
#include "runtime/execution/Walk.h"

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
               DeviceSource source, unsigned threads, Work work = Work::Done);

  /// `sizes` has the value of every SizeId, for inputs that fit the plan.
  void prepare(std::span<const int64_t> sizes);
  void prepareCode(std::vector<uint32_t> indices);
  /// Uploads and prepares the weights, unless that is done.
  void initialize(std::span<const Tensor> inputs, std::span<int64_t> sizes);
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::span<int64_t> sizes,
                          const LaunchObserver &observer, CallSeed seed = {});

private:
  class Call;

  Device &device();
  void initializeOn(Queue &queue, std::span<const Tensor> inputs, std::span<int64_t> sizes);
  /// Both need the mutex. The second adds the init block, unless that has run.
  void loadCode(Queue &queue, std::vector<uint32_t> indices);
  void loadBlocks(Queue &queue, std::vector<BlockId> blocks, std::span<const int64_t> sizes);

  const Plan &plan;
  const LateSizes late;
  const Parameters &parameters;
  CodeSource compile;
  DeviceSource source;
  /// For the launches that run on the CPU.
  CodeTable hostCode;
  std::vector<bool> isHostCode;
  unsigned threads;
  Work work;
  /// By BlockId, its Held buffers.
  std::vector<std::vector<BufferId>> held;
  size_t cellCount;

  std::mutex mutex;
  std::shared_ptr<Device> opened;
  /// An entry is set once, under the mutex.
  std::vector<DeviceKernel> kernels;
  /// By BufferId, the weights and constants. Fixed once `initialized`.
  std::vector<DeviceMemory> resident;
  bool initialized = false;
};

} // namespace fusec
