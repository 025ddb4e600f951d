#include "compiler/frontends/onnx/FlatGraph.h"

#include "runtime/support/Error.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <limits>
#include <tuple>

namespace fusec::onnx {
namespace {

constexpr size_t kMaxNesting = 64;

/// The main graph, one call of a function, or a body.
struct Scope {
  std::string prefix;
  std::optional<int64_t> opset;
  llvm::StringMap<ValueId> values;
  /// What the call passes, with the function's defaults.
  Attributes attributes;
  /// For a body, where the names that it does not define are found.
  Scope *outer = nullptr;
};

class Inliner {
public:
  explicit Inliner(const ModelProto &model) : model(model) {
    for (const FunctionProto &function : model.functions)
      functions[{function.domain, function.name, function.overload}] = &function;
  }

  FlatGraph run() && {
    Scope scope{"", model.opset};
    for (const ValueInfo *input : addInitializers(scope, model.graph, graph.nodes))
      graph.inputs.emplace_back(resolvePort(scope, *input), *input);
    graph.declaredOutputs = model.graph.outputs;
    for (const ValueInfo &output : model.graph.outputs)
      graph.outputs.push_back(resolvePort(scope, output));
    if (graph.outputs.empty())
      fail("the graph has no outputs; {}", kInvalidModelRemedy);
    addNodes(scope, model.graph.nodes, graph.nodes);
    return std::move(graph);
  }

private:
  ValueId resolve(Scope &scope, const std::string &name) {
    if (name.empty())
      return kAbsent;
    if (scope.outer && !scope.values.contains(name))
      return resolve(*scope.outer, name);
    return define(scope, name);
  }

  ValueId define(Scope &scope, const std::string &name) {
    auto [entry, isNew] = scope.values.try_emplace(name, graph.valueNames.size());
    if (isNew)
      graph.valueNames.push_back(scope.prefix + name);
    return entry->second;
  }

  ValueId resolvePort(Scope &scope, const ValueInfo &port) {
    if (port.name.empty())
      fail("an input or output of the graph has no name; {}", kInvalidModelRemedy);
    return resolve(scope, port.name);
  }

  Node resolve(Scope &scope, const NodeProto &proto) {
    Node node;
    node.name = scope.prefix + proto.name;
    if (proto.name.empty())
      node.name += proto.op + (proto.outputs.empty() ? "" : "_" + proto.outputs.front());
    node.op = proto.domain.empty() ? proto.op : proto.domain + "." + proto.op;
    for (const std::string &name : proto.inputs)
      node.inputs.push_back(resolve(scope, name));
    for (const std::string &name : proto.outputs)
      node.outputs.push_back(resolve(scope, name));
    for (const auto &[name, attribute] : proto.attributes) {
      if (const auto *body = std::get_if<std::shared_ptr<const GraphProto>>(&attribute.value))
        node.bodies.push_back(resolveBody(scope, name, **body));
      else if (attribute.reference.empty())
        node.attributes[name] = attribute;
      else if (auto passed = scope.attributes.find(attribute.reference);
               passed != scope.attributes.end())
        node.attributes[name] = passed->second;
    }
    return node;
  }

  Body resolveBody(Scope &outer, const std::string &name, const GraphProto &proto) {
    if (++bodyDepth > kMaxNesting)
      fail("graphs nest more than {} deep; simplify the model's control flow", kMaxNesting);
    Scope scope{outer.prefix, outer.opset, {}, outer.attributes, &outer};
    for (const ValueInfo &input : proto.inputs)
      define(scope, input.name);
    for (const NodeProto &node : proto.nodes)
      for (const std::string &output : node.outputs)
        define(scope, output);
    Body body{name};
    for (const ValueInfo *input : addInitializers(scope, proto, body.nodes)) {
      body.inputs.push_back(resolvePort(scope, *input));
      body.inputRanks.push_back(input->shape ? input->shape->size() : 0);
    }
    for (const ValueInfo &output : proto.outputs)
      body.outputs.push_back(resolvePort(scope, output));
    if (llvm::is_contained(body.outputs, kAbsent))
      fail("the graph '{}' gives a value that was left out; {}", name, kInvalidModelRemedy);
    addNodes(scope, proto.nodes, body.nodes);
    --bodyDepth;
    return body;
  }

