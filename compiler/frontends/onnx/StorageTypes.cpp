#include "compiler/frontends/onnx/StorageTypes.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

bool hasSign(DType type) { return type == DType::I4 || type == DType::I2; }

int64_t elementsPerByte(DType type) { return 8 / storedBits(type); }

/// Element `position` of packed bytes, as an Operand holds it.
int8_t elementAt(const Tensor &bytes, DType type, int64_t position) {
  unsigned bits = storedBits(type);
  uint8_t byte = static_cast<const uint8_t *>(bytes.data)[position / elementsPerByte(type)];
  unsigned field = (byte >> (position % elementsPerByte(type) * bits)) & ((1U << bits) - 1);
  return static_cast<int8_t>(hasSign(type) ? llvm::SignExtend32(field, bits) : field);
}

/// Passes look for zero points that are all equal, and the evaluator reads small constants.
std::optional<Operand> asConstant(NodeImporter &n, const Tensor &bytes, DType type,
                                  const std::vector<int64_t> &sizes, int64_t count) {
  if (count <= kMaxSmallElements) {
    Tensor elements = Tensor::allocate(DType::I8, sizes);
    for (int64_t position = 0; position < count; ++position)
      static_cast<int8_t *>(elements.data)[position] = elementAt(bytes, type, position);
    return Operand{n.stored(elements), type};
  }
  // A dry run has no weights.
  if (!bytes.data)
    return std::nullopt;
  int8_t first = elementAt(bytes, type, 0);
  for (int64_t position = 1; position < count; ++position)
    if (elementAt(bytes, type, position) != first)
      return std::nullopt;
  return Operand{n.constant(n.getI8IntegerAttr(first), Exprs(sizes.begin(), sizes.end())), type};
}

Operand storedPacked(NodeImporter &n, Tensor bytes, DType type, const std::vector<int64_t> &sizes) {
  Exprs shape(sizes.begin(), sizes.end());
  checkSizes(shape);
  int64_t count = product(shape).constantTerm();
  if (std::optional<Operand> constant = asConstant(n, bytes, type, sizes, count))
    return *constant;
  // ONNX packs the whole tensor as one row. Where no byte spans two of its rows, the bytes keep
  // those, which is the form that the matmuls of packed weights read.
  if (sizes.back() % elementsPerByte(type) == 0) {
    bytes.sizes = sizes;
    bytes.sizes.back() /= elementsPerByte(type);
    bytes.strides = rowMajorStrides(bytes.sizes);
    return unpacked(n, n.stored(bytes), type);
  }
  Operand row = unpacked(n, n.stored(bytes), type);
  return row.with(n.view(row, shape, linearize(identityIndex(shape.size()), shape)));
}

/// An integer loses its high bits. A float that is out of range gives 0, as ONNX's tests expect.
Operand toSmallInteger(NodeImporter &n, const Operand &x, DType to) {
  Value byte = n.cast(x, DType::I8);
  Operand low = fromLowBits(n, byte, to);
  if (!isFloat(x.type))
    return low;
  Value fits = n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, byte, low.value);
  return low.with(n.make<arith::SelectOp>(fits, byte, n.constantLike(byte, 0)));
}

} // namespace

Operand decoded(NodeImporter &n, const Operand &x) {
  if (!isStorageType(x.type))
    return x;
  if (!isMinifloat(x.type))
    return {x, hasSign(x.type) ? DType::I8 : DType::U8};
  return {n.composite("decode_float", x.value, tensorType(x.sizes(), n.getF32Type()),
                      n.option("format", StringRef(toString(x.type)))),
          DType::F32};
}

Operand encoded(NodeImporter &n, const Operand &x, DType to, const Encoding &encoding) {
  if (!isMinifloat(to))
    return toSmallInteger(n, decoded(n, x), to);
  // Exactly, so that it is rounded once.
  Operand real =
      n.cast(x, byteWidth(x.type) <= 2 || x.type == DType::F32 ? DType::F32 : DType::F64);
  NamedAttrList options(n.option("format", StringRef(toString(to))));
  options.append(n.flagOption("saturate", encoding.saturates));
  if (to == DType::F8E8M0)
    options.append(n.option("round", encoding.roundMode));
  return {n.composite("encode_float", real.value, tensorType(x.sizes(), n.getI8Type()), options),
          to};
}

Operand fromLowBits(GraphBuilder &builder, Value bytes, DType type) {
  if (!hasSign(type))
    return {toLowBits(builder, {bytes, type}), type};
  Value spare = builder.constantLike(bytes, 8 - storedBits(type));
  return {builder.make<arith::ShRSIOp>(builder.make<arith::ShLIOp>(bytes, spare), spare), type};
}

Value toLowBits(GraphBuilder &builder, const Operand &x) {
  if (storedBits(x.type) >= 8)
    return x;
  return builder.make<arith::AndIOp>(x.value,
                                     builder.constantLike(x, (1 << storedBits(x.type)) - 1));
}

Operand unpacked(NodeImporter &n, Value bytes, DType type) {
  Exprs sizes = sizesOf(bytes);
  sizes.back() = sizes.back() * elementsPerByte(type);
  return {n.composite("unpack", bytes, tensorType(sizes, n.getI8Type()),
                      {n.getNamedAttr("bits", n.getI64IntegerAttr(storedBits(type))),
                       n.flagOption("unsigned", !hasSign(type))}),
          type};
}

Operand storedValue(NodeImporter &n, const StoredTensor &stored) {
  DType type = elementTypeFor(stored.typeCode, "its value");
  if (stored.unpackedSizes)
    return storedPacked(n, *stored.tensor, type, *stored.unpackedSizes);
  Operand value = n.stored(*stored.tensor);
  return fromLowBits(n, value, type);
}

} // namespace fusec::onnx
