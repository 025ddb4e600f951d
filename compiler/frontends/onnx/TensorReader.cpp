#include "compiler/frontends/onnx/TensorReader.h"

#include "compiler/support/FileContents.h"
#include "runtime/support/Error.h"

#include "llvm/Support/CheckedArithmetic.h"

#include <fmt/ranges.h>

#include <bit>
#include <cstring>
#include <filesystem>

namespace fusec::onnx {

static_assert(std::endian::native == std::endian::little, "ONNX stores tensors little-endian");

struct TensorReader::Message {
  std::string name;
  int64_t typeCode = 0;
  std::vector<int64_t> sizes;
  std::optional<protozero::data_view> raw;
  std::vector<float> floats;
  std::vector<double> doubles;
  /// Every other type, f16 and bf16 too, is stored as integers whose low bytes are the element.
  std::vector<int64_t> integers;
  bool isExternal = false;
  std::map<std::string, std::string> external;
};

namespace {

struct ElementType {
  std::string_view name;
  std::optional<DType> type;
};

/// Indexed by TensorProto.DataType.
constexpr ElementType kElementTypes[] = {{"undefined"},
                                         {"float", DType::F32},
                                         {"uint8", DType::U8},
                                         {"int8", DType::I8},
                                         {"uint16", DType::U16},
                                         {"int16", DType::I16},
                                         {"int32", DType::I32},
                                         {"int64", DType::I64},
                                         {"string"},
                                         {"bool", DType::Bool},
                                         {"float16", DType::F16},
                                         {"double", DType::F64},
                                         {"uint32", DType::U32},
                                         {"uint64", DType::U64},
                                         {"complex64"},
                                         {"complex128"},
                                         {"bfloat16", DType::BF16},
                                         {"float8e4m3fn", DType::F8E4M3FN},
                                         {"float8e4m3fnuz", DType::F8E4M3FNUZ},
                                         {"float8e5m2", DType::F8E5M2},
                                         {"float8e5m2fnuz", DType::F8E5M2FNUZ},
                                         {"uint4", DType::U4},
                                         {"int4", DType::I4},
                                         {"float4e2m1", DType::F4E2M1},
                                         {"float8e8m0", DType::F8E8M0},
                                         {"uint2", DType::U2},
                                         {"int2", DType::I2},
                                         {"float6e2m3"},
                                         {"float6e3m2"}};

bool isListed(int64_t code) { return code >= 0 && code < std::ssize(kElementTypes); }

uint64_t byteCount(const std::vector<int64_t> &sizes, DType type) {
  // A zero does not excuse the other sizes, whose product the strides hold.
  std::optional<int64_t> span = static_cast<int64_t>(byteWidth(type));
  for (int64_t size : sizes)
    span = span && size >= 0 ? llvm::checkedMul(*span, std::max<int64_t>(size, 1)) : std::nullopt;
  if (!span)
    fail("has the impossible sizes [{}]; export the model again", fmt::join(sizes, ", "));
  return llvm::is_contained(sizes, 0) ? 0 : *span;
}

void checkLength(uint64_t present, uint64_t needed, std::string_view unit) {
  if (present != needed)
    fail("has {} {}, but its sizes need {}; export the model again", present, unit, needed);
}

Tensor copyOf(const void *data, DType type, const std::vector<int64_t> &sizes) {
  Tensor tensor = Tensor::allocate(type, sizes);
  if (tensor.elementCount() > 0)
    std::memcpy(tensor.data, data, tensor.elementCount() * byteWidth(type));
  return tensor;
}

/// `indices` has an offset, or a row of coordinates, for each of `values`.
Tensor densify(const Tensor &values, const Tensor &indices, const std::vector<int64_t> &sizes) {
  // A few bytes of a file can ask for any size.
  constexpr uint64_t kMostBytes = uint64_t{1} << 32;
  uint64_t bytes = byteCount(sizes, values.type);
  if (bytes > kMostBytes)
    fail("is sparse, and would take over 4 GB with its zeros; split it");
  int64_t count = values.elementCount();
  std::vector<int64_t> extents = sizes;
  if (indices.sizes.size() == 1)
    extents = {static_cast<int64_t>(bytes / byteWidth(values.type))};
  if (indices.type != DType::I64)
    fail("has indices that are not int64; export the model again");
  checkLength(indices.elementCount(), count * extents.size(), "indices");
  // A dry run has no weights.
  if (count > 0 && (!values.data || !indices.data))
    return {values.type, sizes, rowMajorStrides(sizes)};

  Tensor dense = Tensor::allocate(values.type, sizes);
  std::fill_n(static_cast<char *>(dense.data), bytes, 0);
  size_t width = byteWidth(values.type);
  const char *next = static_cast<const char *>(indices.data);
  for (int64_t entry = 0; entry < count; ++entry) {
    int64_t offset = 0;
    for (int64_t extent : extents) {
      int64_t index = 0;
      std::memcpy(&index, std::exchange(next, next + sizeof index), sizeof index);
      if (index < 0 || index >= extent)
        fail("has the index {}, outside the sizes [{}]; export the model again", index,
             fmt::join(sizes, ", "));
      offset = offset * extent + index;
    }
    std::memcpy(static_cast<char *>(dense.data) + offset * width,
                static_cast<const char *>(values.data) + entry * width, width);
  }
  return dense;
}

std::optional<DType> findElementType(int64_t code) {
  return isListed(code) ? kElementTypes[code].type : std::nullopt;
}

std::string remedyForMissingData(const std::string &model, const std::filesystem::path &data) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  if (fs::is_fifo(model, ignored))
    return "a model with external data cannot come through a pipe, so give its path";
  if (fs::path target = fs::canonical(model, ignored);
      fs::is_symlink(model, ignored) && fs::exists(target.parent_path() / data, ignored))
    return fmt::format("link it too, or give the model as '{}'", target.string());
  return "put the file that came with the model there";
}

} // namespace

