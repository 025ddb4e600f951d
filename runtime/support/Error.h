#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <string_view>
#include <utility>

namespace fusec {

/// Where an error lies: a file, "file:line:column", or "fusec" for the call itself.
struct Place {
  explicit Place(std::string_view text = {}) : text(text) {}
  std::string text;
};

/// What to do about an error, for one that is also shown in parts, as by `fusec doctor`.
struct Remedy {
  explicit Remedy(std::string_view text = {}) : text(text) {}
  std::string text;
};

/// A fault in what the user gave us. The message says where, why and what to do, and is for people
/// alone: an error that code must tell from others has a class of its own.
/// It is never thrown through MLIR's frames: passes emit diagnostics instead.
class Error : public std::runtime_error {
public:
  explicit Error(std::string_view cause, const Remedy &remedy = Remedy())
      : Error(Place(), cause, remedy) {}
  /// `what()` is "PLACE: error: CAUSE; REMEDY", less the parts that are empty.
  Error(const Place &place, std::string_view cause, const Remedy &remedy = Remedy());

  std::string_view place() const { return {what(), placeLength}; }
  /// All that follows the place.
  std::string_view message() const { return {what() + causeOffset, end - causeOffset}; }
  std::string_view cause() const { return {what() + causeOffset, causeLength}; }
  std::string_view remedy() const { return {what() + remedyOffset, end - remedyOffset}; }

private:
  // Parts of `what()`, so that a copy cannot throw.
  size_t placeLength, causeOffset, causeLength, remedyOffset, end;
};

/// A caller may try again with smaller inputs.
class OutOfMemory : public Error {
public:
  using Error::Error;
};

/// An index that is data lies outside its axis.
class IndexOutOfRange : public Error {
public:
  using Error::Error;
};

class DivisionByZero : public Error {
public:
  using Error::Error;
};

template <typename Kind = Error, typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args &&...args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...));
}

template <typename Kind = Error, typename... Args>
[[noreturn]] void fail(const Place &place, fmt::format_string<Args...> format, Args &&...args) {
  throw Kind(place, fmt::format(format, std::forward<Args>(args)...));
}

template <typename Kind = Error, typename... Args>
[[noreturn]] void fail(const Remedy &remedy, fmt::format_string<Args...> format, Args &&...args) {
  throw Kind(fmt::format(format, std::forward<Args>(args)...), remedy);
}

} // namespace fusec
