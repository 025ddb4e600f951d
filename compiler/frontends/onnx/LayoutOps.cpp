// ONNX ops that arrange all the elements of a tensor anew.
#include "compiler/frontends/onnx/Amounts.h"
#include "compiler/frontends/onnx/Ops.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace fusec::onnx {
namespace {

/// An entry of the shape may be 0, which copies the input's size, or -1, which takes what remains.
class Reshape {
public:
  explicit Reshape(NodeImporter &n)
      : n(n), x(n.input(0)), from(x.sizes()), total(product(from)), entries(amountsInput(n, 1)),
        allowZero(n.flag("allowzero")) {
    auto text = [](const Amount &entry) { return entry.known() ? entry.known()->str() : "?"; };
    problem = fmt::format("cannot reshape {} to [{}]", toString(from),
                          llvm::join(llvm::map_range(entries, text), ", "));
  }

  void run() {
    SmallVector<size_t> open;
    for (size_t axis = 0; axis < entries.size(); ++axis)
      if (!resolveKnown(axis))
        open.push_back(axis);
    if (!open.empty() && !fitsAsGiven())
      resolveFromData(open);
    Exprs sizes = readSizes(n, entries, "size");
    checkSizes(sizes);
    if (inferred) {
      sizes[*inferred] = n.divideEvenly(total, product(sizes), problem);
    } else {
      if (open.size() == 1)
        demandQuotient(sizes, open.front());
      n.sizes().demand(equal(product(sizes), total), problem);
    }
    n.output(x.with(n.reshape(x, n.sizes().simplify(sizes))));
  }

private:
  /// Whether the entry's meaning does not depend on data. Until the end, 1 stands for -1.
  bool resolveKnown(size_t axis) {
    if (!entries[axis].known())
      return false;
    Expr size = *entries[axis].known();
    // An entry that equals the input's size means the same whether or not it is 0.
    if (axis < from.size() && size == from[axis])
      return true;
    std::optional<bool> isPlain = n.sizes().tryDecide(atMost(allowZero ? 0 : 1, size), true);
    if (isPlain != false)
      return isPlain.has_value();
    std::optional<bool> copies =
        axis < from.size() ? n.sizes().tryDecide(equal(size, 0), true) : false;
    if (!copies)
      return false;
    entries[axis] = *copies ? from[axis] : 1;
    if (*copies)
      return true;
    n.sizes().demand(equal(size, -1), problem);
    if (std::exchange(inferred, axis))
      invalid("{}: only one size may be -1", problem);
    return true;
  }

  bool isSize(const Amount &entry) const {
    return entry.known() && n.sizes().known(atMost(0, *entry.known())) == true;
  }

  /// Sizes that always multiply to the input's stay as they are. One that is 0 then gives the empty
  /// result that was meant, where to copy would nearly always be an error.
  bool fitsAsGiven() const {
    return !inferred && llvm::all_of(entries, [&](const Amount &entry) { return isSize(entry); }) &&
           product(readSizes(n, entries, "size")) == total;
  }

  void resolveFromData(ArrayRef<size_t> open) {
    SmallVector<size_t> mayBeInferred;
    for (size_t axis : open) {
      Amount &entry = entries[axis];
      bool hasSign = !isSize(entry);
      if (hasSign && !inferred)
        mayBeInferred.push_back(axis);
      if (allowZero || axis >= from.size() ||
          (!hasSign && exactQuotient(from[axis], *entry.known())))
        continue;
      Amount copied = ifLess(n, 0, entry, entry, from[axis]);
      entry = hasSign ? ifLess(n, entry, 0, entry, copied) : copied;
    }
    if (!mayBeInferred.empty())
      infer(mayBeInferred);
    for (size_t axis : open)
      if (const Expr *size = entries[axis].known())
        n.sizes().demand(atMost(0, *size), problem);
  }

