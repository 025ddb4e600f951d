// Intel's matrix registers. Where code may not use them, they are memory on the stack, and a loop
// stands in for each instruction.
#include "compiler/backends/cpu/Amx.h"

#include <fmt/format.h>

#include <array>

using namespace mlir;

namespace fusec {
namespace {

/// Each register is given its greatest shape: this many rows of as many 32-bit words.
constexpr int64_t kSide = 16;
constexpr int64_t kRowBytes = 4 * kSide;
constexpr int64_t kRegisters = 8;

class TileRegisters {
public:
  TileRegisters(CodeBuilder &builder, const TileOperands &operands)
      : builder(builder), operands(operands),
        isNative(operands.features.contains(operands.micro.needs)) {}

  /// The configuration belongs to the thread, and another library may count on its own.
  void configure() {
    Type byte = builder.getI8Type();
    if (!isNative) {
      standIn = builder.allocate(VectorType::get(kSide, builder.getI32Type()), kRegisters * kSide);
      return;
    }
    // Byte 0 is the palette. The bytes in a row are 16-bit numbers from 16 on, and the rows 8-bit
    // ones from 48 on.
    std::array<int8_t, kRowBytes> shapes{1};
    for (int64_t tile = 0; tile < kRegisters; ++tile) {
      shapes[16 + 2 * tile] = kRowBytes;
      shapes[48 + tile] = kSide;
    }
    auto type = VectorType::get(kRowBytes, byte);
    Value ours = builder.allocate(type, 1);
    builder.store(builder.make<arith::ConstantOp>(DenseElementsAttr::get(type, ArrayRef(shapes))),
                  ours);
    saved = builder.allocate(type, 1);
    call("sttilecfg", {}, {saved});
    call("ldtilecfg", {}, {ours});
  }

  /// If the thread had no configuration, this releases the registers.
  void restore() {
    if (isNative)
      call("ldtilecfg", {}, {saved});
  }

  void zero(int64_t tile) {
    if (isNative)
      return call("tilezero", {tile});
    forEachRow([&](Value row) {
      builder.store(builder.constant(builder.getI32IntegerAttr(0), kSide), inRegister(tile, row));
    });
  }

  /// What `isReadOnce` does not displace the rest of the L1 cache.
  void load(int64_t tile, Value address, int64_t strideBytes, bool isReadOnce = false) {
    if (isNative)
      return call(isReadOnce ? "tileloaddt164" : "tileloadd64", {tile},
                  {address, builder.index(strideBytes)});
    forEachRow([&](Value row) {
      builder.store(loadWords(inMemory(address, strideBytes, row)), inRegister(tile, row));
    });
  }

  void store(int64_t tile, Value address, int64_t strideBytes) {
    if (isNative)
      return call("tilestored64", {tile}, {address, builder.index(strideBytes)});
    forEachRow([&](Value row) {
      builder.store(loadWords(inRegister(tile, row)), inMemory(address, strideBytes, row));
    });
  }

  /// Adds to `sums[m][n]` the products of the groups `a[m][k]` and `b[k][n]`, for each `k`.
  void multiply(int64_t sums, int64_t a, int64_t b) {
    auto sign = [](ByteRange range) { return range.low < 0 ? 's' : 'u'; };
    if (isNative)
      return call(operands.element.isBF16()
                      ? "tdpbf16ps"
                      : fmt::format("tdpb{}{}d", sign(operands.rows), sign(operands.columns)),
                  {sums, a, b});
    Type word = builder.getI32Type();
    forEachRow([&](Value m) {
      Values total = builder.loop(
          builder.index(0), builder.index(kSide), builder.index(1),
          {builder.load(inRegister(sums, m), operands.sum, kSide)},
          [&](Value k, const Values &soFar) {
            Value group = builder.load(builder.address(inRegister(a, m), word, k), word, 1);
            return Values{multiplyGroups(builder, operands, soFar.front(),
                                         builder.splat(group, kSide), loadWords(inRegister(b, k)))};
          });
      builder.store(total.front(), inRegister(sums, m));
    });
  }

private:
  void call(StringRef name, ArrayRef<int64_t> tiles, const Values &rest = {}) {
    Values arguments;
    for (int64_t tile : tiles)
      arguments.push_back(builder.constant(builder.getIntegerAttr(builder.getI8Type(), tile)));
    arguments.append(rest);
    LLVM::CallIntrinsicOp::create(builder, builder.getStringAttr("llvm.x86." + name), arguments);
  }

  void forEachRow(function_ref<void(Value)> body) {
    builder.loop(builder.index(0), builder.index(kSide), builder.index(1), body);
  }
  Value inMemory(Value address, int64_t strideBytes, Value row) {
    return builder.address(address, builder.getI8Type(),
                           builder.mul(row, builder.index(strideBytes)));
  }
  Value inRegister(int64_t tile, Value row) {
    return inMemory(standIn, kRowBytes, builder.add(row, builder.index(tile * kSide)));
  }
  Value loadWords(Value address) { return builder.load(address, builder.getI32Type(), kSide); }

  CodeBuilder &builder;
  const TileOperands &operands;
  bool isNative;
  Value standIn;
  Value saved;
};

/// Registers 0 to 3 are the quarters of the tile, 4 and 5 the halves of its rows, and 6 and 7 those
/// of the panel.
class AmxOps : public MicroKernelOps {
public:
  AmxOps(CodeBuilder &builder, const TileOperands &given)
      : MicroKernelOps(builder, given), registers(builder, operands) {
    assert(given.micro.wideTile.rows == 2 * kSide && given.width() == 2 * kSide);
  }

  void enter() override { registers.configure(); }
  void leave() override { registers.restore(); }

  Values start(int64_t, const TileSums &sums) override {
    auto startQuarters = [&](bool accumulates) {
      for (int64_t quarter = 0; quarter < 4; ++quarter) {
        if (accumulates)
          registers.load(quarter, quarterOf(sums, quarter), sumsStrideBytes());
        else
          registers.zero(quarter);
      }
      return Values();
    };
    return builder.branch(
        sums.accumulates, [&] { return startQuarters(true); },
        [&] { return startQuarters(false); });
  }

  Values step(int64_t, const Values &rows, Value line, Values state) override {
    int64_t stride = operands.lhsStride * byteWidthOf(operands.element);
    auto at = [&](Value base, int64_t bytes) {
      return builder.address(base, builder.getI8Type(), builder.index(bytes));
    };
    for (int64_t i : {0, 1}) {
      registers.load(4 + i, at(rows.front(), i * kSide * stride), stride, /*isReadOnce=*/true);
      for (int64_t j : {0, 1}) {
        if (i == 0)
          registers.load(6 + j, at(line, j * kRowBytes), 2 * kRowBytes);
        registers.multiply(2 * i + j, 4 + i, 6 + j);
      }
    }
    return state;
  }

  void finish(int64_t, const Values &, const TileSums &sums) override {
    for (int64_t quarter = 0; quarter < 4; ++quarter)
      registers.store(quarter, quarterOf(sums, quarter), sumsStrideBytes());
  }

private:
  int64_t sumsStrideBytes() const { return operands.sumsStride * byteWidthOf(operands.sum); }

  Value quarterOf(const TileSums &sums, int64_t quarter) {
    return builder.address(
        sums.corner, operands.sum,
        builder.index((quarter / 2 * operands.sumsStride + quarter % 2) * kSide));
  }

  TileRegisters registers;
};

} // namespace

std::unique_ptr<MicroKernelOps> createAmxOps(CodeBuilder &builder, const TileOperands &operands) {
  return std::make_unique<AmxOps>(builder, operands);
}

} // namespace fusec
