#include "runtime/plan/PlanValidation.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <string_view>
#include <utility>

namespace fusec {
namespace {

void require(bool holds, std::string_view otherwise) {
  if (!holds)
    fail("the plan is malformed: {}", otherwise);
}

void requireIndex(int64_t index, size_t count, std::string_view what) {
  if (index < 0 || std::cmp_greater_equal(index, count))
    fail("the plan is malformed: it uses {} {}, of {}", what, index, count);
}

class Validator {
public:
  explicit Validator(const Plan &plan) : plan(plan), hasPort(plan.buffers.size()) {}

  void run() {
    for (size_t id = 0; id < plan.sizes.size(); ++id)
      checkSizeOp(plan.sizes[id], id);
    for (const Port &port : plan.inputs)
      checkPort(port, Buffer::Kind::Input);
    for (const Port &port : plan.outputs) {
      // The input's own port has been counted.
      bool updates = updatedInput(plan, port).has_value();
      if (updates)
        hasPort[port.buffer] = false;
      checkPort(port, updates ? Buffer::Kind::Input : Buffer::Kind::Output);
    }
    for (const Guard &guard : plan.guards)
      checkSize(guard.margin);
    for (size_t id = 0; id < plan.buffers.size(); ++id) {
      const Buffer &buffer = plan.buffers[id];
      checkSizes({buffer.bytes, buffer.offset});
      require(hasPort[id] == belongsToCaller(buffer), "an input or output buffer has no port");
    }
    checkSize(plan.arenaBytes);
    for (const Step &step : plan.init)
      std::visit([this](const auto &action) { checkStep(action, true); }, step);
    for (const Step &step : plan.steps)
      std::visit([this](const auto &action) { checkStep(action, false); }, step);
    for (const Chain &chain : plan.chains)
      checkChain(chain);
    for (const Code &code : plan.code)
      require(code.image.empty() || code.entry < code.image.size(),
              "an entry point is outside its code");
  }

private:
  static bool belongsToCaller(const Buffer &buffer) {
    return buffer.kind == Buffer::Kind::Input || buffer.kind == Buffer::Kind::Output;
  }

  void checkSize(SizeId id) const { requireIndex(id, plan.sizes.size(), "size"); }

  void checkSizes(const std::vector<SizeId> &ids) const {
    for (SizeId id : ids)
      checkSize(id);
  }

  const Buffer &checkBuffer(BufferId id, bool inInit) const {
    requireIndex(id, plan.buffers.size(), "buffer");
    require(!inInit || plan.buffers[id].kind != Buffer::Kind::Output,
            "an init step uses an output");
    return plan.buffers[id];
  }

  void checkSizeOp(const SizeOp &op, size_t id) const {
    if (op.kind == SizeOp::Kind::InputSize || op.kind == SizeOp::Kind::InputStride) {
      requireIndex(op.a, plan.inputs.size(), "input");
      requireIndex(op.b, plan.inputs[op.a].sizes.size(), "axis");
    } else if (op.kind != SizeOp::Kind::Constant) {
      requireIndex(op.a, id, "size");
      requireIndex(op.b, id, "size");
    }
  }

  void checkPort(const Port &port, Buffer::Kind kind) {
    require(port.strides.size() == port.sizes.size() && port.sizeNames.size() == port.sizes.size(),
            "a port needs a size, a name and a stride for each axis");
    checkSizes(port.sizes);
    checkSizes(port.strides);
    require(checkBuffer(port.buffer, false).kind == kind && !hasPort[port.buffer],
            "a port needs an input or output buffer of its own");
    hasPort[port.buffer] = true;
  }

  void checkStep(const Launch &launch, bool inInit) const {
    for (BufferId id : launch.buffers)
      checkBuffer(id, inInit);
    checkSizes(launch.sizes);
    checkSizes({launch.bytesMoved, launch.operations});
    require(!launch.buffers.empty(), "a launch has no buffer");
    require(!launch.variants.empty(), "a launch has no variant");
    require(launch.operandCount <= launch.types.size() &&
                launch.types.size() <= launch.buffers.size(),
            "a launch describes buffers that it lacks");
    for (const BufferShape &type : launch.types)
      checkSizes(type.sizes);
    for (const Variant &variant : launch.variants) {
      checkSizes({variant.guard, variant.scratchBytes, variant.partialBytes});
      require(!variant.phases.empty(), "a variant has no phase");
      for (const Phase &phase : variant.phases) {
        checkSize(phase.tasks);
        requireIndex(phase.code, plan.code.size(), "code");
      }
    }
    for (const Fault &fault : launch.faults)
      checkSize(fault.limit);
  }

  void checkChain(const Chain &chain) const {
    checkSizes({chain.batches, chain.rows, chain.blockRows});
    checkSizes(chain.rowBytes);
    require(!chain.rowBytes.empty(), "a chain has one launch");
    requireIndex(chain.first + std::ssize(chain.rowBytes), plan.steps.size(), "step");
    for (size_t step = chain.first; step < chain.first + chain.rowBytes.size(); ++step) {
      const auto *from = std::get_if<Launch>(&plan.steps[step]);
      const auto *to = std::get_if<Launch>(&plan.steps[step + 1]);
      require(from && to && !from->joinsPrevious && !to->joinsPrevious &&
                  plan.buffers[from->buffers.back()].kind == Buffer::Kind::Link &&
                  std::ranges::count(to->buffers, from->buffers.back()) == 1,
              "the launches of a chain are not linked");
    }
  }

  void checkStep(const Copy &copy, bool inInit) const {
    checkBuffer(copy.from, inInit);
    Buffer::Kind to = checkBuffer(copy.to, inInit).kind;
    bool isOutput = std::ranges::count(plan.outputs, copy.to, &Port::buffer) != 0;
    require(isOutput || to == Buffer::Kind::Temporary || (to == Buffer::Kind::Prepared && inInit),
            "a copy writes to a read-only buffer");
  }

  const Plan &plan;
  std::vector<bool> hasPort;
};

} // namespace

void validate(const Plan &plan) { Validator(plan).run(); }

} // namespace fusec
