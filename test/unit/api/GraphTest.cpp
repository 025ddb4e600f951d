// The graph builder, and a host's allocator and threads.
#include "include/fusec/graph.h"

#include "runtime/memory/DLPack.h"

#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <map>
#include <thread>

namespace fusec {
namespace {

constexpr DLDataType kF32 = {kDLFloat, 32, 1};
using Floats = std::vector<float>;

testing::AssertionResult failsWith(fusec_status status, fusec_status expected,
                                   std::string_view cause) {
  if (status == expected && std::string_view(fusec_last_error()).find(cause) != std::string::npos)
    return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << fusec_last_error();
}

/// A graph with the input "x", f32[n, 2].
class CApiGraph : public testing::Test {
protected:
  void SetUp() override {
    ASSERT_EQ(fusec_graph_create("g", 20, &graph), FUSEC_OK);
    std::array<int64_t, 2> shape = {-1, 2};
    std::array<const char *, 2> names = {"n"};
    ASSERT_EQ(fusec_graph_add_input(graph, "x", kF32, 2, shape.data(), names.data()), FUSEC_OK);
  }
  void TearDown() override {
    fusec_destroy(program);
    fusec_graph_destroy(graph);
  }

  fusec_status add(const char *op, const std::vector<const char *> &inputs,
                   const std::vector<const char *> &outputs,
                   std::vector<fusec_option> attributes = {}) {
    attributes.emplace_back();
    return fusec_graph_add_node(graph, op, inputs.data(), inputs.size(), outputs.data(),
                                outputs.size(), attributes.data());
  }

  fusec_status compile(const char *output) {
    std::array<fusec_option, 2> options = {{{"threads", "3"}}};
    fusec_status status = fusec_graph_add_output(graph, output);
    return status == FUSEC_OK ? fusec_compile_graph(graph, options.data(), &program) : status;
  }

  fusec_status run(Floats x, ManagedTensor &result) const {
    std::array<int64_t, 2> shape = {std::ssize(x) / 2, 2};
    DLTensor input = {x.data(), {kDLCPU, 0}, 2, kF32, shape.data(), nullptr, 0};
    DLManagedTensor *output = nullptr;
    fusec_status status = fusec_run(program, &input, 1, &output, 1);
    result.reset(output);
    return status;
  }

  Floats valuesFor(Floats x) const {
    ManagedTensor result;
    EXPECT_EQ(run(std::move(x), result), FUSEC_OK) << fusec_last_error();
    if (!result)
      return {};
    Tensor view;
    borrowDLPack(result->dl_tensor, view);
    EXPECT_TRUE(view.isRowMajor());
    return {static_cast<float *>(view.data), static_cast<float *>(view.data) + view.elementCount()};
  }

