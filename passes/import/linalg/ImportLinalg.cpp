// Turns linalg, tensor, arith and math ops on tensors into a graph, block by block.
//
//   Before:  %y = linalg.exp ins(%x : tensor<?xf32>) outs(%empty : tensor<?xf32>)
//   After:   fuse.bind "s0" = (tensor.dim %x, 0)
//            %a = fuse.enter %x : tensor<?xf32> -> tensor<?xf32, #fuse.sizes<s0>>
//            %b = math.exp %a
//            %y = fuse.leave %b
//
// An op that has no translation stays, and the casts go around it. In a whole model such an op is
// an error, and the signature takes the graph's types in place of casts.
#include "dialects/fuse/HostOps.h"
#include "passes/common/GraphUtils.h"
#include "passes/common/Passes.h"
#include "passes/import/linalg/Importer.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec::importing {
namespace {

bool touchesTensors(Operation *op) {
  return llvm::any_of(llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()),
                      llvm::IsaPred<TensorType>);
}

/// What upstream's convert-elementwise-to-linalg takes as the destination.
OpOperand *firstOperandLike(OpResult result) {
  for (OpOperand &operand : result.getOwner()->getOpOperands())
    if (operand.get().getType() == result.getType())
      return &operand;
  return nullptr;
}

void addSymbols(llvm::StringSet<> &names, const Expr &expr) {
  expr.walk([&](const Atom &atom) { names.insert(atom.name); });
}

/// Why an op has no translation.
struct Refused {
  Operation *op;
  /// The op itself or one within it, if it is of a kind that is not known.
  Operation *unknown;
  std::string reason;
};

/// One pass over a block, which only adds ops, and so can be undone.
class Attempt : OpBuilder::Listener {
public:
  Attempt(Block &block, Unknowns &unknowns, const ImportOptions &options)
      : block(block), b(block, unknowns, options) {
    unknowns.startAttempt();
    b.setListener(this);
    SmallVector<Operation *> ops(llvm::make_pointer_range(block.without_terminator()));
    if (b.isWholeModel)
      attempt(block.getParentOp(), [&] { arguments = tensorsOf(block.getArguments()); });
    for (Operation *op : ops)
      if (attempt(op, [&] { b.import(op); }))
        imported.insert(op);
    b.setInsertionPoint(block.getTerminator());
    if (b.isWholeModel)
      attempt(block.getTerminator(),
              [&] { results = tensorsOf(block.getTerminator()->getOperands()); });
  }

  void undo() {
    for (Operation *op : llvm::reverse(created))
      op->erase();
  }

  /// Puts the graph in place of the ops that it translates, where the host still uses them.
  void commitIslands() {
    for (OpOperand &yielded : block.getTerminator()->getOpOperands())
      keepDestination(yielded);
    for (Operation *op : llvm::reverse(imported)) {
      b.setInsertionPoint(op);
      b.setLoc(op->getLoc());
      if (auto dim = dyn_cast<tensor::DimOp>(op); dim && !op->use_empty())
        computeSize(dim);
      if (!isCheaperInHost(op))
        for (Value result : op->getResults())
          if (!result.use_empty())
            result.replaceAllUsesWith(b.make<LeaveOp>(result.getType(), b.tensorOf(result)));
      if (op->use_empty())
        op->erase();
    }
    eraseUnusedOps();
  }

  void commitModel(func::FuncOp function) {
    Operation *terminator = block.getTerminator();
    for (auto [number, type] : llvm::enumerate(function.getArgumentTypes()))
      if (getElementTypeOrSelf(type).isUnsignedInteger())
        function.setArgAttr(number, kUnsignedAttr, b.getUnitAttr());
    for (auto [number, type] : llvm::enumerate(function.getResultTypes()))
      if (getElementTypeOrSelf(type).isUnsignedInteger())
        function.setResultAttr(number, kUnsignedAttr, b.getUnitAttr());
    terminator->setOperands(results);
    for (Operation *op : llvm::reverse(imported))
      op->erase();
    for (auto [argument, entered] : llvm::zip_equal(block.getArguments(), arguments)) {
      argument.setType(entered.getType());
      entered.replaceAllUsesWith(argument);
    }
    eraseDeadOps(block);
    function.setType(b.getFunctionType(block.getArgumentTypes(), terminator->getOperandTypes()));
  }

