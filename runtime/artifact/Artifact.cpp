// An artifact is a Header, a Directory in tagged fields, and the weights, each padded to the
// alignment.
#include "runtime/artifact/Artifact.h"

#include "runtime/artifact/Directory.h"
#include "runtime/artifact/Version1.h"
#include "runtime/memory/Memory.h"
#include "runtime/plan/PlanFormat.h"
#include "runtime/plan/Tagged.h"
#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <tuple>

namespace fusec {
namespace tagged {

// clang-format off
template <> constexpr auto fields<FixedInput> = std::tuple{
    field(1, &FixedInput::index),
    field(2, &FixedInput::contents),
};
template <> constexpr auto fields<StoredWeight> = std::tuple{
    field(1, &StoredWeight::name),
    field(2, &StoredWeight::type),
    field(3, &StoredWeight::sizes),
    field(4, &StoredWeight::checksum),
};
template <> constexpr auto fields<Directory> = std::tuple{
    field(1, &Directory::name),
    field(2, &Directory::cpu),
    field(3, &Directory::storedPlan),
    field(4, &Directory::storedWeights),
    field(5, &Directory::fixedInputs),
    field(6, &Directory::outline),
};
// clang-format on

} // namespace tagged

namespace {

/// The plan has features of its own.
constexpr tagged::Feature<Directory> features[] = {
    {"fixed-inputs", [](const Directory &directory) { return !directory.fixedInputs.empty(); }},
};

static_assert(std::endian::native == std::endian::little);

/// That of the header and of what follows it. New fields and features leave it as it is.
constexpr uint64_t formatVersion = 2;

/// The first two fields stay as they are in every version.
struct Header {
  std::array<char, 8> magic = {'\x89', 'f', 'u', 's', 'e', 'a', 'r', 't'};
  uint64_t version = formatVersion;
  uint64_t totalBytes = 0;
  uint64_t directoryBytes = 0;
  uint64_t directoryChecksum = 0;
};

std::span<const uint8_t> bytesOf(const Tensor &rowMajor) {
  return {static_cast<const uint8_t *>(rowMajor.data),
          rowMajor.elementCount() * byteWidth(rowMajor.type)};
}

Header readHeader(std::span<const uint8_t> bytes) {
  Header header;
  if (bytes.size() < sizeof(header))
    failToLoad("it ends too early");
  std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.magic != Header().magic)
    failToLoad("it is not a fusec artifact");
  if (header.version < 1 || header.version > formatVersion)
    failToLoad(fmt::format("it has format version {}, and this fusec reads versions 1 to {}",
                           header.version, formatVersion));
  if (header.totalBytes < bytes.size())
    failToLoad("other data follows it, as when one file is linked from several models");
  if (header.totalBytes > bytes.size() || header.directoryBytes > bytes.size() - sizeof(header))
    failToLoad("it ends too early");
  return header;
}

Directory readDirectory(std::span<const uint8_t> bytes, uint64_t version) {
  Directory directory;
  try {
    if (version == 1)
      return readVersion1(bytes);
    directory = tagged::read<Directory>(bytes, features);
  } catch (const Error &error) {
    failToLoad(error.what());
  }
  directory.plan = deserializePlan(directory.storedPlan);
  return directory;
}

} // namespace

PackedArtifact::PackedArtifact(const Artifact &artifact) : head(sizeof(Header)) {
  Directory directory{artifact, serialize(artifact.plan)};
  Header header;
  for (const auto &[name, weight] : artifact.weights) {
    std::span<const uint8_t> bytes = bytesOf(weights.emplace_back(weight.rowMajor()));
    directory.storedWeights.push_back({name, weight.type, weight.sizes, checksumOf(bytes)});
    header.totalBytes += roundUp(bytes.size(), artifactAlignment);
  }
  std::string fields = tagged::write(directory, features);
  head.insert(head.end(), fields.begin(), fields.end());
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
    if (checksumsCount && checksumOf(part) != checksum)
      failToLoad("its checksum is wrong, so it is corrupt");
    offset = roundUp(offset + count, artifactAlignment);
    return part;
  };

  Directory directory =
      readDirectory(take(header.directoryBytes, header.directoryChecksum), header.version);
  Artifact &artifact = directory;
  for (const FixedInput &fixed : artifact.fixedInputs)
    if (fixed.index >= artifact.plan.inputs.size())
      failToLoad("it names an input that it lacks");
  for (const StoredWeight &stored : directory.storedWeights) {
    Tensor weight{stored.type, stored.sizes, rowMajorStrides(stored.sizes)};
    // Tensor has no read-only form. Nothing writes to a weight.
    weight.data = const_cast<uint8_t *>(
        take(weight.elementCount() * byteWidth(weight.type), stored.checksum).data());
    weight.owner = owner;
    artifact.weights.emplace(stored.name, std::move(weight));
  }
  return std::move(artifact);
}

} // namespace fusec
