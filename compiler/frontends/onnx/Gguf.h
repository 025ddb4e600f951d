// The quantised formats of GGUF files, as ONNX's DequantizePacked defines them.
#pragma once

#include "dialects/fuse/GraphBuilder.h"

namespace fusec::onnx {

class GgufBlocks;

struct GgufFormat {
  llvm::StringLiteral name;
  /// Of one block.
  int64_t elements;
  int64_t bytes;
  mlir::Value (*decode)(GgufBlocks &);
};

/// Throws Error if we lack it.
const GgufFormat &findGgufFormat(llvm::StringRef name);

/// f32 `[blocks, elements]`, from a row of i8 that holds whole blocks.
mlir::Value decodeGguf(GraphBuilder &builder, const GgufFormat &format, mlir::Value bytes);

} // namespace fusec::onnx
