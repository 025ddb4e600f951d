// What a plan needs of an accelerator: memory, copies and launches.
#pragma once

#include "runtime/hooks/LaunchEvent.h"
#include "runtime/plan/Plan.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// Holds device memory. What `get()` gives is a handle, which the host must not dereference.
using DeviceMemory = std::shared_ptr<void>;
using DeviceKernel = std::shared_ptr<void>;

/// Kernels may take every buffer to be aligned so.
constexpr size_t deviceAlignment = 16;

/// Where a kernel reports one of Launch::faults. Any thread that meets the fault writes both.
struct FaultSlot {
  int64_t happened;
  int64_t value;
};

/// One phase of a launch.
struct DeviceLaunch {
  const Launch &launch;
  void *kernel;
  int64_t blocks;
  unsigned threadsPerBlock;
  size_t sharedBytes;
  /// The launch's buffers, its partial results, and a FaultSlot for each fault. Either of the last
  /// two is null if it is not needed.
  std::span<void *const> buffers;
  /// The values of Launch::sizes.
  std::span<const int64_t> sizes;
  /// Unless null, the launch is waited for, and adds its cost here.
  LaunchCost *cost;
};

/// Work that runs in order, on one of a device's streams. It belongs to the thread that opened it.
/// Every member throws Error.
class Queue {
public:
  virtual ~Queue() = default;

  enum class Use : uint8_t {
    ThisQueue, ///< It may be dropped, on any thread, once the work on it has been given here.
    AnyQueue   ///< Dropping it waits for the device.
  };
  virtual DeviceMemory allocate(size_t bytes, Use use = Use::ThisQueue) = 0;
  /// `from` may change as soon as this returns.
  virtual void upload(void *to, const void *from, size_t bytes) = 0;
  /// Waits until the bytes have arrived.
  virtual void download(void *to, const void *from, size_t bytes) = 0;
  virtual void copy(void *to, const void *from, size_t bytes) = 0;
  /// To the bytes from `offset` on. A device whose handles are no addresses overrides it.
  virtual void copyInto(void *to, size_t offset, const void *from, size_t bytes) {
    copy(static_cast<std::byte *>(to) + offset, from, bytes);
  }
  virtual void clear(void *to, size_t bytes) = 0;
  /// The result serves every queue of the device.
  virtual DeviceKernel load(const Code &code) = 0;
  virtual void launch(const DeviceLaunch &launch) = 0;
  /// Waits for all that was given so far.
  virtual void finish() = 0;
};

/// Any number of threads may share one.
class Device {
public:
  virtual ~Device() = default;

  virtual DeviceId id() const = 0;
  /// `stream` is a handle of the device's own API, or null for its default.
  virtual std::unique_ptr<Queue> open(void *stream) = 0;
};

/// While one exists, this thread's calls go to the caller's stream. They do not wait for the
/// device, and leave their results on it.
class CallerStream {
public:
  explicit CallerStream(void *stream);
  ~CallerStream();
  CallerStream(const CallerStream &) = delete;
  CallerStream &operator=(const CallerStream &) = delete;

  /// Null if there is none.
  static const CallerStream *current();

  void *const stream;

private:
  const CallerStream *previous;
};

/// Opens the caller's stream, or the default one.
std::unique_ptr<Queue> openQueue(Device &device);

} // namespace fusec
