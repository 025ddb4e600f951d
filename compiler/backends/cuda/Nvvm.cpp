#include "compiler/backends/cuda/Nvvm.h"

#include "runtime/support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "mlir/Transforms/DialectConversion.h"
#include "llvm/IR/Module.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

LogicalResult runPasses(ModuleOp module, function_ref<void(PassManager &)> populate) {
  PassManager passes(module.getContext());
  passes.enableVerifier(false);
  populate(passes);
  return passes.run(module);
}

LogicalResult convertGpuOps(ModuleOp module) {
  MLIRContext *context = module.getContext();
  LLVMTypeConverter types(context);
  RewritePatternSet patterns(context);
  populateGpuToNVVMConversionPatterns(types, patterns);
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal(
      [](Operation *op) { return !isa_and_present<mlir::gpu::GPUDialect>(op->getDialect()); });
  return applyPartialConversion(module, target, std::move(patterns));
}

} // namespace

void loadDialects(MLIRContext &context) {
  registerBuiltinDialectTranslation(context);
  registerLLVMDialectTranslation(context);
  registerNVVMDialectTranslation(context);
  context.loadDialect<mlir::gpu::GPUDialect, LLVM::LLVMDialect>();
  // By name, since its header takes as long to compile as ten of our files.
  context.getOrLoadDialect("nvvm");
}

std::unique_ptr<llvm::Module> lowerThroughNvvm(ModuleOp source, MathFeatures math,
                                               llvm::LLVMContext &context) {
  // Math goes first, or the GPU's patterns would turn it into calls of libdevice.
  bool lowered = succeeded(runPasses(source,
                                     [&](PassManager &passes) {
                                       passes.addPass(createExpandMathPass(math));
                                       passes.addPass(createConvertMathToLLVMPass());
                                     })) &&
                 succeeded(convertGpuOps(source)) &&
                 succeeded(runPasses(source, [](PassManager &passes) {
                   passes.addPass(createArithToLLVMConversionPass());
                   passes.addPass(createReconcileUnrealizedCastsPass());
                 }));
  std::unique_ptr<llvm::Module> module =
      lowered ? translateModuleToLLVMIR(source, context, "fusec") : nullptr;
  if (!module)
    fail("internal error: a kernel could not be lowered to NVVM; please report this");
  return module;
}

} // namespace fusec::gpu
