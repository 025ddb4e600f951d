// A model as one list of nodes in an order that can be followed, with names resolved.
#pragma once

#include "compiler/onnx/Proto.h"

namespace fusec::onnx {

/// Indexes FlatGraph::valueNames.
using ValueId = uint32_t;
/// An optional input or output that is left out.
constexpr ValueId kAbsent = ~ValueId{0};

/// What to do about a model that breaks ONNX's rules.
constexpr std::string_view kInvalidModelRemedy =
    "check the model with onnx.checker, and export it again";

struct Node {
  /// Never empty. Inside a function it starts with the name of the call.
  std::string name;
  /// "Add", or "com.microsoft.FusedGemm" outside the default domain.
  std::string op;
  /// The version of the default domain that applies here.
  int64_t opset = 0;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attributes attributes;
};

struct FlatGraph {
  std::vector<std::string> valueNames;
  /// Without those that have an initializer, which count as constants.
  std::vector<std::pair<ValueId, ValueInfo>> inputs;
  std::vector<ValueId> outputs;
  /// Only those that an output needs, each after its producers, otherwise in the file's order. An
  /// initializer is a Constant.
  std::vector<Node> nodes;
};

/// Inlines local functions and sorts. Throws Error on a cycle, on recursion, and on a value that is
/// defined twice or never.
FlatGraph flatten(const ModelProto &model);

} // namespace fusec::onnx
