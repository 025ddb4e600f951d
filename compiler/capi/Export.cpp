// fusec_export.
#include "compiler/artifact/Export.h"

#include "compiler/artifact/Interface.h"
#include "compiler/artifact/ObjectFile.h"
#include "compiler/backends/cpu/Codegen.h"
#include "compiler/capi/CompiledProgram.h"
#include "compiler/support/SourceFiles.h"

using namespace fusec;

namespace {

Container parseContainer(std::string_view kind, const std::string &cpu) {
  if (kind == "object")
    return Container::Object;
  if (kind != "shared")
    throw BadArgument(fmt::format("unknown artifact '{}'; the kinds are object, shared", kind));
  if (architectureOf(cpu) != hostTarget().architecture)
    throw BadArgument(fmt::format("a shared library for {} cannot be linked here; emit an object, "
                                  "and link it with a runtime that was built for that CPU",
                                  cpu));
  return Container::SharedLibrary;
}

std::string parseName(const fusec_option *options, const char *path) {
  OptionList list(options);
  std::string name = list.takeText("name", artifactNameFor(path));
  list.finish();
  if (!isArtifactName(name))
    throw BadArgument(fmt::format("the name '{}' cannot start C functions; use a letter, then "
                                  "letters, digits and underscores, and not fusec's own prefix",
                                  name));
  return name;
}

} // namespace

fusec_status fusec_export(const fusec_program *program, const char *kind, const char *path,
                          const DLTensor *inputs, size_t inputCount, const fusec_option *options) {
  return guarded(program, [&] {
    requirePointer(kind, "kind");
    requirePointer(path, "path");
    requireWeights(compiled(*program));
    const Program &model = *compiled(*program).program;
    if (DeviceKind target = program->plan.device;
        target != DeviceKind::Cpu && target != DeviceKind::Cuda)
      throw BadArgument(fmt::format("the target '{}' has no artifacts; compile for 'cpu' or 'cuda'",
                                    toString(target)));
    Container container = parseContainer(kind, model.signature().backend().name());
    std::string name = parseName(options, path);
    std::optional<std::vector<Tensor>> example;
    if (inputs)
      example = borrowInputs(*program, inputs, inputCount, Data::Ignored);
    Artifact artifact = makeArtifact(model, example, std::move(name));
    return guarded(path, FUSEC_FILE_ERROR, [&] {
      requireNotSource(path, compiled(*program).source.options.sourceFiles);
      writeArtifact(artifact, container, path);
      return FUSEC_OK;
    });
  });
}
