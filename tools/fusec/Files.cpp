#include "tools/fusec/Files.h"

#include "compiler/PendingFile.h"
#include "runtime/Error.h"
#include "tools/fusec/Npy.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

#include <filesystem>

namespace fusec {
namespace {

namespace fs = llvm::sys::fs;

std::error_code writeParts(int descriptor, bool close,
                           std::initializer_list<std::string_view> parts) {
  llvm::raw_fd_ostream stream(descriptor, close, /*unbuffered=*/true);
  for (std::string_view part : parts)
    stream << part;
  if (close)
    stream.close();
  std::error_code error = stream.error();
  stream.clear_error();
  return error;
}

} // namespace

void writeNpy(const std::string &path, const Tensor &tensor) {
  Tensor dense = tensor.rowMajor();
  writeFile(path, {npyHeader(dense),
                   {static_cast<const char *>(dense.data),
                    static_cast<size_t>(dense.elementCount()) * byteWidth(dense.type)}});
}

void writeFile(const std::string &path, std::initializer_list<std::string_view> parts) {
  // A pipe or a device cannot be replaced.
  if (fs::exists(path) && !fs::is_regular_file(path)) {
    int descriptor = -1;
    std::error_code error = fs::openFileForWrite(path, descriptor, fs::CD_OpenExisting);
    if (!error)
      error = writeParts(descriptor, /*close=*/true, parts);
    if (error)
      failToWrite(path, error);
    return;
  }
  PendingFile file(path);
  file.write(file.draft(), parts);
  file.publish();
}

void makeFolder(const std::string &path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error)
    fail("{}: error: cannot make the folder: {}; choose a place that is writable", path,
         error.message());
}

void writeStandardOutput(std::string_view text) {
  std::error_code error = writeParts(STDOUT_FILENO, /*close=*/false, {text});
  if (error == std::errc::broken_pipe)
    throw ClosedPipe();
  if (error)
    fail("fusec: error: cannot write to standard output: {}", error.message());
}

std::string printable(std::string_view text) {
  std::string shown;
  for (char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ' && letter != '\n' && letter != '\t')
      shown += fmt::format("\\x{:02x}", letter);
    else
      shown += letter;
  }
  return shown;
}

void tell(std::string_view text) {
  std::ignore = writeParts(STDERR_FILENO, /*close=*/false, {printable(text)});
}

} // namespace fusec
