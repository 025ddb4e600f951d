#include "compiler/backends/halide/Library.h"

#include "compiler/support/Digest.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include "llvm/ADT/ScopeExit.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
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

/// Were it loaded into the last of the address space, nothing at all could be compiled.
bool hasRoomForHalide() {
  constexpr size_t kBytes = size_t{512} << 20;
  void *room = mmap(nullptr, kBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return room != MAP_FAILED && munmap(room, kBytes) == 0;
}

constinit std::atomic<unsigned> compiling = 0;
constinit std::atomic<bool> exiting = false;

/// A host that has loaded Halide before us has its destructors at exit, and this comes after them.
void finishCompilesBeforeExit() {
  auto wait = [](int, void *) {
    exiting = true;
    while (compiling != 0 && !ForkGuard::heldByThisThread())
      usleep(1000);
  };
  // libfusec drops what is given to atexit.
  on_exit(wait, nullptr);
}

std::variant<const Backend *, Error> load() {
  std::string path = libraryPath();
  if (std::error_code error; !std::filesystem::exists(path, error))
    return Error(fmt::format("the Halide back end {} is missing", path), Remedy(kRemedy));
  if (!hasRoomForHalide())
    return Error("the limit on address space leaves no room for Halide", Remedy("raise it"));
  // Local, so that no symbol of its LLVM can stand in for one of another.
  void *library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return Error(fmt::format("Halide does not load ({})", dlerror()), Remedy(kRemedy));
  auto interface = reinterpret_cast<int (*)()>(dlsym(library, "fusec_halide_interface"));
  const auto *backend = static_cast<const Backend *>(dlsym(library, "fusec_halide"));
  if (!interface || interface() != kInterfaceVersion || !backend)
    return Error(fmt::format("{} was built for another version of fusec", path), Remedy(kRemedy));
  if (std::string found = backend->loadedVersion(); found != backend->halideVersion)
    return Error(
        fmt::format("{} needs Halide {}, and found {}", path, backend->halideVersion, found),
        Remedy(kRemedy));
  finishCompilesBeforeExit();
  return backend;
}

const std::variant<const Backend *, Error> &loaded() {
  ForkGuard guard;
  static const std::variant<const Backend *, Error> kLoaded = load();
  return kLoaded;
}

const Backend &backend() {
  if (std::optional<Error> obstacle = findObstacle())
    throw Error(*obstacle);
  return *std::get<const Backend *>(loaded());
}

} // namespace

std::optional<Error> findObstacle() {
  const auto *obstacle = std::get_if<Error>(&loaded());
  return obstacle ? std::optional(*obstacle) : std::nullopt;
}

std::string version() { return backend().halideVersion; }

std::string identity() { return version() + " " + buildIdOf(&backend()).str(); }

std::string compile(const Pipeline &pipeline) {
  ForkGuard guard;
  const Backend &halide = backend();
  ++compiling;
  llvm::scope_exit done([] { --compiling; });
  if (exiting)
    fail("the process is exiting, so Halide can no longer compile kernel '{}'; call the program "
         "once before that, or use --no-halide (halide=False)",
         pipeline.name);
  std::string result;
  if (!halide.compile(pipeline, result))
    fail("internal error: Halide could not compile kernel '{}': {}; please report this. On the "
         "CPU, --no-halide (halide=False) avoids it",
         pipeline.name, result);
  return result;
}

} // namespace fusec::halide
