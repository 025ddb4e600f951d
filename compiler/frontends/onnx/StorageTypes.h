// The element types that a model only stores: integers of under 8 bits, and floats of 8 or fewer.
//
// An Operand of such a type is an i8 in the IR. An integer is extended to its value, so the ops on
// i8 and u8 serve it. A float is its bits. Weights stay packed, behind the composite "unpack".
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

inline bool isMinifloat(DType type) { return type >= DType::F4E2M1; }

/// How a number becomes a float of 8 bits.
struct Encoding {
  bool saturates = true;
  /// For f8e8m0 only.
  std::string roundMode = "up";
};

/// As the least ordinary type that holds every value, which for a float is taken to be f32.
Operand decoded(NodeImporter &n, const Operand &x);
/// A Cast from any type to a storage type.
Operand encoded(NodeImporter &n, const Operand &x, DType to, const Encoding &encoding = {});

/// Reads the low bits of each byte, where callers put an element.
Operand fromLowBits(GraphBuilder &builder, mlir::Value bytes, DType type);
/// With zeros above those bits.
mlir::Value toLowBits(GraphBuilder &builder, const Operand &x);

/// The elements of `type` that are packed along the last axis of `bytes`.
Operand unpacked(NodeImporter &n, mlir::Value bytes, DType type);
/// A weight or a constant of any type. Throws Error if we lack the type.
Operand storedValue(NodeImporter &n, const StoredTensor &stored);

} // namespace fusec::onnx
