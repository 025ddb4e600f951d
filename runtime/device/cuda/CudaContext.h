#pragma once

#include "runtime/device/Device.h"
#include "runtime/device/cuda/CudaDriver.h"

#include <map>
#include <memory>
#include <mutex>
#include <thread>

namespace fusec::cuda {

/// A device's primary context, which PyTorch and the CUDA runtime use too, and our pool of its
/// memory. Programs and tensors share it, and the last one gives both back. Any thread may use it.
class Context : public std::enable_shared_from_this<Context> {
public:
  /// Throws Error.
  static std::shared_ptr<Context> of(int32_t index);
  explicit Context(int32_t index);
  ~Context();
  Context(const Context &) = delete;
  Context &operator=(const Context &) = delete;

  /// While one exists, this thread's calls go to the context. The caller's own then comes back.
  class Current {
  public:
    explicit Current(const Context &context);
    ~Current();
    Current(const Current &) = delete;
    Current &operator=(const Current &) = delete;

    const Result result;

  private:
    const Driver &driver;
  };

  /// The context must be current. Freed memory serves only the stream that had it, on which later
  /// work is in order anyway, so neither step waits for the device.
  DeviceMemory allocateFor(Handle stream, size_t bytes);
  /// Outside the pool.
  DeviceMemory allocate(size_t bytes);

  const Driver &driver;
  const int32_t index;
  const int device;

private:
  /// The default stream of each thread has the same handle.
  using Shelf = std::tuple<uintptr_t, std::thread::id, size_t>;

  Address reserve(size_t bytes);
  void releaseUnused();

  Handle handle = nullptr;
  std::mutex mutex;
  std::multimap<Shelf, Address> unused;
  size_t unusedBytes = 0;
};

/// The driver's handle for a device. Throws Error.
int findDevice(const Driver &driver, int32_t index);
/// Its compute capability, times ten. Throws Error.
unsigned capabilityOf(const Driver &driver, int device);

} // namespace fusec::cuda
