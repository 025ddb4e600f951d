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
};

std::unique_ptr<mlir::Pass> createExpandCompositesPass();
std::unique_ptr<mlir::Pass> createExpandMathPass(MathFeatures features = {});

void registerPasses();

} // namespace fusec
