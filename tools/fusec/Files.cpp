#include "tools/fusec/Files.h"

#include "runtime/Error.h"
#include "tools/fusec/Npy.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

#include <filesystem>
#include <random>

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

std::error_code openAndWrite(const std::string &path, fs::CreationDisposition disposition,
                             std::initializer_list<std::string_view> parts) {
  int descriptor = -1;
  std::error_code error = fs::openFileForWrite(path, descriptor, disposition);
  return error ? error : writeParts(descriptor, /*close=*/true, parts);
}

/// Writes beside the destination and renames. LLVM's TempFile would garble a `%` in the folder.
std::error_code replaceFile(const std::filesystem::path &path,
                            std::initializer_list<std::string_view> parts) {
  std::string temporary = path.parent_path() / fmt::format(".fusec-{:x}", std::random_device()());
  llvm::sys::RemoveFileOnSignal(temporary);
  std::error_code error = openAndWrite(temporary, fs::CD_CreateNew, parts);
  if (!error)
    error = fs::rename(temporary, path.string());
  if (error)
    unlink(temporary.c_str());
  llvm::sys::DontRemoveFileOnSignal(temporary);
  return error;
}

std::error_code writeAnyFile(const std::string &path,
                             std::initializer_list<std::string_view> parts) {
  if (!fs::exists(path))
    return replaceFile(path, parts);
  if (fs::is_regular_file(path)) {
    // A rename over a symbolic link would replace the link.
    std::error_code error;
    std::filesystem::path target = std::filesystem::canonical(path, error);
    return error ? error : replaceFile(target, parts);
  }
  // A pipe or a device cannot be replaced.
  return openAndWrite(path, fs::CD_OpenExisting, parts);
}

} // namespace

Tensor readNpy(const std::string &path) {
  auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/false);
  if (!file)
    fail("{}: error: cannot read the input: {}; check the path", path, file.getError().message());
  return parseNpy((*file)->getBuffer(), path);
}

void writeNpy(const std::string &path, const Tensor &tensor) {
  Tensor dense = tensor.rowMajor();
  writeFile(path, {npyHeader(dense),
                   {static_cast<const char *>(dense.data),
                    static_cast<size_t>(dense.elementCount()) * byteWidth(dense.type)}});
}

void writeFile(const std::string &path, std::initializer_list<std::string_view> parts) {
  if (std::error_code error = writeAnyFile(path, parts))
    fail("{}: error: cannot write the file: {}; choose a place that is writable and has room", path,
         error.message());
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

} // namespace fusec
