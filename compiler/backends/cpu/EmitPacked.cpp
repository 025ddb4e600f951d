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
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/PackedProducts.h"
#include "compiler/backends/cpu/TileEpilogue.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;

class PackedEmitter {
public:
  PackedEmitter(const KernelArguments &arguments, CpuPackedMatmulAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), packed(*findPackedMatmul(kernel)), layout(kernel, packed, schedule),
        tiles(arguments, packed, layout), levels(arguments, packed), entry(arguments),
        width(packed.layout.width), keeps(schedule.getKeep()) {}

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
  Value plusBytes(Value base, int64_t offset) const { return byteAt(base, builder.index(offset)); }
  void prefetch(Value address, int64_t bytes) const {
    for (int64_t offset = 0; offset < bytes; offset += kCacheLine)
      builder.prefetch(plusBytes(address, offset));
  }
  Value byteAt(Value base, Value offset) const {
    return builder.address(base, builder.getI8Type(), offset);
  }

  Span span(Value begin, const Expr &length, const Expr &limit) const {
    return {begin, builder.min(builder.add(begin, size(length)), size(limit))};
  }
  void forEach(Span range, int64_t step, function_ref<void(Value)> body) const {
    builder.loop(range.begin, range.end, builder.index(step), body);
  }
  Span blockAt(Value k) const { return {k, builder.min(plus(k, packed.block), depth.end)}; }

  Value operandScratch() const { return plusBytes(builder.scratch(), layout.operandOffset); }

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

  /// Where depth 0 of the unpacked panel would be.
  Value unpackedLines() const {
    return byteAt(operandScratch(), times(depth.begin, -width * layout.elementBytes));
  }

  /// Floats are stored with their scales applied.
  void unpack(const Panel &panel) const {
    NodeId weight = kernel.nodes[*kernel.contraction].operands[1];
    forEach(depth, packed.block, [&](Value first) {
      Scope block = panel.scope.at(KAxis, first);
      if (!packed.integers)
        block.compute(packed.tables);
      forEach(blockAt(first), packed.layout.depth(), [&](Value k) {
        Value words = levels.load(levels.address(panel.words, k));
        for (int64_t place = 0; place < packed.layout.depth(); place += levels.lineDepth())
          builder.store(levels.line(block, words, place, weight),
                        levels.lineAddress(unpackedLines(), plus(k, place)));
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
    BlockMultiplier multiplier(arguments, packed, layout, tiles, levels, keeps);
    auto multiplyTile = [&](Value m, int64_t height) {
      auto addBlock = [&](Value k, const Values &before) {
        if (keeps)
          prefetchShare(next, m, k);
        // Floats take so long to multiply that the hardware fetches their rows in time.
        if (keeps && packed.integers)
          prefetch(plusBytes(tiles.record(tileAt(batchNumber, m), k), layout.tileBytes),
                   packed.block / layout.step * layout.recordBytes);
        return multiplier.multiply({panel.scope.at(KAxis, k), keeps ? unpackedLines() : panel.words,
                                    tileAt(batchNumber, m), k, blockAt(k).end},
                                   before);
      };
      Values sums = builder.loop(depth.begin, depth.end, builder.index(packed.block),
                                 sumsSoFar(m, height, n), addBlock);
      for (auto [row, sum] : llvm::enumerate(sums))
        builder.store(sum, sumAddress(m, builder.index(static_cast<int64_t>(row)), n));
      return Values();
    };
    forEach(rows, layout.tileRows, [&](Value m) {
      auto whole = [&] { return multiplyTile(m, layout.tileRows); };
      if (int64_t low = lowTileRows(); low == 0)
        whole();
      else
        builder.branch(builder.less(plus(m, low), rows.end), whole,
                       [&] { return multiplyTile(m, low); });
      auto finish = [&] {
        emitEpilogue(batch, m, n);
        return Values();
      };
      builder.branch(
          builder.less(depth.end, builder.index(layout.depth)), [] { return Values(); }, finish);
    });
  }

  /// The height of a second tile, for when the last has few rows; 0 if none is worth its code.
  int64_t lowTileRows() const {
    int64_t half = layout.tileRows / 2;
    std::optional<int64_t> m = kernel.extent(MAxis).asConstant();
    bool isNeeded = !m || (*m - 1) % layout.tileRows < half;
    return half > 1 && isNeeded ? half : 0;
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
    prefetch(byteAt(levels.address(next.words, there), share), lines * kCacheLine);
    levels.prefetchTables(next.scope.at(KAxis, there), 0);
  }

  /// Of row `row` of the tile at `m`.
  Value sumAddress(Value m, Value row, Value n) const {
    if (layout.blockDepth < layout.depth)
      row = builder.add(row, builder.sub(m, rows.begin));
    return builder.address(
        plusBytes(builder.scratch(), layout.sumsOffset), builder.getF32Type(),
        builder.add(times(row, layout.blockColumns), builder.sub(n, columns.begin)));
  }

  Values sumsSoFar(Value m, int64_t height, Value n) const {
    Values none(height, builder.constant(builder.getF32FloatAttr(0), width));
    if (layout.blockDepth >= layout.depth)
      return none;
    auto load = [&] {
      return llvm::map_to_vector(llvm::seq(height), [&](int64_t row) {
        prefetch(sumAddress(m, builder.index(height + row), n), width * 4);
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
                          if (keeps)
                            prefetchNextTile(kernel, at, layout.tileRows);
                        });
    });
  }

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuPackedMatmulAttr schedule;
  PackedMatmul packed;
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
