#include "dialects/expr/ExprSyntax.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <array>
#include <limits>

using namespace mlir;

namespace fusec {
namespace {

class ExprParser {
public:
  ExprParser(AsmParser &parser, ArrayRef<StringRef> variables)
      : parser(parser), variables(variables) {}

  ParseResult parseSum(Expr &result) {
    if (parseProduct(result))
      return failure();
    while (true) {
      bool adds = succeeded(parser.parseOptionalPlus());
      if (!adds && failed(parser.parseOptionalMinus()))
        return success();
      Expr next;
      if (parseProduct(next))
        return failure();
      result = adds ? result + next : result - next;
    }
  }

private:
  ParseResult parseProduct(Expr &result) {
    if (parseFactor(result))
      return failure();
    while (true) {
      StringRef division;
      if (failed(parser.parseOptionalStar()) &&
          failed(parser.parseOptionalKeyword(&division, {"floordiv", "ceildiv", "mod"})))
        return success();
      SMLoc location = parser.getCurrentLocation();
      Expr next;
      if (parseFactor(next))
        return failure();
      if (division.empty()) {
        result = result * next;
        continue;
      }
      if (next.hasVariables() || next.asConstant().value_or(1) <= 0)
        return parser.emitError(location, "a divisor must be a positive size, got ") << next.str();
      if (division == "mod")
        result = mod(result, next);
      else
        result = division == "floordiv" ? floorDiv(result, next) : ceilDiv(result, next);
    }
  }

  ParseResult parseFactor(Expr &result) {
    constexpr unsigned kMaxDepth = 128;
    if (++depth > kMaxDepth)
      return parser.emitError(parser.getCurrentLocation(), "the expression is nested too deeply");
    ParseResult parsed = parseOperand(result);
    --depth;
    return parsed;
  }

  ParseResult parseOperand(Expr &result) {
    if (succeeded(parser.parseOptionalMinus())) {
      ParseResult parsed = parseFactor(result);
      result = -result;
      return parsed;
    }
    if (succeeded(parser.parseOptionalLParen()))
      return failure(parseSum(result) || parser.parseRParen());
    if (std::string quoted; succeeded(parser.parseOptionalString(&quoted))) {
      result = Expr::symbol(quoted);
      return success();
    }
    if (StringRef name; succeeded(parser.parseOptionalKeyword(&name)))
      return parseNamed(name, result);
    SMLoc location = parser.getCurrentLocation();
    APInt value;
    OptionalParseResult parsed = parser.parseOptionalInteger(value);
    if (!parsed.has_value())
      return parser.emitError(location, "expected a number, an index or a size symbol");
    if (failed(*parsed) || !value.isSignedIntN(64))
      return parser.emitError(location, "the number does not fit in 64 bits");
    result = value.getSExtValue();
    return success();
  }

  ParseResult parseNamed(StringRef name, Expr &result) {
    if (name == "min" || name == "max") {
      Expr other;
      if (parser.parseLParen() || parseSum(result) || parser.parseComma() || parseSum(other) ||
          parser.parseRParen())
        return failure();
      result = name == "min" ? min(result, other) : max(result, other);
      return success();
    }
    const auto *found = llvm::find(variables, name);
    result =
        found == variables.end() ? Expr::symbol(name) : Expr::variable(found - variables.begin());
    return success();
  }

  AsmParser &parser;
  ArrayRef<StringRef> variables;
  unsigned depth = 0;
};

void printOperand(raw_ostream &os, const Expr &expr) {
  const Atom *atom = expr.asAtom();
  bool plain = expr.asConstant().value_or(-1) >= 0 ||
               (atom && atom->kind != Atom::Kind::FloorDiv && atom->kind != Atom::Kind::Mod);
  os << (plain ? "" : "(") << expr << (plain ? "" : ")");
}

void printAtom(raw_ostream &os, const Atom &atom, bool inProduct) {
  switch (atom.kind) {
  case Atom::Kind::Variable:
    os << 'd' << atom.id;
    return;
  case Atom::Kind::Symbol:
    printSymbolName(os, atom.name);
    return;
  case Atom::Kind::FloorDiv:
  case Atom::Kind::Mod:
    os << (inProduct ? "(" : "");
    printOperand(os, atom.lhs);
    os << (atom.kind == Atom::Kind::Mod ? " mod " : " floordiv ");
    printOperand(os, atom.rhs);
    os << (inProduct ? ")" : "");
    return;
  case Atom::Kind::Min:
  case Atom::Kind::Max:
    os << (atom.kind == Atom::Kind::Min ? "min(" : "max(") << atom.lhs << ", " << atom.rhs << ')';
    return;
  case Atom::Kind::Overflow:
    os << "<overflow>";
    return;
  }
}

void printTerm(raw_ostream &os, const Term &term, bool first) {
  bool negative = term.coefficient < 0;
  if (first)
    os << (negative ? "-" : "");
  else
    os << (negative ? " - " : " + ");
  uint64_t magnitude = llvm::AbsoluteValue(term.coefficient);
  bool inProduct = term.factors.size() > 1 || magnitude != 1 || (first && negative);
  llvm::ListSeparator times(" * ");
  for (const AtomRef &atom : term.factors) {
    os << times;
    printAtom(os, *atom, inProduct);
  }
  // The magnitude of the lowest integer would not parse again.
  if (term.coefficient == std::numeric_limits<int64_t>::min())
    os << times << "2 * " << magnitude / 2;
  else if (magnitude != 1 || term.factors.empty())
    os << times << magnitude;
}

} // namespace

ParseResult parseExpr(AsmParser &parser, Expr &result, ArrayRef<StringRef> variables) {
  SMLoc location = parser.getCurrentLocation();
  if (ExprParser(parser, variables).parseSum(result))
    return failure();
  if (result.overflowed())
    return parser.emitError(location, "the expression does not fit in 64 bits");
  return success();
}

void printSymbolName(raw_ostream &os, StringRef name) {
  constexpr std::array kKeywords = {"min", "max", "mod", "floordiv", "ceildiv", "true", "false"};
  bool identifier = !name.empty() && !llvm::isDigit(name.front()) &&
                    llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
  bool likeVariable =
      name.size() > 1 && name.front() == 'd' && llvm::all_of(name.drop_front(), llvm::isDigit);
  if (identifier && !likeVariable && !llvm::is_contained(kKeywords, name)) {
    os << name;
    return;
  }
  os << '"';
  llvm::printEscapedString(name, os);
  os << '"';
}

raw_ostream &operator<<(raw_ostream &os, const Expr &expr) {
  for (const Term &term : expr.terms())
    printTerm(os, term, &term == expr.terms().begin());
  if (expr.constantTerm() != 0 || expr.terms().empty())
    printTerm(os, {expr.constantTerm(), {}}, expr.terms().empty());
  return os;
}

std::string Expr::str() const {
  std::string text;
  llvm::raw_string_ostream(text) << *this;
  return text;
}

std::string toString(ArrayRef<Expr> exprs) {
  std::string text;
  llvm::raw_string_ostream os(text);
  llvm::interleaveComma(exprs, os);
  return "[" + text + "]";
}

std::string Condition::str() const {
  constexpr std::array kSigns = {" == ", " != ", " < ", " <= "};
  return lhs.str() + kSigns[static_cast<size_t>(relation)] + rhs.str();
}

} // namespace fusec
