#include "compiler/support/Progress.h"

#include <fmt/format.h>

#include <sys/ioctl.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <system_error>

namespace fusec {
namespace {

constexpr std::chrono::seconds kDelay(1);
constexpr std::chrono::milliseconds kInterval(100);

std::atomic_flag lineIsTaken;

bool canErase(int output) {
  const char *kind = std::getenv("TERM");
  return isatty(output) && !(kind && std::string_view(kind) == "dumb");
}

/// A job in the background would draw over the shell's prompt.
bool isInBackground(int output) {
  pid_t foreground = tcgetpgrp(output);
  return foreground > 0 && foreground != getpgrp();
}

void draw(int output, std::string text) {
  // A line that wraps cannot be erased.
  winsize size{};
  if (ioctl(output, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 && text.size() >= size.ws_col)
    text.resize(size.ws_col - 1);
  text = fmt::format("\r{}\x1b[K", text);
  if (!isInBackground(output))
    std::ignore = write(output, text.data(), text.size());
}

} // namespace

Progress::Progress(int output, std::string_view activity, Clock::time_point start, size_t steps)
    : output(output), activity(activity), start(start), steps(steps) {
  if (!canErase(output))
    return;
  // The thread inherits the mask, and so takes none of the host's signals.
  sigset_t all;
  sigset_t previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  try {
    painter = std::thread(&Progress::show, this);
  } catch (const std::exception &) { // NOLINT(bugprone-empty-catch): the compile needs no line.
  }
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);
}

Progress::~Progress() {
  if (!painter.joinable())
    return;
  {
    std::scoped_lock lock(mutex);
    finished = true;
  }
  wake.notify_one();
  painter.join();
}

void Progress::show() {
  std::unique_lock lock(mutex);
  bool hasLine = false;
  for (auto next = start + kDelay; !wake.wait_until(lock, next, [this] { return finished; });
       next = Clock::now() + kInterval) {
    hasLine = hasLine || !lineIsTaken.test_and_set();
    if (hasLine)
      draw(output, line());
  }
  if (hasLine) {
    draw(output, "");
    lineIsTaken.clear();
  }
}

std::string Progress::line() const {
  auto seconds = std::chrono::duration_cast<std::chrono::seconds>(Clock::now() - start).count();
  std::string count = steps ? fmt::format(", {} of {}", stepsDone.load(), steps) : "";
  return fmt::format("fusec: {}{} ({} s)", activity, count, seconds);
}

} // namespace fusec
