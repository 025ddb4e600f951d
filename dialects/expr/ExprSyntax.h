// Expressions as IR text: `d0 * n + (d1 + 1) floordiv 2 - min(n, 512)`.
#pragma once

#include "dialects/expr/Expr.h"

#include "mlir/IR/OpImplementation.h"

namespace fusec {

/// `variables` names the index variables in scope; any other name is a symbol.
mlir::ParseResult parseExpr(mlir::AsmParser &parser, Expr &result,
                            llvm::ArrayRef<llvm::StringRef> variables = {});

/// Quoted unless it is an identifier that can mean nothing else.
void printSymbolName(llvm::raw_ostream &os, llvm::StringRef name);

} // namespace fusec
