// A kernel's stages as Halide functions of a work-item and its group. Each stage's reductions are
// one function, and all stores wait for a last sweep.
#include "compiler/backends/halide/Point.h"
#include "compiler/backends/opencl/WorkGroups.h"
#include "dialects/fuse/GraphBuilder.h"
#include "dialects/fuse/SkipZeros.h"
#include "runtime/device/opencl/OpenCl.h"

namespace fusec::opencl {
namespace {

using halide::Function;
using halide::Op;
using halide::Point;
using halide::TermId;
using halide::Type;
using llvm::ArrayRef;
using Values = std::vector<TermId>;

/// A float sum adds at most this many terms in a row, at each of up to three levels.
constexpr int64_t kChunk = 64;
/// The items of a group are merged in two levels of this many.
constexpr int64_t kFanIn = 8;
static_assert(kFanIn * kFanIn == openClGroupSize);

class Describer {
public:
  Describer(const StagedKernel &kernel, OpenClScheduleAttr schedule)
      : kernel(kernel), sharesRow(schedule.getGroup() > 1), terms(pipeline, kernel.symbols()),
        arithmetic(terms, schedule.getContext(), {.fusedMultiplyAdd = true}),
        item(terms.coordinate(0)), group(terms.coordinate(1)),
        steps(ceilDiv(kernel.rowLength(), schedule.getGroup())) {
    pipeline.output = halide::Pipeline::Output::OpenCl;
    for (mlir::Value buffer : kernel.buffers)
      pipeline.bufferLengths.push_back(terms.index(product(sizesOf(buffer))));
    Exprs extents = kernel.extents(0, kernel.outerCount);
    TermId number = sharesRow ? widen(group) : itemNumber(widen(group));
    isRow = sharesRow ? terms.always() : isBelow(number, product(extents));
    row = terms.delinearize(sharesRow ? number : lastIfBeyond(number, product(extents)), extents);
  }

  halide::Pipeline run() && {
    bool sweeps = false;
    for (const Stage &stage : kernel.stages) {
      if (!stage.reductions.empty())
        reduce(stage.reductions);
      sweeps |= !stage.stores.empty();
    }
    pipeline.extents = {local(openClGroupSize),
                        terms.cast(Type::Local, terms.add({Op::Task, Type::Index})),
                        local(sweeps ? max(steps, 1) : 1)};

    TermId step = terms.coordinate(2);
    auto [point, isInRow] = pointAt(widen(step));
    for (const Stage &stage : kernel.stages)
      write(point, stage.stores, terms.both(isRow, isInRow));
    TermId isFirst = terms.compare(Op::Equal, step, local(0));
    write(point, kernel.rowStores,
          terms.both(isFirst, sharesRow ? terms.compare(Op::Equal, item, local(0)) : isRow));
    return std::move(pipeline);
  }

private:
  TermId local(const Expr &size) {
    std::optional<int64_t> known = size.asConstant();
    return known ? terms.constant(Type::Local, *known) : terms.cast(Type::Local, terms.index(size));
  }
  TermId widen(TermId coordinate) { return terms.cast(Type::Index, coordinate); }
  TermId multiplyAdd(TermId a, TermId b, TermId c) {
    return terms.apply(Op::Add, terms.apply(Op::Multiply, a, b), c);
  }
  TermId itemNumber(TermId groups) {
    return multiplyAdd(groups, terms.index(openClGroupSize), widen(item));
  }
  TermId isBelow(TermId number, const Expr &count) {
    return terms.compare(Op::Less, number, terms.index(count));
  }
  /// An item with nothing to do repeats the last point, so that its loads are valid.
  TermId lastIfBeyond(TermId number, const Expr &count) {
    return terms.apply(Op::Min, number, terms.index(max(count - 1, 0)));
  }

  /// The point that an item has at one of its steps along the row, and whether there is one.
  std::pair<Point, TermId> pointAt(TermId step) {
    Expr length = kernel.rowLength();
    TermId number = sharesRow ? itemNumber(step) : step;
    llvm::SmallVector<TermId> position = row;
    position.append(terms.delinearize(lastIfBeyond(number, length),
                                      kernel.extents(kernel.outerCount, kernel.axisCount)));
    Point point(kernel, terms, arithmetic, position);
    if (!kernel.ranges.provesNonNegative(length - 1))
      point.restrictRow(isBelow(terms.index(0), length));
    for (auto [id, value] : results)
      point.define(id, value);
    return {point, isBelow(number, length)};
  }

  void write(Point &point, ArrayRef<Store> stores, TermId condition) {
    for (const Store &store : stores) {
      // The offset may use an index that the value has checked.
      TermId value = point.valueOf(store.value);
      pipeline.writes.push_back({store.buffer, point.index(store.offset), value, condition});
    }
  }

