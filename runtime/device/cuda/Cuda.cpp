#include "runtime/device/cuda/Cuda.h"

#include "runtime/device/cuda/CudaArguments.h"
#include "runtime/device/cuda/CudaContext.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace fusec {
namespace {

using cuda::Address;
using cuda::Context;
using cuda::Driver;
using cuda::Handle;

Address addressOf(const void *handle) { return reinterpret_cast<uintptr_t>(handle); }

/// The number that follows `directive`, times ten if it has a decimal place.
unsigned numberAfter(std::string_view ptx, std::string_view directive) {
  size_t at = ptx.find(directive);
  const char *next =
      ptx.data() + (at == std::string_view::npos ? ptx.size() : at + directive.size());
  unsigned number = 0;
  next = std::from_chars(next, ptx.data() + ptx.size(), number).ptr;
  return ptx.substr(next - ptx.data()).size() > 1 && *next == '.' ? 10 * number + (next[1] - '0')
                                                                  : number;
}

/// The oldest CUDA, as the driver numbers it, that knows a version of PTX. PTX 7.1 came with CUDA
/// 11.1 and so on, until 8.5 served both 12.5 and 12.6.
int cudaVersionFor(unsigned ptxVersion) {
  unsigned cuda = ptxVersion + 40 + (ptxVersion > 85 && ptxVersion < 90 ? 1 : 0);
  return static_cast<int>(cuda / 10 * 1000 + cuda % 10 * 10);
}

struct Module {
  explicit Module(std::shared_ptr<Context> context) : context(std::move(context)) {}
  Module(const Module &) = delete;
  Module &operator=(const Module &) = delete;
  ~Module() {
    if (Context::Current current(*context); handle && current.result == cuda::success) {
      // Its kernel may still be running.
      context->driver.finishContext();
      context->driver.unloadModule(handle);
    }
  }

  std::shared_ptr<Context> context;
  Handle handle = nullptr;
  Handle function = nullptr;
};

class CudaQueue : public Queue {
public:
  CudaQueue(std::shared_ptr<Context> given, Handle stream)
      : context(std::move(given)), driver(context->driver), current(*context), stream(stream) {
    driver.check(current.result, "use the CUDA device");
    int capturing = 0;
    driver.check(driver.isCapturing(stream, &capturing), "use the CUDA stream");
    // A replay would use memory that the pool has since given to someone else.
    if (capturing != 0)
      fail(Remedy("call it outside the capture"), "a program cannot be captured in a CUDA graph");
  }

  DeviceMemory allocate(size_t bytes, Use use) override {
    return use == Use::ThisQueue ? context->allocateFor(stream, bytes) : context->allocate(bytes);
  }

  void upload(void *to, const void *from, size_t bytes) override {
    if (bytes == 0)
      return;
    driver.check(driver.upload(addressOf(to), from, bytes, stream), "copy to the device");
    // The copy may read pinned memory after it has returned.
    finish();
  }

  void download(void *to, const void *from, size_t bytes) override {
    if (bytes == 0)
      return;
    driver.check(driver.download(to, addressOf(from), bytes, stream), "copy from the device");
    finish();
  }

  void copy(void *to, const void *from, size_t bytes) override {
    if (bytes != 0)
      driver.check(driver.copy(addressOf(to), addressOf(from), bytes, stream),
                   "copy on the device");
  }

  void clear(void *to, size_t bytes) override {
    driver.check(driver.fill(addressOf(to), 0, bytes, stream), "clear device memory");
  }

  void finish() override { driver.check(driver.finishStream(stream), "finish the device's work"); }

  DeviceKernel load(const Code &code) override {
    std::string ptx(code.image.begin(), code.image.end());
    requireSupport(ptx);
    std::string name = ptx.substr(code.entry, ptx.find('(', code.entry) - code.entry);
    auto module = std::make_shared<Module>(context);
    std::array<char, 2048> log{};
    std::array options{cuda::jitErrorLog, cuda::jitErrorLogBytes};
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the driver takes a number in a pointer's place.
    std::array<void *, 2> values{log.data(), reinterpret_cast<void *>(log.size() - 1)};
    Handle loaded = nullptr;
    cuda::Result result =
        driver.loadModule(&loaded, ptx.c_str(), options.size(), options.data(), values.data());
    driver.check(result, fmt::format("load the kernel '{}'{}", name,
                                     log.front() == '\0' ? "" : fmt::format(" ({})", log.data())));
    module->handle = loaded;
    driver.check(driver.findFunction(&module->function, loaded, name.c_str()), "find the kernel");
    // Without this, a block gets at most 48 KB.
    int mostShared = 0;
    driver.check(
        driver.deviceAttribute(&mostShared, cuda::attributeMostSharedBytes, context->device),
        "query the device");
    driver.check(driver.setFunctionAttribute(
                     module->function, cuda::functionAttributeMostDynamicSharedBytes, mostShared),
                 "give the kernel its shared memory");
    return module;
  }

