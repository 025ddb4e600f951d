#include "passes/common/HostSizes.h"

using namespace mlir;

namespace fusec {
namespace {

struct ExprEmitter {
  Value emit(const Expr &expr) {
    Value sum;
    for (const Term &term : expr.terms()) {
      Value product = term.coefficient == 1 ? nullptr : number(term.coefficient);
      for (const AtomRef &atom : term.factors)
        product = join<arith::MulIOp>(product, emit(*atom));
      sum = join<arith::AddIOp>(sum, product);
    }
    return sum && expr.constantTerm() == 0 ? sum
                                           : join<arith::AddIOp>(sum, number(expr.constantTerm()));
  }

  Value emit(const Atom &atom) {
    if (atom.kind == Atom::Kind::Variable)
      return variables[atom.id];
    if (atom.kind == Atom::Kind::Symbol)
      return symbols.at(atom.name);
    Value lhs = emit(atom.lhs);
    Value rhs = emit(atom.rhs);
    if (atom.kind == Atom::Kind::Min)
      return join<arith::MinSIOp>(lhs, rhs);
    if (atom.kind == Atom::Kind::Max)
      return join<arith::MaxSIOp>(lhs, rhs);
    if (ranges.provesNonNegative(atom.rhs - 1))
      return divide(atom, lhs, rhs);
    // The size of an empty tensor may be a divisor, and the result is then 0.
    Value result = divide(atom, lhs, join<arith::MaxSIOp>(rhs, number(1)));
    return join<arith::MulIOp>(result, join<arith::MinSIOp>(rhs, number(1)));
  }

  Value divide(const Atom &atom, Value lhs, Value rhs) {
    bool isMod = atom.kind == Atom::Kind::Mod;
    if (ranges.provesNonNegative(atom.lhs))
      return isMod ? join<arith::RemUIOp>(lhs, rhs) : join<arith::DivUIOp>(lhs, rhs);
    Value raised = join<arith::AddIOp>(join<arith::RemSIOp>(lhs, rhs), rhs);
    Value remainder = join<arith::RemUIOp>(raised, rhs);
    return isMod ? remainder : join<arith::DivSIOp>(join<arith::SubIOp>(lhs, remainder), rhs);
  }

  Value number(int64_t value) { return arith::ConstantIndexOp::create(builder, value); }

  template <typename Op>
  Value join(Value lhs, Value rhs) {
    return lhs ? Op::create(builder, lhs, rhs) : rhs;
  }

  ImplicitLocOpBuilder &builder;
  const Ranges &ranges;
  const llvm::StringMap<Value> &symbols;
  ArrayRef<Value> variables;
};

} // namespace

std::optional<std::string> HostSizes::findUnbound(const Expr &expr) const {
  std::optional<std::string> unbound;
  expr.walk([&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Symbol && !values.contains(atom.name))
      unbound = atom.name;
  });
  return unbound;
}

Value HostSizes::emit(ImplicitLocOpBuilder &builder, const Expr &expr, const Ranges &ranges,
                      ArrayRef<Value> variables) const {
  return ExprEmitter{builder, ranges, values, variables}.emit(expr);
}

} // namespace fusec
