#include "compiler/backends/opencl/WorkGroups.h"

#include "compiler/backends/halide/Arithmetic.h"
#include "passes/stages/Sort.h"
#include "runtime/device/opencl/OpenCl.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::opencl {
namespace {

/// Whether neighbouring rows are neighbours in memory, as those of a column reduction are.
bool readsAcrossRows(const StagedKernel &kernel) {
  int preference = 0;
  for (const Node &node : kernel.nodes) {
    if (node.kind != Node::Kind::Load || (node.axes & kernel.innerAxes()) == 0)
      continue;
    preference += node.expr.strideAlong(kernel.outerCount - 1) == Expr(1);
    preference -= node.expr.strideAlong(kernel.axisCount - 1) == Expr(1);
  }
  return preference > 0;
}

bool needsF64(const StagedKernel &kernel) {
  try {
    auto schedule = cast<OpenClScheduleAttr>(scheduleWorkGroups(kernel).back());
    return describeKernel(kernel, schedule).computesInF64();
  } catch (const Error &) {
    // Compiling it will say the same, from where it may be thrown.
    return false;
  }
}

} // namespace

std::optional<std::string> findHostReason(const StagedKernel &kernel, bool hasF64) {
  // OpenCL promises room for 1024 bytes of arguments.
  constexpr size_t kMostArguments = 127;
  if (kernel.scatter)
    return "OpenCL has no kernel for a scatter";
  if (Sort::of(kernel))
    return "OpenCL has no kernel for a sort";
  if (!kernel.scans().empty())
    return "OpenCL has no kernel for a scan";
  if (!kernel.accumulations.empty())
    return "OpenCL has no kernel that reduces rows and columns in one sweep";
  for (const Node &node : kernel.nodes)
    if (node.kind == Node::Kind::Compute && !halide::hasStraightFormula(node.op))
      return fmt::format("the formula of '{}' has a loop, which Halide cannot express",
                         node.op->getName().getStringRef().str());
  if (kernel.buffers.size() + kernel.symbols().size() > kMostArguments)
    return fmt::format("an OpenCL kernel takes at most {} tensors and sizes", kMostArguments);
  if (!hasF64 && needsF64(kernel))
    return "one of its formulas computes in f64, which the device lacks";
  return std::nullopt;
}

SmallVector<ScheduleAttr> scheduleWorkGroups(const StagedKernel &kernel) {
  MLIRContext *context = kernel.buffers.front().getContext();
  auto across = [&](ConditionAttr when) {
    return OpenClAcrossRowsAttr::get(context, kernel.outerCount - 1, when);
  };
  auto along =
      OpenClAlongRowAttr::get(context, kernel.axisCount - 1, openClGroupSize, /*when=*/nullptr);
  // Each reduction takes local memory, of which OpenCL promises 32 KB.
  constexpr int64_t kMostSharedReductions = 32;
  Condition isShort{kernel.rowLength(), Condition::Relation::LessOrEqual, openClGroupSize / 2};
  if (kernel.stages.empty() || kernel.contraction || kernel.ranges.proves(isShort) ||
      readsAcrossRows(kernel) ||
      llvm::count_if(kernel.nodes, std::mem_fn(&Node::isReduction)) > kMostSharedReductions)
    return {across(nullptr)};
  if (kernel.ranges.proves(isShort.negated()))
    return {along};
  return {across(ConditionAttr::get(context, isShort)), along};
}

Expr countWorkGroups(const StagedKernel &kernel, OpenClScheduleAttr schedule) {
  return ceilDiv(product(kernel.extents(0, kernel.outerCount)),
                 openClGroupSize / schedule.getGroup());
}

} // namespace fusec::opencl