  /// An entry that is below -1, or a second one that is negative, stays so and is then refused.
  void infer(ArrayRef<size_t> axes) {
    Amount others = 1;
    Amount below = 0;
    for (auto [axis, entry] : llvm::enumerate(entries)) {
      bool hasSign = llvm::is_contained(axes, axis);
      others = others * (hasSign ? ifLess(n, entry, 0, 1, entry) : entry);
      if (hasSign)
        below = below + greatest(n, least(n, entry, 0), -2);
    }
    Amount rest = ceilQuotient(n, total, others);
    for (size_t axis : axes)
      entries[axis] =
          ifLess(n, entries[axis], 0, ifLess(n, below, -1, entries[axis], rest), entries[axis]);
  }

  /// The other sizes leave this one no choice, and what follows should know it.
  void demandQuotient(Exprs sizes, size_t axis) {
    Expr size = std::exchange(sizes[axis], 1);
    Expr others = product(sizes);
    if (std::optional<Expr> quotient = others == 0 ? std::nullopt : exactQuotient(total, others);
        quotient && n.sizes().tryDecide(less(0, others), true) == true)
      n.sizes().demand(equal(size, *quotient), problem);
  }

  NodeImporter &n;
  Operand x;
  Exprs from;
  Expr total;
  Amounts entries;
  bool allowZero;
  std::string problem;
  std::optional<size_t> inferred;
};

void flatten(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = n.integer("axis", 1);
  axis = axis == x.rank() ? axis : n.axisIn(axis, x.rank());
  Exprs from = x.sizes();
  ArrayRef<Expr> all = from;
  n.output(x.with(n.reshape(x, {product(all.take_front(axis)), product(all.drop_front(axis))})));
}

void squeeze(NodeImporter &n) {
  Operand x = n.input(0);
  Integers axes = n.setOfAxes(n.numbersOf(n.movedList("axes", 1, 13).value_or(Exprs())), x.rank());
  if (axes.empty())
    for (int64_t axis = 0; axis < x.rank(); ++axis)
      if (n.sizes().decide(equal(x.size(axis), 1)))
        axes.push_back(axis);
  n.output(n.squeeze(x, axes));
}

void unsqueeze(NodeImporter &n) {
  Operand x = n.input(0);
  Exprs axes = n.requiredList("axes", 1, 13);
  n.output(n.unsqueeze(x, n.axesIn(n.numbersOf(axes), x.rank() + std::ssize(axes))));
}

void transpose(NodeImporter &n) {
  Operand x = n.input(0);
  Integers order = llvm::to_vector<4>(llvm::reverse(axesBetween(0, x.rank())));
  if (auto given = n.attribute<std::vector<int64_t>>("perm"))
    order = n.axesIn(*given, x.rank());
  if (std::ssize(order) != x.rank())
    invalid("its perm [{}] does not fit rank {}", fmt::join(order, ", "), x.rank());
  n.output(x.with(n.transpose(x, order)));
}

void expand(NodeImporter &n) {
  Operand x = n.input(0);
  n.output(n.broadcastTo(x, n.broadcastSizes(x.sizes(), n.shapeInput(1))));
}

void tile(NodeImporter &n) {
  Operand x = n.input(0);
  Exprs repeats = n.shapeInput(1);
  if (std::ssize(repeats) != x.rank())
    invalid("its repeats {} do not fit rank {}", toString(repeats), x.rank());
  Exprs sizes = x.sizes();
  Exprs map = identityIndex(sizes.size());
  for (auto [size, index, times] : llvm::zip(sizes, map, repeats)) {
    if (times != 1 && size != 0)
      index = mod(index, size);
    size = size * times;
  }
  n.output(x.with(n.view(x, sizes, map)));
}

void concat(NodeImporter &n) {
  Operands operands = n.inputs(AnyKind);
  int64_t axis = n.axisIn(n.requiredAttribute<int64_t>("axis"), operands.front().rank());
  // ONNX Runtime ignores the other sizes of an empty input, and a decoder's first step passes its
  // cache with any batch.
  auto fitsFirst = [&](const Operand &operand) {
    Exprs sizes = operand.sizes();
    return operand.rank() != operands.front().rank() ||
           llvm::all_of(axesBetween(0, operand.rank()), [&](int64_t other) {
             return other == axis ||
                    n.sizes().allows(equal(sizes[other], operands.front().size(other)));
           });
  };
  if (!llvm::all_of(operands, fitsFirst)) {
    Operands filled = llvm::filter_to_vector<3>(operands, [&](const Operand &operand) {
      return operand.rank() <= axis || n.sizes().tryDecide(equal(operand.size(axis), 0)) != true;
    });
    if (!filled.empty() && filled.front().rank() == operands.front().rank())
      operands = filled;
  }
  n.output(n.join(axis, operands));
}

/// Splits the axes into `split`, reorders those, and merges them into `merged`.
void shuffle(NodeImporter &n, const Operand &x, ArrayRef<Expr> split, ArrayRef<int64_t> order,
             ArrayRef<Expr> merged) {
  checkSizes(split);
  n.output(x.with(n.reshape(n.transpose(n.reshape(x, split), order), merged)));
}

Expr blockSize(NodeImporter &n, const Operand &x) {
  auto block = n.requiredAttribute<int64_t>("blocksize");
  if (x.rank() != 4 || block < 1)
    invalid("it needs rank 4 and a positive blocksize, but has {} and {}", x.rank(), block);
  return block;
}

void depthToSpace(NodeImporter &n) {
  Operand x = n.input(0);
  Expr block = blockSize(n, x);
  Exprs from = x.sizes();
  Expr depth = n.divideEvenly(from[1], block * block, "its blocks do not divide the channels");
  Exprs merged{from[0], depth, from[2] * block, from[3] * block};
  if (n.choice("mode", {"DCR", "CRD"}) == "DCR")
    shuffle(n, x, {from[0], block, block, depth, from[2], from[3]}, {0, 3, 4, 1, 5, 2}, merged);
  else
    shuffle(n, x, {from[0], depth, block, block, from[2], from[3]}, {0, 1, 4, 2, 5, 3}, merged);
}

void spaceToDepth(NodeImporter &n) {
  Operand x = n.input(0);
  Expr block = blockSize(n, x);
  Exprs from = x.sizes();
  Expr height = n.divideEvenly(from[2], block, "its blocks do not divide the height");
  Expr width = n.divideEvenly(from[3], block, "its blocks do not divide the width");
  bool isDepthLast = n.choice("mode", {"DCR", "CRD"}) == "DCR";
  shuffle(n, x, {from[0], from[1], height, block, width, block},
          isDepthLast ? Integers{0, 3, 5, 1, 2, 4} : Integers{0, 1, 3, 5, 2, 4},
          {from[0], from[1] * block * block, height, width});
}

void pad(NodeImporter &n) {
  Operand x = n.input(0, n.opset() < 11 ? Floats : AnyKind);
  Exprs amounts = readOffsets(n, requiredAmounts(n, "pads", 1, 11), "pad");
  Operands operands{x};
  if (n.opset() < 11)
    operands.push_back(x.with(n.constant(n.getFloatAttr(elementTypeOf(x), n.real("value", 0)))));
  else if (n.hasInput(2))
    operands.push_back(n.scalarInput(2, x));
  Integers axes = n.hasInput(3) ? n.axesIn(n.integersInput(3), x.rank()) : axesBetween(0, x.rank());
  n.output(padded(n, operands, axes, amounts,
                  n.choice("mode", {"constant", "edge", "reflect", "wrap"})));
}

void centerCropPad(NodeImporter &n) {
  Operand x = n.input(0);
  Exprs target = n.shapeInput(1);
  auto given = n.attribute<std::vector<int64_t>>("axes");
  Integers axes = given ? n.axesIn(*given, x.rank()) : axesBetween(0, x.rank());
  if (axes.size() != target.size())
    invalid("its shape {} does not fit {} axes", toString(target), axes.size());
  Exprs before;
  Exprs after;
  for (auto [axis, size] : llvm::zip(axes, target)) {
    Expr growth = size - x.size(axis);
    // An odd element is added, or taken away, at the end.
    before.push_back(
        n.sizes().simplify(floorDiv(max(growth, 0), 2) - floorDiv(max(-growth, 0), 2)));
    after.push_back(growth - before.back());
  }
  before.append(after);
  n.output(padded(n, x, axes, before, "constant"));
}

void triangle(NodeImporter &n) {
  Operand x = n.input(0);
  if (x.rank() < 2)
    invalid("its input has rank {}, and needs at least 2", x.rank());
  Exprs sizes = x.sizes();
  Value diagonal = n.iota(sizes, Expr::variable(x.rank() - 1) - Expr::variable(x.rank() - 2));
  Value edge = n.hasInput(1) ? n.broadcast(n.scalarInput(1, {diagonal, DType::I64}), sizes)
                             : n.constantLike(diagonal, 0);
  auto predicate = n.flag("upper", true) ? arith::CmpIPredicate::sge : arith::CmpIPredicate::sle;
  Value isKept = n.make<arith::CmpIOp>(predicate, diagonal, edge);
  n.output(x.with(n.make<arith::SelectOp>(isKept, x.value, n.constantLike(x, 0))));
}

constexpr OpImporter kOps[] = {
    {"CenterCropPad", centerCropPad},
    {"Concat", concat},
    {"DepthToSpace", depthToSpace},
    {"Expand", expand},
    {"Flatten", flatten},
    {"Pad", pad},
    {"Reshape", [](NodeImporter &n) { Reshape(n).run(); }},
    {"SpaceToDepth", spaceToDepth},
    {"Squeeze", squeeze},
    {"Tile", tile},
    {"Transpose", transpose},
    {"Trilu", triangle},
    {"Unsqueeze", unsqueeze},
};

} // namespace

