// Where data decides a rank or an axis, the model is compiled for each value of its small inputs.
#pragma once

#include "dialects/fuse/Fuse.h"

#include <exception>
#include <vector>

namespace fusec::onnx {

/// Ends an import that must start again, with the values of these inputs as constants, or if there
/// are none, with the sizes of an example. It is no Error, since the model is not at fault.
struct NeedsValues : std::exception {
  explicit NeedsValues(std::vector<size_t> inputs) : inputs(std::move(inputs)) {}
  std::vector<size_t> inputs;
};

/// As `dataSources`, and those of the sizes that were read on the way to `value`.
llvm::SmallVector<mlir::BlockArgument> sourcesThroughSizes(mlir::Value value);

/// Throws NeedsValues if the sizes from data in `expr` follow from small inputs alone.
void askForInputsBehind(mlir::OpBuilder &builder, const Expr &expr);

} // namespace fusec::onnx
