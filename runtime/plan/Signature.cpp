#include "runtime/plan/Signature.h"

#include "runtime/plan/LateSizes.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string>
#include <utility>

namespace fusec {
namespace {

using Complaint = std::optional<std::string>;

/// Goes on past an overflow, since a wrong shape is the more useful thing to report.
bool evaluateSizes(const Plan &plan, std::span<const Tensor> inputs, std::vector<int64_t> &sizes) {
  sizes.resize(plan.sizes.size());
  bool fits = true;
  for (size_t id = 0; id < sizes.size(); ++id) {
    const SizeOp &op = plan.sizes[id];
    if (op.isBinary()) {
      int64_t a = sizes[op.a];
      int64_t b = sizes[op.b];
      if ((!fits && std::min(a, b) == overflowedSize) || !combineSizes(op.kind, a, b, sizes[id])) {
        sizes[id] = overflowedSize;
        fits = false;
      }
    } else if (op.kind == SizeOp::Kind::Constant) {
      sizes[id] = op.a;
    } else if (op.kind == SizeOp::Kind::Assigned) {
      sizes[id] = sizes[op.b];
    } else {
      const Tensor &input = inputs[op.a];
      sizes[id] = (op.kind == SizeOp::Kind::InputSize ? input.sizes : input.strides)[op.b];
    }
  }
  return fits;
}

/// Lists the first few items: a model may have thousands of inputs.
template <typename Items, typename Describe>
std::string listSome(const Items &items, Describe describeItem) {
  constexpr size_t limit = 8;
  std::vector<std::string> texts;
  for (size_t i = 0; i < std::min(items.size(), limit); ++i)
    texts.push_back(describeItem(items[i]));
  return fmt::format("{}{}", fmt::join(texts, ", "), items.size() > limit ? ", ..." : "");
}

/// "axis 1 of input 'ids'", for each axis that a size is computed from.
std::vector<std::string> originsOf(const Plan &plan, SizeId id) {
  std::vector<std::string> origins;
  std::vector<bool> used(id + 1);
  used[id] = true;
  for (size_t i = id + 1; i-- > 0;) {
    const SizeOp &op = plan.sizes[i];
    if (used[i] && op.kind == SizeOp::Kind::InputSize)
      origins.push_back(fmt::format("axis {} of input '{}'", op.b, plan.inputs[op.a].name));
    else if (used[i] && op.isBinary())
      used[op.a] = used[op.b] = true;
  }
  std::ranges::reverse(origins);
  return origins;
}

std::string wrongInput(const Port &port, const Tensor &input, std::string_view remedy) {
  return fmt::format("input '{}' must be {}[{}], but is {}; {}", port.name, toString(port.type),
                     fmt::join(port.sizeNames, ", "), describe(input), remedy);
}

Complaint checkCount(const Plan &plan, size_t given) {
  size_t wanted = plan.inputs.size();
  if (given == wanted)
    return std::nullopt;
  if (wanted == 0)
    return fmt::format("the model takes no inputs, but got {}; pass none", given);
  return fmt::format("the model takes {} input{}, but got {}; pass {}", wanted,
                     wanted == 1 ? "" : "s", given,
                     listSome(plan.inputs, [](const Port &port) { return "'" + port.name + "'"; }));
}

Complaint checkTypeAndRank(const Port &port, const Tensor &input) {
  if (input.type != port.type)
    return wrongInput(port, input, fmt::format("convert it to {}", toString(port.type)));
  if (input.sizes.size() != port.sizes.size())
    return wrongInput(port, input, fmt::format("reshape it to rank {}", port.sizes.size()));
  if (input.strides.size() != input.sizes.size())
    return wrongInput(port, input, "give it one stride per axis");
  if (std::ranges::any_of(input.sizes, [](int64_t size) { return size < 0; }))
    return wrongInput(port, input, "no size may be negative");
  return std::nullopt;
}

Complaint checkSizes(const Plan &plan, const Port &port, const Tensor &input,
                     std::span<const int64_t> sizes) {
  for (size_t axis = 0; axis < port.sizes.size(); ++axis) {
    int64_t wanted = sizes[port.sizes[axis]];
    if (input.sizes[axis] == wanted)
      continue;
    std::string remedy = fmt::format("give axis {} the size {}", axis, wanted);
    if (std::vector<std::string> origins = originsOf(plan, port.sizes[axis]); !origins.empty())
      remedy += fmt::format(", which '{}' has from {}", port.sizeNames[axis],
                            fmt::join(origins, " and "));
    return wrongInput(port, input, remedy);
  }
  return std::nullopt;
}

Complaint checkStrides(const Port &port, const Tensor &input, std::span<const int64_t> sizes) {
  if (input.elementCount() == 0)
    return std::nullopt;
  for (size_t axis = 0; axis < port.sizes.size(); ++axis)
    if (int64_t wanted = sizes[port.strides[axis]];
        input.sizes[axis] > 1 && input.strides[axis] != wanted)
      return fmt::format("input '{}' has the strides [{}], but the compiled code needs stride {} "
                         "on axis {}; pass a copy that is laid out so",
                         port.name, fmt::join(input.strides, ", "), wanted, axis);
  return std::nullopt;
}

} // namespace

std::optional<Mismatch> matchInputs(const Plan &plan, std::span<const Tensor> inputs,
                                    std::vector<int64_t> &sizes) {
  if (Complaint complaint = checkCount(plan, inputs.size()))
    return Mismatch{Mismatch::Kind::Signature, *complaint};
  for (size_t i = 0; i < inputs.size(); ++i)
    if (Complaint complaint = checkTypeAndRank(plan.inputs[i], inputs[i]))
      return Mismatch{Mismatch::Kind::Signature, *complaint};

  bool fits = evaluateSizes(plan, inputs, sizes);
  for (size_t i = 0; i < inputs.size(); ++i)
    if (Complaint complaint = checkSizes(plan, plan.inputs[i], inputs[i], sizes))
      return Mismatch{Mismatch::Kind::Signature, *complaint};
  // Otherwise each block checks its own sizes, on entry.
  auto overflows = [&](const Guard &guard) { return sizes[guard.margin] == overflowedSize; };
  if (!fits && (isStraight(plan) || std::ranges::any_of(plan.guards, overflows)))
    fail("the model's sizes overflow 64 bits for the inputs {}; use smaller inputs",
         listSome(inputs, describe));

  // A tied input with other strides is copied.
  std::vector<bool> isTied(inputs.size());
  for (const Tie &tie : plan.ties)
    isTied[tie.input] = true;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (Complaint complaint =
            isTied[i] ? std::nullopt : checkStrides(plan.inputs[i], inputs[i], sizes))
      return Mismatch{Mismatch::Kind::Strides, *complaint};
  for (const Guard &guard : plan.guards)
    if (sizes[guard.margin] < 0)
      return Mismatch{Mismatch::Kind::Guard, guard.message};
  return std::nullopt;
}

void requireInputsOn(const Plan &plan, std::span<const Tensor> inputs, DeviceId device) {
  for (size_t i = 0; i < std::min(inputs.size(), plan.inputs.size()); ++i) {
    DeviceId actual = inputs[i].device;
    if (inputs[i].isOnHost() || actual == device)
      continue;
    fail("input '{0}' is on {1}:{2}, but the program runs on {3}; move the input, or compile for "
         "the target '{1}' and the device {2}",
         plan.inputs[i].name, toString(actual.kind), actual.index,
         device.kind == DeviceKind::Cpu
             ? "the CPU"
             : fmt::format("{}:{}", toString(device.kind), device.index));
  }
}

void requireNoOverlap(const Plan &plan, std::span<const Tensor> inputs,
                      std::span<const int64_t> sizes, size_t updated) {
  auto begin = [&](size_t i) { return reinterpret_cast<uintptr_t>(inputs[i].data); };
  auto end = [&](size_t i) { return begin(i) + sizes[plan.buffers[plan.inputs[i].buffer].bytes]; };
  for (size_t other = 0; other < inputs.size(); ++other)
    if (other != updated &&
        std::max(begin(other), begin(updated)) < std::min(end(other), end(updated)))
      fail("input '{}' is updated in place, but shares memory with input '{}'; pass a copy of one",
           plan.inputs[updated].name, plan.inputs[other].name);
}

void requireWeightsFit(const Plan &plan, const Parameters &parameters,
                       std::span<const int64_t> sizes) {
  for (const Buffer &buffer : plan.buffers) {
    if (buffer.kind != Buffer::Kind::Parameter)
      continue;
    const Tensor &given = parameters.find(buffer.name)->second;
    if (std::cmp_not_equal(given.elementCount() * byteWidth(given.type), sizes[buffer.bytes]))
      fail("the weight '{}' must take {} bytes, but is {}; give the weights that the model was "
           "compiled with",
           buffer.name, sizes[buffer.bytes], describe(given));
  }
}

} // namespace fusec
