#include "tools/fusec/Npy.h"

#include "runtime/support/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/Support/CheckedArithmetic.h"
#include "llvm/Support/MathExtras.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace fusec {
namespace {

constexpr llvm::StringLiteral kMagic = "\x93NUMPY";

struct NpyType {
  DType type;
  std::string_view code;
  std::string_view name;
};

/// Indexed by DType. The format has no bf16; ml_dtypes saves it as two raw bytes. Nor has it
/// the storage types, which are saved as the u8 that hold their bits.
constexpr auto kTypes =
    std::to_array<NpyType>({{DType::Bool, "b1", "numpy.bool_"},
                            {DType::I8, "i1", "numpy.int8"},
                            {DType::U8, "u1", "numpy.uint8"},
                            {DType::I16, "i2", "numpy.int16"},
                            {DType::U16, "u2", "numpy.uint16"},
                            {DType::I32, "i4", "numpy.int32"},
                            {DType::U32, "u4", "numpy.uint32"},
                            {DType::I64, "i8", "numpy.int64"},
                            {DType::U64, "u8", "numpy.uint64"},
                            {DType::F16, "f2", "numpy.float16"},
                            {DType::BF16, "V2", "ml_dtypes.bfloat16"},
                            {DType::F32, "f4", "numpy.float32"},
                            {DType::F64, "f8", "numpy.float64"},
                            {DType::I4, "u1", "ml_dtypes.int4"},
                            {DType::U4, "u1", "ml_dtypes.uint4"},
                            {DType::I2, "u1", "ml_dtypes.int2"},
                            {DType::U2, "u1", "ml_dtypes.uint2"},
                            {DType::F4E2M1, "u1", "ml_dtypes.float4_e2m1fn"},
                            {DType::F8E4M3FN, "u1", "ml_dtypes.float8_e4m3fn"},
                            {DType::F8E4M3FNUZ, "u1", "ml_dtypes.float8_e4m3fnuz"},
                            {DType::F8E5M2, "u1", "ml_dtypes.float8_e5m2"},
                            {DType::F8E5M2FNUZ, "u1", "ml_dtypes.float8_e5m2fnuz"},
                            {DType::F8E8M0, "u1", "ml_dtypes.float8_e8m0fnu"}});
static_assert(kTypes.size() == static_cast<size_t>(kLastDType) + 1);

struct Header {
  DType type = DType::F32;
  bool bigEndian = false;
  bool columnMajor = false;
  std::vector<int64_t> sizes;
};

/// Reads a Python literal: `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`.
class HeaderParser {
public:
  explicit HeaderParser(llvm::StringRef text) : rest(text) {}

  Header parse() {
    std::vector<llvm::StringRef> missing = {"descr", "fortran_order", "shape"};
    parseList("{", "}", [&] {
      llvm::StringRef key = parseString();
      check(std::erase(missing, key) == 1 && accept(":"));
      if (key == "descr")
        parseType();
      else if (key == "shape")
        parseList("(", ")", [&] { parseSize(); });
      else if (accept("True"))
        header.columnMajor = true;
      else
        check(accept("False"));
    });
    check(missing.empty() && rest.trim().empty());
    return header;
  }

private:
  static void check(bool holds) {
    if (!holds)
      fail("the .npy header is corrupt; save the array again with numpy.save");
  }

  bool accept(llvm::StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }

  void parseList(llvm::StringRef open, llvm::StringRef close, llvm::function_ref<void()> item) {
    check(accept(open));
    while (!accept(close)) {
      item();
      check(accept(",") || rest.starts_with(close));
    }
  }

  llvm::StringRef parseString() {
    llvm::StringRef quote = accept("'") ? "'" : "\"";
    check((quote == "'" || accept(quote)) && rest.contains(quote));
    llvm::StringRef text;
    std::tie(text, rest) = rest.split(quote);
    return text;
  }

