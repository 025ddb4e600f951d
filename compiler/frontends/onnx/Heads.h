// What the importers of the attention ops share.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

/// The axes of a tensor whose heads are split.
enum HeadAxis : uint8_t { Batch, Head, Position, Feature };

/// An attribute that must be there, and positive.
int64_t headCount(NodeImporter &n, llvm::StringRef attribute);

/// `[batch, position, head * feature]` as `[batch, head, position, feature]`.
Operand splitHeads(NodeImporter &n, const Operand &x, const Expr &heads);
/// The inverse.
Operand mergeHeads(NodeImporter &n, const Operand &x);

/// `scale`, or else one over the root of the count of features. With rank 0, in the type of
/// `query`.
mlir::Value scoreScale(NodeImporter &n, const Operand &query, std::optional<float> scale);
/// The same for an op of com.microsoft, whose attribute `scale` counts as absent if it is 0.
mlir::Value contribScoreScale(NodeImporter &n, const Operand &query);

/// The rows of the tables of cosines and sines in two inputs, for i64 `[batch, position]`.
Operands anglesAt(NodeImporter &n, size_t firstInput, const Operand &like,
                  const Operand &positions);
/// Rotates pairs of features by `angles`: a cosine and a sine, each `[batch, position, pairs]`.
Operand rotated(NodeImporter &n, const Operand &x, llvm::ArrayRef<Operand> angles,
                bool isInterleaved);

} // namespace fusec::onnx
