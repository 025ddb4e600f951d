// Reads an ONNX file once, and imports it node by node as often as sizes call for.
#include "compiler/frontends/onnx/OnnxModel.h"

#include "compiler/frontends/FixedValues.h"
#include "compiler/frontends/PortTypes.h"
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/StorageTypes.h"
#include "compiler/frontends/onnx/TensorReader.h"
#include "compiler/support/Isolation.h"
#include "dialects/fuse/ControlOps.h"
#include "runtime/support/Error.h"

#include <set>

using namespace mlir;

namespace fusec {
namespace onnx {
namespace {

/// Exporters write these for a size that they cannot name, so two of them need not be equal.
bool isPlaceholder(std::string_view name) { return name.empty() || name == "?" || name == "None"; }

static_assert(kMaxFixedElements == kMaxSmallElements, "a fixed input is written into the IR");
static_assert(kNeverSkippedElements >= kMaxSmallElements, "and so is a small weight");

using Example = std::optional<std::span<const Tensor>>;

/// What all attempts at one import have in common.
struct Job {
  const FlatGraph &graph;
  Location location;
  bool fixesFlags;
};

class GraphImporter {
public:
  explicit GraphImporter(const Job &job)
      : graph(job.graph), module(ModuleOp::create(job.location)), function(addFunction(*module)),
        state(graph, job.location, function.addEntryBlock()), builder(state.builder) {
    state.fixesFlags = job.fixesFlags;
    for (const ValueInfo &input : llvm::make_second_range(graph.inputs))
      for (const Dimension &dimension : input.shape.value_or(std::vector<Dimension>()))
        if (const auto *name = std::get_if<std::string>(&dimension))
          symbolNames.insert(*name);
  }

  Assumptions &assumptions() { return state.assumptions; }

  /// The inputs whose indices are in `fixed` become constants, with the example's values.
  Graph run(Example example, const std::set<size_t> &fixed) {
    addInputs(example);
    for (size_t index : fixed)
      fixInput(index, (*example)[index]);
    importGraphNodes(state, graph.nodes);
    Operands results;
    for (size_t index = 0; index < graph.outputs.size(); ++index) {
      Operand output = asOutput(state, index);
      // A tied output gets its room before the call starts, so its sizes cannot wait for a kernel.
      if (state.fixesFlags)
        for (const Expr &size : output.sizes())
          if (state.assumptions.isFromData(size))
            askForInputsBehind(builder, size);
      results.push_back(output.with(toLowBits(builder, rounded(builder, output))));
    }
    return finish(results);
  }

  /// A function that stands for the model until `needed` is given. It has only the signature.
  Graph declare(const NeedsValues &needed) {
    addInputs(std::nullopt);
    Operands results;
    for (const ValueInfo &output : graph.declaredOutputs) {
      // An output need not be declared at all. The import will tell whether it is a tensor.
      DType type = output.isTensor
                       ? elementTypeFor(output.typeCode, fmt::format("output '{}'", output.name))
                       : DType::F32;
      Exprs sizes(output.shape ? std::min(output.shape->size(), kMaxRank) : 0, 0);
      results.push_back(
          {builder.constant(builder.getZeroAttr(typeFor(type, builder)), sizes), type});
    }
    std::string name = needed.inputs.empty() ? "" : graph.inputs[needed.inputs.front()].second.name;
    function->setAttr(kNeedsValuesAttr, builder.getStringAttr(name));
    return finish(results);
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
    if (isStorageType(type))
      attributes.set(kStorageTypeAttr, builder.getStringAttr(toString(type)));
    else if (isUnsigned(type))
      attributes.set(kUnsignedAttr, builder.getUnitAttr());
    return attributes.getDictionary(builder.getContext());
  }

