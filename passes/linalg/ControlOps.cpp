// The `scf.if`s on tensors that are a matter of sizes. TOSA's lowering broadcasts a `?` with one:
//
//   Before:  %y = scf.if %isOne { yield a view of %x at (0, j) } else { yield %x }
//   After:   %y = fuse.view %x (i, j) -> (i * (1 - isOne), j)
#include "passes/linalg/IndexArithmetic.h"
#include "runtime/Error.h"

using namespace mlir;

namespace fusec::importing {
namespace {

/// The index into `source` at each index of `tensor`, if views lead from one to the other.
std::optional<Exprs> mapInto(Value source, Value tensor) {
  Exprs map = identityIndex(sizesOf(tensor).size());
  while (tensor != source) {
    auto view = tensor.getDefiningOp<ViewOp>();
    if (!view)
      return std::nullopt;
    map = llvm::map_to_vector<4>(view.getMap().getResults(),
                                 [&](const Expr &result) { return result.compose(map); });
    tensor = view.getSource();
  }
  return map;
}

/// Null unless both are views of one tensor.
Value chooseView(Importer &b, const Known &condition, Value yes, Value no) {
  Value source = no;
  while (!mapInto(source, yes)) {
    auto view = source.getDefiningOp<ViewOp>();
    if (!view)
      return nullptr;
    source = view.getSource();
  }
  auto chooseEach = [&](const Ranges &ranges, const Exprs &first, const Exprs &second) {
    Exprs chosen;
    for (auto [a, other] : llvm::zip_equal(first, second))
      chosen.push_back(*choose(ranges, condition, a, other));
    return chosen;
  };
  Exprs sizes = chooseEach(b.ranges(), sizesOf(yes), sizesOf(no));
  return b.view(source, sizes,
                chooseEach(b.ranges().over(sizes), *mapInto(source, yes), *mapInto(source, no)));
}

} // namespace

bool importControlOp(Importer &b, Operation *op) {
  if (op->getName().getStringRef() != "scf.if" || op->getNumResults() == 0 ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return false;
  Known condition = b.scalarOf(op->getOperand(0)).known;
  if (!condition.expr)
    fail("its condition depends on data; compute both sides and use arith.select");
  if (std::optional<int64_t> fixed = condition.expr->asConstant(); fixed && b.isWholeModel) {
    ValueRange taken = b.importRegion(op->getRegion(*fixed != 0 ? 0 : 1), /*speculative=*/false);
    for (auto [result, value] : llvm::zip_equal(op->getResults(), taken))
      b.define(result, b.tensorOf(value));
    return true;
  }
  ValueRange yes = b.importRegion(op->getRegion(0), /*speculative=*/true);
  ValueRange no = b.importRegion(op->getRegion(1), /*speculative=*/true);
  // All or none, since the host's op stays if one fails.
  SmallVector<Value> chosen;
  for (auto [first, second] : llvm::zip_equal(yes, no)) {
    Value whenTrue = b.tensorOf(first);
    if (!chosen.emplace_back(chooseView(b, condition, whenTrue, b.tensorOf(second))))
      fail("its sides compute different tensors; compute both and use arith.select");
  }
  for (auto [result, value] : llvm::zip_equal(op->getResults(), chosen))
    b.define(result, value);
  return true;
}

} // namespace fusec::importing
