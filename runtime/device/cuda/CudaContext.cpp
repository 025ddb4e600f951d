#include "runtime/device/cuda/CudaContext.h"

#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <bit>
#include <utility>

namespace fusec::cuda {
namespace {

/// In steps of at most an eighth, so that inputs of many sizes share a few blocks.
size_t sizeClass(size_t bytes) {
  constexpr size_t smallest = 512;
  return roundUp(std::max(bytes, smallest), std::max(smallest, std::bit_floor(bytes) / 8));
}

void *asHandle(Address address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

} // namespace

int findDevice(const Driver &driver, int32_t index) {
  int count = 0;
  driver.check(driver.deviceCount(&count), "count the CUDA devices");
  if (count == 0)
    fail(Remedy(
             "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use the target 'cpu' or 'cuda-sim'"),
         "there is no CUDA device");
  if (index < 0 || index >= count)
    fail(Remedy("choose a device below that, or check CUDA_VISIBLE_DEVICES"),
         "there is no CUDA device {}, since the driver shows {}", index, count);
  int device = 0;
  driver.check(driver.device(&device, index), "open the CUDA device");
  return device;
}

unsigned capabilityOf(const Driver &driver, int device) {
  int major = 0;
  int minor = 0;
  driver.check(driver.deviceAttribute(&major, attributeCapabilityMajor, device),
               "query the device");
  driver.check(driver.deviceAttribute(&minor, attributeCapabilityMinor, device),
               "query the device");
  return 10 * major + minor;
}

std::shared_ptr<Context> Context::of(int32_t index) {
  // Never destroyed, since a tensor may outlive every static object.
  static auto &mutex = *new std::mutex;
  static auto &contexts = *new std::map<int32_t, std::weak_ptr<Context>>;
  ForkSafeLock lock(mutex);
  std::shared_ptr<Context> context = contexts[index].lock();
  if (!context)
    contexts[index] = context = std::make_shared<Context>(index);
  return context;
}

Context::Context(int32_t index)
    : driver(Driver::get()), index(index), device(findDevice(driver, index)) {
  driver.check(driver.retainContext(&handle, device), fmt::format("open CUDA device {}", index));
}

// Here and in the deleters, an error means that the driver is gone, and with it what we would free.
Context::~Context() {
  if (Current current(*this); current.result == success)
    releaseUnused();
  driver.releaseContext(device);
}

Context::Current::Current(const Context &context)
    : result(context.driver.pushContext(context.handle)), driver(context.driver) {}

Context::Current::~Current() {
  Handle popped = nullptr;
  if (result == success)
    driver.popContext(&popped);
}

void Context::releaseUnused() {
  std::multimap<Shelf, Address> blocks;
  {
    ForkSafeLock lock(mutex);
    blocks.swap(unused);
    unusedBytes = 0;
  }
  if (!blocks.empty())
    driver.finishContext();
  for (const auto &[shelf, address] : blocks)
    driver.free(address);
}

Address Context::reserve(size_t bytes) {
  Address address = 0;
  Result result = driver.allocate(&address, bytes);
  if (result == outOfMemory) {
    releaseUnused();
    result = driver.allocate(&address, bytes);
  }
  if (size_t free = 0, total = 0;
      result == outOfMemory && driver.memoryInfo(&free, &total) == success)
    fail(Remedy("use smaller inputs, or free what else uses the device (under PyTorch, "
                "torch.cuda.empty_cache())"),
         "out of memory on CUDA device {}: {} bytes are needed, and {} of {} are free", index,
         bytes, free, total);
  driver.check(result, "allocate device memory");
  return address;
}

DeviceMemory Context::allocate(size_t bytes) {
  Address address = reserve(std::max<size_t>(bytes, 1));
  return {asHandle(address), [self = shared_from_this(), address](void *) {
            if (Current current(*self); current.result == success) {
              self->driver.finishContext();
              self->driver.free(address);
            }
          }};
}

DeviceMemory Context::allocateFor(Handle stream, size_t bytes) {
  auto streamBits = reinterpret_cast<uintptr_t>(stream);
  bytes = sizeClass(bytes);
  Shelf shelf{streamBits,
              streamBits == perThreadStream ? std::this_thread::get_id() : std::thread::id(),
              bytes};
  Address address = 0;
  size_t idle = 0;
  {
    ForkSafeLock lock(mutex);
    if (auto block = unused.extract(shelf)) {
      address = block.mapped();
      unusedBytes -= bytes;
    }
    idle = unusedBytes;
  }
  // The host's own allocator cannot ask us for memory, so the pool does not grow past what is free.
  if (size_t free = 0, total = 0;
      address == 0 && idle != 0 && driver.memoryInfo(&free, &total) == success && idle > free)
    releaseUnused();
  if (address == 0)
    address = reserve(bytes);
  return {asHandle(address), [self = shared_from_this(), shelf, address, bytes](void *) {
            ForkSafeLock lock(self->mutex);
            self->unused.emplace(shelf, address);
            self->unusedBytes += bytes;
          }};
}

} // namespace fusec::cuda
