// The reference interpreter: primitive ops as plain scalar loops. It shares no code with the
// emitters, so that the two cannot make the same mistake.
#pragma once

#include "compiler/interpreter/Bounded.h"
#include "runtime/memory/Tensor.h"
#include "runtime/plan/Parameters.h"

#include "mlir/IR/Block.h"
#include "mlir/IR/Types.h"
#include "llvm/ADT/StringSet.h"

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusec::reference {

using Symbols = std::map<std::string, int64_t, std::less<>>;

/// Sees each result of each op, with the op's operands.
using ResultObserver =
    std::function<void(mlir::OpResult, llvm::ArrayRef<Bounded> operands, const Bounded &value)>;

/// The way that a run took through its branches, loops and reads of sizes.
struct Course {
  /// With the last value of each symbol that an op has bound.
  Symbols symbols;
  /// Those whose values hang on a rounding error. Nothing is known of what depends on them.
  llvm::StringSet<> doubtful;
  /// Whether any size or condition did.
  bool hadDoubts = false;
  /// Of all loops together.
  int64_t steps = 0;
};

struct Environment {
  Symbols symbols;
  /// Needed only by `fuse.parameter`.
  const Parameters *parameters = nullptr;
  /// With 0, results have bounds. With 1 or -1, ops commit errors instead: see Freedom.
  int errorDirection = 0;
  ResultObserver observer;
  /// The value of `fuse.seed`, in a first call. Without it, nothing is known of random numbers.
  std::optional<int64_t> seed;
  /// More steps of all loops together are an error.
  int64_t mostSteps = INT64_MAX;
  /// Each gives other errors.
  uint32_t errorDraw = 0;
  /// Filled in, if given.
  Course *course = nullptr;
};

/// Runs the body of a function or of a kernel. Results may share memory with the arguments, and
/// their integer types count as signless. Throws Error, naming the op, on a fault.
std::vector<Bounded> interpret(mlir::Block &body, std::span<const Tensor> arguments,
                               const Environment &environment);

/// The element type of a tensor type, with integers as signed.
DType dtypeOf(mlir::Type tensor);
Sizes sizesOf(mlir::Type tensor, const Symbols &symbols);

} // namespace fusec::reference
