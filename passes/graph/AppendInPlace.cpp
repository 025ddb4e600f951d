// Stores each result that has `fuse.extends` in its argument, which becomes a buffer with room to
// spare. Only the new elements are then written.
//
//   Before:  func.func @f(%past: [h, p, 64], %new: [h, n, 64]) -> ([h, p + n, 64] {fuse.extends =
//   0})
//              %present = fuse.concat 1 %past, %new
//   After:   func.func @f(%buffer: [h, p + n + spare, 64], %new) -> (the same {fuse.into = 0})
//              %filled = fuse.scatter %buffer[(i), (p + j), (k)], %new
//              %present = fuse.view %filled (i, j, k) -> (i, j, k)
//
// `fuse.shape` and `fuse.strides` say what callers see of the buffer. The runtime provides it, with
// zeros after the argument's own elements.
//
// Runs before fuse-simplify, which composes the new views with the model's own.
#include "passes/graph/AppendInPlace.h"

#include "dialects/fuse/Extends.h"
#include "dialects/fuse/GraphBuilder.h"
#include "passes/common/GraphUtils.h"

#include <fmt/format.h>

#include <variant>

using namespace mlir;

namespace fusec {
namespace {

/// Skips the views that change nothing.
Value stripCopies(Value value, const Ranges &ranges) {
  while (auto view = value.getDefiningOp<ViewOp>()) {
    Ranges domain = ranges.over(sizesOf(view));
    if (view.getType() != view.getSource().getType() ||
        domain.simplify(view.getMap().getResults()) !=
            domain.simplify(identityIndex(view.getType().getRank())))
      break;
    value = view.getSource();
  }
  return value;
}

bool isZeroBits(Value value) {
  TypedAttr splat = splatValue(value);
  return splat && splat == Builder(value.getContext()).getZeroAttr(splat.getType());
}

/// How a result is made from its argument: by a concat, by a scatter, by both in that order, or by
/// neither.
struct Growth {
  Value present;
  ConcatOp concat;
  ScatterOp scatter;

  size_t axis() { return concat ? concat.getAxis() : 0; }
  bool padsWithZeros() { return llvm::all_of(concat.getInputs().drop_front(), isZeroBits); }
};

/// Or why the result cannot share the argument's memory.
std::variant<Growth, std::string> findGrowth(Value result, BlockArgument past,
                                             const Ranges &ranges) {
  if (sizesOf(past).empty())
    return "a scalar has no axis to grow along";
  if (elementTypeOf(result) != elementTypeOf(past))
    return "their element types differ";
  Growth growth{stripCopies(result, ranges)};
  Value base = growth.present;
  growth.scatter = base.getDefiningOp<ScatterOp>();
  if (growth.scatter)
    base = stripCopies(growth.scatter.getDest(), ranges);
  growth.concat = base.getDefiningOp<ConcatOp>();
  if (growth.concat)
    base = stripCopies(growth.concat.getInputs().front(), ranges);
  if (base != past) {
    Operation *other = base.getDefiningOp();
    return fmt::format("the output does not start with that input, but with {}",
                       other ? "the result of " + describe(other->getLoc()) : "another");
  }
  if (growth.concat && growth.scatter && !growth.padsWithZeros())
    return fmt::format("{} overwrites what {} has appended", describe(growth.scatter.getLoc()),
                       describe(growth.concat.getLoc()));
  return growth;
}

class Appender {
public:
  explicit Appender(func::FuncOp function)
      : function(function), body(function.front()), ranges(rangesAround(function)) {}

  LogicalResult run() {
    bool changed = false;
    for (OpOperand &result : body.getTerminator()->getOpOperands()) {
      unsigned number = result.getOperandNumber();
      std::optional<unsigned> argument = extendedArgument(function, number);
      // Saved IR has been here before.
      if (!argument || function.getResultAttr(number, kShapeAttr))
        continue;
      std::variant<Growth, std::string> growth =
          isStoredIn(*argument) || isFrozen(body.getArgument(*argument))
              ? "the input is frozen, or updated in place already"
              : findGrowth(result.get(), body.getArgument(*argument), ranges);
      if (const auto *cause = std::get_if<std::string>(&growth))
        return emitError(result.get().getLoc())
               << "cannot tie output '" << nameOf(function.getResultAttrDict(number), number)
               << "' to input '" << nameOf(function.getArgAttrDict(*argument), *argument)
               << "': " << *cause << "; leave this pair untied";
      rewrite(number, std::get<Growth>(growth));
      changed = true;
    }
    if (!changed)
      return success();
    function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                       body.getTerminator()->getOperandTypes()));
    eraseDeadOps(body);
    return success();
  }

private:
  static std::string nameOf(DictionaryAttr attributes, unsigned number) {
    auto name = attributes ? attributes.getAs<StringAttr>(kNameAttr) : nullptr;
    return name ? name.str() : std::to_string(number);
  }

