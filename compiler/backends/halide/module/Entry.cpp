// What the library exports.
#include "compiler/backends/halide/module/Functions.h"
#include "compiler/backends/halide/module/LoadedHalide.h"

#define FUSEC_EXPORT extern "C" __attribute__((visibility("default")))
#define FUSEC_TEXT(number) #number
#define FUSEC_VERSION_TEXT(a, b, c) FUSEC_TEXT(a) "." FUSEC_TEXT(b) "." FUSEC_TEXT(c)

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
