// Runs single passes on MLIR text, as mlir-opt does.
#include "dialects/Fuse.h"
#include "passes/Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  registry.insert<fusec::FuseDialect, mlir::arith::ArithDialect, mlir::func::FuncDialect,
                  mlir::math::MathDialect, mlir::LLVM::LLVMDialect>();
  fusec::registerInputDialects(registry);
  fusec::registerPasses();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "fusec pass driver\n", registry));
}
