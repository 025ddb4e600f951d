#include "passes/schedule/cuda/Vectors.h"

#include "dialects/expr/ExprDivision.h"
#include "passes/schedule/cpu/Layout.h"

namespace fusec::gpu {
namespace {

using Kind = LanePattern::Kind;

/// Adds what it takes for `expr` to be a multiple of the lane count in lane 0. False if it cannot.
bool addAlignment(const StagedKernel &kernel, const Expr &expr, Lanes lanes, Exprs &multiples) {
  Ranges ranges = kernel.ranges;
  unsigned run = ranges.addVariable(ceilDiv(kernel.extent(lanes.axis), lanes.count));
  Expr first = ranges.simplify(expr.replaceVariable(lanes.axis, Expr::variable(run) * lanes.count));
  // Each product of variables may take any value, so its whole coefficient must be a multiple.
  std::map<Expr, Expr, ExprLess> coefficients = {{1, first.constantTerm()}};
  for (const Term &term : first.terms()) {
    Expr varying = 1;
    for (const AtomRef &atom : term.factors)
      if (Expr(atom).hasVariables())
        varying = varying * Expr(atom);
    coefficients[varying] = coefficients[varying] + fixedPart(term);
  }
  for (const auto &[varying, coefficient] : coefficients) {
    std::optional<int64_t> remainder = ranges.simplify(mod(coefficient, lanes.count)).asConstant();
    if (remainder.value_or(0) != 0 || coefficient.overflowed())
      return false;
    if (!remainder)
      multiples.push_back(coefficient);
  }
  return true;
}

} // namespace

std::optional<Expr> laneStride(const StagedKernel &kernel, const Expr &expr, Lanes lanes) {
  bool followsData = false;
  expr.walk([&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Variable && atom.id >= kernel.axisCount)
      followsData |= llvm::any_of(kernel.nodes, [&](const Node &node) {
        return node.kind == Node::Kind::CheckedIndex && node.slot == atom.id &&
               node.variesAlong(lanes.axis);
      });
  });
  return followsData ? std::nullopt : strideInLanes(expr, lanes.axis, lanes.count, kernel.ranges);
}

LanePattern patternOfMargin(const StagedKernel &kernel, const Expr &margin, Lanes lanes) {
  if (lanes.count == 1)
    return {Kind::Same};
  std::optional<Expr> stride = laneStride(kernel, margin, lanes);
  LanePattern same{Kind::Same};
  // The sign changes between two runs, or not at all.
  if (stride == Expr(0) ||
      (stride == Expr(1) && addAlignment(kernel, margin, lanes, same.multiples)) ||
      (stride == Expr(-1) && addAlignment(kernel, margin + 1, lanes, same.multiples)))
    return same;
  return {Kind::Scattered};
}

LanePattern patternOfAccess(const StagedKernel &kernel, const Expr &offset,
                            llvm::ArrayRef<Expr> predicate, Lanes lanes) {
  if (lanes.count == 1)
    return {Kind::Same};
  std::optional<Expr> stride = laneStride(kernel, offset, lanes);
  if (stride != Expr(0) && stride != Expr(1))
    return {Kind::Scattered};
  bool isRun = stride == Expr(1);
  LanePattern pattern{isRun ? Kind::Vector : Kind::Same};
  bool holds = !isRun || addAlignment(kernel, offset, lanes, pattern.multiples);
  for (const Expr &margin : predicate) {
    LanePattern sign = patternOfMargin(kernel, margin, lanes);
    holds &= sign.kind == Kind::Same;
    pattern.multiples.append(sign.multiples);
  }
  if (holds)
    return pattern;
  return {isRun ? Kind::Unaligned : Kind::Scattered};
}

} // namespace fusec::gpu
