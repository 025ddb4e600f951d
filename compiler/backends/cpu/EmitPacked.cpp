// Matmul kernels whose weights lie in memory as levels of 2, 4 or 8 bits:
//
//   copy the first operand into tiles of rows
//   for each block of depth, and each panel of columns:
//     with `keep`, unpack the panel into scratch
//     for each tile of rows:
//       for each block of scales: multiply, in floats or in bytes, and add the scaled sums
//       after the last depth, evaluate the epilogue
//
// Without `keep` a tile unpacks the words in registers as they stream past, and few rows then take
// as long as memory does to deliver the weights.
#include "compiler/backends/cpu/DotProducts.h"
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/PackedOperands.h"

using namespace mlir;

namespace fusec {
namespace {

using RowField = PackedLayout::RowField;

constexpr int64_t kCacheLine = 64;

class PackedEmitter {
public:
  PackedEmitter(const KernelArguments &arguments, CpuPackedMatmulAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), packed(*findPackedMatmul(kernel)), integers(packed.integers),
        layout(kernel, packed, schedule), tiles(arguments, packed, layout),
        levels(arguments, packed), entry(arguments), width(packed.layout.width),
        keeps(schedule.getKeep()) {}

  void fillSharedTiles() {
    builder.forEachTask({size(kernel.extent(BatchAxis)), size(layout.tileCount)},
                        builder.taskBegin(), builder.taskEnd(), [&](const Values &task) {
                          Value m = times(task[1], layout.tileRows);
                          tiles.fill(entry.at(BatchAxis, task[0]), m, tileAt(task[0], m));
                        });
  }

  void multiply() {
    Values counts =
        llvm::map_to_vector(layout.taskCounts, [&](const Expr &count) { return size(count); });
    builder.forEachTask(counts, builder.taskBegin(), builder.taskEnd(), [&](const Values &task) {
      rows = span(builder.mul(task[1], size(layout.blockRows)), layout.blockRows,
                  kernel.extent(MAxis));
      columns =
          span(times(task[2], layout.blockColumns), layout.blockColumns, kernel.extent(NAxis));
      if (!keeps)
        fillOwnTiles(task, counts);
      forEach({builder.index(0), builder.index(layout.depth)}, layout.blockDepth, [&](Value k) {
        depth = span(k, layout.blockDepth, layout.depth);
        forEach(columns, width, [&](Value n) { multiplyPanel(task[0], n); });
      });
    });
  }

private:
  struct Span {
    Value begin;
    Value end;
  };

  Value size(const Expr &expr) const { return entry.position().emitFirst(expr); }
  Value plus(Value value, int64_t number) const {
    return builder.add(value, builder.index(number));
  }
  Value times(Value value, int64_t number) const {
    return builder.mul(value, builder.index(number));
  }
  Value byteAt(Value base, Value offset) const {
    return builder.address(base, builder.getI8Type(), offset);
  }
  Value zeros(Type type) const { return builder.constant(builder.getZeroAttr(type), width); }
  Value toFloat(Value sums) const {
    return builder.make<LLVM::SIToFPOp>(CodeBuilder::typeWithLanes(builder.getF32Type(), width),
                                        sums);
  }
  Value multiplyAdd(Value a, Value b, Value sum) const {
    return builder.make<LLVM::FMulAddOp>(builder.splat(a, width), builder.splat(b, width), sum);
  }

  Span span(Value begin, const Expr &length, const Expr &limit) const {
    return {begin, builder.min(builder.add(begin, size(length)), size(limit))};
  }
  void forEach(Span range, int64_t step, function_ref<void(Value)> body) const {
    builder.loop(range.begin, range.end, builder.index(step), body);
  }
  /// A loop over a range of at most `length`, which is not empty.
  Values repeat(Span range, int64_t length, int64_t step, const Values &carried,
                CodeBuilder::LoopBody body) const {
    return length <= step
               ? body(range.begin, carried)
               : builder.loop(range.begin, range.end, builder.index(step), carried, body);
  }
  Span blockAt(Value k) const { return {k, builder.min(plus(k, packed.block), depth.end)}; }

  Value operandScratch() const {
    return byteAt(builder.scratch(), builder.index(layout.operandOffset));
  }

