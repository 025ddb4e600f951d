// NumPy's .npz format: a zip archive of .npy files.
#pragma once

#include "runtime/memory/Tensor.h"

#include <string>
#include <string_view>
#include <vector>

namespace fusec {

bool isZip(std::string_view bytes);

/// Points into the archive's bytes. Members throw Error, naming the file.
class Npz {
public:
  struct Array {
    /// Without ".npy".
    std::string name;
    bool isDeflated;
    uint32_t checksum;
    uint64_t size;
    std::string_view stored;
  };

  /// Decodes no array yet, since one that nobody asks for may hold anything.
  Npz(std::string_view bytes, std::string file);

  /// Never empty.
  const std::vector<Array> &arrays() const { return members; }
  Tensor read(const Array &array) const;

private:
  std::string file;
  std::vector<Array> members;
};

} // namespace fusec
