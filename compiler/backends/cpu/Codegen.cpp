// From a kernel's stages to machine code.
#include "compiler/backends/cpu/Codegen.h"

#include "compiler/backends/common/Llvm.h"
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/Link.h"
#include "compiler/backends/cpu/TernaryLogic.h"
#include "passes/common/Passes.h"
#include "runtime/support/CpuFeatures.h"
#include "runtime/support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"
#include "llvm/TargetParser/Host.h"

#include <mutex>

using namespace mlir;

namespace fusec {
namespace {

void emitFunction(ModuleOp module, const KernelRecipe &recipe, const Target &target) {
  CodeBuilder builder(module, recipe.name);
  KernelArguments arguments(builder, *recipe.kernel, target);
  if (recipe.kernel->contraction)
    emitTiles(arguments, recipe.schedule);
  else
    emitRows(arguments, recipe.schedule, recipe.phase);
  // Stores that bypass the cache are not ordered with the pool's signal that the task is done.
  if (recipe.schedule.getStream())
    LLVM::FenceOp::create(builder, LLVM::AtomicOrdering::seq_cst);
  builder.finish(0);
}

/// See TernaryLogic.h.
const Target &withoutAvx512(const Target &target) {
  return *findTarget(target.name == "x86-64-v4" ? "x86-64-v3" : target.name);
}

/// Kernels as optimised LLVM IR.
class Unit {
public:
  Unit(ArrayRef<KernelRecipe> recipes, const Target &target) : machine(createMachine(target)) {
    module = std::make_unique<llvm::Module>("fusec", context);
    if (!recipes.empty())
      module = translate(recipes, target);
    module->setTargetTriple(machine->getTargetTriple());
    module->setDataLayout(machine->createDataLayout());
    for (llvm::Function &function : *module) {
      if (function.isDeclaration())
        continue;
      function.setDoesNotThrow();
      function.addFnAttr("prefer-vector-width", std::to_string(8 * target.vectorBytes));
      function.addFnAttr("tune-cpu",
                         &target == &hostTarget() ? llvm::sys::getHostCPUName() : "generic");
    }
    optimize(*module, *machine);
  }

  std::string print() const {
    std::string text;
    llvm::raw_string_ostream(text) << *module;
    return text;
  }

  std::string generateAssembly() {
    return generateCode(*module, *machine, llvm::CodeGenFileType::AssemblyFile);
  }
  std::optional<std::string> generateObject() { return generateSoundObject(*module, *machine); }

private:
  std::unique_ptr<llvm::Module> translate(ArrayRef<KernelRecipe> recipes, const Target &target) {
    MLIRContext *mlirContext = recipes.front().schedule.getContext();
    OwningOpRef<ModuleOp> source = ModuleOp::create(UnknownLoc::get(mlirContext));
    for (const KernelRecipe &recipe : recipes)
      emitFunction(*source, recipe, target);
    PassManager passes(mlirContext);
    passes.enableVerifier(false);
    passes.addPass(createExpandMathPass(target.math));
    passes.addPass(createConvertMathToLLVMPass());
    passes.addPass(createArithToLLVMConversionPass());
    std::unique_ptr<llvm::Module> result;
    if (succeeded(passes.run(*source)))
      result = translateModuleToLLVMIR(*source, context, "fusec");
    if (!result)
      fail("internal error: kernel '{}' could not be lowered to LLVM; please report this",
           recipes.front().name);
    return result;
  }

  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
};

} // namespace

const Target &hostTarget() {
  const Target *best = cpuTargets().begin();
  while (best + 1 != cpuTargets().end() &&
         llvm::all_of((best + 1)->addedFeatures,
                      [](StringRef feature) { return hostSupports(feature); }))
    ++best;
  return *best;
}

std::unique_ptr<llvm::TargetMachine> createMachine(const Target &target) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
  });
  bool isArm = target.architecture == Architecture::AArch64;
  llvm::Triple triple(isArm ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu");
  std::string error;
  const llvm::Target *backEnd = llvm::TargetRegistry::lookupTarget(triple, error);
  return std::unique_ptr<llvm::TargetMachine>(backEnd->createTargetMachine(
      triple, isArm ? "generic" : target.name, "", llvm::TargetOptions(), llvm::Reloc::PIC_,
      llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

void loadCodegenDialects(MLIRContext &context) {
  context.loadDialect<LLVM::LLVMDialect>();
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
}

Code compileKernel(const KernelRecipe &recipe, const Target &target) {
  if (std::optional<std::string> object = Unit(recipe, target).generateObject())
    return linkImage(*object, recipe.name);
  return compileKernel(recipe, withoutAvx512(target));
}

Code compileModule(llvm::Module &module, StringRef entry, const Target &target) {
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(withoutAvx512(target));
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  return linkImage(generateCode(module, *machine, llvm::CodeGenFileType::ObjectFile), entry);
}

std::string listLlvm(ArrayRef<KernelRecipe> recipes, const Target &target) {
  return Unit(recipes, target).print();
}

std::string listAssembly(ArrayRef<KernelRecipe> recipes, const Target &target) {
  return Unit(recipes, target).generateAssembly();
}

} // namespace fusec
