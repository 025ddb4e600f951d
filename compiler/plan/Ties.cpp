#include "compiler/plan/Ties.h"

#include "dialects/fuse/Extends.h"
#include "passes/common/GraphUtils.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {

std::vector<Tie> planTies(func::FuncOp function, SizeTable &sizes) {
  std::vector<Tie> ties;
  for (unsigned result = 0; result < function.getNumResults(); ++result) {
    std::optional<unsigned> argument = extendedArgument(function, result);
    if (!argument)
      continue;
    auto refuse = [&] {
      fail("result {} has fuse.extends beside a layout of its own; remove its fuse.shape", result);
    };
    Exprs room = sizesOf(function.getArgument(*argument));
    auto past = function.getArgAttrOfType<SizesAttr>(*argument, kShapeAttr);
    auto present = function.getResultAttrOfType<SizesAttr>(result, kShapeAttr);
    if (!past || !present || room.empty() || past.getSizes().size() != room.size() ||
        present.getSizes().size() != room.size() || tiedArgument(function, result) != argument)
      refuse();
    unsigned axis = room.size() - 1;
    while (axis > 0 && past.getSizes()[axis] == present.getSizes()[axis])
      --axis;

    Expr length = present.getSizes()[axis];
    // Any strides may come from the caller, but the executable runs only with those of a buffer.
    if (axis > 0) {
      Expr spare = room[axis] - length;
      if (!spare.asSymbol())
        refuse();
      using enum SizeOp::Kind;
      SizeId pitch = sizes.add(InputStride, *argument, axis - 1);
      SizeId capacity =
          sizes.add(FloorDiv, pitch, sizes.of(product(ArrayRef(room).drop_front(axis + 1))));
      sizes.define(*spare.asSymbol(),
                   sizes.add(Max, sizes.add(Add, capacity, sizes.of(-length)), sizes.of(0)));
    }
    ties.push_back({*argument, result, axis, sizes.of(room[axis])});
  }
  return ties;
}

bool onlyAppends(func::FuncOp function, const Tie &tie) {
  auto result = cast<OpResult>(function.front().getTerminator()->getOperand(tie.output));
  Operation *yield = result.getOwner()->getRegion(0).front().getTerminator();
  auto scatter = yield->getOperand(result.getResultNumber()).getDefiningOp<ScatterOp>();
  std::optional<Expr> place = scatter ? indexExprOf(scatter.getIndices()[tie.axis]) : std::nullopt;
  Expr start = function.getArgAttrOfType<SizesAttr>(tie.input, kShapeAttr).getSizes()[tie.axis];
  return place && rangesAround(function)
                      .over(sizesOf(scatter.getUpdates()))
                      .provesNonNegative(*place - start);
}

} // namespace fusec
