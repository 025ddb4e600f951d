#include "compiler/interpreter/Numbers.h"
#include "compiler/report/ControlOutline.h"
#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"
#include "runtime/execution/PeakMemory.h"
#include "runtime/plan/Steps.h"

#include "llvm/Support/MathExtras.h"

#include <fmt/ranges.h>

#include <set>

namespace fusec {
namespace {

/// Sizes may be given for which a sum does not fit.
void add(int64_t &total, int64_t more) {
  if (llvm::AddOverflow(total, more, total))
    total = INT64_MAX;
}

llvm::json::Array valuesOf(const Tensor &given) {
  Tensor tensor = given.rowMajor();
  llvm::json::Array values;
  for (int64_t position = 0; position < tensor.elementCount(); ++position) {
    if (isFloat(tensor.type))
      values.push_back(jsonNumber(reference::loadFloat(tensor, position)));
    else if (int64_t x = reference::loadInteger(tensor, position); tensor.type == DType::Bool)
      values.push_back(x != 0);
    else if (isUnsigned(tensor.type))
      values.push_back(reference::zeroExtend(x, reference::bitWidth(tensor.type)));
    else
      values.push_back(x);
  }
  return values;
}

void addAssumed(Report &report, const Compilation &compilation, std::span<const Tensor> inputs) {
  llvm::json::Object assumed;
  for (auto [index, port] : llvm::enumerate(compilation.executable().plan().inputs)) {
    if (!compilation.unfused().getArgAttr(index, kValuesAttr))
      continue;
    llvm::json::Value values = valuesOf(inputs[index]);
    addLine(report.text, "assumed: {} = {}", port.name, llvm::formatv("{0}", values).str());
    assumed[jsonText(port.name).getAsString()->str()] = std::move(values);
  }
  report.json["assumed"] = std::move(assumed);
}

/// Nothing runs, so the figures rest on guesses for the sizes that a run would find.
void addControl(Report &report, const Compilation &compilation, std::span<const int64_t> sizes) {
  ControlOutline outline(compilation.fused());
  if (outline.empty())
    return;
  auto values = compilation.symbolValues(sizes);
  llvm::json::Object guessed;
  std::vector<std::string> phrases;
  for (mlir::Operation *op : outline.ops()) {
    addLine(report.text, "{}: {}", outline.nameOf(op), summarizeControl(op));
    for (llvm::StringRef name : symbolsBoundBy(op))
      if (auto found = values.find(std::string_view(name)); found != values.end()) {
        guessed[jsonText(name.str()).getAsString()->str()] = found->second;
        phrases.push_back(fmt::format("{} = {}", name.str(), found->second));
      }
  }
  if (!phrases.empty())
    addLine(report.text, "guessed, since only a run can tell: {}", fmt::join(phrases, ", "));
  addLine(report.text, "each kernel counts once, however often its loop or branch runs");
  report.json["guessed"] = std::move(guessed);
}

void addFigure(Report &report, std::string_view name, int64_t bytes, std::string_view meaning) {
  addLine(report.text, "{:9} {:>9}  {}", name, describeBytes(bytes), meaning);
  report.json[fmt::format("{}_bytes", name)] = bytes;
}

void addKernels(Report &report, const Compilation &compilation, std::span<const int64_t> sizes) {
  const Plan &plan = compilation.executable().plan();
  int64_t traffic = 0;
  int64_t operations = 0;
  llvm::json::Array kernels;
  ControlOutline outline(compilation.fused());
  addLine(report.text, "\n{:>9} {:>16}  {:11}  kernel", "traffic", "operations", "kind");
  forEach<Copy>(plan, mainBlock, [&](const Copy &copy) {
    for (BufferId id : buffersOf(copy))
      add(traffic, sizes[plan.buffers[id].bytes]);
  });
  forEachLaunch(plan, mainBlock, [&](const Launch &launch) {
    std::string kind(kindOf(compilation.kernelOf(launch)));
    std::vector<std::string> path = outline.pathTo(compilation.kernelOf(launch));
    addLine(report.text, "{:>9} {:16}  {:11}  {}{}{}", describeBytes(sizes[launch.bytesMoved]),
            sizes[launch.operations], kind, launch.name, path.empty() ? "" : ", in ",
            fmt::join(path, " > "));
    kernels.push_back(llvm::json::Object{{"name", jsonText(launch.name)},
                                         {"kind", kind},
                                         {"within", jsonTexts(path)},
                                         {"bytes", sizes[launch.bytesMoved]},
                                         {"operations", sizes[launch.operations]}});
    add(traffic, sizes[launch.bytesMoved]);
    add(operations, sizes[launch.operations]);
  });
  report.json["kernels"] = std::move(kernels);
  report.json["operations"] = operations;
  report.text += '\n';
  addFigure(report, "traffic", traffic, "the least that the kernels of a call read and write");
}

void addMemory(Report &report, const Compilation &compilation, std::span<const Tensor> inputs,
               std::span<const int64_t> sizes) {
  const Plan &plan = compilation.executable().plan();
  std::set<BufferId> readInEachCall;
  for (const Launch *launch : launchesOf(plan, mainBlock))
    readInEachCall.insert(launch->buffers.begin(), launch->buffers.end());
  int64_t inputBytes = 0;
  int64_t weights = 0;
  int64_t readAsStored = 0;
  for (auto [id, buffer] : llvm::enumerate(plan.buffers)) {
    bool isWeight = buffer.kind == Buffer::Kind::Parameter || buffer.kind == Buffer::Kind::Constant;
    add(inputBytes, buffer.kind == Buffer::Kind::Input ? sizes[buffer.bytes] : 0);
    add(weights, isWeight ? sizes[buffer.bytes] : 0);
    add(readAsStored, isWeight && readInEachCall.contains(id) ? sizes[buffer.bytes] : 0);
  }
  addFigure(report, "input", inputBytes, "the caller's");
  addFigure(report, "weight", weights, "as the model stores them");

  int64_t peak =
      peakBytesOfCall(plan, compilation.parameters(), compilation.options().threads, inputs);
  if (plan.device != DeviceKind::Cpu) {
    report.json["allocated_bytes"] = peak;
    return addFigure(report, "peak", peak, "on the device, with weights and inputs");
  }
  addFigure(report, "allocated", peak, "at most at once: packed weights, temporaries and outputs");
  add(peak, inputBytes);
  add(peak, readAsStored);
  addFigure(report, "peak", peak, "that, the inputs, and the weights that are not packed");
}

} // namespace

Report dryRunReport(const Program &program, std::span<const Tensor> inputs) {
  std::shared_ptr<const Compilation> compilation = program.compilationFor(inputs);
  std::vector<int64_t> sizes = compilation->executable().sizesFor(inputs);
  Report report = summarize(program.name(), *compilation);
  addSymbols(report, *compilation, sizes);
  addAssumed(report, *compilation, inputs);
  addControl(report, *compilation, sizes);
  addKernels(report, *compilation, sizes);
  addMemory(report, *compilation, inputs, sizes);
  return report;
}

} // namespace fusec
