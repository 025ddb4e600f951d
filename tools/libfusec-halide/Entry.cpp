// What the library exports.
#include "tools/libfusec-halide/Functions.h"

#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#define FUSEC_EXPORT extern "C" __attribute__((visibility("default")))
#define FUSEC_TEXT(number) #number
#define FUSEC_VERSION_TEXT(a, b, c) FUSEC_TEXT(a) "." FUSEC_TEXT(b) "." FUSEC_TEXT(c)

// NOLINTBEGIN(readability-identifier-naming)
// libHalide.so has no version in its name or its functions, but it holds a copy of its header.
extern "C" __attribute__((visibility("default")))
const char halide_internal_runtime_header_HalideRuntime_h[];
// NOLINTEND(readability-identifier-naming)

namespace fusec::halide {
namespace {

std::string loadedVersion() {
  std::string_view header = halide_internal_runtime_header_HalideRuntime_h;
  std::string version;
  for (const char *part : {"MAJOR", "MINOR", "PATCH"}) {
    std::string macro = std::string("#define HALIDE_VERSION_") + part + " ";
    size_t start = header.find(macro);
    if (start == std::string::npos)
      return "an older one";
    start += macro.size();
    version += version.empty() ? "" : ".";
    version += header.substr(start, header.find('\n', start) - start);
  }
  return version;
}

/// A compile maps up to 70 MB of Halide's code, which no kernel needs, into the host's resident
/// set. The pages stay in the page cache; mapping them again slows the next compile by 5%.
void releaseHalidesCode() {
  auto releaseIfHalide = [](dl_phdr_info *library, size_t, void *) -> int {
    std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    uintptr_t header = reinterpret_cast<uintptr_t>(halide_internal_runtime_header_HalideRuntime_h) -
                       library->dlpi_addr;
    auto holdsHeader = [&](const auto &segment) {
      return segment.p_type == PT_LOAD && header - segment.p_vaddr < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holdsHeader))
      return false;
    for (const auto &segment : segments) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W))
        continue;
      uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      uintptr_t lead = start % getpagesize();
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      madvise(reinterpret_cast<void *>(start - lead), lead + segment.p_memsz, MADV_DONTNEED);
    }
    return true;
  };
  dl_iterate_phdr(releaseIfHalide, nullptr);
}

bool compile(const Pipeline &pipeline, std::string &result) {
  try {
    Halide::Internal::run_with_large_stack([&] {
      result = pipeline.output == Pipeline::Output::OpenCl ? compileForOpenCl(pipeline)
                                                           : compileForCpu(pipeline);
    });
    releaseHalidesCode();
    return true;
  } catch (const Halide::Error &error) {
    result = error.what();
  } catch (const std::exception &error) {
    result = error.what();
  }
  return false;
}

} // namespace

FUSEC_EXPORT int fusec_halide_interface() { return kInterfaceVersion; }

// NOLINTNEXTLINE(readability-identifier-naming)
FUSEC_EXPORT const Backend fusec_halide = {
    FUSEC_VERSION_TEXT(HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR, HALIDE_VERSION_PATCH),
    loadedVersion, compile};

} // namespace fusec::halide