  fusec_graph *graph = nullptr;
  fusec_program *program = nullptr;
};

TEST_F(CApiGraph, CopiesConstantsAndOutlivesItsGraph) {
  Floats weights = {1, 2, 3, 4};
  std::array<int64_t, 2> shape = {2, 2};
  std::array<int64_t, 2> transposed = {1, 2};
  DLTensor constant = {weights.data(), {kDLCPU, 0}, 2, kF32, shape.data(), transposed.data(), 0};
  ASSERT_EQ(fusec_graph_add_constant(graph, "w", &constant), FUSEC_OK);
  weights.assign(4, 0);
  ASSERT_EQ(add("MatMul", {"x", "w"}, {"y"}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK) << fusec_last_error();
  fusec_graph_destroy(std::exchange(graph, nullptr));
  EXPECT_STREQ(fusec_output(program, 0)->name, "y");
  EXPECT_STREQ(fusec_output(program, 0)->size_names[0], "n");
  EXPECT_EQ(valuesFor({1, 0}), (Floats{1, 3}));
  EXPECT_EQ(valuesFor({0, 1, 1, 1}), (Floats{2, 4, 3, 7}));
}

TEST_F(CApiGraph, ReadsEachKindOfAttributeAndOptionalValues) {
  ASSERT_EQ(add("LeakyRelu", {"x"}, {"a"}, {{"alpha", "5e-1"}}), FUSEC_OK);
  ASSERT_EQ(add("Split", {"a"}, {"l", "r"}, {{"axis", "-1"}, {"num_outputs", "2"}}), FUSEC_OK);
  ASSERT_EQ(add("Transpose", {"r"}, {"t"}, {{"perm", "[1, 0]"}}), FUSEC_OK);
  ASSERT_EQ(add("Einsum", {"l", "t"}, {"e"}, {{"equation", "ij,jk->ik"}}), FUSEC_OK);
  ASSERT_EQ(add("Constant", {}, {"most"}, {{"value_floats", "[10.5]"}}), FUSEC_OK);
  ASSERT_EQ(add("Clip", {"e", nullptr, "most"}, {"y"}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK) << fusec_last_error();
  EXPECT_EQ(valuesFor({-2, 3, 4, -8}), (Floats{-3, 4, 10.5, -16}));
}

TEST_F(CApiGraph, SaysWhichOpsItTakes) {
  EXPECT_TRUE(fusec_supports_op("Softmax"));
  for (const char *op : std::array<const char *, 4>{"softmax", "Tokenizer", "Loop", nullptr})
    EXPECT_FALSE(fusec_supports_op(op));
}

TEST_F(CApiGraph, ARefusalLeavesItAsItWas) {
  EXPECT_TRUE(
      failsWith(add("Tokenizer", {"x"}, {"y"}), FUSEC_BAD_MODEL, "g: error: the op 'Tokenizer'"));
  EXPECT_TRUE(failsWith(add("Neg", {"z"}, {"y"}), FUSEC_BAD_MODEL, "no value 'z'"));
  EXPECT_TRUE(failsWith(add("Neg", {"x"}, {"x"}), FUSEC_BAD_MODEL, "'x' already"));
  EXPECT_TRUE(failsWith(add("Split", {"x"}, {"y", "y"}), FUSEC_BAD_MODEL, "'y' twice"));
  EXPECT_TRUE(failsWith(add("Transpose", {"x"}, {"y"}, {{"perm", "[1, a]"}}), FUSEC_BAD_ARGUMENT,
                        "list of numbers"));
  EXPECT_TRUE(failsWith(add(nullptr, {}, {}), FUSEC_BAD_ARGUMENT, "'op'"));
  EXPECT_TRUE(failsWith(fusec_graph_add_input(graph, "y", {kDLFloat, 8, 1}, 0, nullptr, nullptr),
                        FUSEC_BAD_MODEL, "element type"));
  DLTensor hollow = {nullptr, {kDLCPU, 0}, 0, kF32};
  EXPECT_TRUE(failsWith(fusec_graph_add_constant(graph, "y", &hollow), FUSEC_BAD_MODEL, "no data"));
  EXPECT_TRUE(
      failsWith(fusec_compile_graph(graph, nullptr, &program), FUSEC_BAD_MODEL, "no outputs"));
  EXPECT_TRUE(failsWith(compile("y"), FUSEC_BAD_MODEL, "no value 'y'"));
  EXPECT_TRUE(failsWith(fusec_graph_add_output(nullptr, "x"), FUSEC_BAD_ARGUMENT, "'graph'"));
  EXPECT_TRUE(failsWith(fusec_graph_create("g", 1000, &graph), FUSEC_BAD_ARGUMENT, "'opset'"));

  ASSERT_EQ(add("Neg", {"x"}, {"y"}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK) << fusec_last_error();
  EXPECT_EQ(valuesFor({1, 2}), (Floats{-1, -2}));
}

TEST_F(CApiGraph, CompilingNamesTheNodeAtFault) {
  ASSERT_EQ(add("Softmax", {"x"}, {"y"}, {{"axis", "2"}}), FUSEC_OK);
  EXPECT_TRUE(failsWith(compile("y"), FUSEC_BAD_MODEL, "Softmax_y"));
}

TEST_F(CApiGraph, RefusesAxesThatAreInputs) {
  int64_t length = 1;
  ASSERT_EQ(fusec_graph_add_input(graph, "s", {kDLInt, 64, 1}, 1, &length, nullptr), FUSEC_OK);
  ASSERT_EQ(add("ReduceSum", {"x", "s"}, {"y"}), FUSEC_OK);
  EXPECT_TRUE(failsWith(compile("y"), FUSEC_BAD_MODEL, "input 's'; make it a constant"));
}

TEST_F(CApiGraph, TakesSizesFromData) {
  ASSERT_EQ(add("NonZero", {"x"}, {"at"}), FUSEC_OK);
  ASSERT_EQ(add("Cast", {"at"}, {"y"}, {{"to", "1"}}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK) << fusec_last_error();
  EXPECT_EQ(valuesFor({0, 3, 4, 0}), (Floats{0, 1, 1, 0}));
  EXPECT_EQ(valuesFor({0, 0, 0, 5}), (Floats{1, 1}));
}

/// Gives odd addresses.
struct Heap {
  std::map<void *, size_t> live;
  bool isFull = false;

  static void *allocate(void *context, size_t bytes) {
    auto &heap = *static_cast<Heap *>(context);
    if (heap.isFull)
      return nullptr;
    char *block = new char[bytes + 1];
    return heap.live.emplace(block + 1, bytes).first->first;
  }
  static void deallocate(void *context, void *memory, size_t bytes) {
    EXPECT_EQ(static_cast<Heap *>(context)->live.extract(memory).mapped(), bytes);
    delete[] (static_cast<char *>(memory) - 1);
  }
};

TEST_F(CApiGraph, UsesAHostsAllocator) {
  ASSERT_EQ(add("Neg", {"x"}, {"y"}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK);
  Heap heap{.isFull = true};
  EXPECT_TRUE(failsWith(fusec_set_allocator(program, Heap::allocate, nullptr, &heap),
                        FUSEC_BAD_ARGUMENT, "both"));
  ASSERT_EQ(fusec_set_allocator(program, Heap::allocate, Heap::deallocate, &heap), FUSEC_OK);
  ManagedTensor result;
  EXPECT_TRUE(failsWith(run({1, 2}, result), FUSEC_OUT_OF_MEMORY, "out of memory"));

  heap.isFull = false;
  ASSERT_EQ(run({1, 2}, result), FUSEC_OK) << fusec_last_error();
  fusec_destroy(std::exchange(program, nullptr));
  ASSERT_EQ(heap.live.size(), 1U);
  auto *values = static_cast<float *>(result->dl_tensor.data);
  EXPECT_EQ(reinterpret_cast<uintptr_t>(values) % 64, 0U);
  EXPECT_EQ(values[1], -2);
  result.reset();
  EXPECT_TRUE(heap.live.empty());
}

TEST_F(CApiGraph, UsesAHostsThreads) {
  ASSERT_EQ(add("Neg", {"x"}, {"y"}), FUSEC_OK);
  ASSERT_EQ(compile("y"), FUSEC_OK);
  fusec_parallel_for onNewThreads = [](void *context, unsigned count,
                                       void (*work)(void *, unsigned), void *job) {
    *static_cast<unsigned *>(context) = count;
    std::vector<std::jthread> threads;
    threads.reserve(count);
    while (count-- > 0)
      threads.emplace_back(work, job, count);
  };
  unsigned lastCount = 0;
  ASSERT_EQ(fusec_set_parallel_for(program, onNewThreads, &lastCount), FUSEC_OK);
  EXPECT_EQ(valuesFor(Floats(1 << 20, 3)), Floats(1 << 20, -3));
  EXPECT_EQ(std::exchange(lastCount, 0), 3U);

  ASSERT_EQ(fusec_set_parallel_for(program, nullptr, nullptr), FUSEC_OK);
  EXPECT_EQ(valuesFor(Floats(1 << 20, 3)), Floats(1 << 20, -3));
  EXPECT_EQ(lastCount, 0U);
}

} // namespace
} // namespace fusec
