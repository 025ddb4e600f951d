// Turns plain structs into protobuf's wire format and back, from one list of fields:
//
//   template <>
//   constexpr auto fields<Point> = std::tuple(field(1, &Point::x), field(2, &Point::y));
//
//   template <>
//   constexpr auto lastEnumerator<Colour> = Colour::Blue;
//
// A reader skips a field that it does not know. A field that is absent keeps its default, or is
// empty if it is a list. So a tag never changes its meaning or type, and is never used again.
//
// A variant is a message whose one field has the alternative's index plus 1 as its tag. So
// alternatives, like enumerators, are added only at the end.
#pragma once

#include "runtime/support/Error.h"

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace fusec::tagged {

template <typename Member>
struct Field {
  uint32_t tag;
  Member member;
};

template <typename Member>
constexpr Field<Member> field(uint32_t tag, Member member) {
  return {tag, member};
}

template <typename T>
constexpr std::nullptr_t fields{};

template <typename T>
constexpr std::nullptr_t lastEnumerator{};

/// Something that a reader must understand: one that skipped it would run the model wrongly.
template <typename T>
struct Feature {
  std::string_view name;
  bool (*isUsedBy)(const T &);
};

template <typename T>
std::string writeMessage(const T &value);
template <typename T>
void readMessage(std::string_view bytes, T &value);

namespace detail {

template <typename T>
concept Number = std::unsigned_integral<T> || std::is_enum_v<T> || std::same_as<T, int64_t>;

template <typename T>
concept Bytes = std::same_as<T, std::string> || std::same_as<T, std::string_view> ||
                std::same_as<T, std::vector<uint8_t>>;

template <typename T>
concept List = !Bytes<T> && std::same_as<T, std::vector<typename T::value_type>>;

template <typename T>
concept Choice = requires { std::variant_size<T>::value; };

template <typename T, typename Visit>
void forEachField(Visit visit) {
  constexpr auto areDistinct = [](auto... all) {
    std::array tags{all.tag...};
    return ((std::ranges::count(tags, all.tag) == 1) && ...);
  };
  static_assert(std::apply(areDistinct, fields<T>), "two fields have the same tag");
  std::apply([&](auto... all) { (visit(all), ...); }, fields<T>);
}

template <Number T>
uint64_t toWire(T value) {
  if constexpr (std::same_as<T, int64_t>)
    return protozero::encode_zigzag64(value);
  else
    return static_cast<uint64_t>(value);
}

template <Number T>
T fromWire(uint64_t number) {
  if constexpr (std::same_as<T, int64_t>) {
    return protozero::decode_zigzag64(number);
  } else {
    uint64_t limit = 0;
    if constexpr (std::is_enum_v<T>)
      limit = toWire(lastEnumerator<T>);
    else
      limit = static_cast<T>(-1);
    if (number > limit)
      fail("it holds a number that is out of range");
    return static_cast<T>(number);
  }
}

template <typename T>
void writeField(protozero::pbf_writer &writer, uint32_t tag, const T &value) {
  if constexpr (Number<T>) {
    writer.add_uint64(tag, toWire(value));
  } else if constexpr (Bytes<T>) {
    if (value.size() > UINT32_MAX)
      fail("the model's code and constants take over 4 GB; store its large constants as weights");
    writer.add_bytes(tag, reinterpret_cast<const char *>(value.data()), value.size());
  } else if constexpr (!List<T>) {
    writeField(writer, tag, writeMessage(value));
  } else if constexpr (Number<typename T::value_type>) {
    protozero::packed_field_uint64 packed(writer, tag);
    for (auto element : value)
      packed.add_element(toWire(element));
  } else {
    static_assert(!List<typename T::value_type>, "put the inner list in a struct");
    for (const auto &element : value)
      writeField(writer, tag, element);
  }
}

template <typename T>
void readField(protozero::pbf_reader &reader, T &value) {
  // protozero checks bounds, but leaves wire types to its caller.
  if (!reader.has_wire_type(Number<T> ? protozero::pbf_wire_type::varint
                                      : protozero::pbf_wire_type::length_delimited))
    fail("it holds a field of the wrong type");
  if constexpr (Number<T>) {
    value = fromWire<T>(reader.get_uint64());
  } else if constexpr (Bytes<T>) {
    protozero::data_view bytes = reader.get_view();
    value = T(bytes.data(), bytes.data() + bytes.size());
  } else if constexpr (!List<T>) {
    protozero::data_view bytes = reader.get_view();
    readMessage({bytes.data(), bytes.size()}, value);
  } else if constexpr (Number<typename T::value_type>) {
    for (uint64_t number : reader.get_packed_uint64())
      value.push_back(fromWire<typename T::value_type>(number));
  } else {
    readField(reader, value.emplace_back());
  }
}

template <typename T, size_t... Indices>
void readChoice(protozero::pbf_reader &reader, T &value, std::index_sequence<Indices...>) {
  while (reader.next()) {
    uint32_t index = reader.tag() - 1;
    if (((index == Indices && (readField(reader, value.template emplace<Indices>()), true)) || ...))
      return;
    reader.skip();
  }
  fail("it holds a choice that is out of range");
}

template <typename T>
void readStruct(protozero::pbf_reader &reader, T &value) {
  forEachField<T>([&](auto field) {
    if constexpr (List<std::remove_reference_t<decltype(value.*field.member)>>)
      (value.*field.member).clear();
  });
  while (reader.next()) {
    uint32_t tag = reader.tag();
    bool isKnown = false;
    forEachField<T>([&](auto field) {
      if (field.tag != tag)
        return;
      isKnown = true;
      readField(reader, value.*field.member);
    });
    if (!isKnown)
      reader.skip();
  }
}

} // namespace detail

template <typename T>
std::string writeMessage(const T &value) {
  std::string bytes;
  protozero::pbf_writer writer(bytes);
  if constexpr (detail::Choice<T>)
    std::visit([&](const auto &chosen) { detail::writeField(writer, value.index() + 1, chosen); },
               value);
  else
    detail::forEachField<T>(
        [&](auto field) { detail::writeField(writer, field.tag, value.*field.member); });
  return bytes;
}

/// Throws Error on malformed bytes. It allocates in proportion to the bytes that are there,
/// whatever lengths they claim, and recurses no deeper than the types nest. A string_view that it
/// fills points into `bytes`.
template <typename T>
void readMessage(std::string_view bytes, T &value) try {
  protozero::pbf_reader reader(bytes.data(), bytes.size());
  if constexpr (detail::Choice<T>)
    detail::readChoice(reader, value, std::make_index_sequence<std::variant_size_v<T>>());
  else
    detail::readStruct(reader, value);
} catch (const protozero::end_of_buffer_exception &) {
  fail("it ends too early");
} catch (const protozero::exception &) {
  fail("it holds a number that is out of range");
}

/// A whole stored value. The features are apart, so that they are checked before anything is read
/// that only a later version could read.
struct Envelope {
  std::vector<std::string_view> features;
  std::string_view message;
};

template <>
inline constexpr auto fields<Envelope> =
    std::tuple(field(1, &Envelope::features), field(2, &Envelope::message));

/// Lists those of `features` that `value` uses.
template <typename T>
std::string write(const T &value, std::type_identity_t<std::span<const Feature<T>>> features) {
  std::string message = writeMessage(value);
  Envelope envelope{.message = message};
  for (const Feature<T> &feature : features)
    if (feature.isUsedBy(value))
      envelope.features.push_back(feature.name);
  return writeMessage(envelope);
}

/// Also throws Error if the bytes list a feature that is not among `features`.
template <typename T>
T read(std::span<const uint8_t> bytes, std::span<const Feature<T>> features) {
  Envelope envelope;
  readMessage({reinterpret_cast<const char *>(bytes.data()), bytes.size()}, envelope);
  for (std::string_view name : envelope.features)
    if (std::ranges::count(features, name, &Feature<T>::name) == 0)
      fail("it needs the feature '{}', which only a later fusec has", name);
  T value{};
  readMessage(envelope.message, value);
  return value;
}

} // namespace fusec::tagged
