// Matmul kernels. For each block of depth, a task runs over its block of the result in register
// tiles:
//
//   pack the block of the first operand, unless its rows can be read in place
//   for each panel of columns:
//     pack the panel of the second operand, unless it is packed already    stays in the cache
//     for each tile of rows: multiply, and add to the sums in scratch
//
// Packing evaluates the prologues, and a last sweep over the sums evaluates the epilogue. The
// micro-kernel gives the types and the order of what is packed.
#include "compiler/backends/common/NodeOps.h"
#include "compiler/backends/cpu/Emit.h"
#include "compiler/backends/cpu/MicroKernelOps.h"
#include "compiler/backends/cpu/Scope.h"
#include "dialects/fuse/GraphBuilder.h"
#include "dialects/fuse/SkipZeros.h"
#include "passes/schedule/cpu/Layout.h"
#include "passes/schedule/cpu/Schedule.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr int64_t kCacheLine = 64;

struct Span {
  Value begin;
  Value end;
};

bool isPlainLoad(const Node &node) {
  return node.kind == Node::Kind::Load && node.predicate.empty() && node.after.empty();
}

class TileEmitter {
public:
  TileEmitter(const KernelArguments &arguments, CpuMatmulAttr schedule, const MicroKernel &micro)
      : arguments(arguments), builder(arguments.builder), kernel(arguments.kernel),
        schedule(schedule), layout(kernel, schedule), scratch(kernel, schedule),
        ops(arguments, micro, layout.rowAxis == MAxis ? 0 : 1), entry(arguments),
        group(micro.depthGroup), lhs(micro.operandIn(kernel, layout.rowAxis == MAxis ? 0 : 1)),
        rhs(micro.operandIn(kernel, layout.rowAxis == MAxis ? 1 : 0)),
        operandType(kernel.nodes[lhs].type), sumType(kernel.nodes[*kernel.contraction].type),
        lhsRun(micro.runInPlace(kernel, lhs)), rhsInPlace(isPacked(kernel.nodes[rhs])) {}

  void run() {
    Values counts =
        llvm::map_to_vector(layout.taskCounts, [&](const Expr &count) { return size(count); });
    builder.forEachTask(counts, builder.taskBegin(), builder.taskEnd(),
                        [&](const Values &coordinates) {
                          Scope batch = entry.at(BatchAxis, coordinates[0]);
                          columns = span(builder.mul(coordinates[2], size(layout.blockColumns)),
                                         layout.blockColumns, layout.columnAxis);
                          rows = span(builder.mul(coordinates[1], size(layout.blockRows)),
                                      layout.blockRows, layout.rowAxis);
                          builder.loop(builder.index(0), depthToSweep(batch),
                                       size(scratch.blockDepth), [&](Value k) {
                                         depth = span(k, scratch.blockDepth, KAxis);
                                         multiplyBlock(batch);
                                       });
                          emitEpilogue(batch);
                        });
  }

private:
  Value size(const Expr &expr) const { return entry.position().emitFirst(expr); }

  Span span(Value begin, const Expr &length, MatmulAxis axis) {
    return {begin, builder.min(builder.add(begin, size(length)), size(kernel.extent(axis)))};
  }

  /// An empty depth still makes one pass, which stores zeros. A block of which the epilogue
  /// discards every sum makes none.
  Value depthToSweep(const Scope &batch) {
    Value whole = size(max(kernel.extent(KAxis), 1));
    std::optional<NodeId> isKept = conditionOfRows(kernel);
    if (!isKept)
      return whole;
    const Span &ms = layout.rowAxis == MAxis ? rows : columns;
    return builder
        .loop(ms.begin, ms.end, builder.index(1), {builder.index(0)},
              [&](Value m, const Values &soFar) {
                return Values{
                    builder.select(batch.at(MAxis, m).vectorOf(*isKept), whole, soFar.front())};
              })
        .front();
  }

  /// Element (row, column) of a matrix in scratch.
  Value inScratch(int64_t byteOffset, Type type, Value row, int64_t stride, Value column) {
    Value base = builder.address(builder.scratch(), builder.getI8Type(), builder.index(byteOffset));
    return builder.address(base, type,
                           builder.add(builder.mul(row, builder.index(stride)), column));
  }

