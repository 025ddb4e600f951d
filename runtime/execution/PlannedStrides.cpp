#include "runtime/execution/PlannedStrides.h"

#include "runtime/device/cuda/Cuda.h"

#include <algorithm>
#include <numeric>

namespace fusec {
namespace {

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

} // namespace

std::variant<std::vector<Tensor>, Mismatch>
runWithPlannedStrides(const Executable &executable, std::span<const Tensor> inputs, CallSeed seed) {
  const Plan &plan = executable.plan();
  std::vector<int64_t> sizes;
  matchInputs(plan, inputs, sizes);
  std::vector<Tensor> copies(inputs.begin(), inputs.end());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port &port = plan.inputs[i];
    const Tensor &input = inputs[i];
    std::vector<int64_t> planned;
    bool fits = true;
    for (size_t axis = 0; axis < port.strides.size(); ++axis) {
      int64_t stride = sizes[port.strides[axis]];
      fits &= input.sizes[axis] <= 1 || (input.strides[axis] == stride && stride >= 0);
      planned.push_back(stride < 0 ? -stride : stride);
    }
    // An update of a copy would be lost, and the executable copies a tied input itself.
    bool isOutput =
        std::ranges::find(plan.outputs, port.buffer, &Port::buffer) != plan.outputs.end();
    if (!fits && !isOutput)
      copies[i] = moveTo(input.device, laidOutLike(moveTo({}, input), planned));
  }
  return executable.run(copies, nullptr, seed);
}

} // namespace fusec
