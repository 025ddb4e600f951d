#include "compiler/halide/Library.h"

#include "compiler/cache/Digest.h"
#include "runtime/Error.h"
#include "runtime/Fork.h"

#include <dlfcn.h>

#include <filesystem>
#include <variant>

namespace fusec::halide {
namespace {

constexpr const char *kRemedy = "run `make` in a checkout, or `pip install \"fusec[halide]\"`";

/// Beside libfusec. A program that links the compiler in lies in bin/, beside lib/.
std::filesystem::path libraryPath() {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&libraryPath), &self);
  std::error_code error;
  std::filesystem::path file = std::filesystem::canonical(self.dli_fname, error);
  if (error || !file.filename().string().starts_with("lib"))
    file = std::filesystem::canonical("/proc/self/exe", error).parent_path() / ".." / "lib" / "";
  return (file.parent_path() / "libfusec-halide.so").lexically_normal();
}

std::variant<const Backend *, std::string> load() {
  std::string path = libraryPath();
  if (std::error_code error; !std::filesystem::exists(path, error))
    return fmt::format("the Halide back end {} is missing; {}", path, kRemedy);
  // Local, so that no symbol of its LLVM can stand in for one of another.
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return fmt::format("Halide does not load ({}); {}", dlerror(), kRemedy);
  auto interface = reinterpret_cast<int (*)()>(dlsym(library, "fusec_halide_interface"));
  const auto *backend = static_cast<const Backend *>(dlsym(library, "fusec_halide"));
  if (!interface || interface() != kInterfaceVersion || !backend)
    return fmt::format("{} was built for another version of fusec; {}", path, kRemedy);
  if (std::string found = backend->loadedVersion(); found != backend->halideVersion)
    return fmt::format("{} needs Halide {}, and found {}; {}", path, backend->halideVersion, found,
                       kRemedy);
  return backend;
}

const std::variant<const Backend *, std::string> &loaded() {
  ForkGuard guard;
  static const std::variant<const Backend *, std::string> kLoaded = load();
  return kLoaded;
}

const Backend &backend() {
  if (std::optional<std::string> obstacle = findObstacle())
    fail("{}", *obstacle);
  return *std::get<const Backend *>(loaded());
}

} // namespace

std::optional<std::string> findObstacle() {
  const auto *obstacle = std::get_if<std::string>(&loaded());
  return obstacle ? std::optional(*obstacle) : std::nullopt;
}

std::string version() { return backend().halideVersion; }

std::string identity() { return version() + " " + buildIdOf(&backend()).str(); }

std::string compile(const Pipeline &pipeline) {
  ForkGuard guard;
  std::string result;
  if (!backend().compile(pipeline, result))
    fail("internal error: Halide could not compile kernel '{}': {}; please report this. On the "
         "CPU, --no-halide (halide=False) avoids it",
         pipeline.name, result);
  return result;
}

} // namespace fusec::halide
