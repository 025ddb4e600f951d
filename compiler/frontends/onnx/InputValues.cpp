#include "compiler/frontends/onnx/InputValues.h"

#include "compiler/frontends/onnx/Evaluator.h"
#include "dialects/fuse/ControlOps.h"
#include "passes/common/GraphUtils.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Follows values back through their operands, and sizes back to the values they were read from.
class Sources {
public:
  explicit Sources(Region *within) {
    within->getParentOfType<func::FuncOp>().walk([&](Operation *op) {
      for (StringRef name : symbolsBoundBy(op))
        binders[name] = op;
    });
  }

  void add(Value value) { seen.insert_range(ancestorsOf(value)); }
  void add(const Expr &expr) {
    expr.walk([&](const Atom &atom) {
      Operation *binder = atom.kind == Atom::Kind::Symbol ? binders.lookup(atom.name) : nullptr;
      if (!binder || !followed.insert(binder).second)
        return;
      if (auto read = dyn_cast<ReadSizesOp>(binder))
        add(read.getValues());
      else
        meetsControlFlow = true;
    });
  }

  SmallVector<BlockArgument> find() {
    SmallVector<BlockArgument> sources;
    // The list grows meanwhile.
    for (size_t next = 0; next < seen.size(); ++next) { // NOLINT(modernize-loop-convert)
      if (Operation *op = seen[next].getDefiningOp())
        forEachExprIn(op, [&](const Expr &expr) { add(expr); });
      else
        sources.push_back(cast<BlockArgument>(seen[next]));
    }
    return sources;
  }

  bool meetsControlFlow = false;

private:
  llvm::StringMap<Operation *> binders;
  llvm::DenseSet<Operation *> followed;
  llvm::SetVector<Value> seen;
};

bool isSmallInput(BlockArgument source) {
  return isa<func::FuncOp>(source.getOwner()->getParentOp()) &&
         product(sizesOf(source)).asConstant().value_or(INT64_MAX) <= kMaxSmallElements;
}

} // namespace

SmallVector<BlockArgument> sourcesThroughSizes(Value value) {
  Sources sources(value.getParentRegion());
  sources.add(value);
  return sources.find();
}

void askForInputsBehind(OpBuilder &builder, const Expr &expr) {
  Sources sources(builder.getInsertionBlock()->getParent());
  sources.add(expr);
  SmallVector<BlockArgument> found = sources.find();
  if (found.empty() || sources.meetsControlFlow || !llvm::all_of(found, isSmallInput))
    return;
  std::vector<size_t> inputs;
  for (BlockArgument source : found)
    inputs.push_back(source.getArgNumber());
  throw NeedsValues(std::move(inputs));
}

} // namespace fusec::onnx