  Value tileAt(Value batch, Value m) const {
    Value number = builder.make<LLVM::UDivOp>(keeps ? m : builder.sub(m, rows.begin),
                                              builder.index(layout.tileRows));
    if (!keeps)
      return byteAt(operandScratch(), times(number, layout.tileBytes));
    return arguments.inPartials(
        times(builder.add(builder.mul(batch, size(layout.tileCount)), number), layout.tileBytes));
  }

  /// The tasks that follow this one in the range find them there, until their rows change.
  void fillOwnTiles(const Values &task, const Values &counts) {
    Value run = builder.mul(builder.add(builder.mul(task[0], counts[1]), task[1]), counts[2]);
    Value first = builder.max(builder.sub(builder.taskBegin(), run), builder.index(0));
    auto fill = [&] {
      forEach(rows, layout.tileRows,
              [&](Value m) { tiles.fill(entry.at(BatchAxis, task[0]), m, tileAt(task[0], m)); });
      return Values();
    };
    builder.branch(builder.compare(LLVM::ICmpPredicate::eq, task[2], first), fill,
                   [] { return Values(); });
  }

  /// A panel, from some depth on.
  struct Panel {
    Scope scope;
    Value words;
    Value depth;
  };

  Panel panelAt(const Scope &batch, Value n, Value k) const {
    return {batch.across(NAxis, n, width), levels.panel(batch, n), k};
  }

  /// The one that is likely to be unpacked after the panel at column `n`.
  Panel nextPanel(const Scope &batch, Value n) const {
    Value next = plus(n, width);
    Value staysInDepth = builder.less(next, columns.end);
    Value goesDeeper = builder.less(depth.end, builder.index(layout.depth));
    return panelAt(
        batch, builder.select(staysInDepth, next, builder.select(goesDeeper, columns.begin, next)),
        builder.select(staysInDepth, depth.begin,
                       builder.select(goesDeeper, depth.end, builder.index(0))));
  }

  Value inPanel(Value k) const {
    return byteAt(operandScratch(),
                  times(builder.sub(k, depth.begin), width * layout.elementBytes));
  }

  /// Floats are stored with their scales applied.
  void unpack(const Panel &panel) const {
    NodeId weight = kernel.nodes[*kernel.contraction].operands[1];
    forEach(depth, packed.block, [&](Value first) {
      Scope block = panel.scope.at(KAxis, first);
      if (!integers)
        block.compute(packed.tables);
      forEach(blockAt(first), packed.layout.depth(), [&](Value k) {
        Value words = levels.load(levels.address(panel.words, k));
        for (int64_t place = 0; place < packed.layout.depth(); place += levels.lineDepth())
          builder.store(levels.line(block, words, place, weight), inPanel(plus(k, place)));
      });
    });
  }

  void multiplyPanel(Value batchNumber, Value n) {
    Scope batch = entry.at(BatchAxis, batchNumber);
    Panel panel = panelAt(batch, n, depth.begin);
    panel.scope.compute(packed.tables);
    Panel next = nextPanel(batch, n);
    if (keeps)
      unpack(panel);
    forEach(rows, layout.tileRows, [&](Value m) {
      Value tile = tileAt(batchNumber, m);
      Values sums = builder.loop(depth.begin, depth.end, builder.index(packed.block),
                                 sumsSoFar(m, n), [&](Value k, const Values &before) {
                                   if (keeps)
                                     prefetchShare(next, m, k);
                                   return multiplyBlock(panel, tile, k, before);
                                 });
      for (auto [row, sum] : llvm::enumerate(sums))
        builder.store(sum, sumAddress(m, builder.index(static_cast<int64_t>(row)), n));
      auto finish = [&] {
        emitEpilogue(batch, m, n);
        return Values();
      };
      builder.branch(
          builder.less(depth.end, builder.index(layout.depth)), [] { return Values(); }, finish);
    });
  }

  /// The tiles of a panel share the work of fetching the next, so that memory stays busy.
  void prefetchShare(const Panel &next, Value m, Value k) const {
    constexpr int64_t kLeastTiles = 4;
    Value there = builder.add(next.depth, builder.sub(k, depth.begin));
    int64_t lines =
        llvm::divideCeilSigned(packed.block * levels.bytesPerDepth(), kLeastTiles * kCacheLine);
    Value tile =
        builder.make<LLVM::UDivOp>(builder.sub(m, rows.begin), builder.index(layout.tileRows));
    Value share = times(builder.min(tile, builder.index(kLeastTiles - 1)), lines * kCacheLine);
    for (int64_t line = 0; line < lines; ++line)
      builder.prefetch(byteAt(levels.address(next.words, there), plus(share, line * kCacheLine)));
    levels.prefetchTables(next.scope.at(KAxis, there), 0);
  }

