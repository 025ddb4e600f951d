#include "test/unit/math/Harness.h"

#include "passes/common/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm-c/Transforms/PassBuilder.h"
#include "llvm/ExecutionEngine/Orc/CompileUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/Object/ObjectFile.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/TargetParser/Host.h"

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <numbers>
#include <regex>
#include <stdexcept>

using llvm::APFloat;
using llvm::cantFail;

namespace fusec::mathtest {
namespace {

struct Level {
  const char *cpu;
  /// The feature by which to tell that this machine has the level.
  const char *marker;
  MathFeatures features;
};

constexpr std::array<Level, 4> kLevels = {{
    {"x86-64", "sse2", {}},
    {"x86-64-v2", "sse4.2", {.rounding = true}},
    {"x86-64-v3", "avx2", {true, true, true}},
    {"x86-64-v4", "avx512vl", {true, true, true}},
}};

/// Lanes of 0 means a scalar.
std::string typeName(const std::string &element, unsigned lanes) {
  return lanes ? fmt::format("vector<{}x{}>", lanes, element) : element;
}

std::string functionName(const Level &level, unsigned lanes) {
  return fmt::format("{}.{}", level.cpu, lanes);
}

/// As in kernels, memory holds integers of whole bytes.
unsigned bytesOf(const Element &element) { return (element.width + 7) / 8; }

std::string functionText(const Snippet &snippet, const Level &level, unsigned lanes) {
  auto stored = [&](const Element &e) {
    return typeName(fmt::format("i{}", 8 * bytesOf(e)), lanes);
  };
  auto held = [&](const Element &e) { return typeName(e.name, lanes); };
  std::string text = fmt::format("llvm.func @\"{}\"(%pa: !llvm.ptr, %pb: !llvm.ptr, "
                                 "%pc: !llvm.ptr, %pr: !llvm.ptr) {{\n",
                                 functionName(level, lanes));
  std::string body =
      std::regex_replace(snippet.text, std::regex(R"(\$\((.*?)\))"), lanes ? "dense<$1>" : "$1");
  auto substitute = [&](char name, const Element &element) {
    body = std::regex_replace(body, std::regex(std::string("\\$") + name), held(element));
  };
  for (auto [element, name] : llvm::zip(snippet.operands, llvm::StringRef("abc"))) {
    substitute(name, element);
    text += fmt::format("%m{0} = llvm.load %p{0} {{alignment = 1}} : !llvm.ptr -> {1}\n"
                        "%{0} = arith.{2} %m{0} : {1} to {3}\n",
                        name, stored(element), element.width == 1 ? "trunci" : "bitcast",
                        held(element));
  }
  substitute('r', snippet.result);
  return text + fmt::format("{0}\n%mr = arith.{1} %r : {2} to {3}\n"
                            "llvm.store %mr, %pr {{alignment = 1}} : {3}, !llvm.ptr\n"
                            "llvm.return\n}}\n",
                            body, snippet.result.width == 1 ? "extui" : "bitcast",
                            held(snippet.result), stored(snippet.result));
}

/// Shows up any reliance on poison, and any op that LLVM would turn back into a call.
void optimize(llvm::Module &module) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  cantFail(llvm::unwrap(LLVMRunPasses(
      llvm::wrap(&module), "early-cse,instcombine<no-verify-fixpoint>", nullptr, options)));
  LLVMDisposePassBuilderOptions(options);
}

std::unique_ptr<llvm::MemoryBuffer> compileToObject(const std::string &text, const Level &level,
                                                    mlir::MLIRContext &context) {
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  mlir::PassManager passes(&context);
  passes.addPass(createExpandMathPass(level.features));
  passes.addPass(mlir::createConvertMathToLLVMPass());
  passes.addPass(mlir::createArithToLLVMConversionPass());
  llvm::LLVMContext llvmContext;
  std::unique_ptr<llvm::Module> translated;
  if (module && mlir::succeeded(passes.run(*module)))
    translated = mlir::translateModuleToLLVMIR(*module, llvmContext);
  if (!translated)
    throw std::runtime_error("cannot lower\n" + text);

  llvm::orc::JITTargetMachineBuilder builder{llvm::Triple(llvm::sys::getProcessTriple())};
  builder.setCPU(level.cpu).setRelocationModel(llvm::Reloc::PIC_);
  builder.setCodeModel(llvm::CodeModel::Small);
  auto machine = cantFail(builder.createTargetMachine());
  translated->setDataLayout(machine->createDataLayout());
  optimize(*translated);
  return cantFail(llvm::orc::SimpleCompiler(*machine)(*translated));
}

void rejectUndefinedSymbols(const llvm::MemoryBuffer &object, const std::string &text) {
  auto file = cantFail(llvm::object::ObjectFile::createObjectFile(object.getMemBufferRef()));
  for (const llvm::object::SymbolRef &symbol : file->symbols())
    if (cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined)
      throw std::runtime_error(cantFail(symbol.getName()).str() + " is undefined in\n" + text);
}

using Function = void(const char *, const char *, const char *, char *);

Column call(Function *function, size_t lanes, const Snippet &snippet,
            const std::vector<Column> &inputs) {
  size_t rows = inputs[0].size();
  std::array<std::vector<char>, 3> operands;
  std::array<size_t, 3> sizes = {};
  for (auto [column, element, bytes, size] : llvm::zip(inputs, snippet.operands, operands, sizes)) {
    size = bytesOf(element);
    bytes.resize((rows + lanes) * size);
    for (size_t row = 0; row < rows; ++row)
      std::memcpy(&bytes[row * size], &column[row], size);
  }
  size_t size = bytesOf(snippet.result);
  std::vector<char> bytes((rows + lanes) * size);
  for (size_t row = 0; row < rows; row += lanes)
    function(operands[0].data() + row * sizes[0], operands[1].data() + row * sizes[1],
             operands[2].data() + row * sizes[2], &bytes[row * size]);
  Column results(rows);
  for (size_t row = 0; row < rows; ++row)
    std::memcpy(&results[row], &bytes[row * size], size);
  return results;
}

std::string show(const Element &element, uint64_t bits) {
  return element.semantics ? fmt::format("{0} ({0:a})", element.toDouble(bits))
                           : std::to_string(element.toInteger(bits).getSExtValue());
}

} // namespace

