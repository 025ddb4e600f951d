#pragma once

#include "dialects/fuse/Fuse.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringMap.h"

namespace fusec {

/// The host's `index` value for each size symbol, and arithmetic on them in `arith`.
class HostSizes {
public:
  void bind(llvm::StringRef symbol, mlir::Value size) { values[symbol] = size; }
  /// A symbol of `expr` that has no value, if any.
  std::optional<std::string> findUnbound(const Expr &expr) const;

  /// `variables` has an `index` for each variable that `expr` uses, and `ranges` their bounds.
  mlir::Value emit(mlir::ImplicitLocOpBuilder &builder, const Expr &expr, const Ranges &ranges,
                   llvm::ArrayRef<mlir::Value> variables = {}) const;

private:
  llvm::StringMap<mlir::Value> values;
};

} // namespace fusec
