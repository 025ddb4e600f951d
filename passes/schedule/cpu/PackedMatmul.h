// A matmul whose weights lie in memory as levels: how they lie, and which of a kernel's nodes
// dequantise them.
#pragma once

#include "passes/schedule/cpu/Target.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// The most depth that a kernel takes in one step. Panels are padded to a multiple of it.
constexpr int64_t kPackedStep = 32;
/// The bytes that a dot instruction takes from each lane.
constexpr int64_t kDotDepth = 4;
/// The block of what does not change along the depth at all.
constexpr int64_t kWholeDepth = INT64_MAX;

/// Levels are unsigned, and lie in i32 words: [batch..., N / width, K / depth(), width].
///
/// With 4 bits, the low halves of a word's bytes are depths 0 to 3, and the high halves 4 to 7. So
/// a shift and a mask give either one level in each lane, or the four bytes of a dot instruction.
struct WordLayout {
  unsigned bits;
  /// The columns of a panel.
  int64_t width;

  /// The levels in a word.
  int64_t depth() const { return 32 / bits; }
  int64_t mask() const { return (1 << bits) - 1; }
  /// Where the level of depth `k` starts in its word.
  Expr shiftOf(const Expr &k) const {
    return mod(k, kDotDepth) * 8 + floorDiv(mod(k, depth()), kDotDepth) * int64_t{bits};
  }
  /// The lines of words in a panel.
  int64_t linesFor(int64_t k) const {
    return llvm::divideCeilSigned(k, kPackedStep) * kPackedStep / depth();
  }
};

int64_t panelWidthFor(int64_t columns, bool meetsBytes, const Target &target);

/// The longest aligned blocks along `axis` in which no expression changes: `kWholeDepth`, or a
/// power of two that fills a word of bytes.
std::optional<int64_t> blockAlong(llvm::ArrayRef<Expr> exprs, unsigned axis, const Ranges &ranges);

struct PackedMatmul {
  WordLayout layout;
  /// The load of the words, and where those of the batch start.
  NodeId words;
  Expr start;
  /// The second operand is `steps`, times `scale` if there is one. On the way from `level` to
  /// `steps`, `looked` is the last f32 that depends on nothing else, so a table can give it.
  NodeId level;
  NodeId looked;
  NodeId steps;
  std::optional<NodeId> scale;
  /// What else the second operand needs. Whole panels of these can be read.
  llvm::SmallVector<NodeId> tables;
  /// The depths for which the tables, and a scale of the first operand, stay the same.
  int64_t block;

  /// Both operands as integers, so that each block's sum is exact.
  struct Integers {
    /// The first operand is `(bytes - rowZero) * rowScale`, of which the first two are signed
    /// bytes.
    NodeId bytes;
    std::optional<NodeId> rowZero;
    std::optional<NodeId> rowScale;
    /// `steps` is the level less a zero point of one byte: this f32 node, or else the constant.
    std::optional<NodeId> zero;
    int32_t constantZero = 0;
  };
  std::optional<Integers> integers;
};

/// Finds the form that PackLevels.h writes.
std::optional<PackedMatmul> findPackedMatmul(const StagedKernel &kernel);

} // namespace fusec
