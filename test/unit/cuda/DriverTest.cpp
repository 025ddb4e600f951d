// The device runtime, against the stand-in driver.
#include "compiler/driver/Program.h"
#include "include/fusec/fusec.h"
#include "runtime/device/cuda/Cuda.h"
#include "runtime/memory/DLPack.h"
#include "runtime/support/Error.h"
#include "test/unit/cuda/StandIn.h"

#include <gtest/gtest.h>

#include <numeric>
#include <thread>

namespace fusec {
namespace {

constexpr llvm::StringRef kDouble = R"(
  !t = tensor<?xf32, #fuse.sizes<n>>
  func.func @f(%x: !t) -> !t {
    %y = arith.addf %x, %x : !t
    return %y : !t
  })";

constexpr llvm::StringRef kDoubleInPlace = R"(
  !t = tensor<?xf32, #fuse.sizes<n>>
  func.func @f(%x: !t) -> (!t {fuse.into = 0}) {
    %y = arith.addf %x, %x : !t
    return %y : !t
  })";

constexpr llvm::StringRef kLookUp = R"(
  func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> {
    %table = arith.constant dense<[10.0, 20.0, 30.0, 40.0]> : tensor<4xf32>
    %ids = arith.fptosi %x : tensor<3xf32> to tensor<3xi64>
    %y = fuse.gather %table[%ids] : tensor<4xf32>[tensor<3xi64>] -> tensor<3xf32>
    return %y : tensor<3xf32>
  })";

constexpr DeviceId kFirst{DeviceKind::Cuda, 0};
constexpr DeviceId kSecond{DeviceKind::Cuda, 1};
using Floats = std::vector<float>;

Program compile(llvm::StringRef text, const Options &options = {.target = DeviceKind::Cuda}) {
  return {readModel(llvm::MemoryBuffer::getMemBufferCopy(text, "test.mlir")), "test.mlir", options};
}

Tensor tensorOf(const Floats &values, DeviceId device = {}) {
  Tensor tensor = Tensor::allocate(DType::F32, {std::ssize(values)});
  std::ranges::copy(values, static_cast<float *>(tensor.data));
  return moveTo(device, tensor);
}

Floats valuesOf(const Tensor &tensor) {
  Tensor host = moveTo({}, tensor);
  const auto *first = static_cast<const float *>(host.data);
  return {first, first + host.elementCount()};
}

Tensor call(const Program &program, const Tensor &input) { return program.run({{input}}).front(); }

std::string errorOf(llvm::function_ref<void()> body) {
  try {
    body();
  } catch (const Error &error) {
    return error.what();
  }
  return "no error";
}

std::string errorOfCall(const Program &program) {
  return errorOf([&] { call(program, tensorOf({1, 2, 3})); });
}

#define EXPECT_SAYS(text, part) EXPECT_PRED_FORMAT2(testing::IsSubstring, part, text)

class CudaDriver : public testing::Test {
protected:
  void SetUp() override { loadStandInDriver(); }
  void TearDown() override {
    for (const char *resource : {"allocations", "modules", "contexts", "pushed", "pending"})
      EXPECT_EQ(driverCount(resource), 0) << resource;
  }
};

TEST_F(CudaDriver, HostInputsGiveHostResults) {
  Program program = compile(kDouble);
  EXPECT_EQ(program.general().backend().name(), "sm_90");
  EXPECT_EQ(driverCount("contexts"), 0);
  Tensor result = call(program, tensorOf({1, 2, 3}));
  EXPECT_TRUE(result.isOnHost());
  EXPECT_EQ(valuesOf(result), (Floats{2, 4, 6}));
  EXPECT_EQ(valuesOf(call(program, tensorOf({}))), Floats());
}

TEST_F(CudaDriver, DeviceInputsAreReadInPlace) {
  Tensor input = tensorOf({1, 2, 3, 4}, kFirst);
  int64_t uploads = driverCount("cuMemcpyHtoDAsync_v2");
  // The result outlives its program.
  Tensor result = call(compile(kDouble), input);
  EXPECT_EQ(driverCount("cuMemcpyHtoDAsync_v2"), uploads);
  EXPECT_EQ(result.device, kFirst);
  EXPECT_EQ(valuesOf(result), (Floats{2, 4, 6, 8}));
}

