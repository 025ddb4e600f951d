#pragma once

#include <cstdint>
#include <string>

namespace fusec {

struct CacheSettings {
  /// Empty if there is no place for the cache.
  std::string folder;
  /// 0 switches it off.
  uint64_t limitBytes = 0;
};

} // namespace fusec
