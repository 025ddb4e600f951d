// The inner loops of a matmul over packed levels: a tile of rows, times one block of a panel.
#pragma once

#include "compiler/backends/cpu/PackedOperands.h"

namespace fusec {

class BlockMultiplier {
public:
  /// With `keeps`, the panel has been unpacked.
  BlockMultiplier(const KernelArguments &arguments, const PackedMatmul &packed,
                  const PackedLayout &layout, const RowTiles &tiles, const LevelReader &levels,
                  bool keeps)
      : arguments(arguments), builder(arguments.builder), packed(packed), layout(layout),
        tiles(tiles), levels(levels), width(packed.layout.width), keeps(keeps) {}

  struct Block {
    /// At the panel's columns and the block's first depth.
    Scope scope;
    /// Where depth 0 would be, of the panel's words or of its unpacked lines.
    mlir::Value weights;
    mlir::Value tile;
    mlir::Value begin;
    mlir::Value end;
  };

  /// Adds to the sums of the tile's first rows, one vector of f32 for each.
  Values multiply(Block block, const Values &sums) const;

private:
  /// One line, and where the words lie that it meets.
  struct Factors {
    mlir::Value line;
    mlir::Value record;
    mlir::Value place;
  };
  using Use = llvm::function_ref<void(llvm::ArrayRef<Factors>, Values &partial)>;

  /// Gives `use` the block's lines in order, `together` at a time.
  Values sweep(const Block &block, size_t together, const Values &start, Use use) const;
  Values multiplyFloats(Block &block, Values sums) const;
  Values multiplyBytes(Block &block, Values sums) const;

  /// A loop over a range of at most `length`, which is not empty.
  Values repeat(mlir::Value begin, mlir::Value end, int64_t length, int64_t step,
                const Values &carried, CodeBuilder::LoopBody body) const;
  /// How many depths ahead of the loads the stream of weights is fetched.
  int64_t lookahead() const;
  mlir::Value streamWords(const Block &block, mlir::Value k) const;
  mlir::Value wordOf(const Factors &factors, size_t row) const;
  mlir::Value zeros(mlir::Type type) const;
  mlir::Value multiplyAdd(mlir::Value a, mlir::Value b, mlir::Value sum) const;
  mlir::Value addScaled(Block &block, mlir::Value part, mlir::Value sum) const;

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const PackedMatmul &packed;
  const PackedLayout &layout;
  const RowTiles &tiles;
  const LevelReader &levels;
  int64_t width;
  bool keeps;
};

} // namespace fusec
