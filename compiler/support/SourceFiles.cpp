#include "compiler/support/SourceFiles.h"

#include "compiler/support/PipelineStep.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Regex.h"

#include <filesystem>

namespace fusec {

namespace fs = llvm::sys::fs;

std::string savedGraphNames() {
  return fmt::format("^[0-9]+-({})\\.mlir$", fmt::join(kPipelineStepNames, "|"));
}

bool isSource(const std::string &path, SourceFiles sources) {
  // As PendingFile resolves it: "absent/../model.onnx" is the model too.
  std::error_code ignored;
  std::string file =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path, ignored), ignored);
  // A terminal or a device may serve as both.
  return fs::is_regular_file(file) && llvm::any_of(sources, [&](const std::string &source) {
           return fs::equivalent(file, source);
         });
}

void requireNotSource(const std::string &output, SourceFiles sources) {
  if (isSource(output, sources))
    fail(Place(output),
         "an output would replace this file, which is the model, its external data or "
         "an input; choose another name or folder for the output");
}

std::vector<std::string> filesNamed(std::string_view names, const std::string &folder) {
  llvm::Regex pattern(names);
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error))
    if (pattern.match(llvm::sys::path::filename(entry->path())))
      paths.push_back(entry->path());
  llvm::sort(paths);
  return paths;
}

} // namespace fusec
