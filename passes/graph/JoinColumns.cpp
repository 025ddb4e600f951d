#include "passes/graph/JoinColumns.h"

using namespace mlir;

namespace fusec {
namespace {

/// Marks the location of a joined matmul.
constexpr StringLiteral kJoinedTag = "siblings";

SmallVector<Value> operandsOf(ArrayRef<Value> parts, unsigned number) {
  return llvm::map_to_vector(parts,
                             [&](Value part) { return part.getDefiningOp()->getOperand(number); });
}

/// The op that makes the first part, if ops that differ only in their operands make the others.
Operation *commonOp(ArrayRef<Value> parts) {
  Operation *first = parts.front().getDefiningOp();
  auto sameElements = [](Value a, Value b) { return elementTypeOf(a) == elementTypeOf(b); };
  auto isAlike = [&](Value part) {
    Operation *op = part.getDefiningOp();
    return op && op->getName() == first->getName() && op->getNumResults() == 1 &&
           op->getAttrDictionary() == first->getAttrDictionary() &&
           std::ranges::equal(llvm::to_vector(op->getOperands()),
                              llvm::to_vector(first->getOperands()), sameElements);
  };
  return first && llvm::all_of(parts, isAlike) ? first : nullptr;
}

bool sizesAgree(ArrayRef<Value> parts, std::optional<unsigned> except = std::nullopt) {
  return llvm::all_equal(llvm::map_to_vector(parts, [&](Value part) {
    Exprs sizes = sizesOf(part);
    if (except && *except < sizes.size())
      sizes[*except] = 0;
    return sizes;
  }));
}

bool isStored(Value value) {
  while (auto view = value.getDefiningOp<ViewOp>())
    value = view.getSource();
  return isFrozen(value) || isa_and_present<ParameterOp, arith::ConstantOp>(value.getDefiningOp());
}

Exprs mapOf(Value view) { return Exprs(view.getDefiningOp<ViewOp>().getMap().getResults()); }

/// Whether iotas of one formula start afresh where each part does, as the shifts that take levels
/// out of their bytes do.
bool repeatsInEach(ArrayRef<Value> iotas, unsigned axis, const Ranges &ranges) {
  Expr formula = iotas.front().getDefiningOp<IotaOp>().getExpr();
  Expr start;
  for (Value iota : iotas) {
    Ranges domain = ranges.over(sizesOf(iota));
    if (domain.simplify(formula.replaceVariable(axis, Expr::variable(axis) + start)) !=
        domain.simplify(formula))
      return false;
    start = start + sizesOf(iota)[axis];
  }
  return true;
}

} // namespace

ArrayRef<Location> joinedMatmuls(Location location) {
  auto fused = dyn_cast<FusedLoc>(location);
  auto tag = fused ? dyn_cast_if_present<StringAttr>(fused.getMetadata()) : nullptr;
  return tag && tag.getValue() == kJoinedTag ? fused.getLocations() : ArrayRef<Location>();
}

ColumnJoiner::ColumnJoiner(Operation *anchor, Exprs widths,
                           const DenseSet<Operation *> &weightsOnly)
    : anchor(anchor), builder(anchor), ranges(rangesAround(anchor)), widths(std::move(widths)),
      weightsOnly(weightsOnly) {
  for (const Expr &part : this->widths)
    width = width + part;
}

Value ColumnJoiner::join(Parts parts, unsigned axis) {
  std::vector<void *> key;
  key.reserve(parts.size());
  for (Value part : parts)
    key.push_back(part.getAsOpaquePointer());
  auto [entry, isNew] = joined.try_emplace({std::move(key), axis});
  if (isNew && sizesAgree(parts, axis))
    entry->second = joinAfresh(parts, axis);
  return entry->second;
}

Value ColumnJoiner::joinAfresh(Parts parts, unsigned axis) {
  Exprs sizes = sizesOf(parts.front());
  for (Value part : parts.drop_front())
    sizes[axis] = sizes[axis] + sizesOf(part)[axis];
  Operation *op = commonOp(parts);
  auto concat = dyn_cast_if_present<ConcatOp>(op);
  if (op && (isElementwise(op) || (concat && concat.getAxis() != axis)))
    return applyOnce(parts, sizes, [&](Parts operands) { return join(operands, axis); });
  if (isa_and_present<ContractOp>(op))
    return joinMatmuls(parts, axis, sizes);
  if (auto iota = dyn_cast_if_present<IotaOp>(op); iota && repeatsInEach(parts, axis, ranges))
    return builder.iota(sizes, iota.getExpr());
  if (Value view = isa_and_present<ViewOp>(op) ? joinViews(parts, axis, sizes) : nullptr)
    return view;
  // A concat of anything else could hide from later passes that the weights are quantised.
  return llvm::all_of(parts, isStored) ? concatWeights(parts, axis) : nullptr;
}

Value ColumnJoiner::joinViews(Parts parts, unsigned axis, const Exprs &sizes) {
  SmallVector<Value> sources = operandsOf(parts, 0);
  Exprs map = mapOf(parts.front());
  auto viewOf = [&](Value source) { return source ? builder.view(source, sizes, map) : nullptr; };
  if (llvm::all_equal(sources) && movesAlike(parts, axis, std::nullopt))
    return viewOf(hoist(sources.front()));
  if (llvm::none_of(map, [&](const Expr &index) { return index.uses(axis); })) {
    // Such as a scale for each whole tensor, which becomes one for each column.
    bool isColumns = llvm::equal(
        widths, llvm::map_range(parts, [&](Value part) { return sizesOf(part)[axis]; }));
    map.push_back(Expr::variable(axis));
    return isColumns && sizesAgree(sources) ? viewOf(spread(sources)) : nullptr;
  }
  for (auto [sourceAxis, index] : llvm::enumerate(map))
    if (index.uses(axis) && movesAlike(parts, axis, sourceAxis))
      return viewOf(join(sources, sourceAxis));
  return nullptr;
}

bool ColumnJoiner::movesAlike(Parts views, unsigned axis,
                              std::optional<unsigned> sourceAxis) const {
  Exprs map = mapOf(views.front());
  Expr start;
  Exprs sourceStart(map.size());
  for (Value view : views) {
    Ranges domain = ranges.over(sizesOf(view));
    for (auto [index, offset] : llvm::zip_equal(map, sourceStart)) {
      Expr moved = index.replaceVariable(axis, Expr::variable(axis) + start);
      if (domain.simplify(moved) != domain.simplify(index + offset))
        return false;
    }
    start = start + sizesOf(view)[axis];
    if (sourceAxis)
      sourceStart[*sourceAxis] =
          sourceStart[*sourceAxis] + sizesOf(view.getDefiningOp<ViewOp>().getSource())[*sourceAxis];
  }
  return true;
}

Value ColumnJoiner::joinMatmuls(Parts parts, unsigned axis, const Exprs &sizes) {
  auto first = parts.front().getDefiningOp<ContractOp>();
  Equation letters = first.getLetters();
  char column = letters.result[axis];
  if (letters.lhs.contains(column) || !llvm::all_equal(operandsOf(parts, 0)))
    return nullptr;
  Value weights = join(operandsOf(parts, 1), letters.rhs.find(column));
  if (!weights || !hoist(first.getLhs()))
    return nullptr;
  auto matmul = cast<ContractOp>(builder.clone(*first));
  matmul.getRhsMutable().set(weights);
  matmul.getResult().setType(tensorType(sizes, elementTypeOf(first)));
  auto places = llvm::map_to_vector(parts, [](Value part) { return part.getLoc(); });
  matmul->setLoc(FusedLoc::get(builder.getContext(), places, builder.getStringAttr(kJoinedTag)));
  return matmul;
}

Value ColumnJoiner::spread(Parts parts) {
  Exprs sizes = sizesOf(parts.front());
  Exprs index = identityIndex(sizes.size());
  auto repeat = [&](Value part, const Expr &count) {
    Exprs wide = sizes;
    wide.push_back(count);
    return hoist(part) ? builder.view(part, wide, index) : nullptr;
  };
  if (llvm::all_equal(parts))
    return repeat(parts.front(), width);
  Exprs whole = sizes;
  whole.push_back(width);
  Operation *op = commonOp(parts);
  if (op && isElementwise(op))
    return applyOnce(parts, whole, [&](Parts operands) { return spread(operands); });
  if (isa_and_present<ViewOp>(op) && sizesAgree(operandsOf(parts, 0))) {
    Exprs map = mapOf(parts.front());
    map.push_back(Expr::variable(sizes.size()));
    Value source = spread(operandsOf(parts, 0));
    return source ? builder.view(source, whole, map) : nullptr;
  }
  SmallVector<Value> columns;
  for (auto [part, count] : llvm::zip_equal(parts, widths))
    if (!isWeight(part) || !columns.emplace_back(repeat(part, count)))
      return nullptr;
  return builder.concat(std::ssize(sizes), columns);
}

Value ColumnJoiner::applyOnce(Parts parts, const Exprs &sizes, function_ref<Value(Parts)> combine) {
  Operation *op = parts.front().getDefiningOp();
  SmallVector<Value> operands;
  for (unsigned number = 0; number < op->getNumOperands(); ++number)
    if (!operands.emplace_back(combine(operandsOf(parts, number))))
      return nullptr;
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  copy->getResult(0).setType(tensorType(sizes, elementTypeOf(parts.front())));
  return copy->getResult(0);
}

Value ColumnJoiner::concatWeights(Parts parts, unsigned axis) {
  bool canMove = llvm::all_of(parts, [&](Value part) { return isWeight(part) && hoist(part); });
  return canMove ? builder.concat(axis, parts) : nullptr;
}

bool ColumnJoiner::isWeight(Value value) const {
  return isFrozen(value) || weightsOnly.contains(value.getDefiningOp());
}

Value ColumnJoiner::hoist(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || op->getBlock() != anchor->getBlock() || op->isBeforeInBlock(anchor))
    return value;
  if (isa<ContractOp>(op) || op->getNumRegions() != 0 || !isMemoryEffectFree(op) ||
      !llvm::all_of(op->getOperands(), [&](Value operand) { return hoist(operand); }))
    return nullptr;
  op->moveBefore(anchor);
  return value;
}

} // namespace fusec
