#include "passes/import/linalg/Loops.h"

#include "dialects/fuse/HostOps.h"
#include "passes/common/Limits.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::importing {
namespace {

Expr toExpr(AffineExpr expr, ArrayRef<Expr> dims, ArrayRef<Expr> symbols) {
  if (auto dim = dyn_cast<AffineDimExpr>(expr))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return symbols[symbol.getPosition()];
  if (auto number = dyn_cast<AffineConstantExpr>(expr))
    return number.getValue();
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Expr lhs = toExpr(binary.getLHS(), dims, symbols);
  Expr rhs = toExpr(binary.getRHS(), dims, symbols);
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return lhs + rhs;
  case AffineExprKind::Mul:
    return lhs * rhs;
  case AffineExprKind::Mod:
    return mod(lhs, rhs);
  case AffineExprKind::FloorDiv:
    return floorDiv(lhs, rhs);
  default:
    return ceilDiv(lhs, rhs);
  }
}

/// A broadcast or a transpose. A slice must stay, so that reading past its end is found.
bool keepsWholeAxes(ViewOp view) {
  Exprs sizes = sizesOf(view);
  for (auto [index, size] : llvm::zip_equal(view.getMap().getResults(), sizesOf(view.getSource())))
    if (index.asVariable() ? sizes[*index.asVariable()] != size : index != 0 || size != 1)
      return false;
  return true;
}

/// Steps from a tensor to the one that its element at `index` comes from.
bool stepToSource(Value &tensor, Exprs &index, const Ranges &ranges) {
  bool isFixed = llvm::all_of(index, [](const Expr &at) { return at.asConstant().has_value(); });
  if (auto view = tensor.getDefiningOp<ViewOp>(); view && (isFixed || keepsWholeAxes(view))) {
    index = llvm::map_to_vector<4>(view.getMap().getResults(), [&](const Expr &result) {
      return ranges.simplify(result.compose(index));
    });
    tensor = view.getSource();
    return true;
  }
  if (auto concat = tensor.getDefiningOp<ConcatOp>(); concat && isFixed) {
    Expr position = index[concat.getAxis()];
    for (Value part : concat.getInputs()) {
      Expr size = sizesOf(part)[concat.getAxis()];
      if (ranges.provesWithin(position, size)) {
        index[concat.getAxis()] = position;
        tensor = part;
        return true;
      }
      position = position - size;
    }
  }
  return false;
}

TypedAttr constantAt(Value tensor, ArrayRef<Expr> index) {
  Exprs sizes = sizesOf(tensor);
  if (auto enter = tensor.getDefiningOp<EnterOp>())
    tensor = enter.getSource();
  auto literal = tensor.getDefiningOp<arith::ConstantOp>();
  auto elements = literal ? dyn_cast<DenseElementsAttr>(literal.getValue()) : nullptr;
  int64_t offset = linearize(index, sizes).asConstant().value_or(-1);
  if (!elements || offset < 0 || offset >= elements.size())
    return nullptr;
  return cast<TypedAttr>(elements.getValues<Attribute>()[offset]);
}

} // namespace

Loops::Loops(Importer &b, ArrayRef<Expr> extents) : b(b), extents(extents) {
  if (std::ssize(extents) > kMaxGraphRank)
    fail("it has {} loops or axes; merge some, so that at most {} are left", extents.size(),
         kMaxGraphRank);
}

Element Loops::operator[](Value host) {
  auto found = elements.find(host);
  return found == elements.end() ? b.scalarOf(host) : found->second;
}

LoopSet Loops::loopsOf(ArrayRef<Expr> exprs) {
  LoopSet loops = 0;
  for (const Expr &expr : exprs)
    expr.walk([&](const Atom &atom) {
      if (atom.kind == Atom::Kind::Variable)
        loops |= LoopSet{1} << atom.id;
    });
  return loops;
}

SmallVector<unsigned> Loops::members(LoopSet loops) {
  SmallVector<unsigned> found;
  for (; loops != 0; loops &= loops - 1)
    found.push_back(llvm::countr_zero(loops));
  return found;
}

Exprs Loops::extentsOf(LoopSet loops) const {
  return llvm::map_to_vector<4>(members(loops), [&](unsigned loop) { return extents[loop]; });
}

Exprs Loops::renumbering(LoopSet loops) const {
  Exprs axes(extents.size());
  for (auto [axis, loop] : llvm::enumerate(members(loops)))
    axes[loop] = Expr::variable(axis);
  return axes;
}

Element Loops::constant(TypedAttr value) {
  auto integer = dyn_cast<IntegerAttr>(value);
  Type type = b.graphElement(value.getType());
  if (!integer)
    return {b.constant(value)};
  APInt bits = integer.getValue();
  int64_t number =
      type.isInteger(1) ? static_cast<int64_t>(bits.getZExtValue()) : bits.getSExtValue();
  return {b.constant(b.getIntegerAttr(type, bits)), 0, {number}};
}

