#include "compiler/support/Digest.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/MathExtras.h"

#include <link.h>

namespace fusec {
namespace {

using Segment = ElfW(Phdr);
using Note = ElfW(Nhdr);

llvm::StringRef findBuildId(const char *notes, const Segment &segment) {
  uint64_t alignment = std::max<uint64_t>(segment.p_align, 4);
  for (uint64_t at = 0; at + sizeof(Note) <= segment.p_memsz;) {
    const auto *note = reinterpret_cast<const Note *>(notes + at);
    llvm::StringRef owner(notes + at + sizeof(Note), note->n_namesz);
    uint64_t contents = llvm::alignTo(at + sizeof(Note) + note->n_namesz, alignment);
    if (note->n_type == NT_GNU_BUILD_ID && owner.rtrim('\0') == "GNU")
      return {notes + contents, note->n_descsz};
    at = llvm::alignTo(contents + note->n_descsz, alignment);
  }
  return {};
}

struct Search {
  const void *address;
  llvm::StringRef id;
};

int visitLoadedObject(dl_phdr_info *object, size_t, void *search) {
  auto &[address, id] = *static_cast<Search *>(search);
  llvm::ArrayRef<Segment> segments(object->dlpi_phdr, object->dlpi_phnum);
  uintptr_t ours = reinterpret_cast<uintptr_t>(address) - object->dlpi_addr;
  if (llvm::none_of(segments, [&](const Segment &segment) {
        return segment.p_type == PT_LOAD && ours - segment.p_vaddr < segment.p_memsz;
      }))
    return 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives the address as a number.
  auto at = [&](uintptr_t offset) { return reinterpret_cast<char *>(object->dlpi_addr + offset); };
  for (const Segment &segment : segments)
    if (segment.p_type == PT_NOTE && id.empty())
      id = findBuildId(at(segment.p_vaddr), segment);
  return 1;
}

} // namespace

Digest digestOf(std::initializer_list<llvm::StringRef> parts) {
  llvm::BLAKE3 hash;
  for (llvm::StringRef part : parts) {
    hash.update(std::to_string(part.size()) + ':');
    hash.update(part);
  }
  return hash.final<sizeof(Digest)>();
}

llvm::StringRef buildIdOf(const void *address) {
  // From memory, since the file may have been replaced after it was loaded.
  Search search{address};
  dl_iterate_phdr(visitLoadedObject, &search);
  return search.id;
}

llvm::StringRef buildId() {
  static const llvm::StringRef kId = buildIdOf(reinterpret_cast<void *>(&visitLoadedObject));
  return kId;
}

} // namespace fusec
