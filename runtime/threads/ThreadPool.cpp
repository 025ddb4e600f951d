// A caller offers one share of its job to each idle worker, works on all shares itself until no
// task is left, and takes back the offers that nobody accepted. So it never waits for a worker that
// is asleep, busy with another caller, or could not be started. There are no locks for a fork to
// break, and nothing to destroy at exit.
#include "runtime/threads/ThreadPool.h"

#include "runtime/support/Fork.h"
#include "runtime/support/Futex.h"
#include "runtime/threads/CoreLimits.h"
#include "runtime/threads/Spin.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cfenv>
#include <chrono>
#include <csignal>
#include <exception>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <sched.h>

namespace fusec {
namespace {

using namespace std::chrono_literals;

/// LLVM recurses deeply, and compiles on these threads.
constexpr size_t workerStackBytes = size_t(8) << 20;

/// Linux may wake a worker on its caller's core, and leave both there for a second while another
/// core is idle. This makes it choose again, and then gives the thread its affinity back.
void leaveCore(int core) {
  cpu_set_t allowed;
  if (core < 0 || core >= CPU_SETSIZE || sched_getaffinity(0, sizeof(allowed), &allowed) != 0)
    return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof(others), &others) == 0)
    sched_setaffinity(0, sizeof(allowed), &allowed);
}

class Job;
class Worker;

/// The tasks that one member of a job starts on.
struct alignas(unsharedBytes) Share {
  std::atomic<int64_t> next = 0;
  int64_t end = 0;
  Job *job = nullptr;
  unsigned member = 0;
  Worker *offeredTo = nullptr;
  /// From the lowest range in which this member's body threw.
  std::exception_ptr failure;
  int64_t failedTask = INT64_MAX;
};

class Job {
public:
  Job(int64_t tasks, unsigned members, const TaskBody &body)
      : body(body), shares(members), smallestRange(std::max<int64_t>(tasks / members / 16, 1)) {
    fegetmode(&floatMode);
    int64_t begin = 0;
    for (unsigned member = 0; member < members; ++member) {
      Share &share = shares[member];
      share.next.store(begin, std::memory_order_relaxed);
      share.end = begin += tasks / members + (member < tasks % members ? 1 : 0);
      share.job = this;
      share.member = member;
    }
  }

  /// Gives each share but the first to an idle worker, as far as there are such.
  void offer();
  /// Takes back the offers that are still open, and waits for the workers that accepted theirs.
  void finish();
  void runOnPool() {
    offer();
    work(0);
    finish();
  }
  int callerCore() const { return core; }

  void runOn(LentThreads::Runner runner, void *host) {
    ForkGuard::Admit admit;
    runner(
        host, shares.size(), [](void *job, unsigned i) { static_cast<Job *>(job)->help(i); }, this);
  }

  /// Works as if on the caller's thread.
  void help(unsigned member) {
    ForkGuard::Borrow borrow(holdsForkGuard);
    femode_t ownMode;
    fegetmode(&ownMode);
    fesetmode(&floatMode);
    work(member);
    fesetmode(&ownMode);
  }

  /// A worker's last use of the job, which the caller may then destroy.
  void leave() {
    const std::atomic<uint32_t> *word = &absentMembers;
    if (absentMembers.fetch_sub(1, std::memory_order_release) == callerSleeps + 1)
      futexWakeAll(word);
  }

  void rethrowFailure() const {
    const Share &first = *std::ranges::min_element(shares, {}, &Share::failedTask);
    if (first.failure)
      std::rethrow_exception(first.failure);
  }

private:
  static constexpr uint32_t callerSleeps = 1U << 31;

  void work(unsigned member) {
    for (size_t i = 0; i < shares.size(); ++i)
      drain(shares[(member + i) % shares.size()], shares[member]);
  }

  /// Takes half of what is left each time: long ranges at first, as kernels prefetch within one,
  /// and short ones at the end, so that a slow core holds up little.
  void drain(Share &share, Share &own) {
    int64_t begin = share.next.load(std::memory_order_relaxed);
    while (begin < share.end) {
      int64_t left = share.end - begin;
      int64_t end = begin + std::min(std::max(left / 2, smallestRange), left);
      if (!share.next.compare_exchange_weak(begin, end, std::memory_order_relaxed))
        continue;
      try {
        body(begin, end, own.member);
      } catch (...) {
        if (begin < own.failedTask) {
          own.failedTask = begin;
          own.failure = std::current_exception();
        }
      }
      begin = end;
    }
  }

  void awaitMembers(uint32_t neverCame) {
    if (spinUntil([&] { return absentMembers.load(std::memory_order_acquire) == neverCame; }))
      return;
    absentMembers += callerSleeps - neverCame;
    for (uint32_t seen = absentMembers; seen != callerSleeps; seen = absentMembers)
      futexWait(&absentMembers, seen);
  }

  const TaskBody &body;
  std::vector<Share> shares;
  int64_t smallestRange;
  femode_t floatMode{};
  int core = sched_getcpu();
  bool holdsForkGuard = ForkGuard::heldByThisThread();
  /// The members besides the caller that have not left yet, and `callerSleeps`.
  std::atomic<uint32_t> absentMembers = shares.size() - 1;
};

/// What a worker's mailbox points to while it works.
Share busy;

class alignas(unsharedBytes) Worker {
public:
  /// Fails if the worker is taken.
  bool offer(Share &share) {
    Share *idle = nullptr;
    if (!mailbox.compare_exchange_strong(idle, &share))
      return false;
    if (!started.load(std::memory_order_relaxed) && !started.exchange(true))
      start();
    else if (sleeping.load() && sleeping.exchange(0))
      futexWakeAll(&sleeping);
    return true;
  }

