// What an edge of an ONNX graph stands for during the import.
#pragma once

#include "dialects/fuse/Fuse.h"
#include "runtime/memory/Tensor.h"

#include <variant>
#include <vector>

namespace fusec::onnx {

inline bool isNarrowFloat(DType type) { return type == DType::F16 || type == DType::BF16; }

/// A tensor of the model. Its type is kept beside it, since the IR's integers have no sign, and
/// since f16 and bf16 that were computed stay in f32, unrounded, until they leave the model.
struct Operand {
  mlir::Value value;
  DType type = DType::F32;

  operator mlir::Value() const { return value; }
  Exprs sizes() const { return sizesOf(value); }
  Expr size(int64_t axis) const { return sizes()[axis]; }
  int64_t rank() const { return mlir::cast<mlir::RankedTensorType>(value.getType()).getRank(); }
  bool isUnrounded() const { return isNarrowFloat(type) && elementTypeOf(value).isF32(); }
  /// Another value of the same type.
  Operand with(mlir::Value other) const { return {other, type}; }
};
using Operands = llvm::SmallVector<Operand, 3>;
inline llvm::SmallVector<mlir::Value> valuesOf(llvm::ArrayRef<Operand> operands) {
  return {operands.begin(), operands.end()};
}

/// A sequence whose length need not be known at import. Its tensors have one type and rank.
struct PackedSequence {
  /// The axes along which its tensors may differ in size, in order.
  llvm::SmallVector<int64_t, 4> varying;
  /// The tensors, one after the other along the first axis. In each, the varying axes are merged
  /// into that one, and the others follow.
  Operand rows;
  /// A row for each tensor, with its varying sizes. Null if there are none.
  mlir::Value table;

  Expr length() const { return sizesOf(table ? table : rows.value).front(); }
  int64_t rank() const { return rows.rank() - 1 + std::ssize(varying); }
};

/// An optional that holds a value is that value.
struct EmptyOptional {};

struct ModelValue;

/// A value whose kind, type or rank depends on the path that a call takes.
struct Choice {
  /// The position of the case that applies, as an i64 of rank 0.
  mlir::Value tag;
  /// None is a Choice.
  std::vector<ModelValue> cases;
};

/// The vector is a sequence whose length is known.
struct ModelValue
    : std::variant<Operand, std::vector<Operand>, PackedSequence, EmptyOptional, Choice> {
  using variant::variant;
};
using ModelValues = std::vector<ModelValue>;

} // namespace fusec::onnx
