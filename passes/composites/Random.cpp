// Random numbers as a pure function of a counter, so that they fuse like any other elementwise op
// and do not depend on the schedule. The generator is Philox4x32-10.
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

#include <array>
#include <cmath>
#include <limits>

using namespace mlir;

namespace fusec::composites {
namespace {

constexpr unsigned kRounds = 10;
constexpr std::array<uint32_t, 2> kMultipliers = {0xD2511F53, 0xCD9E8D57};
constexpr std::array<uint32_t, 2> kKeySteps = {0x9E3779B9, 0xBB67AE85};

Value word(Expansion &b, Value like, uint32_t bits) {
  return b.constantLike(like, static_cast<int32_t>(bits));
}

/// The low and the high 32 bits.
std::array<Value, 2> halves(Expansion &b, Value x) {
  Value high = b.make<arith::ShRUIOp>(x, b.constantLike(x, 32));
  return {b.convert(x, b.getI32Type()), b.convert(high, b.getI32Type())};
}

std::array<Value, 2> multiplyWide(Expansion &b, Value x, uint32_t factor) {
  Value wide = b.convert(x, b.getI64Type(), /*fromUnsigned=*/true);
  return halves(b, b.make<arith::MulIOp>(wide, b.constantLike(wide, factor)));
}

/// An f32 in [0, 1) for each counter, from the upper 24 bits of the first word of its block.
Values randomUniform(Expansion &b) {
  if (!elementTypeOf(b.operand(0)).isInteger(64))
    fail("needs i64 counters in operand 0; convert them first");
  double stream = b.number("stream", 0);
  if (stream < 0 || stream > std::numeric_limits<uint32_t>::max() || stream != std::floor(stream))
    fail("needs an integer in [0, 2^32) for the option 'stream'");
  std::array<Value, 2> key = halves(b, b.alignedOperand(1));
  auto [low, high] = halves(b, b.operand(0));
  std::array<Value, 4> block = {low, high, word(b, low, static_cast<uint32_t>(stream)),
                                word(b, low, 0)};

  auto mix = [&](Value x, Value y, Value z) {
    return b.make<arith::XOrIOp>(b.make<arith::XOrIOp>(x, y), z);
  };
  for (unsigned round = 0; round < kRounds; ++round) {
    auto [low0, high0] = multiplyWide(b, block[0], kMultipliers[0]);
    auto [low1, high1] = multiplyWide(b, block[2], kMultipliers[1]);
    block = {mix(high1, block[1], key[0]), low1, mix(high0, block[3], key[1]), low0};
    for (auto [half, step] : llvm::zip_equal(key, kKeySteps))
      half = b.make<arith::AddIOp>(half, word(b, half, step));
  }
  Value upper = b.make<arith::ShRUIOp>(block[0], word(b, low, 8));
  return {b.multiply(b.convert(upper, b.getF32Type()), 0x1p-24)};
}

constexpr Composite kComposites[] = {{"random_uniform", 2, 2, randomUniform}};

} // namespace

ArrayRef<Composite> randomComposites() { return kComposites; }

} // namespace fusec::composites