double Element::toDouble(uint64_t bits) const {
  if (width == 32)
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  return width == 64 ? std::bit_cast<double>(bits) : toFloat(bits).convertToDouble();
}

uint64_t Element::fromDouble(double value) const {
  APFloat rounded(value);
  bool inexact = false;
  rounded.convert(*semantics, APFloat::rmNearestTiesToEven, &inexact);
  return bitsOf(rounded);
}

bool Element::same(uint64_t a, uint64_t b) const {
  return a == b || (semantics && toFloat(a).isNaN() && toFloat(b).isNaN());
}

std::vector<uint64_t> Element::specialValues() const {
  uint64_t sign = uint64_t{1} << (width - 1);
  std::vector<uint64_t> centres = {0, 3, sign, sign / 2, width, -uint64_t{width}, -uint64_t{3}};
  if (semantics) {
    centres = {bitsOf(APFloat::getSmallestNormalized(*semantics)),
               bitsOf(APFloat::getNaN(*semantics))};
    for (double value : {0.0, 0.5, 1.0, 2.0, 2.5, 3.0, std::numbers::pi, 0x1p23, 0x1p52, HUGE_VAL})
      centres.push_back(fromDouble(value));
  }
  std::vector<uint64_t> values;
  for (uint64_t centre : centres)
    for (uint64_t bits : {centre - 1, centre, centre + 1})
      for (uint64_t flip : {uint64_t{0}, sign})
        values.push_back(toInteger(bits ^ flip).getZExtValue());
  llvm::sort(values);
  values.erase(llvm::unique(values), values.end());
  return values;
}

uint64_t Element::randomValue(std::mt19937_64 &random) const {
  uint64_t bits = random();
  for (uint64_t runs = random() % 4; runs > 0; --runs) {
    uint64_t run = ~uint64_t{0} << random() % width;
    run ^= random() % 2 ? 0 : ~uint64_t{0} << random() % width;
    // A run through the exponent would mostly give zeros and NaN.
    if (semantics)
      run = ~run & llvm::maskTrailingOnes<uint64_t>(APFloat::semanticsPrecision(*semantics) - 1);
    bits = random() % 2 ? bits | run : bits & ~run;
  }
  return toInteger(bits).getZExtValue();
}

