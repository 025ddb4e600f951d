#pragma once

#include "include/fusec/types.h"

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

/// A misuse of the C API, as opposed to a bad model or input.
class BadArgument : public std::invalid_argument {
public:
  using std::invalid_argument::invalid_argument;
};

/// The options of one call. Of two with the same key the later counts. Members throw BadArgument.
class OptionList {
public:
  explicit OptionList(const fusec_option *options);

  std::string takeText(std::string_view key, std::string_view fallback);
  bool takeFlag(std::string_view key, bool fallback);
  uint64_t takeCount(std::string_view key, uint64_t fallback,
                     uint64_t limit = std::numeric_limits<uint64_t>::max());
  std::optional<uint64_t> takeOptionalCount(std::string_view key);
  double takeSeconds(std::string_view key, double fallback);
  /// The options whose keys start with `prefix`, by the rest of the key.
  std::map<std::string, std::string> takeTexts(std::string_view prefix);
  std::map<std::string, int64_t> takeSizes(std::string_view prefix);

  /// Rejects whatever was not taken.
  void finish() const;

private:
  std::optional<std::string> take(std::string_view key);

  std::map<std::string, std::string, std::less<>> remaining;
  std::vector<std::string> knownKeys;
};

} // namespace fusec
