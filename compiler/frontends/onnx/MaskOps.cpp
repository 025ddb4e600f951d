// ONNX ops that keep the elements which a mask selects.
#include "compiler/frontends/onnx/Amounts.h"
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Expr countSet(NodeImporter &n, Value mask) {
  Expr total = product(sizesOf(mask));
  if (TypedAttr splat = splatValue(mask))
    return cast<IntegerAttr>(splat).getValue().isZero() ? 0 : total;
  Value count = n.composite("count_nonzero", mask, tensorType({}, n.getI64Type()));
  // To count at import, symbolic sizes would have to be fixed.
  Amount amount = total.asConstant() ? amountOf(n, {count, DType::I64}) : Amount(n, count);
  return readSizes(n, amount, "count", total).front();
}

/// `[rank, count]`
Operand setPlaces(NodeImporter &n, Value mask) {
  Expr count = countSet(n, mask);
  Exprs sizes = {std::ssize(sizesOf(mask)), count};
  // Old exporters write an arange as the NonZero of ones.
  if (sizes.front() == 0 || count == 0 || (sizesOf(mask) == Exprs{count} && splatValue(mask)))
    return {n.iota(sizes, Expr::variable(1)), DType::I64};
  return {n.composite("nonzero", mask, tensorType(sizes, n.getI64Type()),
                      n.option("count", Exprs{count})),
          DType::I64};
}

void nonZero(NodeImporter &n) { n.output(setPlaces(n, n.cast(n.input(0), DType::Bool))); }

void compress(NodeImporter &n) {
  Operand x = n.input(0);
  std::optional<int64_t> given = n.attribute<int64_t>("axis");
  int64_t axis = given ? n.axisIn(*given, x.rank()) : 0;
  if (!given)
    x = x.with(n.reshape(x, product(x.sizes())));
  Operand mask = n.input(1, Bools);
  if (mask.rank() != 1)
    invalid("its condition has rank {}, not 1", mask.rank());
  Expr length = n.sizes().simplify(min(mask.size(0), x.size(axis)));
  Operand places = setPlaces(n, length == mask.size(0) ? mask : n.slice(mask, 0, 0, length));
  n.output(take(n, x, axis, n.squeeze(places, 0), /*wraps=*/false));
}

constexpr OpImporter kOps[] = {{"Compress", compress}, {"NonZero", nonZero}};

} // namespace

ArrayRef<OpImporter> maskOps() { return kOps; }

} // namespace fusec::onnx