  std::vector<Refused> refused;

private:
  void notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) override {
    if (op->getBlock() == &block)
      created.push_back(op);
  }

  bool attempt(Operation *op, function_ref<void()> translate) {
    try {
      translate();
      return true;
    } catch (const UnknownOp &unknown) {
      refused.push_back({op, unknown.op,
                         fmt::format("'{}' is not an op that fusec knows",
                                     unknown.op->getName().getStringRef().str())});
    } catch (const Error &error) {
      refused.push_back({op, nullptr, error.what()});
    }
    return false;
  }

  SmallVector<Value> tensorsOf(ValueRange hosts) {
    return llvm::map_to_vector(hosts, [&](Value host) { return b.tensorOf(host); });
  }

  /// A kernel makes a new tensor, but a loop bufferizes only if it yields the one that it carries.
  void keepDestination(OpOperand &yielded) {
    Value destination = yielded.get();
    bool isReplaced = false;
    while (auto result = dyn_cast<OpResult>(destination)) {
      Operation *op = result.getOwner();
      OpOperand *tied = nullptr;
      if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
        tied = writer.getTiedOpOperand(result);
      else if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
        tied = loop.getTiedLoopInit(result);
      else if (isElementwise(op))
        tied = firstOperandLike(result);
      if (!tied)
        return;
      isReplaced |= imported.contains(op) && !isCheaperInHost(op);
      destination = tied->get();
    }
    if (!isReplaced || !isa<LoopLikeOpInterface>(destination.getParentRegion()->getParentOp()))
      return;
    b.setInsertionPoint(yielded.getOwner());
    yielded.set(linalg::CopyOp::create(b, yielded.get(), destination).getResult(0));
  }

  /// Asking a tensor of the graph for its size would force it into memory.
  void computeSize(tensor::DimOp dim) {
    Expr size = b.sizeOf(dim.getResult());
    if (imported.contains(dim.getSource().getDefiningOp()) && !b.hostSizes.findUnbound(size))
      dim.replaceAllUsesWith(b.hostSizes.emit(b, size, b.ranges()));
  }

  /// What costs a host little or nothing, and would be a copy as a kernel. Kernels that read the
  /// result still have their own translation of it.
  bool isCheaperInHost(Operation *op) const {
    if (auto slice = dyn_cast<tensor::ExtractSliceOp>(op))
      return !imported.contains(slice.getSource().getDefiningOp());
    return llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>) ||

           isa<arith::ConstantOp, linalg::FillOp, tensor::EmptyOp, tensor::FromElementsOp,
               tensor::CastOp, tensor::ExpandShapeOp, tensor::CollapseShapeOp, tensor::ReshapeOp>(
               op);
  }

  void eraseUnusedOps() {
    DenseSet<Operation *> own(created.begin(), created.end());
    llvm::StringSet<> used;
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
      if (!own.contains(&op) && !imported.contains(&op))
        continue;
      auto bind = dyn_cast<BindOp>(op);
      if (bind ? !used.contains(bind.getSymbol()) : isOpTriviallyDead(&op))
        op.erase();
      else
        forEachExprIn(&op, [&](const Expr &expr) { addSymbols(used, expr); });
    }
  }

  Block &block;
  Importer b;
  std::vector<Operation *> created;
  llvm::SetVector<Operation *> imported;
  SmallVector<Value> arguments;
  SmallVector<Value> results;
};

