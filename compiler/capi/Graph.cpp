// The functions of graph.h. They fill in what the ONNX reader would, so there is one importer.
#include "include/fusec/graph.h"

#include "compiler/capi/CompiledProgram.h"
#include "compiler/frontends/onnx/FlatGraph.h"
#include "compiler/frontends/onnx/OnnxModel.h"
#include "compiler/frontends/onnx/TensorReader.h"
#include "compiler/interpreter/Bounded.h"
#include "runtime/memory/DLPack.h"

#include "llvm/ADT/StringExtras.h"

#include <charconv>
#include <set>

using namespace fusec;

struct fusec_graph {
  std::string name;
  onnx::ModelProto model;
  std::set<std::string, std::less<>> values;
};

namespace {

template <typename Body>
fusec_status building(const fusec_graph *graph, Body body) {
  return guarded(graph ? std::string_view(graph->name) : "", FUSEC_BAD_MODEL, [&] {
    requirePointer(graph, "graph");
    body();
    return FUSEC_OK;
  });
}

void requireNew(const fusec_graph &graph, const char *name) {
  requirePointer(name, "name");
  if (!*name)
    fail("a value has an empty name; give it one");
  if (graph.values.contains(name))
    fail("there is a value '{}' already; give each value a name of its own", name);
}

void requireKnown(const fusec_graph &graph, const std::string &name) {
  if (!graph.values.contains(name))
    fail("there is no value '{}'; add it before its uses", name);
}

/// A null name is an optional value that is left out, which ONNX writes as an empty one.
std::vector<std::string> namesOf(const char *const *names, size_t count, std::string_view what) {
  if (count > 0)
    requirePointer(names, what);
  std::vector<std::string> result;
  for (const char *name : std::span(names, count))
    result.emplace_back(name ? name : "");
  return result;
}

template <typename Number>
std::optional<Number> parseNumber(llvm::StringRef text) {
  text = text.trim();
  Number number{};
  auto [stop, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && stop == text.end() ? std::optional(number) : std::nullopt;
}

template <typename Number>
std::optional<std::vector<Number>> parseList(llvm::StringRef items) {
  std::vector<Number> numbers;
  if (items.trim().empty())
    return numbers;
  for (llvm::StringRef item : llvm::split(items, ',')) {
    std::optional<Number> number = parseNumber<Number>(item);
    if (!number)
      return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers;
}

onnx::Attribute parseAttribute(const fusec_option &attribute) {
  if (!attribute.value)
    throw BadArgument(fmt::format("attribute '{}' has no value", attribute.key));
  llvm::StringRef text = attribute.value;
  if (std::optional<int64_t> integer = parseNumber<int64_t>(text))
    return {*integer};
  if (std::optional<float> real = parseNumber<float>(text))
    return {*real};
  if (!text.consume_front("["))
    return {text.str()};
  if (text.consume_back("]")) {
    if (auto integers = parseList<int64_t>(text))
      return {std::move(*integers)};
    if (auto reals = parseList<float>(text))
      return {std::move(*reals)};
  }
  throw BadArgument(fmt::format("attribute '{}' must be a list of numbers, as in [1, 0], got '{}'",
                                attribute.key, attribute.value));
}

} // namespace

int fusec_supports_op(const char *op) {
  // These need graphs as attributes.
  return op && onnx::isSupportedOp(op) &&
         !llvm::is_contained<llvm::StringRef>({"If", "Loop", "Scan", "SequenceMap"}, op);
}

fusec_status fusec_graph_create(const char *name, int opset, fusec_graph **graph) {
  return guarded("fusec", FUSEC_BAD_MODEL, [&] {
    requirePointer(graph, "graph");
    if (opset < 1 || opset > onnx::kNewestOpset)
      throw BadArgument(
          fmt::format("'opset' must be from 1 to {}, got {}", onnx::kNewestOpset, opset));
    *graph = new fusec_graph{name ? name : "<graph>", {.opset = opset}};
    return FUSEC_OK;
  });
}

void fusec_graph_destroy(fusec_graph *graph) { delete graph; }

fusec_status fusec_graph_add_input(fusec_graph *graph, const char *name, DLDataType dtype,
                                   int32_t ndim, const int64_t *shape,
                                   const char *const *sizeNames) {
  return building(graph, [&] {
    requireNew(*graph, name);
    if (ndim < 0)
      throw BadArgument(fmt::format("'ndim' must not be negative, got {}", ndim));
    if (ndim > 0)
      requirePointer(shape, "shape");
    std::optional<DType> type = fromDLPack(dtype);
    if (!type)
      fail("input '{}' has an unsupported element type (DLPack code {}, {} bits, {} lanes); use a "
           "bool, an integer, or a float of 16 bits or more",
           name, dtype.code, dtype.bits, dtype.lanes);
    std::vector<onnx::Dimension> sizes(ndim);
    for (auto [axis, size] : llvm::enumerate(sizes)) {
      if (shape[axis] >= 0)
        size = shape[axis];
      else if (sizeNames && sizeNames[axis])
        size = std::string(sizeNames[axis]);
    }
    graph->model.graph.inputs.push_back({name, true, onnx::typeCodeOf(*type), std::move(sizes)});
    graph->values.insert(name);
  });
}

fusec_status fusec_graph_add_constant(fusec_graph *graph, const char *name, const DLTensor *value) {
  return building(graph, [&] {
    requireNew(*graph, name);
    requirePointer(value, "value");
    Tensor view;
    try {
      borrowDLPack(*value, view);
      if (!view.data && view.elementCount() > 0)
        fail("has no data");
      if (!view.isOnHost())
        fail("is not in host memory; move it to the CPU");
    } catch (const Error &error) {
      fail("constant '{}' {}", name, error.what());
    }
    graph->model.graph.initializers.push_back(
        {name, onnx::typeCodeOf(view.type), reference::copyOf(view)});
    graph->values.insert(name);
  });
}

fusec_status fusec_graph_add_node(fusec_graph *graph, const char *op, const char *const *inputs,
                                  size_t inputCount, const char *const *outputs, size_t outputCount,
                                  const fusec_option *attributes) {
  return building(graph, [&] {
    requirePointer(op, "op");
    if (!fusec_supports_op(op))
      fail("the op '{}' is not supported; run it outside the graph", op);
    onnx::NodeProto node{.op = op,
                         .inputs = namesOf(inputs, inputCount, "inputs"),
                         .outputs = namesOf(outputs, outputCount, "outputs")};
    for (const std::string &input : node.inputs)
      if (!input.empty())
        requireKnown(*graph, input);
    std::set<std::string, std::less<>> made;
    for (const std::string &output : node.outputs) {
      if (output.empty())
        continue;
      requireNew(*graph, output.c_str());
      if (!made.insert(output).second)
        fail("the node gives '{}' twice; give each value a name of its own", output);
    }
    for (; attributes && attributes->key; ++attributes)
      node.attributes[attributes->key] = parseAttribute(*attributes);
    graph->model.graph.nodes.push_back(std::move(node));
    graph->values.merge(made);
  });
}

fusec_status fusec_graph_add_output(fusec_graph *graph, const char *name) {
  return building(graph, [&] {
    requirePointer(name, "name");
    requireKnown(*graph, name);
    // Only a graph that is refused below has its outputs' declared types read.
    graph->model.graph.outputs.push_back({name, true, onnx::typeCodeOf(DType::F32)});
  });
}

fusec_status fusec_compile_graph(const fusec_graph *graph, const fusec_option *options,
                                 fusec_program **program) {
  return building(graph, [&] {
    requirePointer(program, "program");
    if (graph->model.graph.outputs.empty())
      fail("the graph has no outputs; add one with fusec_graph_add_output");
    Options parsed = parseCompileOptions(options);
    auto made = std::make_unique<CompiledProgram>(
        Source{graph->name, onnx::makeModel(graph->model, graph->name), std::move(parsed)});
    if (FixedValues values(made->program->signature().unfused()); values.missingInput())
      fail("a rank or an axis depends on the values of input '{}'; make it a constant",
           *values.missingInput());
    *program = made.release();
  });
}