  /// Gives the inputs that have none.
  std::vector<const ValueInfo *> addInitializers(Scope &scope, const GraphProto &proto,
                                                 std::vector<Node> &nodes) {
    llvm::StringSet<> initialized;
    for (const StoredTensor &tensor : proto.initializers) {
      initialized.insert(tensor.name);
      nodes.push_back(constantNode(tensor, define(scope, tensor.name)));
    }
    std::vector<const ValueInfo *> inputs;
    for (const ValueInfo &input : proto.inputs)
      if (!initialized.contains(input.name))
        inputs.push_back(&input);
    return inputs;
  }

  static int64_t checkedOpset(std::optional<int64_t> opset) {
    if (!opset || *opset < 1)
      fail("the file is cut short or corrupt: it names no opset; download or export it again");
    if (*opset > kNewestOpset)
      fail("opset {0} is newer than {1}, the newest that this fusec knows, so its ops may have "
           "changed; upgrade fusec, export the model with opset {1}, or convert it with "
           "onnx.version_converter.convert_version(model, {1})",
           *opset, kNewestOpset);
    return *opset;
  }

  void addNodes(Scope &scope, const std::vector<NodeProto> &protos, std::vector<Node> &nodes) {
    for (const NodeProto &proto : protos) {
      if (++visited > kMaxNodes)
        fail("the model has more than {} nodes, with its functions inlined; split it", kMaxNodes);
      Node node = resolve(scope, proto);
      auto function = functions.find({proto.domain, proto.op, proto.overload});
      if (function != functions.end()) {
        addCall(node, *function->second, nodes);
        continue;
      }
      if (proto.domain.empty())
        node.opset = checkedOpset(scope.opset);
      nodes.push_back(std::move(node));
    }
  }

  void addCall(const Node &call, const FunctionProto &function, std::vector<Node> &nodes) {
    if (llvm::is_contained(callStack, &function))
      fail("node '{}': the function {} calls itself, which ONNX forbids; {}", call.name, call.op,
           kInvalidModelRemedy);
    if (callStack.size() == kMaxNesting)
      fail("node '{}': functions nest more than {} deep; inline them with onnx.inliner", call.name,
           kMaxNesting);
    if (call.inputs.size() > function.inputs.size() ||
        call.outputs.size() > function.outputs.size())
      fail("node '{}': has more inputs or outputs than the function {}; {}", call.name, call.op,
           kInvalidModelRemedy);

    Scope scope{
        call.name + "/", function.opset ? function.opset : model.opset, {}, call.attributes};
    scope.attributes.insert(function.defaults.begin(), function.defaults.end());
    for (auto [index, name] : llvm::enumerate(function.inputs))
      scope.values[name] = index < call.inputs.size() ? call.inputs[index] : kAbsent;
    callStack.push_back(&function);
    addNodes(scope, function.nodes, nodes);
    callStack.pop_back();
    // A function may give back one of its inputs, or one value twice.
    for (auto [output, name] : llvm::zip(call.outputs, function.outputs))
      nodes.push_back({call.name, "Identity", kNewestOpset, {resolve(scope, name)}, {output}});
  }

  const ModelProto &model;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto *>
      functions;
  std::vector<const FunctionProto *> callStack;
  size_t visited = 0;
  size_t bodyDepth = 0;
  FlatGraph graph;
};

/// Drops the nodes of one graph that no output needs, and puts each after its producers.
class Sorter {
public:
  Sorter(const std::vector<std::string> &names, llvm::ArrayRef<ValueId> inputs,
         std::vector<Node> &nodes, bool isBody)
      : names(names), nodes(nodes), isBody(isBody) {
    for (ValueId input : inputs)
      define(input, kNoNode);
    for (auto [index, node] : llvm::enumerate(nodes)) {
      for (ValueId output : node.outputs)
        define(output, index);
      for (Body &body : node.bodies)
        llvm::append_range(node.captures,
                           Sorter(names, body.inputs, body.nodes, true).run(body.outputs));
    }
  }

