// AddressSanitizer asks a program for these.

// LLVM's allocators poison memory in their headers, which its own archives would never undo.
// The simulator switches stacks unannounced, so frames cannot be kept on the side.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char *__asan_default_options() {
  return "allow_user_poisoning=0:allocator_may_return_null=1:detect_stack_use_after_return=0";
}

// PoCL's compiler leaks. Its LLVM is a shared library, and ours is not.
// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char *__lsan_default_suppressions() {
  return "leak:libpocl.so\nleak:libLLVM-\n";
}
