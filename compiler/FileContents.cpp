#include "compiler/FileContents.h"

#include "runtime/MappedFile.h"
#include "runtime/OutOfMemory.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <unistd.h>

#include <array>
#include <cstdio>

namespace fusec {
namespace {

using Contents = llvm::ErrorOr<std::unique_ptr<llvm::MemoryBuffer>>;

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

/// LLVM's own reader of streams ends the process when memory runs out.
Contents readToTheEnd(const std::string &path) try {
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

} // namespace

Contents readOrMap(const std::string &path) {
  uint64_t bytes = 0;
  bool reads = llvm::sys::fs::file_size(path, bytes) || bytes < leastMappedBytes;
  Contents contents =
      reads ? readToTheEnd(path)
            : llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (contents.getError() == std::errc::not_enough_memory)
    throw OutOfMemory(
        fmt::format("{}: error: out of memory while reading it; raise the memory limit", path));
  return contents;
}

} // namespace fusec
