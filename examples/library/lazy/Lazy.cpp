#include "Lazy.h"

#include <fusec/graph.h>

#include <functional>
#include <map>
#include <numeric>
#include <stdexcept>

namespace lazy {

struct Node {
  /// Empty once the values are known.
  std::string op;
  std::vector<std::shared_ptr<Node>> operands;
  std::string attribute;
  std::string attributeValue;

  std::vector<int64_t> shape;
  std::vector<float> values;
};

namespace {

/// The last in which every reduction takes its axes as an attribute.
constexpr int opset = 12;
constexpr DLDataType float32 = {kDLFloat, 32, 1};

using Graph = std::unique_ptr<fusec_graph, decltype(&fusec_graph_destroy)>;
using Program = std::unique_ptr<fusec_program, decltype(&fusec_destroy)>;

std::map<std::string, Program> programs;

void check(fusec_status status) {
  if (status != FUSEC_OK)
    throw std::runtime_error(fusec_last_error());
}

size_t elementCount(const std::vector<int64_t> &shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

/// The pending nodes behind a tensor as a graph, whose inputs are the tensors that are known.
class Trace {
public:
  explicit Trace(Node &root) {
    fusec_graph *made = nullptr;
    check(fusec_graph_create("lazy", opset, &made));
    graph.reset(made);
    check(fusec_graph_add_output(made, visit(root)));
  }

  const fusec_program *program() const {
    auto found = programs.find(key);
    if (found == programs.end()) {
      fusec_program *made = nullptr;
      check(fusec_compile_graph(graph.get(), nullptr, &made));
      found = programs.emplace(key, Program(made, fusec_destroy)).first;
    }
    return found->second.get();
  }

  std::vector<DLTensor> inputs;

private:
  const char *visit(Node &node) {
    auto [entry, isNew] = names.emplace(&node, "t" + std::to_string(names.size()));
    const char *name = entry->second.c_str();
    if (isNew && node.op.empty())
      addInput(node, name);
    else if (isNew)
      addOp(node, name);
    return name;
  }

  /// Every size is symbolic but 1, which broadcasts. So one program serves every batch.
  void addInput(Node &node, const char *name) {
    std::vector<int64_t> declared;
    for (int64_t size : node.shape) {
      declared.push_back(size == 1 ? 1 : -1);
      key += size == 1 ? '1' : '?';
    }
    key += ';';
    auto rank = static_cast<int32_t>(declared.size());
    check(fusec_graph_add_input(graph.get(), name, float32, rank, declared.data(), nullptr));
    inputs.push_back(
        {node.values.data(), {kDLCPU, 0}, rank, float32, node.shape.data(), nullptr, 0});
  }

  void addOp(const Node &node, const char *name) {
    std::vector<const char *> operands;
    for (const std::shared_ptr<Node> &operand : node.operands)
      operands.push_back(visit(*operand));
    fusec_option attributes[2] = {};
    if (!node.attribute.empty())
      attributes[0] = {node.attribute.c_str(), node.attributeValue.c_str()};
    check(fusec_graph_add_node(graph.get(), node.op.c_str(), operands.data(), operands.size(),
                               &name, 1, attributes));
    for (const char *operand : operands)
      key += std::string(operand) + ',';
    key += node.op + ' ' + node.attribute + '=' + node.attributeValue + ';';
  }

  Graph graph{nullptr, fusec_graph_destroy};
  std::map<const Node *, std::string> names;
  /// Equal for equal graphs.
  std::string key;
};

const Node &computed(Node &node) {
  if (node.op.empty())
    return node;
  Trace trace(node);
  DLManagedTensor *output = nullptr;
  check(fusec_run(trace.program(), trace.inputs.data(), trace.inputs.size(), &output, 1));
  std::unique_ptr<DLManagedTensor, decltype(output->deleter)> owner(output, output->deleter);
  // The outputs of a graph are row-major.
  const DLTensor &result = output->dl_tensor;
  const auto *values = static_cast<const float *>(result.data);
  node.shape.assign(result.shape, result.shape + result.ndim);
  node.values.assign(values, values + elementCount(node.shape));
  node.op.clear();
  node.operands.clear();
  return node;
}

} // namespace

Tensor::Tensor(std::vector<int64_t> shape, std::vector<float> values)
    : node(std::make_shared<Node>()) {
  if (values.size() != elementCount(shape))
    throw std::runtime_error("the number of values does not fit the shape");
  node->shape = std::move(shape);
  node->values = std::move(values);
}

Tensor Tensor::apply(const std::string &op, const std::vector<Tensor> &operands,
                     const std::string &attribute, const std::string &value) {
  // A framework with kernels of its own would compute the operands and run one here.
  if (!fusec_supports_op(op.c_str()))
    throw std::runtime_error("there is no op " + op);
  auto node = std::make_shared<Node>(Node{op, {}, attribute, value, {}, {}});
  for (const Tensor &operand : operands)
    node->operands.push_back(operand.node);
  return Tensor(std::move(node));
}

const std::vector<int64_t> &Tensor::shape() const { return computed(*node).shape; }
const std::vector<float> &Tensor::values() const { return computed(*node).values; }

size_t programCount() { return programs.size(); }

} // namespace lazy
