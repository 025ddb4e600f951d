// The fuse dialect, and symbolic sizes in tensor types.
#pragma once

#include "dialects/expr/Expr.h"
#include "dialects/expr/Ranges.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include <concepts>
#include <vector>

namespace fusec {

class IfOp;
class LoopOp;

/// How an attribute holds elements with destructors, which the context's allocator would not run.
template <typename T>
struct OwnedArray : std::vector<T> {
  OwnedArray() = default;
  template <std::convertible_to<llvm::ArrayRef<T>> List>
  OwnedArray(const List &list) : std::vector<T>(llvm::ArrayRef<T>(list).vec()) {}

  friend llvm::hash_code hash_value(const OwnedArray &array) {
    return llvm::hash_combine_range(array.begin(), array.end());
  }
};

/// The axis letters of "mk,kn->mn".
struct Equation {
  llvm::StringRef lhs;
  llvm::StringRef rhs;
  llvm::StringRef result;

  static Equation split(llvm::StringRef text);
};

} // namespace fusec

#include "dialects/fuse/FuseDialect.h.inc"
#include "dialects/fuse/FuseEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/fuse/FuseAttrs.h.inc"
#define GET_OP_CLASSES
#include "dialects/fuse/FuseOps.h.inc"

namespace fusec {

constexpr llvm::StringLiteral kSymbolsAttr = "fuse.symbols";
constexpr llvm::StringLiteral kNameAttr = "fuse.name";
constexpr llvm::StringLiteral kUnsignedAttr = "fuse.unsigned";
constexpr llvm::StringLiteral kStridesAttr = "fuse.strides";
constexpr llvm::StringLiteral kShapeAttr = "fuse.shape";
constexpr llvm::StringLiteral kIntoAttr = "fuse.into";
constexpr llvm::StringLiteral kFrozenAttr = "fuse.frozen";

/// `tensor<?x4xf32, #fuse.sizes<n>>` for sizes [n, 4].
mlir::RankedTensorType tensorType(llvm::ArrayRef<Expr> sizes, mlir::Type element);
/// Whether this is a ranked tensor type in which every `?` has its expression.
bool hasSizes(mlir::Type type);
/// Requires `hasSizes`.
Exprs sizesOf(mlir::Type type);
inline Exprs sizesOf(mlir::Value value) { return sizesOf(value.getType()); }
inline mlir::Type elementTypeOf(mlir::Value value) { return mlir::getElementTypeOrSelf(value); }
/// Bytes per element in memory, where an `i1` takes one.
unsigned byteWidthOf(mlir::Type element);

/// The argument in whose memory a result is stored, if any.
std::optional<unsigned> tiedArgument(mlir::func::FuncOp function, unsigned result);

/// Whether this is an argument that has the same contents in every call.
bool isFrozen(mlir::Value value);

/// The bounds that the function at or around `op` declares.
Ranges rangesAround(mlir::Operation *op);

/// Whether `op` is an `arith` or `math` op that maps tensors element by element.
bool isElementwise(mlir::Operation *op);
/// The one value of a constant whose elements are all equal, or null.
mlir::TypedAttr splatValue(mlir::Value value);

/// The model's name for what stands at `location`: "node 'dense/Add'" or "model.mlir:14:8".
std::string describe(mlir::Location location);

} // namespace fusec
