#include "compiler/frontends/onnx/Sequences.h"

#include "compiler/frontends/onnx/ControlFlow.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Exprs sizesAlong(ArrayRef<Expr> sizes, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector<4>(axes, [&](int64_t axis) { return sizes[axis]; });
}

/// Merges the sorted `axes` into a first one, which has the size 1 if there are none.
Operand mergeInFront(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  Exprs merged = sizesAlong(x.sizes(), axes);
  Exprs inner = delinearize(Expr::variable(0), merged);
  Exprs sizes{product(merged)};
  Exprs map;
  for (auto [axis, size] : llvm::enumerate(x.sizes())) {
    if (const int64_t *found = llvm::find(axes, static_cast<int64_t>(axis)); found != axes.end()) {
      map.push_back(inner[found - axes.begin()]);
    } else {
      map.push_back(Expr::variable(sizes.size()));
      sizes.push_back(size);
    }
  }
  return x.with(n.view(x, sizes, map));
}

/// How many rows come before the tensor at `position`.
Expr rowsBefore(NodeImporter &n, const PackedSequence &sequence, const Expr &position) {
  if (!sequence.table || position == 0)
    return position;
  if (position == sequence.length())
    return sequence.rows.size(0);
  // All of them, so that a loop over the sequence finds them once.
  Value ends = n.scan(Combiner::Sum, n.reduce(Combiner::Product, sequence.table, 1), 0);
  return sizeFrom(n, n.view(n.concat(0, {n.iota({1}, 0), ends}), {}, position), "start");
}

} // namespace

bool canPack(ArrayRef<Operand> tensors) {
  return llvm::all_of(tensors, [&](const Operand &tensor) {
    return tensor.type == tensors.front().type && tensor.rank() == tensors.front().rank();
  });
}

Integers varyingAxes(NodeImporter &n, ArrayRef<Operand> tensors) {
  Integers axes = axesBetween(0, tensors.empty() ? 0 : tensors.front().rank());
  llvm::erase_if(axes, [&](int64_t axis) {
    return llvm::all_of(tensors, [&](const Operand &tensor) {
      return n.sizes().known(equal(tensor.size(axis), tensors.front().size(axis))) == true;
    });
  });
  return axes;
}

Integers uniteAxes(ArrayRef<int64_t> a, ArrayRef<int64_t> b) {
  Integers both;
  std::ranges::set_union(a, b, std::back_inserter(both));
  return both;
}

PackedSequence pack(NodeImporter &n, ArrayRef<Operand> tensors, ArrayRef<int64_t> varying) {
  Operands rows;
  SmallVector<Value> table;
  for (const Operand &tensor : tensors) {
    rows.push_back(mergeInFront(n, tensor, varying));
    if (!varying.empty())
      table.push_back(rowOfSizes(n, sizesAlong(tensor.sizes(), varying)));
  }
  return {Integers(varying), n.join(0, rows), table.empty() ? nullptr : n.concat(0, table)};
}

PackedSequence repack(NodeImporter &n, const PackedSequence &sequence, ArrayRef<int64_t> varying) {
  if (ArrayRef<int64_t>(sequence.varying) == varying)
    return sequence;
  Integers merged{0};
  for (int64_t axis : varying)
    merged.push_back(axis + 1);
  auto unstack = [&](const Operand &stack) -> PackedSequence {
    Value row = rowOfSizes(n, sizesAlong(stack.sizes(), ArrayRef(merged).drop_front()));
    return {Integers(varying), mergeInFront(n, stack, merged),
            n.view(row, {stack.size(0), std::ssize(varying)}, {0, Expr::variable(1)})};
  };
  if (!sequence.table)
    return unstack(sequence.rows);

  // The elements of each tensor change their order.
  Exprs none = sharedSizes(sequence);
  none.insert(none.begin(), 0);
  ModelValues start{
      unstack(sequence.rows.with(n.constant(n.getZeroAttr(elementTypeOf(sequence.rows)), none)))};
  auto append = [&](const Expr &step, const ModelValues &done) -> LoopValues {
    PackedSequence next = pack(n, tensorAt(n, sequence, step), varying);
    return {.carried = {joinSequences(n, std::get<PackedSequence>(done.front()), next)}};
  };
  return std::get<PackedSequence>(
      importLoop(n, sequence.length(), {.carried = start}, append).carried.front());
}

Exprs sharedSizes(const PackedSequence &sequence) {
  Exprs sizes = sequence.rows.sizes();
  sizes.erase(sizes.begin());
  for (int64_t axis : sequence.varying)
    sizes.insert(sizes.begin() + axis, 0);
  return sizes;
}

Operand tensorAt(NodeImporter &n, const PackedSequence &sequence, const Expr &position) {
  Exprs sizes = sharedSizes(sequence);
  for (auto [column, axis] : llvm::enumerate(sequence.varying))
    sizes[axis] =
        sizeFrom(n, n.view(sequence.table, {}, {position, static_cast<int64_t>(column)}), "extent");
  Exprs index = identityIndex(sizes.size());
  Exprs varying = sizesAlong(sizes, sequence.varying);
  // A loop that appends may read the last in each step, and need not add up the others for that.
  bool isLast = n.sizes().known(equal(position + 1, sequence.length())) == true;
  Expr start =
      isLast ? sequence.rows.size(0) - product(varying) : rowsBefore(n, sequence, position);
  Exprs map{start + linearize(sizesAlong(index, sequence.varying), varying)};
  for (int64_t axis = 0; axis < sequence.rank(); ++axis)
    if (!llvm::is_contained(sequence.varying, axis))
      map.push_back(index[axis]);
  return sequence.rows.with(n.view(sequence.rows, sizes, map));
}

PackedSequence subsequence(NodeImporter &n, const PackedSequence &sequence, const Expr &first,
                           const Expr &end) {
  Expr start = rowsBefore(n, sequence, first);
  Expr count = rowsBefore(n, sequence, end) - start;
  n.sizes().demand(atMost(0, count), "a tensor of its sequence has a negative size");
  return {sequence.varying, sequence.rows.with(n.slice(sequence.rows, 0, start, count)),
          sequence.table ? n.slice(sequence.table, 0, first, end - first) : nullptr};
}

PackedSequence joinSequences(NodeImporter &n, const PackedSequence &a, const PackedSequence &b) {
  if (a.length() == 0 || b.length() == 0)
    return b.length() == 0 ? a : b;
  Integers varying = uniteAxes(a.varying, b.varying);
  for (auto [axis, left, right] : llvm::enumerate(sharedSizes(a), sharedSizes(b)))
    if (n.sizes().known(equal(left, right)) != true)
      varying = uniteAxes(varying, static_cast<int64_t>(axis));
  PackedSequence head = repack(n, a, varying);
  PackedSequence tail = repack(n, b, varying);
  return {varying, n.join(0, {head.rows, tail.rows}),
          head.table ? n.concat(0, {head.table, tail.table}) : nullptr};
}

Value rowOfSizes(NodeImporter &n, ArrayRef<Expr> sizes) {
  return n.concat(
      1, llvm::map_to_vector(sizes, [&](const Expr &size) { return n.iota({1, 1}, size); }));
}

Expr sizeFrom(NodeImporter &n, Value count, StringRef name) {
  if (std::optional<Expr> size = n.evaluator().formula(n.evaluator().settle(count));
      size && n.sizes().known(atMost(0, *size)) == true)
    return n.sizes().simplify(*size);
  return n.readSize(count, name);
}

} // namespace fusec::onnx
