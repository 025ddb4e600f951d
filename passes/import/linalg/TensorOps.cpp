// The ops of the tensor dialect, as views, concats, gathers and scatters.
#include "passes/import/linalg/Loops.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;

namespace fusec::importing {
namespace {

using Values = SmallVector<Value>;

/// Adds the pieces of `[start, start + size)` along an axis. A concat is taken apart, or each
/// insertion into it would double the number of places at which the earlier ones are read.
void addPieces(Importer &b, Values &pieces, Value tensor, int64_t axis, const Expr &start,
               const Expr &size) {
  const Ranges &ranges = b.ranges();
  if (size == 0)
    return;
  if (auto concat = tensor.getDefiningOp<ConcatOp>();
      concat && std::cmp_equal(concat.getAxis(), axis)) {
    Values found;
    Expr covered = 0;
    Expr begin = 0;
    for (Value part : concat.getInputs()) {
      Expr end = begin + sizesOf(part)[axis];
      Expr from = ranges.simplify(max(begin, start));
      Expr length = ranges.simplify(min(end, start + size)) - from;
      if (!ranges.provesNonNegative(-length)) {
        found.push_back(b.slice(part, axis, from - begin, length));
        covered = covered + (ranges.provesNonNegative(length) ? length : Expr::variable(0));
      }
      begin = end;
    }
    if (covered == size)
      return pieces.append(found);
  }
  pieces.push_back(b.slice(tensor, axis, start, size));
}

Value overlayFrom(Importer &b, Value dest, Value source, ArrayRef<Expr> offsets, int64_t axis) {
  if (axis == std::ssize(offsets))
    return source;
  const Expr &offset = offsets[axis];
  Expr size = sizesOf(source)[axis];
  Expr rest = b.ranges().simplify(sizesOf(dest)[axis] - offset - size);
  if (offset.asConstant().value_or(0) < 0 || rest.asConstant().value_or(0) < 0)
    fail("it puts {} elements at offset {} of an axis of {}; slice them first", size.str(),
         offset.str(), sizesOf(dest)[axis].str());
  Values pieces;
  addPieces(b, pieces, dest, axis, 0, offset);
  Value band = b.slice(dest, axis, offset, size);
  pieces.push_back(overlayFrom(b, band, source, offsets, axis + 1));
  addPieces(b, pieces, dest, axis, offset + size, rest);
  return b.concat(axis, pieces);
}

class TensorOps {
public:
  explicit TensorOps(Importer &b) : b(b) {}

  Value import(tensor::EmptyOp op) {
    return b.constant(b.getZeroAttr(b.graphElement(elementTypeOf(op))),
                      sizesFrom(op.getMixedSizes()));
  }

  Value import(tensor::SplatOp op) {
    return b.view(b.tensorOf(op.getInput()), declaredSizes(op, op.getDynamicSizes()), {});
  }

  Value import(tensor::GenerateOp op) {
    return generate(op.getBody(), declaredSizes(op, op.getDynamicExtents()));
  }

  Value import(tensor::FromElementsOp op) {
    Exprs sizes(op.getType().getShape());
    if (op.getElements().empty())
      return b.constant(b.getZeroAttr(b.graphElement(elementTypeOf(op))), sizes);
    Values parts = llvm::map_to_vector(
        op.getElements(), [&](Value element) { return b.view(b.tensorOf(element), {1}, {}); });
    return b.reshape(b.concat(0, parts), sizes);
  }

  Value import(tensor::CastOp op) { return b.tensorOf(op.getSource()); }

  Value import(tensor::CollapseShapeOp op) {
    Value source = b.tensorOf(op.getSrc());
    Exprs from = sizesOf(source);
    Exprs sizes;
    Exprs map(from.size());
    for (auto [axis, group] : llvm::enumerate(op.getReassociationIndices())) {
      auto parts = ArrayRef(from).slice(group.front(), group.size());
      sizes.push_back(product(parts));
      llvm::copy(delinearize(Expr::variable(axis), parts), map.begin() + group.front());
    }
    return b.view(source, sizes, b.ranges().over(sizes).simplify(map));
  }

