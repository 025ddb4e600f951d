#include "compiler/report/SampleInputs.h"

#include "compiler/report/Wording.h"
#include "dialects/fuse/ControlOps.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include "mlir/Parser/Parser.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <random>

namespace fusec {
namespace {

/// On an argument of an outline: its IntegerRange.
constexpr llvm::StringLiteral kRangeAttr = "fusec.range";

struct IntegerRange {
  int lowest;
  int highest;
};

/// Finds the integers that an input can hold without causing a fault, as far as the graph shows.
class IntegerUses {
public:
  explicit IntegerUses(mlir::func::FuncOp graph) { follow(graph.front()); }

  /// 0 and 1 are valid as indices and useful as masks.
  IntegerRange rangeOf(mlir::Value input) const {
    if (divisors.contains(input))
      return {1, indices.contains(input) || elementTypeOf(input).isInteger(1) ? 1 : 9};
    // A loop shows little in one step.
    if (counts.contains(input) && !indices.contains(input) && !elementTypeOf(input).isInteger(1))
      return {2, 4};
    return {0, indicesIntoOneRow.contains(input) ? 0 : 1};
  }

private:
  using Values = llvm::DenseSet<mlir::Value>;

  void follow(mlir::Block &block) {
    using namespace mlir::arith;
    for (mlir::Operation &op : llvm::reverse(block)) {
      noteUses(op);
      if (mlir::isa<IfOp, LoopOp>(op))
        for (mlir::Region &region : op.getRegions())
          follow(region.front());
      auto isAmong = [&](const Values &values) {
        auto has = [&](mlir::Value value) { return values.contains(value); };
        auto loop = mlir::dyn_cast<LoopOp>(op);
        return llvm::any_of(op.getResults(), has) ||
               (loop && llvm::any_of(loop.getBody()->getArguments(), has));
      };
      for (Values *values : {&divisors, &indices, &indicesIntoOneRow})
        if (isAmong(*values))
          addSources(op, *values);
      if (mlir::isa<ReadSizesOp>(op) ||
          (mlir::isa<ViewOp, ConcatOp, ExtSIOp, ExtUIOp, MinSIOp, MaxSIOp>(op) && isAmong(counts)))
        counts.insert_range(op.getOperands());
    }
  }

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
  /// They become sizes as they are.
  Values counts;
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
  default:
    return fillWith<uint8_t>(tensor, integer);
  }
}

/// Says whether the argument has values built in, and if so gives them to `tensor`.
bool fillWithFixedValues(const Tensor &tensor, mlir::func::FuncOp graph, size_t index) {
  auto bits = graph.getArgAttrOfType<mlir::DenseI64ArrayAttr>(index, kValuesAttr);
  if (!bits || bits.size() != tensor.elementCount())
    return false;
  size_t width = byteWidth(tensor.type);
  for (auto [position, element] : llvm::enumerate(bits.asArrayRef()))
    std::memcpy(static_cast<char *>(tensor.data) + (position * width), &element, width);
  return true;
}

/// `graph` may be an outline.
void addValues(Sample &sample, const std::string &name, const Plan &plan, mlir::func::FuncOp graph,
               const SampleRequest &request) {
  IntegerUses uses(graph);
  std::vector<std::string> madeUp;
  for (auto [index, input] : llvm::enumerate(sample.inputs)) {
    if (request.given[index])
      continue;
    input = Tensor::allocate(input.type, input.sizes);
    if (fillWithFixedValues(input, graph, index))
      continue;
    // Each input has its own stream, so that giving one does not change the others.
    std::seed_seq seed{request.seed, request.seed >> 32, static_cast<uint64_t>(index)};
    std::mt19937_64 engine(seed);
    auto kept = graph.getArgAttrOfType<mlir::DenseI32ArrayAttr>(index, kRangeAttr);
    fill(input, kept ? IntegerRange{kept[0], kept[1]} : uses.rangeOf(graph.getArgument(index)),
         engine);
    madeUp.push_back(fmt::format("{}: {}", plan.inputs[index].name, describe(input)));
  }
  if (!madeUp.empty())
    addLine(sample.notes, "{}: note: using random values (seed {}) for {}", name, request.seed,
            fmt::join(madeUp, ", "));
}

} // namespace

Sample sampleInputs(const Program &program, const SampleRequest &request) {
  const Compilation &signature = program.signature();
  Sample sample = sampleSizes(program.name(), signature.executable(), signature.unfused(), request);
  // Sizes that the model refuses are reported before any memory is spent on them.
  std::shared_ptr<const Compilation> compilation = program.compilationFor(sample.inputs);
  if (request.withValues)
    addValues(sample, program.name(), compilation->executable().plan(), compilation->unfused(),
              request);
  return sample;
}

std::string outlineOf(mlir::func::FuncOp graph) {
  ForkGuard guard;
  mlir::OpBuilder builder(graph.getContext());
  mlir::OwningOpRef<mlir::func::FuncOp> outline = mlir::func::FuncOp::create(
      graph.getLoc(), "outline", builder.getFunctionType(graph.getArgumentTypes(), {}));
  if (mlir::Attribute symbols = graph->getAttr(kSymbolsAttr))
    outline.get()->setAttr(kSymbolsAttr, symbols);
  IntegerUses uses(graph);
  for (auto [index, argument] : llvm::enumerate(graph.getArguments())) {
    IntegerRange range = uses.rangeOf(argument);
    outline->setArgAttr(index, kRangeAttr,
                        builder.getDenseI32ArrayAttr({range.lowest, range.highest}));
    if (mlir::Attribute values = graph.getArgAttr(index, kValuesAttr))
      outline->setArgAttr(index, kValuesAttr, values);
  }
  builder.setInsertionPointToEnd(outline->addEntryBlock());
  for (RequireOp require : graph.getOps<RequireOp>())
    builder.clone(*require);
  mlir::func::ReturnOp::create(builder, graph.getLoc());
  std::string text;
  llvm::raw_string_ostream stream(text);
  outline->print(stream, mlir::OpPrintingFlags().assumeVerified().useLocalScope());
  return text;
}

Sample sampleInputs(const std::string &name, const Executable &executable,
                    const std::string &outline, const SampleRequest &request) {
  ForkGuard guard;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect, mlir::func::FuncDialect>();
  mlir::ScopedDiagnosticHandler quiet(&context, [](mlir::Diagnostic &) { return mlir::success(); });
  mlir::OwningOpRef<mlir::ModuleOp> module =
      mlir::parseSourceString<mlir::ModuleOp>(outline, &context);
  auto graph = module ? module->lookupSymbol<mlir::func::FuncOp>("outline") : nullptr;
  if (!graph)
    fail("this version of fusec cannot make up inputs for the artifact; compile the model again");
  Sample sample = sampleSizes(name, executable, graph, request);
  if (request.withValues)
    addValues(sample, name, executable.plan(), graph, request);
  return sample;
}

} // namespace fusec
