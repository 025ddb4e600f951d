#include "compiler/driver/Program.h"
#include "compiler/frontends/Model.h"
#include "runtime/support/Error.h"

#include "mlir/IR/Verifier.h"

#include <gtest/gtest.h>
#include <protozero/pbf_writer.hpp>

#include <numeric>

namespace fusec {
namespace {

/// A protobuf message. The field numbers are those of onnx.proto.
struct Message {
  std::string bytes;

  Message &add(uint32_t field, const std::string &text) {
    protozero::pbf_writer(bytes).add_bytes(field, text);
    return *this;
  }
  Message &add(uint32_t field, const Message &message) { return add(field, message.bytes); }
  Message &add(uint32_t field, int64_t number) {
    protozero::pbf_writer(bytes).add_int64(field, number);
    return *this;
  }
};

constexpr int64_t kFloat = 1;
constexpr int64_t kInt64 = 7;
constexpr int64_t kTableRows = 80;

Message node(const std::string &op, const std::vector<std::string> &inputs,
             const std::string &output) {
  Message message;
  for (const std::string &input : inputs)
    message.add(1, input);
  return message.add(2, output).add(4, op);
}

template <typename T>
Message initializer(const std::string &name, int64_t type, const std::vector<T> &elements) {
  std::string raw(reinterpret_cast<const char *>(elements.data()), elements.size() * sizeof(T));
  return Message().add(1, std::ssize(elements)).add(2, type).add(8, name).add(9, raw);
}

/// `y = softmax(x + table[:seq])` for an `x` of `[batch, seq]`. The table's bytes come `shift`
/// later.
std::string positionModel(size_t shift = 0) {
  std::vector<float> table(kTableRows);
  std::iota(table.begin(), table.end(), 0.0F);
  Message shape = Message().add(1, Message().add(2, "batch")).add(1, Message().add(2, "seq"));
  Message type = Message().add(1, Message().add(1, kFloat).add(2, shape));
  Message graph;
  graph.add(2, std::string(shift, ' '))
      .add(5, initializer("table", kFloat, table))
      .add(5, initializer<int64_t>("zero", kInt64, {0}))
      .add(1, node("Shape", {"x"}, "seq").add(5, Message().add(1, "start").add(3, 1)))
      .add(1, node("Slice", {"table", "zero", "seq"}, "positions"))
      .add(1, node("Add", {"x", "positions"}, "sum"))
      .add(1, node("Softmax", {"sum"}, "y"))
      .add(11, Message().add(1, "x").add(2, type))
      .add(12, Message().add(1, "y"));
  return Message().add(1, 9).add(7, graph).add(8, Message().add(2, 20)).bytes;
}

std::shared_ptr<const llvm::MemoryBuffer> fileOf(const std::string &bytes) {
  return llvm::MemoryBuffer::getMemBufferCopy(bytes, "model.onnx");
}

TEST(Onnx, WeightsAreUsedInPlaceAtAnyAddress) {
  for (size_t shift = 0; shift < sizeof(float); ++shift) {
    auto file = fileOf(positionModel(shift));
    llvm::StringRef bytes = file->getBuffer();
    Program program(readOnnxModel(std::move(file)), "model.onnx", {});
    const auto *table = static_cast<const char *>(program.general().parameters().at("table").data);
    EXPECT_TRUE(std::less_equal()(bytes.begin(), table) && std::less()(table, bytes.end()));

    // The input cancels the table, so the softmax is even.
    std::array<float, kTableRows> x{};
    std::iota(x.rbegin(), x.rend(), 0.0F);
    std::array inputs{Tensor{DType::F32, {1, kTableRows}, {kTableRows, 1}, x.data()}};
    Tensor y = program.run(inputs).front();
    for (float share : std::span(static_cast<const float *>(y.data), kTableRows))
      EXPECT_FLOAT_EQ(share, 1.0F / kTableRows);
  }
}

TEST(Onnx, EveryCutFileIsRefused) {
  std::string bytes = positionModel();
  for (size_t length = 0; length < bytes.size(); ++length)
    EXPECT_THROW(readOnnxModel(fileOf(bytes.substr(0, length))), Error) << length;
}

TEST(Onnx, AFlippedBitGivesAnErrorOrAValidGraph) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  const std::string original = positionModel();
  for (size_t bit = 0; bit < 8 * original.size(); ++bit) {
    std::string bytes = original;
    bytes[bit / 8] = static_cast<char>(bytes[bit / 8] ^ (1 << bit % 8));
    try {
      Graph graph = readOnnxModel(fileOf(bytes))->import(context, std::nullopt);
      EXPECT_TRUE(mlir::succeeded(mlir::verify(*graph.module))) << bit;
    } catch (const Error &error) {
      EXPECT_TRUE(std::string_view(error.what()).starts_with("model.onnx: error: "))
          << error.what();
    }
  }
}

TEST(Onnx, OneCompilationServesEveryValidSize) {
  Program program(readOnnxModel(fileOf(positionModel())), "model.onnx", {});
  auto compilationFor = [&](std::vector<int64_t> sizes) {
    Tensor input = Tensor::allocate(DType::F32, std::move(sizes));
    return program.compilationFor({&input, 1}).get();
  };
  for (const std::vector<int64_t> &sizes : {std::vector<int64_t>{1, 1}, {3, 33}, {8, kTableRows}})
    EXPECT_EQ(compilationFor(sizes), &program.general());
  EXPECT_THROW(compilationFor({1, kTableRows + 1}), Error);
}

} // namespace
} // namespace fusec
