#include "compiler/backends/cuda/simulator/Fiber.h"

#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"

#include <sys/mman.h>

#include <atomic>
#include <memory>

namespace fusec::simulator {
namespace {

namespace context = boost::context;

constexpr size_t kStackBytes = size_t{1} << 20;

/// Boost's stack allocator for a stack that outlives each function that runs on it.
struct BorrowedStack {
  context::stack_context stack;

  context::stack_context allocate() const { return stack; }
  void deallocate(context::stack_context &) const {}
};

/// Its destructor would unwind its stack, which generated code has no tables for.
void abandon(context::fiber &fiber) { std::construct_at(&fiber); }

} // namespace

Fiber::Fiber() {
  void *memory = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
  if (memory == MAP_FAILED)
    fail("out of memory: cuda-sim needs 1 MB of address space for each thread of a block; raise "
         "the memory limit");
  mprotect(memory, pageBytes(), PROT_NONE);
  mapping = static_cast<std::byte *>(memory);
  // Stacks that start at the same offset would all fall into the same few cache sets.
  constexpr size_t kStagger = 576;
  constexpr size_t kOffsets = 256;
  static std::atomic<size_t> count = 0;
  usedBytes = kStackBytes - count++ % kOffsets * kStagger;
}

Fiber::~Fiber() {
  abandon(other);
  munmap(mapping, kStackBytes);
}

void Fiber::start(void (*function)(void *), void *argument) {
  abandon(other);
  BorrowedStack borrowed;
  borrowed.stack.size = usedBytes;
  borrowed.stack.sp = mapping + usedBytes;
  other = context::fiber(std::allocator_arg, borrowed, [=, this](context::fiber &&caller) {
    other = std::move(caller);
    function(argument);
    return std::move(other);
  });
}

void Fiber::switchStacks() { other = std::move(other).resume(); }

} // namespace fusec::simulator
