#include "compiler/onnx/FlatGraph.h"

#include "runtime/Error.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/ADT/StringSet.h"

#include <limits>
#include <tuple>

namespace fusec::onnx {
namespace {

constexpr size_t kMaxNesting = 64;
constexpr size_t kMaxNodes = 1'000'000;
constexpr int64_t kNewestOpset = 26;

/// The main graph, or one call of a function.
struct Scope {
  std::string prefix;
  std::optional<int64_t> opset;
  llvm::StringMap<ValueId> values;
  /// What the call passes, with the function's defaults.
  Attributes attributes;
};

class Inliner {
public:
  explicit Inliner(const ModelProto &model) : model(model) {
    for (const FunctionProto &function : model.functions)
      functions[{function.domain, function.name, function.overload}] = &function;
  }

  FlatGraph run() && {
    Scope scope{"", model.opset};
    llvm::StringSet<> initialized;
    for (const StoredTensor &tensor : model.initializers) {
      initialized.insert(tensor.name);
      graph.nodes.push_back({tensor.name,
                             "Constant",
                             kNewestOpset,
                             {},
                             {resolve(scope, tensor.name)},
                             {{"value", {tensor}}}});
    }
    for (const ValueInfo &input : model.inputs)
      if (!initialized.contains(input.name))
        graph.inputs.emplace_back(resolvePort(scope, input), input);
    for (const ValueInfo &output : model.outputs)
      graph.outputs.push_back(resolvePort(scope, output));
    if (graph.outputs.empty())
      fail("the graph has no outputs; {}", kInvalidModelRemedy);
    addNodes(scope, model.nodes);
    return std::move(graph);
  }

private:
  ValueId resolve(Scope &scope, const std::string &name) {
    if (name.empty())
      return kAbsent;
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
      if (attribute.reference.empty())
        node.attributes[name] = attribute;
      else if (auto passed = scope.attributes.find(attribute.reference);
               passed != scope.attributes.end())
        node.attributes[name] = passed->second;
    }
    return node;
  }

  static int64_t checkedOpset(std::optional<int64_t> opset) {
    if (!opset || *opset < 1)
      fail("the file is cut short or corrupt: it names no opset; download or export it again");
    if (*opset > kNewestOpset)
      fail("opset {} is newer than {}, the newest supported; export the model with an older one",
           *opset, kNewestOpset);
    return *opset;
  }

  void addNodes(Scope &scope, const std::vector<NodeProto> &nodes) {
    for (const NodeProto &proto : nodes) {
      if (++visited > kMaxNodes)
        fail("the model has more than {} nodes, with its functions inlined; split it", kMaxNodes);
      Node node = resolve(scope, proto);
      auto function = functions.find({proto.domain, proto.op, proto.overload});
      if (function != functions.end()) {
        addCall(node, *function->second);
        continue;
      }
      if (proto.domain.empty())
        node.opset = checkedOpset(scope.opset);
      graph.nodes.push_back(std::move(node));
    }
  }

  void addCall(const Node &call, const FunctionProto &function) {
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
    addNodes(scope, function.nodes);
    callStack.pop_back();
    // A function may give back one of its inputs, or one value twice.
    for (auto [output, name] : llvm::zip(call.outputs, function.outputs))
      graph.nodes.push_back(
          {call.name, "Identity", kNewestOpset, {resolve(scope, name)}, {output}});
  }

  const ModelProto &model;
  std::map<std::tuple<std::string_view, std::string_view, std::string_view>, const FunctionProto *>
      functions;
  std::vector<const FunctionProto *> callStack;
  size_t visited = 0;
  FlatGraph graph;
};

constexpr size_t kNowhere = std::numeric_limits<size_t>::max();
constexpr size_t kGraphInput = kNowhere - 1;

/// For each value, the index of the node that makes it.
std::vector<size_t> findProducers(const FlatGraph &graph) {
  std::vector<size_t> producers(graph.valueNames.size(), kNowhere);
  auto define = [&](ValueId value, size_t producer) {
    if (value != kAbsent && std::exchange(producers[value], producer) != kNowhere)
      fail("the value '{}' is defined twice; {}", graph.valueNames[value], kInvalidModelRemedy);
  };
  for (ValueId input : llvm::make_first_range(graph.inputs))
    define(input, kGraphInput);
  for (auto [index, node] : llvm::enumerate(graph.nodes))
    for (ValueId output : node.outputs)
      define(output, index);
  return producers;
}

/// The nodes that `roots` need, each after its producers.
std::vector<size_t> postOrder(const FlatGraph &graph, const std::vector<size_t> &producers,
                              const std::vector<size_t> &roots) {
  enum class State : uint8_t { New, Open, Done };
  std::vector<State> states(graph.nodes.size(), State::New);
  std::vector<size_t> order;
  // Each entry is a node and the count of its inputs that have been followed.
  std::vector<std::pair<size_t, size_t>> stack;
  auto visit = [&](size_t index) {
    if (index == kGraphInput || states[index] == State::Done)
      return;
    if (std::exchange(states[index], State::Open) == State::Open)
      fail("node '{}': its input depends on its own output, so the graph has a cycle; {}",
           graph.nodes[index].name, kInvalidModelRemedy);
    stack.emplace_back(index, 0);
  };
  for (size_t root : roots) {
    visit(root);
    while (!stack.empty()) {
      auto [index, followed] = stack.back();
      const Node &node = graph.nodes[index];
      if (followed == node.inputs.size()) {
        states[index] = State::Done;
        order.push_back(index);
        stack.pop_back();
        continue;
      }
      ++stack.back().second;
      ValueId input = node.inputs[followed];
      if (input == kAbsent)
        continue;
      if (producers[input] == kNowhere)
        fail("node '{}': nothing defines its input '{}'; {}", node.name, graph.valueNames[input],
             kInvalidModelRemedy);
      visit(producers[input]);
    }
  }
  return order;
}

} // namespace

FlatGraph flatten(const ModelProto &model) {
  FlatGraph graph = Inliner(model).run();
  std::vector<size_t> producers = findProducers(graph);
  std::vector<size_t> roots;
  for (ValueId output : graph.outputs) {
    if (producers[output] == kNowhere)
      fail("nothing defines the output '{}'; {}", graph.valueNames[output], kInvalidModelRemedy);
    roots.push_back(producers[output]);
  }
  // The first walk finds what is needed. The second keeps the file's order where that is valid.
  std::vector<size_t> needed = postOrder(graph, producers, roots);
  llvm::sort(needed);
  std::vector<Node> sorted;
  for (size_t index : postOrder(graph, producers, needed))
    sorted.push_back(std::move(graph.nodes[index]));
  graph.nodes = std::move(sorted);
  return graph;
}

} // namespace fusec::onnx