Operand padded(NodeImporter &n, ArrayRef<Operand> given, ArrayRef<int64_t> axes,
               ArrayRef<Expr> amounts, StringRef mode) {
  if (amounts.size() != 2 * axes.size())
    invalid("it has {} pads for {} axes", amounts.size(), axes.size());
  Operands operands(given);
  n.holdAlike(operands);
  Operand x = operands.front();
  Exprs sizes = x.sizes();
  Exprs before(sizes.size());
  Exprs after(sizes.size());
  for (auto [index, axis] : llvm::enumerate(axes)) {
    before[axis] = amounts[index];
    after[axis] = amounts[index + axes.size()];
    Expr kept = n.sizes().simplify(sizes[axis] + min(before[axis], 0) + min(after[axis], 0));
    Expr total = sizes[axis] + before[axis] + after[axis];
    n.sizes().demand(atMost(0, total), "it crops more than an axis has");
    if (mode != "constant" && total != kept)
      n.sizes().demand(atMost(min(total, 1), max(kept, 0)),
                       "an empty axis has no element to repeat");
    // A crop that passes the end of the axis goes on into the padding there.
    if (n.sizes().tryDecide(atMost(0, kept), true) != true) {
      before[axis] = n.sizes().simplify(min(max(before[axis], -sizes[axis]), total));
      after[axis] = total - sizes[axis] - before[axis];
    }
    sizes[axis] = total;
  }
  checkSizes(sizes);
  return x.with(
      n.composite("pad", valuesOf(operands), tensorType(sizes, elementTypeOf(x)),
                  {n.option("before", before), n.option("after", after), n.option("mode", mode)}));
}

ArrayRef<OpImporter> layoutOps() { return kOps; }

} // namespace fusec::onnx
