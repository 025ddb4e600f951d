// Finds the importer of each node, and names the node in its errors.
#include "compiler/frontends/onnx/Ops.h"

#include "compiler/frontends/onnx/OnnxModel.h"
#include "passes/precision/Bf16.h"
#include "runtime/memory/WeightFile.h"
#include "runtime/support/Interrupt.h"

#include <fmt/ranges.h>

namespace fusec::onnx {
namespace {

struct KnownOp {
  OpImporter importer;
  Role role;
};

const KnownOp *findOp(llvm::StringRef name) {
  static const auto table = [] {
    llvm::StringMap<KnownOp> all;
    auto add = [&](Role role, std::initializer_list<llvm::ArrayRef<OpImporter>> families) {
      for (auto family : families)
        for (const OpImporter &op : family)
          all.try_emplace(op.name, KnownOp{op, role});
    };
    add(Role::Moves, {castOps(), controlOps(), gatherOps(), layoutOps(), maskOps(), sliceOps()});
    add(Role::Moves, {sequenceOps()});
    add(Role::Computes, {attentionOps(), constantOps(), elementwiseOps(), lossOps(), matMulOps(),
                         normalizationOps(), orderOps(), quantizationOps(), reductionOps(),
                         resizeOps(), windowOps()});
    add(Role::Computes, {selectionOps()});
    add(Role::Computes, {matMulNBitsOps()});
    add(Role::Computes, {linearAttentionOps(), recurrentOps(), signalOps()});
    add(Role::Computes, {legacyOps(), optimizerOps(), packingOps(), samplingOps()});
    add(Role::Moves, {randomOps()});
    // These widen what they compute on themselves, and leave tables and caches narrow.
    add(Role::Moves, {groupQueryOps(), sumNormOps()});
    add(Role::Computes, {fusedOps(), multiHeadOps()});
    add(Role::Computes, {integerProductOps(), qLinearOps()});
    return all;
  }();
  auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

using NodesByOp = std::map<std::string, std::vector<std::string_view>>;

void findUnsupported(const std::vector<Node> &nodes, NodesByOp &users) {
  for (const Node &node : nodes) {
    if (!findOp(node.op))
      users[node.op].push_back(node.name);
    for (const Body &body : node.bodies)
      findUnsupported(body.nodes, users);
  }
}

/// Where the import has an example, the model got that far without, so the example is at fault.
std::string remedyFor(const ImportState &state) {
  if (!state.fixedInputs.empty())
    return fmt::format("; check the values of input '{}', and the sizes of the others",
                       fmt::join(state.fixedInputs, "', '"));
  if (std::string sizes = state.assumptions.describeExample(); !sizes.empty())
    return fmt::format(", with {}; pass inputs of sizes that the model was made for", sizes);
  return fmt::format("; {}", kInvalidModelRemedy);
}

/// A call may have the model imported again, after its weights were packed and freed.
std::vector<Tensor> pinTensors(const Node &node) {
  std::vector<Tensor> tensors;
  for (const Attribute &attribute : llvm::make_second_range(node.attributes))
    if (const auto *stored = std::get_if<StoredTensor>(&attribute.value); stored && stored->tensor)
      tensors.push_back(pinned(*stored->tensor));
  return tensors;
}

/// A loop's body comes by again, and a weight in it must not be held twice.
bool isImportedConstant(const ImportState &state, const Node &node) {
  if (node.op != "Constant" || node.outputs.size() != 1 || node.outputs.front() == kAbsent)
    return false;
  const auto *operand = std::get_if<Operand>(&state.values[node.outputs.front()]);
  return operand && operand->value;
}

/// Between its ops a bf16 model is held in f32, but dot instructions need the declared type. So the
/// matmuls that a node in bf16 has added after `previous` round their operands.
void roundMatmulsOfBf16Node(ImportState &state, const Node &node, mlir::Operation *previous) {
  if (!node.bodies.empty() || node.outputs.empty() || node.outputs.front() == kAbsent)
    return;
  const auto *result = std::get_if<Operand>(&state.values[node.outputs.front()]);
  if (!result || result->type != DType::BF16)
    return;
  for (mlir::Operation &op : llvm::reverse(*state.builder.getBlock())) {
    if (&op == previous)
      break;
    roundOperandsToBf16(&op);
  }
}

} // namespace

bool isSupportedOp(llvm::StringRef op) { return findOp(op) != nullptr; }

Operand importAs(NodeImporter &n, llvm::StringRef op, llvm::ArrayRef<Operand> operands) {
  return n.delegate(findOp(op)->importer.import, operands);
}

void refuseUnsupportedOps(const FlatGraph &graph) {
  NodesByOp users;
  findUnsupported(graph.nodes, users);
  if (users.empty())
    return;
  llvm::SmallVector<std::string> entries;
  for (const auto &[op, nodes] : users)
    entries.push_back(
        fmt::format("{} (node '{}'{})", op, nodes.front(),
                    nodes.size() > 1 ? fmt::format(" and {} more", nodes.size() - 1) : ""));
  fail("unsupported ops: {}; replace them, or cut the model before them with "
       "onnx.utils.extract_model. docs/onnx.md lists the supported ops",
       fmt::join(entries, ", "));
}

void importNodes(ImportState &state, llvm::ArrayRef<Node> nodes) {
  for (const Node &node : nodes) {
    if (isImportedConstant(state, node))
      continue;
    stopIfInterrupted();
    state.builder.setLoc(mlir::NameLoc::get(state.builder.getStringAttr(node.name)));
    try {
      std::vector<Tensor> resident = pinTensors(node);
      const KnownOp *op = findOp(node.op);
      NodeImporter importer(state, node, op->role);
      mlir::Block &block = *state.builder.getBlock();
      mlir::Operation *previous = block.empty() ? nullptr : &block.back();
      op->importer.import(importer);
      importer.finish();
      roundMatmulsOfBf16Node(state, node, previous);
    } catch (const InvalidNode &error) {
      fail("node '{}' ({}): {}{}", node.name, node.op, error.what(), remedyFor(state));
    } catch (const DependsOnData &error) {
      fail<DependsOnData>("node '{}' ({}): {}", node.name, node.op, error.what());
    } catch (const Error &error) {
      fail("node '{}' ({}): {}", node.name, node.op, error.what());
    }
  }
}

} // namespace fusec::onnx