  /// Gives the values that a body takes from outside.
  std::vector<ValueId> run(llvm::ArrayRef<ValueId> outputs) && {
    std::vector<size_t> roots;
    for (ValueId output : outputs) {
      if (!isBody && !producers.contains(output))
        fail("nothing defines the output '{}'; {}", names[output], kInvalidModelRemedy);
      roots.push_back(producerOf(output));
    }
    // The first walk finds what is needed. The second keeps the file's order where that is valid.
    std::vector<size_t> needed = postOrder(roots);
    llvm::sort(needed);
    std::vector<Node> sorted;
    for (size_t index : postOrder(needed))
      sorted.push_back(std::move(nodes[index]));
    nodes = std::move(sorted);
    return {captures.begin(), captures.end()};
  }

private:
  static constexpr size_t kNoNode = std::numeric_limits<size_t>::max();

  void define(ValueId value, size_t producer) {
    if (value != kAbsent && !producers.try_emplace(value, producer).second)
      fail("the value '{}' is defined twice; {}", names[value], kInvalidModelRemedy);
  }

  size_t producerOf(ValueId value) {
    if (auto found = producers.find(value); found != producers.end())
      return found->second;
    captures.insert(value);
    return kNoNode;
  }

  /// The nodes that `roots` need, each after its producers.
  std::vector<size_t> postOrder(const std::vector<size_t> &roots) {
    enum class State : uint8_t { New, Open, Done };
    std::vector<State> states(nodes.size(), State::New);
    std::vector<size_t> order;
    // Each entry is a node and the count of its inputs and captures that have been followed.
    std::vector<std::pair<size_t, size_t>> stack;
    auto visit = [&](size_t index) {
      if (index == kNoNode || states[index] == State::Done)
        return;
      if (std::exchange(states[index], State::Open) == State::Open)
        fail("node '{}': its input depends on its own output, so the graph has a cycle; {}",
             nodes[index].name, kInvalidModelRemedy);
      stack.emplace_back(index, 0);
    };
    for (size_t root : roots) {
      visit(root);
      while (!stack.empty()) {
        auto [index, followed] = stack.back();
        const Node &node = nodes[index];
        size_t count = node.inputs.size();
        if (followed == count + node.captures.size()) {
          states[index] = State::Done;
          order.push_back(index);
          stack.pop_back();
          continue;
        }
        ++stack.back().second;
        ValueId input = followed < count ? node.inputs[followed] : node.captures[followed - count];
        if (input == kAbsent)
          continue;
        if (!isBody && !producers.contains(input))
          fail("node '{}': nothing defines its input '{}'; {}", node.name, names[input],
               kInvalidModelRemedy);
        visit(producerOf(input));
      }
    }
    return order;
  }

  const std::vector<std::string> &names;
  std::vector<Node> &nodes;
  bool isBody;
  /// For each value, the index of the node that makes it.
  llvm::DenseMap<ValueId, size_t> producers;
  llvm::SetVector<ValueId> captures;
};

} // namespace

Node constantNode(const StoredTensor &tensor, ValueId output) {
  return {tensor.name, "Constant", kNewestOpset, {}, {output}, {{"value", {tensor}}}};
}

FlatGraph flatten(const ModelProto &model) {
  FlatGraph graph = Inliner(model).run();
  auto inputs = llvm::to_vector(llvm::make_first_range(graph.inputs));
  Sorter(graph.valueNames, inputs, graph.nodes, false).run(graph.outputs);
  return graph;
}

} // namespace fusec::onnx
