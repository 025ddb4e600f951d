// An artifact is a Header, a Directory as an archive, and the weights, each padded to the
// alignment.
#include "runtime/artifact/Artifact.h"

#include "runtime/memory/Memory.h"
#include "runtime/plan/Archive.h"
#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

namespace fusec {
namespace {

static_assert(std::endian::native == std::endian::little);

/// Goes up with any change to this file's structures. The plan has a version of its own.
constexpr uint64_t formatVersion = 1;

/// The first two fields stay as they are in every version.
struct Header {
  std::array<char, 8> magic = {'\x89', 'f', 'u', 's', 'e', 'a', 'r', 't'};
  uint64_t version = formatVersion;
  uint64_t totalBytes = 0;
  uint64_t directoryBytes = 0;
  uint64_t directoryChecksum = 0;
};

struct StoredWeight {
  std::string name;
  uint8_t type = 0;
  std::vector<int64_t> sizes;
  uint64_t checksum = 0;
};

struct Directory {
  std::string name;
  std::string cpu;
  std::vector<uint8_t> plan;
  std::vector<StoredWeight> weights;
  std::vector<FixedInput> fixedInputs;
  std::string outline;
};

std::span<const uint8_t> bytesOf(const Tensor &rowMajor) {
  return {static_cast<const uint8_t *>(rowMajor.data),
          rowMajor.elementCount() * byteWidth(rowMajor.type)};
}

[[noreturn]] void failToLoad(std::string_view cause) {
  fail("cannot load the compiled model: {}; compile the model again", cause);
}

Header readHeader(std::span<const uint8_t> bytes) {
  Header header;
  if (bytes.size() < sizeof(header))
    failToLoad("it ends too early");
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != Header().magic)
    failToLoad("it is not a fusec artifact");
  if (header.version != formatVersion)
    failToLoad(fmt::format("it has format version {}, and this fusec reads version {}",
                           header.version, formatVersion));
  if (header.totalBytes < bytes.size())
    failToLoad("other data follows it, as when one file is linked from several models");
  if (header.totalBytes > bytes.size() || header.directoryBytes > bytes.size() - sizeof(header))
    failToLoad("it ends too early");
  return header;
}

} // namespace

namespace archive {

template <>
constexpr auto fields<FixedInput> = std::tuple(&FixedInput::index, &FixedInput::contents);
template <>
constexpr auto fields<StoredWeight> = std::tuple(&StoredWeight::name, &StoredWeight::type,
                                                 &StoredWeight::sizes, &StoredWeight::checksum);
template <>
constexpr auto fields<Directory> =
    std::tuple(&Directory::name, &Directory::cpu, &Directory::plan, &Directory::weights,
               &Directory::fixedInputs, &Directory::outline);

} // namespace archive

PackedArtifact::PackedArtifact(const Artifact &artifact) : head(sizeof(Header)) {
  Directory directory{artifact.name,        artifact.cpu,    serialize(artifact.plan), {},
                      artifact.fixedInputs, artifact.outline};
  Header header;
  for (const auto &[name, weight] : artifact.weights) {
    std::span<const uint8_t> bytes = bytesOf(weights.emplace_back(weight.rowMajor()));
    directory.weights.push_back(
        {name, static_cast<uint8_t>(weight.type), weight.sizes, checksumOf(bytes)});
    header.totalBytes += roundUp(bytes.size(), artifactAlignment);
  }
  archive::Writer(head).write(directory);
  header.totalBytes += roundUp(head.size(), artifactAlignment);
  header.directoryBytes = head.size() - sizeof(header);
  header.directoryChecksum = checksumOf(std::span(head).subspan(sizeof(header)));
  std::memcpy(head.data(), &header, sizeof(header));

  append(head);
  for (const Tensor &weight : weights)
    append(bytesOf(weight));
}

void PackedArtifact::append(std::span<const uint8_t> bytes) {
  static constexpr std::array<uint8_t, artifactAlignment> zeros{};
  size_t padded = roundUp(bytes.size(), artifactAlignment);
  parts.push_back(bytes);
  parts.emplace_back(zeros.data(), padded - bytes.size());
  totalBytes += padded;
}

Artifact unpackArtifact(std::span<const uint8_t> bytes, const std::shared_ptr<void> &owner) {
  Header header = readHeader(bytes);
  size_t offset = sizeof(header);
  auto take = [&](size_t count, uint64_t checksum) {
    if (offset > bytes.size() || count > bytes.size() - offset)
      failToLoad("it ends too early");
    std::span<const uint8_t> part = bytes.subspan(offset, count);
    if (archive::checksumsCount && checksumOf(part) != checksum)
      failToLoad("its checksum is wrong, so it is corrupt");
    offset = roundUp(offset + count, artifactAlignment);
    return part;
  };

  Directory directory;
  archive::Reader(take(header.directoryBytes, header.directoryChecksum)).read(directory);
  Artifact artifact{std::move(directory.name),        std::move(directory.cpu),
                    deserializePlan(directory.plan),  {},
                    std::move(directory.fixedInputs), std::move(directory.outline)};
  for (const FixedInput &fixed : artifact.fixedInputs)
    if (fixed.index >= artifact.plan.inputs.size())
      failToLoad("it names an input that it lacks");
  for (const StoredWeight &stored : directory.weights) {
    if (stored.type > static_cast<uint8_t>(DType::F64))
      failToLoad("a weight has an unknown type");
    Tensor weight{static_cast<DType>(stored.type), stored.sizes, rowMajorStrides(stored.sizes)};
    // Tensor has no read-only form. Nothing writes to a weight.
    weight.data = const_cast<uint8_t *>(
        take(weight.elementCount() * byteWidth(weight.type), stored.checksum).data());
    weight.owner = owner;
    artifact.weights.emplace(stored.name, std::move(weight));
  }
  return artifact;
}

} // namespace fusec