  /// How many depths ahead of the loads the stream of weights is fetched.
  int64_t lookahead() const {
    constexpr int64_t kBytes = 2048;
    return llvm::divideCeilSigned(kBytes, packed.block * levels.bytesPerDepth()) * packed.block;
  }

  Value streamWords(const Panel &panel, Value k) const {
    Value address = levels.address(panel.words, k);
    for (int64_t offset = 0; offset < width * 4; offset += kCacheLine)
      builder.prefetch(
          byteAt(address, builder.index(lookahead() * levels.bytesPerDepth() + offset)));
    return levels.load(address);
  }

  /// The depths that one pass of the innermost loop takes.
  int64_t unrolledDepth() const {
    constexpr int64_t kProducts = 48;
    auto lines = static_cast<int64_t>(llvm::bit_floor<uint64_t>(kProducts / layout.tileRows));
    return std::clamp(lines * levels.lineDepth(),
                      keeps ? levels.lineDepth() : packed.layout.depth(), layout.step);
  }

  /// One line, and where the words lie that it meets.
  struct Factors {
    Value line;
    Value record;
    Value place;
  };

  /// LLVM keeps the order of loads, so each is made just before its use, to spare registers.
  Value wordOf(const Factors &factors, size_t row) const {
    return builder.splat(tiles.word(factors.record, static_cast<int64_t>(row), factors.place),
                         width);
  }

  /// Gives `use` the lines of the block at depth `first` in order, `together` at a time.
  Values sweepBlock(const Panel &panel, const Scope &block, Value tile, Value first,
                    size_t together, const Values &start,
                    function_ref<void(ArrayRef<Factors>, Values &)> use) const {
    int64_t unrolled = unrolledDepth();
    Type lineType = integers ? Type(builder.getI32Type()) : builder.getF32Type();
    auto sweepStep = [&](Value k, const Values &before) {
      Value record = tiles.record(tile, k);
      auto sweepUnrolled = [&](Value from, Values sums) {
        SmallVector<Factors> pending;
        Value words;
        for (int64_t place = 0; place < unrolled; place += levels.lineDepth()) {
          Value here = plus(builder.add(k, from), place);
          int64_t inWord = place % packed.layout.depth();
          if (!keeps && inWord == 0)
            words = streamWords(panel, here);
          pending.push_back({keeps ? builder.load(inPanel(here), lineType, width)
                                   : levels.line(block, words, inWord, packed.steps),
                             record, plus(from, place)});
          if (pending.size() == together || place + levels.lineDepth() == unrolled)
            use(std::exchange(pending, {}), sums);
        }
        return sums;
      };
      return repeat({builder.index(0), builder.index(layout.step)}, layout.step, unrolled, before,
                    sweepUnrolled);
    };
    return repeat(blockAt(first), packed.block, layout.step, start, sweepStep);
  }

  Values multiplyBlock(const Panel &panel, Value tile, Value k, const Values &sums) const {
    Scope block = panel.scope.at(KAxis, k);
    if (!keeps)
      levels.prefetchTables(block, lookahead());
    return integers ? multiplyBytes(panel, block, tile, k, sums)
                    : multiplyFloats(panel, block, tile, k, sums);
  }

  Values multiplyFloats(const Panel &panel, Scope &block, Value tile, Value k, Values sums) const {
    // A lone row takes turns among several sums, or each product would wait for the last.
    size_t ways = keeps || sums.size() > 1 ? 1 : 2;
    auto multiply = [&](ArrayRef<Factors> lines, Values &partial) {
      for (auto [way, factors] : llvm::enumerate(lines))
        for (size_t row = 0; row < sums.size(); ++row)
          partial[row * ways + way] =
              multiplyAdd(wordOf(factors, row), factors.line, partial[row * ways + way]);
    };
    if (keeps)
      return sweepBlock(panel, block, tile, k, ways, sums, multiply);
    block.compute(packed.tables);
    Values partial = sweepBlock(panel, block, tile, k, ways,
                                Values(sums.size() * ways, zeros(builder.getF32Type())), multiply);
    for (auto [row, sum] : llvm::enumerate(sums)) {
      Value part = partial[row * ways];
      for (size_t way = 1; way < ways; ++way)
        part = builder.make<LLVM::FAddOp>(part, partial[row * ways + way]);
      sum = packed.scale ? multiplyAdd(part, block[*packed.scale], sum)
                         : builder.make<LLVM::FAddOp>(sum, part);
    }
    return sums;
  }

