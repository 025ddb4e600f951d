// Tensors as the plan describes them.
#pragma once

#include "compiler/plan/SizeTable.h"
#include "dialects/fuse/Fuse.h"

namespace fusec {

DType dtypeOf(mlir::Type element, bool isUnsigned);
Expr bytesOf(mlir::Value value);

/// An argument or a result, as callers see it.
struct PortLayout {
  /// `given` may be null. Throws Error.
  PortLayout(mlir::Value value, mlir::DictionaryAttr given, const std::string &defaultName);

  Port makePort(SizeTable &table, BufferId buffer) const;

  std::string name;
  DType type;
  Exprs sizes;
  Exprs strides;
};

/// Defines the symbols that the sizes and strides of these inputs give.
void solveSymbols(llvm::ArrayRef<PortLayout> inputs, SizeTable &sizes);

} // namespace fusec
