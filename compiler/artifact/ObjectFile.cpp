// LLVM writes an object whose artifact section is a stand-in. The real contents go at the end of
// the file, and the section is pointed at them: as an LLVM constant the weights would be copied
// twice.
#include "compiler/artifact/ObjectFile.h"

#include "compiler/artifact/Interface.h"
#include "compiler/backends/cpu/Codegen.h"
#include "runtime/artifact/ArtifactFile.h"
#include "runtime/memory/Memory.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/ELF.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

#include <cstring>

namespace fusec {
namespace {

llvm::Function *define(llvm::IRBuilder<> &builder, llvm::Module &module, const llvm::Twine &name,
                       llvm::FunctionType *type) {
  auto *function = llvm::Function::Create(type, llvm::Function::ExternalLinkage, name, module);
  function->setDoesNotThrow();
  builder.SetInsertPoint(llvm::BasicBlock::Create(module.getContext(), "", function));
  return function;
}

void defineLoad(llvm::Module &module, llvm::StringRef name, size_t artifactBytes) {
  llvm::IRBuilder<> builder(module.getContext());
  auto *bytes =
      new llvm::GlobalVariable(module, builder.getInt8Ty(), /*isConstant=*/true,
                               llvm::GlobalValue::InternalLinkage, builder.getInt8(1), "artifact");
  bytes->setSection(artifactSection);
  bytes->setAlignment(llvm::Align(artifactAlignment));
  // On x86-64 this moves it out from between code and data, which must lie within 2 GB.
  if (module.getTargetTriple().isX86())
    bytes->setCodeModel(llvm::CodeModel::Large);

  llvm::Type *status = builder.getInt32Ty();
  llvm::Type *pointer = builder.getPtrTy();
  llvm::Function *load = define(builder, module, name + "_load",
                                llvm::FunctionType::get(status, {pointer, pointer}, false));
  llvm::CallInst *call = builder.CreateCall(
      module.getOrInsertFunction("fusec_load_memory", status, pointer, builder.getInt64Ty(),
                                 pointer, pointer),
      {bytes, builder.getInt64(artifactBytes), load->getArg(0), load->getArg(1)});
  call->setTailCall();
  builder.CreateRet(call);
}

/// A thunk, which passes on any arguments and any result.
void defineForwarder(llvm::Module &module, llvm::StringRef name, llvm::StringRef suffix) {
  llvm::IRBuilder<> builder(module.getContext());
  auto *type = llvm::FunctionType::get(builder.getVoidTy(), /*isVarArg=*/true);
  define(builder, module, name + "_" + suffix, type)->addFnAttr("thunk");
  builder.CreateCall(module.getOrInsertFunction(("fusec_" + suffix).str(), type))
      ->setTailCallKind(llvm::CallInst::TCK_MustTail);
  builder.CreateRetVoid();
}

std::string compileFunctions(const Artifact &artifact, size_t artifactBytes) {
  // The lowest level, since these run before the CPU's features are checked.
  std::unique_ptr<llvm::TargetMachine> machine =
      createMachine(baselineOf(architectureOf(artifact.cpu)));
  llvm::LLVMContext context;
  llvm::Module module(artifact.name, context);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  defineLoad(module, artifact.name, artifactBytes);
  for (const ForwardedFunction &function : forwardedFunctions())
    defineForwarder(module, artifact.name, function.suffix);

  llvm::SmallString<0> output;
  llvm::raw_svector_ostream stream(output);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile);
  passes.run(module);
  return std::string(output);
}

} // namespace

Architecture architectureOf(llvm::StringRef target) {
  return findTarget(target).value_or(hostTarget()).architecture;
}

ObjectFile::ObjectFile(const Artifact &artifact)
    : contents(artifact), front(compileFunctions(artifact, contents.size())) {
  front.resize(roundUp(front.size(), artifactAlignment));
  char *stored = &front[*findArtifactSection(llvm::arrayRefFromStringRef(front))];
  llvm::ELF::Elf64_Shdr section{};
  std::memcpy(&section, stored, sizeof(section));
  section.sh_offset = front.size();
  section.sh_size = contents.size();
  std::memcpy(stored, &section, sizeof(section));
}

std::vector<std::string_view> ObjectFile::pieces() const {
  std::vector<std::string_view> all = {front};
  for (std::span<const uint8_t> piece : contents.pieces())
    all.emplace_back(reinterpret_cast<const char *>(piece.data()), piece.size());
  return all;
}

} // namespace fusec
