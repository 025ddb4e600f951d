// Builds `fuse.if`.
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Forms.h"
#include "compiler/frontends/onnx/Region.h"
#include "dialects/fuse/ControlOps.h"

#include <array>

using namespace mlir;

namespace fusec::onnx {
namespace {

/// How many of its latest guesses an invalid branch tries the other way.
constexpr unsigned kMaxRetries = 16;

bool isInLoop(Block *block) { return block->getParent()->getParentOfType<LoopOp>() != nullptr; }

/// One region of the op.
class Side {
public:
  Side(NodeImporter &n, Region &region) : n(n), block(&region.emplaceBlock()) {}

  /// As for the whole model, an invalid branch may be valid in an unusual case.
  void import(Branch branch) {
    Assumptions &sizes = n.sizes();
    size_t firstAssumed = sizes.history().size();
    unsigned firstGuess = sizes.guessCount();
    error = attempt(branch);
    if (!error)
      return;
    std::vector<Assumptions::Assumed> grounds = sizes.history().drop_front(firstAssumed).vec();
    unsigned end = sizes.guessCount();
    for (unsigned index = end - std::min(end - firstGuess, kMaxRetries);
         index < end && n.shared().nodesOfBodies < kMaxNodes / 8; ++index) {
      sizes.rewindGuesses(firstGuess);
      std::optional<unsigned> outer = sizes.overrule(index);
      bool isValid = !attempt(branch);
      sizes.overrule(outer);
      if (isValid)
        return error.reset();
    }
    sizes.rewindGuesses(end);

    // At other sizes the branch may be valid, so the error stands behind all that was assumed.
    GraphBuilder builder(n.getUnknownLoc(), block, block->end());
    for (const Assumptions::Assumed &ground : grounds)
      builder.require(ground.condition, ground.message);
    builder.require(equal(0, 1), error->what());
    knowledge = sizes.knowledge();
  }

  /// Runs `work` at the end of the region, with what is assumed there.
  void resume(llvm::function_ref<void()> work) {
    RegionScope scope(n, block);
    n.sizes().restore(knowledge);
    work();
    knowledge = n.sizes().knowledge();
  }

  /// Why the branch cannot run. It then has no values.
  std::optional<Error> error;
  ModelValues values;
  SmallVector<Value> tensors;
  Exprs sizes;

private:
  std::optional<Error> attempt(Branch branch) {
    block->clear();
    RegionScope scope(n, block);
    try {
      values = branch();
      knowledge = n.sizes().knowledge();
      return std::nullopt;
    } catch (const Error &problem) {
      // The branch is not at fault for these, and a loop may have another way.
      if (dynamic_cast<const OutOfMemory *>(&problem) || n.shared().nodesOfBodies > kMaxNodes ||
          (dynamic_cast<const DependsOnData *>(&problem) && isInLoop(block)))
        throw;
      block->clear();
      return problem;
    }
  }

  NodeImporter &n;
  Block *block;
  Assumptions::Knowledge knowledge;
};

class IfBuilder {
public:
  IfBuilder(NodeImporter &n, Value condition)
      : n(n), condition(condition), draft(create({})),
        sides{Side(n, draft->getThenRegion()), Side(n, draft->getElseRegion())} {}

  ModelValues run(Branch ifTrue, Branch ifFalse) {
    sides[0].import(ifTrue);
    sides[1].import(ifFalse);
    if (sides[0].error && sides[1].error)
      fail("{}", sides[0].error->what());
    if (!sides[0].error && !sides[1].error && sides[0].values.size() != sides[1].values.size())
      invalid("its branches give {} and {} outputs", sides[0].values.size(),
              sides[1].values.size());

    Forms forms;
    for (Side &side : sides)
      if (!side.error)
        side.resume([&] { widen(n, forms, side.values); });
    for (Side &side : sides)
      side.resume([&] {
        side.tensors = flatten(n, forms, side.values);
        side.sizes = allSizes(n, side.tensors);
      });
    if (sides[0].tensors.empty())
      return assemble(forms, {});

    Exprs sizes = meetSizes();
    for (Side &side : sides)
      side.resume([&] { YieldOp::create(n, respelled(n, side.tensors, side.sizes)); });
    IfOp op = create(resized(sides[0].tensors, sizes));
    op.getThenRegion().takeBody(draft->getThenRegion());
    op.getElseRegion().takeBody(draft->getElseRegion());
    return assemble(forms, op.getResults());
  }

private:
  IfOp create(TypeRange results) {
    return IfOp::create(n, results, condition, n.getArrayAttr(binds));
  }

  /// The sizes of the results. A side may know that its own size equals the other's.
  Exprs meetSizes() {
    std::array<SmallVector<int64_t>, 2> least;
    for (size_t index : {0, 1}) {
      sides[index].resume([&] {
        for (auto [own, other] : llvm::zip_equal(sides[index].sizes, sides[1 - index].sizes)) {
          least[index].push_back(leastValue(n, own));
          if (own != other && isDefined(n, other) && n.sizes().known(equal(own, other)) == true)
            own = other;
        }
      });
    }
    Exprs sizes;
    // Sizes that are equal on each side stay equal.
    std::map<Expr, std::map<Expr, Expr, ExprLess>, ExprLess> symbols;
    for (auto [position, a, b] : llvm::enumerate(sides[0].sizes, sides[1].sizes)) {
      if (a == b && canBeSize(n, a)) {
        sizes.push_back(a);
        continue;
      }
      auto [entry, isNew] = symbols[a].try_emplace(b);
      if (isNew) {
        entry->second = n.sizes().declareFromData(
            {.name = "size", .lower = std::min(least[0][position], least[1][position])});
        binds.push_back(n.getStringAttr(*entry->second.asSymbol()));
      }
      sizes.push_back(entry->second);
    }
    return sizes;
  }

  NodeImporter &n;
  Value condition;
  SmallVector<mlir::Attribute> binds;
  /// Holds the regions until the results are known.
  OwningOpRef<IfOp> draft;
  std::array<Side, 2> sides;
};

} // namespace

std::optional<bool> evaluateCondition(NodeImporter &n, Value condition) {
  // To evaluate a tensor of symbolic size, the model would be compiled for each size.
  bool isForKernels = llvm::any_of(ancestorsOf(condition), [&](Value each) {
    return !n.sizes().simplify(product(sizesOf(each))).asConstant();
  });
  std::optional<Elements> elements =
      isForKernels ? n.evaluator().peek(condition) : n.evaluator().evaluate(condition);
  if (!elements)
    return std::nullopt;
  return n.sizes().tryDecide(less(0, std::get<Expr>(elements->front())));
}

ModelValues importIf(NodeImporter &n, Value condition, Branch ifTrue, Branch ifFalse) {
  if (std::optional<bool> answer = evaluateCondition(n, condition))
    return *answer ? ifTrue() : ifFalse();
  return IfBuilder(n, condition).run(ifTrue, ifFalse);
}

} // namespace fusec::onnx
