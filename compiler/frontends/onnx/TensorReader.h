#pragma once

#include "compiler/frontends/onnx/Proto.h"
#include "compiler/frontends/onnx/Wire.h"

namespace fusec::onnx {

constexpr int64_t kNeverSkippedElements = 64;

/// Turns each TensorProto of one model into a Tensor, in place wherever its bytes allow.
class TensorReader {
public:
  TensorReader(std::shared_ptr<const llvm::MemoryBuffer> model, bool skipsWeights)
      : model(hold(std::move(model))), skipsWeights(skipsWeights) {}

  StoredTensor read(Fields fields);
  /// A SparseTensorProto, filled up with zeros.
  StoredTensor readSparse(Fields fields);
  std::vector<std::string> externalPaths() const;

private:
  struct File {
    std::shared_ptr<const llvm::MemoryBuffer> contents;
    /// For the tensors that lie in it.
    std::shared_ptr<void> owner;
  };
  struct Message;

  static File hold(std::shared_ptr<const llvm::MemoryBuffer> contents);
  static Tensor inPlace(const File &file, const char *data, DType type,
                        const std::vector<int64_t> &sizes);
  Tensor load(const Message &message, DType type);
  Tensor loadExternal(const Message &message, DType type, uint64_t bytes);
  const File &openExternal(const std::string &location);

  File model;
  bool skipsWeights;
  std::map<std::string, File> externalFiles;
};

/// The `TensorProto.DataType` of a type.
int64_t typeCodeOf(DType type);

} // namespace fusec::onnx
