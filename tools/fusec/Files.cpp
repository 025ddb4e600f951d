#include "tools/fusec/Files.h"

#include "compiler/support/PendingFile.h"
#include "runtime/support/Error.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/raw_ostream.h"

#include <unistd.h>

#include <filesystem>

namespace fusec {
namespace {

namespace fs = llvm::sys::fs;

std::error_code writeParts(int descriptor, bool close, llvm::ArrayRef<std::string_view> parts) {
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

bool isStream(const std::string &path) { return fs::exists(path) && !fs::is_regular_file(path); }

void writeFile(const std::string &path, std::span<const std::string_view> parts) {
  if (isStream(path)) {
    int descriptor = -1;
    std::error_code error = fs::openFileForWrite(path, descriptor, fs::CD_OpenExisting);
    if (!error)
      error = writeParts(descriptor, /*close=*/true, {parts.data(), parts.size()});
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
    fail(Place(path), "cannot make the folder: {}; choose a place that is writable",
         error.message());
}

void writeStandardOutput(std::string_view text) {
  std::error_code error = writeParts(STDOUT_FILENO, /*close=*/false, {text});
  if (error == std::errc::broken_pipe)
    throw ClosedPipe();
  if (error)
    fail(Place("fusec"), "cannot write to standard output: {}", error.message());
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
