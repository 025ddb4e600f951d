#include "runtime/MappedFile.h"

#include "runtime/Memory.h"

#include <sys/mman.h>

namespace fusec {
namespace {

/// The mark is on the owner and not on the tensor, so that no copy of the elements can inherit it.
struct MappingHolder {
  std::shared_ptr<void> mapping;
  void operator()(void *) { mapping.reset(); }
};

} // namespace

std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping) {
  void *address = mapping.get();
  return {address, MappingHolder{std::move(mapping)}};
}

void releaseMappedPages(const Tensor &tensor) {
  if (!std::get_deleter<MappingHolder>(tensor.owner) || tensor.elementCount() == 0)
    return;
  // The pages at either end belong to the same mapping, so they may go too.
  size_t lead = reinterpret_cast<uintptr_t>(tensor.data) % pageBytes();
  madvise(static_cast<char *>(tensor.data) - lead,
          lead + (tensor.elementCount() * byteWidth(tensor.type)), MADV_DONTNEED);
}

} // namespace fusec
