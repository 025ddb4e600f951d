// Matmul kernels. For each block of depth, a task runs over its block of the result in register
// tiles:
//
//   pack the block of the first operand, unless its rows can be read in place
//   for each panel of columns:
//     pack the panel of the second operand, unless it is packed already    stays in the cache
//     for each tile of rows:
//       multiply, and add to the sums in scratch
//       at the last depth, evaluate the epilogue on those sums
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/MicroKernelOps.h"
#include "compiler/backends/cpu/NextBatch.h"
#include "compiler/backends/cpu/TilePacker.h"
#include "compiler/backends/cpu/TrailingZeros.h"
#include "dialects/expr/ExprDivision.h"
#include "dialects/fuse/GraphBuilder.h"
#include "dialects/fuse/SkipZeros.h"
#include "passes/schedule/cpu/Schedule.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;
/// Two products of such signed bytes with unsigned ones fit an i16.
constexpr ByteRange kSmallBytes = {-64, 64};

class TileEmitter {
public:
  TileEmitter(const KernelArguments &arguments, CpuMatmulAttr schedule)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        contraction(kernel.nodes[*kernel.contraction]), packer(arguments, schedule, block),
        layout(packer.layout), scratch(packer.scratch), swapped(schedule.getSwapped()),
        operands{.micro = packer.micro,
                 .features = arguments.target.microKernelFeatures() &
                             (arguments.target.levelFeatures() | packer.micro.needs),
                 .element = packer.element,
                 .sum = contraction.type,
                 .rows = rangeOf(swapped ? 1 : 0),
                 .columns = rangeOf(swapped ? 0 : 1),
                 .lhsStride = scratch.lhsStride,
                 .planeBytes = scratch.planeBytes,
                 .sumsStride = scratch.sumsStride},
        ops(createMicroKernelOps(builder, operands)), entry(arguments),
        finishesTiles(!swapped && !conditionOfRows(kernel)) {}

  void run() {
    Values counts =
        llvm::map_to_vector(layout.taskCounts, [&](const Expr &count) { return size(count); });
    ops->enter();
    builder.forEachTask(counts, builder.taskBegin(), builder.taskEnd(),
                        [&](const Values &coordinates) { emitTask(coordinates); });
    ops->leave();
  }

private:
  ByteRange rangeOf(unsigned side) const {
    return ByteRange::of(kernel.nodes[contraction.operands[side]].zeroExtends);
  }

  Value size(const Expr &expr) const { return entry.position().emitFirst(expr); }

  Span span(Value begin, const Expr &length, MatmulAxis axis) {
    return {begin, builder.min(builder.add(begin, size(length)), size(kernel.extent(axis)))};
  }

  void emitTask(const Values &coordinates) {
    Scope batch = entry.at(BatchAxis, coordinates[0]);
    block.columns = span(builder.mul(coordinates[2], size(layout.blockColumns)),
                         layout.blockColumns, layout.columnAxis);
    block.rows =
        span(builder.mul(coordinates[1], size(layout.blockRows)), layout.blockRows, layout.rowAxis);
    builder.loop(builder.index(0), depthToSweep(batch), size(scratch.blockDepth), [&](Value k) {
      block.depth = span(k, scratch.blockDepth, KAxis);
      packer.packRows(batch);
      builder.loop(block.columns.begin, block.columns.end, builder.index(layout.tileColumns),
                   [&](Value n) { multiplyPanel(batch, n); });
    });
    if (!finishesTiles)
      finishBlock(batch);
  }

  /// An empty depth still makes one pass, which stores zeros. A block of which the epilogue
  /// discards every sum makes none.
  Value depthToSweep(const Scope &batch) {
    Value whole = size(max(kernel.extent(KAxis), 1));
    std::optional<NodeId> isKept = conditionOfRows(kernel);
    if (!isKept)
      return whole;
    const Span &ms = swapped ? block.columns : block.rows;
    return builder
        .loop(ms.begin, ms.end, builder.index(1), {builder.index(0)},
              [&](Value m, const Values &soFar) {
                return Values{
                    builder.select(batch.at(MAxis, m).vectorOf(*isKept), whole, soFar.front())};
              })
        .front();
  }

