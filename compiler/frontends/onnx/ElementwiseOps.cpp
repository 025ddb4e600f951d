// ONNX ops that map element by element.
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/StorageTypes.h"

#include <limits>

using namespace mlir;
using arith::CmpFPredicate;
using arith::CmpIPredicate;

namespace fusec::onnx {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// The node's two inputs, broadcast together.
Operands pair(NodeImporter &n, Kinds allowed) {
  Operand first = n.input(0, allowed);
  Operands operands{first, n.inputLike(1, first)};
  n.broadcastTogether(operands);
  return operands;
}

template <typename FloatOp, typename SignedOp, typename UnsignedOp = SignedOp>
Operand combine(NodeImporter &n, const Operand &a, Value b) {
  if (isFloat(a.type))
    return a.with(n.make<FloatOp>(a.value, b));
  return a.with(isUnsigned(a.type) ? n.make<UnsignedOp>(a.value, b) : n.make<SignedOp>(a.value, b));
}

using Combine = Operand (*)(NodeImporter &, const Operand &, Value);
constexpr Combine kAdd = combine<arith::AddFOp, arith::AddIOp>;
constexpr Combine kSubtract = combine<arith::SubFOp, arith::SubIOp>;
constexpr Combine kMultiply = combine<arith::MulFOp, arith::MulIOp>;
constexpr Combine kDivide = combine<arith::DivFOp, arith::DivSIOp, arith::DivUIOp>;
constexpr Combine kTruncatedRemainder = combine<arith::RemFOp, arith::RemSIOp, arith::RemUIOp>;
constexpr Combine kMax = combine<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>;
constexpr Combine kMin = combine<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>;

template <CmpFPredicate Float, CmpIPredicate Signed, CmpIPredicate Unsigned>
Operand compare(NodeImporter &n, const Operand &a, Value b) {
  if (isFloat(a.type))
    return {n.make<arith::CmpFOp>(Float, a.value, b), DType::Bool};
  return {n.make<arith::CmpIOp>(isUnsigned(a.type) ? Unsigned : Signed, a.value, b), DType::Bool};
}

constexpr Combine kEqual = compare<CmpFPredicate::OEQ, CmpIPredicate::eq, CmpIPredicate::eq>;
constexpr Combine kLess = compare<CmpFPredicate::OLT, CmpIPredicate::slt, CmpIPredicate::ult>;
constexpr Combine kAtMost = compare<CmpFPredicate::OLE, CmpIPredicate::sle, CmpIPredicate::ule>;
constexpr Combine kGreater = compare<CmpFPredicate::OGT, CmpIPredicate::sgt, CmpIPredicate::ugt>;
constexpr Combine kAtLeast = compare<CmpFPredicate::OGE, CmpIPredicate::sge, CmpIPredicate::uge>;

Operand select(NodeImporter &n, Value condition, const Operand &a, Value b) {
  return a.with(n.make<arith::SelectOp>(condition, a.value, b));
}

template <Combine Function, Kinds Allowed = Numbers>
void binary(NodeImporter &n) {
  Operands operands = pair(n, Allowed);
  n.output(Function(n, operands[0], operands[1]));
}

template <typename Op, Kinds Allowed>
void bitwise(NodeImporter &n) {
  binary<combine<Op, Op>, Allowed>(n);
}

Operand fold(NodeImporter &n, Combine function, Operands operands) {
  n.broadcastTogether(operands);
  Operand result = operands.front();
  for (const Operand &operand : llvm::drop_begin(operands))
    result = function(n, result, operand);
  return result;
}

template <Combine Function>
void variadic(NodeImporter &n) {
  n.output(fold(n, Function, n.inputs(Numbers)));
}

template <typename Op>
void unary(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  n.output(x.with(n.make<Op>(x.value)));
}

template <Kinds Allowed>
void invert(NodeImporter &n) {
  Operand x = n.input(0, Allowed);
  n.output(x.with(n.make<arith::XOrIOp>(x.value, n.constantLike(x, -1))));
}

void activation(NodeImporter &n, StringRef name, ArrayRef<NamedAttribute> options = {}) {
  n.output(n.apply(name, n.input(0, Floats), options));
}

void absolute(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  if (isFloat(x.type))
    return unary<math::AbsFOp>(n);
  n.output(isUnsigned(x.type) ? x : x.with(n.make<math::AbsIOp>(x.value)));
}

void negate(NodeImporter &n) {
  Operand x = n.input(0, SignedNumbers);
  if (isFloat(x.type))
    return unary<arith::NegFOp>(n);
  n.output(kSubtract(n, x.with(n.constantLike(x, 0)), x));
}

void reciprocal(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  n.output(kDivide(n, x.with(n.constantLike(x, 1)), x));
}

void relu(NodeImporter &n) {
  Operand x = n.input(0, SignedNumbers);
  n.output(kMax(n, x, n.constantLike(x, 0)));
}

void sign(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  n.output(isUnsigned(x.type) ? kMin(n, x, n.constantLike(x, 1)) : n.apply("sign", x));
}

void mean(NodeImporter &n) {
  Operands operands = n.inputs(Floats);
  Operand total = fold(n, kAdd, operands);
  n.output(kDivide(n, total, n.constantLike(total, static_cast<double>(operands.size()))));
}

void modulo(NodeImporter &n) {
  Operands operands = pair(n, Numbers);
  if (n.flag("fmod") || isUnsigned(operands[0].type))
    return n.output(kTruncatedRemainder(n, operands[0], operands[1]));
  Operand rest = n.apply("remainder", operands);
  // Even a zero has the divisor's sign.
  n.output(isFloat(rest.type) ? rest.with(n.make<math::CopySignOp>(rest.value, operands[1].value))
                              : rest);
}

void power(NodeImporter &n) {
  Operand base = n.input(0, SignedNumbers);
  Operand exponent = n.input(1, Numbers);
  // The two may differ in type. The result has the base's, but neither may lose anything before.
  DType common = base.type;
  if (!isFloat(base.type) && exponent.type != base.type)
    common = isFloat(exponent.type) ? DType::F64 : DType::I64;
  else if (exponent.type == DType::F64)
    common = DType::F64;
  Operands operands{n.cast(base, common), n.cast(exponent, common)};
  n.broadcastTogether(operands);
  Operand result = n.apply("pow", operands);
  if (isFloat(common) && !isFloat(exponent.type)) {
    // A large odd exponent became an even float.
    Value lowestBit =
        n.make<arith::TruncIOp>(tensorType(exponent.sizes(), n.getI1Type()), exponent);
    Operand isOdd = n.broadcastTo({n.evaluator().settle(lowestBit), DType::Bool}, result.sizes());
    Value withSign = n.make<math::CopySignOp>(result.value, operands[0].value);
    result = select(n, isOdd, result.with(withSign), result);
  }
  n.output(n.cast(result, base.type));
}

void bitShift(NodeImporter &n) {
  n.requiredAttribute<std::string>("direction");
  if (n.choice("direction", {"LEFT", "RIGHT"}) == "LEFT")
    return bitwise<arith::ShLIOp, AnyIntegers>(n);
  binary<combine<arith::ShRSIOp, arith::ShRSIOp, arith::ShRUIOp>, AnyIntegers>(n);
}

void where(NodeImporter &n) {
  Operand ifTrue = n.input(1);
  Operands operands{n.input(0, Bools), ifTrue, n.inputLike(2, ifTrue)};
  n.broadcastTogether(operands);
  n.output(select(n, operands[0], operands[1], operands[2]));
}

void clip(NodeImporter &n) {
  Operand x = n.input(0, n.opset() < 11 ? Floats : Numbers);
  auto limit = [&](Combine function, StringRef name, size_t index, float sign) {
    if (n.opset() < 11) {
      float largest = std::numeric_limits<float>::max();
      x = function(n, x, n.constantLike(x, n.real(name, sign * largest)));
    } else if (n.hasInput(index)) {
      x = function(n, x, n.broadcast(n.scalarInput(index, x), x.sizes()));
    } else if (auto type = dyn_cast<FloatType>(typeFor(x.type, n))) {
      // The default is the type's largest number, which an unrounded f16 may still exceed.
      double largest = APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
      x = select(n, kEqual(n, x, n.constantLike(x, sign * kInfinity)),
                 x.with(n.constantLike(x, sign * largest)), x);
    }
  };
  limit(kMax, "min", 1, -1);
  limit(kMin, "max", 2, 1);
  n.output(x);
}

void isNan(NodeImporter &n) {
  Value x = decoded(n, n.input(0, Kinds(Floats | Minifloats)));
  n.output(Operand{n.make<arith::CmpFOp>(CmpFPredicate::UNO, x, x), DType::Bool});
}

void isInfinite(NodeImporter &n) {
  // A model asks this to learn whether a value has left the range of its type.
  Operand x = rounded(n, decoded(n, n.input(0, Kinds(Floats | Minifloats))));
  bool negative = n.flag("detect_negative", true);
  bool positive = n.flag("detect_positive", true);
  if (!negative && !positive)
    return n.output(Operand{n.constant(n.getBoolAttr(false), x.sizes()), DType::Bool});
  if (negative)
    x = x.with(positive ? n.make<math::AbsFOp>(x.value) : n.make<arith::NegFOp>(x.value));
  n.output(kEqual(n, x, n.constantLike(x, kInfinity)));
}

void prelu(NodeImporter &n) {
  if (n.opset() < 7)
    fail("it broadcasts in its own way before opset 7; export the model with a recent opset");
  Operand x = n.input(0, Numbers);
  Operand scaled = kMultiply(n, x, n.broadcastTo(n.inputLike(1, x), x.sizes()));
  n.output(select(n, kLess(n, x, n.constantLike(x, 0)), scaled, x));
}

void selu(NodeImporter &n) {
  bool isFirst = n.opset() < 6;
  activation(n, "elu",
             {n.option("alpha", n.real("alpha", isFirst ? 1.6732F : 1.67326319F)),
              n.option("scale", n.real("gamma", isFirst ? 1.0507F : 1.05070102F))});
}

void celu(NodeImporter &n) {
  double alpha = n.real("alpha", 1);
  activation(n, "elu", {n.option("alpha", alpha), n.option("input_scale", 1 / alpha)});
}

void thresholdedRelu(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Value isAbove = kGreater(n, x, n.constantLike(x, n.real("alpha", 1)));
  n.output(select(n, isAbove, x, n.constantLike(x, 0)));
}

void shrink(NodeImporter &n) {
  Operand given = n.input(0, Numbers);
  Operand x = n.widened(given);
  Value bias = n.constantLike(x, n.real("bias", 0));
  double threshold = n.real("lambd", 0.5);
  Value isAbove = kGreater(n, x, n.constantLike(x, threshold));
  Value isBelow = kLess(n, x, n.constantLike(x, -threshold));
  Value notBelow = select(n, isAbove, kSubtract(n, x, bias), n.constantLike(x, 0));
  n.output(n.cast(select(n, isBelow, kAdd(n, x, bias), notBelow), given.type));
}

void softsign(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  n.output(kDivide(n, x, kAdd(n, x.with(n.make<math::AbsFOp>(x.value)), n.constantLike(x, 1))));
}

Operand gelu(NodeImporter &n) {
  return n.apply("gelu", n.input(0, Floats),
                 n.option("approximate", n.choice("approximate", {"none", "tanh"})));
}

Operand swish(NodeImporter &n) {
  return n.apply("silu", n.input(0, Floats), n.option("alpha", n.real("alpha", 1)));
}

template <Operand (*Gate)(NodeImporter &)>
void gated(NodeImporter &n) {
  Operand gate = Gate(n);
  n.output(kMultiply(n, gate, n.withSizes(n.inputLike(1, gate), gate.sizes())));
}

constexpr OpImporter kOps[] = {
    {"Abs", absolute},
    {"Acos", unary<math::AcosOp>},
    {"Acosh", unary<math::AcoshOp>},
    {"Add", binary<kAdd>},
    {"And", bitwise<arith::AndIOp, Bools>},
    {"Asin", unary<math::AsinOp>},
    {"Asinh", unary<math::AsinhOp>},
    {"Atan", unary<math::AtanOp>},
    {"Atanh", unary<math::AtanhOp>},
    {"BitShift", bitShift},
    {"BitwiseAnd", bitwise<arith::AndIOp, AnyIntegers>},
    {"BitwiseNot", invert<AnyIntegers>},
    {"BitwiseOr", bitwise<arith::OrIOp, AnyIntegers>},
    {"BitwiseXor", bitwise<arith::XOrIOp, AnyIntegers>},
    {"Ceil", unary<math::CeilOp>},
    {"Celu", celu},
    {"Clip", clip},
    {"Cos", unary<math::CosOp>},
    {"Cosh", unary<math::CoshOp>},
    {"Div", binary<kDivide>},
    {"Elu", [](NodeImporter &n) { activation(n, "elu", n.option("alpha", n.real("alpha", 1))); }},
    {"Equal", binary<kEqual, AnyKind>},
    {"Erf", unary<math::ErfOp>},
    {"Exp", unary<math::ExpOp>},
    {"Expm1", unary<math::ExpM1Op>},
    {"Floor", unary<math::FloorOp>},
    {"GeGLU", gated<gelu>},
    {"Gelu", [](NodeImporter &n) { n.output(gelu(n)); }},
    {"Greater", binary<kGreater>},
    {"GreaterOrEqual", binary<kAtLeast>},
    {"HardSigmoid",
     [](NodeImporter &n) {
       activation(
           n, "hard_sigmoid",
           {n.option("alpha", n.real("alpha", 0.2F)), n.option("beta", n.real("beta", 0.5))});
     }},
    {"HardSwish", [](NodeImporter &n) { activation(n, "hard_swish"); }},
    {"IsInf", isInfinite},
    {"IsNaN", isNan},
    {"LeakyRelu",
     [](NodeImporter &n) {
       activation(n, "leaky_relu", n.option("alpha", n.real("alpha", 0.01F)));
     }},
    {"Less", binary<kLess>},
    {"LessOrEqual", binary<kAtMost>},
    {"Log", unary<math::LogOp>},
    {"Log1p", unary<math::Log1pOp>},
    {"Max", variadic<kMax>},
    {"Mean", mean},
    {"Min", variadic<kMin>},
    {"Mish", [](NodeImporter &n) { activation(n, "mish"); }},
    {"Mod", modulo},
    {"Mul", binary<kMultiply>},
    {"Neg", negate},
    {"Not", invert<Bools>},
    {"Or", bitwise<arith::OrIOp, Bools>},
    {"PRelu", prelu},
    {"Pow", power},
    {"Reciprocal", reciprocal},
    {"Relu", relu},
    {"Round", unary<math::RoundEvenOp>},
    {"Selu", selu},
    {"Shrink", shrink},
    {"Sigmoid", [](NodeImporter &n) { activation(n, "sigmoid"); }},
    {"Sign", sign},
    {"Sin", unary<math::SinOp>},
    {"Sinh", unary<math::SinhOp>},
    {"Softplus", [](NodeImporter &n) { activation(n, "softplus"); }},
    {"Softsign", softsign},
    {"Sqrt", unary<math::SqrtOp>},
    {"Sub", binary<kSubtract>},
    {"Sum", variadic<kAdd>},
    {"SwiGLU", gated<swish>},
    {"Swish", [](NodeImporter &n) { n.output(swish(n)); }},
    {"Tan", unary<math::TanOp>},
    {"Tanh", unary<math::TanhOp>},
    {"ThresholdedRelu", thresholdedRelu},
    {"Where", where},
    {"Xor", bitwise<arith::XOrIOp, Bools>},
};

} // namespace

ArrayRef<OpImporter> elementwiseOps() { return kOps; }

} // namespace fusec::onnx
