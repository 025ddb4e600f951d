#include "compiler/backends/cpu/MicroKernelOps.h"

#include "compiler/backends/cpu/Amx.h"
#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {
namespace {

class LaneOps : public MicroKernelOps {
public:
  LaneOps(CodeBuilder &builder, const TileOperands &operands, SkippedZeros skipped)
      : MicroKernelOps(builder, operands), skipped(skipped) {}

  Values step(int64_t, const Values &rows, Value line, Values state) override {
    Value b = builder.load(line, operands.wordType(), operands.width());
    for (auto [row, sum] : llvm::zip_equal(rows, state)) {
      Value a = builder.splat(builder.load(row, operands.wordType(), 1), operands.width());
      sum = multiplyGroups(builder, operands, sum,
                           skipped == SkippedZeros::OfColumns ? clearAtZeros(a, b) : a,
                           skipped == SkippedZeros::OfRows ? clearAtZeros(b, a) : b);
    }
    return state;
  }

private:
  /// `words`, with a zero for each element that is one in `others`.
  Value clearAtZeros(Value words, Value others) {
    unsigned count = operands.width() * operands.micro.depthGroup;
    Type bits = builder.getIntegerType(operands.element.getIntOrFloatBitWidth());
    auto asBits = [&](Value vector) {
      return builder.make<LLVM::BitcastOp>(CodeBuilder::typeWithLanes(bits, count), vector);
    };
    Value zero = builder.constant(builder.getZeroAttr(bits));
    Value signless = builder.add(asBits(others), asBits(others));
    Value isZero = builder.compare(LLVM::ICmpPredicate::eq, signless, zero);
    return builder.make<LLVM::BitcastOp>(words.getType(),
                                         builder.select(isZero, zero, asBits(words)));
  }

  SkippedZeros skipped;
};

/// The even bytes take one sweep and the odd ones another. In one loop, LLVM would regroup the
/// additions, and run out of registers.
class PairOps : public MicroKernelOps {
public:
  using MicroKernelOps::MicroKernelOps;

  int64_t sweeps() const override { return 2; }

  Values step(int64_t sweep, const Values &rows, Value line, Values state) override {
    Type word = operands.wordType();
    Value b = bytesAsPairs(builder, builder.load(line, word, operands.width()), sweep == 1,
                           operands.columns.low == 0);
    Value plane = builder.index(operands.planeBytes * (1 + sweep));
    for (auto [row, sum] : llvm::zip_equal(rows, state)) {
      Value a = builder.load(builder.address(row, builder.getI8Type(), plane), word, 1);
      sum = addPairProducts(builder, operands.features, sum, builder.splat(a, operands.width()), b);
    }
    return state;
  }
};

/// Each vector of the state holds two rows, in squares of two columns.
class MatrixOps : public MicroKernelOps {
public:
  using MicroKernelOps::MicroKernelOps;

  Values start(int64_t rows, const TileSums &) override {
    return Values(llvm::divideCeil(rows, 2),
                  builder.constant(builder.getZeroAttr(operands.sum), 2 * operands.width()));
  }

  Values step(int64_t, const Values &rows, Value line, Values state) override {
    Type type = state.front().getType();
    Value b = builder.load(line, operands.sum, 2 * operands.width());
    for (auto [pair, sum] : llvm::enumerate(state)) {
      Values both;
      for (size_t row : {2 * pair, std::min(2 * pair + 1, rows.size() - 1)})
        both.push_back(builder.load(rows[row], operands.wordType(), 1));
      Value a = builder.make<LLVM::BitcastOp>(
          type, builder.concatenate(Values(operands.width() / 2, builder.concatenate(both))));
      sum = columnsComeFirst()
                ? addByteMatrices(builder, operands.features, sum, b, true, a, false)
                : addByteMatrices(builder, operands.features, sum, a, operands.rows.low == 0, b,
                                  operands.columns.low == 0);
    }
    return state;
  }

  void finish(int64_t rows, const Values &state, const TileSums &sums) override {
    int32_t rowStride = columnsComeFirst() ? 1 : 2;
    Values byRow;
    for (int32_t row = 0; row < rows; ++row) {
      SmallVector<int32_t> lanes;
      for (int32_t column = 0; std::cmp_less(column, operands.width()); ++column)
        lanes.push_back(column / 2 * 4 + column % 2 * (3 - rowStride) + row % 2 * rowStride);
      byRow.push_back(builder.shuffle(state[row / 2], state[row / 2], lanes));
    }
    MicroKernelOps::finish(rows, byRow, sums);
  }

private:
  /// The instruction for mixed signs takes the unsigned operand first.
  bool columnsComeFirst() const { return operands.rows.low < 0 && operands.columns.low == 0; }
};

} // namespace

Type TileOperands::wordType() const {
  if (micro.depthGroup == 1)
    return element;
  return IntegerType::get(element.getContext(), micro.depthGroup * element.getIntOrFloatBitWidth());
}

Values MicroKernelOps::start(int64_t rows, const TileSums &) {
  return Values(rows, builder.constant(builder.getZeroAttr(operands.sum), operands.width()));
}

void MicroKernelOps::finish(int64_t rows, const Values &state, const TileSums &sums) {
  auto storeTile = [&](bool accumulates) {
    for (int64_t row = 0; row < rows; ++row) {
      Value address =
          builder.address(sums.corner, operands.sum, builder.index(row * operands.sumsStride));
      Value sum = state[row];
      if (accumulates)
        sum = createCombine(builder, Combiner::Sum,
                            builder.load(address, operands.sum, operands.width()), sum);
      builder.store(sum, address);
    }
    return Values();
  };
  builder.branch(
      sums.accumulates, [&] { return storeTile(true); }, [&] { return storeTile(false); });
}

std::unique_ptr<MicroKernelOps>
createMicroKernelOps(CodeBuilder &builder, const TileOperands &operands, SkippedZeros skipped) {
  switch (operands.micro.form) {
  case MicroKernel::Form::Lanes:
    return std::make_unique<LaneOps>(builder, operands, skipped);
  case MicroKernel::Form::Pairs:
    return std::make_unique<PairOps>(builder, operands);
  case MicroKernel::Form::Matrices:
    return std::make_unique<MatrixOps>(builder, operands);
  case MicroKernel::Form::Tiles:
    return createAmxOps(builder, operands);
  }
  llvm_unreachable("every form is handled");
}

Value multiplyGroups(CodeBuilder &builder, const TileOperands &operands, Value sums, Value row,
                     Value columns) {
  bool isFloat = isa<FloatType>(operands.sum);
  if (operands.element == operands.sum)
    return isFloat ? builder.make<LLVM::FMulAddOp>(row, columns, sums)
                   : builder.add(builder.mul(row, columns), sums);
  return isFloat ? addBf16Products(builder, operands.features, sums, row, columns)
                 : addByteProducts(builder, operands.features, sums, {{row}, operands.rows},
                                   {{columns}, operands.columns});
}

} // namespace fusec
