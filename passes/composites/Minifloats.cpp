#include "passes/composites/Minifloats.h"

#include "runtime/support/Error.h"

#include <cmath>

using namespace mlir;

namespace fusec::composites {
namespace {

using Predicate = arith::CmpIPredicate;

/// What the codes stand for that are no finite number.
enum class Specials : uint8_t {
  None,
  /// The magnitudes above the largest are NaN.
  Nan,
  /// The first of those is an infinity.
  InfinityAndNan,
  /// The code of -0 is NaN.
  NanForNegativeZero,
};

struct Format {
  llvm::StringLiteral name;
  int width;
  int mantissaBits;
  int bias;
  /// The code of the largest finite number.
  int largest;
  Specials specials;

  int signBit() const { return 1 << (width - 1); }
  /// It has neither a sign nor a zero.
  bool isPowerOfTwo() const { return mantissaBits == 0; }
};

constexpr Format kFormats[] = {{"f8e4m3fn", 8, 3, 7, 0x7e, Specials::Nan},
                               {"f8e4m3fnuz", 8, 3, 8, 0x7f, Specials::NanForNegativeZero},
                               {"f8e5m2", 8, 2, 15, 0x7b, Specials::InfinityAndNan},
                               {"f8e5m2fnuz", 8, 2, 16, 0x7f, Specials::NanForNegativeZero},
                               {"f8e8m0", 8, 0, 127, 0xfe, Specials::Nan},
                               {"f4e2m1", 4, 1, 1, 0x7, Specials::None}};

const Format &chosenFormat(Expansion &b) {
  if (!b.hasOption("format"))
    fail("needs the option 'format', as in {{format = \"f8e4m3fn\"}}");
  auto names = llvm::map_to_vector(kFormats, [](const Format &f) -> StringRef { return f.name; });
  return kFormats[llvm::find(names, b.choice("format", names)) - names.begin()];
}

/// Converts between a format and f32 or f64, in integers as wide as that float. No step has a
/// subnormal result but 2^-127 itself, since those are slow.
class Codec {
public:
  Codec(Expansion &b, FloatType real)
      : b(b), format(chosenFormat(b)), real(real), word(b.getIntegerType(real.getWidth())),
        sizes(sizesOf(b.operand(0))),
        extraBits(static_cast<int>(real.getFPMantissaWidth()) - 1 - format.mantissaBits),
        rebias((llvm::APFloat::semanticsMaxExponent(real.getFloatSemantics()) - format.bias) *
               (1 << format.mantissaBits)) {}

  Value decode(Value bytes) {
    Value code = b.convert(bytes, word, /*fromUnsigned=*/true);
    if (format.isPowerOfTwo()) {
      Value power = b.select(is(Predicate::eq, code, 0), smallest(), asNormal(code));
      return b.select(is(Predicate::sgt, code, format.largest), NAN, power);
    }
    Value magnitude = with<arith::AndIOp>(code, format.signBit() - 1);
    Value x = b.select(is(Predicate::slt, magnitude, 1 << format.mantissaBits),
                       b.multiply(b.convert(magnitude, real), smallest()), asNormal(magnitude));
    if (format.specials == Specials::NanForNegativeZero)
      x = b.select(is(Predicate::eq, code, format.signBit()), NAN, x);
    else if (format.specials != Specials::None)
      x = b.select(is(Predicate::sgt, magnitude, format.largest), NAN, x);
    if (format.specials == Specials::InfinityAndNan)
      x = b.select(is(Predicate::eq, magnitude, format.largest + 1), INFINITY, x);
    Value sign = with<arith::AndIOp>(code, format.signBit());
    return b.select(is(Predicate::ne, sign, 0), b.make<arith::NegFOp>(x), x);
  }

