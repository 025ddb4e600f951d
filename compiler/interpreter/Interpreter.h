// The reference interpreter: primitive ops as plain scalar loops. It shares no code with the
// emitters, so that the two cannot make the same mistake.
#pragma once

#include "compiler/interpreter/Bounded.h"
#include "runtime/memory/Tensor.h"
#include "runtime/plan/Parameters.h"

#include "mlir/IR/Block.h"
#include "mlir/IR/Types.h"

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

namespace fusec::reference {

using Symbols = std::map<std::string, int64_t, std::less<>>;

/// Sees each result of each op, with the op's operands.
using ResultObserver =
    std::function<void(mlir::OpResult, llvm::ArrayRef<Bounded> operands, const Bounded &value)>;

struct Environment {
  Symbols symbols;
  /// Needed only by `fuse.parameter`.
  const Parameters *parameters = nullptr;
  /// With 0, results have bounds. With 1 or -1, ops commit errors instead: see Freedom.
  int errorDirection = 0;
  ResultObserver observer;
};

/// Runs the body of a function or of a kernel. Results may share memory with the arguments, and
/// their integer types count as signless. Throws Error, naming the op, on a fault.
std::vector<Bounded> interpret(mlir::Block &body, std::span<const Tensor> arguments,
                               const Environment &environment);

/// The element type of a tensor type, with integers as signed.
DType dtypeOf(mlir::Type tensor);
Sizes sizesOf(mlir::Type tensor, const Symbols &symbols);

} // namespace fusec::reference
