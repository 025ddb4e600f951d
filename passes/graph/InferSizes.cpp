// Gives every bare `?` its expression, so that equal types mean equal sizes.
//
//   Before:  func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) { arith.addf %x, %y }
//   After:   both are tensor<?xf32, #fuse.sizes<s0>>
//
// Each `?` starts as an unknown, and the ops supply equations. Unknowns of the signature that no
// equation fixes become symbols. Runs first: every other pass needs sizes.
#include "dialects/expr/SizeSolver.h"
#include "passes/common/Passes.h"
#include "passes/common/Symbols.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace fusec {
namespace {

/// The sizes of each value, and the equations that the ops give for them.
class Inference {
public:
  LogicalResult declare(Value value) {
    auto type = dyn_cast<RankedTensorType>(value.getType());
    if (!type)
      return success();
    if (type.getEncoding() && !hasSizes(type))
      return emitError(value.getLoc(), "the encoding of ")
             << type << " must be a #fuse.sizes with one size for each '?'";
    Exprs &own = sizes[value];
    if (hasSizes(type)) {
      own = sizesOf(type);
      return success();
    }
    for (int64_t size : type.getShape())
      own.push_back(ShapedType::isDynamic(size) ? unknowns.emplace_back(solver.fresh()) : size);
    return success();
  }

  void addEquations(Operation *op) {
    if (unknowns.empty())
      return;
    if (isElementwise(op) || isa<ScanOp>(op)) {
      for (Value value : llvm::concat<Value>(op->getOperands(), op->getResults()))
        equate(sizes[value], sizes[op->getOperand(0)]);
    } else if (auto gather = dyn_cast<GatherOp>(op)) {
      for (Value index : gather.getIndices())
        equate(sizes[index], sizes[gather]);
    } else if (auto scatter = dyn_cast<ScatterOp>(op)) {
      equate(sizes[scatter], sizes[scatter.getDest()]);
      for (Value index : scatter.getIndices())
        equate(sizes[index], sizes[scatter.getUpdates()]);
    } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
      Exprs kept = sizes[reduce.getInput()];
      for (int64_t axis : llvm::reverse(reduce.getAxes()))
        kept.erase(kept.begin() + axis);
      equate(kept, sizes[reduce]);
    } else if (auto sort = dyn_cast<SortOp>(op)) {
      Exprs rows = sizes[sort.getInput()];
      rows[sort.getAxis()] = sizes[sort][sort.getAxis()];
      equate(rows, sizes[sort]);
    } else if (auto concat = dyn_cast<ConcatOp>(op)) {
      addConcat(concat);
    } else if (auto contract = dyn_cast<ContractOp>(op)) {
      addContract(contract);
    } else if (auto branch = dyn_cast<IfOp>(op)) {
      for (Region &region : op->getRegions())
        equateUnlessBound(branch.getBinds(), op->getResults(),
                          region.front().getTerminator()->getOperands());
    } else if (auto loop = dyn_cast<LoopOp>(op)) {
      addLoop(loop);
    }
  }

  /// What no equation says: a view keeps the size of an axis that it passes through, and a
  /// result of a composite or a sort has the sizes of its first operand.
  void addDefaults(Operation *op) {
    if (auto view = dyn_cast<ViewOp>(op)) {
      for (auto [index, size] : llvm::zip(view.getMap().getResults(), sizes[view.getSource()]))
        if (std::optional<unsigned> axis = index.asVariable())
          equateUnlessKnown(sizes[view][*axis], size);
    } else if (isa<CompositeOp, SortOp>(op) && op->getNumOperands() != 0) {
      for (Value result : op->getResults())
        if (sizes[result].size() == sizes[op->getOperand(0)].size())
          for (auto [own, first] : llvm::zip(sizes[result], sizes[op->getOperand(0)]))
            equateUnlessKnown(own, first);
    }
  }

  void endSignature() { signatureUnknowns = unknowns.size(); }

  void nameSignature(const llvm::StringSet<> &taken) {
    unsigned next = 0;
    for (const Expr &unknown : ArrayRef(unknowns).take_front(signatureUnknowns)) {
      while (solver.resolve(unknown) == unknown) {
        std::string name = "s" + std::to_string(next++);
        if (!taken.contains(name))
          solver.equate(unknown, Expr::symbol(name));
      }
    }
  }

  LogicalResult apply(Value value) {
    auto found = sizes.find(value);
    if (found == sizes.end())
      return success();
    for (auto [axis, size] : llvm::enumerate(found->second)) {
      size = solver.resolve(size);
      if (size.hasVariables())
        return emitError(value.getLoc(), "nothing fixes the size of axis ")
               << axis << "; name it in the type, as in tensor<?xf32, #fuse.sizes<n>>";
      if (size.asConstant().value_or(0) < 0)
        return emitError(value.getLoc(), "axis ")
               << axis << " has the negative size " << size.str();
    }
    value.setType(tensorType(found->second, elementTypeOf(value)));
    return success();
  }

private:
  /// Where neither side is an unknown, the verifier has the last word.
  void equate(ArrayRef<Expr> lhs, ArrayRef<Expr> rhs) {
    for (auto [left, right] : llvm::zip(lhs, rhs)) {
      Expr a = solver.resolve(left);
      Expr b = solver.resolve(right);
      solver.equate(a, b, [&](const SizeSolver::Solution &solution) {
        return (solution.unknown == a && solution.value == b) ||
               (solution.unknown == b && solution.value == a);
      });
    }
  }

