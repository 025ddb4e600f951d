#include "compiler/backends/halide/module/LoadedHalide.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <span>

// NOLINTNEXTLINE(readability-identifier-naming): the name is the linker's.
extern "C" int __wrap___cxa_atexit(void (*destructor)(void *), void *object, void *library);

namespace fusec::halide {
namespace {

struct Image {
  uintptr_t base = 0;
  std::span<const ElfW(Phdr)> segments;
};

template <typename T>
T *at(uintptr_t address) {
  return reinterpret_cast<T *>(address); // NOLINT(performance-no-int-to-ptr)
}

uintptr_t pageOf(uintptr_t address) { return address - (address % getpagesize()); }

Image findHalide() {
  Image halide;
  dl_iterate_phdr(
      [](dl_phdr_info *library, size_t, void *found) -> int {
        Image image{library->dlpi_addr, {library->dlpi_phdr, library->dlpi_phnum}};
        uintptr_t header =
            reinterpret_cast<uintptr_t>(halide_internal_runtime_header_HalideRuntime_h) -
            image.base;
        bool isHalide = std::ranges::any_of(image.segments, [&](const auto &segment) {
          return segment.p_type == PT_LOAD && header - segment.p_vaddr < segment.p_memsz;
        });
        if (isHalide)
          *static_cast<Image *>(found) = image;
        return isHalide;
      },
      &halide);
  return halide;
}

/// glibc has already added the base to the entries that are addresses.
uintptr_t dynamicEntry(const Image &image, int tag) {
  for (const auto &segment : image.segments)
    if (segment.p_type == PT_DYNAMIC)
      for (auto *entry = at<const ElfW(Dyn)>(image.base + segment.p_vaddr); entry->d_tag != DT_NULL;
           ++entry)
        if (entry->d_tag == tag)
          return entry->d_un.d_val;
  return 0;
}

/// The slot of the global offset table through which the image calls a function, or 0.
uintptr_t slotOf(const Image &image, const char *function) {
  const auto *symbols = at<const ElfW(Sym)>(dynamicEntry(image, DT_SYMTAB));
  const auto *names = at<const char>(dynamicEntry(image, DT_STRTAB));
  for (const auto &relocation : std::span(at<const ElfW(Rela)>(dynamicEntry(image, DT_JMPREL)),
                                          dynamicEntry(image, DT_PLTRELSZ) / sizeof(ElfW(Rela))))
    if (std::strcmp(names + symbols[ELF64_R_SYM(relocation.r_info)].st_name, function) == 0)
      return image.base + relocation.r_offset;
  return 0;
}

/// Halide's LLVM would destroy its tables at exit, under a thread that is using them. No exit
/// handler of ours can wait for that thread, since Halide adds its own as it works, and the last
/// runs first. So it gets what NoDestructors.cpp gives libfusec. The linker's `-z initfirst` has
/// this run before Halide's constructors.
__attribute__((constructor)) void dropHalidesDestructors() {
  Image halide = findHalide();
  uintptr_t slot = slotOf(halide, "__cxa_atexit");
  if (slot != 0 && mprotect(at<void>(pageOf(slot)), getpagesize(), PROT_READ | PROT_WRITE) == 0)
    *at<decltype(&__wrap___cxa_atexit)>(slot) = __wrap___cxa_atexit;
}

} // namespace

void releaseHalidesCode() {
  Image halide = findHalide();
  for (const auto &segment : halide.segments) {
    uintptr_t start = halide.base + segment.p_vaddr;
    if (segment.p_type == PT_LOAD && !(segment.p_flags & PF_W))
      madvise(at<void>(pageOf(start)), start - pageOf(start) + segment.p_memsz, MADV_DONTNEED);
  }
}

} // namespace fusec::halide
