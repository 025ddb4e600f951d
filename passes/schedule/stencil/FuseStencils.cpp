// Joins kernels that read each other's results at shifts into one stencil kernel, for Halide.
//
//   Before:  %a = fuse.kernel "map_0"(%x) { x[i] + x[i + 1] }
//            %b = fuse.kernel "map_1"(%a) { a[i] + a[i + 1] }
//   After:   %b = fuse.kernel "stencil_1"(%x) {variants = [#fuse.schedule.stencil<...>]} { both }
//
// Runs after fuse-kernels, whose kernels are what it must beat and what runs if it does not.
#include "passes/schedule/stencil/FuseStencils.h"

#include "passes/common/GraphUtils.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/cpu/TargetPass.h"
#include "passes/schedule/stencil/Stencil.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {
namespace {

constexpr size_t kMostKernels = 12;
/// Halide takes several times as long to compile a kernel, so it must save this much of each call.
constexpr double kLeastShareSaved = 0.1;
constexpr double kLeastCyclesSaved = 100'000;

/// Kernels of which only the last has results that are used elsewhere, and their union.
struct Group {
  /// In program order.
  SmallVector<KernelOp> members;
  /// It stands before the last member, and nothing uses it yet.
  OwningOpRef<KernelOp> joined;
  bool hasHalo = false;
  bool isSymbolic = false;
  double cyclesApart = 0;
  double cycles = 0;

  double saved() const { return cyclesApart - cycles; }
};

KernelOp join(ArrayRef<KernelOp> members) {
  KernelOp last = members.back();
  OpBuilder builder(last);
  llvm::MapVector<Value, Refusal> boundaries;
  for (KernelOp member : members)
    for (auto [input, refusal] : llvm::zip_equal(member.getInputs(), boundariesOf(member)))
      if (!llvm::is_contained(members, input.getDefiningOp<KernelOp>()))
        boundaries.try_emplace(input, refusal);
  auto inputs = llvm::to_vector(boundaries.keys());
  KernelOp joined =
      outlineKernel(builder, last.getLoc(), ("stencil_" + last.getLabel().rsplit('_').second).str(),
                    llvm::to_vector_of<Operation *>(members), inputs, last.getResults());
  setBoundaries(joined, llvm::to_vector(boundaries.values()));
  for (KernelOp inner : llvm::make_early_inc_range(joined.getBody()->getOps<KernelOp>())) {
    IRMapping values;
    values.map(inner.getBody()->getArguments(), inner.getInputs());
    builder.setInsertionPoint(inner);
    for (Operation &op : inner.getBody()->without_terminator())
      builder.clone(op, values);
    inner.replaceAllUsesWith(
        llvm::map_to_vector(inner.getBody()->getTerminator()->getOperands(),
                            [&](Value value) { return values.lookup(value); }));
    inner.erase();
  }
  return joined;
}

/// Infinite for a stencil kernel of an earlier run that only Halide can take.
double nativeCycles(KernelOp kernel, const Target &target) {
  constexpr size_t kNodeLimit = 4096;
  Block &body = *kernel.getBody();
  RearrangementCache views;
  auto staged = lowerToStages(llvm::to_vector(llvm::make_pointer_range(body.without_terminator())),
                              llvm::to_vector_of<Value>(body.getArguments()),
                              llvm::to_vector(body.getTerminator()->getOperands()),
                              rangesAround(kernel), views, kNodeLimit);
  const auto *lowered = std::get_if<StagedKernel>(&staged);
  return lowered ? estimateNativeCycles(*lowered, target) : HUGE_VAL;
}

/// Adds to the reasons for the boundaries inside the group.
void explain(const Group &group, const Refusal &refusal) {
  for (KernelOp member : group.members) {
    SmallVector<Refusal> boundaries = boundariesOf(member);
    for (auto [input, boundary] : llvm::zip_equal(member.getInputs(), boundaries)) {
      if (boundary.detail.empty() ||
          !llvm::is_contained(group.members, input.getDefiningOp<KernelOp>()))
        continue;
      boundary.detail += "; " + refusal.detail;
      boundary.reason = std::min(boundary.reason, refusal.reason);
    }
    setBoundaries(member, boundaries);
  }
}

class StencilFuser {
public:
  StencilFuser(Block &block, const Target &target, bool always, const HalideObstacle &obstacle)
      : target(target), always(always), obstacle(obstacle) {
    DenseSet<Operation *> weightsOnly = findWeightsOnlyOps(block);
    for (KernelOp kernel : block.getOps<KernelOp>())
      if (!weightsOnly.contains(kernel) && suitsStencil(kernel))
        open.insert(kernel);
  }

