// Turns plain structs into bytes and back, from one list of fields:
//
//   template <> constexpr auto fields<Point> = std::tuple(&Point::x, &Point::y);
//   template <> constexpr auto lastEnumerator<Colour> = Colour::Blue;
//
// An integer takes 7 bits a byte, low bits first; a signed one has its sign in bit 0. A string or a
// vector starts with its length, and a variant with its index.
#pragma once

#include "runtime/support/Error.h"

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace fusec::archive {

/// A fuzzer cannot mend a checksum, and would never get past one.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
constexpr bool checksumsCount = false;
#else
constexpr bool checksumsCount = true;
#endif

template <typename T>
constexpr std::nullptr_t fields{};

template <typename T>
constexpr std::nullptr_t lastEnumerator{};

template <typename T>
concept Bytes = std::same_as<T, std::string> || std::same_as<T, std::vector<uint8_t>>;

template <typename T>
concept List = std::same_as<T, std::vector<typename T::value_type>>;

template <typename T>
concept Choice = requires { std::variant_size<T>::value; };

class Writer {
public:
  explicit Writer(std::vector<uint8_t> &bytes) : bytes(bytes) {}

  template <typename T>
  void write(const T &value) {
    if constexpr (std::unsigned_integral<T> || std::is_enum_v<T>) {
      writeNumber(static_cast<uint64_t>(value));
    } else if constexpr (std::same_as<T, int64_t>) {
      writeNumber((static_cast<uint64_t>(value) << 1) ^ static_cast<uint64_t>(value >> 63));
    } else if constexpr (Bytes<T>) {
      writeNumber(value.size());
      bytes.insert(bytes.end(), value.begin(), value.end());
    } else if constexpr (List<T>) {
      writeNumber(value.size());
      for (const auto &element : value)
        write(element);
    } else if constexpr (Choice<T>) {
      writeNumber(value.index());
      std::visit([this](const auto &chosen) { this->write(chosen); }, value);
    } else {
      std::apply([&](auto... members) { (write(value.*members), ...); }, fields<T>);
    }
  }

private:
  void writeNumber(uint64_t number) {
    for (; number >= 0x80; number >>= 7)
      bytes.push_back(static_cast<uint8_t>(number | 0x80));
    bytes.push_back(static_cast<uint8_t>(number));
  }

  std::vector<uint8_t> &bytes;
};

/// Throws Error on bytes that no Writer wrote. It allocates in proportion to the bytes that are
/// there, whatever lengths they claim.
class Reader {
public:
  explicit Reader(std::span<const uint8_t> bytes) : rest(bytes) {}

  bool atEnd() const { return rest.empty(); }

  template <typename T>
  void read(T &value) {
    if constexpr (std::unsigned_integral<T>) {
      value = static_cast<T>(readNumber(static_cast<T>(-1)));
    } else if constexpr (std::is_enum_v<T>) {
      value = static_cast<T>(readNumber(static_cast<uint64_t>(lastEnumerator<T>)));
    } else if constexpr (std::same_as<T, int64_t>) {
      uint64_t number = readNumber();
      value = static_cast<int64_t>((number >> 1) ^ -(number & 1));
    } else if constexpr (Bytes<T>) {
      std::span<const uint8_t> contents = take(readNumber());
      value.assign(contents.begin(), contents.end());
    } else if constexpr (List<T>) {
      for (uint64_t left = readNumber(); left != 0; --left)
        read(value.emplace_back());
    } else if constexpr (Choice<T>) {
      constexpr size_t count = std::variant_size_v<T>;
      readAlternative(value, readNumber(count - 1), std::make_index_sequence<count>());
    } else {
      std::apply([&](auto... members) { (read(value.*members), ...); }, fields<T>);
    }
  }

private:
  template <typename T, size_t... Indices>
  void readAlternative(T &value, size_t index, std::index_sequence<Indices...>) {
    ((index == Indices ? read(value.template emplace<Indices>()) : void()), ...);
  }

  std::span<const uint8_t> take(uint64_t count) {
    if (count > rest.size())
      fail("it ends too early");
    return std::exchange(rest, rest.subspan(count)).first(count);
  }

  uint64_t readNumber(uint64_t limit = UINT64_MAX) {
    uint64_t number = 0;
    for (unsigned shift = 0;; shift += 7) {
      uint64_t byte = take(1).front();
      number |= (byte & 0x7f) << shift;
      if (number > limit || (shift == 63 && byte > 1))
        fail("it holds a number that is out of range");
      if (byte < 0x80)
        return number;
    }
  }

  std::span<const uint8_t> rest;
};

} // namespace fusec::archive
