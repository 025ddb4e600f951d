#include "runtime/MappedFile.h"

#include "runtime/Error.h"
#include "runtime/Memory.h"

#include <algorithm>
#include <filesystem>

#include <sys/mman.h>
#include <sys/stat.h>

namespace fusec {
namespace {

/// The mark is on the owner and not on the tensor, so that no copy of the elements can inherit it.
struct MappingHolder {
  std::shared_ptr<void> mapping;
  std::string_view bytes;
  std::string path;
  struct stat whenMapped{};

  void operator()(void *) { mapping.reset(); }

  bool hasChanged() const {
    struct stat now{};
    return stat(path.c_str(), &now) == 0 && now.st_dev == whenMapped.st_dev &&
           now.st_ino == whenMapped.st_ino &&
           (std::cmp_not_equal(now.st_size, bytes.size()) ||
            now.st_mtim.tv_sec != whenMapped.st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != whenMapped.st_mtim.tv_nsec);
  }
};

const MappingHolder *holderOf(const std::shared_ptr<void> &owner) {
  return std::get_deleter<MappingHolder>(owner);
}

} // namespace

std::shared_ptr<void> ownerOfMappedFile(std::shared_ptr<void> mapping, std::string_view bytes,
                                        const std::string &path) {
  void *address = mapping.get();
  // The process may change its working folder, and a link its target.
  std::error_code ignored;
  MappingHolder holder{std::move(mapping), bytes, std::filesystem::canonical(path, ignored)};
  stat(holder.path.c_str(), &holder.whenMapped);
  return {address, std::move(holder)};
}

void releaseMappedPages(const Tensor &tensor) {
  const MappingHolder *holder = holderOf(tensor.owner);
  if (!holder)
    return;
  size_t lead = reinterpret_cast<uintptr_t>(holder->bytes.data()) % pageBytes();
  madvise(const_cast<char *>(holder->bytes.data()) - lead, lead + holder->bytes.size(),
          MADV_DONTNEED);
}

void MappedFileWatch::add(const Tensor &tensor) {
  if (holderOf(tensor.owner) && std::ranges::find(owners, tensor.owner) == owners.end())
    owners.push_back(tensor.owner);
}

void MappedFileWatch::requireUnchanged() const {
  for (const std::shared_ptr<void> &owner : owners)
    if (const MappingHolder *holder = holderOf(owner); holder->hasChanged())
      fail("'{}' holds this program's weights, and has been rewritten; load the model again, and "
           "replace a file that is in use by renaming another over it",
           holder->path);
}

} // namespace fusec
