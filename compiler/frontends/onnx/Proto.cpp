// Each function reads one message of onnx.proto, and names the field numbers that it needs.
#include "compiler/frontends/onnx/Proto.h"

#include "compiler/frontends/onnx/TensorReader.h"
#include "compiler/frontends/onnx/Wire.h"
#include "runtime/support/Error.h"

namespace fusec::onnx {
namespace {

constexpr unsigned kMaxGraphNesting = 32;

/// `depth` counts the graphs around this one.
void readGraph(Fields fields, TensorReader &tensors, GraphProto &graph, unsigned depth);

std::string readDomain(Fields &fields) {
  std::string domain = fields.text();
  return domain == "ai.onnx" ? "" : domain;
}

void readOpset(Fields fields, std::optional<int64_t> &defaultDomain) {
  enum : uint8_t { Domain = 1, Version = 2 };
  std::string domain;
  int64_t version = 0;
  while (fields.next()) {
    if (fields.tag() == Domain)
      domain = readDomain(fields);
    else if (fields.tag() == Version)
      version = fields.integer();
  }
  if (domain.empty())
    defaultDomain = version;
}

std::shared_ptr<const GraphProto> readSubgraph(Fields fields, TensorReader &tensors,
                                               unsigned depth) {
  if (depth > kMaxGraphNesting)
    fail("graphs nest more than {} deep; simplify the model's control flow", kMaxGraphNesting);
  auto graph = std::make_shared<GraphProto>();
  readGraph(fields, tensors, *graph, depth);
  return graph;
}

void readAttribute(Fields fields, TensorReader &tensors, Attributes &attributes, unsigned depth) {
  enum : uint8_t {
    Name = 1,
    F,
    I,
    S,
    T,
    G,
    Floats,
    Ints,
    Strings,
    Type = 20,
    Reference,
    SparseTensor
  };
  std::string name;
  Attribute attribute;
  std::vector<float> floats;
  std::vector<int64_t> ints;
  std::vector<std::string> strings;
  int64_t type = 0;
  while (fields.next()) {
    if (fields.tag() == Name)
      name = fields.text();
    else if (fields.tag() == F)
      attribute.value = fields.real();
    else if (fields.tag() == I)
      attribute.value = fields.integer();
    else if (fields.tag() == S)
      attribute.value = fields.text();
    else if (fields.tag() == T)
      attribute.value = tensors.read(fields.message());
    else if (fields.tag() == SparseTensor)
      attribute.value = tensors.readSparse(fields.message());
    else if (fields.tag() == G)
      attribute.value = readSubgraph(fields.message(), tensors, depth + 1);
    else if (fields.tag() == Floats)
      fields.appendTo(floats);
    else if (fields.tag() == Ints)
      fields.appendTo(ints);
    else if (fields.tag() == Strings)
      strings.push_back(fields.text());
    else if (fields.tag() == Type)
      type = fields.integer();
    else if (fields.tag() == Reference)
      attribute.reference = fields.text();
  }

  // A zero or an empty list leaves no field behind, so only the type tells of it.
  enum : uint8_t { FloatType = 1, IntType, StringType, FloatsType = 6, IntsType, StringsType };
  bool isUnset = std::holds_alternative<std::monostate>(attribute.value);
  if (type == FloatsType || !floats.empty())
    attribute.value = std::move(floats);
  else if (type == IntsType || !ints.empty())
    attribute.value = std::move(ints);
  else if (type == StringsType || !strings.empty())
    attribute.value = std::move(strings);
  else if (isUnset && type == FloatType)
    attribute.value = 0.0F;
  else if (isUnset && type == IntType)
    attribute.value = int64_t{0};
  else if (isUnset && type == StringType)
    attribute.value = std::string();
  attributes[name] = std::move(attribute);
}

NodeProto readNode(Fields fields, TensorReader &tensors, unsigned depth) {
  enum : uint8_t { Input = 1, Output, Name, OpType, Attribute, Domain = 7, Overload };
  NodeProto node;
  while (fields.next()) {
    if (fields.tag() == Input)
      node.inputs.push_back(fields.text());
    else if (fields.tag() == Output)
      node.outputs.push_back(fields.text());
    else if (fields.tag() == Name)
      node.name = fields.text();
    else if (fields.tag() == OpType)
      node.op = fields.text();
    else if (fields.tag() == Attribute)
      readAttribute(fields.message(), tensors, node.attributes, depth);
    else if (fields.tag() == Domain)
      node.domain = readDomain(fields);
    else if (fields.tag() == Overload)
      node.overload = fields.text();
  }
  return node;
}

Dimension readDimension(Fields fields) {
  enum : uint8_t { Value = 1, Param };
  Dimension dimension;
  while (fields.next()) {
    if (fields.tag() == Value)
      dimension = fields.integer();
    else if (fields.tag() == Param)
      dimension = fields.text();
  }
  return dimension;
}

void readTensorType(Fields fields, ValueInfo &info) {
  enum : uint8_t { ElementType = 1, Shape };
  info.isTensor = true;
  while (fields.next()) {
    if (fields.tag() == ElementType) {
      info.typeCode = fields.integer();
    } else if (fields.tag() == Shape) {
      std::vector<Dimension> &shape = info.shape.emplace();
      for (Fields dimensions = fields.message(); dimensions.next();)
        shape.push_back(readDimension(dimensions.message()));
    }
  }
}

ValueInfo readValueInfo(Fields fields) {
  enum : uint8_t { Name = 1, Type };
  enum : uint8_t { TensorType = 1 };
  ValueInfo info;
  while (fields.next()) {
    if (fields.tag() == Name)
      info.name = fields.text();
    else if (fields.tag() == Type)
      for (Fields type = fields.message(); type.next();)
        if (type.tag() == TensorType)
          readTensorType(type.message(), info);
  }
  return info;
}

void readGraph(Fields fields, TensorReader &tensors, GraphProto &graph, unsigned depth) {
  enum : uint8_t { Node = 1, Initializer = 5, Input = 11, Output, SparseInitializer = 15 };
  while (fields.next()) {
    if (fields.tag() == Node)
      graph.nodes.push_back(readNode(fields.message(), tensors, depth));
    else if (fields.tag() == Initializer)
      graph.initializers.push_back(tensors.read(fields.message()));
    else if (fields.tag() == Input)
      graph.inputs.push_back(readValueInfo(fields.message()));
    else if (fields.tag() == Output)
      graph.outputs.push_back(readValueInfo(fields.message()));
    else if (fields.tag() == SparseInitializer)
      graph.initializers.push_back(tensors.readSparse(fields.message()));
  }
}

FunctionProto readFunction(Fields fields, TensorReader &tensors) {
  enum : uint8_t {
    Name = 1,
    Input = 4,
    Output,
    Node = 7,
    Opset = 9,
    Domain,
    Default,
    Overload = 13
  };
  FunctionProto function;
  while (fields.next()) {
    if (fields.tag() == Name)
      function.name = fields.text();
    else if (fields.tag() == Input)
      function.inputs.push_back(fields.text());
    else if (fields.tag() == Output)
      function.outputs.push_back(fields.text());
    else if (fields.tag() == Node)
      function.nodes.push_back(readNode(fields.message(), tensors, 0));
    else if (fields.tag() == Opset)
      readOpset(fields.message(), function.opset);
    else if (fields.tag() == Domain)
      function.domain = readDomain(fields);
    else if (fields.tag() == Default)
      readAttribute(fields.message(), tensors, function.defaults, 0);
    else if (fields.tag() == Overload)
      function.overload = fields.text();
  }
  return function;
}

} // namespace

ModelProto parseModel(std::shared_ptr<const llvm::MemoryBuffer> file, bool skipsWeights) {
  enum : uint8_t { Graph = 7, Opset, Function = 25 };
  constexpr std::string_view kRemedy = "download or export it again";
  Fields fields({file->getBufferStart(), file->getBufferSize()});
  TensorReader tensors(std::move(file), skipsWeights);
  ModelProto model;
  bool hasGraph = false;
  try {
    while (fields.next()) {
      hasGraph |= fields.tag() == Graph;
      if (fields.tag() == Graph)
        readGraph(fields.message(), tensors, model.graph, 0);
      else if (fields.tag() == Opset)
        readOpset(fields.message(), model.opset);
      else if (fields.tag() == Function)
        model.functions.push_back(readFunction(fields.message(), tensors));
    }
  } catch (const protozero::end_of_buffer_exception &) {
    fail("the file is cut short or corrupt: a field runs past its end; {}", kRemedy);
  } catch (const protozero::exception &) {
    fail("the file is corrupt: it is not a well-formed ONNX protobuf; {}", kRemedy);
  }
  if (!hasGraph)
    fail("the file is cut short or is not an ONNX model: it has no graph; {}", kRemedy);
  model.externalPaths = tensors.externalPaths();
  return model;
}

} // namespace fusec::onnx
