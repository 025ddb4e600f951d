// Prints each kernel as the loops that every back end starts from. The IR stays as it is.
//
//   kernel "reduce_0"
//     reads  in0: f32[m, n]
//     writes out0: f32[m]
//     for each row d0 < m:
//       stage 0, for d1 < n:
//         %0 = load in0[d0 * n + d1] : f32
//         %1 = reduce sum %0 : f32
//       store %1 to out0[d0]
//
// A value that changes along the row appears in each stage that needs it, under the same name. A
// schedule decides whether it is then computed again or kept.
#include "passes/stages/PrintStages.h"

#include "passes/stages/JoinStages.h"
#include "passes/stages/Lowering.h"
#include "passes/stages/Sort.h"

#include "llvm/Support/ScopedPrinter.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {
namespace {

class Printer {
public:
  Printer(raw_ostream &os, const StagedKernel &kernel)
      : os(os), kernel(kernel), inputCount(kernel.buffers.size()) {
    for (const Store *store : kernel.allStores())
      inputCount = std::min(inputCount, store->buffer);
  }

  void run() {
    for (auto [number, buffer] : llvm::enumerate(kernel.buffers))
      line(1,
           fmt::format("{} {}: {}{}", number < inputCount ? "reads " : "writes", bufferName(number),
                       llvm::to_string(elementTypeOf(buffer)), toString(sizesOf(buffer))));
    if (kernel.scatter)
      line(1, fmt::format("copy {} to {}", bufferName(kernel.scatter->base),
                          bufferName(kernel.scatter->result)));
    line(1, fmt::format("for each {} {}:", kernel.stages.empty() ? "point" : "row",
                        axes(0, kernel.outerCount)));
    for (auto [level, stage] : llvm::enumerate(kernel.stages))
      printStage(level, stage);
    for (const Store &store : kernel.rowStores)
      printOncePerRow(store.value);
    for (const Store &store : kernel.rowStores)
      printStore(2, store);
  }

private:
  void line(unsigned depth, const std::string &text) { os.indent(2 * depth) << text << '\n'; }

  std::string bufferName(unsigned buffer) const {
    return buffer < inputCount ? fmt::format("in{}", buffer)
                               : fmt::format("out{}", buffer - inputCount);
  }

  std::string axes(unsigned begin, unsigned end) const {
    std::vector<std::string> bounds;
    for (unsigned axis = begin; axis < end; ++axis)
      bounds.push_back(fmt::format("d{} < {}", axis, llvm::to_string(kernel.extent(axis))));
    return llvm::join(bounds, ", ");
  }

  void printStage(size_t level, const Stage &stage) {
    SmallVector<NodeId> roots;
    for (NodeId id : stage.reductions)
      roots.append(kernel.nodes[id].operands);
    for (const Store &store : stage.stores)
      roots.push_back(store.value);
    printOncePerRow(roots);
    line(2, fmt::format("stage {}, for {}:", level, axes(kernel.outerCount, kernel.axisCount)));
    for (NodeId id : nodesBelow(kernel, roots))
      if (variesInRow(id))
        printNode(3, id);
    SmallVector<NodeId> unfinished;
    for (NodeId id : stage.reductions) {
      printNode(3, id);
      if (needsOrigin(kernel.nodes[id]))
        unfinished.push_back(id);
    }
    for (const Store &store : stage.stores)
      printStore(3, store);
    for (NodeId id : unfinished)
      printFinish(id);
  }

  static bool needsOrigin(const Node &node) {
    return node.join && node.join->kind != Join::Kind::ArgExtreme;
  }

  void printFinish(NodeId id) {
    const Node &node = kernel.nodes[id];
    printOncePerRow(node.join->origin);
    std::string state = nameOf(id);
    names[id] = freshName();
    std::string scale = node.join->scale == 1 ? "" : fmt::format(", times {:g}", node.join->scale);
    line(2, fmt::format("{} = finish {} relative to {}{} : {}", names[id], state,
                        nameOf(node.join->origin), scale, llvm::to_string(node.type)));
  }

  bool variesInRow(NodeId id) const { return (kernel.nodes[id].axes & kernel.innerAxes()) != 0; }

  void printOncePerRow(ArrayRef<NodeId> roots) {
    for (NodeId id : nodesBelow(kernel, roots))
      if (!variesInRow(id) && !names.contains(id) && kernel.nodes[id].kind != Node::Kind::Constant)
        printNode(2, id);
  }

  void printStore(unsigned depth, const Store &store) {
    std::string place =
        fmt::format("{}[{}]", bufferName(store.buffer), llvm::to_string(store.offset));
    if (std::optional<Sort> sort = Sort::of(kernel))
      return line(depth, fmt::format("store the first {} positions by {} {} to {}",
                                     llvm::to_string(sort->count),
                                     sort->op.getDescending() ? "descending" : "ascending",
                                     nameOf(store.value), place));
    line(depth, store.combiner ? fmt::format("accumulate {} {} into {}",
                                             stringifyCombiner(*store.combiner).str(),
                                             nameOf(store.value), place)
                               : fmt::format("store {} to {}", nameOf(store.value), place));
  }

  void printNode(unsigned depth, NodeId id) {
    const Node &node = kernel.nodes[id];
    // Expressions know a checked index as a variable.
    if (!names.contains(id))
      names[id] =
          node.kind == Node::Kind::CheckedIndex ? fmt::format("d{}", node.slot) : freshName();
    std::string text = fmt::format("{} = {}", names[id], describeNode(node));
    for (auto [i, margin] : llvm::enumerate(node.predicate))
      if (!llvm::is_contained(ArrayRef(node.predicate).take_front(i), margin))
        text += fmt::format(" {} {} >= 0", i == 0 ? "if" : "and", llvm::to_string(margin));
    line(depth, needsOrigin(node) ? text : text + " : " + llvm::to_string(node.type));
  }

