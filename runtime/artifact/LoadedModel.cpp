#include "runtime/artifact/LoadedModel.h"

#include "runtime/device/cuda/Cuda.h"
#include "runtime/execution/PlannedStrides.h"
#include "runtime/plan/Signature.h"
#include "runtime/support/CpuFeatures.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>

namespace fusec {
namespace {

/// Ahead of the executable's own check, which knows the features but not the CPU's name.
Plan planForThisMachine(Artifact &artifact, int32_t device) {
  DeviceKind target = artifact.plan.device;
  if (target != DeviceKind::Cuda && (target != DeviceKind::Cpu || device != 0))
    fail("the model was compiled for the target '{}', and cannot run on its device {}; compile it "
         "for 'cuda', or name no device",
         toString(target), device);
  std::vector<std::string> missing;
  std::ranges::remove_copy_if(artifact.plan.cpuFeatures, std::back_inserter(missing), hostSupports);
  if (!missing.empty())
    fail("the model was compiled for {}, and this CPU lacks {}; compile it for this one with --cpu",
         artifact.cpu, fmt::join(missing, ", "));
  return std::move(artifact.plan);
}

[[noreturn]] void refuse(const Mismatch &mismatch, const Plan &plan,
                         std::span<const Tensor> inputs) {
  if (mismatch.kind != Mismatch::Kind::Guard)
    throw Error(mismatch.message);
  std::vector<std::string> shapes;
  shapes.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i)
    shapes.push_back(fmt::format("{} [{}]", plan.inputs[i].name, fmt::join(inputs[i].sizes, ", ")));
  fail("{} (the inputs are {}); if the model allows these sizes, compile it for them with --dim",
       mismatch.message, fmt::join(shapes, ", "));
}

} // namespace

LoadedModel::LoadedModel(Artifact artifact, unsigned threads, int32_t device,
                         std::optional<uint64_t> seed)
    : code(planForThisMachine(artifact, device), std::move(artifact.weights), threads, nullptr,
           [device] { return openCuda(device); }),
      fixedInputs(std::move(artifact.fixedInputs)), outlineText(std::move(artifact.outline)),
      seeds(seed) {}

void LoadedModel::requireFixedValues(std::span<const Tensor> inputs) const {
  for (const auto &[index, contents] : fixedInputs) {
    const Port &port = code.plan().inputs[index];
    // The executable has a better message for these.
    if (index >= inputs.size() || inputs[index].type != port.type)
      continue;
    Tensor dense = moveTo({}, inputs[index]).rowMajor();
    std::span given(static_cast<const uint8_t *>(dense.data),
                    dense.elementCount() * byteWidth(dense.type));
    if (!std::ranges::equal(given, contents))
      fail("the values of input '{0}' decide sizes, and the model was compiled for others; compile "
           "it for these with --input {0}=FILE.npy",
           port.name);
  }
}

std::vector<Tensor> LoadedModel::run(std::span<const Tensor> inputs) const {
  requireFixedValues(inputs);
  CallSeed seed = seeds.next();
  auto result = code.run(inputs, nullptr, seed);
  if (auto *mismatch = std::get_if<Mismatch>(&result);
      mismatch && mismatch->kind == Mismatch::Kind::Strides)
    result = runWithPlannedStrides(code, inputs, seed);
  if (auto *mismatch = std::get_if<Mismatch>(&result))
    refuse(*mismatch, code.plan(), inputs);
  return std::get<std::vector<Tensor>>(std::move(result));
}

} // namespace fusec