TEST_F(CudaDriver, AnUnalignedInputIsReadAndUpdated) {
  for (DeviceId device : {DeviceId(), kFirst}) {
    Tensor whole = tensorOf({1, 2, 3, 4, 5, 6}, device);
    Tensor middle{DType::F32, {4}, {1}, static_cast<float *>(whole.data) + 1, nullptr, device};
    EXPECT_EQ(valuesOf(call(compile(kDouble), middle)), (Floats{4, 6, 8, 10}));
    EXPECT_EQ(call(compile(kDoubleInPlace), middle).data, middle.data);
    EXPECT_EQ(valuesOf(whole), (Floats{1, 4, 6, 8, 10, 6}));
  }
}

TEST_F(CudaDriver, ProgramsOnTwoDevicesCoexist) {
  Program second = compile(kDouble, {.target = DeviceKind::Cuda, .device = 1});
  Program first = compile(kDouble);
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(call(second, tensorOf({1}, kSecond)).device, kSecond);
    EXPECT_EQ(valuesOf(call(first, tensorOf({2}, kFirst))), Floats{4});
  }
  EXPECT_EQ(driverCount("contexts"), 2);
  EXPECT_SAYS(errorOf([&] { call(first, tensorOf({1}, kSecond)); }),
              "is on cuda:1, but the program runs on cuda:0");
  EXPECT_SAYS(errorOf([&] { call(compile(kDouble, {}), tensorOf({1}, kFirst)); }),
              "is on cuda:0, but the program runs on the CPU");
}

TEST_F(CudaDriver, TheCallersStreamIsUsedAndNotWaitedFor) {
  std::array<fusec_option, 2> options{{{"target", "cuda"}}};
  fusec_program *program = nullptr;
  ASSERT_EQ(fusec_compile_memory(kDouble.data(), kDouble.size(), "m", options.data(), &program),
            FUSEC_OK);
  int stream = 0;
  ManagedTensor value = toDLPack(tensorOf({1, 2}, kFirst));
  for (int round = 0; round < 5; ++round) {
    DLManagedTensor *result = nullptr;
    ASSERT_EQ(fusec_run_on_stream(program, &stream, &value->dl_tensor, 1, &result, 1), FUSEC_OK);
    value.reset(result);
  }
  EXPECT_EQ(value->dl_tensor.device.device_type, kDLCUDA);
  EXPECT_EQ(driverCount("stream"), reinterpret_cast<intptr_t>(&stream));
  EXPECT_EQ(driverCount("pending"), 1);
  // Unloading a kernel must wait for it.
  fusec_destroy(program);
  Tensor view;
  borrowDLPack(value->dl_tensor, view);
  EXPECT_EQ(valuesOf(view), (Floats{32, 64}));
}

TEST_F(CudaDriver, MemoryIsReusedOnItsOwnStreamOnly) {
  Program program = compile(kDouble);
  Tensor input = tensorOf({1, 2}, kFirst);
  auto addressOn = [&](void *stream) {
    CallerStream onStream(stream);
    return call(program, input).data;
  };
  std::array<int, 2> streams{};
  void *address = addressOn(&streams[0]);
  int64_t allocations = driverCount("cuMemAlloc_v2");
  EXPECT_EQ(addressOn(&streams[0]), address);
  EXPECT_EQ(driverCount("cuMemAlloc_v2"), allocations);
  EXPECT_NE(addressOn(&streams[1]), address);
}

TEST_F(CudaDriver, ThreadsShareAProgram) {
  Program program = compile(kLookUp);
  std::vector<std::jthread> threads;
  threads.reserve(4);
  for (int id = 0; id < 4; ++id)
    threads.emplace_back([&program, index = static_cast<float>(id)] {
      for (int round = 0; round < 20; ++round)
        EXPECT_EQ(valuesOf(call(program, tensorOf({index, 0, 3}))),
                  (Floats{10 * index + 10, 10, 40}));
    });
}

TEST_F(CudaDriver, AnIndexOutOfRangeFailsItsOwnCall) {
  Program program = compile(kLookUp);
  EXPECT_SAYS(errorOf([&] { call(program, tensorOf({0, 1e9, 2})); }),
              "index 1000000000 is out of range for an axis of size 4");
  EXPECT_EQ(valuesOf(call(program, tensorOf({3, 1, 0}))), (Floats{40, 20, 10}));
}

