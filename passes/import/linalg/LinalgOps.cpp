// A structured op is read from its maps and its body alone, so a named op needs no case of its own.
#include "passes/import/linalg/Reduction.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

using namespace mlir;

namespace fusec::importing {
namespace {

Exprs findExtents(Importer &b, linalg::LinalgOp op) {
  SmallVector<std::optional<Expr>> found(op.getNumLoops());
  // Results first, whose sizes are spelled as later ops will spell theirs.
  for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
    for (auto [at, size] :
         llvm::zip(op.getMatchingIndexingMap(&operand).getResults(), b.shapeOf(operand.get()))) {
      auto loop = dyn_cast<AffineDimExpr>(at);
      if (!loop)
        continue;
      std::optional<Expr> &extent = found[loop.getPosition()];
      b.equate(extent.value_or(size), size);
      if (!extent || size.asConstant())
        extent = size;
    }
  }
  return llvm::map_to_vector<4>(found, [](const std::optional<Expr> &extent) {
    if (!extent)
      fail("a loop has the size of no operand's axis");
    return *extent;
  });
}

class StructuredOp {
public:
  StructuredOp(Importer &b, linalg::LinalgOp op) : b(b), op(op), loops(b, findExtents(b, op)) {}

  void import() {
    Block &body = *op.getBlock();
    LoopSet reduced = findReducedLoops();
    for (auto [operand, argument] :
         llvm::zip(op.getOpOperandsMatchingBBargs(), body.getArguments()))
      if (!argument.use_empty())
        loops.define(argument, read(*operand));

    SmallVector<Element> results;
    if (reduced == 0) {
      for (Value yielded : loops.translate(body))
        results.push_back(loops[yielded]);
    } else {
      auto initial = llvm::map_to_vector(op.getDpsInitsMutable(),
                                         [&](OpOperand &operand) { return read(operand); });
      Reduction reduction(loops, body, reduced, initial);
      for (auto [number, result] : llvm::enumerate(op->getResults()))
        results.push_back(result.use_empty() ? initial[number] : reduce(reduction, number));
    }
    // All or none, since the host's op stays if one fails.
    SmallVector<Value> tensors;
    for (auto [result, operand] : llvm::zip_equal(results, op.getDpsInitsMutable()))
      tensors.push_back(
          b.fit(loops.toTensor(loops.afterAssertions(result, reduced), indexOf(operand)),
                b.shapeOf(operand.get())));
    for (auto [result, tensor] : llvm::zip_equal(op->getResults(), tensors))
      b.define(result, tensor);
  }

private:
  Exprs indexOf(OpOperand &operand) {
    return loops.apply(op.getMatchingIndexingMap(&operand), identityIndex(loops.extents.size()));
  }

  Element read(OpOperand &operand) {
    if (!isa<ShapedType>(operand.get().getType()))
      return b.scalarOf(operand.get());
    return loops.read(b.tensorOf(operand.get()), indexOf(operand));
  }

  /// The loops of more than one step that no result has an axis for.
  LoopSet findReducedLoops() {
    LoopSet stepping = Loops::loopsOf(loops.ranges().simplify(identityIndex(loops.extents.size())));
    std::optional<LoopSet> reduced;
    for (OpOperand &operand : op.getDpsInitsMutable()) {
      Exprs index = indexOf(operand);
      LoopSet kept = 0;
      for (auto [at, size] : llvm::zip_equal(index, b.shapeOf(operand.get()))) {
        if (at.asVariable() ? (kept & Loops::loopsOf(at)) != 0 : at != 0 || size != 1)
          fail("it writes only part of a result, at {}; index a result by distinct loops, or by 0 "
               "on an axis of size 1",
               toString(index));
        kept |= Loops::loopsOf(at);
      }
      if (std::exchange(reduced, stepping & ~kept).value_or(stepping & ~kept) != *reduced)
        fail("its results reduce different loops; give each an op of its own");
    }
    return reduced.value_or(0);
  }

  Element reduce(Reduction &reduction, unsigned number) {
    // The composite's layouts and transformed weights would only be in the way of a host.
    if (auto factors = b.isWholeModel ? reduction.factors(number) : std::nullopt) {
      OpOperand *first = operandOf(factors->first);
      OpOperand *second = operandOf(factors->second);
      if (first && second && isa<FloatType>(factors->first.getType()))
        for (auto [image, filter] : {std::pair(first, second), std::pair(second, first)})
          if (std::optional<Element> sums =
                  convolve(loops, allReducedLoops(), b.tensorOf(image->get()), indexOf(*image),
                           b.tensorOf(filter->get()), indexOf(*filter)))
            return reduction.withInitial(number, Combiner::Sum, *sums);
    }
    return reduction.result(number);
  }

