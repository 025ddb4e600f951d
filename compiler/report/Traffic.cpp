#include "compiler/report/Traffic.h"

#include "compiler/backends/cuda/simulator/TrafficCounter.h"

namespace fusec {
namespace {

bool isBroadcast(const StagedKernel &kernel, unsigned buffer) {
  AxisSet all = 0;
  for (unsigned axis = 0; axis < kernel.axisCount; ++axis)
    all |= AxisSet{kernel.extent(axis) != 1} << axis;
  auto loads = llvm::make_filter_range(kernel.nodes, [&](const Node &node) {
    return node.kind == Node::Kind::Load && node.slot == buffer;
  });
  // Reading its operands again is a matmul's main cost, which must show.
  return !loads.empty() && llvm::all_of(loads, [&](const Node &load) {
    return (load.axes & all) != all && !(kernel.contraction && load.variesAlong(KAxis));
  });
}

} // namespace

void GlobalTraffic::add(const Compilation &compilation, const Launch &launch,
                        const LaunchCost &cost, std::span<const int64_t> sizes) {
  StagedKernel kernel = compilation.backend().stagesOf(compilation.kernelOf(launch));
  const Plan &plan = compilation.executable().plan();
  for (auto [index, traffic] : llvm::enumerate(cost.traffic)) {
    requestedSectors += traffic.sectors;
    bool once = isBroadcast(kernel, index);
    sectors += once ? traffic.distinctSectors : traffic.sectors;
    usedBytes += once ? std::min({traffic.bytes, traffic.distinctSectors * simulator::kSectorBytes,
                                  sizes[plan.buffers[launch.buffers[index]].bytes]})
                      : traffic.bytes;
  }
}

int64_t GlobalTraffic::bytes() const { return sectors * simulator::kSectorBytes; }

double GlobalTraffic::sectorUse() const {
  return sectors == 0 ? 1 : static_cast<double>(usedBytes) / static_cast<double>(bytes());
}

} // namespace fusec
