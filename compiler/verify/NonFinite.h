#pragma once

#include "compiler/interpreter/Interpreter.h"
#include "compiler/verify/Verify.h"

#include "llvm/ADT/DenseMap.h"

namespace fusec::reference {

/// Follows a run of the interpreter, to find where the first NaN and the first infinity come from.
/// A constant of the graph is no source: masks hold infinities on purpose.
class NonFiniteFinder {
public:
  void noteInput(mlir::BlockArgument argument, const std::string &name, const Tensor &tensor);
  void noteResult(mlir::OpResult result, llvm::ArrayRef<Bounded> operands, const Bounded &value);

  /// At most one of each, in the order in which they arose.
  std::vector<NonFinite> found;

private:
  struct Holds {
    bool nan = false;
    bool infinity = false;
  };

  /// `isInherited(position, isNan)` says that an operand is to blame for that element.
  void scan(mlir::Value value, const Tensor &tensor,
            llvm::function_ref<bool(int64_t, bool)> isInherited,
            llvm::function_ref<void(NonFinite &, int64_t)> describeSource);

  llvm::DenseMap<mlir::Value, Holds> holds;
};

} // namespace fusec::reference
