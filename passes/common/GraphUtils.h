// Queries and edits that several passes share.
#pragma once

#include "dialects/fuse/Fuse.h"

#include "llvm/ADT/DenseSet.h"

namespace fusec {

/// The ops whose results depend on no size symbol, and on no argument unless it is frozen.
llvm::DenseSet<mlir::Operation *> findWeightsOnlyOps(mlir::Block &block);

/// The blocks of a function, nested ones included, that graph passes work on.
llvm::SmallVector<mlir::Block *> blocksOutsideKernels(mlir::func::FuncOp function);

/// The expression of an i64 tensor that is an iota or a constant.
std::optional<Expr> indexExprOf(mlir::Value index);
/// The same, if it provably lies in [0, size).
std::optional<Expr> indexWithin(mlir::Value index, const Expr &size, const Ranges &symbols);

/// The type in which elements of a result are summed: f32 for f16 and bf16, else their own.
mlir::Type accumulatorType(mlir::Type element);

bool isIntegerDivision(mlir::Operation *op);
bool mayDivideByZero(mlir::Operation *op);

void eraseDeadOps(mlir::Block &block);

/// Writes a number in place of a size symbol, throughout the function.
void fixSymbol(mlir::func::FuncOp function, llvm::StringRef name, int64_t value);

/// A kernel that holds copies of `ops`. The originals stay.
KernelOp outlineKernel(mlir::OpBuilder &builder, mlir::Location location, llvm::StringRef label,
                       llvm::ArrayRef<mlir::Operation *> ops, mlir::ValueRange inputs,
                       mlir::ValueRange outputs);

/// Visits each expression in the result types and the attributes of `op`, but not of nested ops.
void forEachExprIn(mlir::Operation *op, llvm::function_ref<void(const Expr &)> visit);

} // namespace fusec
