#include "compiler/capi/CompiledProgram.h"

#include "compiler/backends/cuda/CudaBackend.h"
#include "compiler/capi/CacheActions.h"
#include "compiler/interpreter/Bounded.h"
#include "passes/schedule/cpu/Target.h"
#include "passes/schedule/cuda/Architecture.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/threads/OpenMp.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"

#include <fmt/ranges.h>

#include <cstring>

namespace fusec {

CompiledProgram::CompiledProgram(Source source, std::unique_ptr<Program> made)
    : fusec_program(made->name(), made->signature().executable().plan(), !made->needsValues()),
      source(std::move(source)), program(std::move(made)) {}

std::vector<Tensor> CompiledProgram::run(std::span<const Tensor> given) const {
  requireWeights(*this);
  return program->run(given);
}

void CompiledProgram::warmUp() const {
  requireWeights(*this);
  program->warmUp();
}

void requireWeights(const CompiledProgram &handle) {
  if (handle.source.options.dryRun)
    throw BadArgument(
        "a program for a dry run has no weights; compile the model without that option");
}

const CompiledProgram &compiled(const fusec_program &handle) {
  const auto *found = dynamic_cast<const CompiledProgram *>(&handle);
  if (!found)
    fail("an artifact holds no graph and can only be run; give the model that it was made from");
  return *found;
}

DeviceKind parseTarget(const std::string &name) {
  using enum DeviceKind;
  for (DeviceKind kind : {Cpu, Cuda, CudaSim, OpenCl})
    if (toString(kind) == name)
      return kind;
  throw BadArgument(fmt::format("unknown target '{}'; use cpu, cuda, cuda-sim or opencl", name));
}

static Options::Precision parsePrecision(const std::string &name) {
  if (name != "f32" && name != "bf16")
    throw BadArgument(fmt::format("unknown precision '{}'; use f32 or bf16", name));
  return name == "bf16" ? Options::Precision::Bf16 : Options::Precision::F32;
}

Options parseCompileOptions(const fusec_option *given) {
  OptionList list(given);
  Options options;
  options.target = parseTarget(list.takeText("target", "cpu"));
  options.device = list.takeCount("device", 0, std::numeric_limits<int32_t>::max());
  options.arch = list.takeText("arch", options.arch);
  options.cpu = list.takeText("cpu", options.cpu);
  options.threads = list.takeCount("threads", options.threads, std::numeric_limits<int>::max());
  options.openMp = list.takeFlag("openmp", options.openMp);
  if (options.openMp && options.threads == 0)
    options.threads = openMpTeamSize();
  options.precision = parsePrecision(list.takeText("precision", "f32"));
  options.fuse = list.takeFlag("fuse", options.fuse);
  if (std::optional<std::string> problem = options.disabled.add(list.takeText("disable", "")))
    throw BadArgument(*problem);
  options.ties = list.takeTexts("tie.");
  options.seed = list.takeOptionalCount("seed");
  options.dryRun = list.takeFlag("dry_run", options.dryRun);
  if (!list.takeFlag("halide", true))
    options.stencils = Options::Stencils::None;
  options.saveGraphs = list.takeText("save_graphs", options.saveGraphs);
  options.progress = list.takeFlag("progress", options.progress);
  if (list.takeFlag("cache", true))
    options.cache = cacheFromEnvironment();
  list.finish();

  if (options.cpu != "native" && !findTarget(options.cpu))
    throw BadArgument(describeUnknownTarget(options.cpu));
  if (!options.arch.empty() && !isCuda(options))
    throw BadArgument("an architecture is for CUDA; name the target 'cuda' or 'cuda-sim' with it");
  if (!options.arch.empty() && !gpu::findArchitecture(options.arch))
    throw BadArgument(
        fmt::format("unknown architecture '{}'; use {}", options.arch, gpu::architectureNames()));
  if (options.target == DeviceKind::Cpu && options.device != 0)
    throw BadArgument(
        fmt::format("the target 'cpu' has no device {}; name a target that has, such as 'cuda'",
                    options.device));
  return options;
}

std::vector<Tensor> borrowInputs(const fusec_program &handle, const DLTensor *inputs, size_t count,
                                 Data data) {
  requireArray(inputs, count, handle.inputs, "inputs");
  std::vector<Tensor> views(count);
  for (size_t i = 0; i < count; ++i)
    borrowInput(inputs[i], handle.plan.inputs[i], data, views[i]);
  return views;
}

std::vector<Tensor> inputsToReport(const fusec_program &handle, const DLTensor *inputs,
                                   size_t count, Data data) {
  std::vector<Tensor> views = borrowInputs(handle, inputs, count, data);
  std::vector<bool> updated(count);
  for (const Port &output : handle.plan.outputs)
    if (std::optional<size_t> input = updatedInput(handle.plan, output))
      updated[*input] = true;
  for (auto [index, view] : llvm::enumerate(views)) {
    if (view.data && (data == Data::Needed || view.elementCount() <= kMaxFixedElements))
      view = moveTo({}, view);
    if (!updated[index] && llvm::all_of(view.strides, [](int64_t stride) { return stride >= 0; }))
      continue;
    if (data == Data::Needed)
      view = reference::copyOf(view);
    else
      view.data = nullptr;
    view.strides = rowMajorStrides(view.sizes);
  }
  return views;
}

std::unique_ptr<char, FreeText> copyText(const std::string &text) {
  std::unique_ptr<char, FreeText> copy(strdup(text.c_str()));
  if (!copy)
    throw std::bad_alloc();
  return copy;
}

char *takeText(Report &report, bool json) {
  return copyText(json ? printJson(std::exchange(report.json, {})) : report.text).release();
}

} // namespace fusec