  /// Fails if the worker has accepted.
  bool withdraw(Share &share) {
    Share *offered = &share;
    return mailbox.load(std::memory_order_relaxed) == offered &&
           mailbox.compare_exchange_strong(offered, nullptr);
  }

  void forgetThread() {
    // Writing to all would copy their pages in every child.
    if (!started && !mailbox)
      return;
    mailbox = nullptr;
    sleeping = 0;
    started = false;
  }

private:
  /// If no thread can be had, the others do this worker's shares.
  void start() {
    // The host's handlers expect its own threads. Faults stay open for crash reporters.
    sigset_t blocked;
    sigset_t callerBlocked;
    sigfillset(&blocked);
    for (int fault : {SIGSEGV, SIGBUS, SIGILL, SIGFPE})
      sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &callerBlocked);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, workerStackBytes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    pthread_t thread;
    pthread_create(
        &thread, &attributes, [](void *self) -> void * { static_cast<Worker *>(self)->serve(); },
        this);
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &callerBlocked, nullptr);
  }

  [[noreturn]] void serve() {
    pthread_setname_np(pthread_self(), "fusec-worker");
    std::chrono::steady_clock::time_point nextMove;
    while (true) {
      Share &share = accept();
      // Seldom, in case there are more threads than cores.
      if (int core = share.job->callerCore();
          core == sched_getcpu() && std::chrono::steady_clock::now() > nextMove) {
        leaveCore(core);
        nextMove = std::chrono::steady_clock::now() + 10ms;
      }
      share.job->help(share.member);
      // Idle before the caller can return, or its next job would pass this worker over.
      mailbox.store(nullptr, std::memory_order_release);
      share.job->leave();
    }
  }

  Share &accept() {
    while (true) {
      Share *share = nullptr;
      if (!spinUntil([&] { return (share = mailbox.load(std::memory_order_relaxed)) != nullptr; }))
        sleep();
      else if (mailbox.compare_exchange_strong(share, &busy))
        return *share;
    }
  }

  /// Each side writes its word and then reads the other's, so at least one sees the other.
  void sleep() {
    sleeping = 1;
    if (!mailbox.load())
      futexWait(&sleeping, 1);
    sleeping = 0;
  }

  /// Null when idle, else a share on offer or `busy`.
  std::atomic<Share *> mailbox = nullptr;
  std::atomic<uint32_t> sleeping = 0;
  std::atomic<bool> started = false;
};

constinit std::array<Worker, maxThreads - 1> workers;
constinit std::atomic<unsigned> knownCores = 0;
constinit bool inForkedChild = false;
constinit thread_local LentThreads::Runner lentRunner = nullptr;
constinit thread_local void *lentHost = nullptr;

void resetInChild() {
  for (Worker &worker : workers)
    worker.forgetThread();
  knownCores = 0;
  inForkedChild = true;
}

[[gnu::constructor]] void resetPoolOnFork() { pthread_atfork(nullptr, nullptr, resetInChild); }

/// The workers run this code until the process ends, whichever library it was linked into.
[[gnu::constructor]] void outliveDlclose() {
  Dl_info place;
  link_map *library = nullptr;
  if (dladdr1(&workers, &place, reinterpret_cast<void **>(&library), RTLD_DL_LINKMAP) != 0 &&
      library->l_name[0] != '\0')
    dlopen(library->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
}

void Job::offer() {
  // Concurrent callers spread over the cores, but start no more workers than those can run.
  size_t candidates = std::max<size_t>(usableCores(), shares.size()) - 1;
  for (size_t i = 0, member = 1; i < candidates && member < shares.size(); ++i)
    if (workers[i].offer(shares[member]))
      shares[member++].offeredTo = &workers[i];
}

void Job::finish() {
  uint32_t neverCame = 0;
  for (size_t member = 1; member < shares.size(); ++member)
    if (Share &share = shares[member]; !share.offeredTo || share.offeredTo->withdraw(share))
      ++neverCame;
  awaitMembers(neverCame);
}

} // namespace

unsigned usableCores() {
  unsigned cores = knownCores.load(std::memory_order_relaxed);
  if (cores == 0) {
    cores = std::min({affinityCores(), cgroupCores().value_or(maxThreads),
                      openMpThreads().value_or(maxThreads), maxThreads});
    knownCores.store(cores, std::memory_order_relaxed);
  }
  return cores;
}

void parallelFor(int64_t tasks, unsigned threads, const TaskBody &body) {
  if (tasks <= 0)
    return;
  unsigned members =
      std::min<int64_t>(tasks, threads ? std::min(threads, maxThreads) : usableCores());
  if (members == 1)
    return body(0, tasks, 0);
  Job job(tasks, members, body);
  if (LentThreads::areInUse())
    job.runOn(lentRunner, lentHost);
  else
    job.runOnPool();
  job.rethrowFailure();
}

struct Helpers::State : Job {
  using Job::Job;
};

Helpers::Helpers(unsigned members, const TaskBody &body)
    : state(std::make_unique<State>(members, members, body)) {
  state->offer();
}

Helpers::~Helpers() { state->finish(); }

bool LentThreads::areInUse() { return lentRunner && !inForkedChild; }

LentThreads::LentThreads(Runner runner, void *host)
    : previous(std::exchange(lentRunner, runner)), previousHost(std::exchange(lentHost, host)) {}

LentThreads::~LentThreads() {
  lentRunner = previous;
  lentHost = previousHost;
}

} // namespace fusec