DType elementTypeFor(int64_t code, std::string_view what) {
  if (std::optional<DType> type = findElementType(code))
    return *type;
  fail("{} has the element type {}, which is not supported; export the model with another type "
       "of floats, integers or bools",
       what, isListed(code) ? std::string(kElementTypes[code].name) : std::to_string(code));
}

int64_t typeCodeOf(DType type) {
  return std::ranges::find(kElementTypes, std::optional(type), &ElementType::type) - kElementTypes;
}

TensorReader::File TensorReader::hold(std::shared_ptr<const llvm::MemoryBuffer> contents) {
  const WeightFile *large = weightFileOf(*contents);
  std::shared_ptr<void> owner =
      large ? large->owner : std::const_pointer_cast<llvm::MemoryBuffer>(contents);
  return {std::move(contents), std::move(owner)};
}

std::vector<std::string> TensorReader::externalPaths() const {
  std::vector<std::string> paths;
  for (const File &file : llvm::make_second_range(externalFiles))
    paths.push_back(file.contents->getBufferIdentifier().str());
  return paths;
}

Tensor TensorReader::inPlace(const File &file, const char *data, DType type,
                             const std::vector<int64_t> &sizes) {
  // Reading a bias in place would keep the packed weights around it resident.
  constexpr uint64_t kMostCopiedBytes = 16 << 10;
  if (file.contents->getBufferKind() == llvm::MemoryBuffer::MemoryBuffer_MMap ||
      (weightFileOf(*file.contents) && byteCount(sizes, type) <= kMostCopiedBytes))
    return copyOf(data, type, sizes);
  // Tensor has no read-only form. Nothing writes to a parameter.
  return {type, sizes, rowMajorStrides(sizes), const_cast<char *>(data), file.owner};
}

StoredTensor TensorReader::read(Fields fields) {
  enum : uint8_t {
    Dims = 1,
    DataType = 2,
    FloatData = 4,
    Int32Data = 5,
    Int64Data = 7,
    Name = 8,
    RawData = 9,
    DoubleData = 10,
    Uint64Data = 11,
    ExternalData = 13,
    DataLocation = 14
  };
  Message message;
  while (fields.next()) {
    switch (fields.tag()) {
    case Dims:
      fields.appendTo(message.sizes);
      break;
    case DataType:
      message.typeCode = fields.integer();
      break;
    case FloatData:
      fields.appendTo(message.floats);
      break;
    case DoubleData:
      fields.appendTo(message.doubles);
      break;
    case Int32Data:
    case Int64Data:
    case Uint64Data:
      fields.appendTo(message.integers);
      break;
    case Name:
      message.name = fields.text();
      break;
    case RawData:
      message.raw = fields.bytes();
      break;
    case ExternalData: {
      std::string key;
      std::string value;
      for (Fields entry = fields.message(); entry.next();)
        (entry.tag() == 1 ? key : value) = entry.text();
      message.external[key] = value;
      break;
    }
    case DataLocation:
      message.isExternal = fields.integer() == 1;
      break;
    default:
      break;
    }
  }

  StoredTensor stored{message.name, message.typeCode};
  try {
    std::optional<DType> type = findElementType(message.typeCode);
    if (type && storedBits(*type) < 8) {
      // In the typed field too, each entry is a byte of packed elements.
      uint64_t bytes = llvm::divideCeil(byteCount(message.sizes, *type), 8 / storedBits(*type));
      stored.unpackedSizes = std::exchange(message.sizes, {static_cast<int64_t>(bytes)});
      type = DType::U8;
    }
    if (type)
      stored.tensor = load(message, *type);
  } catch (const Error &error) {
    fail("tensor '{}': {}", message.name, error.what());
  }
  return stored;
}