Snippet Snippet::uniform(const std::string &op, unsigned arity, const Element &element) {
  std::string operands = std::string("%a, %b, %c").substr(0, 4 * arity - 2);
  return {fmt::format("%r = {} {} : $r", op, operands), std::vector(arity, element), element};
}

Snippet Snippet::cast(const std::string &op, const Element &from, const Element &to) {
  return {fmt::format("%r = {} %a : $a to $r", op), {from}, to};
}

std::vector<Column> Snippet::inputs(size_t count) const {
  size_t combinations = 1;
  for (const Element &element : operands)
    combinations *= element.specialValues().size();
  std::mt19937_64 random(count);
  std::vector<Column> columns;
  size_t period = 1;
  for (const Element &element : operands) {
    std::vector<uint64_t> special = element.specialValues();
    Column &column = columns.emplace_back();
    for (size_t row = 0; row < combinations; ++row)
      column.push_back(special[row / period % special.size()]);
    period *= special.size();
    for (size_t row = 0; row < count; ++row)
      column.push_back(element.randomValue(random));
  }
  return columns;
}

std::string Snippet::describe(const std::vector<Column> &inputs, size_t row) const {
  std::string description = fmt::format("`{}` giving {}, of", text, result.name);
  for (auto [element, column] : llvm::zip_equal(operands, inputs))
    description += fmt::format(" {} {}", element.name, show(element, column[row]));
  return description;
}

Compiled::Compiled(Snippet source, unsigned lanes) : snippet(std::move(source)), lanes(lanes) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  context
      .loadDialect<mlir::arith::ArithDialect, mlir::math::MathDialect, mlir::LLVM::LLVMDialect>();
  mlir::registerBuiltinDialectTranslation(context);
  mlir::registerLLVMDialectTranslation(context);
  jit = cantFail(llvm::orc::LLJITBuilder().create());
  for (const Level &level : kLevels) {
    std::string text = functionText(snippet, level, 0) + functionText(snippet, level, lanes);
    std::unique_ptr<llvm::MemoryBuffer> object = compileToObject(text, level, context);
    rejectUndefinedSymbols(*object, text);
    cantFail(jit->addObjectFile(std::move(object)));
  }
}

Compiled::~Compiled() = default;

std::vector<Compiled::Output> Compiled::run(const std::vector<Column> &inputs) const {
  static const llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  std::vector<Output> outputs;
  for (const Level &level : kLevels) {
    if (!host.lookup(level.marker))
      continue;
    auto find = [&](unsigned count) {
      return cantFail(jit->lookup(functionName(level, count))).toPtr<Function *>();
    };
    Column scalar = call(find(0), 1, snippet, inputs);
    Column vector = call(find(lanes), lanes, snippet, inputs);
    for (size_t row = 0; row < scalar.size(); ++row) {
      if (!snippet.result.same(scalar[row], vector[row])) {
        ADD_FAILURE() << "scalar and vector differ on " << level.cpu << " for "
                      << snippet.describe(inputs, row);
        break;
      }
    }
    outputs.push_back({level.cpu, level.features.fusedMultiplyAdd, std::move(vector)});
  }
  return outputs;
}

void expectExact(const Snippet &snippet, const std::vector<Column> &inputs,
                 llvm::function_ref<std::optional<uint64_t>(Row)> expected) {
  std::vector<Compiled::Output> outputs = Compiled(snippet).run(inputs);
  Column operands(inputs.size());
  for (size_t row = 0; row < inputs[0].size(); ++row) {
    for (auto [operand, column] : llvm::zip_equal(operands, inputs))
      operand = column[row];
    std::optional<uint64_t> want = expected(operands);
    for (const Compiled::Output &output : outputs)
      if (want && !snippet.result.same(output.values[row], *want))
        FAIL() << snippet.describe(inputs, row) << " is "
               << show(snippet.result, output.values[row]) << " on " << output.cpu << ", not "
               << show(snippet.result, *want);
  }
}

size_t sampleCount(size_t usual) {
  const char *requested = std::getenv("FUSEC_MATH_SAMPLES");
  return requested ? std::stoull(requested) : usual;
}

} // namespace fusec::mathtest
