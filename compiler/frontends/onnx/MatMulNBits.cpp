// MatMulNBits: a product with weights of 2, 4 or 8 bits, which have a scale for each block of K.
#include "compiler/frontends/onnx/Ops.h"

#include "llvm/Support/Endian.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

enum Input : uint8_t { Activations, Levels, Scales, ZeroPoints, Groups, Bias };

/// The one `accuracy_level` that lets the activations be rounded to integers.
constexpr int64_t kInt8Accuracy = 4;

int64_t sizeAttribute(NodeImporter &n, StringRef name) {
  auto size = n.requiredAttribute<int64_t>(name);
  if (size < 0 || size > INT32_MAX)
    invalid("its attribute '{}' is {}, which is no size", name.str(), size);
  return size;
}

/// Builds the weights as floats, [N, K].
class Weights {
public:
  explicit Weights(NodeImporter &n)
      : depth(sizeAttribute(n, "K")), columns(sizeAttribute(n, "N")),
        blockSize(sizeAttribute(n, "block_size")), n(n), bits(n.integer("bits", 4)) {
    if (bits != 2 && bits != 4 && bits != 8)
      invalid("its attribute 'bits' is {}, but must be 2, 4 or 8", bits);
    if (blockSize < 16 || !llvm::isPowerOf2_64(blockSize))
      invalid("its block_size is {}, but must be a power of two of at least 16", blockSize);
    if (n.integer("weight_prepacked", 0) != 0)
      fail("its weights are laid out for a CUDA kernel; export the model without weight_prepacked");
    blocks = llvm::divideCeilSigned(depth, blockSize);
    if (n.hasInput(Groups) && !areOmitted())
      order = sortGroups();
  }

  /// A model leaves a projection out by giving it no weights.
  bool areOmitted() { return product(bytes(Levels).sizes()) == 0; }
  /// Whether each is an integer times the scale of its block.
  bool haveIntegerSteps() { return !n.hasInput(Groups) && !hasFloatZeroPoints(); }

  /// `x` with its last axis in the order of the depth that `dequantize` gives.
  Operand inOrder(const Operand &x) { return order ? take(n, x, x.rank() - 1, *order) : x; }

  Value dequantize(const Operand &like) {
    Value levels = unpack(table(bytes(Levels), blocks * blockSize * bits / 8, "weights"), depth);
    levels = inOrder({levels, DType::U8});
    Value scales = table(n.inputLike(Scales, like), blocks, "scales");
    Value zeros = zeroPoints(like);
    if (haveIntegerSteps())
      return n.composite("dequantize", {levels, scales, zeros},
                         tensorType({columns, depth}, elementTypeOf(scales)),
                         {n.flagOption("unsigned"), integerOption("axis", 1),
                          integerOption("block_size", blockSize)});
    auto real = [&](Value value) { return n.convert(value, elementTypeOf(scales), true); };
    Value steps = n.make<arith::SubFOp>(real(levels), real(spread(zeros)));
    return n.make<arith::MulFOp>(steps, spread(scales));
  }

  NamedAttribute integerOption(StringRef name, int64_t value) {
    return n.getNamedAttr(name, n.getI64IntegerAttr(value));
  }

  const int64_t depth;
  const int64_t columns;
  const int64_t blockSize;

private:
  bool hasFloatZeroPoints() { return n.hasInput(ZeroPoints) && isFloat(n.input(ZeroPoints).type); }
  Operand bytes(Input input) { return n.inputLike(input, {nullptr, DType::U8}); }

  /// An input as one row for each column of the result. Older files have these flat.
  Value table(const Operand &given, int64_t length, std::string_view what) {
    Exprs sizes = {columns, length};
    std::string problem = fmt::format(
        "its {} have the sizes {}, but N = {}, K = {}, bits = {} and block_size = {} need {}", what,
        toString(given.sizes()), columns, depth, bits, blockSize, toString(sizes));
    n.sizes().demand(equal(product(given.sizes()), product(sizes)), problem);
    if (given.rank() > 1 && given.size(0) != 1)
      n.sizes().demand(equal(given.size(0), columns), problem);
    return n.reshape(given, sizes);
  }

  Value unpack(Value packed, int64_t length) {
    if (bits == 8)
      return n.slice(packed, 1, 0, length);
    return n.composite("unpack", packed, tensorType({columns, length}, n.getI8Type()),
                       {n.flagOption("unsigned"), integerOption("bits", bits)});
  }

