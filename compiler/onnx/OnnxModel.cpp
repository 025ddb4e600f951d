// Reads an ONNX file once, and imports it node by node as often as sizes call for.
#include "compiler/Model.h"
#include "compiler/onnx/Ops.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace fusec {
namespace onnx {
namespace {

const OpImporter *findOp(StringRef name) {
  static const auto table = [] {
    llvm::StringMap<OpImporter> all;
    for (auto family : {attentionOps(), constantOps(), elementwiseOps(), gatherOps(), layoutOps(),
                        lossOps(), matMulOps(), normalizationOps(), reductionOps(), sliceOps()})
      for (const OpImporter &op : family)
        all.try_emplace(op.name, op);
    return all;
  }();
  auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

void refuseUnsupportedOps(const FlatGraph &graph) {
  std::map<std::string, std::vector<std::string_view>> users;
  for (const Node &node : graph.nodes)
    if (!findOp(node.op))
      users[node.op].push_back(node.name);
  if (users.empty())
    return;
  SmallVector<std::string> entries;
  for (const auto &[op, nodes] : users)
    entries.push_back(
        fmt::format("{} (node '{}'{})", op, nodes.front(),
                    nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : ""));
  fail("unsupported ops: {}; replace them, or cut the model before them with "
       "onnx.utils.extract_model. docs/onnx.md lists the supported ops",
       fmt::join(entries, ", "));
}

/// Exporters write these for a size that they cannot name, so two of them need not be equal.
bool isPlaceholder(std::string_view name) { return name.empty() || name == "?" || name == "None"; }

using Example = std::optional<std::span<const Tensor>>;

class GraphImporter {
public:
  GraphImporter(const FlatGraph &graph, Location location)
      : graph(graph), module(ModuleOp::create(location)), function(addFunction(*module)),
        state(graph, location, function.addEntryBlock()), builder(state.builder) {
    for (const ValueInfo &input : llvm::make_second_range(graph.inputs))
      for (const Dimension &dimension : input.shape.value_or(std::vector<Dimension>()))
        if (const auto *name = std::get_if<std::string>(&dimension))
          symbolNames.insert(*name);
  }

  Assumptions &assumptions() { return state.assumptions; }

  Graph run(Example example) {
    if (example && example->size() != graph.inputs.size())
      fail("the model takes {} inputs, but got {}", graph.inputs.size(), example->size());
    for (auto [index, input] : llvm::enumerate(graph.inputs))
      state.values[input.first] = addInput(input.second, example ? &(*example)[index] : nullptr);
    for (const Node &node : graph.nodes)
      addNode(node);
    addOutputs();
    removeUnused();
    return {std::move(module), std::move(state.parameters)};
  }

private:
  static func::FuncOp addFunction(ModuleOp module) {
    auto builder = OpBuilder::atBlockEnd(module.getBody());
    return func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
  }

  Location named(const std::string &name) { return NameLoc::get(builder.getStringAttr(name)); }

  DictionaryAttr portAttributes(const std::string &name, DType type) {
    NamedAttrList attributes;
    attributes.set(kNameAttr, builder.getStringAttr(name));
    if (isUnsigned(type) && type != DType::Bool)
      attributes.set(kUnsignedAttr, builder.getUnitAttr());
    return attributes.getDictionary(builder.getContext());
  }

  std::string symbolFor(const ValueInfo &input, size_t axis, const Dimension &dimension) {
    if (const auto *name = std::get_if<std::string>(&dimension); name && !isPlaceholder(*name))
      return *name;
    std::string fresh = fmt::format("{}_{}", input.name, axis);
    while (!symbolNames.insert(fresh).second)
      fresh += '_';
    return fresh;
  }

  Operand addInput(const ValueInfo &input, const Tensor *example) {
    if (!input.isTensor)
      fail("input '{}' is not a tensor; export the model with tensors as its inputs", input.name);
    DType type = elementTypeFor(input.typeCode, fmt::format("input '{}'", input.name));
    if (!input.shape)
      fail("input '{}' has no declared rank; give it a shape, with names for sizes that vary",
           input.name);
    if (example && example->sizes.size() != input.shape->size())
      fail("input '{}' needs rank {}, but got {}", input.name, input.shape->size(),
           describe(*example));

    Exprs sizes;
    for (auto [axis, dimension] : llvm::enumerate(*input.shape)) {
      const auto *number = std::get_if<int64_t>(&dimension);
      std::optional<int64_t> actual = example ? std::optional(example->sizes[axis]) : std::nullopt;
      sizes.push_back(number && *number >= 0
                          ? *number
                          : state.assumptions.declare(symbolFor(input, axis, dimension), actual));
    }
    try {
      checkSizes(sizes);
    } catch (const Error &error) {
      fail("input '{}': {}", input.name, error.what());
    }
    argumentAttributes.push_back(portAttributes(input.name, type));
    Type tensor = tensorType(sizes, typeFor(type, builder));
    return {function.front().addArgument(tensor, named(input.name)), type};
  }

  void addNode(const Node &node) {
    builder.setLoc(named(node.name));
    try {
      NodeImporter importer(state, node);
      findOp(node.op)->import(importer);
      importer.finish();
    } catch (const InvalidNode &error) {
      // The model was imported without an example first, so the example's sizes are at fault.
      if (std::string sizes = state.assumptions.describeExample(); !sizes.empty())
        fail("node '{}' ({}): {}, with {}; pass inputs of sizes that the model was made for",
             node.name, node.op, error.what(), sizes);
      fail("node '{}' ({}): {}; {}", node.name, node.op, error.what(), kInvalidModelRemedy);
    } catch (const Error &error) {
      fail("node '{}' ({}): {}", node.name, node.op, error.what());
    }
  }

  void addOutputs() {
    SmallVector<Value> results;
    SmallVector<DictionaryAttr> attributes;
    for (ValueId id : graph.outputs) {
      const auto *operand = std::get_if<Operand>(&state.values[id]);
      if (!operand)
        fail("output '{}' is a sequence; export the model with tensors as its outputs",
             graph.valueNames[id]);
      results.push_back(*operand);
      attributes.push_back(portAttributes(graph.valueNames[id], operand->type));
    }
    func::ReturnOp::create(builder, function.getLoc(), results);
    function.setType(
        builder.getFunctionType(function.front().getArgumentTypes(), ValueRange(results)));
    function.setAllArgAttrs(argumentAttributes);
    function.setAllResultAttrs(attributes);
  }

  /// Mostly what computed shapes.
  void removeUnused() {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front()))) {
      if (op.getNumResults() == 0 || !op.use_empty())
        continue;
      if (auto parameter = dyn_cast<ParameterOp>(op))
        state.parameters.erase(parameter.getKey().str());
      op.erase();
    }
  }

