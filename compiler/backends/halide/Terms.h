#pragma once

#include "compiler/backends/halide/Interface.h"
#include "dialects/fuse/Fuse.h"

#include <map>

namespace fusec::halide {

/// The type that holds the bits of an element.
Type typeFor(mlir::Type element);
unsigned bitsOf(Type type);

/// Adds terms to a pipeline, each distinct one once.
class Terms {
public:
  /// `symbols` are the kernel's size arguments.
  Terms(Pipeline &pipeline, std::vector<std::string> symbols);

  TermId add(Term term);
  const Term &operator[](TermId id) const { return pipeline.terms[id]; }
  Type typeOf(TermId id) const { return (*this)[id].type; }

  TermId constant(Type type, int64_t value);
  TermId constant(mlir::TypedAttr scalar);
  TermId constantLike(TermId like, int64_t value) { return constant(typeOf(like), value); }
  TermId coordinate(unsigned number) { return add({Op::Coordinate, Type::Local, {}, number}); }
  /// An op whose result has the type of its operands.
  TermId apply(Op op, TermId a, TermId b) { return add({op, typeOf(a), {a, b}}); }
  TermId compare(Op op, TermId a, TermId b) { return add({op, Type::Bool, {a, b}}); }
  TermId cast(Type type, TermId a) { return typeOf(a) == type ? a : add({Op::Cast, type, {a}}); }
  TermId select(TermId condition, TermId a, TermId b);
  TermId both(TermId a, TermId b);
  TermId invert(TermId a) { return apply(Op::Xor, a, constantLike(a, -1)); }
  TermId always() { return constant(Type::Bool, 1); }

  /// The value of `expr`, given that of each variable, as an Index. As a U64 it may wrap.
  TermId index(const Expr &expr, llvm::ArrayRef<TermId> variables = {}, Type type = Type::Index);
  /// The position along each of `extents` of the point with this number, which is not negative.
  llvm::SmallVector<TermId> delinearize(TermId number, llvm::ArrayRef<Expr> extents);

private:
  TermId atom(const Atom &atom, llvm::ArrayRef<TermId> variables);

  Pipeline &pipeline;
  std::vector<std::string> symbols;
  std::map<Term, TermId> known;
};

} // namespace fusec::halide