  Value inBuffer(const Scope &scope, NodeId load) {
    const Node &node = kernel.nodes[load];
    return builder.address(arguments.buffers[node.slot], node.type,
                           scope.position().emitFirst(node.expr));
  }

  bool endsInPartialGroup() const { return !exactQuotient(kernel.extent(KAxis), group); }

  Value zeros(Type type, unsigned lanes) const {
    return builder.constant(builder.getZeroAttr(type), lanes);
  }

  /// Whether each panel lies in memory as the tiles read it, the last one whole.
  bool isPacked(const Node &node) const {
    // What fills a partial group there meets zeros, which cancel any integer but not a NaN.
    if (!isPlainLoad(node) || (endsInPartialGroup() && isa<FloatType>(node.type)))
      return false;
    Ranges padded = kernel.ranges;
    Expr offset = node.expr;
    // Splits an axis into whole runs, and gives the variables for a run and for the place in it.
    auto split = [&](MatmulAxis axis, int64_t length) {
      unsigned run = padded.addVariable(ceilDiv(kernel.extent(axis), length));
      unsigned place = padded.addVariable(length);
      offset = padded.simplify(
          offset.replaceVariable(axis, Expr::variable(run) * length + Expr::variable(place)));
      return std::pair(run, place);
    };
    auto [step, inGroup] =
        group > 1 ? split(KAxis, group) : std::pair<unsigned, unsigned>(KAxis, 0);
    if (offset.strideAlong(step) != Expr(layout.tileColumns * group) ||
        (group > 1 && offset.strideAlong(inGroup) != Expr(1)))
      return false;
    unsigned lane = split(layout.columnAxis, layout.tileColumns).second;
    return offset.strideAlong(lane) == Expr(group) &&
           padded.provesWithin(offset, product(sizesOf(kernel.buffers[node.slot])));
  }

  void multiplyBlock(const Scope &batch) {
    if (!lhsRun)
      packLhs(batch);
    builder.loop(columns.begin, columns.end, builder.index(layout.tileColumns), [&](Value n) {
      Value panel = rhsInPlace
                        ? inBuffer(batch.at(layout.columnAxis, n).at(KAxis, depth.begin), rhs)
                        : packPanel(batch, n);
      builder.loop(rows.begin, rows.end, builder.index(layout.tileRows), {nextPanel(batch, n)},
                   [&](Value m, const Values &ahead) {
                     Values state = multiplyTile(batch, m, panel, ahead.front());
                     Value further = state.pop_back_val();
                     if (skipsZeros(kernel.nodes[*kernel.contraction].op))
                       state = withoutZeroTerms(batch, m, panel, state);
                     addTile(state, m, n);
                     return Values{further};
                   });
    });
  }

