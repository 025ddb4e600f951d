#include "runtime/artifact/ArtifactFile.h"

#include "runtime/memory/WeightFile.h"
#include "runtime/support/Error.h"

#include <cerrno>
#include <cstring>
#include <system_error>

#include <elf.h>
#include <sys/stat.h>

namespace fusec {
namespace {

constexpr std::string_view remedy = "make one with `fusec compile --emit=shared`";

std::span<const uint8_t> slice(std::span<const uint8_t> file, uint64_t offset, uint64_t count) {
  if (offset > file.size() || count > file.size() - offset)
    fail("the file is cut short or corrupt; copy it again, or compile the model again");
  return file.subspan(offset, count);
}

template <typename T>
T readAt(std::span<const uint8_t> file, uint64_t offset) {
  T value;
  std::memcpy(&value, slice(file, offset, sizeof(T)).data(), sizeof(T));
  return value;
}

std::string_view asText(std::span<const uint8_t> bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

[[noreturn]] void failToRead(std::error_code error) {
  if (error == std::errc::not_enough_memory)
    throw OutOfMemory("out of memory while reading the file; raise the memory limit");
  fail("cannot read the file: {}; check the path", error.message());
}

} // namespace

std::optional<size_t> findArtifactSection(std::span<const uint8_t> file) {
  auto header = readAt<Elf64_Ehdr>(file, 0);
  if (header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_ident[EI_DATA] != ELFDATA2LSB ||
      header.e_shstrndx >= header.e_shnum)
    return std::nullopt;
  auto offsetOf = [&](size_t index) { return header.e_shoff + index * sizeof(Elf64_Shdr); };
  auto table = readAt<Elf64_Shdr>(file, offsetOf(header.e_shstrndx));
  std::string_view names = asText(slice(file, table.sh_offset, table.sh_size));
  for (size_t index = 0; index < header.e_shnum; ++index) {
    size_t start = readAt<Elf64_Shdr>(file, offsetOf(index)).sh_name;
    if (start < names.size() &&
        names.substr(start, names.find('\0', start) - start) == artifactSection)
      return offsetOf(index);
  }
  return std::nullopt;
}

Artifact readArtifact(std::span<const uint8_t> bytes, const std::shared_ptr<void> &owner) {
  if (!asText(bytes).starts_with(ELFMAG))
    return unpackArtifact(bytes, owner);
  std::optional<size_t> offset = findArtifactSection(bytes);
  if (!offset)
    fail("the file holds no compiled model; {}", remedy);
  auto section = readAt<Elf64_Shdr>(bytes, *offset);
  return unpackArtifact(slice(bytes, section.sh_offset, section.sh_size), owner);
}

Artifact readArtifactFile(const std::string &path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0)
    failToRead({errno, std::generic_category()});
  if (!S_ISREG(status.st_mode) || status.st_size == 0)
    fail("this is {}, not a compiled model; {}",
         S_ISREG(status.st_mode) ? "an empty file" : "a folder, a pipe or a device", remedy);
  std::variant<WeightFile, std::error_code> file = readWeightFile(path);
  if (const auto *error = std::get_if<std::error_code>(&file))
    failToRead(*error);
  const auto &[bytes, owner] = std::get<WeightFile>(file);
  if (!asText(bytes).starts_with(ELFMAG))
    fail("this is not a compiled model; compile it instead of loading it, or {}", remedy);
  return readArtifact(bytes, owner);
}

} // namespace fusec
