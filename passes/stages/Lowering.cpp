#include "passes/stages/Lowering.h"

#include "passes/stages/Nodes.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {
namespace {

std::optional<Refusal> checkKinds(ArrayRef<Operation *> ops) {
  auto contractions = llvm::count_if(ops, llvm::IsaPred<ContractOp>);
  if (contractions > 1)
    return Refusal{"a kernel holds at most one matmul"};
  if (contractions == 1 && llvm::any_of(ops, llvm::IsaPred<ReduceOp>))
    return Refusal{"a matmul works in tiles, and a reduction needs whole rows"};
  return std::nullopt;
}

std::optional<Refusal> checkPlacements(ArrayRef<Operation *> ops, ArrayRef<Value> outputs,
                                       const DenseMap<Value, Placement> &placements,
                                       const StagedKernel &kernel) {
  for (Operation *op : ops) {
    if (!isa<ReduceOp>(op))
      continue;
    auto found = placements.find(op->getResult(0));
    if (found == placements.end() || !found->second.perRow ||
        product(reducedSizes(op)) != kernel.rowLength())
      return Refusal{fmt::format("the reduction at {} runs over other axes than the one before it",
                                 describe(op->getLoc()))};
  }
  for (Value output : outputs)
    if (!placements.contains(output))
      return Refusal{fmt::format("the result of {} has sizes {}, and the kernel's loops cover {}",
                                 describe(output.getLoc()), toString(sizesOf(output)),
                                 toString(kernel.extents(0, kernel.axisCount)))};
  return std::nullopt;
}

std::variant<StagedKernel, Refusal> lowerScatter(ScatterOp scatter, ArrayRef<Operation *> ops,
                                                 ArrayRef<Value> inputs, ArrayRef<Value> outputs,
                                                 const Ranges &symbols, size_t nodeLimit) {
  if (ops.back() != scatter || outputs.size() != 1 || outputs.front() != scatter.getResult() ||
      llvm::any_of(ops, llvm::IsaPred<ReduceOp, ContractOp>) ||
      llvm::is_contained(ops, scatter.getDest().getDefiningOp()))
    return Refusal{
        "a scatter shares its kernel only with the ops that make its indices and updates"};
  StagedKernel kernel{.ranges = symbols};
  Exprs index = placeUpdates(scatter, kernel);
  auto store = buildUpdate({ops, inputs, nodeLimit}, scatter, index, kernel);
  if (auto *refusal = std::get_if<Refusal>(&store))
    return *refusal;
  kernel.stages.push_back({.stores = {std::get<Store>(store)}});
  kernel.buffers.push_back(scatter);
  return kernel;
}

} // namespace

bool isLowerable(Operation *op) {
  auto isSized = [](Type type) {
    return hasSizes(type) && getElementTypeOrSelf(type).isIntOrFloat();
  };
  bool known = isElementwise(op) ||
               isa<ViewOp, IotaOp, ReduceOp, ContractOp, ConcatOp, GatherOp, ScatterOp>(op) ||
               (isa<arith::ConstantOp>(op) && splatValue(op->getResult(0)));
  return known && llvm::all_of(op->getOperandTypes(), isSized) &&
         llvm::all_of(op->getResultTypes(), isSized);
}

std::variant<StagedKernel, Refusal> lowerToStages(ArrayRef<Operation *> ops, ArrayRef<Value> inputs,
                                                  ArrayRef<Value> outputs, const Ranges &symbols,
                                                  RearrangementCache &cache, size_t nodeLimit) {
  if (const auto *scatter = llvm::find_if(ops, llvm::IsaPred<ScatterOp>); scatter != ops.end())
    return lowerScatter(cast<ScatterOp>(*scatter), ops, inputs, outputs, symbols, nodeLimit);
  if (std::optional<Refusal> refusal = checkKinds(ops))
    return *refusal;
  StagedKernel kernel{.ranges = symbols};
  DenseMap<Value, Placement> placements = place(ops, outputs, kernel, cache);
  if (std::optional<Refusal> refusal = checkPlacements(ops, outputs, placements, kernel))
    return *refusal;

  auto values = buildOutputs({ops, inputs, nodeLimit}, outputs, placements, kernel);
  if (auto *refusal = std::get_if<Refusal>(&values))
    return *refusal;

  auto stageAt = [&](unsigned level) -> Stage & {
    kernel.stages.resize(std::max<size_t>(kernel.stages.size(), level + 1));
    return kernel.stages[level];
  };
  for (auto [id, node] : llvm::enumerate(kernel.nodes)) {
    if (node.isReduction())
      stageAt(node.level - 1).reductions.push_back(id);
    if (node.kind == Node::Kind::Contracted)
      kernel.contraction = id;
  }

  for (auto [output, value] : llvm::zip_equal(outputs, std::get<SmallVector<NodeId>>(values))) {
    const Placement &placement = placements.at(output);
    Store store{static_cast<unsigned>(kernel.buffers.size()),
                kernel.ranges.simplify(linearize(placement.index, sizesOf(output))), value};
    (placement.perRow ? kernel.rowStores : stageAt(kernel.nodes[value].level).stores)
        .push_back(store);
    kernel.buffers.push_back(output);
  }
  return kernel;
}

std::variant<StagedKernel, Refusal> lowerToStages(KernelOp kernel) {
  Block &body = *kernel.getBody();
  SmallVector<Operation *> ops;
  for (Operation &op : body.without_terminator()) {
    if (!isLowerable(&op))
      return Refusal{
          fmt::format("'{}' cannot run inside a kernel", op.getName().getStringRef().str())};
    ops.push_back(&op);
  }
  RearrangementCache cache;
  auto result = lowerToStages(ops, llvm::to_vector_of<Value>(body.getArguments()),
                              llvm::to_vector(body.getTerminator()->getOperands()),
                              rangesAround(kernel), cache);
  if (auto *staged = std::get_if<StagedKernel>(&result))
    normalizeDomain(*staged);
  return result;
}

} // namespace fusec
