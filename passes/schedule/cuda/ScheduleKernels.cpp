// Gives each kernel its guarded schedules for a GPU, in place of any that it had.
//
//   Before:  fuse.kernel "map_0"(%x)
//   After:   fuse.kernel "map_0"(%x) {variants = [#fuse.schedule.cuda_across_rows<axis = 0, ...>]}
#include "passes/common/ChainUtils.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cuda/Schedule.h"
#include "passes/stages/Unroll.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

/// Where a concat swaps the halves of an axis, as a rotary embedding does, both halves read both.
/// A thread that takes a point of each reads every element once.
void joinHalves(StagedKernel &kernel) {
  if (!kernel.stages.empty() || kernel.scatter)
    return;
  unsigned axis = kernel.axisCount - 1;
  std::optional<Expr> half = exactQuotient(kernel.extent(axis), 2);
  if (!half || llvm::none_of(kernel.nodes, [&](const Node &node) {
        return node.kind == Node::Kind::Choose && node.expr == *half - 1 - Expr::variable(axis);
      }))
    return;
  StagedKernel joined = kernel;
  unrollAxis(joined, axis, 2);
  auto loads = [](const StagedKernel &candidate) {
    return llvm::count_if(candidate.nodes, [](const Node &node) {
      return node.kind == Node::Kind::Load && node.predicate.empty();
    });
  };
  if (loads(joined) <= 2 * loads(kernel))
    kernel = std::move(joined);
}

class SchedulePass : public PassWrapper<SchedulePass, OperationPass<func::FuncOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(SchedulePass)

  explicit SchedulePass(StringRef name) { arch = name.str(); }
  SchedulePass(const SchedulePass &other) : PassWrapper(other) {}

  StringRef getArgument() const override { return "fuse-schedule-gpu"; }
  StringRef getDescription() const override { return "Choose each kernel's schedules for a GPU"; }

  void runOnOperation() override {
    const Architecture *architecture = findArchitecture(arch);
    if (!architecture) {
      getOperation().emitError("unknown architecture '")
          << arch << "'; use " << architectureNames();
      return signalPassFailure();
    }
    // IR that was scheduled for a CPU may have chains.
    inlineChains(getOperation());
    getOperation().walk([&](KernelOp kernel) {
      auto staged = stagesOf(kernel);
      if (auto *refusal = std::get_if<Refusal>(&staged)) {
        kernel.emitError("these ops cannot run as one kernel: ")
            << refusal->detail << "; write them outside a kernel, and fusion will group them";
        return signalPassFailure();
      }
      setVariants(kernel,
                  scheduleKernel(std::get<StagedKernel>(staged), *architecture, &getContext()));
    });
  }

private:
  Option<std::string> arch{*this, "arch", llvm::cl::desc("The architecture, such as sm_80")};
};

} // namespace

std::variant<StagedKernel, Refusal> stagesOf(KernelOp kernel) {
  auto staged = lowerToStages(kernel);
  if (auto *stages = std::get_if<StagedKernel>(&staged))
    joinHalves(*stages);
  return staged;
}

std::unique_ptr<Pass> createSchedulePass(StringRef architecture) {
  return std::make_unique<SchedulePass>(architecture);
}

} // namespace fusec::gpu