  Value encode(Value x) {
    bool saturates = b.flag("saturate") || format.specials == Specials::None;
    Value magnitude = b.make<math::AbsFOp>(x);
    Value code = format.isPowerOfTwo() ? toPower(magnitude, saturates) : toNearest(magnitude);
    int overflow = saturates ? format.largest : format.largest + 1;
    code = with<arith::MinSIOp>(code, overflow);

    Value isNan = b.make<arith::CmpFOp>(arith::CmpFPredicate::UNO, x, x);
    if (format.isPowerOfTwo())
      return choose(isNan, format.largest + 1, code);
    // Without a NaN, it is -0 that stands in, as in NumPy's extension ml_dtypes.
    bool hasSignedNan =
        format.specials == Specials::Nan || format.specials == Specials::InfinityAndNan;
    code = choose(isNan, hasSignedNan ? format.signBit() - 1 : format.signBit(), code);
    Value isNegative = is(Predicate::slt, bitsOf(x), 0);
    if (format.specials == Specials::NanForNegativeZero)
      isNegative = b.make<arith::AndIOp>(isNegative, is(Predicate::ne, code, 0));
    return b.select(isNegative, with<arith::OrIOp>(code, format.signBit()), code);
  }

private:
  Value integer(int64_t number) { return b.constant(b.getIntegerAttr(word, number), sizes); }
  template <typename Op>
  Value with(Value value, int64_t number) {
    return b.make<Op>(value, integer(number));
  }
  Value is(Predicate predicate, Value value, int64_t number) {
    return b.make<arith::CmpIOp>(predicate, value, integer(number));
  }
  Value choose(Value condition, int64_t number, Value otherwise) {
    return b.select(condition, integer(number), otherwise);
  }
  Value bitsOf(Value x) { return b.make<arith::BitcastOp>(tensorType(sizes, word), x); }

  /// The least number above zero.
  double smallest() const {
    return std::ldexp(1.0,
                      format.isPowerOfTwo() ? -format.bias : 1 - format.bias - format.mantissaBits);
  }

  Value asNormal(Value magnitude) {
    Value bits = with<arith::ShLIOp>(with<arith::AddIOp>(magnitude, rebias), extraBits);
    return b.make<arith::BitcastOp>(tensorType(sizes, real), bits);
  }

  /// A carry out of the mantissa raises the exponent, as it should.
  Value dropExtraBits(Value bits, int64_t increment) {
    Value kept = with<arith::ShRUIOp>(with<arith::AddIOp>(bits, increment), extraBits);
    return with<arith::SubIOp>(kept, rebias);
  }

  int64_t half() const { return int64_t{1} << (extraBits - 1); }

  Value toNearest(Value magnitude) {
    Value bits = bitsOf(magnitude);
    Value isOdd = with<arith::AndIOp>(with<arith::ShRUIOp>(bits, extraBits), 1);
    Value normal = dropExtraBits(b.make<arith::AddIOp>(bits, isOdd), half() - 1);
    Value steps = b.make<math::RoundEvenOp>(b.multiply(magnitude, 1 / smallest()));
    return b.select(b.less(magnitude, std::ldexp(1.0, 1 - format.bias)), b.convert(steps, word),
                    normal);
  }

  Value toPower(Value magnitude, bool saturates) {
    StringRef round = b.choice("round", {"up", "down", "nearest"});
    Value code = dropExtraBits(bitsOf(magnitude), round == "up"        ? 2 * half() - 1
                                                  : round == "nearest" ? half()
                                                                       : 0);
    // The least power is subnormal in f32, so its bits do not show where it rounds.
    Value isAbove = round == "up" ? b.less(smallest(), magnitude)
                                  : b.binary<arith::CmpFOp>(magnitude, 1.5 * smallest(),
                                                            arith::CmpFPredicate::OGE);
    code = b.select(isAbove, code, integer(0));
    return saturates ? code : choose(b.less(magnitude, smallest()), format.largest + 1, code);
  }

  Expansion &b;
  const Format &format;
  FloatType real;
  IntegerType word;
  Exprs sizes;
  /// How many more bits the float's mantissa has.
  int extraBits;
  /// What turns a normal number's code into the leading bits of the float.
  int rebias;
};

} // namespace

Values decodeFloat(Expansion &b) {
  if (!elementTypeOf(b.operand(0)).isInteger(8))
    fail("needs i8 in operand 0");
  return {Codec(b, b.getF32Type()).decode(b.operand(0))};
}

Values encodeFloat(Expansion &b) {
  Value x = b.widened(0);
  return {b.convert(Codec(b, cast<FloatType>(elementTypeOf(x))).encode(x), b.getI8Type())};
}

} // namespace fusec::composites
