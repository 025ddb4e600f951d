// What the importers of quantised ops share.
#pragma once

#include "compiler/frontends/onnx/Ops.h"

namespace fusec::onnx {

/// How the levels of a tensor stand for its numbers. Without an axis, both operands have rank 0.
struct Quantization {
  Operand scale;
  /// Left out where it is known to be 0.
  std::optional<Operand> zeroPoint;
  std::optional<int64_t> axis;
  /// Or 0, for a scale at each index of the axis.
  int64_t blockSize = 0;
};

/// Nothing if it is known to be 0.
std::optional<Operand> unlessZero(const Operand &zeroPoint);

/// One scale in input `first`, and an optional zero point of the type `type` in the next.
Quantization perTensorInputs(NodeImporter &n, size_t first, DType type);

/// Levels of 8 bits, or where `allowed` has them, floats of 8 bits.
Operand levelsInput(NodeImporter &n, size_t index, Kinds allowed = AnyIntegers);

/// In the type of the scale.
Operand dequantized(NodeImporter &n, const Operand &levels, const Quantization &quantization);
/// `x` and the scale have one type. `saturates` bears only on floats of 8 bits.
Operand quantized(NodeImporter &n, const Operand &x, const Quantization &quantization, DType type,
                  bool saturates = true);

/// The results of DynamicQuantizeLinear: levels, scale and zero point.
Operands dynamicallyQuantized(NodeImporter &n, const Operand &x);

/// Whether the node has the attribute `channels_last` of com.microsoft set.
inline bool hasChannelsLast(NodeImporter &n) { return n.opset() == 0 && n.flag("channels_last"); }
/// From [batch, places..., channels] to [batch, channels, places...], and back.
Operand channelsFirst(NodeImporter &n, const Operand &x);
Operand channelsLast(NodeImporter &n, const Operand &x);

} // namespace fusec::onnx
