#include "compiler/frontends/onnx/Gguf.h"

#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::onnx {

/// Reads the fields of each block. Every value is `[blocks, elements]`, in i32 or f32, and an
/// offset may depend on the element.
class GgufBlocks {
public:
  GgufBlocks(GraphBuilder &b, const GgufFormat &format, Value bytes)
      : b(b), bytes(bytes), length(format.bytes),
        sizes{floorDiv(sizesOf(bytes).front(), length), format.elements} {}

  Value byte(const Expr &offset, bool isSigned = false) {
    return b.convert(b.view(bytes, sizes, Expr::variable(0) * length + offset), b.getI32Type(),
                     !isSigned);
  }
  /// A little-endian float.
  Value real(int64_t offset, Type type) {
    unsigned width = type.getIntOrFloatBitWidth();
    Value all = byte(offset);
    for (unsigned low = 8; low < width; low += 8)
      all = join(all, byte(++offset), low);
    return b.widen(
        b.make<arith::BitcastOp>(tensorType(sizes, type), b.convert(all, b.getIntegerType(width))));
  }
  Value half(int64_t offset) { return real(offset, b.getF16Type()); }

  Value bits(Value from, const Expr &shift, int64_t count) {
    return b.make<arith::AndIOp>(b.make<arith::ShRUIOp>(from, index(shift)),
                                 index((int64_t{1} << count) - 1));
  }
  /// Entry `at` of a list of fields of `width` bits. Each `run` of bytes holds as many entries in
  /// its lowest bits, then as many in the next, and so on.
  Value field(int64_t offset, int64_t width, int64_t run, const Expr &at = Expr::variable(1)) {
    int64_t perByte = 8 / width;
    return bits(byte(offset + floorDiv(at, run * perByte) * run + mod(at, run)),
                mod(floorDiv(at, run), perByte) * width, width);
  }
  Value join(Value low, Value high, int64_t lowBits) {
    return b.make<arith::OrIOp>(low, b.make<arith::ShLIOp>(high, index(lowBits)));
  }
  Value index(const Expr &expr) { return b.convert(b.iota(sizes, expr), b.getI32Type()); }
  Value isBelow(Value x, int64_t bound) {
    return b.make<arith::CmpIOp>(arith::CmpIPredicate::slt, x, index(bound));
  }
  Value select(Value condition, Value x, Value y) {
    return b.make<arith::SelectOp>(condition, x, y);
  }

  /// `scale * (level - zero)`
  Value scaled(Value scale, Value level, int64_t zero = 0) {
    Value steps = b.make<arith::SubIOp>(level, index(zero));
    return b.make<arith::MulFOp>(scale, b.convert(steps, b.getF32Type()));
  }
  Value plus(Value x, Value y) { return b.make<arith::AddFOp>(x, y); }
  Value minus(Value x, Value y) { return b.make<arith::SubFOp>(x, y); }

  template <typename T>
  Value lookUp(ArrayRef<T> table, Type type, Value codes) {
    Value constant = b.make<arith::ConstantOp>(
        DenseElementsAttr::get(tensorType(Expr(std::ssize(table)), type), table));
    return b.gather(constant, b.convert(codes, b.getI64Type()), /*wrap=*/false);
  }

  GraphBuilder &b;

private:
  Value bytes;
  int64_t length;
  Exprs sizes;
};

