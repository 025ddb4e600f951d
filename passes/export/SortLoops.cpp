#include "passes/export/SortLoops.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;

namespace fusec {
namespace {

using Values = SmallVector<Value>;

class MergeSort {
public:
  MergeSort(ImplicitLocOpBuilder &b, Value keys)
      : b(b), keys(keys), zero(index(0)), one(index(1)),
        length(b.createOrFold<tensor::DimOp>(keys, 0)) {}

  // Both buffers are rows of one tensor, so that bufferization updates it in place.
  Value run(unsigned passes) {
    Value order = tensor::EmptyOp::create(b, ArrayRef<OpFoldResult>{b.getIndexAttr(2), length},
                                          b.getIndexType());
    Values state = loop(zero, length, one, {order}, [&](Value at, const Values &tensors) {
      return Values{tensor::InsertOp::create(b, at, tensors.front(), ValueRange{zero, at})};
    });
    state = loop(zero, index(passes), one, state, [&](Value pass, const Values &before) {
      Value span = arith::ShLIOp::create(b, one, pass);
      Value from = arith::AndIOp::create(b, pass, one);
      return loop(zero, length, add(span, span), before, [&](Value begin, const Values &tensors) {
        return Values{merge(tensors.front(), from, begin, span)};
      });
    });
    return state.front();
  }

private:
  Value index(int64_t value) { return arith::ConstantIndexOp::create(b, value); }
  Value add(Value x, Value y) { return arith::AddIOp::create(b, x, y); }
  Value min(Value x, Value y) { return arith::MinSIOp::create(b, x, y); }
  Value select(Value condition, Value x, Value y) {
    return arith::SelectOp::create(b, condition, x, y);
  }

  Values loop(Value begin, Value end, Value step, const Values &carried,
              function_ref<Values(Value, const Values &)> body) {
    auto build = [&](OpBuilder &, Location, Value position, ValueRange current) {
      scf::YieldOp::create(b, body(position, Values(current)));
    };
    return scf::ForOp::create(b, begin, end, step, carried, build).getResults();
  }

  /// Merges two neighbouring runs of row `from` into the other row.
  Value merge(Value order, Value from, Value begin, Value span) {
    using enum arith::CmpIPredicate;
    Value to = arith::SubIOp::create(b, one, from);
    Value middle = min(add(begin, span), length);
    Value end = min(add(middle, span), length);
    Value last = arith::SubIOp::create(b, end, one);
    auto takeOne = [&](Value at, const Values &state) {
      Value first = tensor::ExtractOp::create(b, state[0], ValueRange{from, min(state[1], last)});
      Value second = tensor::ExtractOp::create(b, state[0], ValueRange{from, min(state[2], last)});
      Value firstKey = tensor::ExtractOp::create(b, keys, first);
      Value secondKey = tensor::ExtractOp::create(b, keys, second);
      Value wins = arith::CmpIOp::create(b, sle, firstKey, secondKey);
      wins = arith::OrIOp::create(b, wins, arith::CmpIOp::create(b, eq, state[2], end));
      wins = arith::AndIOp::create(b, wins, arith::CmpIOp::create(b, slt, state[1], middle));
      return Values{
          tensor::InsertOp::create(b, select(wins, first, second), state[0], ValueRange{to, at}),
          select(wins, add(state[1], one), state[1]), select(wins, state[2], add(state[2], one))};
    };
    return loop(begin, end, one, {order, begin, middle}, takeOne).front();
  }

  ImplicitLocOpBuilder &b;
  Value keys;
  Value zero;
  Value one;
  Value length;
};

} // namespace

Value emitMergeSort(ImplicitLocOpBuilder &builder, Value keys, unsigned passes) {
  return MergeSort(builder, keys).run(passes);
}

} // namespace fusec
