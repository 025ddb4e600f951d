#include "compiler/artifact/SharedLibrary.h"

#include "runtime/support/Error.h"

#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

#include <filesystem>

namespace fusec {
namespace {

/// Found as the library loads, since the loader's path may be relative to a folder that the process
/// then leaves.
const std::filesystem::path kOwnFolder = [] {
  Dl_info self{};
  dladdr(reinterpret_cast<void *>(&linkSharedLibrary), &self);
  std::error_code ignored;
  return std::filesystem::canonical(self.dli_fname ? self.dli_fname : "", ignored).parent_path();
}();

std::string findRuntime() {
  std::filesystem::path archive = kOwnFolder / "libfusec_runtime.a";
  if (std::error_code ignored; !std::filesystem::exists(archive, ignored))
    fail("the runtime, {}, is missing; install fusec again", archive.string());
  return archive;
}

} // namespace

void linkSharedLibrary(const std::string &object, const std::string &library,
                       const std::string &log) {
  llvm::ErrorOr<std::string> compiler = llvm::sys::findProgramByName("cc");
  if (!compiler)
    fail("there is no `cc` on the PATH to link the shared library; install a C compiler, or use "
         "--emit=object");
  std::string runtime = findRuntime();
  std::string problem;
  int status = llvm::sys::ExecuteAndWait(
      *compiler,
      {*compiler, "-shared", "-o", library, object, runtime, "-Wl,--exclude-libs,ALL,--gc-sections",
       "-Wl,-z,defs",
       // By its full name, which a system without a C++ compiler has too.
       "-l:libstdc++.so.6", "-lgcc_s", "-lm", "-ldl", "-pthread"},
      std::nullopt, {llvm::StringRef(""), llvm::StringRef(log), llvm::StringRef(log)}, 0, 0,
      &problem);
  if (status == 0)
    return;
  if (auto messages = llvm::MemoryBuffer::getFile(log))
    problem += (*messages)->getBuffer().rtrim();
  fail(Place("fusec"),
       "{} could not link the shared library; mend what it says, or use "
       "--emit=object\n{}",
       *compiler, problem);
}

} // namespace fusec