  void equateUnlessKnown(const Expr &size, const Expr &guess) {
    std::optional<unsigned> unknown = solver.resolve(size).asVariable();
    if (unknown && *unknown >= signatureUnknowns)
      equate(size, guess);
  }

  /// A size that is a symbol of `binds` may differ from its partner.
  void equateUnlessBound(ArrayAttr binds, ValueRange declared, ValueRange given) {
    auto isBound = [&](const Expr &size) {
      return size.asSymbol() &&
             llvm::is_contained(binds.getAsValueRange<StringAttr>(), *size.asSymbol());
    };
    for (auto [a, b] : llvm::zip_equal(declared, given))
      for (auto [size, actual] : llvm::zip_equal(sizes[a], sizes[b]))
        if (!isBound(size))
          equate(size, actual);
  }

  void addLoop(LoopOp loop) {
    ValueRange carried = loop.getBody()->getArguments();
    equateUnlessBound(loop.getBinds(), carried, loop.getInitial());
    equateUnlessBound(loop.getBinds(), carried, loop.getNextCarried());
    equateUnlessBound(loop.getBinds(), loop.getCarriedResults(), carried);
    for (auto [result, value] : llvm::zip_equal(loop.getStackedResults(), loop.getNextStacked())) {
      equate(ArrayRef(sizes[result]).drop_front(), sizes[value]);
      if (!loop.getCondition())
        equate(sizes[result].front(), *loop.getLimit());
    }
  }

  void addConcat(ConcatOp concat) {
    Exprs result = sizes[concat];
    Expr total;
    for (Value input : concat.getInputs()) {
      total = total + sizes[input][concat.getAxis()];
      result[concat.getAxis()] = sizes[input][concat.getAxis()];
      equate(result, sizes[input]);
    }
    equate(sizes[concat][concat.getAxis()], total);
  }

  void addContract(ContractOp contract) {
    Equation letters = contract.getLetters();
    std::map<char, Expr> sizeOfLetter;
    for (auto [names, value] : {std::pair<StringRef, Value>(letters.lhs, contract.getLhs()),
                                {letters.rhs, contract.getRhs()},
                                {letters.result, contract}})
      for (auto [letter, size] : llvm::zip(names, sizes[value]))
        equate(sizeOfLetter.try_emplace(letter, size).first->second, size);
  }

  /// A map whose entries stay in place, because equations hold two at once.
  struct ValueLess {
    bool operator()(Value a, Value b) const {
      return a.getAsOpaquePointer() < b.getAsOpaquePointer();
    }
  };
  std::map<Value, Exprs, ValueLess> sizes;
  SizeSolver solver;
  /// Those of the signature come first.
  std::vector<Expr> unknowns;
  size_t signatureUnknowns = 0;
};

/// In program order, with those of branches and loops.
void listOps(Block &block, SmallVectorImpl<Operation *> &ops) {
  for (Operation &op : block) {
    ops.push_back(&op);
    if (isa<IfOp, LoopOp>(op))
      for (Region &region : op.getRegions())
        listOps(region.front(), ops);
  }
}

struct InferSizesPass : PassWrapper<InferSizesPass, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(InferSizesPass)

  StringRef getArgument() const override { return "fuse-infer-sizes"; }
  StringRef getDescription() const override { return "Give every '?' a size expression"; }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<FuseDialect>();
  }

  void runOnOperation() override {
    if (!getOperation().isExternal() && failed(infer(getOperation())))
      signalPassFailure();
  }

  static LogicalResult infer(func::FuncOp function) {
    Block &body = function.front();
    Inference inference;
    llvm::StringSet<> taken = symbolsBoundWithin(function);
    SmallVector<Value> values;
    auto declare = [&](ValueRange fresh) {
      llvm::append_range(values, fresh);
      return success(
          llvm::all_of(fresh, [&](Value value) { return succeeded(inference.declare(value)); }));
    };
    if (failed(declare(body.getArguments())))
      return failure();
    inference.endSignature();
    SmallVector<Operation *> ops;
    listOps(body, ops);
    for (Operation *op : ops) {
      auto loop = dyn_cast<LoopOp>(op);
      if (failed(declare(op->getResults())) ||
          (loop && failed(declare(loop.getBody()->getArguments()))))
        return failure();
    }
    for (Operation *op : ops)
      inference.addEquations(op);
    for (Operation *op : ops)
      inference.addDefaults(op);

    for (Value value : values)
      for (const Expr &size : hasSizes(value.getType()) ? sizesOf(value) : Exprs())
        size.walk([&](const Atom &atom) { taken.insert(atom.name); });
    inference.nameSignature(taken);
    if (!llvm::all_of(values, [&](Value value) { return succeeded(inference.apply(value)); }))
      return failure();
    function.setType(FunctionType::get(function.getContext(), body.getArgumentTypes(),
                                       body.getTerminator()->getOperandTypes()));
    return success();
  }
};

} // namespace

std::unique_ptr<Pass> createInferSizesPass() { return std::make_unique<InferSizesPass>(); }

} // namespace fusec