  Value import(tensor::ExpandShapeOp op) {
    Value source = b.tensorOf(op.getSrc());
    Exprs sizes = sizesFrom(op.getMixedOutputShape());
    Exprs index = identityIndex(sizes.size());
    Exprs map;
    for (auto [size, group] : llvm::zip(sizesOf(source), op.getReassociationIndices())) {
      auto parts = ArrayRef(sizes).slice(group.front(), group.size());
      b.equate(size, product(parts));
      map.push_back(linearize(ArrayRef(index).slice(group.front(), group.size()), parts));
    }
    return b.view(source, sizes, b.ranges().over(sizes).simplify(map));
  }

  Value import(tensor::ReshapeOp op) {
    auto type = dyn_cast<RankedTensorType>(op.getType());
    if (!type)
      fail("its result has no rank; give the shape operand a constant length");
    Value source = b.tensorOf(op.getSource());
    Value shape = b.tensorOf(op.getShape());
    Exprs sizes;
    for (auto [axis, declared] : llvm::enumerate(type.getShape())) {
      std::optional<Expr> size =
          ShapedType::isStatic(declared)
              ? declared
              : Loops(b, {}).read(shape, Expr(static_cast<int64_t>(axis))).known.expr;
      if (!size)
        fail("its shape depends on the values of an input; compute it from tensor.dim and "
             "constants");
      sizes.push_back(*size);
    }
    b.equate(product(sizesOf(source)), product(sizes));
    return b.reshape(source, sizes);
  }

  Value import(tensor::ConcatOp op) {
    auto axis = static_cast<int64_t>(op.getDim());
    Values parts;
    for (Value input : op.getInputs()) {
      Exprs sizes = b.shapeOf(op.getInputs().front());
      sizes[axis] = b.shapeOf(input)[axis];
      parts.push_back(b.fit(b.tensorOf(input), sizes));
    }
    return b.concat(axis, parts);
  }

  Value import(tensor::PadOp op) {
    Value source = b.tensorOf(op.getSource());
    Exprs low = sizesFrom(op.getMixedLowPad());
    Exprs high = sizesFrom(op.getMixedHighPad());
    Exprs sizes = sizesOf(source);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      // torch-mlir crops with negative amounts.
      Expr front = std::max<int64_t>(-low[axis].asConstant().value_or(0), 0);
      Expr back = std::max<int64_t>(-high[axis].asConstant().value_or(0), 0);
      if (front + back != 0)
        source = b.slice(source, static_cast<int64_t>(axis), front, sizes[axis] - front - back);
      sizes[axis] = sizes[axis] + low[axis] + high[axis];
      low[axis] = low[axis] + front;
    }
    return overlay(b, generate(op.getRegion(), sizes), source, low);
  }

  Value import(tensor::ExtractSliceOp op) {
    Value source = b.tensorOf(op.getSource());
    Loops loops(b, sizesFrom(op.getMixedSizes()));
    SmallVector<Element> at = indicesOf(op, loops);
    Exprs map;
    for (const Element &position : at)
      if (position.known.expr)
        map.push_back(*position.known.expr);
    Exprs kept = keptAxes(op.getDroppedDims());
    return loops.toTensor(
        map.size() == at.size() ? loops.read(source, map) : loops.gather(source, at), kept);
  }

  Value import(tensor::InsertSliceOp op) {
    if (!b.isWholeModel)
      leaveUpdatesInLoops(op.getDest());
    Value dest = b.tensorOf(op.getDest());
    Loops loops(b, sizesFrom(op.getMixedSizes()));
    Exprs kept = keptAxes(op.getDroppedDims());
    Value source = b.fit(b.tensorOf(op.getSource()), loops.extentsOf(Loops::loopsOf(kept)));
    source = b.view(source, loops.extents, kept);
    SmallVector<Element> at = indicesOf(op, loops);
    Exprs offsets;
    for (auto [axis, position] : llvm::enumerate(at))
      if (const std::optional<Expr> &expr = position.known.expr;
          expr && (loops.extents[axis] == 1 || expr->strideAlong(axis) == Expr(1)))
        offsets.push_back(expr->replaceVariable(axis, 0));
    if (offsets.size() == at.size())
      return overlay(b, dest, source, offsets);
    Values indices =
        llvm::map_to_vector(at, [&](const Element &position) { return loops.toTensor(position); });
    return b.scatter(dest, indices, source, /*wrap=*/false);
  }

  Value import(tensor::InsertOp op) {
    if (!b.isWholeModel)
      fail("the host writes one element in place, where a kernel would copy all");
    if (op.getIndices().empty())
      return b.tensorOf(op.getScalar());
    Value dest = b.tensorOf(op.getDest());
    Values indices = llvm::map_to_vector(op.getIndices(), [&](Value at) { return b.tensorOf(at); });
    return b.scatter(dest, indices, b.tensorOf(op.getScalar()), /*wrap=*/false);
  }

