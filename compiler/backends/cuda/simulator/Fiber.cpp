#include "compiler/backends/cuda/simulator/Fiber.h"

#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"

#include <sys/mman.h>

#include <atomic>

// Saves what x86-64 System V has a callee save, and goes on where the other stack left off.
extern "C" void fusecSwitchStacks(void **save, void *other);
// Calls rbx(r12).
extern "C" void fusecEnterFiber();
asm(R"(
  .pushsection .text
  .hidden fusecSwitchStacks, fusecEnterFiber
  .globl fusecSwitchStacks, fusecEnterFiber
fusecSwitchStacks:
  .irp register, rbp, rbx, r12, r13, r14, r15
  push %\register
  .endr
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  .irp register, r15, r14, r13, r12, rbx, rbp
  pop %\register
  .endr
  ret
fusecEnterFiber:
  mov %r12, %rdi
  call *%rbx
  ud2
  .popsection
)");

namespace fusec::simulator {
namespace {

constexpr size_t kStackBytes = size_t{1} << 20;

/// As `fusecSwitchStacks` pops them.
struct SavedRegisters {
  void *r15, *r14, *r13, *r12;
  void (*rbx)(void *);
  void *rbp;
  void (*returnAddress)();
};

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
  top = mapping + kStackBytes - count++ % kOffsets * kStagger;
}

Fiber::~Fiber() { munmap(mapping, kStackBytes); }

void Fiber::start(void (*function)(void *), void *argument) {
  own = new (top - sizeof(SavedRegisters))
      SavedRegisters{.r12 = argument, .rbx = function, .returnAddress = fusecEnterFiber};
}

void Fiber::resume() { fusecSwitchStacks(&caller, own); }

void Fiber::yield() { fusecSwitchStacks(&own, caller); }

} // namespace fusec::simulator