  std::string symbolFor(const ValueInfo &input, size_t axis, const Dimension &dimension,
                        std::optional<int64_t> actual) {
    // ONNX Runtime does not hold a model to its names, and exporters count on that: the empty cache
    // of a decoder's first step has the names of the full one.
    const auto *name = std::get_if<std::string>(&dimension);
    if (name && !isPlaceholder(*name) && !(actual && state.assumptions.conflicts(*name, *actual)))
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
      sizes.push_back(
          number && *number >= 0
              ? *number
              : state.assumptions.declare(symbolFor(input, axis, dimension, actual), actual));
    }
    try {
      checkSizes(sizes);
    } catch (const Error &error) {
      fail("input '{}': {}", input.name, error.what());
    }
    argumentAttributes.push_back(portAttributes(input.name, type));
    Type tensor = tensorType(sizes, typeFor(type, builder));
    builder.setLoc(named(input.name));
    return fromLowBits(builder, function.front().addArgument(tensor, builder.getLoc()), type);
  }

  void addInputs(Example example) {
    if (example && example->size() != graph.inputs.size())
      fail("the model takes {} inputs, but got {}", graph.inputs.size(), example->size());
    for (auto [index, input] : llvm::enumerate(graph.inputs))
      state.values[input.first] = addInput(input.second, example ? &(*example)[index] : nullptr);
  }

  void fixInput(size_t index, const Tensor &given) {
    const auto &[id, info] = graph.inputs[index];
    if (given.elementCount() > kMaxFixedElements)
      fail("the model's sizes depend on the values of input '{}', which is not supported for an "
           "input of over {} elements; cut the model where they decide a size",
           info.name, kMaxFixedElements);
    if (!given.data && given.elementCount() > 0)
      failForWantOfValues(info.name);
    builder.setLoc(named(info.name));
    for (const Expr &size : std::get<Operand>(std::exchange(state.values[id], {})).sizes())
      state.assumptions.fix(size);
    importNodes(state, constantNode({info.name, info.typeCode, given.rowMajor()}, id));
    state.fixedInputs.push_back(info.name);
    NamedAttrList attributes(argumentAttributes[index]);
    attributes.set(kValuesAttr, builder.getDenseI64ArrayAttr(bitsOf(given)));
    argumentAttributes[index] = attributes.getDictionary(builder.getContext());
  }

  Graph finish(ArrayRef<Operand> outputs) {
    SmallVector<Value> results = valuesOf(outputs);
    SmallVector<DictionaryAttr> attributes;
    for (auto [id, output] : llvm::zip_equal(graph.outputs, outputs))
      attributes.push_back(portAttributes(graph.valueNames[id], output.type));
    func::ReturnOp::create(builder, function.getLoc(), results);
    function.setType(
        builder.getFunctionType(function.front().getArgumentTypes(), ValueRange(results)));
    function.setAllArgAttrs(argumentAttributes);
    function.setAllResultAttrs(attributes);
    removeUnused(function.front());
    forgetUnused();
    return {std::move(module), std::move(state.parameters)};
  }

  /// Mostly what computed shapes.
  void removeUnused(Block &block) {
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      for (Region &region : op.getRegions())
        removeUnused(region.front());
      if (op.getNumResults() == 0 || !op.use_empty())
        continue;
      // A region may go too, but the sizes of its results rest on what was assumed in it.
      op.walk([&](RequireOp require) {
        Condition condition = require.getCondition().getValue();
        if (llvm::any_of(state.assumptions.history(),
                         [&](auto &each) { return each.condition == condition; }))
          require->moveBefore(&op);
      });
      if (symbolsBoundBy(&op).empty())
        op.erase();
    }
  }