  const FlatGraph &graph;
  OwningOpRef<ModuleOp> module;
  func::FuncOp function;
  ImportState state;
  GraphBuilder &builder;
  llvm::StringSet<> symbolNames;
  SmallVector<DictionaryAttr> argumentAttributes;
};

/// A model may be valid only in an unusual case: one traced with a batch of 1 may count on a
/// Squeeze dropping that axis. So before giving up, each of the latest guesses gets the other
/// answer.
Graph importGraph(const FlatGraph &graph, Location location, Example example) {
  constexpr unsigned kMaxRetries = 16;
  GraphImporter usual(graph, location);
  try {
    return usual.run(example);
  } catch (const Error &) {
    unsigned guesses = usual.assumptions().guessCount();
    for (unsigned index = guesses - std::min(guesses, kMaxRetries); index < guesses; ++index) {
      GraphImporter unusual(graph, location);
      unusual.assumptions().overrule(index);
      try {
        return unusual.run(example);
      } catch (const Error &) {
        continue;
      }
    }
    throw;
  }
}

template <typename Work>
auto namingFile(const std::string &file, Work work) {
  try {
    return work();
  } catch (const Error &error) {
    fail("{}: error: {}", file, error.what());
  }
}

class OnnxModel : public Model {
public:
  explicit OnnxModel(std::shared_ptr<const llvm::MemoryBuffer> file)
      : name(file->getBufferIdentifier()) {
    namingFile(name, [&] {
      graph = flatten(parseModel(std::move(file)));
      refuseUnsupportedOps(graph);
    });
  }

  Graph import(MLIRContext &context, Example example) const override {
    context.loadDialect<FuseDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect>();
    Location location = NameLoc::get(StringAttr::get(&context, name));
    return namingFile(name, [&] { return importGraph(graph, location, example); });
  }

private:
  std::string name;
  FlatGraph graph;
};

} // namespace
} // namespace onnx

std::unique_ptr<Model> readOnnxModel(std::shared_ptr<const llvm::MemoryBuffer> file) {
  return std::make_unique<onnx::OnnxModel>(std::move(file));
}

} // namespace fusec
