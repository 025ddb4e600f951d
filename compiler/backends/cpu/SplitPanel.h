// x86 without VNNI multiplies bytes fastest with an instruction that adds each two products in an
// i16, and saturates. That can happen only where the two signed bytes sum to more than 128 in size,
// which is rare among trained weights. So a vector of a panel that has such a pair is split into
// its even and its odd bytes, and each part is multiplied by itself.
#pragma once

#include "compiler/backends/cpu/DotProducts.h"

namespace fusec {

class SplitPanel {
public:
  /// What the instruction may assume of each part.
  static constexpr ByteRange kSafeRange = {-64, 64};

  /// Emits the split of a panel whose lines have `vectors` of `lanes` groups. `room` must hold
  /// three panels of `panelBytes`.
  SplitPanel(CodeBuilder &builder, mlir::Value panel, mlir::Value depth, unsigned lanes,
             unsigned vectors, mlir::Value room, int64_t panelBytes);

  /// The panel, less the odd bytes of the vectors that were split.
  mlir::Value copy() const { return room; }
  /// Whether so few were split that the instruction is still the faster way.
  mlir::Value pays() const;
  /// Calls `body` on those odd bytes, for one vector of the lines, with their depth in the panel.
  Values forEachRest(
      unsigned vector, const Values &carried,
      llvm::function_ref<Values(mlir::Value k, mlir::Value rest, const Values &)> body) const;

private:
  /// A rest is followed by its depth.
  int64_t recordBytes() const { return 2 * vectorBytes; }
  mlir::Value inRests(unsigned vector, mlir::Value offset, int64_t more = 0) const;

  CodeBuilder &builder;
  mlir::Value depth;
  mlir::Value room;
  int64_t vectorBytes;
  int64_t vectors;
  int64_t panelBytes;
  /// By the rests of each vector.
  Values usedBytes;
};

} // namespace fusec
