// Values whose kind, type or rank depends on the path that a call takes. A node that uses one is
// imported for each case, in a branch of its own. Its results are a Choice again unless they agree.
// A node whose meaning depends on a size from data is imported for each meaning in the same way.
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Forms.h"
#include "compiler/frontends/onnx/Region.h"
#include "dialects/fuse/ControlOps.h"

#include "llvm/ADT/ScopeExit.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// A node may have exponentially many cases, which must reach the limit soon.
constexpr size_t kNodesPerCase = 64;

/// The results of `use` for the case that applies, which is not before `first`.
ModelValues importCases(NodeImporter &n, const Choice &choice,
                        llvm::function_ref<ModelValues(const ModelValue &)> use,
                        int64_t first = 0) {
  countNodes(n.shared(), kNodesPerCase);
  if (first + 1 == std::ssize(choice.cases))
    return use(choice.cases.back());
  Value isFirst = n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, choice.tag, n.iota({}, first));
  auto useFirst = [&] { return use(choice.cases[first]); };
  return importIf(n, isFirst, useFirst, [&] { return importCases(n, choice, use, first + 1); });
}

/// An input that is a Choice, unless the node only passes it on.
std::optional<ValueId> findChoice(const ImportState &state, const Node &node) {
  ArrayRef<ValueId> inputs = node.inputs;
  if (node.op == "Loop" || node.op == "Identity" || node.op == "Optional")
    inputs = inputs.take_front(node.op == "Loop" ? 2 : 0);
  for (ValueId id : inputs)
    if (id != kAbsent && std::holds_alternative<Choice>(state.values[id]))
      return id;
  return std::nullopt;
}

/// `branch` calls what it is given in each of its branches, and gives their joint results.
void importInBranches(ImportState &state, const Node &node,
                      llvm::function_ref<ModelValues(NodeImporter &, Branch)> branch) {
  state.builder.setLoc(NameLoc::get(state.builder.getStringAttr(node.name)));
  NodeImporter n(state, node, Role::Moves);
  auto outputs = llvm::filter_to_vector(node.outputs, [](ValueId id) { return id != kAbsent; });
  ModelValues results = branch(n, [&] {
    importGraphNodes(state, node);
    ModelValues values;
    for (ValueId id : outputs)
      values.push_back(state.values[id]);
    return values;
  });
  for (auto [id, result] : llvm::zip_equal(outputs, results))
    state.values[id] = std::move(result);
}

void importForCases(ImportState &state, const Node &node, ValueId input) {
  Choice choice = std::get<Choice>(state.values[input]);
  llvm::scope_exit restore([&] { state.values[input] = choice; });
  importInBranches(state, node, [&](NodeImporter &n, Branch importNode) {
    return importCases(n, choice, [&](const ModelValue &each) {
      state.values[input] = each;
      return importNode();
    });
  });
}

void importForAnswers(ImportState &state, const Node &node, const Condition &question) {
  auto refuse = [&] {
    fail<DependsOnData>("node '{}' ({}): it needs to know whether {} before the model runs, but "
                        "that depends on data",
                        node.name, node.op, question.str());
  };
  importInBranches(state, node, [&](NodeImporter &n, Branch importNode) {
    if (question.margin().overflowed() || !isDefined(n, question.margin()))
      refuse();
    countNodes(state, kNodesPerCase);
    auto given = [&](bool answer) {
      n.sizes().assume(answer ? question : question.negated(), "its branch is the wrong one");
      // The node would ask again and again.
      if (n.sizes().known(question) != answer)
        refuse();
      return importNode();
    };
    Value holds = n.make<arith::CmpIOp>(arith::CmpIPredicate::sge, n.iota({}, question.margin()),
                                        n.iota({}, 0));
    return importIf(n, holds, [&] { return given(true); }, [&] { return given(false); });
  });
}

} // namespace

void importGraphNodes(ImportState &state, ArrayRef<Node> nodes) {
  Region *region = state.builder.getBlock()->getParent();
  auto function = region->getParentOfType<func::FuncOp>();
  for (const Node &node : nodes) {
    OpBuilder::InsertionGuard guard(state.builder);
    // A constant is imported once, so it must outlive its region and each attempt at that.
    if (node.op == "Constant" && region != &function.getBody())
      state.builder.setInsertionPointToStart(&function.front());
    if (std::optional<ValueId> input = findChoice(state, node)) {
      importForCases(state, node, *input);
      continue;
    }
    try {
      importNodes(state, node);
    } catch (const Undecided &open) {
      importForAnswers(state, node, open.condition);
    }
  }
}

Operand asOutput(ImportState &state, size_t index) {
  const ValueInfo &declared = state.graph.declaredOutputs[index];
  auto asTensor = [&](const ModelValue &value) {
    const auto *tensor = std::get_if<Operand>(&value);
    if (!tensor)
      fail("output '{}' is a sequence or an optional; export the model with tensors as its outputs",
           declared.name);
    return *tensor;
  };
  const ModelValue &value = state.values[state.graph.outputs[index]];
  const auto *choice = std::get_if<Choice>(&value);
  if (!choice)
    return asTensor(value);

  // A program's outputs have one rank and type.
  Node node{declared.name, "Identity"};
  NodeImporter n(state, node, Role::Moves);
  auto isSmall = [](Value source) {
    return product(sizesOf(source)).asConstant().value_or(INT64_MAX) <= kMaxSmallElements;
  };
  // What a loop makes of its inputs is not known even when they are.
  bool followsFromInputs = llvm::all_of(sourcesThroughSizes(choice->tag), isSmall) &&
                           llvm::none_of(ancestorsOf(choice->tag),
                                         [](Value each) { return each.getDefiningOp<LoopOp>(); });
  if (followsFromInputs)
    n.insistOnKnowing(choice->tag, fmt::format("the rank and type of output '{}' must be known "
                                               "before the model runs",
                                               declared.name));
  // The lower ranks mostly come from squeezing an axis that happens to have one element.
  Operand fullest =
      std::ranges::max(llvm::map_to_vector<3>(choice->cases, asTensor), {}, &Operand::rank);
  int64_t rank = declared.shape ? std::ssize(*declared.shape) : fullest.rank();
  DType type = declared.shape ? elementTypeFor(declared.typeCode, "an output") : fullest.type;
  auto asDeclared = [&](const ModelValue &each) -> ModelValues {
    Operand tensor = asTensor(each);
    if (tensor.rank() != rank || tensor.type != type)
      fail("output '{}' is {}{} on the path that this call takes, which is not its {} rank and "
           "type; export the model so that all paths give those",
           declared.name, toString(tensor.type), toString(tensor.sizes()),
           declared.shape ? "declared" : "usual");
    return {tensor};
  };
  return std::get<Operand>(importCases(n, *choice, asDeclared).front());
}

} // namespace fusec::onnx