  void launch(const DeviceLaunch &launch) override {
    CudaArguments arguments(*this, launch);
    std::vector<void *> pointers;
    pointers.reserve(arguments.parameters.size());
    for (uint64_t &parameter : arguments.parameters)
      pointers.push_back(&parameter);
    std::shared_ptr<void> start = launch.cost ? recordEvent() : nullptr;
    if (cuda::Result result = driver.launch(static_cast<Module *>(launch.kernel)->function,
                                            arguments.blocks, 1, 1, launch.threadsPerBlock, 1, 1,
                                            launch.sharedBytes, stream, pointers.data(), nullptr))
      driver.check(result, fmt::format("launch the kernel '{}'", launch.launch.name));
    if (!launch.cost)
      return;
    std::shared_ptr<void> end = recordEvent();
    finish();
    float milliseconds = 0;
    driver.check(driver.elapsedTime(&milliseconds, start.get(), end.get()), "time the kernel");
    launch.cost->seconds += milliseconds / 1e3;
  }

private:
  void requireSupport(std::string_view ptx) const {
    unsigned target = numberAfter(ptx, ".target sm_");
    unsigned capability = cuda::capabilityOf(driver, context->device);
    constexpr unsigned oldest = 70;
    if (capability < target)
      fail(Remedy(capability < oldest
                      ? "fusec needs sm_70 or later, so use another device, or the CPU"
                      : "compile for that architecture, or name none"),
           "the code is for sm_{}, but CUDA device {} is sm_{}", target, context->index,
           capability);
    unsigned version = numberAfter(ptx, ".version ");
    if (int needed = cudaVersionFor(version); driver.version < needed)
      fail(
          Remedy("update the driver, or compile for the architecture sm_70"),
          "the code is PTX {}.{}, which needs a driver for CUDA {}.{}, and this one supports {}.{}",
          version / 10, version % 10, needed / 1000, needed % 1000 / 10, driver.version / 1000,
          driver.version % 1000 / 10);
  }

  std::shared_ptr<void> recordEvent() const {
    Handle handle = nullptr;
    driver.check(driver.createEvent(&handle, 0), "time the kernel");
    std::shared_ptr<void> event(handle, driver.destroyEvent);
    driver.check(driver.recordEvent(handle, stream), "time the kernel");
    return event;
  }

  std::shared_ptr<Context> context;
  const Driver &driver;
  Context::Current current;
  Handle stream;
};

class CudaDevice : public Device {
public:
  explicit CudaDevice(int32_t index) : context(Context::of(index)) {}

  DeviceId id() const override { return {DeviceKind::Cuda, context->index}; }
  std::unique_ptr<Queue> open(void *stream) override {
    return std::make_unique<CudaQueue>(context, stream);
  }

private:
  std::shared_ptr<Context> context;
};

} // namespace

std::shared_ptr<Device> openCuda(int32_t index) { return std::make_shared<CudaDevice>(index); }

std::optional<unsigned> cudaCapability(int32_t index) try {
  const Driver &driver = Driver::get();
  return cuda::capabilityOf(driver, cuda::findDevice(driver, index));
} catch (const Error &) {
  return std::nullopt;
}

std::string describeCuda(int32_t index) {
  const Driver &driver = Driver::get();
  int device = cuda::findDevice(driver, index);
  std::array<char, 256> name{};
  driver.check(driver.deviceName(name.data(), name.size() - 1, device), "query the device");
  return fmt::format("{} (sm_{}), driver for CUDA {}.{}", name.data(),
                     cuda::capabilityOf(driver, device), driver.version / 1000,
                     driver.version % 1000 / 10);
}

Tensor moveTo(DeviceId device, const Tensor &tensor) {
  if (tensor.device == device)
    return tensor;
  int64_t span = tensor.elementCount() == 0 ? 0 : 1;
  for (size_t axis = 0; axis < tensor.sizes.size() && span != 0; ++axis) {
    if (tensor.strides[axis] < 0 && tensor.sizes[axis] > 1)
      fail(Remedy("pass a contiguous copy"),
           "a tensor with a negative stride cannot be moved between devices");
    span += (tensor.sizes[axis] - 1) * tensor.strides[axis];
  }
  size_t bytes = span * byteWidth(tensor.type);
  Tensor moved{tensor.type, tensor.sizes, tensor.strides, nullptr, nullptr, device};
  if (moved.isOnHost()) {
    Tensor memory = Tensor::allocate(tensor.type, {span});
    openQueue(*openCuda(tensor.device.index))->download(memory.data, tensor.data, bytes);
    moved.owner = {memory.owner, memory.data};
  } else {
    Tensor source = moveTo({}, tensor);
    std::unique_ptr<Queue> queue = openQueue(*openCuda(device.index));
    moved.owner = queue->allocate(bytes);
    queue->upload(moved.owner.get(), source.data, bytes);
  }
  moved.data = moved.owner.get();
  return moved;
}

} // namespace fusec