  /// `result[n, indices[n, w], c] = updates[n, w, c]`. Upstream's lowering makes loops of it.
  Value importTosaScatter(Operation *op) {
    Exprs sizes = b.shapeOf(op->getOperand(0));
    sizes[1] = b.shapeOf(op->getOperand(2))[1];
    Value rows = b.convert(b.fit(b.tensorOf(op->getOperand(1)), ArrayRef(sizes).drop_back()),
                           b.getI64Type());
    Values indices = {b.iota(sizes, Expr::variable(0)), b.view(rows, sizes, identityIndex(2)),
                      b.iota(sizes, Expr::variable(2))};
    Value updates = b.fit(b.tensorOf(op->getOperand(2)), sizes);
    return b.scatter(b.tensorOf(op->getOperand(0)), indices, updates, /*wrap=*/false);
  }

private:
  Exprs sizesFrom(ArrayRef<OpFoldResult> given) {
    return llvm::map_to_vector<4>(given, [&](OpFoldResult size) { return b.sizeOf(size); });
  }

  Exprs declaredSizes(Value result, ValueRange dynamic) {
    return sizesFrom(getMixedValues(cast<ShapedType>(result.getType()).getShape(), dynamic, b));
  }

  Value generate(Region &body, ArrayRef<Expr> sizes) {
    Loops loops(b, sizes);
    for (BlockArgument argument : body.getArguments())
      loops.define(argument, loops.index(Expr::variable(argument.getArgNumber())));
    return loops.toTensor(loops[loops.translate(body.front()).front()]);
  }

  static Exprs keptAxes(const llvm::SmallBitVector &dropped) {
    Exprs kept;
    for (unsigned axis = 0; axis < dropped.size(); ++axis)
      if (!dropped[axis])
        kept.push_back(Expr::variable(axis));
    return kept;
  }

  /// For each element of a slice, its index in the whole.
  SmallVector<Element> indicesOf(OffsetSizeAndStrideOpInterface op, Loops &loops) {
    SmallVector<Element> indices;
    for (auto [axis, offset, stride] :
         llvm::enumerate(op.getMixedOffsets(), op.getMixedStrides())) {
      // A stride may be negative, which no symbol is.
      Element step =
          isa<Value>(stride) ? loops[cast<Value>(stride)] : loops.index(b.sizeOf(stride));
      std::optional<Expr> start = b.trySize(offset);
      if (start && step.known.expr) {
        indices.push_back(loops.index(*start + *step.known.expr * Expr::variable(axis)));
        continue;
      }
      Element distance = loops.combine(Combiner::Product, step, loops.index(Expr::variable(axis)));
      indices.push_back(loops.combine(
          Combiner::Sum, start ? loops.index(*start) : loops[cast<Value>(offset)], distance));
    }
    return indices;
  }

  static void leaveUpdatesInLoops(Value dest) {
    while (auto earlier = dest.getDefiningOp<tensor::InsertSliceOp>())
      dest = earlier.getDest();
    if (isa<BlockArgument>(dest) && !isa<func::FuncOp>(dest.getParentRegion()->getParentOp()))
      fail("the host updates a loop's tensor in place, where a kernel would copy all of it");
  }

  Importer &b;
};

} // namespace

Value overlay(Importer &b, Value dest, Value source, ArrayRef<Expr> offsets) {
  return overlayFrom(b, dest, source, offsets, 0);
}

bool importTensorOp(Importer &b, Operation *op) {
  TensorOps ops(b);
  Value result =
      llvm::TypeSwitch<Operation *, Value>(op)
          .Case<tensor::EmptyOp, tensor::SplatOp, tensor::GenerateOp, tensor::FromElementsOp,
                tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp, tensor::ReshapeOp,
                tensor::ConcatOp, tensor::PadOp, tensor::ExtractSliceOp, tensor::InsertSliceOp,
                tensor::InsertOp>([&](auto typed) { return ops.import(typed); })
          .Default(Value());
  if (op->getName().getStringRef() == "tosa.scatter")
    result = ops.importTosaScatter(op);
  if (result)
    b.define(op->getResult(0), result);
  return result != nullptr;
}

} // namespace fusec::importing
