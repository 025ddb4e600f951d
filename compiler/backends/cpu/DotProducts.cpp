#include "compiler/backends/cpu/DotProducts.h"

#include <array>

using namespace mlir;

namespace fusec {
namespace {

using enum Feature;

/// An intrinsic on vectors of `lanes` 32-bit lanes.
struct Instruction {
  Features needs;
  unsigned lanes;
  StringRef name;
};

// In each list the widest comes first.
constexpr auto kUnsignedBySigned = std::to_array<Instruction>({
    {{Avx512f, Avx512Vnni}, 16, "llvm.x86.avx512.vpdpbusd.512"},
    {{Avx2, AvxVnni}, 8, "llvm.x86.avx512.vpdpbusd.256"},
    {{I8mm}, 4, "llvm.aarch64.neon.usdot"},
});
constexpr auto kSignedDot = std::to_array<Instruction>({{{DotProd}, 4, "llvm.aarch64.neon.sdot"}});
constexpr auto kUnsignedDot =
    std::to_array<Instruction>({{{DotProd}, 4, "llvm.aarch64.neon.udot"}});
/// Unsigned by signed bytes. Each two products are summed to an i16, which saturates.
constexpr auto kBytesToPairs = std::to_array<Instruction>({
    {{Avx512bw}, 16, "llvm.x86.avx512.pmaddubs.w.512"},
    {{Avx2}, 8, "llvm.x86.avx2.pmadd.ub.sw"},
    {{Ssse3}, 4, "llvm.x86.ssse3.pmadd.ub.sw.128"},
});
constexpr auto kPairsToWords = std::to_array<Instruction>({
    {{Avx512bw}, 16, "llvm.x86.avx512.pmaddw.d.512"},
    {{Avx2}, 8, "llvm.x86.avx2.pmadd.wd"},
    {{Sse2}, 4, "llvm.x86.sse2.pmadd.wd"},
});
constexpr auto kBf16Dot =
    std::to_array<Instruction>({{{Avx512f, Avx512Bf16}, 16, "llvm.x86.avx512bf16.dpbf16ps.512"}});
/// By how many operands are unsigned.
constexpr auto kByteMatrices = std::to_array<Instruction>({
    {{I8mm}, 4, "llvm.aarch64.neon.smmla"},
    {{I8mm}, 4, "llvm.aarch64.neon.usmmla"},
    {{I8mm}, 4, "llvm.aarch64.neon.ummla"},
});

const Instruction *find(ArrayRef<Instruction> choices, Features features, Value words) {
  const Instruction *found = llvm::find_if(choices, [&](const Instruction &choice) {
    return features.contains(choice.needs) && CodeBuilder::lanesOf(words) % choice.lanes == 0;
  });
  return found == choices.end() ? nullptr : found;
}

/// The same bits as a vector of another type.
Value reinterpret(CodeBuilder &builder, Value vector, Type element) {
  unsigned bits = CodeBuilder::lanesOf(vector) * elementTypeOf(vector).getIntOrFloatBitWidth();
  Type type = VectorType::get(bits / element.getIntOrFloatBitWidth(), element);
  return type == vector.getType() ? vector : builder.make<LLVM::BitcastOp>(type, vector);
}

/// Applies an instruction to each part of `a` and `b`, which it reads as `factor`, and of `sums` if
/// it takes any. What it gives has elements of type `result`.
Value apply(CodeBuilder &builder, const Instruction &instruction, Type result, Value sums,
            Type factor, Value a, Value b) {
  Type type = VectorType::get(instruction.lanes * 32 / result.getIntOrFloatBitWidth(), result);
  Values parts;
  for (unsigned lane = 0; lane < CodeBuilder::lanesOf(a); lane += instruction.lanes) {
    Values operands;
    if (sums)
      operands.push_back(builder.slice(sums, lane, instruction.lanes));
    for (Value words : {a, b})
      operands.push_back(
          reinterpret(builder, builder.slice(words, lane, instruction.lanes), factor));
    parts.push_back(LLVM::CallIntrinsicOp::create(builder, type,
                                                  builder.getStringAttr(instruction.name), operands)
                        .getResult(0));
  }
  return builder.concatenate(parts);
}

/// The `bits` bits from `first` on in each element, widened to fill it.
Value field(CodeBuilder &builder, Value vector, unsigned first, unsigned bits, bool isUnsigned) {
  Type element = elementTypeOf(vector);
  unsigned rest = element.getIntOrFloatBitWidth() - bits;
  auto count = [&](unsigned by) { return builder.constant(builder.getIntegerAttr(element, by)); };
  Value top = builder.join<LLVM::ShlOp>(vector, count(rest - first));
  return isUnsigned ? builder.join<LLVM::LShrOp>(top, count(rest))
                    : builder.join<LLVM::AShrOp>(top, count(rest));
}

bool fitsUnsigned(const ByteWords &bytes) { return bytes.range.low >= 0; }
bool fitsSigned(const ByteWords &bytes) { return bytes.range.high <= INT8_MAX; }

Value addByDots(CodeBuilder &builder, const Instruction &dot, Value sums, const Values &as,
                const Values &bs) {
  for (auto [a, b] : llvm::zip_equal(as, bs))
    sums = apply(builder, dot, builder.getI32Type(), sums, builder.getI8Type(), a, b);
  return sums;
}

/// For unsigned `a` and signed `b`. Null if the target has nothing for them that is exact.
Value addMixedProducts(CodeBuilder &builder, Features features, Value sums, const ByteWords &a,
                       const ByteWords &b) {
  if (const Instruction *dot = find(kUnsignedBySigned, features, sums))
    return addByDots(builder, *dot, sums, a.vectors, b.vectors);
  if (const Instruction *dot = find(kSignedDot, features, sums)) {
    // a * b is (a - 128) * b less -128 * b.
    Value signs = builder.constant(builder.getIntegerAttr(builder.getI32Type(), 0x80808080),
                                   CodeBuilder::lanesOf(sums));
    Values shifted = llvm::map_to_vector(
        a.vectors, [&](Value words) { return builder.join<LLVM::XOrOp>(words, signs); });
    Value excess = addByDots(builder, *dot, builder.make<LLVM::ZeroOp>(sums.getType()),
                             Values(b.vectors.size(), signs), b.vectors);
    return builder.sub(addByDots(builder, *dot, sums, shifted, b.vectors), excess);
  }
  const Instruction *toPairs = find(kBytesToPairs, features, sums);
  // How many of its results may be added up before an i16 could overflow.
  size_t safe = INT16_MAX / std::max(1, 2 * a.range.high * std::max(-b.range.low, b.range.high));
  if (!toPairs || safe == 0)
    return nullptr;
  Value ones = builder.constant(builder.getI32IntegerAttr(0x00010001), CodeBuilder::lanesOf(sums));
  Value pairs;
  for (auto [index, x, y] : llvm::enumerate(a.vectors, b.vectors)) {
    Value next = apply(builder, *toPairs, builder.getI16Type(), {}, builder.getI8Type(), x, y);
    pairs = index % safe == 0 ? next : builder.add(pairs, next);
    if ((index + 1) % safe == 0 || index + 1 == a.vectors.size())
      sums = addPairProducts(builder, features, sums,
                             reinterpret(builder, pairs, builder.getI32Type()), ones);
  }
  return sums;
}

} // namespace

Features byteProductFeatures(Features features) {
  return features &
         (features.has(Avx512f) && features.has(Avx512Vnni) ? Features{Avx512Vnni}
                                                            : Features{AvxVnni, DotProd, I8mm});
}

Value addByteProducts(CodeBuilder &builder, Features features, Value sums, const ByteWords &a,
                      const ByteWords &b) {
  bool areSigned = fitsSigned(a) && fitsSigned(b);
  if (areSigned || (fitsUnsigned(a) && fitsUnsigned(b)))
    if (const Instruction *dot = find(areSigned ? kSignedDot : kUnsignedDot, features, sums))
      return addByDots(builder, *dot, sums, a.vectors, b.vectors);
  for (auto [first, second] : {std::pair(&a, &b), std::pair(&b, &a)})
    if (fitsUnsigned(*first) && fitsSigned(*second))
      if (Value result = addMixedProducts(builder, features, sums, *first, *second))
        return result;
  for (auto [x, y] : llvm::zip_equal(a.vectors, b.vectors))
    for (bool odd : {false, true})
      sums =
          addPairProducts(builder, features, sums, bytesAsPairs(builder, x, odd, fitsUnsigned(a)),
                          bytesAsPairs(builder, y, odd, fitsUnsigned(b)));
  return sums;
}

Value bytesAsPairs(CodeBuilder &builder, Value words, bool odd, bool isUnsigned) {
  Value halves = reinterpret(builder, words, builder.getI16Type());
  return reinterpret(builder, field(builder, halves, odd ? 8 : 0, 8, isUnsigned),
                     builder.getI32Type());
}

Value multiplyPairs(CodeBuilder &builder, Features features, Value a, Value b) {
  const Instruction *toWords = find(kPairsToWords, features, a);
  return toWords ? apply(builder, *toWords, builder.getI32Type(), {}, builder.getI16Type(), a, b)
                 : nullptr;
}

Value addPairProducts(CodeBuilder &builder, Features features, Value sums, Value a, Value b) {
  if (Value products = multiplyPairs(builder, features, a, b))
    return builder.add(sums, products);
  for (unsigned first : {0, 16})
    sums = builder.add(sums, builder.mul(field(builder, a, first, 16, /*isUnsigned=*/false),
                                         field(builder, b, first, 16, /*isUnsigned=*/false)));
  return sums;
}

Value addBf16Products(CodeBuilder &builder, Features features, Value sums, Value a, Value b) {
  if (const Instruction *dot = find(kBf16Dot, features, sums))
    return apply(builder, *dot, builder.getF32Type(), sums, builder.getBF16Type(), a, b);
  // As in the instruction, the upper product comes first.
  for (unsigned first : {16, 0}) {
    auto widen = [&](Value words) {
      Value bits = builder.join<LLVM::ShlOp>(field(builder, words, first, 16, /*isUnsigned=*/true),
                                             builder.constant(builder.getI32IntegerAttr(16)));
      return reinterpret(builder, bits, builder.getF32Type());
    };
    sums = builder.make<LLVM::FMulAddOp>(widen(a), widen(b), sums);
  }
  return sums;
}

Value addByteMatrices(CodeBuilder &builder, Features features, Value sums, Value a,
                      bool aIsUnsigned, Value b, bool bIsUnsigned) {
  assert(aIsUnsigned || !bIsUnsigned);
  const Instruction &wanted = kByteMatrices[(aIsUnsigned ? 1 : 0) + (bIsUnsigned ? 1 : 0)];
  if (find(wanted, features, sums))
    return addByDots(builder, wanted, sums, {a}, {b});
  ByteWords rows{.range = ByteRange::of(aIsUnsigned)};
  ByteWords columns{.range = ByteRange::of(bIsUnsigned)};
  for (int32_t half : {0, 1}) {
    SmallVector<int32_t> ofRows;
    SmallVector<int32_t> ofColumns;
    for (int32_t lane = 0; std::cmp_less(lane, CodeBuilder::lanesOf(sums)); ++lane) {
      ofRows.push_back(lane / 2 * 2 + half);
      ofColumns.push_back(lane / 4 * 4 + lane % 2 * 2 + half);
    }
    rows.vectors.push_back(builder.shuffle(a, a, ofRows));
    columns.vectors.push_back(builder.shuffle(b, b, ofColumns));
  }
  return addByteProducts(builder, features, sums, rows, columns);
}

} // namespace fusec
