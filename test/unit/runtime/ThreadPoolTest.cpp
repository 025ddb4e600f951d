#include "runtime/threads/ThreadPool.h"
#include "runtime/support/Fork.h"
#include "runtime/threads/CoreLimits.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <latch>
#include <map>
#include <thread>

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

namespace fusec::runtime_test {
namespace {

namespace fs = std::filesystem;

constexpr bool kUnderTsan = __has_feature(thread_sanitizer);

/// Runs `action(member)` on that many distinct threads. It hangs if the pool gives fewer.
void onEachThread(unsigned threads, const std::function<void(unsigned)> &action) {
  std::latch arrived(threads);
  parallelFor(threads, threads, [&](int64_t, int64_t, unsigned member) {
    arrived.arrive_and_wait();
    action(member);
  });
}

bool runsEachTaskOnce(int64_t tasks, unsigned threads) {
  std::vector<int> runs(tasks);
  parallelFor(tasks, threads, [&](int64_t begin, int64_t end, unsigned) {
    for (int64_t i = begin; i < end; ++i)
      ++runs[i];
  });
  return std::ranges::count(runs, 1) == tasks;
}

/// Whether `check` holds in a forked child. One that hangs is ended by an alarm.
bool holdsInChild(const std::function<bool()> &check) {
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && status == 0;
}

auto threadCount() { return std::distance(fs::directory_iterator("/proc/self/task"), {}); }

TEST(RuntimePool, RunsEachTaskOnce) {
  for (int64_t tasks : {0, 1, 2, 3, 7, 64, 1000, 100003})
    for (unsigned threads : {0, 1, 2, 3, 8})
      EXPECT_TRUE(runsEachTaskOnce(tasks, threads)) << tasks << " tasks, " << threads << " threads";
}

TEST(RuntimePool, CoversTheLargestCountInFewRanges) {
  std::atomic<int64_t> covered = 0;
  std::atomic<int> ranges = 0;
  parallelFor(INT64_MAX, 3, [&](int64_t begin, int64_t end, unsigned) {
    covered += end - begin;
    ++ranges;
  });
  EXPECT_EQ(covered, INT64_MAX);
  EXPECT_LE(ranges, 3 * 6);
}

TEST(RuntimePool, GivesAThreadTheSameShareEachTime) {
  std::vector<std::thread::id> first(4);
  onEachThread(4, [&](unsigned member) { first[member] = std::this_thread::get_id(); });
  EXPECT_EQ(first[0], std::this_thread::get_id());
  for (int i = 0; i < 20; ++i)
    onEachThread(4, [&](unsigned member) { EXPECT_EQ(first[member], std::this_thread::get_id()); });
}

TEST(RuntimePool, TakesOverTheTasksOfAStalledThread) {
  // Task 0 waits for task 7, which is at the end of the same share.
  std::latch done(1);
  std::array<unsigned, 16> members{};
  parallelFor(members.size(), 2, [&](int64_t begin, int64_t end, unsigned member) {
    std::fill(members.begin() + begin, members.begin() + end, member);
    if (begin == 0)
      done.wait();
    else if (end == 8)
      done.count_down();
  });
  EXPECT_NE(members[0], members[7]);
}

TEST(RuntimePool, ServesConcurrentAndNestedCallers) {
  std::vector<std::jthread> callers(8);
  for (std::jthread &caller : callers)
    caller = std::jthread([] {
      for (int i = 0; i < 100; ++i)
        parallelFor(4, 3, [](int64_t, int64_t, unsigned) { EXPECT_TRUE(runsEachTaskOnce(50, 4)); });
    });
}

TEST(RuntimePool, RethrowsTheLowestFailure) {
  EXPECT_ERROR(
      onEachThread(4, [](unsigned member) { member ? fail("member {}", member) : void(); }),
      "member 1");
  EXPECT_TRUE(runsEachTaskOnce(100, 4));
}

TEST(RuntimePool, UsesTheCallersFloatingPointMode) {
  constexpr unsigned flags = _MM_EXCEPT_MASK;
  unsigned usual = _mm_getcsr() & ~flags;
  for (unsigned mode : {usual, usual | _MM_FLUSH_ZERO_ON | _MM_ROUND_UP, usual}) {
    _mm_setcsr(mode);
    onEachThread(3, [&](unsigned) { EXPECT_EQ(_mm_getcsr() & ~flags, mode); });
    EXPECT_EQ(_mm_getcsr() & ~flags, mode);
  }
}

TEST(RuntimePool, WorkersBlockSignalsAndHaveLargeStacks) {
  onEachThread(3, [](unsigned member) {
    sigset_t blocked;
    pthread_sigmask(SIG_SETMASK, nullptr, &blocked);
    EXPECT_EQ(sigismember(&blocked, SIGINT), member != 0);
    EXPECT_FALSE(sigismember(&blocked, SIGSEGV));
    pthread_attr_t attributes;
    size_t stackBytes = 0;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, &stackBytes);
    pthread_attr_destroy(&attributes);
    EXPECT_TRUE(member == 0 || stackBytes >= size_t(8) << 20);
  });
}

TEST(RuntimePool, IdleWorkersSleepAndWakeAgain) {
  pid_t worker = 0;
  auto findWorker = [&](unsigned member) {
    if (member == 1)
      worker = gettid();
  };
  onEachThread(2, findWorker);
  pid_t sleeper = worker;
  for (std::string id, name, state; state != "S"; std::this_thread::yield())
    ASSERT_TRUE(std::ifstream(fmt::format("/proc/self/task/{}/stat", sleeper)) >> id >> name >>
                state);
  onEachThread(2, findWorker);
  EXPECT_EQ(worker, sleeper);
}

TEST(RuntimePool, LetsTheProcessExitDuringAJob) {
  auto exitWhileOthersWork = [] {
    onEachThread(3, [](unsigned member) {
      if (member == 0)
        std::exit(7);
      while (true)
        Tensor::allocate(DType::U8, {1 << 20});
    });
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exitWhileOthersWork(), testing::ExitedWithCode(7), "");
}

int lentCalls = 0;

void runBackwards(void *, unsigned members, void (*work)(void *, unsigned), void *context) {
  ++lentCalls;
  while (members-- > 0)
    work(context, members);
}

TEST(RuntimePool, UsesAHostsThreadsWhileTheyAreLent) {
  lentCalls = 0;
  {
    LentThreads lent(runBackwards);
    EXPECT_TRUE(runsEachTaskOnce(1000, 4));
    EXPECT_EQ(lentCalls, 1);
  }
  EXPECT_TRUE(runsEachTaskOnce(1000, 4));
  EXPECT_EQ(lentCalls, 1);
}

TEST(RuntimeFork, ChildStartsItsOwnWorkersLazily) {
  if (kUnderTsan)
    GTEST_SKIP() << "ThreadSanitizer allows no new thread in a forked child";
  onEachThread(3, [](unsigned) {});
  LentThreads lent(runBackwards);
  EXPECT_TRUE(holdsInChild([] {
    bool lazy = runsEachTaskOnce(100, 1) && threadCount() == 1;
    onEachThread(3, [](unsigned) {});
    return lazy && threadCount() == 3;
  }));
}

TEST(RuntimeFork, WaitsForGuardedWorkOnOtherThreads) {
  std::mutex mutex;
  bool halfDone = false;
  auto work = [&](const std::stop_token &stop) {
    while (!stop.stop_requested()) {
      ForkSafeLock lock(mutex);
      halfDone = true;
      // The workers take guards of their own, for the cache of blocks.
      onEachThread(2, [](unsigned) { Tensor::allocate(DType::U8, {1 << 20}); });
      halfDone = false;
    }
  };
  std::jthread first(work);
  std::jthread second(work);
  for (int i = 0; i < 20; ++i)
    EXPECT_TRUE(holdsInChild([&] {
      ForkSafeLock lock(mutex);
      Executable executable(addTwice().plan, {}, kUnderTsan ? 1 : 2);
      return !halfDone &&
             call(executable, {Values(50000, 1), Values(50000, 1)}) == Values(50000, 3);
    }));
}

TEST(RuntimeFork, ChildWorksAloneIfNoThreadCanStart) {
  if (kUnderTsan || __has_feature(address_sanitizer))
    GTEST_SKIP() << "a sanitizer cannot live without address space";
  EXPECT_TRUE(holdsInChild([] {
    size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit limit{pages * getpagesize() + (4 << 20), RLIM_INFINITY};
    return setrlimit(RLIMIT_AS, &limit) == 0 && runsEachTaskOnce(1000, 64) && threadCount() < 64;
  }));
}

TEST(RuntimeFork, ChildFollowsItsOwnAffinity) {
  EXPECT_GE(usableCores(), 1U);
  EXPECT_TRUE(holdsInChild([] {
    cpu_set_t cpus;
    sched_getaffinity(0, sizeof(cpus), &cpus);
    for (int cpu = 0; CPU_COUNT(&cpus) > 1; ++cpu)
      CPU_CLR(cpu, &cpus);
    return sched_setaffinity(0, sizeof(cpus), &cpus) == 0 && usableCores() == 1 &&
           runsEachTaskOnce(100, 0) && threadCount() == 1;
  }));
}

TEST(RuntimeFork, ChildFollowsOmpNumThreads) {
  unsigned all = std::min(affinityCores(), cgroupCores().value_or(maxThreads));
  const std::map<std::string, unsigned> cases = {{"1", 1},   {" 1,4", 1},   {"9999", all},
                                                 {"0", all}, {"many", all}, {"", all}};
  for (const auto &[text, cores] : cases)
    EXPECT_TRUE(holdsInChild([&] {
      return setenv("OMP_NUM_THREADS", text.c_str(), 1) == 0 && usableCores() == cores;
    })) << text;
}

std::optional<unsigned> coresWith(const std::map<std::string, std::string> &files) {
  fs::path root = fs::path(testing::TempDir()) / fmt::format("fusec-cgroup-{}", getpid());
  for (const auto &[path, text] : files) {
    fs::create_directories((root / path).parent_path());
    std::ofstream(root / path) << text << "\n";
  }
  std::optional<unsigned> cores = cgroupCores(root);
  fs::remove_all(root);
  return cores;
}

TEST(RuntimeCgroup, TakesTheTightestQuotaRoundedUp) {
  EXPECT_EQ(coresWith({{"proc/self/cgroup", "0::/pod/job"},
                       {"sys/fs/cgroup/cpu.max", "max 100000"},
                       {"sys/fs/cgroup/pod/cpu.max", "250000 100000"},
                       {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000"}}),
            3U);
  EXPECT_EQ(coresWith({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "1000 100000"}}),
            1U);
}

TEST(RuntimeCgroup, ReadsVersion1InAContainer) {
  EXPECT_EQ(coresWith({{"proc/self/cgroup", "5:cpuset:/x\n4:cpu,cpuacct:/docker/abc\n0::/"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"},
                       {"sys/fs/cgroup/cpu/x/cpu.cfs_quota_us", "100000"},
                       {"sys/fs/cgroup/cpu/x/cpu.cfs_period_us", "100000"}}),
            4U);
}

TEST(RuntimeCgroup, MayHaveNoQuota) {
  EXPECT_EQ(coresWith({}), std::nullopt);
  EXPECT_EQ(coresWith({{"proc/self/cgroup", "4:cpu:/"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1"},
                       {"sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000"}}),
            std::nullopt);
}

} // namespace
} // namespace fusec::runtime_test