  bool isStoredIn(unsigned argument) {
    return llvm::any_of(llvm::seq(function.getNumResults()), [&](unsigned result) {
      return tiedArgument(function, result) == argument;
    });
  }

  void rewrite(unsigned number, Growth growth) {
    BlockArgument argument = body.getArgument(*extendedArgument(function, number));
    Exprs pastSizes = sizesOf(argument);
    Exprs presentSizes = sizesOf(growth.present);
    Exprs index = identityIndex(pastSizes.size());
    Exprs room = presentSizes;
    size_t axis = growth.axis();
    // No stride depends on the first axis, so the code need not know the room along that.
    // Caches of one length share the symbol, so that their kernels are equal and share their code.
    if (axis != 0 && presentSizes != pastSizes)
      room[axis] = room[axis] + Expr::symbol("room after " + room[axis].str());

    GraphBuilder builder(argument.getLoc(), &body, body.begin());
    argument.setType(tensorType(room, elementTypeOf(argument)));
    if (Value past = builder.view(argument, pastSizes, index); past != argument)
      argument.replaceAllUsesExcept(past, past.getDefiningOp());

    Value filled = argument;
    if (Operation *last = growth.present.getDefiningOp()) {
      builder = GraphBuilder(last);
      if (growth.scatter)
        filled = overwrite(builder, argument, growth.scatter, axis);
      else if (!growth.padsWithZeros())
        filled = append(builder, argument, growth.concat, pastSizes[axis]);
      growth.present.replaceAllUsesWith(builder.view(filled, presentSizes, index));
    }
    body.getTerminator()->setOperand(number, filled);
    describeBuffer(argument.getArgNumber(), number, pastSizes, presentSizes, room);
  }

  static Value append(GraphBuilder &builder, Value buffer, ConcatOp concat, const Expr &start) {
    auto axis = static_cast<int64_t>(concat.getAxis());
    Value fresh = builder.concat(axis, concat.getInputs().drop_front());
    Exprs sizes = sizesOf(fresh);
    Exprs index = identityIndex(sizes.size());
    index[axis] = index[axis] + start;
    auto indices =
        llvm::map_to_vector(index, [&](const Expr &place) { return builder.iota(sizes, place); });
    return builder.scatter(buffer, indices, fresh, /*wrap=*/false);
  }

  Value overwrite(GraphBuilder &builder, Value buffer, ScatterOp scatter, size_t axis) const {
    SmallVector<Value> indices(scatter.getIndices());
    // An index is still checked against, and counts from, the end of the result.
    Expr length = sizesOf(scatter)[axis];
    if (length != sizesOf(buffer)[axis] && !indexWithin(indices[axis], length, ranges))
      indices[axis] =
          builder.gather(builder.iota(length, Expr::variable(0)), indices[axis], scatter.getWrap());
    return builder.scatter(buffer, indices, scatter.getUpdates(), scatter.getWrap(),
                           scatter.getCombiner());
  }

  void describeBuffer(unsigned argument, unsigned result, const Exprs &past, const Exprs &present,
                      const Exprs &room) {
    MLIRContext *context = function.getContext();
    Exprs strides;
    for (size_t axis = 0; axis < room.size(); ++axis)
      strides.push_back(product(ArrayRef(room).drop_front(axis + 1)));
    function.setArgAttr(argument, kShapeAttr, SizesAttr::get(context, past));
    function.setArgAttr(argument, kStridesAttr, SizesAttr::get(context, strides));
    function.setResultAttr(result, kShapeAttr, SizesAttr::get(context, present));
    function.setResultAttr(result, kStridesAttr, SizesAttr::get(context, strides));
    function.setResultAttr(result, kIntoAttr, Builder(context).getI64IntegerAttr(argument));
  }

  func::FuncOp function;
  Block &body;
  Ranges ranges;
};

struct AppendInPlacePass : PassWrapper<AppendInPlacePass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(AppendInPlacePass)

  StringRef getArgument() const override { return "fuse-append-in-place"; }
  StringRef getDescription() const override {
    return "Store each tied result in the argument that it extends";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<FuseDialect>();
  }

  void runOnOperation() override {
    if (!getOperation().isExternal() && failed(Appender(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace

std::unique_ptr<Pass> createAppendInPlacePass() { return std::make_unique<AppendInPlacePass>(); }

} // namespace fusec