  /// Those of one step too, such as the taps of a 1 x 1 window.
  LoopSet allReducedLoops() {
    return llvm::maskTrailingOnes<LoopSet>(loops.extents.size()) &
           ~Loops::loopsOf(indexOf(op.getDpsInitsMutable()[0]));
  }

  OpOperand *operandOf(Value scalar) {
    auto argument = dyn_cast<BlockArgument>(scalar);
    return argument && argument.getOwner() == op.getBlock() ? op.getMatchingOpOperand(argument)
                                                            : nullptr;
  }

  Importer &b;
  linalg::LinalgOp op;
  Loops loops;
};

Value importSoftmax(Importer &b, linalg::SoftmaxOp op) {
  Value input = b.fit(b.tensorOf(op.getInput()), b.shapeOf(op.getOutput()));
  if (!isa<FloatType>(elementTypeOf(input)) ||
      elementTypeOf(input) != elementTypeOf(op.getOutput()))
    fail("it needs one float type for its input and its result");
  auto axis = static_cast<int64_t>(op.getDimension());
  return b.composite("softmax", input, input.getType(), {{"axes", b.getDenseI64ArrayAttr(axis)}});
}

/// Where the packed tensor has an axis of the plain one.
template <typename Op>
size_t outerAxis(Op op, int64_t axis) {
  ArrayRef<int64_t> order = op.getOuterDimsPerm();
  return order.empty() ? axis : llvm::find(order, axis) - order.begin();
}

Value importPack(Importer &b, linalg::PackOp op) {
  Value source = b.tensorOf(op.getSource());
  Exprs sizes = b.shapeOf(op.getDest());
  size_t rank = sizesOf(source).size();
  Exprs padded;
  Exprs map;
  for (size_t axis = 0; axis < rank; ++axis) {
    size_t outer = outerAxis(op, static_cast<int64_t>(axis));
    padded.push_back(sizes[outer]);
    map.push_back(Expr::variable(outer));
  }
  for (auto [tile, axis] : llvm::enumerate(op.getInnerDimsPos())) {
    padded[axis] = padded[axis] * sizes[rank + tile];
    map[axis] = map[axis] * sizes[rank + tile] + Expr::variable(rank + tile);
  }
  if (Value fill = op.getPaddingValue())
    source = overlay(b, b.view(b.tensorOf(fill), padded, {}), source, Exprs(rank));
  return b.view(b.fit(source, padded), sizes, map);
}

Value importUnpack(Importer &b, linalg::UnPackOp op) {
  Value source = b.tensorOf(op.getSource());
  Exprs sizes = b.shapeOf(op.getDest());
  Exprs map = sizesOf(source);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    map[outerAxis(op, static_cast<int64_t>(axis))] = Expr::variable(axis);
  for (auto [tile, axis] : llvm::enumerate(op.getInnerDimsPos())) {
    Expr length = map[sizes.size() + tile];
    map[outerAxis(op, axis)] = floorDiv(Expr::variable(axis), length);
    map[sizes.size() + tile] = mod(Expr::variable(axis), length);
  }
  return b.view(source, sizes, map);
}

} // namespace

bool importLinalgOp(Importer &b, Operation *op) {
  if (!isa<linalg::LinalgOp, linalg::SoftmaxOp, linalg::PackOp, linalg::UnPackOp>(op))
    return false;
  if (op->getNumResults() == 0 ||
      llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
    fail("it works on buffers; fuse before bufferization");
  if (auto softmax = dyn_cast<linalg::SoftmaxOp>(op))
    b.define(op->getResult(0), importSoftmax(b, softmax));
  else if (auto pack = dyn_cast<linalg::PackOp>(op))
    b.define(op->getResult(0), importPack(b, pack));
  else if (auto unpack = dyn_cast<linalg::UnPackOp>(op))
    b.define(op->getResult(0), importUnpack(b, unpack));
  else
    StructuredOp(b, cast<linalg::LinalgOp>(op)).import();
  return true;
}

} // namespace fusec::importing
