// Polynomial division, shared by the normal form and the simplifier.
#pragma once

#include "dialects/expr/Expr.h"

namespace fusec {

/// `dividend == quotient * divisor + remainder`.
struct Division {
  Expr quotient;
  Expr remainder;
};

/// Moves every term that the divisor's first term divides into the quotient. A positive constant
/// divisor also leaves the constant term in [0, divisor).
Division divide(const Expr &dividend, const Expr &divisor);

/// The factors of `term` that use no variable, with its coefficient.
Expr fixedPart(const Term &term);

/// A positive expression that divides both `multiple` and the positive `divisor`; 1 if none is
/// found.
Expr commonFactor(const Expr &multiple, const Expr &divisor);

/// `expr == coefficient * atom + rest`, where `rest` has no term with that atom.
struct Isolated {
  Expr coefficient;
  Expr rest;
};
Isolated isolate(const Expr &expr, const Atom &atom);

/// The distinct atoms of the terms, without those nested inside them.
llvm::SmallVector<AtomRef> topAtoms(const Expr &expr);

} // namespace fusec
