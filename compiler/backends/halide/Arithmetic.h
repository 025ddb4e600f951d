#pragma once

#include "compiler/backends/halide/Terms.h"
#include "passes/common/Passes.h"

namespace fusec::halide {

/// Whether `Arithmetic` takes an elementwise op. It takes all but those whose formula has a loop.
bool hasStraightFormula(mlir::Operation *op);

/// Turns `arith` and `math` ops into terms. Each goes through fuse-expand-math first, so it has the
/// same bits as in a native kernel.
class Arithmetic {
public:
  Arithmetic(Terms &terms, mlir::MLIRContext *context, MathFeatures features);

  /// Result `result` of an elementwise op, for one element of each operand.
  TermId compute(mlir::Operation *op, unsigned result, llvm::ArrayRef<TermId> operands);
  TermId combine(Combiner combiner, mlir::Type type, TermId a, TermId b);
  /// As createConvert.
  TermId convert(mlir::Type from, mlir::Type to, TermId a, bool zeroExtends = false);

private:
  using Build = llvm::function_ref<mlir::Value(mlir::ImplicitLocOpBuilder &, mlir::ValueRange)>;
  TermId expand(llvm::ArrayRef<mlir::Type> types, llvm::ArrayRef<TermId> operands, Build build);

  Terms &terms;
  mlir::MLIRContext *context;
  MathFeatures features;
};

} // namespace fusec::halide