  /// Drops the weights and the symbols of the ops that are gone.
  void forgetUnused() {
    llvm::StringSet<> keys;
    llvm::StringSet<> bound;
    function.walk([&](Operation *op) {
      bound.insert_range(symbolsBoundBy(op));
      if (auto parameter = dyn_cast<ParameterOp>(op))
        keys.insert(parameter.getKey());
    });
    std::erase_if(state.parameters, [&](const auto &entry) { return !keys.contains(entry.first); });
    if (auto declared = function->getAttrOfType<SymbolsAttr>(kSymbolsAttr)) {
      std::vector<SymbolBounds> symbols = declared.getSymbols();
      std::erase_if(symbols, [&](const SymbolBounds &each) { return !bound.contains(each.name); });
      function->setAttr(kSymbolsAttr, SymbolsAttr::get(builder.getContext(), symbols));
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
Graph importGuessing(const Job &job, Example example, const std::set<size_t> &fixed) {
  constexpr unsigned kMaxRetries = 16;
  GraphImporter usual(job);
  try {
    return usual.run(example, fixed);
  } catch (const Error &) {
    unsigned guesses = usual.assumptions().guessCount();
    for (unsigned index = guesses - std::min(guesses, kMaxRetries); index < guesses; ++index) {
      GraphImporter unusual(job);
      unusual.assumptions().overrule(index);
      try {
        return unusual.run(example, fixed);
      } catch (const Error &) {
        continue;
      }
    }
    // The model may be valid at other sizes, such as a count of patches that is a square.
    if (usual.assumptions().inventedSize())
      throw NeedsValues({});
    throw;
  }
}

/// Only the inputs that prove to be needed are fixed, so that the others may change freely.
Graph importGraph(const Job &job, Example example) {
  for (std::set<size_t> fixed;;) {
    try {
      return importGuessing(job, example, fixed);
    } catch (const NeedsValues &needed) {
      if (!example)
        return GraphImporter(job).declare(needed);
      fixed.insert(needed.inputs.begin(), needed.inputs.end());
    }
  }
}

/// Whatever the names of its sizes.
bool fitsDeclaration(const Tensor &given, const ValueInfo &input) {
  return input.shape && input.typeCode == typeCodeOf(given.type) &&
         given.strides.size() == given.sizes.size() &&
         std::ranges::equal(*input.shape, given.sizes,
                            [](const Dimension &dimension, int64_t size) {
                              const auto *number = std::get_if<int64_t>(&dimension);
                              return number && *number >= 0 ? size == *number : size >= 0;
                            });
}

template <typename Work>
auto namingFile(const std::string &file, Work work) {
  try {
    return work();
  } catch (const OutOfMemory &) {
    throw;
  } catch (const Error &error) {
    fail(Place(file), "{}", error.what());
  }
}

class OnnxModel : public Model {
public:
  OnnxModel(const ModelProto &model, std::string file)
      : name(std::move(file)), externalPaths(model.externalPaths) {
    namingFile(name, [&] {
      isolated([&] {
        graph = flatten(model);
        refuseUnsupportedOps(graph);
      });
    });
  }

  Graph import(MLIRContext &context, Example example) const override {
    return import(context, example, /*fixesFlags=*/false);
  }

  Graph importForTies(MLIRContext &context, Example example) const override {
    return import(context, example, /*fixesFlags=*/true);
  }

  std::vector<std::string> dataFiles() const override { return externalPaths; }

  bool mayTake(std::span<const Tensor> inputs) const override {
    return std::ranges::equal(graph.inputs, inputs, [](const auto &input, const Tensor &given) {
      return fitsDeclaration(given, input.second);
    });
  }

private:
  Graph import(MLIRContext &context, Example example, bool fixesFlags) const {
    context.loadDialect<FuseDialect, arith::ArithDialect, func::FuncDialect, math::MathDialect>();
    Location location = NameLoc::get(StringAttr::get(&context, name));
    return namingFile(name, [&] { return importGraph({graph, location, fixesFlags}, example); });
  }

  std::string name;
  std::vector<std::string> externalPaths;
  FlatGraph graph;
};

} // namespace

std::unique_ptr<Model> makeModel(const ModelProto &model, const std::string &name) {
  return std::make_unique<OnnxModel>(model, name);
}

} // namespace onnx

std::unique_ptr<Model> readOnnxModel(std::shared_ptr<const llvm::MemoryBuffer> file,
                                     Weights weights) {
  std::string name = file->getBufferIdentifier().str();
  return onnx::makeModel(
      onnx::namingFile(
          name, [&] { return onnx::parseModel(std::move(file), weights == Weights::Skipped); }),
      name);
}

} // namespace fusec
