#pragma once

#include "passes/common/Passes.h"

#include "mlir/IR/BuiltinOps.h"

#include <memory>

namespace llvm {
class LLVMContext;
class Module;
} // namespace llvm

namespace fusec::gpu {

/// What ThreadBuilder and `lowerThroughNvvm` need of a context.
void loadDialects(mlir::MLIRContext &context);

/// Takes what ThreadBuilders made to LLVM IR that calls nothing but intrinsics. Throws Error.
std::unique_ptr<llvm::Module> lowerThroughNvvm(mlir::ModuleOp source, MathFeatures math,
                                               llvm::LLVMContext &context);

} // namespace fusec::gpu
