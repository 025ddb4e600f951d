#include "compiler/support/FileContents.h"

#include "runtime/support/Error.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <unistd.h>

#include <array>
#include <cstdio>

namespace fusec {
namespace {

class StringBuffer : public llvm::MemoryBuffer {
public:
  StringBuffer(std::string text, std::string name) : text(std::move(text)), name(std::move(name)) {
    init(this->text.data(), this->text.data() + this->text.size(), /*RequiresNullTerminator=*/true);
  }

  llvm::StringRef getBufferIdentifier() const override { return name; }
  BufferKind getBufferKind() const override { return MemoryBuffer_Malloc; }

private:
  std::string text;
  std::string name;
};

class WeightBuffer : public llvm::MemoryBuffer {
public:
  WeightBuffer(WeightFile read, std::string name) : file(std::move(read)), name(std::move(name)) {
    const auto *start = reinterpret_cast<const char *>(file.bytes.data());
    init(start, start + file.bytes.size(), /*RequiresNullTerminator=*/false);
  }

  llvm::StringRef getBufferIdentifier() const override { return name; }
  BufferKind getBufferKind() const override { return MemoryBuffer_Malloc; }

  const WeightFile file;

private:
  std::string name;
};

/// LLVM's own reader of streams ends the process when memory runs out.
FileContents readToTheEnd(const std::string &path) try {
  std::unique_ptr<FILE, int (*)(FILE *)> file(
      llvm::sys::RetryAfterSignal(nullptr, std::fopen, path.c_str(), "re"), std::fclose);
  if (!file)
    return llvm::errnoAsErrorCode();
  std::string text;
  std::array<char, 16 << 10> chunk;
  while (ssize_t count = llvm::sys::RetryAfterSignal(-1, ::read, fileno(file.get()), chunk.data(),
                                                     chunk.size())) {
    if (count < 0)
      return llvm::errnoAsErrorCode();
    text.append(chunk.data(), count);
  }
  return std::make_unique<StringBuffer>(std::move(text), path);
} catch (const std::bad_alloc &) {
  return std::make_error_code(std::errc::not_enough_memory);
}

FileContents readLarge(const std::string &path) {
  std::variant<WeightFile, std::error_code> file = readWeightFile(path);
  if (const auto *error = std::get_if<std::error_code>(&file))
    return *error;
  return std::make_unique<WeightBuffer>(std::get<WeightFile>(std::move(file)), path);
}

FileContents mapLarge(const std::string &path) {
  return llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
}

FileContents load(const std::string &path, FileContents (*ifLarge)(const std::string &)) {
  uint64_t bytes = 0;
  bool isSmall = llvm::sys::fs::file_size(path, bytes) || bytes < leastWeightFileBytes;
  FileContents contents = isSmall ? readToTheEnd(path) : ifLarge(path);
  if (contents.getError() == std::errc::not_enough_memory)
    fail<OutOfMemory>(Place(path), "out of memory while reading it; raise the memory limit");
  return contents;
}

} // namespace

FileContents readFile(const std::string &path) { return load(path, readLarge); }

FileContents mapFile(const std::string &path) { return load(path, mapLarge); }

const WeightFile *weightFileOf(const llvm::MemoryBuffer &contents) {
  const auto *buffer = dynamic_cast<const WeightBuffer *>(&contents);
  return buffer ? &buffer->file : nullptr;
}

} // namespace fusec
