#include "runtime/device/cuda/CudaDriver.h"

#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <dlfcn.h>

namespace fusec::cuda {
namespace {

constexpr const char *libraryName = "libcuda.so.1";
constexpr int oldestVersion = 11000;

std::string_view remedyFor(Result result) {
  switch (result) {
  case outOfMemory:
    return "free some of the device's memory, or use smaller inputs";
  case 3: // NOT_INITIALIZED, although we have called cuInit.
    return "a forked child cannot use CUDA if its parent has; start the process with 'spawn'";
  case 34:  // STUB_LIBRARY
  case 100: // NO_DEVICE
    return "check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use the target 'cpu' or 'cuda-sim'";
  case 46: // DEVICE_UNAVAILABLE
    return "another process has the device to itself; wait, or choose another device";
  case 221: // JIT_COMPILER_NOT_FOUND
    return "install the driver's libnvidia-ptxjitcompiler";
  case 223: // JIT_COMPILATION_DISABLED
    return "unset CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT";
  case 222: // UNSUPPORTED_PTX_VERSION
    return "update the driver, or compile for an older architecture";
  case 400: // INVALID_HANDLE
    return "check that the stream exists, and belongs to the program's device";
  case 702: // LAUNCH_TIMEOUT
    return "the device drives a display, which limits a kernel's time; use smaller inputs";
  case 803: // SYSTEM_DRIVER_MISMATCH
  case 804: // COMPAT_NOT_SUPPORTED_ON_DEVICE
    return "the driver's library and its kernel module differ; restart the machine, or reinstall "
           "it";
  case 700: // ILLEGAL_ADDRESS
  case 716: // MISALIGNED_ADDRESS
  case 719: // LAUNCH_FAILED
    return "some kernel of this process went wrong, and it must be restarted; the target "
           "'cuda-sim' shows whether that was one of fusec's";
  default:
    return "check the device with `nvidia-smi`, and if it is well, please report this";
  }
}

template <typename Function>
void find(void *library, const char *symbol, Function &function) {
  function = reinterpret_cast<Function>(dlsym(library, symbol));
  if (!function)
    fail(Remedy("reinstall the driver"), "the CUDA driver ({}) lacks {}", libraryName, symbol);
}

Driver load() {
  void *library = dlopen(libraryName, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    fail(Remedy("install NVIDIA's driver, or use the target 'cpu' or 'cuda-sim'"),
         "no CUDA driver was found ({})", dlerror());
  Driver driver;
  Result (*getVersion)(int *) = nullptr;
  find(library, "cuDriverGetVersion", getVersion);
  if (getVersion(&driver.version) == success && driver.version < oldestVersion)
    fail(Remedy("update the driver"), "the CUDA driver supports CUDA {}.{}, and fusec needs 11.0",
         driver.version / 1000, driver.version % 1000 / 10);
#define FUSEC_FIND(name, symbol, parameters) find(library, #symbol, driver.name);
  FUSEC_CUDA_FUNCTIONS(FUSEC_FIND)
#undef FUSEC_FIND
  driver.check(driver.init(0), "start CUDA");
  return driver;
}

} // namespace

const Driver &Driver::get() {
  ForkGuard guard;
  static const Driver driver = load();
  return driver;
}

void Driver::check(Result result, std::string_view action) const {
  if (result == success)
    return;
  const char *text = nullptr;
  errorText(result, &text);
  fail(Remedy(remedyFor(result)), "cannot {}: {} (CUDA error {})", action,
       text ? text : "unknown error", result);
}

} // namespace fusec::cuda
