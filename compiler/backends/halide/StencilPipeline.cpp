// Each stage of a stencil becomes a function of the coordinates within one tile.
#include "compiler/backends/halide/StencilPipeline.h"

#include "compiler/backends/halide/Point.h"

namespace fusec::halide {
namespace {

unsigned levelOf(Features features) {
  if (features.has(Feature::Avx512f))
    return 4;
  if (features.has(Feature::Avx2))
    return 3;
  return features.has(Feature::Sse41) ? 2 : 1;
}

class StencilDescriber {
public:
  StencilDescriber(const Stencil &stencil, StencilAttr schedule, const Target &target)
      : stencil(stencil), tile(schedule.getTile().asArrayRef()), layout(stencil, schedule),
        terms(pipeline, stencil.symbols()),
        arithmetic(terms, schedule.getContext(), target.math()) {
    pipeline.cpuLevel = levelOf(target.features);
    pipeline.lanes = schedule.getLanes() * schedule.getUnroll();
    pipeline.scratchBytes = layout.scratchBytes;
    for (mlir::Value buffer : stencil.buffers)
      pipeline.bufferLengths.push_back(terms.index(product(sizesOf(buffer))));
    placeTile();
  }

  Pipeline run() && {
    for (size_t number = stencil.stages.size(); --number > 0;) {
      const StencilStage &stage = stencil.stages[number];
      pipeline.functions.push_back(
          {.place = Function::Place::Lines,
           .rank = static_cast<unsigned>(layout.tiledAxes.size()),
           .values = {pointOf(stage).valueOf(stage.body.rowStores.front().value)},
           .storage = layout.storage[number - 1]});
    }
    const StencilStage &last = stencil.stages.front();
    Point point = pointOf(last);
    unsigned buffer = stencil.buffers.size() - last.body.rowStores.size();
    for (const Store &store : last.body.rowStores)
      pipeline.writes.push_back({buffer++, point.index(store.offset), point.valueOf(store.value),
                                 isInTile, prefetchDistance(store.offset)});
    return std::move(pipeline);
  }

private:
  void placeTile() {
    position = terms.delinearize(terms.add({Op::Task, Type::Index}), layout.tileCounts);
    isInTile = terms.always();
    for (auto [number, axis] : llvm::enumerate(layout.tiledAxes)) {
      const Expr &extent = stencil.extents[axis];
      const Expr &count = layout.tileCounts[axis];
      auto boundary = [&](int64_t next) {
        Expr at = count == 1 ? extent * next : floorDiv((Expr::variable(0) + next) * extent, count);
        return terms.index(at, position[axis]);
      };
      TermId start = boundary(0);
      TermId length = terms.cast(Type::Local, terms.apply(Op::Subtract, boundary(1), start));
      // No tile is longer. Saying so lets Halide bound the scratch.
      length = terms.apply(Op::Min, length, terms.constantLike(length, tile[axis]));
      TermId coordinate = terms.coordinate(number);
      position[axis] = terms.apply(Op::Add, start, terms.cast(Type::Index, coordinate));
      // The last step of a line moves back into it, so a line has at least one step.
      int64_t least = number == 0 ? pipeline.lanes : 1;
      pipeline.extents.push_back(terms.apply(Op::Max, length, terms.constantLike(length, least)));
      if (number != 0)
        continue;
      lineStart = start;
      if (!stencil.stages.front().body.ranges.provesNonNegative(extent - least))
        isInTile = terms.compare(Op::Less, coordinate, length);
    }
  }

  /// To the line after next, which the processor would not fetch while other stages run. After a
  /// tile of one line comes the next tile.
  std::optional<TermId> prefetchDistance(const Expr &offset) {
    std::optional<Expr> stride = offset.strideAlong(layout.tiledAxes.back());
    if (!stride || stride->hasVariables() || *stride == 0)
      return std::nullopt;
    return terms.index(*stride * 2 * (layout.tiledAxes.size() == 1 ? tile.back() : 1));
  }

  Point pointOf(const StencilStage &stage) {
    Point point(stage.body, terms, arithmetic, position);
    point.setLanes(stencil.lastAxis(), lineStart, terms.coordinate(0));
    for (auto [id, node] : llvm::enumerate(stage.body.nodes)) {
      if (node.kind != Node::Kind::Load)
        continue;
      Term term{Op::Load, typeFor(node.type), {}, node.slot};
      if (auto read = stage.reads.find(id); read != stage.reads.end()) {
        term.op = Op::Call;
        term.value = std::ssize(stencil.stages) - 1 - read->second.stage;
        for (auto [number, axis] : llvm::enumerate(layout.tiledAxes))
          term.operands.push_back(
              terms.apply(Op::Add, terms.coordinate(number),
                          terms.constant(Type::Local, read->second.shift[axis])));
      } else {
        term.operands = {point.index(node.expr)};
        if (std::optional<TermId> distance = prefetchDistance(node.expr);
            distance && leads(stage, node))
          term.operands.push_back(*distance);
      }
      point.define(id, terms.add(std::move(term)));
    }
    return point;
  }

  /// Whether no other load of the stage is a little further along the same stream.
  bool leads(const StencilStage &stage, const Node &load) const {
    constexpr double kLines = 8;
    const Ranges &ranges = stage.body.ranges;
    double reach = kLines * ranges.typical(*load.expr.strideAlong(layout.tiledAxes.back()));
    return llvm::none_of(stage.body.nodes, [&](const Node &other) {
      if (other.kind != Node::Kind::Load || other.slot != load.slot)
        return false;
      Expr ahead = other.expr - load.expr;
      return !ahead.hasVariables() && ranges.typical(ahead) > 0 && ranges.typical(ahead) < reach;
    });
  }

  const Stencil &stencil;
  llvm::ArrayRef<int64_t> tile;
  StencilLayout layout;
  Pipeline pipeline;
  Terms terms;
  Arithmetic arithmetic;
  llvm::SmallVector<TermId> position;
  TermId lineStart = 0;
  TermId isInTile = 0;
};

} // namespace

Pipeline describeStencil(const Stencil &stencil, StencilAttr schedule, const Target &target) {
  return StencilDescriber(stencil, schedule, target).run();
}

} // namespace fusec::halide
