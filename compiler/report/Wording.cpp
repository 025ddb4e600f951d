#include "compiler/report/Wording.h"

#include "passes/common/Symbols.h"
#include "passes/schedule/common/Variants.h"
#include "passes/schedule/stencil/Stencil.h"
#include "runtime/plan/Steps.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <fmt/ranges.h>

namespace fusec {

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describeBytes(int64_t bytes) {
  constexpr std::string_view kPrefixes = "kMGTPE";
  if (bytes < 1000)
    return fmt::format("{} B", bytes);
  double scaled = static_cast<double>(bytes) / 1000;
  size_t prefix = 0;
  for (; scaled >= 999.95; ++prefix)
    scaled /= 1000;
  return fmt::format("{:.1f} {}B", scaled, kPrefixes[prefix]);
}

std::string_view kindOf(KernelOp kernel) {
  mlir::Block &body = kernel.getRegion().front();
  if (isStencil(kernel))
    return "stencil";
  if (!body.getOps<SortOp>().empty())
    return "sort";
  if (!body.getOps<ContractOp>().empty())
    return "matmul";
  if (!body.getOps<ReduceOp>().empty())
    return "reduction";
  if (!body.getOps<ScanOp>().empty())
    return "scan";
  if (!body.getOps<ScatterOp>().empty())
    return "scatter";
  if (!body.getOps<GatherOp>().empty())
    return "gather";
  bool computes = llvm::any_of(body, [](mlir::Operation &op) {
    return isComputation(op) && !mlir::isa<ViewOp, ConcatOp>(op);
  });
  return computes ? "elementwise" : "copy";
}

size_t countComputations(mlir::Block &block) {
  size_t count = 0;
  for (mlir::Operation &op : block) {
    if (!mlir::isa<IfOp, LoopOp>(op))
      count += isComputation(op) ? 1 : 0;
    else
      for (mlir::Region &region : op.getRegions())
        count += countComputations(region.front());
  }
  return count;
}

std::map<std::string, int64_t, std::less<>> inputSymbols(const Compilation &compilation,
                                                         std::span<const int64_t> sizes) {
  auto values = compilation.symbolValues(sizes);
  llvm::StringSet<> late = symbolsBoundWithin(compilation.fused());
  std::erase_if(values, [&](const auto &entry) { return late.contains(entry.first); });
  return values;
}

Report summarize(const std::string &model, const Compilation &compilation) {
  size_t ops = countComputations(compilation.unfused().front());
  size_t kernels = countSteps<Launch>(compilation.executable().plan(), mainBlock);
  Report report;
  addLine(report.text, "{}: {} before fusion, {} after, for {}", model, counted(ops, "op"),
          counted(kernels, "kernel"), compilation.backend().name());
  std::string switches = compilation.options().disabled.str();
  for (llvm::StringRef name : llvm::split(switches, ','))
    if (name.contains(':') && !compilation.fusions().usedSwitches.contains(name.str()))
      addLine(report.text, "note: '{}' names nothing in this graph", name.str());
  report.json = llvm::json::Object{
      {"model", jsonText(model)}, {"cpu", compilation.backend().name()}, {"ops", ops}};
  addPrecision(report, compilation.options());
  return report;
}

void addPrecision(Report &report, const Options &options) {
  bool rounds = options.precision == Options::Precision::Bf16;
  if (rounds)
    addLine(report.text, "precision: bf16; f32 matmuls round their operands, and sum in f32");
  report.json["precision"] = rounds ? "bf16" : "f32";
}

void addSymbols(Report &report, const Compilation &compilation, std::span<const int64_t> sizes) {
  llvm::json::Object symbols;
  std::vector<std::string> phrases;
  for (const auto &[name, value] : inputSymbols(compilation, sizes)) {
    symbols[llvm::json::isUTF8(name) ? name : llvm::json::fixUTF8(name)] = value;
    phrases.push_back(fmt::format("{} = {}", name, value));
  }
  if (!phrases.empty())
    addLine(report.text, "sizes: {}", fmt::join(phrases, ", "));
  report.json["dims"] = std::move(symbols);
}

} // namespace fusec
