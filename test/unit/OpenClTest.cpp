// What PoCL cannot show by itself: devices that lack a feature. And sums too long for lit.
#include "compiler/backends/opencl/OpenClBackend.h"
#include "compiler/driver/Pipeline.h"
#include "compiler/driver/Program.h"
#include "runtime/support/Error.h"

#include <gtest/gtest.h>

#include <thread>

namespace fusec {
namespace {

std::unique_ptr<Model> modelOf(llvm::StringRef text) {
  return readModel(llvm::MemoryBuffer::getMemBufferCopy(text, "test.mlir"));
}

std::string errorOf(llvm::function_ref<std::string()> action) {
  try {
    return action();
  } catch (const Error &error) {
    return error.what();
  }
}

/// Where the one kernel of a model runs on a device without f64, or the error.
std::string placeWithoutF64(llvm::StringRef text) {
  return errorOf([&] {
    std::unique_ptr<Backend> backend = createOpenClBackend({}, {.name = "Small GPU"});
    mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
    context.loadDialect<FuseDialect, mlir::func::FuncDialect>();
    backend->loadDialects(context);
    std::unique_ptr<Model> model = modelOf(text);
    Graph graph = model->import(context, std::nullopt);
    auto function = *graph.module->getOps<mlir::func::FuncOp>().begin();
    runPipeline(function, *backend, {}, "test.mlir");
    return backend->describePlace(*function.getOps<KernelOp>().begin());
  });
}

std::string fmaOf(std::string_view type) {
  return fmt::format(R"(
    func.func @main(%x: tensor<9x{0}>) -> tensor<9x{0}> {{
      %y = math.fma %x, %x, %x : tensor<9x{0}>
      return %y : tensor<9x{0}>
    }})",
                     type);
}

TEST(OpenCl, ADeviceWithoutF64) {
  EXPECT_EQ(placeWithoutF64(fmaOf("f32")), "");
  EXPECT_EQ(placeWithoutF64(fmaOf("f16")),
            "on the CPU, since one of its formulas computes in f64, which the device lacks");
  std::string error = placeWithoutF64(fmaOf("f64"));
  EXPECT_TRUE(llvm::StringRef(error).contains(
      "computes in f64, which the OpenCL device 'Small GPU' lacks; cast the inputs to f32"))
      << error;
}

TEST(OpenCl, ADeviceThatWouldGiveOtherNumbersIsRefused) {
  std::vector<OpenClTraits> devices = {{"Old", "First", false, "subnormal f32 numbers"},
                                       {"New", "Second", true}};
  EXPECT_EQ(requireOpenClDevice(devices, 1).name, "New");
  EXPECT_EQ(errorOf([&] { return requireOpenClDevice(devices, 0).name; }),
            "the OpenCL device 'Old' lacks subnormal f32 numbers, which fusec needs; use "
            "--target=cpu, or choose another with --device, where 0 is 'Old' of 'First', 1 is "
            "'New' of 'Second'");
}

TEST(OpenCl, LongSumsDoNotDriftOnAnyThread) {
  Program program(modelOf(R"(
    func.func @f(%x: tensor<?x?xf32>) -> tensor<?xf32> {
      %s = fuse.reduce sum %x [1] : tensor<?x?xf32> -> tensor<?xf32>
      return %s : tensor<?xf32>
    })"),
                  "test.mlir", {.target = DeviceKind::OpenCl});
  auto check = [&](int64_t length) {
    std::vector<float> tenths(3 * length, 0.1F);
    Tensor sums = program.run({{{DType::F32, {3, length}, {length, 1}, tenths.data()}}})[0];
    for (float sum : std::span(static_cast<const float *>(sums.data), 3))
      EXPECT_NEAR(sum, length * double{0.1F}, length * 0.1 * 2e-6);
  };
  std::jthread other(check, 100'003);
  check(3'000'001);
}

} // namespace
} // namespace fusec
