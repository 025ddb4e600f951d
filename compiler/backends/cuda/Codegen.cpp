#include "compiler/backends/cuda/Codegen.h"

#include "compiler/backends/common/Llvm.h"
#include "compiler/backends/cpu/Codegen.h"
#include "compiler/backends/cuda/Emit.h"
#include "compiler/backends/cuda/Nvvm.h"
#include "compiler/backends/cuda/simulator/Instrument.h"

#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <mutex>

using namespace mlir;

namespace fusec::gpu {
namespace {

/// PTX takes no dot in a name, and no digit first.
std::string entryName(const KernelRecipe &recipe) {
  std::string name = "fusec_" + recipe.name;
  std::ranges::replace(name, '.', '$');
  return name;
}

void emitFunction(ModuleOp module, const KernelRecipe &recipe) {
  auto schedule = cast<CudaScheduleAttr>(recipe.schedule);
  auto rows = dyn_cast<CudaRowsAttr>(schedule);
  StagedKernel kernel = rows ? gpu::stagesOfVariant(*recipe.kernel, rows) : *recipe.kernel;
  ThreadBuilder builder(module, entryName(recipe), kernel.buffers.size() + 2,
                        kernel.symbols().size(), schedule.getWide() ? 64 : 32);
  Arguments arguments(builder, kernel);
  if (rows)
    emitRows(arguments, rows, recipe.phase);
  else if (auto matmul = dyn_cast<CudaMatmulAttr>(schedule))
    emitTiles(arguments, matmul);
  else if (auto sort = dyn_cast<CudaSortAttr>(schedule))
    emitSort(arguments, sort, recipe.phase);
  else
    emitTransposes(arguments, cast<CudaTransposeAttr>(schedule));
  builder.finish();
}

std::unique_ptr<llvm::TargetMachine> createMachine(const Architecture &architecture) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  llvm::Triple triple("nvptx64-nvidia-cuda");
  std::string error;
  llvm::TargetOptions options;
  // Each operation then names its rounding, which also keeps the driver from contracting them.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      llvm::TargetRegistry::lookupTarget(triple, error)
          ->createTargetMachine(triple, architecture.name(),
                                "+ptx" + std::to_string(architecture.ptxVersion), options,
                                std::nullopt, std::nullopt, llvm::CodeGenOptLevel::Default));
}

/// A GPU has all these instructions, and gives every NaN the same payload. Where the simulator's
/// host lacks one, the expansion in its place gives the same bits.
MathFeatures mathFor(Unit::Runner runner) {
  MathFeatures math = {.fusedMultiplyAdd = true, .rounding = true, .halfConversion = true};
  if (runner == Unit::Runner::Simulator)
    math = hostTarget().math();
  math.keepsPayloads = false;
  return math;
}

} // namespace

Unit::Unit(ModuleOp source, ArrayRef<unsigned> threads, const Architecture &architecture,
           Runner runner)
    : runner(runner), context(std::make_unique<llvm::LLVMContext>()),
      machine(createMachine(architecture)),
      module(lowerThroughNvvm(source, mathFor(runner), *context)) {
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  auto kernels = llvm::make_filter_range(
      *module, [](const llvm::Function &function) { return !function.isDeclaration(); });
  for (auto [kernel, count] : llvm::zip(kernels, threads)) {
    entry = kernel.getName();
    kernel.setCallingConv(llvm::CallingConv::PTX_Kernel);
    kernel.setDoesNotThrow();
    kernel.addFnAttr("nvvm.reqntid", std::to_string(count));
    // Left to itself, the assembler spills a few registers to fit one more block.
    kernel.addFnAttr("nvvm.minctasm", "1");
  }
  optimize(*module, *machine, Allocas::Promote);
}

Unit Unit::of(ArrayRef<KernelRecipe> recipes, const Architecture &architecture, Runner runner) {
  OwningOpRef<ModuleOp> source =
      ModuleOp::create(UnknownLoc::get(recipes.front().schedule.getContext()));
  SmallVector<unsigned> threads;
  for (const KernelRecipe &recipe : recipes) {
    emitFunction(*source, recipe);
    Needs needs = gpu::needsOf(*recipe.kernel, cast<CudaScheduleAttr>(recipe.schedule));
    threads.push_back(needs.phaseThreads[recipe.phase]);
  }
  return {*source, threads, architecture, runner};
}

Unit::~Unit() = default;

std::string Unit::printLlvm() const {
  std::string text;
  llvm::raw_string_ostream(text) << *module;
  return text;
}

std::string Unit::generatePtx() && {
  return fusec::generateCode(*module, *machine, llvm::CodeGenFileType::AssemblyFile);
}

Code Unit::generateCode() && {
  if (runner == Runner::Simulator) {
    simulator::instrument(*module, entry);
    return compileModule(*module, entry, hostTarget());
  }
  std::string name = entry;
  std::string text = std::move(*this).generatePtx();
  return {{text.begin(), text.end()}, text.find(name + "(")};
}

} // namespace fusec::gpu
