#include "compiler/plan/Ports.h"

#include "compiler/frontends/PortTypes.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec {
namespace {

DType storageTypeOf(Value value, Attribute name) {
  auto text = dyn_cast<StringAttr>(name);
  for (auto type = DType::I4; type <= kLastDType; type = DType(static_cast<uint8_t>(type) + 1))
    if (text && toString(type) == text.str() && elementTypeOf(value).isInteger(8))
      return type;
  fail("{} belongs on a tensor of i8, and must name a type such as \"i4\" or \"f8e4m3fn\"",
       kStorageTypeAttr.str());
}

} // namespace

DType dtypeOf(Type element, bool isUnsigned) {
  if (element.isBF16())
    return DType::BF16;
  bool isReal = isa<FloatType>(element);
  auto pick = [&](DType real, DType withSign, DType without) {
    if (isReal)
      return real;
    return isUnsigned ? without : withSign;
  };
  switch (element.getIntOrFloatBitWidth()) {
  case 1:
    return DType::Bool;
  case 8:
    return isUnsigned ? DType::U8 : DType::I8;
  case 16:
    return pick(DType::F16, DType::I16, DType::U16);
  case 32:
    return pick(DType::F32, DType::I32, DType::U32);
  default:
    return pick(DType::F64, DType::I64, DType::U64);
  }
}

Expr bytesOf(Value value) { return product(sizesOf(value)) * byteWidthOf(elementTypeOf(value)); }

PortLayout::PortLayout(Value value, DictionaryAttr given, const std::string &defaultName) {
  DictionaryAttr attributes = given ? given : DictionaryAttr::get(value.getContext());
  auto label = attributes.getAs<StringAttr>(kNameAttr);
  name = label ? label.str() : defaultName;
  Attribute storage = attributes.get(kStorageTypeAttr);
  type = storage ? storageTypeOf(value, storage)
                 : dtypeOf(elementTypeOf(value), attributes.contains(kUnsignedAttr));
  if (auto shape = attributes.getAs<SizesAttr>(kShapeAttr)) {
    sizes = Exprs(shape.getSizes());
    strides = Exprs(attributes.getAs<SizesAttr>(kStridesAttr).getSizes());
    return;
  }
  sizes = sizesOf(value);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    strides.push_back(product(ArrayRef(sizes).drop_front(axis + 1)));
}

Port PortLayout::makePort(SizeTable &table, BufferId buffer) const {
  Port port{.name = name, .type = type, .buffer = buffer};
  for (auto [size, stride] : llvm::zip_equal(sizes, strides)) {
    port.sizes.push_back(table.of(size));
    port.sizeNames.push_back(size.asSymbol() ? size.asSymbol()->str() : size.str());
    port.strides.push_back(table.of(stride));
  }
  return port;
}

void solveSymbols(ArrayRef<PortLayout> inputs, SizeTable &sizes) {
  // A size that is a plain symbol is the best source for it, and a stride the worst.
  auto solveAll = [&](SizeOp::Kind source, bool plainOnly) {
    bool found = false;
    for (auto [input, layout] : llvm::enumerate(inputs))
      for (auto [axis, expr] :
           llvm::enumerate(source == SizeOp::Kind::InputSize ? layout.sizes : layout.strides))
        if (!plainOnly || expr.asSymbol())
          found |=
              sizes.solve(expr, {source, static_cast<int64_t>(input), static_cast<int64_t>(axis)});
    return found;
  };
  while (solveAll(SizeOp::Kind::InputSize, true) || solveAll(SizeOp::Kind::InputSize, false) ||
         solveAll(SizeOp::Kind::InputStride, true)) {
  }
}

} // namespace fusec
