#pragma once

#include "compiler/backends/common/KernelRecipe.h"
#include "passes/schedule/cuda/Architecture.h"
#include "runtime/plan/Plan.h"

#include <memory>
#include <string>

namespace llvm {
class LLVMContext;
class Module;
class TargetMachine;
} // namespace llvm

namespace fusec::gpu {

/// GPU kernels as optimised LLVM IR, from which either PTX or the simulator's code is made.
class Unit {
public:
  enum class Runner : uint8_t { Gpu, Simulator };

  /// `source` has what ThreadBuilders made, and is used up. `threads` gives each function's number
  /// of threads per block.
  Unit(mlir::ModuleOp source, llvm::ArrayRef<unsigned> threads, const Architecture &architecture,
       Runner runner);
  static Unit of(llvm::ArrayRef<KernelRecipe> recipes, const Architecture &architecture,
                 Runner runner);
  ~Unit();
  Unit(const Unit &) = delete;
  Unit &operator=(const Unit &) = delete;

  std::string printLlvm() const;
  std::string generatePtx() &&;
  /// Of the only kernel, for its runner.
  Code generateCode() &&;

private:
  Runner runner;
  std::unique_ptr<llvm::LLVMContext> context;
  std::unique_ptr<llvm::TargetMachine> machine;
  std::unique_ptr<llvm::Module> module;
  std::string entry;
};

} // namespace fusec::gpu
