#pragma once

#include "compiler/support/CacheSettings.h"
#include "compiler/support/Digest.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <variant>

namespace fusec {

/// A folder of checksummed entries, each a file named after its key. Any number of threads and
/// processes may use it at once and be killed at any moment: none takes a lock or waits.
class CacheFolder {
public:
  /// Makes the folder if it is missing. Gives the reason, with a remedy, if it cannot be used.
  static std::variant<CacheFolder, std::string> open(const CacheSettings &settings);

  /// Nothing if the entry is missing or damaged.
  std::optional<std::string> read(const Digest &key) const;
  /// Does nothing if the disk refuses. May evict the entries that were used longest ago.
  void write(const Digest &key, llvm::StringRef contents) const;

  struct Usage {
    uint64_t entries = 0;
    uint64_t bytes = 0;
  };
  Usage usage() const;
  /// Deletes our files and no others, and gives what went. Throws Error if one cannot be deleted.
  Usage clear() const;

private:
  class Descriptor {
  public:
    explicit Descriptor(int number) : number(number) {}
    Descriptor(Descriptor &&other) noexcept : number(std::exchange(other.number, -1)) {}
    ~Descriptor();
    operator int() const { return number; }

  private:
    int number;
  };

  CacheFolder(Descriptor folder, uint64_t limitBytes)
      : folder(std::move(folder)), limitBytes(limitBytes) {}

  bool reserve(uint64_t bytes) const;
  void evict() const;

  /// Every file is reached through this, so that the folder that was checked is the one in use.
  Descriptor folder;
  uint64_t limitBytes;
};

} // namespace fusec
