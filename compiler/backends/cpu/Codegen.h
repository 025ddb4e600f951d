#pragma once

#include "compiler/backends/common/KernelRecipe.h"
#include "passes/schedule/cpu/Target.h"
#include "runtime/plan/Plan.h"

#include <string>

namespace llvm {
class Module;
class TargetMachine;
} // namespace llvm

namespace fusec {

/// The best level that this machine runs.
const Target &hostTarget();

std::unique_ptr<llvm::TargetMachine> createMachine(const Target &target);

/// What code generation needs of a context, which must have it before any thread compiles.
void loadCodegenDialects(mlir::MLIRContext &context);

/// These may run on several threads at once. `target` gives the instructions that may be used.
Code compileKernel(const KernelRecipe &recipe, const Target &target);
/// For code that is LLVM IR already, and calls nothing by name.
Code compileModule(llvm::Module &module, llvm::StringRef entry, const Target &target);
std::string listLlvm(llvm::ArrayRef<KernelRecipe> recipes, const Target &target);
std::string listAssembly(llvm::ArrayRef<KernelRecipe> recipes, const Target &target);

} // namespace fusec