  /// One tile of the block, while its code is emitted.
  struct Tile {
    const Scope &batch;
    Value m;
    Value panel;
    TileSums sums;
    /// How far the next panel has been fetched.
    Value ahead;
  };

  void multiplyPanel(const Scope &batch, Value n) {
    Value panel = packer.packPanel(batch, n);
    Value isLarge = triesSmallBytes() ? holdsLargeBytes(panel) : Value();
    Value isNotFinite = mustSkipZeros() && usesAmx() ? holdsInfinityOrNan(panel) : Value();
    Value accumulates = builder.less(builder.index(0), block.depth.begin);
    Value goesOn = builder.less(block.depth.end, size(kernel.extent(KAxis)));
    builder.loop(
        block.rows.begin, block.rows.end, builder.index(layout.tileRows),
        {packer.nextPanel(batch, n)}, [&](Value m, const Values &ahead) {
          if (!swapped) {
            // Only the first panel's tiles have a share.
            Value end = builder.min(builder.add(m, builder.index(layout.tileRows)), block.rows.end);
            prefetchNextBatch(arguments, batch,
                              {m, builder.select(builder.less(builder.index(0), n), m, end)});
          }
          Value corner = sumAddress(m, n);
          // Sums that are finished at once all take one place, which stays in the L1 cache.
          if (finishesTiles)
            corner = builder.select(builder.join<LLVM::OrOp>(accumulates, goesOn), corner,
                                    sumAddress(block.rows.begin, block.columns.begin));
          Tile tile{batch, m, panel, {corner, accumulates}, ahead.front()};
          auto addAsUsual = [&] { return addTile(*ops, tile, layout.tileRows); };
          Values further;
          if (isLarge)
            further = builder.branch(isLarge, addAsUsual, [&] { return addSmallBytes(tile); });
          else if (isNotFinite)
            further = builder.branch(isNotFinite, [&] { return addRowByRow(tile); }, addAsUsual);
          else
            further = addAsUsual();
          if (finishesTiles)
            builder.branch(goesOn, [] { return Values(); }, [&] { return finishTile(tile, n); });
          return further;
        });
  }

  bool usesAmx() const { return operands.micro.form == MicroKernel::Form::Tiles; }
  bool mustSkipZeros() const { return skipsZeros(contraction.op) && isa<FloatType>(operands.sum); }

  /// x86 has an instruction that beats pairs, but saturates unless the signed bytes are small.
  bool triesSmallBytes() const {
    return operands.micro.form == MicroKernel::Form::Pairs && operands.rows.low == 0 &&
           operands.columns.low < 0 && layout.tileRows > 1 &&
           arguments.target.features.has(Feature::Ssse3);
  }

  Value holdsLargeBytes(Value panel) {
    return exceeds(panel, kSmallBytes.high - kSmallBytes.low, [&](Value bits) {
      return builder.add(bits, builder.constant(builder.getI8IntegerAttr(-kSmallBytes.low)));
    });
  }

  Value holdsInfinityOrNan(Value panel) {
    constexpr int64_t kGreatestBf16 = 0x7f7f;
    return exceeds(panel, kGreatestBf16, [&](Value bits) {
      return builder.join<LLVM::AndOp>(bits,
                                       builder.constant(builder.getI16IntegerAttr(INT16_MAX)));
    });
  }

