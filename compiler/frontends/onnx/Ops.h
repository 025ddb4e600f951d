// The supported ONNX ops, by family, and what one family builds for another.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

struct OpImporter {
  llvm::StringLiteral name;
  void (*import)(NodeImporter &);
};

llvm::ArrayRef<OpImporter> attentionOps();
llvm::ArrayRef<OpImporter> castOps();
llvm::ArrayRef<OpImporter> constantOps();
llvm::ArrayRef<OpImporter> controlOps();
llvm::ArrayRef<OpImporter> elementwiseOps();
llvm::ArrayRef<OpImporter> fusedOps();
llvm::ArrayRef<OpImporter> gatherOps();
llvm::ArrayRef<OpImporter> groupQueryOps();
llvm::ArrayRef<OpImporter> integerProductOps();
llvm::ArrayRef<OpImporter> layoutOps();
llvm::ArrayRef<OpImporter> legacyOps();
llvm::ArrayRef<OpImporter> linearAttentionOps();
llvm::ArrayRef<OpImporter> lossOps();
llvm::ArrayRef<OpImporter> maskOps();
llvm::ArrayRef<OpImporter> matMulNBitsOps();
llvm::ArrayRef<OpImporter> matMulOps();
llvm::ArrayRef<OpImporter> multiHeadOps();
llvm::ArrayRef<OpImporter> normalizationOps();
llvm::ArrayRef<OpImporter> optimizerOps();
llvm::ArrayRef<OpImporter> orderOps();
llvm::ArrayRef<OpImporter> packingOps();
llvm::ArrayRef<OpImporter> qLinearOps();
llvm::ArrayRef<OpImporter> quantizationOps();
llvm::ArrayRef<OpImporter> randomOps();
llvm::ArrayRef<OpImporter> recurrentOps();
llvm::ArrayRef<OpImporter> reductionOps();
llvm::ArrayRef<OpImporter> resizeOps();
llvm::ArrayRef<OpImporter> samplingOps();
llvm::ArrayRef<OpImporter> selectionOps();
llvm::ArrayRef<OpImporter> sequenceOps();
llvm::ArrayRef<OpImporter> signalOps();
llvm::ArrayRef<OpImporter> sliceOps();
llvm::ArrayRef<OpImporter> sumNormOps();
llvm::ArrayRef<OpImporter> windowOps();

/// Throws one Error that lists them all.
void refuseUnsupportedOps(const FlatGraph &graph);

/// Gather: the slices of `x` along `axis` at i64 `indices`. Unless it `wraps`, a negative index
/// is an error.
Operand take(NodeImporter &n, const Operand &x, int64_t axis, const Operand &indices,
             bool wraps = true);

/// Split: pieces of these lengths, which must add up to the size of `axis`.
std::vector<Operand> cut(NodeImporter &n, const Operand &x, int64_t axis,
                         llvm::ArrayRef<Expr> lengths);
/// `count` lengths of `each`, but for the last, which is what remains of `total`.
Exprs evenLengths(const Expr &total, int64_t count, const Expr &each);

/// What the op `op` of the default domain gives for `operands`, with the node's attributes.
Operand importAs(NodeImporter &n, llvm::StringRef op, llvm::ArrayRef<Operand> operands);

/// Pads the first operand with the second, or with 0. `amounts` has what goes before each of
/// `axes`, then what goes after. A negative amount crops.
Operand padded(NodeImporter &n, llvm::ArrayRef<Operand> given, llvm::ArrayRef<int64_t> axes,
               llvm::ArrayRef<Expr> amounts, llvm::StringRef mode);

/// A composite such as "mean", whose result lacks the sorted `axes`.
Operand statistic(NodeImporter &n, llvm::StringRef name, const Operand &x,
                  llvm::ArrayRef<int64_t> axes);

/// Repeats a result of reducing `x` along `axes`.
mlir::Value spread(NodeImporter &n, const Operand &reduced, const Operand &x,
                   llvm::ArrayRef<int64_t> axes);

/// LogSoftmax. ONNX wants the logarithm of a probability near 1 to be accurate, and not 0.
Operand logProbabilities(NodeImporter &n, const Operand &x, llvm::ArrayRef<int64_t> axes);

/// The p-norm along `axes`, which is finite wherever it fits its type.
Operand normAlong(NodeImporter &n, const Operand &x, llvm::ArrayRef<int64_t> axes, int64_t p);

} // namespace fusec::onnx
