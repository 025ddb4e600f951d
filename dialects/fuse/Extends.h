#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

/// On a result: the number of the argument that it is tied to, as a decoder's `present` is to its
/// `past`. `fuse-append-in-place` makes it share that argument's memory.
constexpr llvm::StringLiteral kExtendsAttr = "fuse.extends";

inline std::optional<unsigned> extendedArgument(mlir::func::FuncOp function, unsigned result) {
  auto argument = function.getResultAttrOfType<mlir::IntegerAttr>(result, kExtendsAttr);
  return argument ? std::optional<unsigned>(argument.getInt()) : std::nullopt;
}

inline bool isExtended(mlir::func::FuncOp function, unsigned argument) {
  return llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned result) {
    return extendedArgument(function, result) == argument;
  });
}

} // namespace fusec
