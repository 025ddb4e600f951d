#include "tools/fusec/Outputs.h"

#include "compiler/support/PendingFile.h"
#include "compiler/support/SourceFiles.h"
#include "tools/fusec/Files.h"
#include "tools/fusec/Npy.h"

#include "llvm/Support/FileSystem.h"

#include <array>
#include <filesystem>
#include <forward_list>

namespace fusec {
namespace {

namespace fs = llvm::sys::fs;

std::vector<std::string> sourcesOf(const Arguments &arguments, const fusec_program *program) {
  std::vector<std::string> sources = {arguments.model};
  // A name and a path may both hold `=`, so each tail counts.
  for (llvm::StringRef input : arguments.inputs)
    for (; !input.empty(); input = input.split('=').second)
      sources.push_back(input.str());
  for (size_t index = 0; const char *path = fusec_source_file(program, index); ++index)
    sources.emplace_back(path);
  return sources;
}

std::string valueOf(const std::map<std::string, std::string> &options, const std::string &key) {
  auto found = options.find(key);
  return found == options.end() ? "" : found->second;
}

std::string resultPath(const Arguments &arguments, size_t index) {
  return std::filesystem::path(arguments.output) / fmt::format("{}.npy", index);
}

/// It may be the user's own, so it is kept.
void setAside(const std::string &path) {
  std::string aside = path + ".old";
  for (unsigned number = 2; fs::exists(aside); ++number)
    aside = fmt::format("{}.old{}", path, number);
  if (std::error_code error = fs::rename(path, aside))
    failToWrite(aside, error);
  tell(fmt::format("{}: note: this is from an earlier run, and is now {}\n", path, aside));
}

/// An earlier run has numbered its results from 0 without a gap.
void setAsideSurplus(const Arguments &arguments, SourceFiles sources, size_t count) {
  std::vector<std::string> others = filesNamed("^[0-9]+\\.npy$", arguments.output);
  bool isEarlierRun = true;
  for (size_t index = 0; index < count || isEarlierRun; ++index) {
    std::string path = resultPath(arguments, index);
    isEarlierRun &= fs::is_regular_file(path);
    bool isSurplus = index >= count && isEarlierRun && !isSource(path, sources);
    if (isSurplus)
      setAside(path);
    if (isSurplus || index < count)
      std::erase(others, path);
  }
  for (const std::string &path : others)
    tell(fmt::format("{}: note: this is no result of this run\n", path));
}

} // namespace

void requireSourcesSpared(const Arguments &arguments, const fusec_program *program) {
  std::vector<std::string> outputs =
      filesNamed(savedGraphNames(), valueOf(arguments.compileOptions, "save_graphs"));
  llvm::append_range(outputs,
                     filesNamed(kReproducerNames, valueOf(arguments.reportOptions, "reproducer")));
  for (const char *key : {"html", "dot", "trace"})
    outputs.push_back(valueOf(arguments.reportOptions, key));
  outputs.push_back(arguments.output);
  if (program && arguments.command == "run" && !arguments.output.empty())
    for (size_t index = 0; index < fusec_output_count(program); ++index)
      outputs.push_back(resultPath(arguments, index));

  std::vector<std::string> sources = sourcesOf(arguments, program);
  for (const std::string &output : outputs)
    if (output != "-")
      requireNotSource(output, sources);
}

std::vector<std::string> writeResults(const Arguments &arguments, const fusec_program *program,
                                      std::span<const Tensor> rowMajor) {
  makeFolder(arguments.output);
  std::vector<std::string> paths;
  // Destroyed last to first, since the first holds the signals for all.
  std::forward_list<PendingFile> drafts;
  for (const Tensor &tensor : rowMajor) {
    const std::string &path = paths.emplace_back(resultPath(arguments, paths.size()));
    std::string header = npyHeader(tensor);
    std::array<std::string_view, 2> parts = {
        header,
        {static_cast<const char *>(tensor.data), tensor.elementCount() * byteWidth(tensor.type)}};
    if (isStream(path)) {
      writeFile(path, parts);
      continue;
    }
    PendingFile &file = drafts.emplace_front(path);
    file.write(file.draft(), parts);
  }
  setAsideSurplus(arguments, sourcesOf(arguments, program), paths.size());
  for (const PendingFile &file : drafts)
    file.publish();
  return paths;
}

} // namespace fusec
