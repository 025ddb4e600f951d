#pragma once

#include <csignal>
#include <span>
#include <string>
#include <string_view>
#include <system_error>

namespace fusec {

/// A file that is made out of sight, in a folder beside its destination, and appears whole or not
/// at all. A Ctrl-C or the like that would end the process waits until the folder is gone, unless
/// another thread takes it. No signal handler is installed. Members throw Error, naming the file.
class PendingFile {
public:
  explicit PendingFile(const std::string &path);
  ~PendingFile();
  PendingFile(const PendingFile &) = delete;
  PendingFile &operator=(const PendingFile &) = delete;

  /// A path in the folder. By default, that of the file to be published.
  std::string draft(std::string_view name = "result") const;
  void write(const std::string &draft, std::span<const std::string_view> parts) const;
  /// Throws Interrupted if such a signal is waiting.
  void stopIfSignalled() const;
  void publish() const;

private:
  class HeldSignals {
  public:
    HeldSignals();
    ~HeldSignals();
    HeldSignals(const HeldSignals &) = delete;
    HeldSignals &operator=(const HeldSignals &) = delete;

    bool anyIsWaiting() const;

  private:
    sigset_t held;
  };

  HeldSignals signals;
  std::string given;
  std::string destination;
  std::string folder;
};

[[noreturn]] void failToWrite(const std::string &path, std::error_code error);

} // namespace fusec
