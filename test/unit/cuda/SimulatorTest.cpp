// Kernels with seeded faults, which the simulator must catch, each beside its sound twin.
#include "compiler/backends/cuda/simulator/Simulator.h"

#include "compiler/backends/cuda/Codegen.h"
#include "compiler/backends/cuda/Nvvm.h"
#include "compiler/backends/cuda/ThreadBuilder.h"
#include "runtime/support/Error.h"

#include <gtest/gtest.h>

using namespace mlir;

namespace fusec::gpu {
namespace {

constexpr unsigned kThreads = 64;
constexpr size_t kBytes = kThreads * sizeof(int32_t);

/// A kernel over one buffer, and as much shared memory, with a word for each thread of a block.
class Simulator : public testing::Test {
protected:
  Simulator() {
    context.loadDialect<FuseDialect>();
    loadDialects(context);
  }

  /// What the simulator says, or nothing.
  std::string run(function_ref<void()> body, int64_t blocks = 1) {
    OwningOpRef<ModuleOp> module = ModuleOp::create(UnknownLoc::get(&context));
    b.emplace(*module, "seeded", 3, 0, 32);
    body();
    b->finish();
    std::unique_ptr<Queue> queue = simulator::createDevice(0, kBytes)->open(nullptr);
    DeviceKernel kernel = queue->load(
        Unit(*module, kThreads, architectures().front(), Unit::Runner::Simulator).generateCode());
    DeviceMemory memory = queue->allocate(kBytes);
    std::array<void *, 3> buffers{memory.get()};
    cost = {};
    try {
      queue->launch({Launch{"seeded"}, kernel.get(), blocks, kThreads, kBytes, buffers, {}, &cost});
    } catch (const Error &error) {
      return error.what();
    }
    queue->download(words.data(), memory.get(), kBytes);
    return "";
  }

  Value id(int64_t scale = 1, int64_t offset = 0) {
    return b->add(b->mul(b->threadId(), b->index(scale)), b->index(offset));
  }
  Value global(Value word) { return b->address(b->buffer(0), b->getI32Type(), word); }
  Value shared(Value word) { return b->address(b->sharedMemory(), b->getI32Type(), word); }
  Value read(Value address, unsigned lanes = 1) { return b->read(address, b->getI32Type(), lanes); }
  void below(int64_t count, function_ref<void()> body) {
    b->when(b->less(id(), b->index(count)), body);
  }

  void reverse(bool withBarrier) {
    b->write(id(), shared(id()));
    if (withBarrier)
      b->barrier();
    b->write(read(shared(id(-1, kThreads - 1))), global(id()));
  }

  MLIRContext context{MLIRContext::Threading::DISABLED};
  std::optional<ThreadBuilder> b;
  std::array<int32_t, kThreads> words{};
  LaunchCost cost;
};

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

TEST_F(Simulator, ABarrierOrdersSharedMemory) {
  EXPECT_EQ(run([&] { reverse(true); }), "");
  EXPECT_EQ(words[5], 58);
  EXPECT_SAYS(run([&] { reverse(false); }), "thread 0 of block 0 reads 4 bytes at offset 252 of "
                                            "shared memory, which the block has not written");
}

TEST_F(Simulator, CatchesEachOrderOfARaceInSharedMemory) {
  auto afterFilling = [&](function_ref<void()> body) {
    return run([&] {
      reverse(true);
      b->barrier();
      body();
    });
  };
  EXPECT_SAYS(afterFilling([&] { b->write(id(), shared(b->index(7))); }),
              "race: thread 1 of block 0 writes 4 bytes at offset 28 of shared memory");
  EXPECT_SAYS(
      afterFilling([&] { below(2, [&] { b->write(read(shared(id(1, 1))), shared(id())); }); }),
      "race: thread 1 of block 0 writes 4 bytes at offset 4 of shared memory");
  EXPECT_SAYS(
      afterFilling([&] { below(2, [&] { b->write(read(shared(id())), shared(id(1, 1))); }); }),
      "race: thread 1 of block 0 reads 4 bytes at offset 4 of shared memory");
  EXPECT_EQ(afterFilling([&] { b->write(read(shared(b->index(7))), global(id())); }), "");
}

TEST_F(Simulator, CatchesBlocksThatWriteOneElement) {
  EXPECT_SAYS(
      run([&] { b->write(id(), global(id())); }, 2),
      "race: thread 0 of block 1 writes 4 bytes at offset 0 of buffer 0, which another block");
}

TEST_F(Simulator, CatchesStrayAccesses) {
  EXPECT_SAYS(
      run([&] { b->write(id(), global(id(1, 1))); }),
      "out-of-bounds access: thread 63 of block 0 writes 4 bytes at offset 256 of buffer 0");
  EXPECT_SAYS(run([&] { b->write(read(global(id(1, -1))), global(id())); }),
              "out-of-bounds access: thread 0 of block 0 reads 4 bytes at offset -4 of buffer 0");
  EXPECT_SAYS(run([&] { b->write(id(), shared(id(2))); }),
              "out-of-bounds access: thread 32 of block 0 writes 4 bytes at offset 256 of shared");
  EXPECT_SAYS(run([&] { below(8, [&] { b->write(b->splat(id(), 4), global(id(6))); }); }),
              "misaligned access: thread 1 of block 0 writes 16 bytes at offset 24");
}

TEST_F(Simulator, CatchesDivergence) {
  EXPECT_SAYS(run([&] { below(32, [&] { b->barrier(); }); }),
              "divergence in block 0: thread 0 waits at a barrier, and thread 32 has ended");
  auto swapWithNeighbour = [&] {
    b->write(b->exchange(ThreadBuilder::Shuffle::Xor, id(), b->index(1)), global(id()));
  };
  EXPECT_SAYS(run([&] { below(5, swapWithNeighbour); }),
              "thread 0 waits at a shuffle, and thread 5 has ended");
  EXPECT_EQ(run([&] { below(32, swapWithNeighbour); }), "");
  EXPECT_EQ(words[6], 7);
}

TEST_F(Simulator, CountsTheSectorsOfEachRequest) {
  auto traffic = [&](function_ref<void()> body) {
    EXPECT_EQ(run(body), "");
    const Traffic &counted = cost.traffic.front();
    return std::array{counted.bytes, counted.sectors, counted.distinctSectors};
  };
  using Counts = std::array<int64_t, 3>;
  EXPECT_EQ(traffic([&] { b->write(id(), global(id())); }), (Counts{256, 8, 8}));
  EXPECT_EQ(traffic([&] { below(8, [&] { b->write(id(), global(id(8))); }); }), (Counts{32, 8, 8}));
  // Each of the two warps asks for the one word once.
  EXPECT_EQ(traffic([&] { b->write(read(global(b->index(3))), shared(id())); }), (Counts{8, 2, 1}));
}

} // namespace
} // namespace fusec::gpu
