// Reads protobuf fields with protozero, which checks bounds but leaves wire types to its caller.
#pragma once

#include <protozero/pbf_reader.hpp>

#include <cstdint>
#include <string>
#include <type_traits>
#include <vector>

namespace fusec::onnx {

/// The fields of one message, in turn. Malformed bytes throw protozero::exception.
class Fields {
public:
  explicit Fields(protozero::data_view bytes) : reader(bytes) {}

  /// Steps to the next field, past the current one if it was not read.
  bool next() {
    if (pending)
      reader.skip();
    pending = reader.next();
    return pending;
  }
  uint32_t tag() const { return reader.tag(); }

  int64_t integer() { return expect(Wire::varint).get_int64(); }
  float real() { return expect(Wire::fixed32).get_float(); }
  protozero::data_view bytes() { return expect(Wire::length_delimited).get_view(); }
  std::string text() { return bytes().to_string(); }
  Fields message() { return Fields(bytes()); }

  /// A repeated field may come packed or one element at a time.
  template <typename T>
  void appendTo(std::vector<T> &list) {
    auto append = [&](auto range) { list.insert(list.end(), range.begin(), range.end()); };
    bool packed = reader.wire_type() == Wire::length_delimited;
    if constexpr (std::is_same_v<T, float>)
      packed ? append(expect(Wire::length_delimited).get_packed_float()) : list.push_back(real());
    else if constexpr (std::is_same_v<T, double>)
      packed ? append(expect(Wire::length_delimited).get_packed_double())
             : list.push_back(expect(Wire::fixed64).get_double());
    else
      packed ? append(expect(Wire::length_delimited).get_packed_int64())
             : list.push_back(integer());
  }

private:
  using Wire = protozero::pbf_wire_type;

  protozero::pbf_reader &expect(Wire type) {
    if (reader.wire_type() != type)
      throw protozero::unknown_pbf_wire_type_exception();
    pending = false;
    return reader;
  }

  protozero::pbf_reader reader;
  bool pending = false;
};

} // namespace fusec::onnx
