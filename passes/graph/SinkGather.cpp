#include "passes/graph/SinkGather.h"

#include "passes/common/GraphUtils.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// A smaller table is better computed once, and looked up.
constexpr int64_t kLeastElements = 4096;
constexpr size_t kMostValues = 96;

bool isStored(Value value) {
  return isa<BlockArgument>(value) || isa<ParameterOp, arith::ConstantOp>(value.getDefiningOp());
}

/// Whether `op` costs so little that it may run for each element that is read.
bool isCheap(Operation *op) {
  return isElementwise(op) && isa<arith::ArithDialect>(op->getDialect()) &&
         op->getNumResults() == 1 && !isIntegerDivision(op);
}

/// Nothing for symbolic sizes.
std::optional<int64_t> countOf(Value value) { return product(sizesOf(value)).asConstant(); }

/// Whether `table` is cheap ops on stored tensors, which take half its bytes or less.
bool isWidened(Value table) {
  if (countOf(table).value_or(0) < kLeastElements)
    return false;
  llvm::SetVector<Value> found;
  found.insert(table);
  double storedBytes = 0;
  bool computes = false;
  for (size_t next = 0; next < found.size(); ++next) {
    Value value = found[next];
    Operation *op = value.getDefiningOp();
    if (!countOf(value) || next == kMostValues)
      return false;
    if (splatValue(value) || isa_and_present<IotaOp>(op))
      continue;
    if (isStored(value)) {
      storedBytes += static_cast<double>(*countOf(value)) * byteWidthOf(elementTypeOf(value));
      continue;
    }
    if (!isa<ViewOp>(op) && !isCheap(op))
      return false;
    computes |= !isa<ViewOp>(op);
    found.insert_range(op->getOperands());
  }
  double bytes = static_cast<double>(*countOf(table)) * byteWidthOf(elementTypeOf(table));
  return computes && storedBytes > 0 && storedBytes <= 0.6 * bytes;
}

class Sinker {
public:
  Sinker(GraphBuilder &builder, GatherOp gather)
      : builder(builder), gather(gather), tableSizes(sizesOf(gather.getSource())),
        sizes(sizesOf(gather)) {}

  Value run() { return read(gather.getSource(), identityIndex(tableSizes.size())); }

private:
  /// The gathered elements of `value`, whose index is `map` of the table's.
  Value read(Value value, const Exprs &map) {
    std::pair key(value, IndexMapAttr::get(value.getContext(), tableSizes.size(), map));
    if (Value known = results.lookup(key))
      return known;
    Value result = readAfresh(value, map);
    results[key] = result;
    return result;
  }

  Value readAfresh(Value value, const Exprs &map) {
    if (TypedAttr splat = splatValue(value))
      return builder.constant(splat, sizes);
    Operation *op = value.getDefiningOp();
    if (isStored(value) || isa<IotaOp>(op))
      return builder.gather(builder.view(value, tableSizes, map), gather.getIndices(),
                            gather.getWrap());
    if (auto view = dyn_cast<ViewOp>(op))
      return read(view.getSource(),
                  llvm::map_to_vector<4>(view.getMap().getResults(),
                                         [&](const Expr &index) { return index.compose(map); }));
    IRMapping operands;
    for (Value operand : op->getOperands())
      operands.map(operand, read(operand, map));
    Value result = builder.clone(*op, operands)->getResult(0);
    result.setType(tensorType(sizes, elementTypeOf(value)));
    return result;
  }

  GraphBuilder &builder;
  GatherOp gather;
  Exprs tableSizes;
  Exprs sizes;
  DenseMap<std::pair<Value, IndexMapAttr>, Value> results;
};

} // namespace

Value gatherBeforeWidening(GraphBuilder &builder, GatherOp gather) {
  return isWidened(gather.getSource()) ? Sinker(builder, gather).run() : nullptr;
}

} // namespace fusec
