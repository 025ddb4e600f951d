// A model as one list of nodes in an order that can be followed, with names resolved.
#pragma once

#include "compiler/frontends/onnx/Proto.h"

namespace fusec::onnx {

/// Indexes FlatGraph::valueNames.
using ValueId = uint32_t;
/// An optional input or output that is left out.
constexpr ValueId kAbsent = ~ValueId{0};

constexpr int64_t kNewestOpset = 29;
/// With functions inlined, and a body counted each time that it is imported.
constexpr size_t kMaxNodes = 1'000'000;

/// What to do about a model that breaks ONNX's rules.
constexpr std::string_view kInvalidModelRemedy =
    "check the model with onnx.checker, and export it again";

struct Node;

/// A graph that is an attribute of a node.
struct Body {
  /// The attribute's name.
  std::string name;
  std::vector<ValueId> inputs;
  /// As declared, or 0.
  std::vector<size_t> inputRanks;
  std::vector<ValueId> outputs;
  /// As FlatGraph::nodes.
  std::vector<Node> nodes;
};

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
  std::vector<Body> bodies;
  /// The values from outside that the bodies read.
  std::vector<ValueId> captures;
};

struct FlatGraph {
  std::vector<std::string> valueNames;
  /// Without those that have an initializer, which count as constants.
  std::vector<std::pair<ValueId, ValueInfo>> inputs;
  std::vector<ValueId> outputs;
  /// As the file declares them.
  std::vector<ValueInfo> declaredOutputs;
  /// Only those that an output needs, each after its producers, otherwise in the file's order. An
  /// initializer is a Constant.
  std::vector<Node> nodes;
};

Node constantNode(const StoredTensor &tensor, ValueId output);

/// Inlines local functions and sorts. Throws Error on a cycle, on recursion, and on a value that is
/// defined twice or never.
FlatGraph flatten(const ModelProto &model);

} // namespace fusec::onnx
