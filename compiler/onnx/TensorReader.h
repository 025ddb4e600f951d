#pragma once

#include "compiler/onnx/Proto.h"
#include "compiler/onnx/Wire.h"

namespace fusec::onnx {

/// Turns each TensorProto of one model into a Tensor, in place wherever its bytes allow.
class TensorReader {
public:
  explicit TensorReader(std::shared_ptr<const llvm::MemoryBuffer> model)
      : model(std::move(model)) {}

  StoredTensor read(Fields fields);

private:
  using File = std::shared_ptr<const llvm::MemoryBuffer>;
  struct Message;

  Tensor load(const Message &message, DType type);
  Tensor loadExternal(const Message &message, DType type, uint64_t bytes);
  const File &openExternal(const std::string &location);

  File model;
  std::map<std::string, File> externalFiles;
};

} // namespace fusec::onnx
