// The functions of OpenCL 1.2 that we call. Nothing links against the loader, so fusec runs where
// there is none.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <string>
#include <vector>

namespace fusec::opencl {

// clang-format off
#define FUSEC_OPENCL_FUNCTIONS(X)                                                                  \
  X(clBuildProgram) X(clCreateBuffer) X(clCreateCommandQueue) X(clCreateContext)                   \
  X(clCreateKernel) X(clCreateProgramWithSource) X(clEnqueueCopyBuffer) X(clEnqueueFillBuffer)     \
  X(clEnqueueNDRangeKernel) X(clEnqueueReadBuffer) X(clEnqueueWriteBuffer) X(clFinish)             \
  X(clGetDeviceIDs) X(clGetDeviceInfo) X(clGetEventProfilingInfo) X(clGetPlatformIDs)              \
  X(clGetPlatformInfo) X(clGetProgramBuildInfo) X(clReleaseEvent) X(clReleaseKernel)               \
  X(clReleaseMemObject) X(clReleaseProgram) X(clSetKernelArg)
// clang-format on

struct Api {
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FUSEC_DECLARE(name) decltype(&::name) name = nullptr;
  FUSEC_OPENCL_FUNCTIONS(FUSEC_DECLARE)
#undef FUSEC_DECLARE

  /// Those of all platforms.
  std::vector<cl_device_id> devices;
};

/// Throws Error without a loader or a device, and in a process forked after the first call.
const Api &api();
/// Null in such a process, where the driver's threads are gone and a call could wait for ever.
const Api *apiUnlessForked();

/// Throws Error unless `status` is success. `action` goes after "could not".
void check(cl_int status, const char *action);

/// The text that one of the clGet...Info functions gives.
template <typename Function, typename... Keys>
std::string queryText(Function function, Keys... keys) {
  size_t length = 0;
  check(function(keys..., 0, nullptr, &length), "answer a query");
  std::string text(length, '\0');
  check(function(keys..., length, text.data(), nullptr), "answer a query");
  return text.substr(0, text.find('\0'));
}

} // namespace fusec::opencl