  /// The steps at each level of a row's reductions, innermost first.
  Exprs countSteps(ArrayRef<NodeId> reductions) const {
    bool sumsFloats = llvm::any_of(reductions, [&](NodeId id) {
      return llvm::isa<mlir::FloatType>(kernel.nodes[id].type) &&
             kernel.nodes[id].combiner == Combiner::Sum;
    });
    // Halide's loops count in 32 bits.
    if (kernel.ranges.provesNonNegative((sumsFloats ? kChunk : INT32_MAX) - steps))
      return {steps};
    Expr outer = ceilDiv(steps, kChunk * kChunk);
    Expr middle = ceilDiv(steps, max(outer, 1) * kChunk);
    Expr inner = ceilDiv(steps, max(outer * middle, 1));
    return outer == 1 ? Exprs{inner, middle} : Exprs{inner, middle, outer};
  }

  void reduce(ArrayRef<NodeId> reductions) {
    TermId step = terms.add({Op::Step, Type::Local});
    Exprs counts = countSteps(reductions);
    for (auto [level, count] : llvm::enumerate(counts)) {
      // Below the top, a third coordinate numbers the chunks.
      bool isTop = level + 1 == counts.size();
      TermId chunk = isTop ? local(0) : terms.coordinate(2);
      Values updates =
          level == 0
              ? takeIn(reductions, multiplyAdd(widen(chunk), terms.index(count), widen(step)))
              : merge(reductions, {item, group, multiplyAdd(chunk, local(count), step)});
      addReduction(reductions,
                   isTop && !sharesRow ? Function::Place::Private : Function::Place::Inline,
                   isTop ? 2 : 3, count, updates);
    }
    if (sharesRow) {
      share(reductions);
      for (int level = 0; level < 2; ++level) {
        addReduction(reductions, Function::Place::Inline, 2, kFanIn,
                     merge(reductions, {multiplyAdd(item, local(kFanIn), step), group}));
        share(reductions);
      }
    }
    for (auto [id, value] :
         llvm::zip_equal(reductions, callLatest(reductions, {sharesRow ? local(0) : item, group})))
      results.emplace_back(id, value);
  }

  TermId accumulated(ArrayRef<NodeId> reductions, size_t part) {
    return terms.add({Op::Accumulated,
                      halide::typeFor(kernel.nodes[reductions[part]].type),
                      {},
                      static_cast<int64_t>(part)});
  }

  Values takeIn(ArrayRef<NodeId> reductions, TermId step) {
    auto [point, isInRow] = pointAt(step);
    Values updates;
    for (auto [part, id] : llvm::enumerate(reductions)) {
      const Node &node = kernel.nodes[id];
      TermId before = accumulated(reductions, part);
      TermId a = point.valueOf(node.operands.front());
      TermId b = point.valueOf(node.operands.back());
      TermId after = 0;
      if (node.kind == Node::Kind::Reduced)
        after = arithmetic.combine(node.combiner, node.type, before, a);
      else if (llvm::isa<mlir::FloatType>(node.type))
        after = terms.add({Op::FloatFma, terms.typeOf(a), {a, b, before}});
      else
        after = multiplyAdd(a, b, before);
      if (node.kind == Node::Kind::Contracted && skipsZeros(node.op)) {
        TermId zero = terms.constant(mlir::FloatAttr::get(node.type, 0.0));
        after = terms.select(terms.compare(Op::FloatEqual, a, zero), before, after);
      }
      updates.push_back(terms.select(isInRow, after, before));
    }
    return updates;
  }

  /// Joins the values of the latest function, at these coordinates, to what has been accumulated.
  Values merge(ArrayRef<NodeId> reductions, const Values &coordinates) {
    Values updates = callLatest(reductions, coordinates);
    for (auto [part, id] : llvm::enumerate(reductions))
      updates[part] = arithmetic.combine(kernel.nodes[id].combiner, kernel.nodes[id].type,
                                         accumulated(reductions, part), updates[part]);
    return updates;
  }

  Values callLatest(ArrayRef<NodeId> reductions, const Values &coordinates) {
    Values values;
    for (auto [part, id] : llvm::enumerate(reductions))
      values.push_back(
          terms.add({Op::Call, halide::typeFor(kernel.nodes[id].type), coordinates,
                     std::ssize(pipeline.functions) - 1, static_cast<unsigned>(part)}));
    return values;
  }

  void addReduction(ArrayRef<NodeId> reductions, Function::Place place, unsigned rank,
                    const Expr &count, const Values &updates) {
    Values identities;
    for (NodeId id : reductions)
      identities.push_back(
          terms.constant(identityOf(kernel.nodes[id].combiner, kernel.nodes[id].type)));
    pipeline.functions.push_back({place, rank, identities, local(count), updates});
  }

  /// Puts the latest function where all items of the group can read it.
  void share(ArrayRef<NodeId> reductions) {
    pipeline.functions.push_back(
        {Function::Place::Shared, 2, callLatest(reductions, {item, group})});
  }

  const StagedKernel &kernel;
  bool sharesRow;
  halide::Pipeline pipeline;
  halide::Terms terms;
  halide::Arithmetic arithmetic;
  TermId item;
  TermId group;
  /// The points of a row that each item takes.
  Expr steps;
  TermId isRow = 0;
  llvm::SmallVector<TermId> row;
  llvm::SmallVector<std::pair<NodeId, TermId>> results;
};

} // namespace

halide::Pipeline describeKernel(const StagedKernel &kernel, OpenClScheduleAttr schedule) {
  return Describer(kernel, schedule).run();
}

} // namespace fusec::opencl