  Value zeroPoints(const Operand &like) {
    if (!n.hasInput(ZeroPoints))
      return n.constant(n.getI32IntegerAttr(1 << (bits - 1)), {columns, blocks});
    if (hasFloatZeroPoints())
      return table(n.inputLike(ZeroPoints, like), blocks, "zero points");
    int64_t length = llvm::divideCeilSigned(blocks * bits, 8);
    return unpack(table(bytes(ZeroPoints), length, "zero points"), blocks);
  }

  /// For each weight, the entry of its block.
  Value spread(Value perBlock) {
    if (!n.hasInput(Groups) || order)
      return n.view(perBlock, {columns, depth},
                    {Expr::variable(0), floorDiv(Expr::variable(1), blockSize)});
    Value index = n.view(n.cast(groups(), DType::I64), {columns, depth}, Expr::variable(1));
    return n.gather(perBlock, {n.iota({columns, depth}, Expr::variable(0)), index}, /*wrap=*/false);
  }

  Operand groups() {
    Operand given = n.inputLike(Groups, {nullptr, DType::I32});
    // Some writers fill up the last block.
    if (given.rank() != 1 || (given.size(0) != depth && given.size(0) != blocks * blockSize))
      invalid("its g_idx has the sizes {}, but needs [{}]", toString(given.sizes()), depth);
    return given;
  }

  /// The order of the depth in which each group is a block, if there is one. Only weights with a
  /// scale for each block can stay packed.
  std::optional<Operand> sortGroups() {
    groups();
    std::optional<Tensor> given = n.weightInput(Groups);
    if (!given)
      return std::nullopt;
    Tensor sorted = Tensor::allocate(DType::I64, {depth});
    std::vector<int64_t> counts(blocks);
    for (int64_t k = 0; k < depth; ++k) {
      int64_t group = llvm::support::endian::read32le(static_cast<int32_t *>(given->data) + k);
      if (group >= blocks || counts[group] == std::min(blockSize, depth - group * blockSize))
        return std::nullopt;
      static_cast<int64_t *>(sorted.data)[group * blockSize + counts[group]++] = k;
    }
    return n.stored(sorted);
  }

  NodeImporter &n;
  const int64_t bits;
  int64_t blocks;
  std::optional<Operand> order;
};

/// `x` as 8 bits hold it, with a scale for each block of its last axis.
Value roundToBytes(NodeImporter &n, const Operand &x, Weights &weights) {
  NamedAttribute block = weights.integerOption("block_size", weights.blockSize);
  Exprs blocks = x.sizes();
  blocks.back() = ceilDiv(blocks.back(), weights.blockSize);
  SmallVector<Type> types = {tensorType(x.sizes(), n.getI8Type()),
                             tensorType(blocks, elementTypeOf(x))};
  return n.composite("dequantize", n.compositeWithResults("quantize_blocks", x.value, types, block),
                     x.value.getType(), {weights.integerOption("axis", x.rank() - 1), block});
}

void matMulNBits(NodeImporter &n) {
  Weights weights(n);
  int64_t accuracy = n.integer("accuracy_level", 0);
  if (accuracy < 0 || accuracy > kInt8Accuracy)
    invalid("its accuracy_level is {}, but must be from 0 to 4", accuracy);
  Operand x = n.input(Activations, Floats);
  if (x.rank() == 0)
    invalid("it cannot multiply a tensor of rank 0");
  Exprs sizes = x.sizes();
  sizes.back() = weights.depth;
  x = n.withSizes(x, sizes);
  sizes.back() = weights.columns;

  Value y;
  if (weights.areOmitted()) {
    for (Input unused : {Scales, ZeroPoints, Groups})
      n.ignoreInput(unused);
    y = n.constant(n.getZeroAttr(elementTypeOf(x)), sizes);
  } else {
    bool rounds = accuracy == kInt8Accuracy && weights.haveIntegerSteps();
    Value lhs = rounds ? roundToBytes(n, x, weights) : weights.inOrder(x).value;
    std::string rows = StringRef("abcdefghijklmnopqrstuvwxyzABCDEF").take_front(x.rank() - 1).str();
    y = n.contract(fmt::format("{0}K,NK->{0}N", rows), lhs, weights.dequantize(x));
  }
  if (n.hasInput(Bias))
    y = n.make<arith::AddFOp>(
        y, n.broadcast(n.withSizes(n.inputLike(Bias, x), Expr(weights.columns)), sizes));
  n.output(x.with(y));
}

constexpr OpImporter kOps[] = {{"com.microsoft.MatMulNBits", matMulNBits}};

} // namespace

ArrayRef<OpImporter> matMulNBitsOps() { return kOps; }

} // namespace fusec::onnx
