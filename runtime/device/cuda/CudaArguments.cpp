#include "runtime/device/cuda/CudaArguments.h"

#include "runtime/support/Error.h"

namespace fusec {

CudaArguments::CudaArguments(Queue &queue, const DeviceLaunch &launch) : blocks(launch.blocks) {
  if (launch.blocks > INT32_MAX)
    fail("the kernel '{}' needs {} blocks, which is more than a GPU launches; use smaller inputs",
         launch.launch.name, launch.blocks);
  parameters.reserve(launch.buffers.size() + launch.sizes.size());
  for (void *buffer : launch.buffers)
    parameters.push_back(reinterpret_cast<uintptr_t>(buffer));
  parameters.insert(parameters.end(), launch.sizes.begin(), launch.sizes.end());
  if (parameters.size() <= mostParameters)
    return;
  size_t bytes = std::span(parameters).size_bytes();
  table = queue.allocate(bytes);
  queue.upload(table.get(), parameters.data(), bytes);
  parameters = {reinterpret_cast<uintptr_t>(table.get())};
}

} // namespace fusec
