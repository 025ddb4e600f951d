#pragma once

#include "compiler/support/PendingFile.h"
#include "runtime/support/Error.h"

namespace fusec {

/// A file that a report was asked for cannot be written.
class FileError : public Error {
public:
  using Error::Error;
};

inline void writeWholeFile(const std::string &path, std::string_view contents) try {
  PendingFile file(path);
  file.write(file.draft(), {&contents, 1});
  file.publish();
} catch (const Error &error) {
  throw FileError(Place(error.place()), error.message());
}

} // namespace fusec