namespace {

/// The number of the element's part of its block, where parts have this size.
Expr part(int64_t size) { return floorDiv(Expr::variable(1), size); }

Value fiveBits(GgufBlocks &g, int64_t offset) {
  Value low = g.field(offset + 4, 4, 16);
  return g.join(low, g.field(offset, 1, 1), 4);
}

Value withMinimum(GgufBlocks &g, Value levels) {
  Value steps = g.scaled(g.half(0), levels);
  return g.plus(steps, g.half(2));
}

Value signedBytes(GgufBlocks &g, int64_t offset, const Expr &at = Expr::variable(1)) {
  return g.byte(offset + at, /*isSigned=*/true);
}

Value q2k(GgufBlocks &g) {
  Value both = g.byte(part(16));
  Value scale = g.scaled(g.half(80), g.bits(both, 0, 4));
  Value minimum = g.scaled(g.half(82), g.bits(both, 4, 4));
  return g.minus(g.scaled(scale, g.field(16, 2, 32)), minimum);
}

Value q3k(GgufBlocks &g) {
  Value factor = g.join(g.field(96, 4, 8, part(16)), g.field(104, 2, 4, part(16)), 4);
  Value scale = g.scaled(g.half(108), factor, 32);
  return g.scaled(scale, g.join(g.field(32, 2, 32), g.field(0, 1, 32), 2), 4);
}

/// Eight scales and eight minima of 6 bits share 12 bytes. The first four of each have a byte,
/// whose top bits complete a nibble of the last four.
Value withSixBitScales(GgufBlocks &g, Value levels) {
  auto sixBits = [&](int64_t list) {
    Expr entry = mod(part(32), 4);
    Value own = g.byte(4 + 4 * list + entry);
    Value late = g.join(g.bits(g.byte(12 + entry), 4 * list, 4), g.bits(own, 6, 2), 4);
    Value factor = g.select(g.isBelow(g.index(part(32)), 4), g.bits(own, 0, 6), late);
    return g.scaled(g.half(2 * list), factor);
  };
  Value steps = g.scaled(sixBits(0), levels);
  return g.minus(steps, sixBits(1));
}

Value q6k(GgufBlocks &g) {
  Value scale = g.scaled(g.half(208), signedBytes(g, 192, part(16)));
  return g.scaled(scale, g.join(g.field(0, 4, 64), g.field(128, 2, 32), 4), 32);
}

Value nonLinear(GgufBlocks &g, int64_t offset) {
  constexpr int32_t kLevels[] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                 1,    13,   25,  38,  53,  69,  89,  113};
  return g.lookUp<int32_t>(kLevels, g.b.getI32Type(), g.field(offset, 4, 16));
}

Value iq4xs(GgufBlocks &g) {
  Value factor = g.join(g.field(4, 4, 1, part(32)), g.field(2, 2, 1, part(32)), 4);
  return g.scaled(g.scaled(g.half(0), factor, 32), nonLinear(g, 8));
}

/// A byte is a fraction, whose ternary digits are the levels. They lie in runs of 32, 16 and 4.
Value tq1(GgufBlocks &g) {
  struct Run {
    int64_t first, offset, bytes, digits;
  };
  constexpr int32_t kPowers[] = {1, 3, 9, 27, 81};
  Value levels;
  for (Run run : {Run{0, 0, 32, 5}, Run{160, 32, 16, 5}, Run{240, 48, 4, 4}}) {
    Expr at = Expr::variable(1) - run.first;
    Value power = g.lookUp<int32_t>(kPowers, g.b.getI32Type(),
                                    g.index(mod(floorDiv(at, run.bytes), run.digits)));
    Value rest = g.b.make<arith::MulIOp>(g.byte(run.offset + mod(at, run.bytes)), power);
    Value digit = g.bits(g.b.make<arith::MulIOp>(g.bits(rest, 0, 8), g.index(3)), 8, 2);
    levels = levels ? g.select(g.isBelow(g.index(at), 0), levels, digit) : digit;
  }
  return g.scaled(g.half(52), levels, 1);
}

/// Floats of 4 bits, doubled to make them whole, times half of what `scaleOf` gives for a byte.
Value smallFloats(GgufBlocks &g, Value codes, Value scales, double (*scaleOf)(int)) {
  constexpr int32_t kDoubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
  auto halves = llvm::map_to_vector(
      llvm::seq(256), [&](int byte) { return static_cast<float>(scaleOf(byte) / 2); });
  Value scale = g.lookUp<float>(halves, g.b.getF32Type(), scales);
  return g.scaled(scale, g.lookUp<int32_t>(kDoubled, g.b.getI32Type(), codes));
}

