// The offsets are those of PKWARE's zip format. An archive ends in a record that locates a
// directory of its members, and a number too large for its field is given again in a 64-bit
// extension.
#include "tools/fusec/Npz.h"

#include "runtime/support/Error.h"
#include "tools/fusec/Npy.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <climits>
#include <new>

namespace fusec {
namespace {

constexpr std::string_view kMember = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kWideEndLocator = "PK\6\7";
constexpr std::string_view kSuffix = ".npy";

void check(bool holds) {
  if (!holds)
    fail("the archive is cut short or corrupt; copy it again, or save it again with numpy.savez");
}

std::string_view slice(std::string_view bytes, uint64_t offset,
                       uint64_t count = std::string_view::npos) {
  check(offset <= bytes.size() &&
        (count == std::string_view::npos || count <= bytes.size() - offset));
  return bytes.substr(offset, count);
}

template <typename T>
uint64_t numberAt(std::string_view bytes, uint64_t offset) {
  T number = 0;
  slice(bytes, offset, sizeof(T)).copy(reinterpret_cast<char *>(&number), sizeof(T));
  return number;
}

/// From its start to the end of the file.
std::string_view findDirectory(std::string_view bytes) {
  constexpr size_t kLocatorBytes = 20;
  size_t end = bytes.rfind(kEnd, bytes.size() - std::min<size_t>(bytes.size(), 22));
  check(end != std::string_view::npos);
  if (end < kLocatorBytes || !bytes.substr(end - kLocatorBytes).starts_with(kWideEndLocator))
    return slice(bytes, numberAt<uint32_t>(bytes, end + 16));
  std::string_view wideEnd = slice(bytes, numberAt<uint64_t>(bytes, end - kLocatorBytes + 8));
  return slice(bytes, numberAt<uint64_t>(wideEnd, 48));
}

std::string_view findWideNumbers(std::string_view extensions) {
  while (!extensions.empty()) {
    std::string_view contents = slice(extensions, 4, numberAt<uint16_t>(extensions, 2));
    if (numberAt<uint16_t>(extensions, 0) == 1)
      return contents;
    extensions.remove_prefix(4 + contents.size());
  }
  return {};
}

Npz::Array describeMember(std::string_view bytes, std::string_view entry, std::string_view name,
                          std::string_view extensions) {
  enum : uint8_t { Stored = 0, Deflated = 8 };
  uint64_t method = numberAt<uint16_t>(entry, 10);
  bool isEncrypted = numberAt<uint16_t>(entry, 8) & 1;
  if (isEncrypted || (method != Stored && method != Deflated))
    fail("the archive is encrypted, or compressed otherwise than with deflate; save it again with "
         "numpy.savez");

  std::string_view wide = findWideNumbers(extensions);
  auto nextNumber = [&](uint64_t offset) {
    uint64_t number = numberAt<uint32_t>(entry, offset);
    if (number != UINT32_MAX)
      return number;
    number = numberAt<uint64_t>(wide, 0);
    wide.remove_prefix(sizeof(number));
    return number;
  };
  uint64_t size = nextNumber(24);
  uint64_t storedSize = nextNumber(20);
  std::string_view member = slice(bytes, nextNumber(42));
  // Deflate cannot do better, so a false size allocates little.
  constexpr uint64_t kBestRatio = 1032;
  check(member.starts_with(kMember) && storedSize <= bytes.size() &&
        size / kBestRatio <= storedSize);
  uint64_t start = 30 + numberAt<uint16_t>(member, 26) + numberAt<uint16_t>(member, 28);
  return {std::string(name.substr(0, name.size() - kSuffix.size())), method == Deflated,
          static_cast<uint32_t>(numberAt<uint32_t>(entry, 16)), size,
          slice(member, start, storedSize)};
}

std::vector<Npz::Array> listArrays(std::string_view bytes) {
  constexpr size_t kFixedBytes = 46;
  std::vector<Npz::Array> arrays;
  std::string_view entry = findDirectory(bytes);
  while (entry.starts_with(kDirectoryEntry)) {
    std::string_view name = slice(entry, kFixedBytes, numberAt<uint16_t>(entry, 28));
    std::string_view extensions =
        slice(entry, kFixedBytes + name.size(), numberAt<uint16_t>(entry, 30));
    if (name.ends_with(kSuffix))
      arrays.push_back(describeMember(bytes, entry, name, extensions));
    entry =
        slice(entry, kFixedBytes + name.size() + extensions.size() + numberAt<uint16_t>(entry, 32));
  }
  // Otherwise a damaged entry would hide those after it.
  check(entry.starts_with(kEnd) || entry.starts_with("PK\6\6"));
  if (arrays.empty())
    fail("this zip archive, which may be a PyTorch file, holds no .npy array; save the arrays with "
         "numpy.savez");
  return arrays;
}

Tensor inflated(const Npz::Array &array) {
  Tensor bytes = Tensor::allocate(DType::U8, {static_cast<int64_t>(array.size)});
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK)
    throw std::bad_alloc();
  stream.next_in = reinterpret_cast<const Bytef *>(array.stored.data());
  stream.next_out = static_cast<Bytef *>(bytes.data);
  int status = Z_OK;
  while (status == Z_OK) {
    stream.avail_in = std::min<uint64_t>(array.stored.size() - stream.total_in, UINT_MAX);
    stream.avail_out = std::min<uint64_t>(array.size - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  check(status == Z_STREAM_END && stream.total_out == array.size);
  return bytes;
}

} // namespace

bool isZip(std::string_view bytes) { return bytes.starts_with(kMember) || bytes.starts_with(kEnd); }

Npz::Npz(std::string_view bytes, std::string file) : file(std::move(file)) {
  try {
    members = listArrays(bytes);
  } catch (const Error &error) {
    fail(Place(this->file), "{}", error.what());
  }
}

Tensor Npz::read(const Array &array) const {
  std::string place = fmt::format("{}: array '{}'", file, array.name);
  std::string_view contents = array.stored;
  Tensor storage;
  try {
    if (array.isDeflated) {
      storage = inflated(array);
      contents = {static_cast<const char *>(storage.data), array.size};
    }
    check(crc32_z(0, reinterpret_cast<const Bytef *>(contents.data()), contents.size()) ==
          array.checksum);
  } catch (const Error &error) {
    fail(Place(place), "{}", error.what());
  }
  return parseNpy(contents, place);
}

} // namespace fusec
