#include "runtime/device/opencl/Api.h"
#include "runtime/device/opencl/OpenCl.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <algorithm>
#include <limits>
#include <map>

namespace fusec {
namespace opencl {
namespace {

/// Releases a handle, except in a forked child, which must not call the driver.
template <typename Handle>
std::shared_ptr<std::remove_pointer_t<Handle>> own(Handle handle, cl_int (*Api::*release)(Handle)) {
  return {handle, [release](Handle held) {
            if (const Api *functions = apiUnlessForked())
              (functions->*release)(held);
          }};
}

cl_mem bufferOf(const void *handle) { return static_cast<cl_mem>(const_cast<void *>(handle)); }

struct Kernel {
  std::shared_ptr<std::remove_pointer_t<cl_kernel>> handle;
  /// Its arguments are state, from when they are set until it is enqueued.
  std::mutex mutex;
};

/// It lasts as long as the process, and so do its context and its queues.
class OpenClDevice : public Device {
public:
  explicit OpenClDevice(int32_t index) : device(api().devices[index]), index(index) {
    cl_int status = 0;
    context = api().clCreateContext(nullptr, 1, &device, nullptr, nullptr, &status);
    check(status, "open the device");
  }

  DeviceId id() const override { return {DeviceKind::OpenCl, index}; }
  std::unique_ptr<Queue> open(void *) override;

  cl_command_queue takeQueue() {
    const Api &functions = api();
    ForkSafeLock lock(mutex);
    if (idle.empty()) {
      cl_int status = 0;
      cl_command_queue queue =
          functions.clCreateCommandQueue(context, device, CL_QUEUE_PROFILING_ENABLE, &status);
      check(status, "make a queue");
      return queue;
    }
    cl_command_queue queue = idle.back();
    idle.pop_back();
    return queue;
  }

  void giveBack(cl_command_queue queue) {
    ForkSafeLock lock(mutex);
    idle.push_back(queue);
  }

  cl_device_id device;
  cl_context context;

private:
  int32_t index;
  std::mutex mutex;
  std::vector<cl_command_queue> idle;
};

class OpenClQueue : public Queue {
public:
  explicit OpenClQueue(OpenClDevice &device) : device(device), queue(device.takeQueue()) {}
  ~OpenClQueue() override { device.giveBack(queue); }
  OpenClQueue(const OpenClQueue &) = delete;
  OpenClQueue &operator=(const OpenClQueue &) = delete;

  /// OpenCL itself keeps a buffer until the work on it is done.
  DeviceMemory allocate(size_t bytes, Use) override {
    cl_int status = 0;
    // A load that must not happen reads the first element.
    cl_mem buffer = cl.clCreateBuffer(device.context, CL_MEM_READ_WRITE,
                                      std::max(bytes, deviceAlignment), nullptr, &status);
    check(status, "allocate a buffer");
    return own(buffer, &Api::clReleaseMemObject);
  }

  void upload(void *to, const void *from, size_t bytes) override {
    if (bytes != 0)
      check(cl.clEnqueueWriteBuffer(queue, bufferOf(to), CL_TRUE, 0, bytes, from, 0, nullptr,
                                    nullptr),
            "copy to the device");
  }

  void download(void *to, const void *from, size_t bytes) override {
    if (bytes != 0)
      check(
          cl.clEnqueueReadBuffer(queue, bufferOf(from), CL_TRUE, 0, bytes, to, 0, nullptr, nullptr),
          "copy from the device");
  }

  void copy(void *to, const void *from, size_t bytes) override {
    if (to != from)
      copyInto(to, 0, from, bytes);
  }

  void copyInto(void *to, size_t offset, const void *from, size_t bytes) override {
    if (bytes != 0)
      check(cl.clEnqueueCopyBuffer(queue, bufferOf(from), bufferOf(to), 0, offset, bytes, 0,
                                   nullptr, nullptr),
            "copy a buffer");
  }

  void clear(void *memory, size_t bytes) override {
    cl_uchar zero = 0;
    if (bytes != 0)
      check(
          cl.clEnqueueFillBuffer(queue, bufferOf(memory), &zero, 1, 0, bytes, 0, nullptr, nullptr),
          "clear a buffer");
  }

