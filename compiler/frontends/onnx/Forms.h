// How a value of the model crosses a `fuse.if` or a `fuse.loop`, which know only tensors.
//
// Where paths meet, their values get one form that can hold each. Every path then flattens its
// value to the tensors of that form, which agree in type and rank, though not in size.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

struct TensorForm {
  DType type;
  bool isUnrounded;
  /// Those of one tensor that has this form. A path that has none fills in zeros of these sizes.
  Exprs sizes;

  /// Sizes do not count.
  bool operator==(const TensorForm &other) const {
    return type == other.type && isUnrounded == other.isUnrounded &&
           sizes.size() == other.sizes.size();
  }
};

struct CaseForm {
  enum class Kind : uint8_t { Tensor, List, Packed, EmptyOptional };
  Kind kind;
  /// A packed sequence has one, for all its tensors.
  std::vector<TensorForm> tensors;
  /// As PackedSequence has it. A list keeps it for when it comes to be packed.
  Integers varying;

  bool operator==(const CaseForm &other) const {
    return kind == other.kind && tensors == other.tensors &&
           (kind != Kind::Packed || varying == other.varying);
  }
};

/// With several cases, it is the form of a Choice.
using Form = std::vector<CaseForm>;
using Forms = std::vector<Form>;

/// Makes each form hold its value too. An empty list of forms holds nothing yet.
void widen(NodeImporter &n, Forms &forms, llvm::ArrayRef<ModelValue> values);

/// The forms hold the values. Without values, the tensors are all zeros.
llvm::SmallVector<mlir::Value> flatten(NodeImporter &n, const Forms &forms,
                                       llvm::ArrayRef<ModelValue> values);
/// The inverse. Further tensors are ignored.
ModelValues assemble(const Forms &forms, mlir::ValueRange tensors);

/// The sizes of all the tensors in one list, in their plainest spelling.
Exprs allSizes(NodeImporter &n, mlir::ValueRange tensors);
/// The types of the tensors with such a list in place of their sizes.
llvm::SmallVector<mlir::Type> resized(mlir::ValueRange tensors, llvm::ArrayRef<Expr> sizes);
/// The tensors with such a list, which is another spelling of their sizes.
llvm::SmallVector<mlir::Value> respelled(NodeImporter &n, mlir::ValueRange tensors,
                                         llvm::ArrayRef<Expr> sizes);

/// Whether all its symbols have values where `n` inserts.
bool isDefined(NodeImporter &n, const Expr &size);
/// Whether a size that was found in another region may be one here. It may be assumed for that not
/// to be negative.
bool canBeSize(NodeImporter &n, const Expr &size);
/// A number that the size is known not to be under.
int64_t leastValue(NodeImporter &n, const Expr &size);

} // namespace fusec::onnx