  /// Whether `measure` of the bits of any element of a panel is above `limit`, without a sign.
  Value exceeds(Value panel, int64_t limit, function_ref<Value(Value)> measure) {
    unsigned width = packer.element.getIntOrFloatBitWidth();
    Type type = builder.getIntegerType(width);
    unsigned lanes = layout.tileColumns * operands.micro.depthGroup;
    auto number = [&](int64_t value) {
      return builder.constant(builder.getIntegerAttr(type, APInt(width, value)), lanes);
    };
    Values most = builder.loop(
        builder.index(0), builder.sub(block.depth.end, block.depth.begin),
        builder.index(operands.micro.depthGroup), {number(0)}, [&](Value k, const Values &soFar) {
          Value line = builder.load(lineAt(panel, k), type, lanes);
          return Values{builder.join<LLVM::UMaxOp>(soFar.front(), measure(line))};
        });
    return builder.any(builder.compare(LLVM::ICmpPredicate::ugt, most.front(), number(limit)));
  }

  TileOperands inLanes() const {
    TileOperands plain = operands;
    plain.micro.form = MicroKernel::Form::Lanes;
    return plain;
  }

  Values addSmallBytes(const Tile &tile) {
    TileOperands small = inLanes();
    small.columns = kSmallBytes;
    return addTile(*createMicroKernelOps(builder, small), tile, layout.tileRows);
  }

  /// AMX cannot skip a zero, and must not multiply one by an infinity or a NaN.
  Values addRowByRow(const Tile &tile) {
    auto skipping = createMicroKernelOps(builder, inLanes(), SkippedZeros::OfRows);
    builder.loop(tile.m, endOf(tile), builder.index(1), [&](Value m) {
      Tile row = tile;
      row.m = m;
      row.sums.corner = sumsOf(tile, m);
      addTile(*skipping, row, 1);
    });
    return {tile.ahead};
  }

  Value endOf(const Tile &tile) {
    return builder.min(builder.add(tile.m, builder.index(layout.tileRows)), block.rows.end);
  }

  Value sumsOf(const Tile &tile, Value m) {
    return builder.address(tile.sums.corner, operands.sum,
                           builder.mul(builder.sub(m, tile.m), builder.index(scratch.sumsStride)));
  }

  /// Gives how far the next panel has been fetched.
  Values addTile(MicroKernelOps &with, const Tile &tile, int64_t rows) {
    Values state = multiplyTile(with, tile, rows);
    Value further = state.pop_back_val();
    if (mustSkipZeros() && !usesAmx())
      state = withoutZeroTerms(tile, state);
    with.finish(rows, state, tile.sums);
    return {further};
  }

