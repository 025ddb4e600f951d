#include "compiler/artifact/Export.h"

#include "compiler/artifact/Interface.h"
#include "compiler/artifact/ObjectFile.h"
#include "compiler/artifact/SharedLibrary.h"
#include "compiler/report/SampleInputs.h"
#include "compiler/support/Isolation.h"
#include "compiler/support/PendingFile.h"
#include "runtime/memory/WeightFile.h"
#include "runtime/support/Error.h"

#include "llvm/Support/MemoryBuffer.h"

#include <filesystem>

namespace fusec {
namespace {

namespace fs = std::filesystem;

/// The general one if it can be, since one made for an example may take fewer sizes.
std::shared_ptr<const Compilation>
chooseCompilation(const Program &program, std::optional<std::span<const Tensor>> example) {
  std::vector<Tensor> inputs;
  for (const Tensor &input : example.value_or(std::span<const Tensor>()))
    inputs.push_back(input.data ? input.rowMajor()
                                : Tensor{input.type, input.sizes, rowMajorStrides(input.sizes)});
  const Compilation &first = program.signature();
  if (example &&
      (first.executable().check(inputs) || !FixedValues(first.unfused()).holdFor(inputs)))
    return program.compilationFor(inputs);
  return {std::shared_ptr<void>(), &program.general()};
}

std::vector<FixedInput> fixedInputsOf(const Compilation &compilation) {
  std::vector<FixedInput> inputs;
  for (auto [index, port] : llvm::enumerate(compilation.executable().plan().inputs)) {
    auto bits = compilation.unfused().getArgAttrOfType<mlir::DenseI64ArrayAttr>(index, kValuesAttr);
    if (!bits)
      continue;
    FixedInput &input = inputs.emplace_back(FixedInput{static_cast<uint32_t>(index)});
    for (uint64_t element : bits.asArrayRef())
      for (size_t byte = 0; byte < byteWidth(port.type); ++byte)
        input.contents.push_back(static_cast<uint8_t>(element >> (8 * byte)));
  }
  return inputs;
}

/// The user named only the artifact, and `-o main.o` must not cost them their main.h.
void requireReplaceable(const fs::path &header) {
  auto file = llvm::MemoryBuffer::getFile(header.string());
  if (file && !(*file)->getBuffer().starts_with(kHeaderMark))
    fail(Place(header.string()),
         "fusec did not write this file, so the model's header will not replace it; "
         "choose another name for the output");
}

} // namespace

Artifact makeArtifact(const Program &program, std::optional<std::span<const Tensor>> example,
                      std::string name) {
  std::shared_ptr<const Compilation> compilation = chooseCompilation(program, example);
  Artifact artifact{.name = std::move(name),
                    .cpu = compilation->backend().name(),
                    .plan = compilation->completePlan(),
                    .fixedInputs = fixedInputsOf(*compilation),
                    .outline = outlineOf(compilation->unfused())};
  for (const Buffer &buffer : artifact.plan.buffers)
    if (buffer.kind == Buffer::Kind::Parameter)
      artifact.weights.emplace(buffer.name, pinned(compilation->parameters().at(buffer.name)));
  return artifact;
}

void writeArtifact(const Artifact &artifact, Container container, const std::string &path) {
  fs::path headerPath = fs::path(path).replace_extension(".h");
  if (headerPath == path)
    fail(Place(path), "that is the name of the model's header; end the output's in .o or .so");
  PendingFile binary(path);
  PendingFile header(headerPath);
  requireReplaceable(headerPath);

  header.write(header.draft(), {{headerOf(artifact)}});
  std::optional<ObjectFile> object;
  isolated([&] { object.emplace(artifact); });
  std::string objectPath =
      container == Container::Object ? binary.draft() : binary.draft("model.o");
  binary.write(objectPath, object->pieces());
  if (container == Container::SharedLibrary)
    linkSharedLibrary(objectPath, binary.draft(), binary.draft("log"));
  binary.stopIfSignalled();
  header.publish();
  binary.publish();
}

} // namespace fusec