Value mxfp4(GgufBlocks &g) {
  return smallFloats(g, g.field(1, 4, 16), g.byte(0),
                     [](int byte) { return std::ldexp(1.0, byte - 127); });
}

Value nvfp4(GgufBlocks &g) {
  return smallFloats(g, g.field(4, 4, 8), g.byte(part(16)), [](int byte) {
    int exponent = byte >> 3 & 15;
    int mantissa = (byte & 7) + (exponent > 0 ? 8 : 0);
    return byte == 127 ? 0 : std::ldexp(mantissa, std::max(exponent, 1) - 10);
  });
}

Value signs(GgufBlocks &g) {
  return g.scaled(g.half(0), g.join(g.index(0), g.field(2, 1, 1), 1), 1);
}

constexpr GgufFormat kFormats[] = {
    {"q1_0", 128, 18, signs},
    {"q2_0", 64, 18, [](GgufBlocks &g) { return g.scaled(g.half(0), g.field(2, 2, 1), 1); }},
    {"q4_0", 32, 18, [](GgufBlocks &g) { return g.scaled(g.half(0), g.field(2, 4, 16), 8); }},
    {"q4_1", 32, 20, [](GgufBlocks &g) { return withMinimum(g, g.field(4, 4, 16)); }},
    {"q5_0", 32, 22, [](GgufBlocks &g) { return g.scaled(g.half(0), fiveBits(g, 2), 16); }},
    {"q5_1", 32, 24, [](GgufBlocks &g) { return withMinimum(g, fiveBits(g, 4)); }},
    {"q8_0", 32, 34, [](GgufBlocks &g) { return g.scaled(g.half(0), signedBytes(g, 2)); }},
    {"q8_1", 32, 36, [](GgufBlocks &g) { return g.scaled(g.half(0), signedBytes(g, 4)); }},
    {"q2_k", 256, 84, q2k},
    {"q3_k", 256, 110, q3k},
    {"q4_k", 256, 144, [](GgufBlocks &g) { return withSixBitScales(g, g.field(16, 4, 32)); }},
    {"q5_k", 256, 176,
     [](GgufBlocks &g) {
       return withSixBitScales(g, g.join(g.field(48, 4, 32), g.field(16, 1, 32), 4));
     }},
    {"q6_k", 256, 210, q6k},
    {"q8_k", 256, 292,
     [](GgufBlocks &g) { return g.scaled(g.real(0, g.b.getF32Type()), signedBytes(g, 4)); }},
    {"iq4_nl", 32, 18, [](GgufBlocks &g) { return g.scaled(g.half(0), nonLinear(g, 2)); }},
    {"iq4_xs", 256, 136, iq4xs},
    {"tq1_0", 256, 54, tq1},
    {"tq2_0", 256, 66, [](GgufBlocks &g) { return g.scaled(g.half(64), g.field(0, 2, 32), 1); }},
    {"mxfp4", 32, 17, mxfp4},
    {"nvfp4", 64, 36, nvfp4},
};

} // namespace

const GgufFormat &findGgufFormat(StringRef name) {
  auto nameOf = [](const GgufFormat &format) { return "gguf:" + format.name.str(); };
  for (const GgufFormat &format : kFormats)
    if (name == nameOf(format))
      return format;
  fail("its format '{}' is not supported; quantise the weights to one of: {}", name.str(),
       llvm::join(llvm::map_to_vector(kFormats, nameOf), ", "));
}

Value decodeGguf(GraphBuilder &builder, const GgufFormat &format, Value bytes) {
  GgufBlocks blocks(builder, format, bytes);
  return format.decode(blocks);
}

} // namespace fusec::onnx
