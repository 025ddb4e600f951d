#include "runtime/artifact/LoadedModel.h"

#include "runtime/device/cuda/Cuda.h"
#include "runtime/plan/Signature.h"
#include "runtime/support/CpuFeatures.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <numeric>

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

/// The same elements, dense, with the axes in the order of `strides`.
Tensor laidOutLike(const Tensor &tensor, std::span<const int64_t> strides) {
  std::vector<size_t> order(strides.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t axis) { return strides[axis]; });
  Tensor permuted = tensor;
  for (size_t i = 0; i < order.size(); ++i) {
    permuted.sizes[i] = tensor.sizes[order[i]];
    permuted.strides[i] = tensor.strides[order[i]];
  }
  Tensor result = permuted.rowMajor();
  std::vector<int64_t> dense = rowMajorStrides(permuted.sizes);
  result.sizes = tensor.sizes;
  for (size_t i = 0; i < order.size(); ++i)
    result.strides[order[i]] = dense[i];
  return result;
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

LoadedModel::LoadedModel(Artifact artifact, unsigned threads, int32_t device)
    : code(planForThisMachine(artifact, device), std::move(artifact.weights), threads, nullptr,
           [device] { return openCuda(device); }),
      fixedInputs(std::move(artifact.fixedInputs)), outlineText(std::move(artifact.outline)) {}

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

std::vector<Tensor> LoadedModel::withPlannedStrides(std::span<const Tensor> inputs) const {
  const Plan &plan = code.plan();
  std::vector<int64_t> sizes;
  matchInputs(plan, inputs, sizes);
  std::vector<Tensor> result(inputs.begin(), inputs.end());
  for (size_t i = 0; i < result.size(); ++i) {
    const Port &port = plan.inputs[i];
    std::vector<int64_t> planned;
    bool fits = true;
    for (size_t axis = 0; axis < port.strides.size(); ++axis) {
      int64_t stride = sizes[port.strides[axis]];
      fits &= inputs[i].sizes[axis] <= 1 || (inputs[i].strides[axis] == stride && stride >= 0);
      planned.push_back(stride < 0 ? -stride : stride);
    }
    // An update of a copy would be lost.
    bool isUpdated =
        std::ranges::find(plan.outputs, port.buffer, &Port::buffer) != plan.outputs.end();
    if (!fits && !isUpdated)
      result[i] = laidOutLike(inputs[i], planned);
  }
  return result;
}

std::vector<Tensor> LoadedModel::run(std::span<const Tensor> inputs) const {
  requireFixedValues(inputs);
  auto result = code.run(inputs);
  if (auto *mismatch = std::get_if<Mismatch>(&result);
      mismatch && mismatch->kind != Mismatch::Kind::Signature)
    result = code.run(withPlannedStrides(inputs));
  if (auto *mismatch = std::get_if<Mismatch>(&result))
    refuse(*mismatch, code.plan(), inputs);
  return std::get<std::vector<Tensor>>(std::move(result));
}

} // namespace fusec