  /// The sum of (a - y)(w - z) is that of a w, less z times that of a - y, less y times that of w.
  Values multiplyBytes(const Panel &panel, Scope &block, Value tile, Value k, Values sums) const {
    Value record = tiles.record(tile, k);
    Values start;
    for (int64_t row = 0; row < layout.tileRows; ++row)
      start.push_back(integers->zero
                          ? zeros(builder.getI32Type())
                          : builder.splat(tiles.field(record, RowField::Sum, row), width));
    // A further row, of ones, sums the levels.
    if (integers->rowZero)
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
    Values partial = sweepBlock(panel, block, tile, k, together, start, multiply);

    for (auto [row, sum] : llvm::enumerate(sums)) {
      auto field = [&](RowField which) {
        return tiles.field(record, which, static_cast<int64_t>(row));
      };
      Value exact = partial[row];
      if (integers->rowZero)
        exact = builder.sub(exact, builder.mul(partial.back(), field(RowField::Zero)));
      Value part = toFloat(exact);
      if (integers->zero)
        part = multiplyAdd(block.vectorOf(*integers->zero), field(RowField::Sum), part);
      if (integers->rowScale)
        part = builder.join<LLVM::FMulOp>(part, field(RowField::Scale));
      sum = packed.scale ? multiplyAdd(part, block.vectorOf(*packed.scale), sum)
                         : builder.make<LLVM::FAddOp>(sum, part);
    }
    return sums;
  }

  /// Of row `row` of the tile at `m`.
  Value sumAddress(Value m, Value row, Value n) const {
    if (layout.blockDepth < layout.depth)
      row = builder.add(row, builder.sub(m, rows.begin));
    return builder.address(
        byteAt(builder.scratch(), builder.index(layout.sumsOffset)), builder.getF32Type(),
        builder.add(times(row, layout.blockColumns), builder.sub(n, columns.begin)));
  }

  Values sumsSoFar(Value m, Value n) const {
    Values none(layout.tileRows, zeros(builder.getF32Type()));
    if (layout.blockDepth >= layout.depth)
      return none;
    auto load = [&] {
      return llvm::map_to_vector(llvm::seq(layout.tileRows), [&](int64_t row) {
        return builder.load(sumAddress(m, builder.index(row), n), builder.getF32Type(), width);
      });
    };
    return builder.branch(builder.less(builder.index(0), depth.begin), load, [&] { return none; });
  }

  void emitEpilogue(const Scope &batch, Value m, Value n) const {
    auto roots =
        llvm::map_to_vector(kernel.rowStores, [](const Store &store) { return store.value; });
    Value end = builder.min(plus(n, width), columns.end);
    forEach({m, builder.min(plus(m, layout.tileRows), rows.end)}, 1, [&](Value i) {
      Scope row = batch.at(MAxis, i);
      row.compute(roots);
      row.forEachVector({NAxis, schedule.getLanes(), schedule.getTileVectors(), n, end},
                        [&](Scope &at) {
                          Value column = at.position().emitFirst(Expr::variable(NAxis));
                          at.define(*kernel.contraction,
                                    builder.load(sumAddress(m, builder.sub(i, m), column),
                                                 builder.getF32Type(), at.position().laneCount()));
                          at.store(kernel.rowStores, /*stream=*/false);
                        });
    });
  }

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuPackedMatmulAttr schedule;
  PackedMatmul packed;
  const std::optional<PackedMatmul::Integers> &integers;
  PackedLayout layout;
  RowTiles tiles;
  LevelReader levels;
  Scope entry;
  int64_t width;
  bool keeps;
  /// The block that the code being emitted works on.
  Span rows;
  Span columns;
  Span depth;
};

} // namespace

void emitPacked(const KernelArguments &arguments, CpuPackedMatmulAttr schedule, unsigned phase) {
  PackedEmitter emitter(arguments, schedule);
  if (schedule.getKeep() && phase == 0)
    emitter.fillSharedTiles();
  else
    emitter.multiply();
}

} // namespace fusec
