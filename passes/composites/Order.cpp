// Formulas that depend on the order of the elements along an axis.
#include "passes/composites/Order.h"

#include "dialects/fuse/ControlOps.h"
#include "passes/common/SortLimits.h"
#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

/// `result[p] = x[p]`, but for the index along `axis`, which is `positions[p]`.
Value takeAlong(GraphBuilder &b, Value x, int64_t axis, Value positions) {
  Exprs sizes = sizesOf(positions);
  SmallVector<Value> indices;
  for (int64_t each : llvm::seq<int64_t>(std::ssize(sizes)))
    indices.push_back(each == axis ? positions : b.iota(sizes, Expr::variable(each)));
  return b.gather(x, indices, /*wrap=*/false);
}

/// False comes before true.
bool isUnsigned(Expansion &b) {
  Type element = elementTypeOf(b.operand(0));
  return isa<IntegerType>(element) && (b.flag("unsigned") || element.isInteger(1));
}

Value firstExtreme(Expansion &b, StringRef composite, int64_t axis) {
  NamedAttrList options;
  options.append("axis", b.getI64IntegerAttr(axis));
  if (isUnsigned(b))
    options.append("unsigned", b.getUnitAttr());
  Exprs sizes = sizesOf(b.operand(0));
  sizes.erase(sizes.begin() + axis);
  Value first = b.call(composite, b.operand(0), tensorType(sizes, b.getI64Type()), options).front();
  sizes.insert(sizes.begin() + axis, 1);
  return b.reshape(first, sizes);
}

Values topK(Expansion &b) {
  using enum Condition::Relation;
  Value x = b.operand(0);
  int64_t axis = b.axis();
  Expr length = sizesOf(x)[axis];
  std::optional<Expr> k = b.size("k");
  if (!k)
    fail("needs the option 'k', as in {{k = 5}}");
  for (const Condition &bound : {Condition{0, LessOrEqual, *k}, {*k, LessOrEqual, length}})
    b.demand(bound, "\"top_k\"", "needs a k from 0 to the size of its axis");
  demandSortable(b, "top_k", length);
  bool isLargest = !b.flag("smallest");
  // A reduction finds one sooner, and fuses. But in "argmin" NaN wins too.
  bool reduces = *k == 1 && (isLargest || isa<IntegerType>(elementTypeOf(x)));
  Value positions = reduces ? firstExtreme(b, isLargest ? "argmax" : "argmin", axis)
                            : b.sort(x, axis, *k, isLargest, isUnsigned(b));
  return {takeAlong(b, x, axis, positions), positions};
}

/// The positions of a matrix's rows in lexicographic order: a stable sort by each column, from the
/// last to the first.
Value sortRows(Expansion &b, Value matrix) {
  Exprs sizes = sizesOf(matrix);
  auto column = [&](const Expr &number) {
    return b.view(matrix, sizes[0], {Expr::variable(0), number});
  };
  auto sort = [&](Value keys) {
    return b.sort(keys, 0, sizes[0], /*descending=*/false, isUnsigned(b));
  };
  if (sizes[1] == 1)
    return sort(column(0));
  auto refine = [&](const Expr &step, ValueRange carried) {
    Value order = carried.front();
    Value keys = takeSlices(b, column(sizes[1] - 1 - step), 0, order);
    return SmallVector<Value>{takeSlices(b, order, 0, sort(keys))};
  };
  return createLoop(b, sizes[1], b.iota(sizes[0], Expr::variable(0)), refine).getResult(0);
}

/// Whether a sort tells the two apart.
Value differ(Expansion &b, Value x, Value y) {
  if (isa<IntegerType>(elementTypeOf(x)))
    return b.make<arith::CmpIOp>(CmpIPredicate::ne, x, y);
  return b.make<arith::AndIOp>(b.make<arith::CmpFOp>(arith::CmpFPredicate::UNE, x, y),
                               b.make<arith::OrIOp>(b.equal(x, x), b.equal(y, y)));
}

Values unique(Expansion &b) {
  Value x = b.operand(0);
  int64_t axis = b.axis();
  Exprs sizes = sizesOf(x);
  Expr length = sizes[axis];
  demandSortable(b, "unique", length);
  auto axes = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
  std::rotate(axes.begin(), axes.begin() + axis, axes.begin() + axis + 1);
  sizes.erase(sizes.begin() + axis);
  Exprs table = {length, product(sizes)};
  Value matrix = b.reshape(b.transpose(x, axes), table);

  Expr i = Expr::variable(0);
  auto numbers = [&](const Expr &expr) { return b.iota(length, expr); };
  auto place = [&](const Expr &size, Value targets, Value values) {
    return b.scatter(b.constant(b.getI64IntegerAttr(0), size), targets, values, /*wrap=*/false);
  };
  Value order = sortRows(b, matrix);
  Value sorted = takeSlices(b, matrix, 0, order);
  Value before = b.view(sorted, table, {max(i - 1, 0), Expr::variable(1)});
  Value isNew =
      b.make<arith::OrIOp>(b.reduce(Combiner::UnsignedMax, differ(b, sorted, before), 1),
                           b.make<arith::CmpIOp>(CmpIPredicate::sle, numbers(i), numbers(0)));
  Value ones = b.convert(isNew, b.getI64Type());
  Value count = b.reduce(Combiner::Sum, ones, 0);
  // The runs of equal slices are numbered from 1, and the last update of each leaves its end.
  Value runs = b.scan(Combiner::Sum, ones, 0);
  Value bounds = place(length + 1, runs, numbers(i + 1));
  Value starts = b.slice(bounds, 0, 0, length);
  Value counts = b.make<arith::SubIOp>(b.slice(bounds, 0, 1, length), starts);
  Value firsts = takeSlices(b, order, 0, b.make<arith::MinSIOp>(starts, numbers(length - 1)));
  Value groups = b.make<arith::SubIOp>(runs, numbers(1));

  if (b.flag("unsorted")) {
    Value isUsed =
        b.make<arith::CmpIOp>(CmpIPredicate::slt, numbers(i), b.broadcast(count, length));
    Value keys = b.make<arith::SelectOp>(isUsed, firsts, numbers(length));
    Value seen = b.sort(b.convert(keys, b.getI32Type()), 0, length, /*descending=*/false);
    firsts = takeSlices(b, firsts, 0, seen);
    counts = takeSlices(b, counts, 0, seen);
    groups = takeSlices(b, place(length, seen, numbers(i)), 0, groups);
  }
  return {takeSlices(b, x, axis, firsts), firsts, place(length, order, groups), counts, count};
}

constexpr Composite kComposites[] = {{"non_max_suppression", 4, 5, nonMaxSuppression},
                                     {"top_k", 1, 1, topK},
                                     {"unique", 1, 1, unique}};

} // namespace

void demandSortable(Expansion &b, StringRef composite, const Expr &length) {
  b.demand({length, Condition::Relation::Less, kLongestSort}, ("\"" + composite + "\"").str(),
           "needs an axis of fewer than 2^31 - 1 elements");
}

Value takeSlices(GraphBuilder &b, Value x, int64_t axis, Value positions) {
  Exprs sizes = sizesOf(x);
  sizes[axis] = sizesOf(positions).front();
  return takeAlong(b, x, axis, b.view(positions, sizes, Expr::variable(axis)));
}

ArrayRef<Composite> orderComposites() { return kComposites; }

} // namespace fusec::composites
