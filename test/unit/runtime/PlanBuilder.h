// Hand-made plans, whose machine code only jumps to a function of the test.
#pragma once

#include "runtime/execution/Executable.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

namespace fusec::runtime_test {

inline Code jumpTo(KernelFunction function) {
  // int3, to prove that the entry point is used; movabs rax, function; jmp rax
  Code code{{0xcc, 0x48, 0xb8, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xe0}, 1};
  std::memcpy(&code.image[3], static_cast<const void *>(&function), sizeof(function));
  return code;
}

/// Builds plans over i64 vectors that are all as long as the first input, "n".
struct PlanBuilder {
  SizeId size(SizeOp::Kind kind, int64_t a, int64_t b = 0) {
    plan.sizes.push_back({kind, a, b});
    return plan.sizes.size() - 1;
  }
  SizeId constant(int64_t value) { return size(SizeOp::Kind::Constant, value); }

  BufferId buffer(Buffer buffer) {
    plan.buffers.push_back(std::move(buffer));
    return plan.buffers.size() - 1;
  }
  BufferId input(const std::string &name) { return port(plan.inputs, name, Buffer::Kind::Input); }
  BufferId output() { return port(plan.outputs, "result", Buffer::Kind::Output); }
  BufferId port(std::vector<Port> &ports, const std::string &name, Buffer::Kind kind) {
    ports.push_back({name, DType::I64, {n}, {"n"}, {one}, buffer({kind, bytes})});
    return ports.back().buffer;
  }
  BufferId temporary(BlockId block = mainBlock) {
    SizeId offset = plan.blocks[block].arenaBytes;
    plan.blocks[block].arenaBytes = size(SizeOp::Kind::Add, offset, bytes);
    return buffer({Buffer::Kind::Temporary, bytes, offset, "", {}, block});
  }

  Variant variant(KernelFunction function, SizeId guard) {
    plan.code.push_back(jumpTo(function));
    return {guard, {{static_cast<uint32_t>(plan.code.size() - 1), n}}, zero, zero};
  }
  /// One task per element, and costly enough to get every thread.
  Launch launch(KernelFunction function, std::vector<BufferId> buffers) {
    return {"kernel", std::move(buffers), {n}, {variant(function, zero)}, {}, costly, costly};
  }

  Plan plan;
  SizeId zero = constant(0);
  SizeId one = constant(1);
  SizeId costly = constant(int64_t(1) << 40);
  SizeId n = size(SizeOp::Kind::InputSize, 0, 0);
  SizeId bytes = size(SizeOp::Kind::Mul, n, constant(8));
};

inline int64_t *elements(void *buffer) { return static_cast<int64_t *>(buffer); }

inline int32_t addKernel(void *const *buffers, const int64_t *, int64_t begin, int64_t end,
                         void *) {
  for (int64_t i = begin; i < end; ++i)
    elements(buffers[2])[i] = elements(buffers[0])[i] + elements(buffers[1])[i];
  return 0;
}

/// Computes (x + y) + y, through a temporary.
inline PlanBuilder addTwice() {
  PlanBuilder b;
  BufferId x = b.input("x");
  BufferId y = b.input("y");
  BufferId sum = b.temporary();
  b.plan.main().steps = {b.launch(addKernel, {x, y, sum}),
                         b.launch(addKernel, {sum, y, b.output()})};
  return b;
}

using Values = std::vector<int64_t>;

inline Tensor tensorOf(const Values &values) {
  Tensor tensor = Tensor::allocate(DType::I64, {std::ssize(values)});
  std::ranges::copy(values, elements(tensor.data));
  return tensor;
}

inline Values valuesOf(const Tensor &tensor) {
  return {elements(tensor.data), elements(tensor.data) + tensor.elementCount()};
}

inline std::vector<Tensor> outputsOf(const Executable &executable,
                                     const std::vector<Values> &inputs,
                                     const LaunchObserver &observer = nullptr) {
  std::vector<Tensor> tensors(inputs.size());
  std::ranges::transform(inputs, tensors.begin(), tensorOf);
  return std::get<std::vector<Tensor>>(executable.run(tensors, observer));
}

inline Values call(const Executable &executable, const std::vector<Values> &inputs,
                   const LaunchObserver &observer = nullptr) {
  return valuesOf(outputsOf(executable, inputs, observer).front());
}

template <typename Action>
std::string errorOf(const Action &action) {
  try {
    action();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

} // namespace fusec::runtime_test

#define EXPECT_ERROR(action, text)                                                                 \
  EXPECT_PRED_FORMAT2(::testing::IsSubstring, text, ::fusec::runtime_test::errorOf([&] { action; }))
