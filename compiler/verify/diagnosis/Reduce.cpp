// Delta debugging over the ops. What a removed op computed becomes an argument with the value that
// the interpreter gave it, so the ops that stay see the data on which they failed. Ops within a
// loop see that of its last step.
#include "compiler/verify/diagnosis/Reduce.h"

#include "compiler/verify/Verify.h"
#include "compiler/verify/diagnosis/SimilarData.h"
#include "passes/common/GraphUtils.h"
#include "passes/common/Regions.h"
#include "passes/common/Symbols.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include "mlir/IR/IRMapping.h"

#include <set>

using namespace mlir;

namespace fusec {
namespace {

/// An error that builds up over many ops would otherwise take a trial for each pair of them.
constexpr unsigned kMostTrials = 500;
constexpr unsigned kSeedsToTry = 4;

using Ops = std::vector<Operation *>;
using Values = DenseMap<Value, Tensor>;

enum class Sizes : uint8_t { Symbolic, Fixed };

/// Some ops of a graph as a function of their own.
class Excerpt {
public:
  Excerpt(func::FuncOp graph, const Ops &ops, const Values &values,
          const reference::Symbols &symbols, Sizes sizes)
      : graph(graph), values(values), builder(graph.getContext()),
        function(func::FuncOp::create(builder.getUnknownLoc(), "main",
                                      builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToEnd(function->addEntryBlock());
    for (Operation *op : ops)
      copy(op);
    llvm::StringSet<> bound = symbolsBoundWithin(*function);
    if (sizes == Sizes::Symbolic)
      carrySymbols(symbols, bound);
    finish(ops);
    if (sizes == Sizes::Symbolic) {
      declareSymbols();
    } else {
      SymbolValues fixed;
      for (const auto &[name, value] : symbols)
        if (!bound.contains(name))
          fixed[name] = value;
      replaceSymbols(*function, fixed);
    }
    llvm::raw_string_ostream stream(text);
    function->print(stream, OpPrintingFlags().assumeVerified().useLocalScope());
  }

  std::string text;
  std::vector<Tensor> inputs;

private:
  void copy(Operation *op) {
    SmallVector<Value> operands;
    op->walk([&](Operation *nested) {
      for (Value operand : nested->getOperands())
        if (!op->isAncestor(operand.getParentRegion()->getParentOp()))
          operands.push_back(operand);
    });
    for (Value operand : operands) {
      if (copies.contains(operand))
        continue;
      if (splatValue(operand)) {
        copy(operand.getDefiningOp());
        continue;
      }
      copies.map(operand, addArgument(operand.getType(), values.at(operand)));
      sources.push_back(operand);
    }
    // A message may name parts of the model.
    builder.clone(*op, copies)->walk([](RequireOp require) {
      require.setMessage("a size is wrong");
    });
  }

  /// Without the bounds by other symbols, which the excerpt may lack.
  void declareSymbols() {
    auto declared = graph->getAttrOfType<SymbolsAttr>(kSymbolsAttr);
    if (!declared)
      return;
    std::vector<SymbolBounds> symbols = declared.getSymbols();
    for (SymbolBounds &symbol : symbols)
      symbol.limit.reset();
    function.get()->setAttr(kSymbolsAttr, SymbolsAttr::get(graph.getContext(), symbols));
  }

  Value addArgument(Type type, const Tensor &value) {
    inputs.push_back(value.rowMajor());
    return function->front().addArgument(type, builder.getUnknownLoc());
  }

  /// A symbol must be the size of an argument, which may be empty.
  void carrySymbols(const reference::Symbols &symbols, const llvm::StringSet<> &bound) {
    std::set<std::string> missing;
    auto note = [&](const Expr &expr) {
      expr.walk([&](const Atom &atom) {
        if (atom.kind == Atom::Kind::Symbol && !bound.contains(atom.name))
          missing.insert(atom.name);
      });
    };
    function->getBody().walk([&](Operation *op) { forEachExprIn(op, note); });
    for (Value source : sources)
      llvm::for_each(sizesOf(source), note);
    for (Value source : sources)
      for (const Expr &size : sizesOf(source))
        missing.erase(size.asSymbol().value_or("").str());
    for (const std::string &name : missing)
      addArgument(tensorType({Expr::symbol(name), 0}, builder.getI1Type()),
                  Tensor::allocate(DType::Bool, {symbols.at(name), 0}));
  }

  /// The results are what the rest of the graph reads.
  void finish(const Ops &ops) {
    DenseSet<Operation *> inside(llvm::from_range, ops);
    SmallVector<Value> results;
    for (Operation *op : ops)
      for (Value result : op->getResults())
        if (llvm::any_of(result.getUsers(), [&](Operation *user) {
              return !inside.contains(op->getBlock()->findAncestorOpInBlock(*user));
            }))
          results.push_back(result);
    auto returned = llvm::map_to_vector(results, [&](Value value) { return copies.lookup(value); });
    func::ReturnOp::create(builder, builder.getUnknownLoc(), returned);
    function->setType(
        builder.getFunctionType(function->front().getArgumentTypes(), ValueRange(returned)));
    markWeights();
    markUpdates(results);
  }

  /// So that they are still packed, and worked on once.
  void markWeights() {
    DenseSet<Operation *> weightsOnly = findAllWeightsOnlyOps(graph);
    for (auto [index, source] : llvm::enumerate(sources))
      if (isFrozen(source) || weightsOnly.contains(source.getDefiningOp()))
        function->setArgAttr(index, kFrozenAttr, builder.getUnitAttr());
  }

  void markUpdates(ArrayRef<Value> results) {
    for (OpOperand &returned : graph.front().getTerminator()->getOpOperands()) {
      std::optional<unsigned> tied = tiedArgument(graph, returned.getOperandNumber());
      const Value *result = llvm::find(results, returned.get());
      Value *argument = tied ? llvm::find(sources, graph.getArgument(*tied)) : sources.end();
      if (result != results.end() && argument != sources.end() &&
          result->getType() == argument->getType())
        function->setResultAttr(result - results.begin(), kIntoAttr,
                                builder.getI64IntegerAttr(argument - sources.begin()));
    }
  }

  func::FuncOp graph;
  const Values &values;
  OpBuilder builder;
  OwningOpRef<func::FuncOp> function;
  IRMapping copies;
  /// What each of the first arguments stands for.
  SmallVector<Value> sources;
};

class Reducer {
public:
  Reducer(const Snapshots &snapshots, Options given)
      : graph(snapshots.all().front().function()), options(std::move(given)) {
    // The ops get other places.
    options.disabled.pairs.clear();
    // The graph has its ties built in, and an excerpt has other names.
    options.ties.clear();
    const Snapshots::Snapshot &snapshot = snapshots.all().front();
    std::vector<Tensor> arguments = snapshots.argumentsOf(snapshot);
    for (auto [argument, value] : llvm::zip_equal(graph.getArguments(), arguments))
      values[argument] = value;
    // Outside, they become arguments, and so no excerpt holds a tensor of the model.
    for (Block *block : controlledBlocks(graph))
      for (Operation &op : llvm::make_early_inc_range(*block))
        if (isa<arith::ConstantOp, ParameterOp>(op))
          op.moveBefore(&graph.front().front());
    auto note = [&](OpResult result, ArrayRef<reference::Bounded> operands,
                    const reference::Bounded &value) {
      for (auto [name, operand] : llvm::zip_equal(result.getOwner()->getOperands(), operands))
        if (isa<BlockArgument>(name))
          values[name] = operand.values();
      if (!splatValue(result))
        values[result] = value.values();
    };
    snapshots.interpret(snapshot, note, &symbols);
  }

