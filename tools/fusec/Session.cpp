#include "tools/fusec/Session.h"

#include "tools/fusec/Files.h"
#include "tools/fusec/InputFiles.h"
#include "tools/fusec/Outputs.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringRef.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"

namespace fusec {
namespace {

using Settings = std::map<std::string, std::string>;

std::vector<fusec_option> toOptions(const Settings &settings) {
  std::vector<fusec_option> options;
  for (const auto &[key, value] : settings)
    options.push_back({key.c_str(), value.c_str()});
  options.push_back({});
  return options;
}

Settings fillSettings(const Arguments &arguments, Session::Need need) {
  Settings settings = arguments.inputOptions;
  settings["values"] = need == Session::Need::Values ? "true" : "false";
  for (llvm::StringRef dim : arguments.dims) {
    auto [name, value] = dim.rsplit('=');
    if (settings.emplace("dim." + name.str(), value).first->second != value)
      fail<UsageError>(Place("fusec"), "size '{}' is given two values", name.str());
  }
  return settings;
}

/// A pipe can be read only once, so it is taken for a model.
bool isArtifact(const std::string &path) {
  llvm::file_magic magic;
  return llvm::sys::fs::is_regular_file(path) && !llvm::identify_magic(path, magic) &&
         (magic == llvm::file_magic::elf_relocatable ||
          magic == llvm::file_magic::elf_shared_object);
}

fusec_program *openProgram(const Arguments &arguments) {
  Settings settings = arguments.compileOptions;
  bool loads = isArtifact(arguments.model);
  if (loads) {
    settings.erase("progress");
    settings.erase("cache");
  }
  fusec_program *program = nullptr;
  check((loads ? fusec_load_file : fusec_compile_file)(arguments.model.c_str(),
                                                       toOptions(settings).data(), &program));
  return program;
}

} // namespace

void check(fusec_status status) {
  if (status == FUSEC_BAD_ARGUMENT)
    throw UsageError(fusec_last_error());
  if (status != FUSEC_OK)
    throw Error(fusec_last_error());
}

std::string takeText(char *text) {
  std::unique_ptr<char, decltype(&fusec_free_text)> owner(text, fusec_free_text);
  return text ? text : "";
}

Session::Session(const Arguments &arguments, Need need) {
  // Compiling may already write graphs.
  requireSourcesSpared(arguments, nullptr);
  fusec_program *compiled = openProgram(arguments);
  program.reset(compiled);
  requireSourcesSpared(arguments, compiled);
  if (need == Need::Sizes && arguments.inputs.empty() && arguments.dims.empty() &&
      arguments.assumed.empty())
    return;

  owners = readInputs(arguments, compiled);
  std::vector<DLManagedTensor *> filled;
  filled.reserve(owners.size());
  for (const ManagedTensor &given : owners)
    filled.push_back(given.get());
  char *notes = nullptr;
  check(fusec_fill_inputs(compiled, toOptions(fillSettings(arguments, need)).data(), filled.data(),
                          filled.size(), &notes));
  for (auto [owner, tensor] : llvm::zip_equal(owners, filled)) {
    if (!owner)
      owner.reset(tensor);
    inputs.push_back(tensor->dl_tensor);
  }
  tell(takeText(notes));
}

std::vector<Tensor> Session::run() const {
  std::vector<DLManagedTensor *> results(fusec_output_count(program.get()));
  check(fusec_run(program.get(), inputs.data(), inputs.size(), results.data(), results.size()));
  std::vector<Tensor> outputs(results.size());
  for (auto [output, result] : llvm::zip_equal(outputs, results)) {
    output.owner = ManagedTensor(result);
    borrowDLPack(result->dl_tensor, output);
  }
  return outputs;
}

fusec_status Session::report(const std::string &kind, const Settings &options,
                             std::string &text) const {
  char *given = nullptr;
  fusec_status status =
      fusec_report(program.get(), kind.c_str(), inputs.empty() ? nullptr : inputs.data(),
                   inputs.size(), toOptions(options).data(), &given);
  text = takeText(given);
  return status;
}

void Session::exportTo(const std::string &path, const std::string &kind,
                       const Settings &options) const {
  check(fusec_export(program.get(), kind.c_str(), path.c_str(),
                     inputs.empty() ? nullptr : inputs.data(), inputs.size(),
                     toOptions(options).data()));
}

} // namespace fusec