Element Loops::index(const Expr &expr) {
  Expr simple = ranges().simplify(expr);
  if (simple.overflowed())
    fail("an index does not fit in 64 bits");
  if (std::optional<int64_t> number = simple.asConstant())
    return constant(b.getI64IntegerAttr(*number));
  LoopSet loops = loopsOf(simple);
  return {b.iota(extentsOf(loops), simple.compose(renumbering(loops))), loops, {simple}};
}

Exprs Loops::apply(AffineMap map, ArrayRef<Expr> operands) const {
  if (map.getNumInputs() != operands.size())
    fail("its indexing maps have symbols; write numbers in their place");
  return llvm::map_to_vector<4>(map.getResults(), [&](AffineExpr result) {
    return toExpr(result, operands, operands.drop_front(map.getNumDims()));
  });
}

Element Loops::read(Value tensor, ArrayRef<Expr> at) {
  Ranges domain = ranges();
  Exprs position = domain.simplify(at);
  if (llvm::any_of(position, [](const Expr &expr) { return expr.overflowed(); }))
    fail("an index does not fit in 64 bits");
  while (stepToSource(tensor, position, domain)) {
  }
  if (auto iota = tensor.getDefiningOp<IotaOp>())
    return index(iota.getExpr().compose(position));
  if (TypedAttr value = constantAt(tensor, position))
    return constant(value);
  LoopSet loops = loopsOf(position);
  Exprs axes = renumbering(loops);
  for (Expr &expr : position)
    expr = expr.compose(axes);
  return {b.view(tensor, extentsOf(loops), position), loops};
}

Element Loops::gather(Value tensor, ArrayRef<Element> at) {
  Exprs proved;
  LoopSet loops = 0;
  for (auto [position, size] : llvm::zip_equal(at, sizesOf(tensor))) {
    loops |= position.loops;
    if (position.known.expr && ranges().provesWithin(*position.known.expr, size))
      proved.push_back(*position.known.expr);
  }
  if (proved.size() == at.size())
    return read(tensor, proved);
  auto indices =
      llvm::map_to_vector(at, [&](const Element &position) { return spread(position, loops); });
  return {b.gather(tensor, indices, /*wrap=*/false), loops};
}

Element Loops::combine(Combiner combiner, const Element &lhs, const Element &rhs) {
  LoopSet loops = lhs.loops | rhs.loops;
  Value first = spread(lhs, loops);
  return {createCombine(b, combiner, first, spread(rhs, loops)), loops};
}

Element Loops::select(const Element &condition, const Element &yes, const Element &no) {
  if (std::optional<int64_t> fixed =
          condition.known.expr ? condition.known.expr->asConstant() : std::nullopt)
    return *fixed != 0 ? yes : no;
  LoopSet loops = condition.loops | yes.loops | no.loops;
  std::array operands = {spread(condition, loops), spread(yes, loops), spread(no, loops)};
  return {b.make<arith::SelectOp>(operands[0], operands[1], operands[2]), loops};
}

Element Loops::resize(const Element &integer, Type to, bool isUnsigned) {
  unsigned from = elementTypeOf(integer.tensor).getIntOrFloatBitWidth();
  Type type = tensorType(sizesOf(integer.tensor), to);
  if (from == to.getIntOrFloatBitWidth())
    return integer;
  if (from > to.getIntOrFloatBitWidth())
    return {b.make<arith::TruncIOp>(type, integer.tensor), integer.loops};
  return {isUnsigned ? b.make<arith::ExtUIOp>(type, integer.tensor)
                     : b.make<arith::ExtSIOp>(type, integer.tensor),
          integer.loops};
}

Element Loops::reduce(Combiner combiner, const Element &terms, LoopSet reduced) {
  LoopSet loops = terms.loops | reduced;
  SmallVector<int64_t> axes;
  for (auto [axis, loop] : llvm::enumerate(members(loops)))
    if ((reduced >> loop & 1) != 0)
      axes.push_back(static_cast<int64_t>(axis));
  return {b.reduce(combiner, spread(terms, loops), axes), loops & ~reduced};
}

Value Loops::spread(const Element &element, LoopSet loops) {
  return toTensor(element, llvm::map_to_vector<4>(members(loops), Expr::variable));
}

Value Loops::toTensor(const Element &element) {
  return toTensor(element, identityIndex(extents.size()));
}

Value Loops::toTensor(const Element &element, ArrayRef<Expr> at) {
  Exprs sizes;
  Exprs axisOfLoop(extents.size());
  for (auto [axis, expr] : llvm::enumerate(at)) {
    std::optional<unsigned> loop = expr.asVariable();
    sizes.push_back(loop ? extents[*loop] : 1);
    if (loop)
      axisOfLoop[*loop] = Expr::variable(axis);
  }
  Exprs map = llvm::map_to_vector<4>(members(element.loops),
                                     [&](unsigned loop) { return axisOfLoop[loop]; });
  if (auto iota = element.tensor.getDefiningOp<IotaOp>(); iota && sizes != sizesOf(iota))
    return b.iota(sizes, iota.getExpr().compose(map));
  return b.view(element.tensor, sizes, map);
}

} // namespace fusec::importing