TEST_F(CudaDriver, MoreOperandsThanALaunchHoldsGoThroughMemory) {
  constexpr int kCount = 600;
  std::vector<std::string> names;
  std::vector<Tensor> inputs;
  for (int i = 0; i < kCount; ++i) {
    names.push_back(fmt::format("%x{}", i));
    inputs.push_back(tensorOf({static_cast<float>(i)}));
  }
  std::string text =
      fmt::format("!t = tensor<1xf32>\n!all = tensor<{}xf32>\nfunc.func @f({}: !t) -> !all {{\n"
                  "%y = fuse.concat 0 {} : {} -> !all\nreturn %y : !all }}",
                  kCount, fmt::join(names, ": !t, "), fmt::join(names, ", "),
                  fmt::join(std::vector<std::string>(kCount, "!t"), ", "));
  Floats expected(kCount);
  std::iota(expected.begin(), expected.end(), 0);
  for (DeviceKind target : {DeviceKind::Cuda, DeviceKind::CudaSim})
    EXPECT_EQ(valuesOf(compile(text, {.target = target}).run(inputs).front()), expected);
}

TEST_F(CudaDriver, OutOfMemoryEmptiesThePoolAndThenSaysSo) {
  DriverSetting memory("MEMORY", 100'000);
  Program program = compile(kDouble);
  for (size_t count : {5000, 9000, 11000})
    EXPECT_EQ(valuesOf(call(program, tensorOf(Floats(count, 1)))), Floats(count, 2));
  EXPECT_SAYS(
      errorOf([&] { call(program, tensorOf(Floats(20000))); }),
      "out of memory on CUDA device 0: 81920 bytes are needed, and 18080 of 100000 are free; "
      "use smaller inputs");
  EXPECT_EQ(valuesOf(call(program, tensorOf({1}))), Floats{2});
}

TEST_F(CudaDriver, AnUnfitDeviceIsNamedWithTheRemedy) {
  EXPECT_SAYS(errorOfCall(compile(kDouble, {.target = DeviceKind::Cuda, .device = 2})),
              "there is no CUDA device 2, since the driver shows 2; choose a device below that");
  EXPECT_SAYS(errorOfCall(compile(kDouble, {.target = DeviceKind::Cuda, .arch = "sm_100"})),
              "the code is for sm_100, but CUDA device 0 is sm_90; compile for that");
  {
    DriverSetting capability("CAPABILITY", 61);
    EXPECT_SAYS(errorOfCall(compile(kDouble)), "fusec needs sm_70 or later");
  }
  DriverSetting capability("CAPABILITY", 121);
  EXPECT_SAYS(errorOfCall(compile(kDouble)),
              "PTX 8.7, which needs a driver for CUDA 12.8, and this one supports 12.4; update");
  EXPECT_EQ(errorOfCall(compile(kDouble, {.target = DeviceKind::Cuda, .arch = "sm_70"})),
            "no error");
}

TEST_F(CudaDriver, ACaptureIsRefused) {
  DriverSetting capturing("CAPTURING", 1);
  EXPECT_SAYS(errorOfCall(compile(kDouble)), "cannot be captured in a CUDA graph");
}

TEST_F(CudaDriver, EachFailedCallIsReportedAndTheNextCallWorks) {
  for (const char *function :
       {"cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetAttribute", "cuDevicePrimaryCtxRetain",
        "cuCtxPushCurrent_v2", "cuStreamIsCapturing", "cuModuleLoadDataEx", "cuModuleGetFunction",
        "cuFuncSetAttribute", "cuMemAlloc_v2", "cuMemcpyHtoDAsync_v2", "cuMemsetD8Async",
        "cuLaunchKernel", "cuMemcpyDtoHAsync_v2"}) {
    Program program = compile(kLookUp);
    {
      DriverSetting failure(function, 999);
      EXPECT_SAYS(errorOfCall(program), "(CUDA error 999); check the device") << function;
    }
    EXPECT_EQ(valuesOf(call(program, tensorOf({1, 2, 3}))), (Floats{20, 30, 40})) << function;
  }
}

} // namespace
} // namespace fusec