StoredTensor TensorReader::readSparse(Fields fields) {
  enum : uint8_t { Values = 1, Indices, Dims };
  StoredTensor stored;
  StoredTensor indices;
  std::vector<int64_t> sizes;
  while (fields.next()) {
    if (fields.tag() == Values)
      stored = read(fields.message());
    else if (fields.tag() == Indices)
      indices = read(fields.message());
    else if (fields.tag() == Dims)
      fields.appendTo(sizes);
  }
  try {
    if (stored.unpackedSizes)
      fail("is sparse, which is not supported for elements of under 8 bits; store it dense");
    if (stored.tensor)
      stored.tensor =
          densify(*stored.tensor, indices.tensor.value_or(Tensor{DType::I64, {0}, {1}}), sizes);
  } catch (const Error &error) {
    fail("tensor '{}': {}", stored.name, error.what());
  }
  return stored;
}

Tensor TensorReader::load(const Message &message, DType type) {
  uint64_t bytes = byteCount(message.sizes, type);
  // The importer needs what may be a shape or a table of positions.
  uint64_t mostNeeded = type == DType::I64 ? 1 << 17 : kNeverSkippedElements;
  if (skipsWeights && bytes / byteWidth(type) > mostNeeded)
    return {type, message.sizes, rowMajorStrides(message.sizes)};
  if (message.isExternal)
    return loadExternal(message, type, bytes);
  if (message.raw) {
    checkLength(message.raw->size(), bytes, "bytes");
    return inPlace(model, message.raw->data(), type, message.sizes);
  }
  size_t width = byteWidth(type);
  auto checked = [&](const auto &elements) {
    checkLength(elements.size(), bytes / width, "elements");
    return elements.data();
  };
  if (type == DType::F32)
    return copyOf(checked(message.floats), type, message.sizes);
  if (type == DType::F64)
    return copyOf(checked(message.doubles), type, message.sizes);
  const int64_t *integers = checked(message.integers);
  Tensor tensor = Tensor::allocate(type, message.sizes);
  for (size_t i = 0; i < message.integers.size(); ++i)
    std::memcpy(static_cast<char *>(tensor.data) + i * width, integers + i, width);
  return tensor;
}

Tensor TensorReader::loadExternal(const Message &message, DType type, uint64_t bytes) {
  auto entry = [&](const std::string &key) {
    auto found = message.external.find(key);
    return found == message.external.end() ? std::string() : found->second;
  };
  auto number = [&](const std::string &key, uint64_t value) {
    std::string text = entry(key);
    if (!text.empty() && llvm::StringRef(text).getAsInteger(10, value))
      fail("the {} of its external data, '{}', is not a count of bytes; export the model again",
           key, text);
    return value;
  };
  uint64_t offset = number("offset", 0);
  checkLength(number("length", bytes), bytes, "bytes of external data");
  const File &file = openExternal(entry("location"));
  uint64_t size = file.contents->getBufferSize();
  if (offset > size || bytes > size - offset)
    fail("needs {} bytes at offset {} of '{}', which has only {}; download that file again", bytes,
         offset, file.contents->getBufferIdentifier().str(), size);
  return inPlace(file, file.contents->getBufferStart() + offset, type, message.sizes);
}

const TensorReader::File &TensorReader::openExternal(const std::string &location) {
  File &file = externalFiles[location];
  if (file.contents)
    return file;

  // Only the spelling is judged, and no link is resolved: in a Hugging Face cache the model and its
  // data are both links into a folder of blobs.
  std::filesystem::path relative = std::filesystem::path(location).lexically_normal();
  if (relative.empty() || relative.has_root_path() || *relative.begin() == ".." ||
      location.find('\0') != std::string::npos)
    fail("its external data '{}' is not inside the model's folder; save the model with the data "
         "beside it",
         location.c_str());
  std::string path =
      std::filesystem::path(model.contents->getBufferIdentifier().str()).parent_path() / relative;

  std::error_code problem;
  // Opening a pipe could wait for ever.
  if (!std::filesystem::is_regular_file(path, problem))
    fail("cannot read its external data '{}': {}; {}", path,
         problem ? problem.message() : "not a regular file",
         remedyForMissingData(model.contents->getBufferIdentifier().str(), relative));
  auto opened = skipsWeights ? mapFile(path) : readFile(path);
  if (!opened)
    fail("cannot read its external data '{}': {}; make that file readable", path,
         opened.getError().message());
  if ((*opened)->getBuffer().starts_with("version https://git-lfs"))
    fail("its external data '{}' is a Git LFS pointer; fetch the file with `git lfs pull`", path);
  file = hold(std::move(*opened));
  return file;
}

} // namespace fusec::onnx