  std::optional<Reproducer> run(ArrayRef<std::string> nodes) {
    // Inner blocks first, whose ops make the smaller reproducer.
    for (Block *block : blocksOutsideKernels(graph)) {
      Ops suspects = opsIn(*block);
      std::erase_if(suspects, [&](Operation *op) {
        return !llvm::is_contained(nodes, describe(op->getLoc()));
      });
      if (fails(suspects))
        return makeReproducer(shrink(suspects));
    }
    Ops all = opsIn(graph.front());
    return fails(all) ? std::optional(makeReproducer(shrink(all))) : std::nullopt;
  }

private:
  /// Those that have run, and that an excerpt may hold.
  Ops opsIn(Block &block) const {
    Ops ops;
    for (Operation &op : block)
      if (op.getNumResults() != 0 && !isa<arith::ConstantOp, ParameterOp>(op) &&
          values.contains(op.getResult(0)))
        ops.push_back(&op);
    return ops;
  }

  Excerpt excerpt(const Ops &ops, Sizes sizes) const {
    ForkGuard guard;
    return {graph, ops, values, symbols, sizes};
  }

  bool fails(const std::string &text, std::span<const Tensor> inputs) const try {
    std::unique_ptr<Program> program = Source::ofText(text, "repro.mlir", options).compile();
    const Plan &plan = program->signature().executable().plan();
    return !verify(*program, copyUpdatedInputs(plan, inputs)).passed;
  } catch (const Error &) {
    // Such as an index that is made up, and out of range.
    return false;
  }

  bool fails(const Ops &ops, Sizes sizes = Sizes::Symbolic) const {
    if (ops.empty())
      return false;
    Excerpt part = excerpt(ops, sizes);
    return fails(part.text, part.inputs);
  }

  Ops shrink(Ops ops) const {
    unsigned trials = 0;
    for (size_t length = ops.size(), before = 0; length > 1 || ops.size() != before;) {
      length = (std::min(length, ops.size()) + 1) / 2;
      before = ops.size();
      for (size_t first = 0; first < ops.size() && trials++ < kMostTrials;) {
        Ops rest = ops;
        rest.erase(rest.begin() + first, rest.begin() + std::min(first + length, ops.size()));
        if (fails(rest))
          ops = std::move(rest);
        else
          first += length;
      }
    }
    return ops;
  }

  Reproducer makeReproducer(const Ops &ops) const {
    Excerpt part = excerpt(ops, fails(ops, Sizes::Fixed) ? Sizes::Fixed : Sizes::Symbolic);
    Reproducer reproducer{part.text, ops.size(), std::nullopt, options};
    // Other data could keep a loop from ending.
    bool mayNotEnd = llvm::any_of(ops, [](Operation *op) {
      return op->walk([](LoopOp loop) { return WalkResult(success(!loop.getCondition())); })
          .wasInterrupted();
    });
    for (unsigned seed = 0; seed < kSeedsToTry && !reproducer.inputs && !mayNotEnd; ++seed) {
      std::mt19937_64 engine(seed);
      std::vector<Tensor> madeUp;
      madeUp.reserve(part.inputs.size());
      for (const Tensor &input : part.inputs)
        madeUp.push_back(makeSimilarData(input, engine));
      if (fails(part.text, madeUp))
        reproducer.inputs = std::move(madeUp);
    }
    return reproducer;
  }

  func::FuncOp graph;
  Options options;
  Values values;
  reference::Symbols symbols;
};

} // namespace

std::optional<Reproducer> reduce(const Snapshots &snapshots, const Options &options,
                                 ArrayRef<std::string> nodes) {
  return Reducer(snapshots, options).run(nodes);
}

} // namespace fusec
