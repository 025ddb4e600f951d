// Every pass. Each is described, with its IR before and after, at the top of its own file.
#pragma once

#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec {

/// What a target does in one instruction. The rest is expanded.
struct MathFeatures {
  bool fusedMultiplyAdd = false;
  /// floor, ceil, trunc and round to even.
  bool rounding = false;
  /// Between f16 and f32.
  bool halfConversion = false;
  /// A NaN result has the payload of an operand, or an empty one.
  bool keepsPayloads = false;
};

struct ImportOptions {
  /// Translate every op and the signature, or fail. Otherwise the function is a host's.
  bool wholeModel = false;
  /// Guard against a last axis that broadcasts only at run time, and then read it in whole vectors.
  bool assumesEqualRows = false;
  /// Remark on each op that stays, with the reason.
  bool explain = false;
};

/// What models from other compilers are written in. Each is loaded when an op of it is first read.
void registerInputDialects(mlir::DialectRegistry &registry);
bool holdsTosa(mlir::Operation *op);

std::unique_ptr<mlir::Pass> createLowerTosaPass();
std::unique_ptr<mlir::Pass> createImportLinalgPass(ImportOptions options = {});
std::unique_ptr<mlir::Pass> createLowerToLoopsPass();
std::unique_ptr<mlir::Pass> createInferSizesPass();
std::unique_ptr<mlir::Pass> createCheckGraphPass();
std::unique_ptr<mlir::Pass> createExpandCompositesPass(bool winograd = false,
                                                       bool bf16Dots = false);
std::unique_ptr<mlir::Pass> createApplyStridesPass();
std::unique_ptr<mlir::Pass> createSimplifyPass();
/// `cpu` is what findTarget reads.
std::unique_ptr<mlir::Pass> createPackWeightsPass(llvm::StringRef cpu = "x86-64-v3");
/// Without `merge`, each op becomes a kernel of its own.
std::unique_ptr<mlir::Pass> createFuseKernelsPass(bool merge = true);
std::unique_ptr<mlir::Pass> createScheduleKernelsPass(llvm::StringRef cpu = "x86-64-v3");
std::unique_ptr<mlir::Pass> createExpandMathPass(MathFeatures features = {});

void registerPasses();

} // namespace fusec
