#include "compiler/backends/halide/Terms.h"

#include "runtime/support/Error.h"

using llvm::ArrayRef;
using llvm::SmallVector;

namespace fusec::halide {

Type typeFor(mlir::Type element) {
  switch (element.getIntOrFloatBitWidth()) {
  case 1:
    return Type::Bool;
  case 8:
    return Type::U8;
  case 16:
    return Type::U16;
  case 32:
    return Type::U32;
  default:
    return Type::U64;
  }
}

unsigned bitsOf(Type type) {
  constexpr std::array kBits{1U, 8U, 16U, 32U, 64U, 64U, 32U};
  return kBits[static_cast<size_t>(type)];
}

Terms::Terms(Pipeline &pipeline, std::vector<std::string> symbols)
    : pipeline(pipeline), symbols(std::move(symbols)) {
  pipeline.sizeCount = this->symbols.size();
}

TermId Terms::add(Term term) {
  auto [entry, isNew] = known.try_emplace(term, pipeline.terms.size());
  if (isNew)
    pipeline.terms.push_back(std::move(term));
  return entry->second;
}

TermId Terms::constant(Type type, int64_t value) {
  if (type < Type::U64)
    value &= llvm::maskTrailingOnes<uint32_t>(bitsOf(type));
  return add({Op::Constant, type, {}, value});
}

TermId Terms::constant(mlir::TypedAttr scalar) {
  auto real = llvm::dyn_cast<mlir::FloatAttr>(scalar);
  llvm::APInt bits =
      real ? real.getValue().bitcastToAPInt() : llvm::cast<mlir::IntegerAttr>(scalar).getValue();
  return constant(typeFor(scalar.getType()), bits.getSExtValue());
}

TermId Terms::select(TermId condition, TermId a, TermId b) {
  return condition == always() ? a : add({Op::Select, typeOf(a), {condition, a, b}});
}

TermId Terms::both(TermId a, TermId b) {
  if (a == always() || b == always())
    return a == always() ? b : a;
  return apply(Op::And, a, b);
}

TermId Terms::index(const Expr &expr, ArrayRef<TermId> variables, Type type) {
  std::optional<TermId> sum;
  for (const fusec::Term &term : expr.terms()) {
    TermId value = constant(type, term.coefficient);
    for (const AtomRef &factor : term.factors)
      value = apply(Op::Multiply, cast(type, atom(*factor, variables)), value);
    sum = sum ? apply(Op::Add, *sum, value) : value;
  }
  TermId offset = constant(type, expr.constantTerm());
  return sum ? apply(Op::Add, *sum, offset) : offset;
}

TermId Terms::atom(const Atom &atom, ArrayRef<TermId> variables) {
  auto lhs = [&] { return index(atom.lhs, variables); };
  auto rhs = [&] { return index(atom.rhs, variables); };
  switch (atom.kind) {
  case Atom::Kind::Variable:
    return variables[atom.id];
  case Atom::Kind::Symbol:
    return add({Op::Size, Type::Index, {}, llvm::find(symbols, atom.name) - symbols.begin()});
  // Halide's division is Euclidean, which for a positive divisor rounds down, and by zero gives 0.
  case Atom::Kind::FloorDiv:
    return apply(Op::Divide, lhs(), rhs());
  case Atom::Kind::Mod:
    return apply(Op::Modulo, lhs(), rhs());
  case Atom::Kind::Min:
    return apply(Op::Min, lhs(), rhs());
  case Atom::Kind::Max:
    return apply(Op::Max, lhs(), rhs());
  case Atom::Kind::Overflow:
    break;
  }
  fail("an index expression does not fit in 64 bits; use smaller numbers in fuse.iota and "
       "fuse.view, and arith ops for what may wrap");
}

SmallVector<TermId> Terms::delinearize(TermId number, ArrayRef<Expr> extents) {
  SmallVector<TermId> positions(extents.size(), number);
  for (size_t axis = extents.size(); axis-- > 1;) {
    TermId extent = index(extents[axis]);
    positions[axis - 1] = apply(Op::Divide, positions[axis], extent);
    positions[axis] = apply(Op::Modulo, positions[axis], extent);
  }
  return positions;
}

} // namespace fusec::halide