  /// A zero changes a sum only by making it NaN, so only such a tile is multiplied again.
  Values withoutZeroTerms(const Tile &tile, const Values &sums) {
    Value total = sums.front();
    for (Value sum : llvm::drop_begin(sums))
      total = createCombine(builder, Combiner::Sum, total, sum);
    return builder.branch(
        builder.any(builder.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, total, total)),
        [&] {
          auto skipping = createMicroKernelOps(
              builder, operands, swapped ? SkippedZeros::OfColumns : SkippedZeros::OfRows);
          Values again = multiplyTile(*skipping, tile, std::ssize(sums));
          again.pop_back();
          return again;
        },
        [&] { return sums; });
  }

  /// What one step of depth reads of a panel, as it is stored.
  int64_t bytesPerStep() const {
    Type stored = kernel.nodes[packer.storedPanels.value_or(packer.rhs)].type;
    return layout.tileColumns * operands.micro.depthStep() * byteWidthOf(stored);
  }

  Value lineAt(Value panel, Value k) {
    return builder.address(panel, packer.element,
                           builder.mul(k, builder.index(layout.tileColumns)));
  }

  /// The most cache lines of the next panel that a tile has to fetch for each step of depth.
  int64_t linesPerStep() const {
    int64_t rowCount =
        layout.blockRows.asConstant().value_or(layout.tileRows == 1 ? 1 : 2 * layout.tileRows);
    return llvm::divideCeilSigned(bytesPerStep(), rowCount / layout.tileRows * kCacheLine);
  }

  /// Gives the micro-kernel's state, then how far the next panel has been fetched. The tiles of a
  /// panel share that work, so that memory stays busy while all but the first read the cache.
  Values multiplyTile(MicroKernelOps &with, const Tile &tile, int64_t rowCount) {
    const Span &rows = block.rows;
    Value tileCount = builder.make<LLVM::UDivOp>(
        builder.add(builder.sub(rows.end, rows.begin), builder.index(layout.tileRows - 1)),
        builder.index(layout.tileRows));
    Value aheadStep = builder.make<LLVM::UDivOp>(
        builder.add(tileCount, builder.index(bytesPerStep() - 1)), tileCount);
    // Rows past the end repeat the last one, and their sums are never read.
    Value last = builder.sub(rows.end, builder.index(1));
    Values start = with.start(rowCount, tile.sums);
    start.push_back(tile.ahead);
    return packer.forEachRun(tile.batch, packer.lhsRun, start, [&](Span run, const Values &soFar) {
      Values starts;
      for (int64_t i = 0; i < rowCount; ++i) {
        Value row = builder.add(tile.m, builder.index(i));
        // Packed rows are evenly spaced, and scratch has room for whole tiles.
        bool isInScratch = !packer.lhsRun && !isa<FloatType>(packer.element);
        starts.push_back(
            packer.rowAt(tile.batch, isInScratch ? row : builder.min(row, last), run.begin));
      }
      Value lines = lineAt(tile.panel, builder.sub(run.begin, block.depth.begin));
      Value length = builder.sub(run.end, run.begin);
      if (mustSkipZeros() && !swapped && with.depthStep() == 1)
        length = lengthWithoutTrailingZeros(builder, starts, packer.element, operands.micro.lanes,
                                            length);
      return builder.loop(builder.index(0), length, builder.index(with.depthStep()), soFar,
                          [&](Value k, Values state) {
                            Value ahead = state.pop_back_val();
                            Values addresses = llvm::map_to_vector(starts, [&](Value row) {
                              return builder.address(row, packer.element, k);
                            });
                            state = with.step(addresses, lineAt(lines, k), state);
                            if (packer.storedPanels) {
                              for (int64_t line = 0; line < linesPerStep(); ++line)
                                builder.prefetch(builder.address(ahead, builder.getI8Type(),
                                                                 builder.index(line * kCacheLine)));
                              ahead = builder.address(ahead, builder.getI8Type(), aheadStep);
                            }
                            state.push_back(ahead);
                            return state;
                          });
    });
  }

  Value inSums(int64_t byteOffset, Value row, int64_t stride, Value column) {
    Value base = builder.address(builder.scratch(), builder.getI8Type(), builder.index(byteOffset));
    return builder.address(base, operands.sum,
                           builder.add(builder.mul(row, builder.index(stride)), column));
  }

  Value sumAddress(Value m, Value n) {
    return inSums(scratch.sumsOffset, builder.sub(m, block.rows.begin), scratch.sumsStride,
                  builder.sub(n, block.columns.begin));
  }

  Value transposedAddress(Value m, Value n) {
    return inSums(scratch.transposedOffset, builder.sub(m, block.columns.begin),
                  scratch.transposedStride, builder.sub(n, block.rows.begin));
  }

  void transposeSums() {
    unsigned lanes = operands.micro.lanes;
    builder.loop(block.rows.begin, block.rows.end, builder.index(lanes), [&](Value n) {
      builder.loop(block.columns.begin, block.columns.end, builder.index(lanes), [&](Value m) {
        Values square;
        for (unsigned i = 0; i < lanes; ++i)
          square.push_back(
              builder.load(sumAddress(builder.add(n, builder.index(i)), m), operands.sum, lanes));
        builder.transpose(square);
        for (unsigned i = 0; i < lanes; ++i)
          builder.store(square[i], transposedAddress(builder.add(m, builder.index(i)), n));
      });
    });
  }

  SmallVector<NodeId> roots() const {
    return llvm::map_to_vector(kernel.rowStores, [](const Store &store) { return store.value; });
  }

  /// Evaluates the epilogue on the sums at `address`, one for each lane.
  void storeResults(Scope &at, Value address) {
    at.define(*kernel.contraction, builder.load(address, operands.sum, at.position().laneCount()));
    at.store(kernel.rowStores, /*stream=*/false);
  }

  /// What depends on the column alone is computed once for all the rows.
  Values finishTile(const Tile &tile, Value n) {
    auto finishColumns = [&](Value first, unsigned lanes, Value remaining) {
      Scope columns = tile.batch.across(NAxis, first, lanes, remaining);
      columns.compute(roots());
      builder.loop(tile.m, endOf(tile), builder.index(1), [&](Value m) {
        Scope at = columns.at(MAxis, m);
        if (!remaining)
          prefetchNextTile(at);
        storeResults(at, builder.address(sumsOf(tile, m), operands.sum, builder.sub(first, n)));
      });
      return Values();
    };
    auto finishWhole = [&] { return finishColumns(n, layout.tileColumns, {}); };
    auto finishPart = [&] {
      unsigned lanes = operands.micro.lanes;
      bool hasWholeVectors = exactQuotient(kernel.extent(NAxis), lanes).has_value();
      builder.loop(n, block.columns.end, builder.index(lanes), [&](Value first) {
        finishColumns(first, lanes,
                      hasWholeVectors ? Value() : builder.sub(block.columns.end, first));
      });
      return Values();
    };
    if (exactQuotient(kernel.extent(NAxis), layout.tileColumns))
      return finishWhole();
    if (kernel.ranges.provesNonNegative(layout.tileColumns - 1 - kernel.extent(NAxis)))
      return finishPart();
    return builder.branch(
        builder.less(builder.sub(block.columns.end, n), builder.index(layout.tileColumns)),
        finishPart, finishWhole);
  }

  /// The lines that the epilogue reads and writes then arrive while that tile is multiplied.
  void prefetchNextTile(const Scope &at) {
    if (kernel.ranges.provesNonNegative(layout.tileRows - kernel.extent(MAxis)) ||
        layout.tileRows == 1)
      return;
    auto prefetch = [&](const Node &load) {
      if (isLine(load, NAxis) && load.expr.uses(MAxis) && !load.expr.uses(KAxis))
        at.position().prefetch(load, MAxis, layout.tileRows);
    };
    llvm::for_each(kernel.nodes, prefetch);
    for (const Store &store : kernel.rowStores)
      prefetch({.kind = Node::Kind::Load,
                .type = kernel.nodes[store.value].type,
                .expr = store.offset,
                .slot = store.buffer});
  }

  void finishBlock(const Scope &batch) {
    const Span &ms = swapped ? block.columns : block.rows;
    const Span &ns = swapped ? block.rows : block.columns;
    if (swapped)
      transposeSums();
    const MicroKernel &micro = operands.micro;
    builder.loop(ms.begin, ms.end, builder.index(1), [&](Value m) {
      Scope row = batch.at(MAxis, m);
      row.compute(roots());
      row.forEachVector(
          {NAxis, micro.lanes, swapped ? 1 : micro.wideTile.vectors, ns.begin, ns.end},
          [&](Scope &at) {
            Value n = at.position().emitFirst(Expr::variable(NAxis));
            storeResults(at, swapped ? transposedAddress(m, n) : sumAddress(m, n));
          });
    });
  }

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const StagedKernel &kernel;
  const Node &contraction;
  MatmulBlock block;
  TilePacker packer;
  const TileLayout &layout;
  const TileScratch &scratch;
  bool swapped;
  TileOperands operands;
  std::unique_ptr<MicroKernelOps> ops;
  Scope entry;
  /// Otherwise the epilogue waits for the whole block.
  bool finishesTiles;
};

} // namespace

void emitTiles(const KernelArguments &arguments, CpuMatmulAttr schedule) {
  TileEmitter(arguments, schedule).run();
}

} // namespace fusec
