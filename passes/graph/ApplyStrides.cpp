// Turns the strides of the signature into views, so that every buffer is row-major from here on.
//
//   Before:  func.func @f(%x: tensor<2x3xf32> {fuse.strides = #fuse.sizes<1, 2>})
//   After:   func.func @f(%m: tensor<6xf32> {fuse.strides = ..., fuse.shape = #fuse.sizes<2, 3>})
//              %x = fuse.view %m (i, j) -> (i + j * 2)
//
// Runs before fuse-simplify, which composes these views with the model's own.
#include "dialects/fuse/GraphBuilder.h"
#include "passes/common/Passes.h"

using namespace mlir;

namespace fusec {
namespace {

/// The strides of an argument or a result, unless they are a view already.
SizesAttr pendingStrides(DictionaryAttr attributes) {
  return attributes && !attributes.contains(kShapeAttr) ? attributes.getAs<SizesAttr>(kStridesAttr)
                                                        : nullptr;
}

/// The axes from the slowest in memory to the fastest, if the strides leave no gap and no overlap.
std::optional<SmallVector<int64_t>> memoryOrder(ArrayRef<Expr> sizes, ArrayRef<Expr> strides) {
  SmallVector<int64_t> open(llvm::reverse(llvm::seq<int64_t>(std::ssize(sizes))));
  SmallVector<int64_t> order;
  Expr covered = 1;
  while (!open.empty()) {
    auto *next = llvm::find_if(open, [&](int64_t axis) {
      return sizes[axis] == 1 || strides[axis] == covered || product(sizes) == 0;
    });
    if (next == open.end())
      return std::nullopt;
    order.insert(order.begin(), *next);
    covered = covered * sizes[*next];
    open.erase(next);
  }
  return order;
}

LogicalResult flattenArgument(func::FuncOp function, BlockArgument argument,
                              ArrayRef<Expr> strides) {
  Ranges ranges = rangesAround(function);
  Exprs sizes = sizesOf(argument);
  // Dense strides are products of sizes, and a size is not negative even where that has no proof.
  if (!memoryOrder(sizes, strides) &&
      !llvm::all_of(strides, [&](const Expr &stride) { return ranges.provesNonNegative(stride); }))
    return emitError(argument.getLoc(),
                     "strides must not be negative; flip the axis with a fuse.view");
  Expr offset;
  Expr span = 1;
  for (auto [axis, size, stride] : llvm::enumerate(sizes, strides)) {
    offset = offset + Expr::variable(axis) * stride;
    span = span + (size - 1) * stride;
  }
  if (span != product(sizes))
    span = span * min(product(sizes), 1);
  if (span.overflowed() || offset.overflowed())
    return emitError(argument.getLoc(), "these strides do not fit in 64 bits");

  auto builder = GraphBuilder(argument.getLoc(), &function.front(), function.front().begin());
  Type logical = argument.getType();
  argument.setType(tensorType(span, elementTypeOf(argument)));
  auto view = ViewOp::create(builder, logical, argument,
                             IndexMapAttr::get(function.getContext(), sizes.size(), offset));
  argument.replaceAllUsesExcept(view, view);
  function.setArgAttr(argument.getArgNumber(), kShapeAttr,
                      SizesAttr::get(function.getContext(), sizes));
  return success();
}

LogicalResult permuteResult(func::FuncOp function, OpOperand &result, ArrayRef<Expr> strides) {
  Exprs sizes = sizesOf(result.get());
  std::optional<SmallVector<int64_t>> order = memoryOrder(sizes, strides);
  if (!order)
    return function.emitError("the strides of result ")
           << result.getOperandNumber() << " must be those of sizes " << toString(sizes)
           << " stored densely in some order, got " << toString(strides);
  result.set(GraphBuilder(result.getOwner()).transpose(result.get(), *order));
  function.setResultAttr(result.getOperandNumber(), kShapeAttr,
                         SizesAttr::get(function.getContext(), sizes));
  return success();
}

/// Row-major strides say nothing, and an argument without a view can be updated in place.
void dropPlainStrides(func::FuncOp function) {
  auto isPlain = [](Type type, DictionaryAttr attributes) {
    SizesAttr strides = pendingStrides(attributes);
    Exprs sizes = strides ? sizesOf(type) : Exprs();
    return strides && llvm::all_of(llvm::seq(sizes.size()), [&](size_t axis) {
             return sizes[axis] == 1 ||
                    strides.getSizes()[axis] == product(ArrayRef(sizes).drop_front(axis + 1));
           });
  };
  StringAttr name = StringAttr::get(function.getContext(), kStridesAttr);
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isPlain(type, function.getArgAttrDict(index)))
      function.removeArgAttr(index, name);
  for (auto [index, type] : llvm::enumerate(function.getResultTypes()))
    if (isPlain(type, function.getResultAttrDict(index)))
      function.removeResultAttr(index, name);
}

/// A result that is stored in an argument takes that argument's layout.
LogicalResult copyTiedStrides(func::FuncOp function) {
  for (auto [index, type] : llvm::enumerate(function.getResultTypes())) {
    std::optional<unsigned> argument = tiedArgument(function, index);
    if (!argument || function.getArgAttr(*argument, kShapeAttr))
      continue;
    if (type != function.getArgumentTypes()[*argument])
      return function.emitError("result ") << index << " must have the type of argument "
                                           << *argument << ", which it is stored in";
    if (Attribute strides = function.getArgAttr(*argument, kStridesAttr))
      function.setResultAttr(index, kStridesAttr, strides);
    else
      function.removeResultAttr(index, StringAttr::get(function.getContext(), kStridesAttr));
  }
  return success();
}

struct ApplyStridesPass : PassWrapper<ApplyStridesPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ApplyStridesPass)

  StringRef getArgument() const override { return "fuse-apply-strides"; }
  StringRef getDescription() const override { return "Turn the signature's strides into views"; }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    Operation *terminator = function.front().getTerminator();
    if (failed(copyTiedStrides(function)))
      return signalPassFailure();
    dropPlainStrides(function);
    for (BlockArgument argument : function.getArguments())
      if (SizesAttr strides = pendingStrides(function.getArgAttrDict(argument.getArgNumber())))
        if (failed(flattenArgument(function, argument, strides.getSizes())))
          return signalPassFailure();
    for (OpOperand &result : terminator->getOpOperands())
      if (SizesAttr strides = pendingStrides(function.getResultAttrDict(result.getOperandNumber())))
        if (failed(permuteResult(function, result, strides.getSizes())))
          return signalPassFailure();
    function.setType(FunctionType::get(&getContext(), function.front().getArgumentTypes(),
                                       terminator->getOperandTypes()));
  }
};

} // namespace

std::unique_ptr<Pass> createApplyStridesPass() { return std::make_unique<ApplyStridesPass>(); }

} // namespace fusec
