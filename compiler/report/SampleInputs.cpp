#include "compiler/report/SampleInputs.h"

#include "compiler/report/Wording.h"

#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <random>

namespace fusec {
namespace {

struct IntegerRange {
  int lowest;
  int highest;
};

/// Finds the integers that an input can hold without causing a fault, as far as the graph shows.
class IntegerUses {
public:
  explicit IntegerUses(mlir::func::FuncOp graph) {
    for (mlir::Operation &op : llvm::reverse(graph.front())) {
      noteUses(op);
      for (Values *values : {&divisors, &indices, &indicesIntoOneRow})
        if (llvm::any_of(op.getResults(), [&](mlir::Value v) { return values->contains(v); }))
          addSources(op, *values);
    }
  }

  /// 0 and 1 are valid as indices and useful as masks.
  IntegerRange rangeOf(mlir::Value input) const {
    if (divisors.contains(input))
      return {1, indices.contains(input) || elementTypeOf(input).isInteger(1) ? 1 : 9};
    return {0, indicesIntoOneRow.contains(input) ? 0 : 1};
  }

private:
  using Values = llvm::DenseSet<mlir::Value>;

  void noteUses(mlir::Operation &op) {
    using namespace mlir::arith;
    if (mlir::isa<DivSIOp, DivUIOp, RemSIOp, RemUIOp, FloorDivSIOp, CeilDivSIOp, CeilDivUIOp>(op))
      divisors.insert(op.getOperand(1));
    if (mlir::isa<GatherOp, ScatterOp>(op))
      for (auto [index, size] :
           llvm::zip(op.getOperands().drop_front(), sizesOf(op.getOperand(0)))) {
        indices.insert(index);
        if (size == 1)
          indicesIntoOneRow.insert(index);
      }
  }

  /// Adds the operands that give the result its values, and do not merely choose among them.
  static void addSources(mlir::Operation &op, Values &values) {
    mlir::OperandRange operands = op.getOperands();
    if (mlir::isa<GatherOp>(op))
      operands = operands.take_front();
    else if (mlir::isa<mlir::arith::SelectOp>(op))
      operands = operands.drop_front();
    values.insert(operands.begin(), operands.end());
  }

  Values divisors;
  Values indices;
  Values indicesIntoOneRow;
};

template <typename Element, typename Draw>
void fillWith(const Tensor &tensor, Draw draw) {
  std::generate_n(static_cast<Element *>(tensor.data), tensor.elementCount(),
                  [&] { return static_cast<Element>(draw()); });
}

void fill(const Tensor &tensor, IntegerRange range, std::mt19937_64 &engine) {
  std::normal_distribution<double> normal;
  std::uniform_int_distribution<int> uniform(range.lowest, range.highest);
  auto real = [&] { return normal(engine); };
  auto integer = [&] { return uniform(engine); };
  switch (tensor.type) {
  case DType::Bool:
  case DType::I8:
  case DType::U8:
    return fillWith<uint8_t>(tensor, integer);
  case DType::I16:
  case DType::U16:
    return fillWith<uint16_t>(tensor, integer);
  case DType::I32:
  case DType::U32:
    return fillWith<uint32_t>(tensor, integer);
  case DType::I64:
  case DType::U64:
    return fillWith<uint64_t>(tensor, integer);
  case DType::F16:
    return fillWith<_Float16>(tensor, real);
  case DType::BF16:
    return fillWith<uint16_t>(
        tensor, [&] { return std::bit_cast<uint32_t>(static_cast<float>(real())) >> 16; });
  case DType::F32:
    return fillWith<float>(tensor, real);
  case DType::F64:
    return fillWith<double>(tensor, real);
  }
}

} // namespace

Sample sampleInputs(const Program &program, const SampleRequest &request) {
  Sample sample = sampleSizes(program, request);
  if (!request.withValues)
    return sample;

  std::shared_ptr<const Compilation> held = program.compilationFor(sample.inputs);
  const Compilation &compilation = *held;
  IntegerUses uses(compilation.unfused());
  std::vector<std::string> madeUp;
  for (auto [index, input] : llvm::enumerate(sample.inputs)) {
    if (request.given[index])
      continue;
    // Each input has its own stream, so that giving one does not change the others.
    std::seed_seq seed{request.seed, request.seed >> 32, static_cast<uint64_t>(index)};
    std::mt19937_64 engine(seed);
    input = Tensor::allocate(input.type, input.sizes);
    fill(input, uses.rangeOf(compilation.unfused().getArgument(index)), engine);
    madeUp.push_back(
        fmt::format("{}: {}", compilation.executable().plan().inputs[index].name, describe(input)));
  }
  if (!madeUp.empty())
    addLine(sample.notes, "{}: note: using random values (seed {}) for {}", program.name(),
            request.seed, fmt::join(madeUp, ", "));
  return sample;
}

} // namespace fusec
