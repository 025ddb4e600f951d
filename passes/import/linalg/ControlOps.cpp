// Control flow that a graph can do without: a loop of a few steps, which is written out, and a
// branch on sizes. TOSA's lowering broadcasts a `?` with such a branch:
//
//   Before:  %y = scf.if %isOne { yield a view of %x at (0, j) } else { yield %x }
//   After:   %y = fuse.view %x (i, j) -> (i * (1 - isOne), j)
#include "passes/import/common/SizeArithmetic.h"
#include "passes/import/linalg/Loops.h"
#include "runtime/support/Error.h"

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
  // Rows of two lengths need a load for each lane. A call that has them compiles again.
  Exprs rows = sizesOf(no);
  if (b.assumesEqualRows && !rows.empty() && rows.back() != sizesOf(yes).back() &&
      ArrayRef(rows).drop_back() == ArrayRef<Expr>(sizesOf(yes)).drop_back()) {
    Exprs map = *mapInto(source, no);
    if (chooseEach(b.ranges().over(rows), *mapInto(source, yes), map) == map &&
        b.tryRequire({rows.back(), Condition::Relation::Equal, sizesOf(yes).back()},
                     "the last axes of the operands are taken to be equally long"))
      return b.view(source, sizesOf(yes), map);
  }
  Exprs sizes = chooseEach(b.ranges(), sizesOf(yes), sizesOf(no));
  return b.view(source, sizes,
                chooseEach(b.ranges().over(sizes), *mapInto(source, yes), *mapInto(source, no)));
}

/// Gives each of `hosts` the meaning that the same entry of `values` has now.
void assign(Importer &b, ValueRange hosts, ValueRange values) {
  auto meanings = llvm::map_to_vector(values, [&](Value value) {
    return isa<ShapedType>(value.getType()) ? Element{b.tensorOf(value)} : b.scalarOf(value);
  });
  for (auto [host, meaning] : llvm::zip_equal(hosts, meanings)) {
    if (isa<ShapedType>(host.getType()))
      b.define(host, meaning.tensor);
    else
      b.define(host, meaning);
  }
}

void unroll(Importer &b, Operation *loop) {
  auto bound = [&](unsigned operand) {
    std::optional<Expr> known = b.scalarOf(loop->getOperand(operand)).known.expr;
    if (!known || !known->asConstant() || !llvm::isUInt<31>(known->constantTerm()))
      fail("its bounds are no small constants, so it cannot be written out; to fuse within a loop, "
           "use the mlir-opt plugin");
    return known->constantTerm();
  };
  Block &body = loop->getRegion(0).front();
  Value counter = body.getArgument(0);
  ValueRange state = loop->getOperands().drop_front(3);
  for (int64_t step = bound(0), end = bound(1), stride = bound(2); step < end; step += stride) {
    b.unrollingBudget -= std::ssize(body.getOperations());
    if (b.unrollingBudget < 0)
      fail("it has too many steps to be written out; to fuse within a loop, use the mlir-opt "
           "plugin");
    assign(b, body.getArguments().drop_front(), state);
    b.define(counter, Loops(b, {}).constant(b.getIntegerAttr(counter.getType(), step)));
    state = b.importRegion(loop->getRegion(0), /*speculative=*/false);
  }
  assign(b, loop->getResults(), state);
}

} // namespace

bool importControlOp(Importer &b, Operation *op) {
  if (op->getName().getStringRef() == "scf.for" && b.isWholeModel) {
    unroll(b, op);
    return true;
  }
  if (op->getName().getStringRef() != "scf.if" || op->getNumResults() == 0 ||
      !llvm::all_of(op->getResultTypes(), llvm::IsaPred<RankedTensorType>))
    return false;
  Known condition = b.scalarOf(op->getOperand(0)).known;
  if (!condition.expr)
    fail("its condition depends on data; compute both sides and use arith.select");
  if (std::optional<int64_t> fixed = condition.expr->asConstant(); fixed && b.isWholeModel) {
    assign(b, op->getResults(),
           b.importRegion(op->getRegion(*fixed != 0 ? 0 : 1), /*speculative=*/false));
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
