#include "runtime/MappedFile.h"

#include "runtime/Memory.h"

#include <sys/mman.h>

namespace fusec {
namespace {

/// The mark is on the owner and not on the tensor, so that no copy of the elements can inherit it.
struct MappingHolder {
  std::shared_ptr<void> mapping;
  std::string_view bytes;
  void operator()(void *) { mapping.reset(); }
};

} // namespace

std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping, std::string_view bytes) {
  void *address = mapping.get();
  return {address, MappingHolder{std::move(mapping), bytes}};
}

void releaseMappedPages(const Tensor &tensor) {
  const auto *holder = std::get_deleter<MappingHolder>(tensor.owner);
  if (!holder)
    return;
  size_t lead = reinterpret_cast<uintptr_t>(holder->bytes.data()) % pageBytes();
  madvise(const_cast<char *>(holder->bytes.data()) - lead, lead + holder->bytes.size(),
          MADV_DONTNEED);
}

} // namespace fusec
