#include "compiler/backends/cpu/PackedProducts.h"

#include "compiler/backends/cpu/DotProducts.h"

using namespace mlir;

namespace fusec {
namespace {

using RowField = PackedLayout::RowField;

constexpr int64_t kCacheLine = 64;

} // namespace

Value BlockMultiplier::zeros(Type type) const {
  return builder.constant(builder.getZeroAttr(type), width);
}

Value BlockMultiplier::multiplyAdd(Value a, Value b, Value sum) const {
  return builder.make<LLVM::FMulAddOp>(builder.splat(a, width), builder.splat(b, width), sum);
}

Value BlockMultiplier::addScaled(Block &block, Value part, Value sum) const {
  return packed.scale ? multiplyAdd(part, block.scope.vectorOf(*packed.scale), sum)
                      : builder.make<LLVM::FAddOp>(sum, part);
}

Values BlockMultiplier::repeat(Value begin, Value end, int64_t length, int64_t step,
                               const Values &carried, CodeBuilder::LoopBody body) const {
  return length <= step ? body(begin, carried)
                        : builder.loop(begin, end, builder.index(step), carried, body);
}

int64_t BlockMultiplier::lookahead() const {
  constexpr int64_t kBytes = 4096;
  return llvm::divideCeilSigned(kBytes, packed.block * levels.bytesPerDepth()) * packed.block;
}

Value BlockMultiplier::streamWords(const Block &block, Value k) const {
  Value address = levels.address(block.weights, k);
  for (int64_t offset = 0; offset < width * 4; offset += kCacheLine)
    builder.prefetch(builder.address(address, builder.getI8Type(),
                                     builder.index(lookahead() * levels.bytesPerDepth() + offset)));
  return levels.load(address);
}

/// LLVM keeps the order of loads, so each is made just before its use, to spare registers.
Value BlockMultiplier::wordOf(const Factors &factors, size_t row) const {
  return builder.splat(tiles.word(factors.record, static_cast<int64_t>(row), factors.place), width);
}

Values BlockMultiplier::sweep(const Block &block, size_t together, const Values &start,
                              Use use) const {
  // About so many lines of sums are updated in one pass of the innermost loop.
  constexpr int64_t kUnrolledLines = 32;
  int64_t wordDepth = packed.layout.depth();
  int64_t lineDepth = levels.lineDepth();
  auto lines = static_cast<int64_t>(
      std::max<uint64_t>(llvm::bit_floor(kUnrolledLines / start.size()), together));
  int64_t unrolled = std::clamp(lines * lineDepth, keeps ? lineDepth : wordDepth, layout.step);
  auto sweepStep = [&](Value k, const Values &before) {
    Value record = tiles.record(block.tile, k);
    auto sweepUnrolled = [&](Value from, Values partial) {
      SmallVector<Factors> pending;
      Value words;
      for (int64_t place = 0; place < unrolled; place += lineDepth) {
        Value inStep = builder.add(from, builder.index(place));
        Value here = builder.add(k, inStep);
        if (!keeps && place % wordDepth == 0)
          words = streamWords(block, here);
        pending.push_back({keeps ? levels.loadLine(block.weights, here)
                                 : levels.line(block.scope, words, place % wordDepth, packed.steps),
                           record, inStep});
        if (pending.size() == together || place + lineDepth == unrolled)
          use(std::exchange(pending, {}), partial);
      }
      return partial;
    };
    return repeat(builder.index(0), builder.index(layout.step), layout.step, unrolled, before,
                  sweepUnrolled);
  };
  return repeat(block.begin, block.end, packed.block, layout.step, start, sweepStep);
}

Values BlockMultiplier::multiplyFloats(Block &block, Values sums) const {
  // A narrow row takes turns between two sums, or each product would wait for the last.
  constexpr int64_t kBusyVectors = 4;
  int64_t vectors = std::ssize(sums) * width * 4 / arguments.target.vectorBytes();
  size_t ways = keeps || vectors >= kBusyVectors ? 1 : 2;
  auto multiply = [&](ArrayRef<Factors> lines, Values &partial) {
    for (auto [way, factors] : llvm::enumerate(lines))
      for (size_t row = 0; row < sums.size(); ++row)
        partial[row * ways + way] =
            multiplyAdd(wordOf(factors, row), factors.line, partial[row * ways + way]);
  };
  // Unpacked floats have their scales already.
  if (keeps)
    return sweep(block, ways, sums, multiply);
  block.scope.compute(
      llvm::filter_to_vector(packed.tables, [&](NodeId table) { return table != packed.scale; }));
  Values partial =
      sweep(block, ways, Values(sums.size() * ways, zeros(builder.getF32Type())), multiply);
  for (auto [row, sum] : llvm::enumerate(sums)) {
    Value part = partial[row * ways];
    for (size_t way = 1; way < ways; ++way)
      part = builder.make<LLVM::FAddOp>(part, partial[row * ways + way]);
    sum = addScaled(block, part, sum);
  }
  return sums;
}

/// The sum of (a - y)(w - z) is that of a w, less z times that of a - y, less y times that of w.
Values BlockMultiplier::multiplyBytes(Block &block, Values sums) const {
  const PackedMatmul::Integers &integers = *packed.integers;
  Value record = tiles.record(block.tile, block.begin);
  auto field = [&](RowField which, size_t row) {
    return tiles.field(record, which, static_cast<int64_t>(row));
  };
  Values start;
  for (size_t row = 0; row < sums.size(); ++row)
    start.push_back(integers.zero ? zeros(builder.getI32Type())
                                  : builder.splat(field(RowField::Sum, row), width));
  // A further row, of ones, sums the levels.
  if (integers.rowZero)
    start.push_back(zeros(builder.getI32Type()));
  Value ones = builder.constant(builder.getI32IntegerAttr(0x01010101), width);
  Features features = arguments.target.microKernelFeatures();
  auto multiply = [&](ArrayRef<Factors> lines, Values &partial) {
    for (auto [row, sum] : llvm::enumerate(partial)) {
      ByteWords weights{.range = {0, static_cast<int>(packed.layout.mask())}};
      ByteWords activations{.range = ByteRange::of(/*isUnsigned=*/false)};
      for (const Factors &factors : lines) {
        weights.vectors.push_back(factors.line);
        activations.vectors.push_back(row < sums.size() ? wordOf(factors, row) : ones);
      }
      sum = addByteProducts(builder, features, sum, weights, activations);
    }
  };
  // Without a dot instruction, several lines share the widening of their products.
  size_t together = byteProductFeatures(features) == Features() ? kPackedStep / kDotDepth : 1;
  Values partial = sweep(block, together, start, multiply);

  for (auto [row, sum] : llvm::enumerate(sums)) {
    Value exact = partial[row];
    if (integers.rowZero)
      exact = builder.sub(exact, builder.mul(partial.back(), field(RowField::Zero, row)));
    Value part = builder.make<LLVM::SIToFPOp>(sum.getType(), exact);
    if (integers.zero)
      part = multiplyAdd(block.scope.vectorOf(*integers.zero), field(RowField::Sum, row), part);
    if (integers.rowScale)
      part = builder.join<LLVM::FMulOp>(part, field(RowField::Scale, row));
    sum = addScaled(block, part, sum);
  }
  return sums;
}

Values BlockMultiplier::multiply(Block block, const Values &sums) const {
  if (!keeps)
    levels.prefetchTables(block.scope, lookahead());
  return packed.integers ? multiplyBytes(block, sums) : multiplyFloats(block, sums);
}

} // namespace fusec