  /// A zero changes a sum only by making it NaN, so only such a tile is multiplied again.
  Values withoutZeroTerms(const Scope &batch, Value m, Value panel, const Values &sums) {
    Value total = sums.front();
    for (Value sum : llvm::drop_begin(sums))
      total = createCombine(builder, Combiner::Sum, total, sum);
    return builder.branch(
        builder.any(builder.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, total, total)),
        [&] {
          Values again = multiplyTile(batch, m, panel, panel, /*testsZeros=*/true);
          again.pop_back();
          return again;
        },
        [&] { return sums; });
  }

  /// Where packed weights are likely to be read after the panel at column `n`.
  Value nextPanel(const Scope &batch, Value n) {
    if (!rhsInPlace)
      return builder.scratch();
    Value next = builder.add(n, builder.index(layout.tileColumns));
    Value staysInDepth = builder.less(next, columns.end);
    Value goesDeeper = builder.less(depth.end, size(kernel.extent(KAxis)));
    Value column =
        builder.select(staysInDepth, next, builder.select(goesDeeper, columns.begin, next));
    Value k = builder.select(staysInDepth, depth.begin,
                             builder.select(goesDeeper, depth.end, builder.index(0)));
    return inBuffer(batch.at(layout.columnAxis, column).at(KAxis, k), rhs);
  }

  void packLhs(const Scope &batch) {
    builder.loop(rows.begin, rows.end, builder.index(1), [&](Value m) {
      Scope row = batch.at(layout.rowAxis, m);
      row.compute(lhs);
      auto inRow = [&](Value k) {
        return inScratch(scratch.lhsOffset, operandType, builder.sub(m, rows.begin),
                         scratch.lhsStride, k);
      };
      row.forEachVector(
          {KAxis, schedule.getLanes(), schedule.getTileVectors(), depth.begin, depth.end},
          [&](Scope &at) {
            Value k = builder.sub(at.position().emitFirst(Expr::variable(KAxis)), depth.begin);
            Value elements = at.vectorOf(lhs);
            builder.store(elements, inRow(k));
          });
      if (endsInPartialGroup())
        builder.store(zeros(operandType, group), inRow(builder.sub(depth.end, depth.begin)));
    });
  }

  /// `k` starts a group, and `column` counts elements from the start of that group's line.
  Value inPanel(Value k, Value column) {
    return inScratch(scratch.panelOffset, operandType, builder.sub(k, depth.begin),
                     layout.tileColumns, column);
  }

  /// The group of depth that starts at `k`, for each column of a panel.
  Value lineOfGroups(const Scope &panel, Value k) {
    Values depths = {panel.at(KAxis, k).vectorOf(rhs)};
    for (unsigned i = 1; i < group; ++i) {
      Value deeper = builder.add(k, builder.index(i));
      if (!endsInPartialGroup()) {
        depths.push_back(panel.at(KAxis, deeper).vectorOf(rhs));
        continue;
      }
      Value exists = builder.less(deeper, depth.end);
      Value line = panel.at(KAxis, builder.select(exists, deeper, k)).vectorOf(rhs);
      depths.push_back(builder.select(exists, line, zeros(operandType, 1)));
    }
    return ops.interleave(depths);
  }

  Value packPanel(const Scope &batch, Value n) {
    if (isContiguousInDepth()) {
      packTransposed(batch, n);
      return inPanel(depth.begin, builder.index(0));
    }
    auto copyRows = [&](Value remaining) {
      Scope panel = batch.across(layout.columnAxis, n, layout.tileColumns, remaining);
      panel.compute(rhs);
      builder.loop(depth.begin, depth.end, builder.index(group), [&](Value k) {
        Value line = lineOfGroups(panel, k);
        builder.store(line, inPanel(k, builder.index(0)));
      });
      return Values();
    };
    if (exactQuotient(kernel.extent(layout.columnAxis), layout.tileColumns)) {
      copyRows({});
    } else {
      Value remaining = builder.sub(columns.end, n);
      builder.branch(
          builder.less(remaining, builder.index(layout.tileColumns)),
          [&] { return copyRows(remaining); }, [&] { return copyRows({}); });
    }
    return inPanel(depth.begin, builder.index(0));
  }

  /// Whether the second operand has more loads that are contiguous along K than along N.
  bool isContiguousInDepth() const {
    int votes = 0;
    for (const Node &node : kernel.nodes) {
      if (node.kind != Node::Kind::Load || !node.variesAlong(KAxis) ||
          !node.variesAlong(layout.columnAxis))
        continue;
      auto isUnit = [&](MatmulAxis axis) {
        return strideInLanes(node.expr, axis, schedule.getLanes(), kernel.ranges) == Expr(1);
      };
      votes += (isUnit(KAxis) ? 1 : 0) - (isUnit(layout.columnAxis) ? 1 : 0);
    }
    return votes > 0;
  }

  /// Transposes squares of words, so that each group of depth stays together.
  void packTransposed(const Scope &batch, Value n) {
    unsigned lanes = schedule.getLanes();
    Value last = builder.sub(columns.end, builder.index(1));
    auto packSquare = [&](Scope &at, Value first) {
      Value inRange = endsInPartialGroup() ? at.position().laneMask() : Value();
      Values square;
      for (unsigned j = 0; j < lanes; ++j) {
        Value column = builder.min(builder.add(builder.add(n, first), builder.index(j)), last);
        Value elements = at.at(layout.columnAxis, column).vectorOf(rhs);
        if (inRange)
          elements = builder.select(inRange, elements, zeros(operandType, 1));
        square.push_back(ops.toWords(elements));
      }
      builder.transpose(square);
      Value k = at.position().emitFirst(Expr::variable(KAxis));
      Value place = builder.mul(first, builder.index(group));
      for (unsigned i = 0; i < lanes; ++i)
        builder.store(square[i], inPanel(builder.add(k, builder.index(i * group)), place));
    };
    builder.loop(builder.index(0), builder.index(layout.tileColumns), builder.index(lanes),
                 [&](Value first) {
                   batch.forEachVector({KAxis, lanes * group, 1, depth.begin, depth.end},
                                       [&](Scope &at) { packSquare(at, first); });
                 });
  }

  /// What one step of depth reads of a panel.
  int64_t bytesPerStep() const { return layout.tileColumns * group * byteWidthOf(operandType); }

  /// The most cache lines of the next panel that a tile has to fetch for each step of depth.
  int64_t linesPerStep() const {
    int64_t rowCount =
        layout.blockRows.asConstant().value_or(layout.tileRows == 1 ? 1 : 2 * layout.tileRows);
    return llvm::divideCeilSigned(bytesPerStep(), rowCount / layout.tileRows * kCacheLine);
  }

  /// Gives the sums, then how far `ahead` has got. The tiles of a panel share the work of fetching
  /// the next one, so that memory stays busy while all but the first read the cache.
  Values multiplyTile(const Scope &batch, Value m, Value panel, Value ahead,
                      bool testsZeros = false) {
    unsigned width = layout.tileColumns;
    Value tileCount = builder.make<LLVM::UDivOp>(
        builder.add(builder.sub(rows.end, rows.begin), builder.index(layout.tileRows - 1)),
        builder.index(layout.tileRows));
    Value aheadStep = builder.make<LLVM::UDivOp>(
        builder.add(tileCount, builder.index(bytesPerStep() - 1)), tileCount);
    // Rows past the end repeat the last one, and their sums are never read.
    Value last = builder.sub(rows.end, builder.index(1));
    auto multiplyRun = [&](Value begin, Value end, const Values &start) {
      Values lhsRows;
      for (int64_t i = 0; i < layout.tileRows; ++i) {
        Value row = builder.min(builder.add(m, builder.index(i)), last);
        lhsRows.push_back(lhsRun ? inBuffer(batch.at(layout.rowAxis, row).at(KAxis, begin), lhs)
                                 : inScratch(scratch.lhsOffset, operandType,
                                             builder.sub(row, rows.begin), scratch.lhsStride,
                                             builder.index(0)));
      }
      Value lines = builder.address(
          panel, operandType, builder.mul(builder.sub(begin, depth.begin), builder.index(width)));
      return builder.loop(
          builder.index(0), builder.sub(end, begin), builder.index(group), start,
          [&](Value k, Values state) {
            Value line = builder.address(lines, operandType, builder.mul(k, builder.index(width)));
            Value b = builder.load(line, ops.wordType(), width);
            for (auto [row, sum] : llvm::zip(lhsRows, state)) {
              Value word = builder.load(builder.address(row, operandType, k), ops.wordType(), 1);
              Value a = builder.splat(word, width);
              Value first = layout.rowAxis == MAxis ? a : b;
              Value after = ops.multiplyAdd(a, b, sum);
              sum = testsZeros ? builder.select(isZero(builder, first), sum, after) : after;
            }
            if (rhsInPlace) {
              for (int64_t line = 0; line < linesPerStep(); ++line)
                builder.prefetch(builder.address(state.back(), builder.getI8Type(),
                                                 builder.index(line * kCacheLine)));
              state.back() = builder.address(state.back(), builder.getI8Type(), aheadStep);
            }
            return state;
          });
    };
    Values state(layout.tileRows, zeros(sumType, width));
    state.push_back(ahead);
    if (!lhsRun || kernel.ranges.provesNonNegative(*lhsRun - kernel.extent(KAxis)))
      return multiplyRun(depth.begin, depth.end, state);
    Value length = size(*lhsRun);
    Value first = builder.sub(depth.begin, builder.make<LLVM::URemOp>(depth.begin, length));
    return builder.loop(first, depth.end, length, state, [&](Value run, const Values &current) {
      return multiplyRun(builder.max(run, depth.begin),
                         builder.min(builder.add(run, length), depth.end), current);
    });
  }

  Value sumAddress(Value m, Value n) {
    return inScratch(scratch.sumsOffset, sumType, builder.sub(m, rows.begin), scratch.sumsStride,
                     builder.sub(n, columns.begin));
  }

  void addTile(const Values &tile, Value m, Value n) {
    Value corner = sumAddress(m, n);
    auto storeTile = [&](bool accumulate) {
      for (auto [i, sum] : llvm::enumerate(tile)) {
        Value address = builder.address(
            corner, sumType, builder.index(static_cast<int64_t>(i) * scratch.sumsStride));
        builder.store(accumulate
                          ? createCombine(builder, Combiner::Sum,
                                          builder.load(address, sumType, layout.tileColumns), sum)
                          : sum,
                      address);
      }
      return Values();
    };
    builder.branch(
        builder.less(builder.index(0), depth.begin), [&] { return storeTile(true); },
        [&] { return storeTile(false); });
  }

  Value transposedAddress(Value m, Value n) {
    return inScratch(scratch.transposedOffset, sumType, builder.sub(m, columns.begin),
                     scratch.transposedStride, builder.sub(n, rows.begin));
  }

  void transposeSums() {
    unsigned lanes = schedule.getLanes();
    builder.loop(rows.begin, rows.end, builder.index(lanes), [&](Value n) {
      builder.loop(columns.begin, columns.end, builder.index(lanes), [&](Value m) {
        Values square;
        for (unsigned i = 0; i < lanes; ++i)
          square.push_back(
              builder.load(sumAddress(builder.add(n, builder.index(i)), m), sumType, lanes));
        builder.transpose(square);
        for (unsigned i = 0; i < lanes; ++i)
          builder.store(square[i], transposedAddress(builder.add(m, builder.index(i)), n));
      });
    });
  }

  void emitEpilogue(const Scope &batch) {
    auto roots =
        llvm::map_to_vector(kernel.rowStores, [](const Store &store) { return store.value; });
    bool swapped = layout.rowAxis != MAxis;
    const Span &ms = swapped ? columns : rows;
    const Span &ns = swapped ? rows : columns;
    if (swapped)
      transposeSums();

    builder.loop(ms.begin, ms.end, builder.index(1), [&](Value m) {
      Scope row = batch.at(MAxis, m);
      row.compute(roots);
      row.forEachVector(
          {NAxis, schedule.getLanes(), swapped ? 1 : schedule.getTileVectors(), ns.begin, ns.end},
          [&](Scope &at) {
            Value n = at.position().emitFirst(Expr::variable(NAxis));
            at.define(*kernel.contraction,
                      builder.load(swapped ? transposedAddress(m, n) : sumAddress(m, n), sumType,
                                   at.position().laneCount()));
            at.store(kernel.rowStores, /*stream=*/false);
          });
    });
  }

  const KernelArguments &arguments;
  CodeBuilder &builder;
  const StagedKernel &kernel;
  CpuMatmulAttr schedule;
  TileLayout layout;
  TileScratch scratch;
  MicroKernelOps ops;
  Scope entry;
  unsigned group;
  NodeId lhs;
  NodeId rhs;
  Type operandType;
  Type sumType;
  /// Set if the first operand is read in place.
  std::optional<Expr> lhsRun;
  bool rhsInPlace;
  /// The block that the code being emitted works on.
  Span rows;
  Span columns;
  Span depth;
};

} // namespace

void emitTiles(const KernelArguments &arguments, CpuMatmulAttr schedule) {
  TileEmitter(arguments, schedule, microKernelOf(schedule)).run();
}

} // namespace fusec
