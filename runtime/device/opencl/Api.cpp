#include "runtime/device/opencl/Api.h"

#include "runtime/device/opencl/OpenCl.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>

namespace fusec {
namespace opencl {
namespace {

constexpr const char *installDriver =
    "install the OpenCL driver of your GPU, or PoCL to run on the CPU (Debian: pocl-opencl-icd)";

/// The process that first called a driver.
std::atomic<pid_t> owner = 0;

bool isForked() { return owner != 0 && owner != getpid(); }

Api load() {
  void *loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!loader)
    fail(Remedy(fmt::format("install one (Debian: ocl-icd-libopencl1), and {}", installDriver)),
         "there is no OpenCL loader ({})", dlerror());
  Api functions;
  auto find = [&]<typename Function>(Function &function, const char *name) {
    function = reinterpret_cast<Function>(dlsym(loader, name));
    if (!function)
      fail(Remedy("install one for OpenCL 1.2 or later"), "the OpenCL loader lacks {}", name);
  };
#define FUSEC_FIND(name) find(functions.name, #name);
  FUSEC_OPENCL_FUNCTIONS(FUSEC_FIND)
#undef FUSEC_FIND

  owner = getpid();
  cl_uint count = 0;
  if (functions.clGetPlatformIDs(0, nullptr, &count) != CL_SUCCESS || count == 0)
    fail(Remedy(installDriver), "there is no OpenCL platform");
  std::vector<cl_platform_id> platforms(count);
  check(functions.clGetPlatformIDs(count, platforms.data(), nullptr), "list its platforms");
  for (cl_platform_id platform : platforms) {
    // A driver whose hardware is absent has none.
    if (functions.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS)
      continue;
    size_t first = functions.devices.size();
    functions.devices.resize(first + count);
    check(functions.clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count,
                                   functions.devices.data() + first, nullptr),
          "list its devices");
  }
  if (functions.devices.empty())
    fail(Remedy(installDriver), "no OpenCL platform has a device");
  return functions;
}

template <typename T>
T query(cl_device_id device, cl_device_info key) {
  T value{};
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some values are handles.
  check(api().clGetDeviceInfo(device, key, sizeof(T), static_cast<void *>(&value), nullptr),
        "describe a device");
  return value;
}

std::string findLack(cl_device_id device) {
  auto floats = query<cl_device_fp_config>(device, CL_DEVICE_SINGLE_FP_CONFIG);
  if (!query<cl_bool>(device, CL_DEVICE_COMPILER_AVAILABLE))
    return "a compiler";
  if ((floats & CL_FP_DENORM) == 0)
    return "subnormal f32 numbers";
  if ((floats & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) == 0)
    return "correctly rounded f32 division";
  if (query<size_t>(device, CL_DEVICE_MAX_WORK_GROUP_SIZE) < openClGroupSize)
    return fmt::format("work-groups of {} items", openClGroupSize);
  if (queryText(api().clGetDeviceInfo, device, CL_DEVICE_PROFILE) != "FULL_PROFILE" &&
      queryText(api().clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS).find("cles_khr_int64") ==
          std::string::npos)
    return "64-bit integers";
  return {};
}

} // namespace

const Api &api() {
  if (isForked())
    fail(Remedy(
             "start the process afresh, as Python's 'spawn' method does, or use the target 'cpu'"),
         "OpenCL cannot be used in a process that was forked after its first use");
  ForkGuard guard;
  // Never destroyed, since programs may be until the very end.
  static const Api &loaded = *new Api(load());
  return loaded;
}

const Api *apiUnlessForked() { return isForked() ? nullptr : &api(); }

void check(cl_int status, const char *action) {
  if (status == CL_MEM_OBJECT_ALLOCATION_FAILURE || status == CL_INVALID_BUFFER_SIZE ||
      status == CL_OUT_OF_HOST_MEMORY || status == CL_OUT_OF_RESOURCES)
    fail(Remedy("use smaller inputs, or another device"),
         "OpenCL could not {}, for lack of memory or other resources (error {})", action, status);
  if (status != CL_SUCCESS)
    fail(Remedy("check its driver with `clinfo`, or use another device"),
         "OpenCL could not {} (error {})", action, status);
}

} // namespace opencl

std::vector<OpenClTraits> listOpenClDevices() {
  using namespace opencl;
  std::vector<OpenClTraits> list;
  for (cl_device_id device : api().devices) {
    std::string extensions = queryText(api().clGetDeviceInfo, device, CL_DEVICE_EXTENSIONS);
    list.push_back({queryText(api().clGetDeviceInfo, device, CL_DEVICE_NAME),
                    queryText(api().clGetPlatformInfo,
                              query<cl_platform_id>(device, CL_DEVICE_PLATFORM), CL_PLATFORM_NAME),
                    extensions.find("cl_khr_fp64") != std::string::npos, findLack(device)});
  }
  return list;
}

OpenClTraits requireOpenClDevice(const std::vector<OpenClTraits> &devices, int32_t index) {
  std::string choices;
  for (size_t i = 0; i < devices.size(); ++i)
    choices += fmt::format("{}{} is '{}' of '{}'", i == 0 ? "" : ", ", i, devices[i].name,
                           devices[i].platform);
  if (index < 0 || std::cmp_greater_equal(index, devices.size()))
    fail(Remedy(fmt::format("choose one with --device, where {}", choices)),
         "there is no OpenCL device {}", index);
  if (const OpenClTraits &device = devices[index]; !device.lacks.empty())
    fail(
        Remedy(fmt::format("use --target=cpu, or choose another with --device, where {}", choices)),
        "the OpenCL device '{}' lacks {}, which fusec needs", device.name, device.lacks);
  return devices[index];
}

} // namespace fusec