  DeviceKernel load(const Code &code) override {
    const char *source = reinterpret_cast<const char *>(code.image.data());
    size_t length = code.image.size();
    cl_int status = 0;
    cl_program created = cl.clCreateProgramWithSource(device.context, 1, &source, &length, &status);
    check(status, "take a kernel");
    auto program = own(created, &Api::clReleaseProgram);
    status = cl.clBuildProgram(created, 1, &device.device,
                               "-w -cl-fp32-correctly-rounded-divide-sqrt", nullptr, nullptr);
    if (status == CL_BUILD_PROGRAM_FAILURE)
      fail("the OpenCL driver could not compile a kernel; please report this, and use another "
           "device meanwhile. It said:\n{}",
           queryText(cl.clGetProgramBuildInfo, created, device.device, CL_PROGRAM_BUILD_LOG));
    check(status, "compile a kernel");
    cl_kernel handle = cl.clCreateKernel(created, "fusec_kernel", &status);
    check(status, "find a kernel");
    auto kernel = std::make_shared<Kernel>();
    kernel->handle = own(handle, &Api::clReleaseKernel);
    return kernel;
  }

  void launch(const DeviceLaunch &launch) override {
    if (launch.blocks > std::numeric_limits<int32_t>::max())
      fail("kernel '{}' needs {} work-groups, which is too many for OpenCL; use smaller inputs",
           launch.launch.name, launch.blocks);
    cl_event event = nullptr;
    enqueue(launch, launch.cost ? &event : nullptr);
    if (!launch.cost)
      return;
    auto held = own(event, &Api::clReleaseEvent);
    finish();
    auto timeOf = [&](cl_profiling_info moment) {
      cl_ulong nanoseconds = 0;
      check(cl.clGetEventProfilingInfo(event, moment, sizeof(nanoseconds), &nanoseconds, nullptr),
            "time a kernel");
      return nanoseconds;
    };
    launch.cost->seconds += 1e-9 * static_cast<double>(timeOf(CL_PROFILING_COMMAND_END) -
                                                       timeOf(CL_PROFILING_COMMAND_START));
  }

  void finish() override { check(cl.clFinish(queue), "finish its work"); }

private:
  void enqueue(const DeviceLaunch &launch, cl_event *event) {
    auto &kernel = *static_cast<Kernel *>(launch.kernel);
    ForkSafeLock lock(kernel.mutex);
    cl_uint number = 0;
    auto pass = [&](size_t bytes, const void *value) {
      check(cl.clSetKernelArg(kernel.handle.get(), number++, bytes, value), "pass an argument");
    };
    // No kernel has partial results.
    for (void *const &buffer : launch.buffers.first(launch.launch.buffers.size()))
      pass(sizeof(cl_mem), static_cast<const void *>(&buffer));
    pass(sizeof(cl_mem), static_cast<const void *>(&launch.buffers.back()));
    for (const int64_t &size : launch.sizes)
      pass(sizeof(size), &size);
    size_t local = launch.threadsPerBlock;
    size_t global = local * launch.blocks;
    check(cl.clEnqueueNDRangeKernel(queue, kernel.handle.get(), 1, nullptr, &global, &local, 0,
                                    nullptr, event),
          "launch a kernel");
  }

  const Api &cl = api();
  OpenClDevice &device;
  cl_command_queue queue;
};

std::unique_ptr<Queue> OpenClDevice::open(void *) { return std::make_unique<OpenClQueue>(*this); }

} // namespace
} // namespace opencl

std::shared_ptr<Device> openOpenClDevice(int32_t index) {
  requireOpenClDevice(listOpenClDevices(), index);
  static std::mutex mutex;
  ForkSafeLock lock(mutex);
  static auto &opened = *new std::map<int32_t, std::shared_ptr<Device>>;
  std::shared_ptr<Device> &device = opened[index];
  if (!device)
    device = std::make_shared<opencl::OpenClDevice>(index);
  return device;
}

} // namespace fusec