LogicalResult reportRefusals(ArrayRef<Refused> refused) {
  llvm::SetVector<StringRef> unknown;
  for (const Refused &entry : refused)
    if (entry.unknown)
      unknown.insert(entry.unknown->getName().getStringRef());
  const Refused &first = refused.front();
  if (first.unknown)
    return emitError(first.unknown->getLoc(), "unsupported ops: ")
           << llvm::join(unknown, ", ")
           << "; a model holds fuse, linalg, TOSA, tensor, arith and math ops. To fuse around "
              "others, use the mlir-opt plugin";
  return emitError(first.op->getLoc(), "cannot run '")
         << first.op->getName() << "': " << first.reason;
}

struct ImportLinalgPass : PassWrapper<ImportLinalgPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(ImportLinalgPass)

  ImportLinalgPass() = default;
  ImportLinalgPass(const ImportLinalgPass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-import-linalg"; }
  StringRef getDescription() const override { return "Turn linalg on tensors into a graph"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<FuseDialect, linalg::LinalgDialect, tensor::TensorDialect,
                    cf::ControlFlowDialect>();
  }

  void runOnOperation() override {
    func::FuncOp function = getOperation();
    if (function.isExternal())
      return;
    findSymbols();
    if (!wholeModel)
      return importWithin(function);
    // What nothing needs must not stop the model from running.
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(function.front())))
      if (isOpTriviallyDead(&op))
        op.erase();
    std::unique_ptr<Attempt> attempt = import(function.front());
    if (attempt->refused.empty())
      attempt->commitModel(function);
    else if (failed(reportRefusals(attempt->refused)))
      signalPassFailure();
  }

  void findSymbols() {
    taken.clear();
    auto add = [&](const Expr &expr) { addSymbols(taken, expr); };
    for (Type type : getOperation().getArgumentTypes())
      llvm::for_each(hasSizes(type) ? sizesOf(type) : Exprs(), add);
    getOperation().walk([&](Operation *op) { forEachExprIn(op, add); });
  }

  std::unique_ptr<Attempt> import(Block &block) {
    // Equations that come later than this are still checked, but their sizes stay apart.
    constexpr int kMostAttempts = 5;
    unknowns.emplace(getOperation(), taken);
    for (int count = 1;; ++count) {
      auto attempt =
          std::make_unique<Attempt>(block, *unknowns, ImportOptions{wholeModel, assumesEqualRows});
      if (!unknowns->hasLearned() || count == kMostAttempts)
        return attempt;
      attempt->undo();
    }
  }

  /// Outer blocks first, which take the regions of the ops that they translate.
  void importWithin(Operation *parent) {
    auto makesTensor = [](Operation &op) {
      return llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>);
    };
    for (Region &region : parent->getRegions()) {
      for (Block &block : region) {
        if (block.mightHaveTerminator() && llvm::any_of(block, makesTensor))
          importIslands(block);
        for (Operation &op : block)
          if (!isa<KernelOp, ChainOp, func::FuncOp>(op))
            importWithin(&op);
      }
    }
  }

  void importIslands(Block &block) {
    std::unique_ptr<Attempt> attempt = import(block);
    for (const Refused &entry : attempt->refused)
      if (explain && touchesTensors(entry.op))
        emitRemark(entry.op->getLoc(), "not fused: ") << entry.reason;
    attempt->commitIslands();
    taken.insert_range(unknowns->symbols());
  }

  llvm::StringSet<> taken;
  std::optional<Unknowns> unknowns;
  Option<bool> wholeModel{*this, "whole-model",
                          llvm::cl::desc("Translate every op and the signature, or fail")};
  Option<bool> assumesEqualRows{
      *this, "assume-equal-rows",
      llvm::cl::desc("Guard against a last axis that broadcasts at run time")};
  Option<bool> explain{*this, "explain", llvm::cl::desc("Say why each op that stays does so")};
};

} // namespace
} // namespace fusec::importing

std::unique_ptr<Pass> fusec::createImportLinalgPass(ImportOptions options) {
  auto pass = std::make_unique<importing::ImportLinalgPass>();
  pass->wholeModel = options.wholeModel;
  pass->assumesEqualRows = options.assumesEqualRows;
  pass->explain = options.explain;
  return pass;
}
