// Control flow, and sizes that come from data.
#pragma once

#include "dialects/fuse/GraphBuilder.h"

#include "llvm/ADT/StringMap.h"

#define GET_OP_CLASSES
#include "dialects/fuse/ControlOps.h.inc"

namespace fusec {

/// The symbols that get their values from `op` itself, whether for its regions or for what follows.
llvm::SmallVector<llvm::StringRef> symbolsBoundBy(mlir::Operation *op);

/// For each symbol of `binds` that is a size in `declared`, the size in its first place in `given`.
llvm::StringMap<Expr> matchSizes(mlir::ArrayAttr binds, mlir::TypeRange declared,
                                 mlir::TypeRange given);

/// Adds a symbol to those of the function in which `builder` inserts. Its name is `wanted.name`,
/// with a number if that is taken.
Expr declareSymbol(mlir::OpBuilder &builder, SymbolBounds wanted);

/// Gives what the body of a loop yields. The builder inserts in the body.
using LoopBody =
    llvm::function_ref<llvm::SmallVector<mlir::Value>(const Expr &step, mlir::ValueRange carried)>;
/// A loop of so many steps, whose carried values keep their sizes. With a condition it may end
/// early, and must stack nothing.
LoopOp createLoop(GraphBuilder &builder, const Expr &steps, mlir::ValueRange initial, LoopBody body,
                  mlir::Value condition = nullptr);

} // namespace fusec
