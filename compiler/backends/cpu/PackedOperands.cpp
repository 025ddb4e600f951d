#include "compiler/backends/cpu/PackedOperands.h"

using namespace mlir;

namespace fusec {
namespace {

using RowField = PackedLayout::RowField;

/// AVX-512 picks among so many floats by the low bits of each lane, and ignores the others.
constexpr unsigned kPermuteLanes = 16;

Value byteAt(CodeBuilder &builder, Value base, Value offset) {
  return builder.address(base, builder.getI8Type(), offset);
}

/// As unsigned bytes, x86 sums them in one instruction.
Value sumOfBytes(CodeBuilder &builder, Value bytes) {
  unsigned lanes = CodeBuilder::lanesOf(bytes);
  Type i32 = builder.getI32Type();
  Value raised =
      builder.join<LLVM::XOrOp>(bytes, builder.constant(builder.getI8IntegerAttr(INT8_MIN)));
  Value sum = builder.make<LLVM::vector_reduce_add>(
      i32, builder.make<LLVM::ZExtOp>(CodeBuilder::typeWithLanes(i32, lanes), raised));
  return builder.add(
      sum, builder.constant(builder.getI32IntegerAttr(INT8_MIN * static_cast<int32_t>(lanes))));
}

} // namespace

NodeId RowTiles::elements() const {
  return packed.integers ? packed.integers->bytes : kernel.nodes[*kernel.contraction].operands[0];
}

Value RowTiles::record(Value tile, Value k) const {
  Value number = builder.make<LLVM::UDivOp>(k, builder.index(layout.step));
  return byteAt(builder, tile, builder.mul(number, builder.index(layout.recordBytes)));
}

Value RowTiles::word(Value record, int64_t row, Value place) const {
  Value address = builder.address(record, kernel.nodes[elements()].type,
                                  builder.add(place, builder.index(row * layout.step)));
  return builder.load(address, packed.integers ? Type(builder.getI32Type()) : builder.getF32Type(),
                      1);
}

Type RowTiles::typeOf(RowField field) const {
  bool isFloat = field == RowField::Scale || (field == RowField::Sum && packed.integers->zero);
  return isFloat ? Type(builder.getF32Type()) : builder.getI32Type();
}

Value RowTiles::fieldAddress(Value record, RowField field, Value row) const {
  return builder.address(byteAt(builder, record, builder.index(layout.offsetOf(field))),
                         typeOf(field), row);
}

Value RowTiles::field(Value record, RowField field, int64_t row) const {
  return builder.load(fieldAddress(record, field, builder.index(row)), typeOf(field), 1);
}

Value RowTiles::fillStep(const Scope &row, Value k, Value filler, Value into) const {
  auto evaluate = [&](Value remaining) {
    Scope at = row.across(KAxis, k, layout.step, remaining);
    Value all = at.vectorOf(elements());
    return Values{remaining ? builder.select(at.position().laneMask(), all, filler) : all};
  };
  int64_t depth = kernel.extent(KAxis).constantTerm();
  Values values = depth == layout.depth
                      ? evaluate({})
                      : builder.branch(
                            builder.less(k, builder.index(layout.depth - layout.step)),
                            [&] { return evaluate({}); },
                            [&] { return evaluate(builder.index(depth % layout.step)); });
  builder.store(values.front(), into);
  return values.front();
}

void RowTiles::fillBlock(const Scope &row, Value inTile, Value k, Value tile) const {
  const std::optional<PackedMatmul::Integers> &integers = packed.integers;
  Type element = kernel.nodes[elements()].type;
  Scope block = row.at(KAxis, k);
  // What pads the depth must add nothing.
  Value zero = integers && integers->rowZero ? block.vectorOf(*integers->rowZero)
                                             : builder.constant(builder.getZeroAttr(element));
  Value end = builder.min(builder.add(k, builder.index(packed.block)), builder.index(layout.depth));
  Value none = builder.constant(builder.getI32IntegerAttr(0));
  Value wideZero = integers ? builder.make<LLVM::SExtOp>(none.getType(), zero) : none;
  auto fillAndSum = [&](Value from, const Values &sum) {
    Value into = builder.address(record(tile, from), element,
                                 builder.mul(inTile, builder.index(layout.step)));
    Value values = fillStep(row, from, zero, into);
    if (!integers)
      return sum;
    Value zeros = builder.mul(
        wideZero, builder.constant(builder.getI32IntegerAttr(static_cast<int32_t>(layout.step))));
    return Values{builder.add(sum.front(), builder.sub(zeros, sumOfBytes(builder, values)))};
  };
  Value sum = (packed.block == layout.step
                   ? fillAndSum(k, {none})
                   : builder.loop(k, end, builder.index(layout.step), {none}, fillAndSum))
                  .front();
  if (!integers)
    return;
  auto store = [&](RowField field, Value value) {
    builder.store(value, fieldAddress(record(tile, k), field, inTile));
  };
  store(RowField::Sum, integers->zero ? builder.make<LLVM::SIToFPOp>(builder.getF32Type(), sum)
                                      : builder.mul(sum, builder.constant(builder.getI32IntegerAttr(
                                                             integers->constantZero))));
  if (integers->rowScale)
    store(RowField::Scale, block.vectorOf(*integers->rowScale));
  if (integers->rowZero)
    store(RowField::Zero, wideZero);
}

void RowTiles::fill(const Scope &batch, Value m, Value tile) const {
  Value last = batch.position().emitFirst(kernel.extent(MAxis) - 1);
  builder.loop(builder.index(0), builder.index(layout.tileRows), builder.index(1), [&](Value i) {
    Scope row = batch.at(MAxis, builder.min(builder.add(m, i), last));
    row.compute(kernel.nodes[*kernel.contraction].operands[0]);
    builder.loop(builder.index(0), builder.index(layout.depth), builder.index(packed.block),
                 [&](Value k) { fillBlock(row, i, k, tile); });
  });
}

LevelReader::LevelReader(const KernelArguments &arguments, const PackedMatmul &packed)
    : arguments(arguments), builder(arguments.builder), packed(packed) {
  if (packed.integers || !arguments.target.features.has(Feature::Avx512f) ||
      packed.layout.mask() >= kPermuteLanes || packed.layout.width % kPermuteLanes != 0)
    return;
  Scope anywhere(arguments);
  for (MatmulAxis axis : {BatchAxis, NAxis, KAxis})
    anywhere.bind(axis, builder.index(0));
  anywhere.define(packed.level, builder.join<LLVM::AndOp>(
                                    builder.laneNumbers(builder.getI32Type(), kPermuteLanes),
                                    number(packed.layout.mask())));
  anywhere.compute(packed.looked);
  lookupTable = anywhere[packed.looked];
}

Value LevelReader::number(int64_t value) const {
  return builder.constant(builder.getIntegerAttr(builder.getI32Type(), APInt(32, value)));
}

Value LevelReader::panel(const Scope &batch, Value n) const {
  const StagedKernel &kernel = arguments.kernel;
  Value lines = builder.index(packed.layout.linesFor(kernel.extent(KAxis).constantTerm()));
  return builder.address(
      arguments.buffers[kernel.nodes[packed.words].slot], builder.getI32Type(),
      builder.add(batch.position().emitFirst(packed.start), builder.mul(n, lines)));
}

Value LevelReader::address(Value panel, Value k) const {
  return byteAt(builder, panel, builder.mul(k, builder.index(bytesPerDepth())));
}

Value LevelReader::load(Value address) const {
  return builder.load(address, builder.getI32Type(), packed.layout.width);
}

Value LevelReader::lookUp(Value levels) const {
  Values parts;
  for (unsigned lane = 0; lane < CodeBuilder::lanesOf(levels); lane += kPermuteLanes)
    parts.push_back(
        LLVM::CallIntrinsicOp::create(builder, lookupTable.getType(),
                                      builder.getStringAttr("llvm.x86.avx512.permvar.sf.512"),
                                      {lookupTable, builder.slice(levels, lane, kPermuteLanes)})
            .getResult(0));
  return builder.concatenate(parts);
}

Value LevelReader::line(const Scope &block, Value words, int64_t place, NodeId wanted) const {
  constexpr int64_t kEveryByte = 0x01010101;
  const WordLayout &layout = packed.layout;
  Value shifted = builder.join<LLVM::LShrOp>(words, number(layout.shiftOf(place).constantTerm()));
  if (packed.integers)
    return builder.join<LLVM::AndOp>(shifted, number(layout.mask() * kEveryByte));
  Scope element = block;
  if (lookupTable)
    element.define(packed.looked, lookUp(shifted));
  else
    element.define(packed.level, builder.join<LLVM::AndOp>(shifted, number(layout.mask())));
  return element.vectorOf(wanted);
}

Value LevelReader::lineAddress(Value lines, Value k) const {
  return byteAt(builder, lines,
                builder.mul(k, builder.index(packed.layout.width * 4 / lineDepth())));
}

Value LevelReader::loadLine(Value lines, Value k) const {
  Type type = packed.integers ? Type(builder.getI32Type()) : builder.getF32Type();
  return builder.load(lineAddress(lines, k), type, packed.layout.width);
}

void LevelReader::prefetchTables(const Scope &block, int64_t distance) const {
  const StagedKernel &kernel = arguments.kernel;
  for (NodeId id : nodesBelow(kernel, packed.tables))
    if (const Node &node = kernel.nodes[id];
        node.kind == Node::Kind::Load && node.variesAlong(KAxis))
      block.position().prefetch(node, KAxis, distance);
}

} // namespace fusec
