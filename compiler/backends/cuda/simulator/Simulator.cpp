#include "compiler/backends/cuda/simulator/Simulator.h"

#include "compiler/backends/cuda/simulator/Grid.h"
#include "runtime/device/cuda/CudaArguments.h"
#include "runtime/execution/CodeTable.h"
#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"

#include <chrono>
#include <cstring>

namespace fusec::simulator {
namespace {

/// A handle is the address of the memory, and its size lies this far before.
constexpr size_t kHeaderBytes = MemoryBlock::alignment;

std::span<std::byte> memoryOf(const void *handle) {
  auto *start = static_cast<std::byte *>(const_cast<void *>(handle));
  size_t bytes = 0;
  if (start)
    std::memcpy(&bytes, start - kHeaderBytes, sizeof(bytes));
  return {start, bytes};
}

struct LoadedKernel {
  explicit LoadedKernel(Code given) : code(std::move(given)), table({&code, 1}, nullptr) {
    table.load({0});
  }

  Code code;
  CodeTable table;
};

class SimulatedQueue : public Queue {
public:
  explicit SimulatedQueue(size_t sharedBytes) : sharedBytes(sharedBytes) {}

  DeviceMemory allocate(size_t bytes, Use) override {
    auto block = std::make_shared<MemoryBlock>(kHeaderBytes + bytes);
    std::memcpy(block->data(), &bytes, sizeof(bytes));
    // What is read before it is written is then a NaN.
    std::memset(block->data() + kHeaderBytes, 0xff, bytes);
    return {block, block->data() + kHeaderBytes};
  }

  void upload(void *to, const void *from, size_t bytes) override { copy(to, from, bytes); }
  void download(void *to, const void *from, size_t bytes) override { copy(to, from, bytes); }
  void copy(void *to, const void *from, size_t bytes) override {
    if (bytes != 0)
      std::memcpy(to, from, bytes);
  }
  void clear(void *to, size_t bytes) override { std::memset(to, 0, bytes); }
  DeviceKernel load(const Code &code) override { return std::make_shared<LoadedKernel>(code); }
  void finish() override {}

  void launch(const DeviceLaunch &launch) override {
    CudaArguments arguments(*this, launch);
    std::vector<std::span<std::byte>> buffers;
    for (void *handle : launch.buffers)
      buffers.push_back(memoryOf(handle));
    buffers.push_back(memoryOf(arguments.table.get()));
    if (launch.cost)
      launch.cost->traffic.resize(buffers.size());
    void *entry = reinterpret_cast<void *>(static_cast<LoadedKernel *>(launch.kernel)->table[0]);
    auto start = std::chrono::steady_clock::now();
    try {
      if (launch.sharedBytes > sharedBytes)
        fail("a block asks for {} bytes of shared memory, of {}", launch.sharedBytes, sharedBytes);
      run({reinterpret_cast<Kernel>(entry), arguments.blocks, launch.threadsPerBlock,
           launch.sharedBytes, arguments.parameters.data(), buffers, launch.buffers.size() - 1,
           launch.cost ? launch.cost->traffic : std::span<Traffic>()});
    } catch (const Error &error) {
      fail("cuda-sim stopped the kernel '{}': {}; this is a bug in fusec, please report it",
           launch.launch.name, error.what());
    }
    if (launch.cost)
      launch.cost->seconds +=
          std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

private:
  size_t sharedBytes;
};

class SimulatedDevice : public Device {
public:
  SimulatedDevice(int32_t index, int64_t sharedBytes) : index(index), sharedBytes(sharedBytes) {}

  DeviceId id() const override { return {DeviceKind::CudaSim, index}; }
  std::unique_ptr<Queue> open(void *) override {
    return std::make_unique<SimulatedQueue>(sharedBytes);
  }

private:
  int32_t index;
  size_t sharedBytes;
};

} // namespace

std::shared_ptr<Device> createDevice(int32_t index, int64_t sharedBytes) {
  return std::make_shared<SimulatedDevice>(index, sharedBytes);
}

} // namespace fusec::simulator
