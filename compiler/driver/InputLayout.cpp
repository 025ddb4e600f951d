#include "compiler/driver/InputLayout.h"

#include "dialects/fuse/Extends.h"
#include "passes/common/GraphUtils.h"
#include "passes/stages/Unroll.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {
namespace {

Exprs stridesLike(const Tensor &input, const Exprs &sizes, unsigned argument) {
  // The stride of an axis of one element says nothing, so such axes go outermost.
  auto order = llvm::to_vector(llvm::seq(sizes.size()));
  auto key = [&](size_t axis) {
    return std::tuple(input.sizes[axis] == 1, input.strides[axis], ~axis);
  };
  llvm::sort(order, [&](size_t a, size_t b) { return key(a) < key(b); });

  Exprs strides(sizes.size());
  Expr covered = 1;
  int64_t coveredNow = 1;
  for (size_t axis : order) {
    bool matters = input.sizes[axis] != 1;
    if (matters && input.strides[axis] == 0)
      continue;
    bool follows = !matters || input.strides[axis] == coveredNow;
    strides[axis] =
        follows ? covered : Expr::symbol(fmt::format("stride {} of input {}", axis, argument));
    covered = strides[axis] * sizes[axis];
    coveredNow = matters ? input.strides[axis] * input.sizes[axis] : coveredNow;
  }
  return strides;
}

} // namespace

bool runsBackwards(const Tensor &tensor) {
  for (auto [size, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
    if (stride < 0 && size > 1)
      return true;
  return false;
}

std::vector<Tensor> runningForwards(std::span<const Tensor> inputs) {
  std::vector<Tensor> forwards;
  for (const Tensor &input : inputs)
    forwards.push_back(runsBackwards(input) ? input.rowMajor() : input);
  return forwards;
}

int64_t tinyRowLength(const Tensor &tensor) {
  constexpr int64_t kManyElements = 1024;
  int64_t length = tensor.sizes.empty() ? 0 : tensor.sizes.back();
  return length > 1 && length <= kTinyExtent && tensor.elementCount() >= kManyElements ? length : 0;
}

void adoptLayouts(func::FuncOp function, std::span<const Tensor> inputs) {
  for (auto [argument, input] : llvm::zip_equal(function.getArguments(), inputs)) {
    int64_t length = tinyRowLength(input);
    // Saved IR has one axis for all the memory that its strides cover.
    if (length == 0 || function.getArgAttr(argument.getArgNumber(), kShapeAttr))
      continue;
    Expr size = sizesOf(argument).back();
    if (!size.asSymbol())
      continue;
    // A size out of bounds stays a symbol, so that its guard refuses the call.
    SymbolBounds bounds = rangesAround(function).bounds(*size.asSymbol());
    if (bounds.lower <= length && length <= bounds.upper.value_or(length))
      fixSymbol(function, bounds.name, length);
  }
  for (auto [index, input] : llvm::enumerate(inputs)) {
    // The strides of saved IR are views already, and a tie takes any.
    if (function.getArgAttr(index, kShapeAttr) || isExtended(function, index))
      continue;
    // The new strides may be symbols.
    if (!input.isRowMajor())
      function.removeArgAttr(index, kFrozenAttr);
    if (input.isRowMajor())
      function.removeArgAttr(index, kStridesAttr);
    else
      function.setArgAttr(
          index, kStridesAttr,
          SizesAttr::get(function.getContext(),
                         stridesLike(input, sizesOf(function.getArgument(index)), index)));
  }
}

} // namespace fusec
