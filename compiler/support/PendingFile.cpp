#include "compiler/support/PendingFile.h"

#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"

#include <array>
#include <cstdio>
#include <cstdlib>
#include <filesystem>

namespace fusec {
namespace {

namespace fs = std::filesystem;

constexpr std::array kEndingSignals = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};

std::error_code lastFailure() { return {errno, std::generic_category()}; }

} // namespace

void failToWrite(const std::string &path, std::error_code error) {
  fail(Place(path), "cannot write the file: {}; choose a place that is writable and has room",
       error.message());
}

PendingFile::HeldSignals::HeldSignals() {
  sigset_t blocked;
  pthread_sigmask(SIG_BLOCK, nullptr, &blocked);
  sigemptyset(&held);
  for (int signal : kEndingSignals)
    if (struct sigaction action{}; sigaction(signal, nullptr, &action) == 0 &&
                                   action.sa_handler == SIG_DFL && !sigismember(&blocked, signal))
      sigaddset(&held, signal);
  pthread_sigmask(SIG_BLOCK, &held, nullptr);
}

PendingFile::HeldSignals::~HeldSignals() { pthread_sigmask(SIG_UNBLOCK, &held, nullptr); }

bool PendingFile::HeldSignals::anyIsWaiting() const {
  sigset_t waiting;
  sigpending(&waiting);
  return std::ranges::any_of(kEndingSignals, [&](int signal) {
    return sigismember(&held, signal) && sigismember(&waiting, signal);
  });
}

PendingFile::PendingFile(const std::string &path) : given(path) {
  // A rename over a symbolic link would replace the link.
  std::error_code error;
  destination = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error)
    failToWrite(given, error);
  if (fs::exists(destination, error) && !fs::is_regular_file(destination, error))
    fail(Place(given), "this is a folder, a pipe or a device; give the name of a file");
  folder = fs::path(destination).parent_path() / ".fusec-XXXXXX";
  if (!mkdtemp(folder.data()))
    failToWrite(given, lastFailure());
}

PendingFile::~PendingFile() {
  std::error_code ignored;
  fs::remove_all(folder, ignored);
}

std::string PendingFile::draft(std::string_view name) const {
  return fmt::format("{}/{}", folder, name);
}

void PendingFile::write(const std::string &draft, std::span<const std::string_view> parts) const {
  constexpr size_t kBytesPerCheck = size_t{16} << 20;
  std::unique_ptr<FILE, int (*)(FILE *)> file(std::fopen(draft.c_str(), "we"), std::fclose);
  if (!file)
    failToWrite(given, lastFailure());
  for (std::string_view part : parts) {
    while (!part.empty()) {
      size_t count = std::min(part.size(), kBytesPerCheck);
      if (std::fwrite(part.data(), 1, count, file.get()) != count)
        failToWrite(given, lastFailure());
      part.remove_prefix(count);
      stopIfSignalled();
    }
  }
  if (std::fclose(file.release()) != 0)
    failToWrite(given, lastFailure());
}

void PendingFile::stopIfSignalled() const {
  if (signals.anyIsWaiting())
    throw Interrupted();
  stopIfInterrupted();
}

void PendingFile::publish() const {
  if (std::rename(draft().c_str(), destination.c_str()) != 0)
    failToWrite(given, lastFailure());
}

} // namespace fusec
