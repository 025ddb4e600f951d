// What a module from another compiler has around its graph.
#pragma once

#include "runtime/execution/Executable.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace fusec {

/// Puts the body of each function that is called in place of its call. Throws Error.
void inlineCalls(mlir::func::FuncOp entry);

/// Makes a weight of each `dense_resource` constant that is not tiny. Throws Error.
Parameters takeResources(mlir::func::FuncOp function);

/// Whether the function is anything but a graph in our own dialect.
bool needsImport(mlir::func::FuncOp function);

} // namespace fusec
