// Inputs whose values decide sizes, such as the shape of a Reshape. A graph has those values built
// in, and says so in attributes, so that the check of each call cannot part from the code.
#pragma once

#include "dialects/fuse/Fuse.h"
#include "runtime/memory/Tensor.h"

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace fusec {

constexpr int64_t kMaxFixedElements = 64;

/// On an argument: the `bitsOf` the only value that it may have.
constexpr llvm::StringLiteral kValuesAttr = "fusec.values";
/// On a function that is a mere signature: the name of an input whose values it lacked, or
/// nothing if it lacked only the sizes of the inputs.
constexpr llvm::StringLiteral kNeedsValuesAttr = "fusec.needs_values";

/// Each element, zero-extended, in row-major order.
std::vector<int64_t> bitsOf(const Tensor &tensor);

[[noreturn]] void failForWantOfValues(const std::string &input);

/// What those attributes of one function say.
class FixedValues {
public:
  explicit FixedValues(mlir::func::FuncOp function);

  const std::optional<std::string> &missingInput() const { return missing; }
  /// The inputs need not fit the signature.
  bool holdFor(std::span<const Tensor> inputs) const;

private:
  std::optional<std::string> missing;
  /// By the index of the input.
  std::vector<std::pair<size_t, std::vector<int64_t>>> values;
};

} // namespace fusec
