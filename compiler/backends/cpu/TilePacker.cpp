#include "compiler/backends/cpu/TilePacker.h"

#include "compiler/backends/cpu/DotProducts.h"
#include "dialects/expr/ExprDivision.h"

using namespace mlir;

namespace fusec {

TilePacker::TilePacker(const KernelArguments &arguments, CpuMatmulAttr schedule,
                       const MatmulBlock &block)
    : micro(microKernelOf(schedule)), layout(arguments.kernel, schedule),
      scratch(arguments.kernel, schedule),
      lhs(micro.operandIn(arguments.kernel, schedule.getSwapped() ? 1 : 0)),
      rhs(micro.operandIn(arguments.kernel, schedule.getSwapped() ? 0 : 1)),
      element(arguments.kernel.nodes[lhs].type), lhsRun(micro.runInPlace(arguments.kernel, lhs)),
      arguments(arguments), builder(arguments.builder), kernel(arguments.kernel), block(block) {
  const Node &node = kernel.nodes[rhs];
  bool widens = node.kind == Node::Kind::Convert ||
                (node.kind == Node::Kind::Compute && isa<arith::ExtFOp>(node.op));
  if (NodeId load = widens ? node.operands.front() : rhs; isPacked(kernel.nodes[load]))
    storedPanels = load;
}

/// Whether each panel lies in memory as the tiles read it, the last one whole.
bool TilePacker::isPacked(const Node &node) const {
  // What fills a partial step there meets zeros, which cancel any integer but not a NaN.
  if (node.kind != Node::Kind::Load || !node.predicate.empty() || !node.after.empty() ||
      (endsInPartialStep() && isa<FloatType>(node.type)))
    return false;
  Ranges padded = kernel.ranges;
  Expr offset = node.expr;
  // Splits an axis into whole runs, and gives the variables for a run and for the place in it.
  auto split = [&](MatmulAxis axis, int64_t length, int64_t multiple) {
    unsigned run = padded.addVariable(ceilDiv(kernel.extent(axis), multiple) * (multiple / length));
    unsigned place = padded.addVariable(length);
    offset = padded.simplify(
        offset.replaceVariable(axis, Expr::variable(run) * length + Expr::variable(place)));
    return std::pair(run, place);
  };
  int64_t group = micro.depthGroup;
  auto [step, inGroup] =
      group > 1 ? split(KAxis, group, micro.depthStep()) : std::pair<unsigned, unsigned>(KAxis, 0);
  if (offset.strideAlong(step) != Expr(layout.tileColumns * group) ||
      (group > 1 && offset.strideAlong(inGroup) != Expr(1)))
    return false;
  unsigned lane = split(layout.columnAxis, layout.tileColumns, layout.tileColumns).second;
  return offset.strideAlong(lane) == Expr(group) &&
         padded.provesWithin(offset, product(sizesOf(kernel.buffers[node.slot])));
}

bool TilePacker::endsInPartialStep() const {
  return !exactQuotient(kernel.extent(KAxis), micro.depthStep());
}

/// Whether the second operand has more loads that are contiguous along K than along N.
bool TilePacker::isContiguousInDepth() const {
  int votes = 0;
  for (const Node &node : kernel.nodes) {
    if (node.kind != Node::Kind::Load || !node.variesAlong(KAxis) ||
        !node.variesAlong(layout.columnAxis))
      continue;
    auto isUnit = [&](MatmulAxis axis) {
      return strideInLanes(node.expr, axis, micro.lanes, kernel.ranges) == Expr(1);
    };
    votes += (isUnit(KAxis) ? 1 : 0) - (isUnit(layout.columnAxis) ? 1 : 0);
  }
  return votes > 0;
}

Value TilePacker::zeros(unsigned lanes) const {
  return builder.constant(builder.getZeroAttr(element), lanes);
}

Value TilePacker::inBuffer(const Scope &scope, NodeId load) const {
  const Node &node = kernel.nodes[load];
  return builder.address(arguments.buffers[node.slot], node.type,
                         scope.position().emitFirst(node.expr));
}

Value TilePacker::inScratch(int64_t byteOffset, Value row, int64_t stride, Value column) const {
  Value base = builder.address(builder.scratch(), builder.getI8Type(), builder.index(byteOffset));
  return builder.address(base, element,
                         builder.add(builder.mul(row, builder.index(stride)), column));
}

Value TilePacker::inRows(Value m, Value k) const {
  return inScratch(scratch.lhsOffset, builder.sub(m, block.rows.begin), scratch.lhsStride,
                   builder.sub(k, block.depth.begin));
}

/// `k` starts a group, and `column` counts elements from the start of that group's line.
Value TilePacker::inPanel(Value k, Value column) const {
  return inScratch(scratch.panelOffset, builder.sub(k, block.depth.begin), layout.tileColumns,
                   column);
}

Value TilePacker::rowAt(const Scope &batch, Value m, Value k) const {
  return lhsRun ? inBuffer(batch.at(layout.rowAxis, m).at(KAxis, k), lhs) : inRows(m, k);
}

Values TilePacker::forEachRun(const Scope &batch, const std::optional<Expr> &length,
                              const Values &carried,
                              function_ref<Values(Span, const Values &)> body) const {
  const Span &depth = block.depth;
  if (!length || kernel.ranges.provesNonNegative(*length - kernel.extent(KAxis)))
    return body(depth, carried);
  Value step = batch.position().emitFirst(*length);
  Value first = builder.sub(depth.begin, builder.make<LLVM::URemOp>(depth.begin, step));
  return builder.loop(first, depth.end, step, carried, [&](Value run, const Values &current) {
    return body({builder.max(run, depth.begin), builder.min(builder.add(run, step), depth.end)},
                current);
  });
}

void TilePacker::packRows(const Scope &batch) {
  if (lhsRun)
    return;
  const Span &depth = block.depth;
  builder.loop(block.rows.begin, block.rows.end, builder.index(1), [&](Value m) {
    Scope row = batch.at(layout.rowAxis, m);
    if (!copyRuns(row, m)) {
      row.compute(lhs);
      row.forEachVector(
          {KAxis, micro.lanes, micro.wideTile.vectors, depth.begin, depth.end}, [&](Scope &at) {
            Value elements = at.vectorOf(lhs);
            builder.store(elements, inRows(m, at.position().emitFirst(Expr::variable(KAxis))));
          });
    }
    if (endsInPartialStep())
      builder.store(zeros(micro.depthStep()), inRows(m, depth.end));
    if (micro.form == MicroKernel::Form::Pairs)
      widenRow(m);
  });
}

/// Copies a row that lies in runs, which the micro-kernel cannot read where they are. The last
/// vector of each is stored whole, and the next run overwrites the excess.
bool TilePacker::copyRuns(const Scope &row, Value m) {
  std::optional<Expr> length = runLength(kernel, kernel.nodes[lhs]);
  if (!length)
    return false;
  // Only AVX-512 has masks for less than 32 bits.
  unsigned perWord = std::max(1U, 4 / byteWidthOf(element));
  bool hasWholeWords = exactQuotient(*length, perWord) &&
                       exactQuotient(kernel.extent(KAxis), perWord) && perWord > 1;
  Type unit = hasWholeWords ? builder.getI32Type() : element;
  unsigned perUnit = hasWholeWords ? perWord : 1;
  unsigned step = micro.lanes * perWord;
  if (!hasWholeWords && !arguments.target.features.has(Feature::Avx512bw))
    return false;
  bool hasWholeVectors = exactQuotient(kernel.extent(KAxis), step) &&
                         (exactQuotient(*length, step) || *length == max(kernel.extent(KAxis), 1));
  forEachRun(row, length, {}, [&](Span run, const Values &) {
    Value source = inBuffer(row.at(KAxis, run.begin), lhs);
    builder.loop(run.begin, run.end, builder.index(step), [&](Value k) {
      Value mask;
      if (!hasWholeVectors)
        mask = builder.lanesBelow(
            builder.make<LLVM::UDivOp>(builder.sub(run.end, k), builder.index(perUnit)),
            step / perUnit);
      Value address = builder.address(source, element, builder.sub(k, run.begin));
      builder.store(builder.load(address, unit, step / perUnit, mask), inRows(m, k));
    });
    return Values();
  });
  return true;
}

void TilePacker::widenRow(Value m) {
  const Node &contraction = kernel.nodes[*kernel.contraction];
  bool isUnsigned = kernel.nodes[contraction.operands[layout.rowAxis == MAxis ? 0 : 1]].zeroExtends;
  builder.loop(block.depth.begin, block.depth.end, builder.index(4 * micro.lanes), [&](Value k) {
    Value address = inRows(m, k);
    Value words = builder.load(address, builder.getI32Type(), micro.lanes);
    for (bool odd : {false, true})
      builder.store(
          bytesAsPairs(builder, words, odd, isUnsigned),
          builder.address(address, element, builder.index(scratch.planeBytes * (odd ? 2 : 1))));
  });
}

Value TilePacker::nextPanel(const Scope &batch, Value n) const {
  if (!storedPanels)
    return builder.scratch();
  const auto &[rows, columns, depth] = block;
  Value next = builder.add(n, builder.index(layout.tileColumns));
  Value staysInDepth = builder.less(next, columns.end);
  Value goesDeeper = builder.less(depth.end, batch.position().emitFirst(kernel.extent(KAxis)));
  Value column =
      builder.select(staysInDepth, next, builder.select(goesDeeper, columns.begin, next));
  Value k = builder.select(staysInDepth, depth.begin,
                           builder.select(goesDeeper, depth.end, builder.index(0)));
  return inBuffer(batch.at(layout.columnAxis, column).at(KAxis, k), *storedPanels);
}

/// The group of depth that starts at `k`, for each column of a panel.
Value TilePacker::lineOfGroups(const Scope &panel, Value k) {
  Values depths;
  for (unsigned i = 0; i < micro.depthGroup; ++i) {
    Value deeper = builder.add(k, builder.index(i));
    if (!endsInPartialStep()) {
      depths.push_back(panel.at(KAxis, deeper).vectorOf(rhs));
      continue;
    }
    Value exists = builder.less(deeper, block.depth.end);
    Value line = panel.at(KAxis, builder.select(exists, deeper, block.depth.begin)).vectorOf(rhs);
    depths.push_back(builder.select(exists, line, zeros(1)));
  }
  Value all = builder.concatenate(depths);
  if (depths.size() == 1)
    return all;
  SmallVector<int32_t> lanes;
  for (int32_t column = 0; column < layout.tileColumns; ++column)
    for (unsigned depth = 0; depth < depths.size(); ++depth)
      lanes.push_back(static_cast<int32_t>(depth * layout.tileColumns) + column);
  return builder.shuffle(all, all, lanes);
}

Value TilePacker::packPanel(const Scope &batch, Value n) {
  const Span &depth = block.depth;
  if (storedPanels == rhs)
    return inBuffer(batch.at(layout.columnAxis, n).at(KAxis, depth.begin), rhs);
  auto copyRows = [&](Value remaining) {
    Scope panel = batch.across(layout.columnAxis, n, layout.tileColumns, remaining);
    panel.compute(rhs);
    // A step is a power of two.
    Value end =
        builder.join<LLVM::AndOp>(builder.add(depth.end, builder.index(micro.depthStep() - 1)),
                                  builder.index(-micro.depthStep()));
    builder.loop(depth.begin, end, builder.index(micro.depthGroup), [&](Value k) {
      Value line = lineOfGroups(panel, k);
      builder.store(line, inPanel(k, builder.index(0)));
    });
    return Values();
  };
  if (isContiguousInDepth()) {
    packTransposed(batch, n);
  } else if (exactQuotient(kernel.extent(layout.columnAxis), layout.tileColumns)) {
    copyRows({});
  } else {
    Value remaining = builder.sub(block.columns.end, n);
    builder.branch(
        builder.less(remaining, builder.index(layout.tileColumns)),
        [&] { return copyRows(remaining); }, [&] { return copyRows({}); });
  }
  return inPanel(depth.begin, builder.index(0));
}

/// Transposes squares of words, so that each group of depth stays together.
void TilePacker::packTransposed(const Scope &batch, Value n) {
  unsigned lanes = micro.lanes;
  unsigned group = micro.depthGroup;
  Type word = group == 1 ? element : builder.getIntegerType(group * 8 * byteWidthOf(element));
  Value last = builder.sub(block.columns.end, builder.index(1));
  auto packSquare = [&](Scope &at, Value first) {
    Value inRange = endsInPartialStep() ? at.position().laneMask() : Value();
    Values square;
    for (unsigned j = 0; j < lanes; ++j) {
      Value column = builder.min(builder.add(builder.add(n, first), builder.index(j)), last);
      Value elements = at.at(layout.columnAxis, column).vectorOf(rhs);
      if (inRange)
        elements = builder.select(inRange, elements, zeros(1));
      if (group > 1)
        elements = builder.make<LLVM::BitcastOp>(CodeBuilder::typeWithLanes(word, lanes), elements);
      square.push_back(elements);
    }
    builder.transpose(square);
    Value k = at.position().emitFirst(Expr::variable(KAxis));
    Value place = builder.mul(first, builder.index(group));
    for (unsigned i = 0; i < lanes; ++i)
      builder.store(square[i], inPanel(builder.add(k, builder.index(i * group)), place));
  };
  builder.loop(builder.index(0), builder.index(layout.tileColumns), builder.index(lanes),
               [&](Value first) {
                 batch.forEachVector({KAxis, lanes * group, 1, block.depth.begin, block.depth.end},
                                     [&](Scope &at) { packSquare(at, first); });
               });
}

} // namespace fusec
