#include "compiler/backends/halide/Point.h"

namespace fusec::halide {
namespace {

/// `a floordiv c + k` is not negative exactly when `a + k*c` is not, and likewise with a minus.
Expr withoutDivision(const Expr &margin) {
  if (margin.terms().size() != 1 || margin.terms().front().factors.size() != 1)
    return margin;
  int64_t sign = margin.terms().front().coefficient;
  const Atom &atom = *margin.terms().front().factors.front();
  if (atom.kind != Atom::Kind::FloorDiv || !atom.rhs.asConstant() || (sign != 1 && sign != -1))
    return margin;
  return sign == 1 ? atom.lhs + atom.rhs * margin.constantTerm()
                   : atom.rhs * (margin.constantTerm() + 1) - 1 - atom.lhs;
}

} // namespace

Point::Point(const StagedKernel &kernel, Terms &terms, Arithmetic &arithmetic,
             llvm::ArrayRef<TermId> position)
    : kernel(kernel), terms(terms), arithmetic(arithmetic), variables(position),
      values(kernel.nodes.size()), rowExists(terms.always()) {
  variables.resize(kernel.ranges.variableCount());
}

TermId Point::valueOf(NodeId root) {
  std::vector<bool> needed(root + 1);
  needed[root] = true;
  for (NodeId id = root + 1; id-- > 0;)
    if (const Node &node = kernel.nodes[id]; needed[id] && !values[id])
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
  for (NodeId id = 0; id <= root; ++id)
    if (needed[id] && !values[id])
      values[id] = translate(id);
  return *values[root];
}

TermId Point::translate(NodeId id) {
  const Node &node = kernel.nodes[id];
  auto operands = llvm::map_to_vector(node.operands, [&](NodeId input) { return *values[input]; });
  auto after = [&](TermId first, TermId value) {
    return terms.add({Op::After, terms.typeOf(value), {first, value}});
  };
  switch (node.kind) {
  case Node::Kind::Constant:
    return terms.constant(node.constant);
  case Node::Kind::Index:
    return terms.index(node.expr, variables, Type::U64);
  case Node::Kind::Load: {
    // A load that must not happen reads the first element, which even an empty buffer has.
    TermId offset = terms.select(applies(node), index(node.expr), terms.constant(Type::Index, 0));
    return terms.add({Op::Load, typeFor(node.type), {offset}, node.slot});
  }
  case Node::Kind::Compute: {
    TermId result = arithmetic.compute(node.op, node.slot, operands);
    if (!node.mayFault())
      return result;
    TermId isZero = terms.compare(Op::Equal, operands[1], terms.constantLike(operands[1], 0));
    return after(report(id, isZero, terms.constant(Type::U64, 0)), result);
  }
  case Node::Kind::Combine:
    return arithmetic.combine(node.combiner, node.type, operands[0], operands[1]);
  case Node::Kind::Convert:
    return arithmetic.convert(kernel.nodes[node.operands[0]].type, node.type, operands[0],
                              node.zeroExtends);
  case Node::Kind::Choose:
    return terms.select(holds(node.expr), operands[0], operands[1]);
  case Node::Kind::CheckedIndex:
    return checkIndex(id);
  case Node::Kind::Gathered:
    for (NodeId check : node.after)
      operands[0] = after(*values[check], operands[0]);
    return operands[0];
  case Node::Kind::Scanned:
  case Node::Kind::Reduced:
  case Node::Kind::Contracted:
    break;
  }
  llvm_unreachable("the caller defines it");
}

TermId Point::holds(const Expr &given) {
  Expr margin = withoutDivision(given);
  std::optional<Expr> stride = lanes ? margin.strideAlong(lanes->axis) : std::nullopt;
  if (stride != Expr(1) && stride != Expr(-1))
    return terms.compare(Op::Less, terms.constant(Type::Index, -1), index(margin));
  // Lanes of 32 bits compare twice as fast, and a tile is far shorter than this.
  constexpr int64_t kFar = 1 << 30;
  llvm::SmallVector<TermId> atStart = variables;
  atStart[lanes->axis] = lanes->start;
  TermId first = terms.index(margin, atStart);
  first = terms.apply(Op::Max, first, terms.constantLike(first, -kFar));
  first = terms.cast(Type::Local, terms.apply(Op::Min, first, terms.constantLike(first, kFar)));
  return terms.compare(
      Op::Less, terms.constantLike(first, -1),
      terms.apply(stride == Expr(1) ? Op::Add : Op::Subtract, first, lanes->coordinate));
}

TermId Point::applies(const Node &node) {
  TermId all = (node.axes & kernel.innerAxes()) != 0 ? rowExists : terms.always();
  for (const Expr &margin : node.predicate)
    all = terms.both(all, holds(margin));
  // An index into an empty axis has been reported, but has no valid value to go on with.
  for (NodeId check : node.after)
    if (Expr margin = kernel.nodes[check].expr - 1; !kernel.ranges.provesNonNegative(margin))
      all = terms.both(all, holds(margin));
  return all;
}

TermId Point::report(NodeId id, TermId isBad, TermId detail) {
  llvm::SmallVector<NodeId> faults = kernel.faults();
  return terms.add({Op::Fault,
                    Type::Bool,
                    {terms.both(isBad, applies(kernel.nodes[id])), detail},
                    llvm::find(faults, id) - faults.begin() + 1});
}

TermId Point::checkIndex(NodeId id) {
  const Node &node = kernel.nodes[id];
  TermId raw = *values[node.operands.front()];
  TermId size = terms.cast(Type::U64, index(node.expr));
  TermId position = raw;
  if (node.wraps)
    position = terms.select(terms.compare(Op::Less, terms.constantLike(raw, INT64_MAX), raw),
                            terms.apply(Op::Add, raw, size), raw);
  TermId isInside = terms.compare(Op::Less, position, size);
  position = terms.add({Op::After,
                        Type::U64,
                        {report(id, terms.invert(isInside), raw),
                         terms.select(isInside, position, terms.constantLike(raw, 0))}});
  variables[node.slot] = terms.cast(Type::Index, position);
  return position;
}

} // namespace fusec::halide
