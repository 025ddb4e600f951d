#pragma once

#include "passes/schedule/Target.h"
#include "passes/stages/Stages.h"
#include "runtime/Plan.h"

#include <memory>
#include <string>

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace fusec {

/// All that is needed to make the code of one phase of one variant of a kernel.
struct KernelRecipe {
  std::string name;
  std::shared_ptr<const StagedKernel> kernel;
  ScheduleAttr schedule;
  unsigned phase;
};

/// The best level that this machine runs.
const Target &hostTarget();

std::unique_ptr<llvm::TargetMachine> createMachine(const Target &target);

/// What code generation needs of a context, which must have it before any thread compiles.
void loadCodegenDialects(mlir::MLIRContext &context);

/// These may run on several threads at once. `target` gives the instructions that may be used.
Code compileKernel(const KernelRecipe &recipe, const Target &target);
std::string listLlvm(llvm::ArrayRef<KernelRecipe> recipes, const Target &target);
std::string listAssembly(llvm::ArrayRef<KernelRecipe> recipes, const Target &target);

} // namespace fusec
