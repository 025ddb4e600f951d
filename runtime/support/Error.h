#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace fusec {

/// A fault in what the user gave us. The message says where, why and what to do.
/// It is never thrown through MLIR's frames: passes emit diagnostics instead.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

} // namespace fusec