  std::string describeNode(const Node &node) const {
    std::string operands = namesOf(node.operands);
    std::string combiner = stringifyCombiner(node.combiner).str();
    std::string expr = llvm::to_string(node.expr);
    switch (node.kind) {
    case Node::Kind::Constant:
      return literal(node.constant);
    case Node::Kind::Index:
      return "index " + expr;
    case Node::Kind::Load:
      return fmt::format("load {}[{}]", bufferName(node.slot), expr);
    case Node::Kind::Compute:
      return fmt::format("{} {}", describeOp(node), operands);
    case Node::Kind::Combine:
      return fmt::format("{} {}", combiner, operands);
    case Node::Kind::Convert:
      return (node.zeroExtends ? "convert unsigned " : "convert ") + operands;
    case Node::Kind::Choose:
      return fmt::format("{} if {} >= 0 else {}", nameOf(node.operands[0]), expr,
                         nameOf(node.operands[1]));
    case Node::Kind::CheckedIndex:
      return fmt::format("check {}{} < {}", node.wraps ? "wrapped " : "", operands, expr);
    case Node::Kind::Gathered:
      return node.after.empty()
                 ? operands
                 : fmt::format("{} after checking {}", operands, namesOf(node.after));
    case Node::Kind::Scanned:
      return fmt::format("scan {} {}", combiner, operands);
    case Node::Kind::Reduced:
      return "reduce " + (node.join ? describeJoin(node) : combiner + " " + operands);
    case Node::Kind::Contracted:
      return "reduce sum of products " + operands +
             (node.expr == 0 ? ""
                             : fmt::format(", part {} of width {}", node.slot, node.expr.str()));
    }
    llvm_unreachable("unknown kind of node");
  }

  std::string describeJoin(const Node &node) const {
    std::string x = nameOf(node.operands.front());
    switch (node.join->kind) {
    case Join::Kind::ArgExtreme:
      return fmt::format("{} {} where {} is at its {}", stringifyCombiner(node.combiner).str(),
                         nameOf(node.operands.back()), x,
                         stringifyCombiner(kernel.nodes[node.join->origin].combiner).str());
    case Join::Kind::Moments:
      return "moments " + x;
    case Join::Kind::ScaledExpSum:
      return "scaled sum of exp " + x;
    }
    llvm_unreachable("unknown kind of join");
  }

  static std::string describeOp(const Node &node) {
    std::string name = node.op->getName().getStringRef().str();
    if (auto compare = dyn_cast<arith::CmpFOp>(node.op))
      return name + " " + stringifyEnum(compare.getPredicate()).str();
    if (auto compare = dyn_cast<arith::CmpIOp>(node.op))
      return name + " " + stringifyEnum(compare.getPredicate()).str();
    return node.op->getNumResults() == 1 ? name : fmt::format("{}#{}", name, node.slot);
  }

  static std::string literal(TypedAttr constant) {
    if (auto real = dyn_cast<FloatAttr>(constant))
      return real.getType().isF64() ? fmt::format("{}", real.getValueAsDouble())
                                    : fmt::format("{}", real.getValue().convertToFloat());
    APInt value = cast<IntegerAttr>(constant).getValue();
    return value.getBitWidth() == 1 ? fmt::format("{}", value.getBoolValue())
                                    : fmt::format("{}", value.getSExtValue());
  }

  std::string freshName() { return fmt::format("%{}", nameCount++); }

  std::string nameOf(NodeId id) const {
    const Node &node = kernel.nodes[id];
    return node.kind == Node::Kind::Constant ? literal(node.constant) : names.at(id);
  }

  std::string namesOf(ArrayRef<NodeId> ids) const {
    return llvm::join(llvm::map_to_vector(ids, [&](NodeId id) { return nameOf(id); }), ", ");
  }

  raw_ostream &os;
  const StagedKernel &kernel;
  unsigned inputCount;
  DenseMap<NodeId, std::string> names;
  unsigned nameCount = 0;
};

/// It runs on the module, so that threads do not mix the text of its functions.
class PrintStagesPass : public PassWrapper<PrintStagesPass, OperationPass<ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PrintStagesPass)

  PrintStagesPass() = default;
  PrintStagesPass(const PrintStagesPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-print-stages"; }
  StringRef getDescription() const override { return "Print each kernel's domain and stages"; }

  void runOnOperation() override {
    raw_ostream &os = llvm::outs();
    getOperation().walk([&](KernelOp kernel) {
      os << "kernel \"" << kernel.getLabel() << "\"\n";
      auto lowered = lowerToStages(kernel);
      if (auto *staged = std::get_if<StagedKernel>(&lowered))
        printStages(os, onePass ? joinStages(*staged) : *staged);
      else
        os << "  has no single domain: " << std::get<Refusal>(lowered).detail << '\n';
    });
    os.flush();
    markAllAnalysesPreserved();
  }

private:
  Option<bool> onePass{*this, "one-pass",
                       llvm::cl::desc("Join stages, as a schedule for very long rows does")};
};

} // namespace

void printStages(raw_ostream &os, const StagedKernel &kernel) { Printer(os, kernel).run(); }

std::unique_ptr<Pass> createPrintStagesPass() { return std::make_unique<PrintStagesPass>(); }

} // namespace fusec