  void run() {
    while (!open.empty()) {
      std::optional<Group> group = grow(open.pop_back_val());
      if (!group || !group->hasHalo)
        continue;
      open.set_subtract(group->members);
      if (std::optional<Refusal> refusal = objectTo(*group)) {
        explain(*group, *refusal);
        continue;
      }
      group->members.back().replaceAllUsesWith(group->joined.release());
      for (KernelOp member : llvm::reverse(group->members))
        member.erase();
    }
  }

private:
  std::optional<Group> assess(SmallVector<KernelOp> members) {
    Group group{members, join(members)};
    std::optional<Stencil> stencil = lowerToStencil(*group.joined);
    if (!stencil)
      return std::nullopt;
    StencilAttr schedule = scheduleStencil(*stencil, target, members.back().getContext());
    setVariants(*group.joined, {schedule});
    for (auto [axis, extent] : llvm::enumerate(stencil->extents)) {
      group.hasHalo |= stencil->halo(axis) != 0;
      group.isSymbolic |= !extent.asConstant();
    }
    group.cycles = estimateCycles(*stencil, schedule, target.tuning.costs);
    for (KernelOp member : members) {
      auto [entry, isNew] = cyclesOf.try_emplace(member);
      if (isNew)
        entry->second = nativeCycles(member, target);
      group.cyclesApart += entry->second;
    }
    return group;
  }

  /// Takes in producers, latest first, for as long as that saves more.
  std::optional<Group> grow(KernelOp last) {
    std::optional<Group> group = assess({last});
    for (KernelOp producer : llvm::reverse(open)) {
      if (!group || group->members.size() == kMostKernels)
        break;
      auto isInside = [&](Operation *user) {
        return user == group->joined.get() || llvm::is_contained(group->members, user);
      };
      if (producer->use_empty() || !llvm::all_of(producer->getUsers(), isInside))
        continue;
      SmallVector<KernelOp> members = {producer};
      members.append(group->members);
      std::optional<Group> larger = assess(members);
      if (larger && (always || larger->saved() > group->saved()))
        group = std::move(larger);
    }
    return group;
  }

  std::optional<Refusal> objectTo(const Group &group) const {
    // A symbolic size may turn out large.
    bool gainsLittle = group.saved() < kLeastShareSaved * group.cyclesApart ||
                       (!group.isSymbolic && group.saved() < kLeastCyclesSaved);
    if (gainsLittle && !always)
      return Refusal{
          Reason::StencilGainsLittle,
          "a stencil kernel would save too little for the time that Halide takes to compile it"};
    if (std::optional<Error> error = obstacle ? obstacle() : std::nullopt)
      return Refusal{Reason::NoHalide,
                     fmt::format("a stencil kernel could be {:.1f}x as fast, but {}",
                                 group.cyclesApart / group.cycles, error->what())};
    return std::nullopt;
  }

  const Target &target;
  bool always;
  const HalideObstacle &obstacle;
  /// The kernels that may yet join a group, in program order.
  llvm::SetVector<KernelOp> open;
  DenseMap<Operation *, double> cyclesOf;
};

struct FuseStencilsPass : TargetPass<FuseStencilsPass> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FuseStencilsPass)

  StringRef getArgument() const override { return "fuse-stencils"; }
  StringRef getDescription() const override { return "Join chains of stencils into one kernel"; }

  void runFor(const Target &target) {
    for (Block *block : blocksOutsideKernels(getOperation()))
      StencilFuser(*block, target, always, obstacle).run();
  }

  bool always = false;
  HalideObstacle obstacle;
};

} // namespace

std::unique_ptr<Pass> createFuseStencilsPass(StringRef cpu, bool always, HalideObstacle obstacle) {
  std::unique_ptr<Pass> pass = FuseStencilsPass::create(cpu);
  auto &stencils = static_cast<FuseStencilsPass &>(*pass);
  stencils.always = always;
  stencils.obstacle = std::move(obstacle);
  return pass;
}

} // namespace fusec
