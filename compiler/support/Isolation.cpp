#include "compiler/support/Isolation.h"

#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"
#include "runtime/support/Interrupt.h"
#include "runtime/threads/ThreadPool.h"

#include "llvm/Support/Compiler.h"
#include "llvm/Support/ErrorHandling.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cfenv>

namespace fusec {
namespace {

constexpr size_t kStackBytes = size_t{8} << 20;
/// LLVM has no clean-up for exceptions, so running out in its midst is best avoided.
constexpr size_t kSpareBytes = size_t{64} << 20;

class Stack {
public:
  Stack() {
    void *mapped = mmap(nullptr, kStackBytes + kSpareBytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED)
      throw OutOfMemory(fmt::format("out of memory: compiling needs {} MB more of address space; "
                                    "raise the memory limit",
                                    (kStackBytes + kSpareBytes) >> 20));
    start = static_cast<char *>(mapped);
    munmap(start + kStackBytes, kSpareBytes);
    mprotect(start, pageBytes(), PROT_NONE);
    // Clearing a huge page takes longer than compiling a small graph.
    madvise(start, kStackBytes, MADV_NOHUGEPAGE);
  }
  ~Stack() { munmap(start, kStackBytes); }
  Stack(const Stack &) = delete;
  Stack &operator=(const Stack &) = delete;

  stack_t extent() const { return {.ss_sp = start, .ss_size = kStackBytes}; }

private:
  char *start;
};

struct Call {
  llvm::function_ref<void()> step;
  std::exception_ptr failure;
};

/// makecontext can pass no pointer.
constinit thread_local Call *starting = nullptr;

/// AddressSanitizer must know the current stack, to clean it after an exception.
void announceSwitch(void **notes, const stack_t &to) {
#if LLVM_ADDRESS_SANITIZER_BUILD
  __sanitizer_start_switch_fiber(notes, to.ss_sp, to.ss_size);
#endif
}

stack_t confirmSwitch(void *notes) {
  stack_t from{};
#if LLVM_ADDRESS_SANITIZER_BUILD
  __sanitizer_finish_switch_fiber(notes, const_cast<const void **>(&from.ss_sp), &from.ss_size);
#endif
  return from;
}

void enter() {
  stack_t outside = confirmSwitch(nullptr);
  Call &call = *starting;
  try {
    call.step();
  } catch (...) {
    call.failure = std::current_exception();
  }
  announceSwitch(nullptr, outside);
}

/// The library's LLVM is its own, so these reach no other in the process.
void throwInsteadOfAborting() {
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { throw std::bad_alloc(); });
  llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
    throw std::logic_error(
        fmt::format("LLVM gave up: {}; this is a bug in fusec, please report it", reason));
  });
}

} // namespace

void isolated(llvm::function_ref<void()> step) {
  stopIfInterrupted();
  ForkGuard guard;
  static std::once_flag once;
  std::call_once(once, throwInsteadOfAborting);
  // A host's callbacks may count on running on its own stacks.
  LentMemory ownMemory({});
  LentThreads ownThreads(nullptr);
  Stack stack;

  fenv_t hostsMode;
  fegetenv(&hostsMode);
  fesetenv(FE_DFL_ENV);
  Call call{step};
  starting = &call;
  ucontext_t outside;
  ucontext_t inside;
  getcontext(&inside);
  inside.uc_stack = stack.extent();
  inside.uc_link = &outside;
  makecontext(&inside, enter, 0);
  void *sanitizerNotes = nullptr;
  announceSwitch(&sanitizerNotes, stack.extent());
  swapcontext(&outside, &inside);
  confirmSwitch(sanitizerNotes);
  starting = nullptr;
  fesetenv(&hostsMode);
  if (call.failure)
    std::rethrow_exception(call.failure);
}

} // namespace fusec
