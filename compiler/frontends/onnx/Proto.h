// The parts of an ONNX file that bear on its meaning, as onnx.proto lays them out.
#pragma once

#include "runtime/memory/Tensor.h"

#include "llvm/Support/MemoryBuffer.h"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace fusec::onnx {

/// The type that a `TensorProto.DataType` stands for. Throws Error, about `what`, if we lack it.
DType elementTypeFor(int64_t code, std::string_view what);

/// A weight or a constant. One of a type that we lack is an error only where it is used.
struct StoredTensor {
  std::string name;
  int64_t typeCode = 0;
  std::optional<Tensor> tensor;
  /// Where elements of under 8 bits are packed: their sizes. `tensor` is then a row of bytes.
  std::optional<std::vector<int64_t>> unpackedSizes;
};

struct GraphProto;

struct Attribute {
  /// The first stands for a kind that no supported op has, such as a list of strings.
  std::variant<std::monostate, int64_t, float, std::string, std::vector<int64_t>,
               std::vector<float>, std::vector<std::string>, StoredTensor,
               std::shared_ptr<const GraphProto>>
      value;
  /// In a function's body, the function's attribute from which this one takes its value.
  std::string reference;
};
using Attributes = std::map<std::string, Attribute, std::less<>>;

struct NodeProto {
  std::string name;
  /// The default domain is empty, however the file spells it.
  std::string domain;
  std::string op;
  std::string overload;
  /// An empty name is an optional value that is left out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes attributes;
};

/// A number, a symbol, or neither.
using Dimension = std::variant<std::monostate, int64_t, std::string>;

struct ValueInfo {
  std::string name;
  bool isTensor = false;
  int64_t typeCode = 0;
  std::optional<std::vector<Dimension>> shape;
};

struct FunctionProto {
  std::string domain;
  std::string name;
  std::string overload;
  /// Of the default domain.
  std::optional<int64_t> opset;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  Attributes defaults;
  std::vector<NodeProto> nodes;
};

struct GraphProto {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::vector<StoredTensor> initializers;
  std::vector<NodeProto> nodes;
};

struct ModelProto {
  /// Of the default domain.
  std::optional<int64_t> opset;
  GraphProto graph;
  std::vector<FunctionProto> functions;
  std::vector<std::string> externalPaths;
};

/// Tensors point into `file`, or into external data beside it, and keep it alive. Throws Error.
ModelProto parseModel(std::shared_ptr<const llvm::MemoryBuffer> file, bool skipsWeights);

} // namespace fusec::onnx
