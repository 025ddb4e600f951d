#include "test/unit/random/Generator.h"

using namespace mlir;

namespace fusec::fuzz {
namespace {

/// One of the named ops, with the type of its first operand for each result.
Value anyOf(Generator &g, std::initializer_list<StringRef> names, ArrayRef<Value> operands,
            size_t results = 1) {
  OperationState state(g.getLoc(), g.among(names), operands,
                       SmallVector<Type>(results, operands.front().getType()));
  return g.OpBuilder::create(state)->getResult(g.below(results));
}

/// Most of the time, keeps NaN from taking over the graph and hiding every other fault.
Value mostlyPositive(Generator &g, Value x) {
  if (g.oneIn(5))
    return x;
  Value magnitude = g.make<math::AbsFOp>(x);
  return g.make<arith::AddFOp>(magnitude, g.constantLike(x, g.among({0.125, 1.0})));
}

Value arithmetic(Generator &g, Value x) {
  SmallVector<Value> operands{x, g.operandLike(x)};
  g.shuffle(operands);
  if (isFloat(x))
    return anyOf(g, {"arith.addf", "arith.subf", "arith.mulf"}, operands);
  return anyOf(g, {"arith.addi", "arith.subi", "arith.muli"}, operands);
}

Value playArithmetic(Generator &g) { return arithmetic(g, g.pick()); }

Value playFloatBinary(Generator &g) {
  Value x = g.pickFloat();
  if (g.oneIn(3))
    return g.make<arith::DivFOp>(x, mostlyPositive(g, g.operandLike(x)));
  return anyOf(g, {"arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"},
               {x, g.operandLike(x)});
}

Value playFloatTernary(Generator &g) {
  Value x = g.pickFloat();
  return anyOf(g, {"math.fma", "math.fma", "math.clampf"}, {x, g.operandLike(x), g.operandLike(x)});
}

Value playFloatUnary(Generator &g) {
  Value x = g.pickFloat();
  if (g.oneIn(3))
    return g.make<math::SqrtOp>(mostlyPositive(g, x));
  return anyOf(g, {"arith.negf", "math.absf"}, x);
}

Value playElementary(Generator &g) {
  Value x = g.pickFloat();
  switch (g.below(8)) {
  case 0:
  case 1:
    return anyOf(g,
                 {"math.log", "math.log2", "math.log10", "math.log1p", "math.rsqrt", "math.acosh"},
                 mostlyPositive(g, x));
  case 2:
    return anyOf(g, {"math.asin", "math.acos", "math.atanh", "math.tan"},
                 g.make<arith::MulFOp>(x, g.constantLike(x, 0.25)));
  case 3:
    if (g.oneIn(3))
      return g.make<math::FPowIOp>(x, g.operand(sizesOf(x), g.getIntegerType(g.among({32, 64}))));
    return anyOf(g, {"math.powf", "math.atan2"}, {mostlyPositive(g, x), g.operandLike(x)});
  default:
    return anyOf(g,
                 {"math.exp", "math.exp", "math.exp2", "math.expm1", "math.sin", "math.cos",
                  "math.atan", "math.sinh", "math.cosh", "math.tanh", "math.asinh", "math.erf",
                  "math.erfc", "math.cbrt"},
                 x);
  }
}

Value playFloatJump(Generator &g) {
  Value x = g.exact(g.pickFloat());
  if (g.oneIn(3))
    return anyOf(g, {"arith.remf", "math.copysign"}, {x, g.operandLike(x, true)});
  return anyOf(g, {"math.floor", "math.ceil", "math.trunc", "math.round", "math.roundeven"}, x);
}

Value playIntegerBinary(Generator &g) {
  Value x = g.pickInteger();
  if (g.oneIn(10))
    return anyOf(g, {"arith.mulsi_extended", "arith.mului_extended"}, {x, g.operandLike(x)}, 2);
  return anyOf(g,
               {"arith.andi", "arith.ori", "arith.xori", "arith.shli", "arith.shrsi", "arith.shrui",
                "arith.maxsi", "arith.minsi", "arith.maxui", "arith.minui", "math.ipowi"},
               {x, g.operandLike(x)});
}

Value playIntegerUnary(Generator &g) {
  return anyOf(g, {"math.absi", "math.ctlz", "math.cttz", "math.ctpop"}, g.pickInteger());
}

Value playDivision(Generator &g) {
  Value x = g.pickInteger();
  // A divisor straight from memory shows whether lanes past the end, which load 0, raise a fault.
  Value divisor = g.oneIn(2) ? g.input(sizesOf(x), elementTypeOf(x), Domain{Domain::Kind::NonZero})
                             : g.make<arith::OrIOp>(g.operandLike(x), g.constantLike(x, 1));
  if (g.oneIn(4))
    divisor = g.constantLike(x, g.among({-1, 1, 3, -7}));
  // This one is 0 just when there is nothing to divide.
  if (g.oneIn(4))
    divisor = g.convert(g.iota(sizesOf(x), min(product(sizesOf(x)), 1)), elementTypeOf(x));
  return anyOf(g,
               {"arith.divsi", "arith.divui", "arith.remsi", "arith.remui", "arith.floordivsi",
                "arith.ceildivsi", "arith.ceildivui"},
               {x, divisor});
}

Value condition(Generator &g, Value x) {
  Value y = g.oneIn(10) ? x : g.operandLike(x, true);
  if (!isFloat(x))
    return g.make<arith::CmpIOp>(
        static_cast<arith::CmpIPredicate>(g.below(arith::getMaxEnumValForCmpIPredicate() + 1)), x,
        y);
  if (!g.oneIn(5))
    return g.make<arith::CmpFOp>(
        static_cast<arith::CmpFPredicate>(g.below(arith::getMaxEnumValForCmpFPredicate() + 1)), x,
        y);
  StringRef name =
      g.among<StringRef>({"math.isnan", "math.isinf", "math.isfinite", "math.isnormal"});
  OperationState state(g.getLoc(), name, x, tensorType(sizesOf(x), g.getI1Type()));
  return g.OpBuilder::create(state)->getResult(0);
}

Value playComparison(Generator &g) { return condition(g, g.exact(g.pick())); }

Value playSelect(Generator &g) {
  Value x = g.pick();
  Value mask = g.oneIn(2) ? g.operand(sizesOf(x), g.getI1Type())
                          : condition(g, g.operand(sizesOf(x), g.anyType(), true));
  SmallVector<Value> choices{x, g.operandLike(x)};
  g.shuffle(choices);
  return g.make<arith::SelectOp>(mask, choices[0], choices[1]);
}

Value playCast(Generator &g) { return g.cast(g.pick(), g.anyType()); }

Value playBitcast(Generator &g) {
  Type real = g.anyFloatType();
  Type integer = g.getIntegerType(real.getIntOrFloatBitWidth());
  bool toInteger = g.oneIn(2);
  Value x = g.cast(g.exact(g.pick()), toInteger ? real : integer);
  return g.make<arith::BitcastOp>(tensorType(sizesOf(x), toInteger ? integer : real), x);
}

Value playActivation(Generator &g) {
  Value x = g.pickFloat();
  if (g.oneIn(5))
    return g.composite("pow",
                       {mostlyPositive(g, x), g.constantLike(x, g.among({2.0, 0.5, -1.0, 1.7}))},
                       x.getType());
  StringRef name = g.among<StringRef>(
      {"gelu", "silu", "sigmoid", "softplus", "mish", "elu", "leaky_relu", "hard_swish"});
  return g.composite(name, x, x.getType());
}

constexpr Move kMoves[] = {
    {10, playArithmetic}, {3, playFloatBinary}, {2, playFloatTernary},  {2, playFloatUnary},
    {5, playElementary},  {2, playFloatJump},   {3, playIntegerBinary}, {1, playIntegerUnary},
    {2, playDivision},    {2, playComparison},  {3, playSelect},        {5, playCast},
    {1, playBitcast},     {2, playActivation},
};

} // namespace

ArrayRef<Move> elementwiseMoves() { return kMoves; }

Value decorate(Generator &g, Value value) {
  while (g.oneIn(2))
    value = isFloat(value) && g.oneIn(4) ? anyOf(g, {"math.tanh", "math.absf"}, value)
                                         : arithmetic(g, value);
  return value;
}

} // namespace fusec::fuzz
