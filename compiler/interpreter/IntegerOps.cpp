// Elementwise ops from integers to integers.

#include "compiler/interpreter/Ops.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/StringMap.h"

#include <algorithm>
#include <bit>

using namespace mlir;

namespace fusec::reference {
namespace {

/// No op overflows this. Storing a result keeps its low bits, which is how integers wrap.
using Wide = __int128;

/// The operands, read as signed and as unsigned.
struct Pair {
  Wide a;
  Wide b;
  uint64_t ua;
  uint64_t ub;
  unsigned width;
};

struct IntegerFunction {
  Wide (*first)(const Pair &);
  /// For an op with two results.
  Wide (*second)(const Pair &) = nullptr;
  bool divides = false;
};

Wide floorDivide(Wide a, Wide b) { return (a / b) - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0); }

Wide power(const Pair &x) {
  if (x.b < 0 && x.a != 1 && x.a != -1)
    return 0;
  // The unsigned reading of a negative exponent has the same parity.
  uint64_t result = 1;
  for (uint64_t base = x.ua, exponent = x.ub; exponent; base *= base, exponent /= 2)
    if (exponent % 2)
      result *= base;
  return result;
}

bool compareIntegers(arith::CmpIPredicate predicate, const Pair &x) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return x.a == x.b;
  case ne:
    return x.a != x.b;
  case slt:
    return x.a < x.b;
  case sle:
    return x.a <= x.b;
  case sgt:
    return x.a > x.b;
  case sge:
    return x.a >= x.b;
  case ult:
    return x.ua < x.ub;
  case ule:
    return x.ua <= x.ub;
  case ugt:
    return x.ua > x.ub;
  case uge:
    return x.ua >= x.ub;
  }
  llvm_unreachable("unknown predicate");
}

#define RULE(expression) [](const Pair &x) -> Wide { return (expression); }

const llvm::StringMap<IntegerFunction> &integerFunctions() {
  static const llvm::StringMap<IntegerFunction> functions = {
      {"arith.addi", {RULE(x.a + x.b)}},
      {"arith.subi", {RULE(x.a - x.b)}},
      {"arith.muli", {RULE(x.a * x.b)}},
      {"arith.divsi", {.first = RULE(x.a / x.b), .divides = true}},
      {"arith.divui", {.first = RULE(x.ua / x.ub), .divides = true}},
      {"arith.remsi", {.first = RULE(x.a % x.b), .divides = true}},
      {"arith.remui", {.first = RULE(x.ua % x.ub), .divides = true}},
      {"arith.floordivsi", {.first = RULE(floorDivide(x.a, x.b)), .divides = true}},
      {"arith.ceildivsi", {.first = RULE(-floorDivide(-x.a, x.b)), .divides = true}},
      {"arith.ceildivui", {.first = RULE(-floorDivide(-Wide{x.ua}, x.ub)), .divides = true}},
      {"arith.addui_extended", {RULE(x.a + x.b), RULE((Wide{x.ua} + x.ub) >> x.width)}},
      {"arith.mulsi_extended", {RULE(x.a * x.b), RULE((x.a * x.b) >> x.width)}},
      {"arith.mului_extended",
       {RULE(x.a * x.b), RULE((static_cast<unsigned __int128>(x.ua) * x.ub) >> x.width)}},
      {"arith.andi", {RULE(x.ua & x.ub)}},
      {"arith.ori", {RULE(x.ua | x.ub)}},
      {"arith.xori", {RULE(x.ua ^ x.ub)}},
      {"arith.shli", {RULE(x.ub < x.width ? x.ua << x.ub : 0)}},
      {"arith.shrui", {RULE(x.ub < x.width ? x.ua >> x.ub : 0)}},
      {"arith.shrsi", {RULE(x.a >> std::min<uint64_t>(x.ub, x.width))}},
      {"arith.maxsi", {RULE(std::max(x.a, x.b))}},
      {"arith.minsi", {RULE(std::min(x.a, x.b))}},
      {"arith.maxui", {RULE(std::max(x.ua, x.ub))}},
      {"arith.minui", {RULE(std::min(x.ua, x.ub))}},
      {"arith.extsi", {RULE(x.a)}},
      {"arith.extui", {RULE(x.ua)}},
      {"arith.trunci", {RULE(x.a)}},
      {"math.absi", {RULE(x.a < 0 ? -x.a : x.a)}},
      {"math.ctlz", {RULE(x.width - std::bit_width(x.ua))}},
      {"math.cttz", {RULE(x.ua ? std::countr_zero(x.ua) : x.width)}},
      {"math.ctpop", {RULE(std::popcount(x.ua))}},
      {"math.ipowi", {power}},
  };
  return functions;
}

#undef RULE

Bounded mapPairs(const Elementwise &call, bool divides,
                 llvm::function_ref<Wide(const Pair &)> function) {
  unsigned width = bitWidth(call.operands.front().type());
  return call.map([&](int64_t position) {
    Integer a = call.operands.front().integer(position);
    Integer b = call.operands.back().integer(position);
    if (divides && b.value == 0) {
      if (b.known)
        fail("integer division by zero");
      return Integer{0, false};
    }
    Pair pair{a.value, b.value, zeroExtend(a.value, width), zeroExtend(b.value, width), width};
    return Integer{static_cast<int64_t>(function(pair)), a.known && b.known};
  });
}

} // namespace

std::optional<Bounded> applyIntegerOp(const Elementwise &call) {
  if (auto compare = dyn_cast<arith::CmpIOp>(call.op)) {
    arith::CmpIPredicate predicate = compare.getPredicate();
    return mapPairs(call, false, [&](const Pair &x) { return compareIntegers(predicate, x); });
  }
  if (isa<arith::SelectOp>(call.op)) {
    return call.map([&](int64_t position) {
      Integer condition = call.operands[0].integer(position);
      Integer chosen = call.operands[condition.value ? 1 : 2].integer(position);
      Integer other = call.operands[condition.value ? 2 : 1].integer(position);
      chosen.known &= condition.known || (other.known && other.value == chosen.value);
      return chosen;
    });
  }
  auto found = integerFunctions().find(call.op->getName().getStringRef());
  if (found == integerFunctions().end())
    return std::nullopt;
  const IntegerFunction &function = found->second;
  return mapPairs(call, function.divides, call.resultNumber ? function.second : function.first);
}

} // namespace fusec::reference
