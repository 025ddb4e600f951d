#include "compiler/support/Isolation.h"

#include "compiler/support/PendingFile.h"

#include "llvm/Support/ErrorHandling.h"
#include <gtest/gtest.h>

#include <pthread.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <array>
#include <filesystem>

namespace fusec {
namespace {

TEST(Isolation, GivesADeepStackToAShallowThread) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 64 << 10);
  auto useMuchStack = [](void *sum) -> void * {
    isolated([&] {
      std::array<volatile char, 4 << 20> bytes;
      for (volatile char &byte : bytes)
        byte = 1;
      *static_cast<int *>(sum) = bytes.front() + bytes.back();
    });
    return nullptr;
  };
  int sum = 0;
  pthread_t thread;
  ASSERT_EQ(pthread_create(&thread, &attributes, useMuchStack, &sum), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  EXPECT_EQ(sum, 2);
}

TEST(Isolation, SetsTheHostsFloatingPointModeAside) {
  unsigned usual = _mm_getcsr() & ~_MM_EXCEPT_MASK;
  unsigned hosts = (usual | _MM_FLUSH_ZERO_ON | _MM_ROUND_UP) & ~_MM_MASK_DIV_ZERO;
  unsigned inside = 0;
  _mm_setcsr(hosts);
  isolated([&] { inside = _mm_getcsr(); });
  unsigned after = _mm_getcsr();
  _mm_setcsr(usual);
  EXPECT_EQ(inside, usual);
  EXPECT_EQ(after, hosts);
}

TEST(Isolation, LlvmDoesNotEndTheProcess) {
  EXPECT_THROW(isolated([] { llvm::report_fatal_error("no way"); }), std::logic_error);
  EXPECT_THROW(isolated([] { llvm::report_bad_alloc_error("no room"); }), std::bad_alloc);
}

TEST(PendingFile, ASignalEndsTheProcessAndLeavesNothing) {
  namespace fs = std::filesystem;
  fs::path folder = fs::path(testing::TempDir()) / ("fusec-pending-" + std::to_string(getpid()));
  fs::create_directory(folder);
  for (int signal : {SIGINT, SIGTERM, SIGHUP}) {
    auto writeUntilSignalled = [&] {
      std::signal(signal, SIG_DFL);
      PendingFile file(folder / "out");
      file.write(file.draft(), {{"first"}});
      raise(signal);
      file.write(file.draft(), {{"second"}});
      file.publish();
    };
    // The child of the other style would have a folder of its own.
    GTEST_FLAG_SET(death_test_style, "fast");
    EXPECT_EXIT(writeUntilSignalled(), testing::KilledBySignal(signal), "");
    EXPECT_TRUE(fs::is_empty(folder));
  }
  fs::remove_all(folder);
}

} // namespace
} // namespace fusec
