// Sequences whose length is known only while the model runs.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

/// Whether the tensors have one type and rank.
bool canPack(llvm::ArrayRef<Operand> tensors);
/// The axes along which their sizes are not known to be equal.
Integers varyingAxes(NodeImporter &n, llvm::ArrayRef<Operand> tensors);
/// The sorted axes that are in either list.
Integers uniteAxes(llvm::ArrayRef<int64_t> a, llvm::ArrayRef<int64_t> b);

/// There is at least one tensor, and `varying` has all their `varyingAxes`.
PackedSequence pack(NodeImporter &n, llvm::ArrayRef<Operand> tensors,
                    llvm::ArrayRef<int64_t> varying);
/// The same sequence, with more axes that may vary.
PackedSequence repack(NodeImporter &n, const PackedSequence &sequence,
                      llvm::ArrayRef<int64_t> varying);
/// The sizes that its tensors share, with 0 for the others.
Exprs sharedSizes(const PackedSequence &sequence);

/// The positions must be in range.
Operand tensorAt(NodeImporter &n, const PackedSequence &sequence, const Expr &position);
PackedSequence subsequence(NodeImporter &n, const PackedSequence &sequence, const Expr &first,
                           const Expr &end);
/// Both hold tensors of one type and rank.
PackedSequence joinSequences(NodeImporter &n, const PackedSequence &a, const PackedSequence &b);

/// The sizes as the one row of an i64 matrix.
mlir::Value rowOfSizes(NodeImporter &n, llvm::ArrayRef<Expr> sizes);
/// The element of an i64 of rank 0, which is read from data unless it plainly follows from sizes.
Expr sizeFrom(NodeImporter &n, mlir::Value count, llvm::StringRef name);

} // namespace fusec::onnx
