// ONNX ops that give their input back, as it is or in another type.
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/StorageTypes.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

void castTo(NodeImporter &n, DType type) {
  Encoding encoding{n.flag("saturate", true), n.choice("round_mode", {"up", "down", "nearest"})};
  Operand x = n.input(0);
  if (x.type == type)
    return n.output(x);
  if (isStorageType(type))
    return n.output(encoded(n, x, type, encoding));
  x = decoded(n, x);
  // From the source's own type, since a stop at f32 would round twice.
  n.output(Operand{n.convert(x, typeFor(type, n), isUnsigned(x.type), isUnsigned(type)), type});
}

DType targetType(NodeImporter &n) {
  return elementTypeFor(n.requiredAttribute<int64_t>("to"), "its result");
}

void bitCast(NodeImporter &n) {
  Operand x = rounded(n, n.input(0));
  DType to = targetType(n);
  if (storedBits(to) != storedBits(x.type))
    invalid("{} and {} differ in width", toString(x.type), toString(to));
  if (isStorageType(to) || isStorageType(x.type))
    return n.output(fromLowBits(n, n.convert(x, typeFor(to, n)), to));
  if (!isFloat(to) && !isFloat(x.type))
    return n.output(n.cast(x, to));
  n.output(Operand{n.make<arith::BitcastOp>(tensorType(x.sizes(), typeFor(to, n)), x.value), to});
}

constexpr OpImporter kOps[] = {
    {"BitCast", bitCast},
    {"Cast", [](NodeImporter &n) { castTo(n, targetType(n)); }},
    {"CastLike", [](NodeImporter &n) { castTo(n, n.input(1).type); }},
    {"Identity", [](NodeImporter &n) { n.output(n.inputValue(0)); }},
};

} // namespace

ArrayRef<OpImporter> castOps() { return kOps; }

} // namespace fusec::onnx
