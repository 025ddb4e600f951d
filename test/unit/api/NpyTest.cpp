#include "tools/fusec/Npy.h"

#include "runtime/support/Error.h"
#include "tools/fusec/Print.h"

#include "llvm/ADT/APFloat.h"

#include <gtest/gtest.h>

#include <limits>
#include <numeric>

namespace fusec {
namespace {

using namespace std::string_literals;

std::string file(const std::string &header, const std::string &data, char version = 1) {
  std::string length(version == 1 ? 2 : 4, '\0');
  length[0] = static_cast<char>(header.size());
  return "\x93NUMPY"s + version + '\0' + length + header + data;
}

std::string header(std::string_view type, std::string_view shape,
                   std::string_view order = "False") {
  return fmt::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}  \n", type, order, shape);
}

/// "i8[2] 1 2".
std::string read(const std::string &bytes) {
  try {
    Tensor tensor = parseNpy(bytes, "a.npy");
    EXPECT_TRUE(tensor.isRowMajor());
    std::string text = describe(tensor);
    for (int64_t i = 0; i < tensor.elementCount(); ++i)
      text += " " + formatElement(tensor, i);
    return text;
  } catch (const Error &error) {
    return error.what();
  }
}

testing::AssertionResult refuses(const std::string &bytes, std::string_view cause = "") {
  std::string message = read(bytes);
  if (message.starts_with("a.npy: error: ") && message.find(cause) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << message;
}

TEST(Npy, ReadsEveryVersion) {
  for (char version : {1, 2, 3})
    EXPECT_EQ(read(file(header("'|i1'", "(2,)"), "\x01\xff", version)), "i8[2] 1 -1");
  EXPECT_TRUE(refuses(file(header("'|i1'", "(2,)"), "ab", 4), "version 4"));
}

TEST(Npy, ReadsEitherByteOrder) {
  EXPECT_EQ(read(file(header("'<u2'", "(1,)"), "\x01\x02")), "u16[1] 513");
  EXPECT_EQ(read(file(header("'>u2'", "(1,)"), "\x01\x02")), "u16[1] 258");
  EXPECT_EQ(read(file(header("'>f8'", "(1,)"), "\x3f\xf8\0\0\0\0\0\0"s)), "f64[1] 1.5");
}

TEST(Npy, TurnsFortranOrderRowMajor) {
  std::string data(12, 0);
  std::iota(data.begin(), data.end(), 0);
  EXPECT_EQ(read(file(header("'|u1'", "(2, 3, 2)", "True"), data)),
            "u8[2, 3, 2] 0 6 2 8 4 10 1 7 3 9 5 11");
}

TEST(Npy, ReadsBoolAndNarrowFloats) {
  EXPECT_EQ(read(file(header("'|b1'", "(2,)"), "\0\1"s)), "bool[2] false true");
  EXPECT_EQ(read(file(header("'<f2'", "(1,)"), "\x66\x2e")), "f16[1] 0.1");
  EXPECT_EQ(read(file(header("'<V2'", "(1,)"), "\xc0\x3f")), "bf16[1] 1.5");
  EXPECT_EQ(read(file(header("'|V2'", "(1,)"), "\xc0\x3f")), "bf16[1] 1.5");
}

TEST(Npy, ReadsRankZeroAndEmptyArrays) {
  EXPECT_EQ(read(file(header("'|u1'", "()"), "\x07")), "u8[] 7");
  EXPECT_EQ(read(file(header("'<f4'", "(3, 0)", "True"), "")), "f32[3, 0]");
}

TEST(Npy, ReadsHeadersOfOtherWriters) {
  EXPECT_EQ(read(file(R"({"shape":(1,2),"fortran_order":False,"descr":"=u1"})", "\1\2")),
            "u8[1, 2] 1 2");
}

TEST(Npy, RefusesEveryCut) {
  std::string whole = file(header("'<i4'", "(2,)"), "abcdefgh");
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_TRUE(refuses(whole.substr(0, size), size < 6 ? "not a .npy file" : "cut short"));
}

TEST(Npy, RefusesCorruptHeaders) {
  for (const std::string &text :
       {""s, "{"s, "{}"s, "{'descr"s, header("'<f4'", "(-1,)"), header("'<f4'", "(2 3)"),
        header("'<f4'", "2"), header("4", "(2,)"), header("'<f4'", "(2,)", "Maybe"),
        header("'<f4'", "(2,), 'shape': (2,)"), header("'<f4'", "(2,)") + "x",
        header("'<f4'", "(99999999999999999999,)"), header("'<f4'", "(4294967296, 4294967296)")})
    EXPECT_TRUE(refuses(file(text, "abcdefgh"), "corrupt")) << text;
}

TEST(Npy, NamesWhatItCannotHold) {
  EXPECT_TRUE(refuses(file(header("'|O'", "(1,)"), ""), "Python objects"));
  EXPECT_TRUE(refuses(file(header("[('a', '<f4')]", "(1,)"), "abcd"), "structured"));
  EXPECT_TRUE(refuses(file(header("'<c8'", "(1,)"), "abcdefgh"), "'<c8' is not supported"));
}

TEST(Npy, ReadsWhatItWrites) {
  for (int index = 0; index <= static_cast<int>(DType::F64); ++index)
    for (const std::vector<int64_t> &sizes : {std::vector<int64_t>{}, {3}, {2, 0}, {2, 3}}) {
      Tensor tensor{static_cast<DType>(index), sizes};
      std::string start = npyHeader(tensor);
      EXPECT_EQ(start.size() % 64, 0U);
      std::string data(tensor.elementCount() * byteWidth(tensor.type), '\0');
      EXPECT_EQ(describe(parseNpy(start + data, "a.npy")), describe(tensor));
    }
}

TEST(Print, NarrowFloatsReadBack) {
  for (auto [type, semantics] : {std::pair(DType::F16, &llvm::APFloat::IEEEhalf()),
                                 std::pair(DType::BF16, &llvm::APFloat::BFloat())})
    for (uint32_t bits = 0; bits <= UINT16_MAX; ++bits) {
      auto element = static_cast<uint16_t>(bits);
      llvm::APFloat exact(*semantics, llvm::APInt(16, bits));
      std::string text = formatElement({.type = type, .data = &element}, 0);
      ASSERT_TRUE(exact.isNaN() ? text == "nan"
                                : llvm::APFloat(*semantics, text).bitwiseIsEqual(exact))
          << bits << " gave " << text;
    }
}

TEST(Print, UsesTheFewestDigits) {
  std::array values = {0.1F, -0.0F, 16777216.0F, -std::numeric_limits<float>::infinity()};
  std::array expected = {"0.1", "-0", "16777216", "-inf"};
  for (size_t i = 0; i < values.size(); ++i)
    EXPECT_EQ(formatElement({.type = DType::F32, .data = values.data()}, i), expected[i]);
}

} // namespace
} // namespace fusec