  void parseType() {
    if (accept("["))
      fail("the array is structured; save each field as an array of its own");
    llvm::StringRef description = parseString();
    header.bigEndian = description.starts_with(">");
    std::string_view code = description.ltrim("<>|=");
    if (code.starts_with("O"))
      fail("the array holds Python objects; convert it to a numeric type with astype");
    const auto *found = std::ranges::find(kTypes, code, &NpyType::code);
    if (found == kTypes.end())
      fail("the element type '{}' is not supported; convert the array to a float, integer or bool "
           "type with astype",
           description.str());
    header.type = found->type;
  }

  void parseSize() {
    int64_t size = 0;
    rest = rest.ltrim();
    check(!rest.consumeInteger(10, size) && size >= 0);
    header.sizes.push_back(size);
  }

  llvm::StringRef rest;
  Header header;
};

llvm::StringRef takeBytes(llvm::StringRef &bytes, uint64_t count, std::string_view part) {
  if (bytes.size() < count)
    fail("the file is cut short: its {} should take {} bytes, but {} are left; copy or save it "
         "again",
         part, count, bytes.size());
  llvm::StringRef taken = bytes.take_front(count);
  bytes = bytes.drop_front(count);
  return taken;
}

Header takeHeader(llvm::StringRef &bytes) {
  if (!bytes.consume_front(kMagic))
    fail("this is not a .npy file or a .npz archive; save the array with numpy.save");
  auto version = static_cast<uint8_t>(takeBytes(bytes, 2, "version").front());
  if (version < 1 || version > 3)
    fail("version {} of the .npy format is not known; save the array again with numpy.save",
         version);
  uint64_t length = 0;
  for (char byte : llvm::reverse(takeBytes(bytes, version == 1 ? 2 : 4, "header's length")))
    length = length << 8 | static_cast<uint8_t>(byte);
  return HeaderParser(takeBytes(bytes, length, "header")).parse();
}

uint64_t countBytes(const Header &header) {
  std::optional<int64_t> bytes = byteWidth(header.type);
  for (int64_t size : header.sizes) {
    bytes = llvm::checkedMul<int64_t>(*bytes, std::max<int64_t>(size, 1));
    if (!bytes)
      fail("the sizes [{}] overflow 64 bits, so the file is corrupt; save the array again",
           fmt::join(header.sizes, ", "));
  }
  return llvm::is_contained(header.sizes, 0) ? 0 : *bytes;
}

Tensor parse(llvm::StringRef bytes) {
  Header header = takeHeader(bytes);
  llvm::StringRef elements = takeBytes(bytes, countBytes(header), "elements");
  Tensor tensor = Tensor::allocate(header.type, header.sizes);
  auto *data = static_cast<char *>(tensor.data);
  std::ranges::copy(elements, data);

  size_t width = byteWidth(header.type);
  if (header.bigEndian)
    for (size_t offset = 0; offset < elements.size(); offset += width)
      std::reverse(data + offset, data + offset + width);
  if (header.columnMajor) {
    std::ranges::reverse(header.sizes);
    tensor.strides = rowMajorStrides(header.sizes);
    std::ranges::reverse(tensor.strides);
  }
  return tensor.rowMajor();
}

} // namespace

Tensor parseNpy(std::string_view bytes, std::string_view file) {
  try {
    return parse(bytes);
  } catch (const Error &error) {
    fail(Place(file), "{}", error.what());
  }
}

std::string npyHeader(const Tensor &tensor) {
  std::string text = fmt::format(
      "{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
      byteWidth(tensor.type) == 1 ? '|' : '<', kTypes[static_cast<size_t>(tensor.type)].code,
      fmt::join(tensor.sizes, ", "), tensor.sizes.size() == 1 ? "," : "");
  // Version 1: two bytes each of version and length, then text that ends on a multiple of 64.
  size_t prefix = kMagic.size() + 4;
  size_t length = llvm::alignTo(prefix + text.size() + 1, 64) - prefix;
  if (length > UINT16_MAX)
    fail("a tensor of rank {} cannot be saved as .npy", tensor.sizes.size());
  text.resize(length - 1, ' ');
  return kMagic.str() +
         std::string{1, 0, static_cast<char>(length), static_cast<char>(length >> 8)} + text + '\n';
}

std::string_view numpyName(DType type) { return kTypes[static_cast<size_t>(type)].name; }

} // namespace fusec
