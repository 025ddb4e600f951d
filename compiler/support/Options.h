#pragma once

#include "compiler/support/CacheSettings.h"
#include "compiler/support/PipelineStep.h"
#include "passes/fusion/Switches.h"
#include "runtime/memory/Tensor.h"

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mlir {
class Operation;
} // namespace mlir

namespace fusec {

struct Options {
  DeviceKind target = DeviceKind::Cpu;
  /// Which of the target's devices runs the program.
  int32_t device = 0;
  /// For CUDA, such as "sm_80". By default it is the device's.
  std::string arch;
  /// "native" or what `findTarget` reads. One that this machine cannot run still sets the
  /// vector widths, the tiles and the listings, but the code keeps to this machine's instructions.
  std::string cpu = "native";
  /// The code has the instructions of `cpu` even so. It is for an artifact, and may not run here.
  bool crossCompile = false;
  /// Micro-kernels run their portable code, as on a machine that lacks their instructions.
  bool portableMicroKernels = false;
  /// 0 means every usable core.
  unsigned threads = 0;
  /// Kernels run on the threads of the OpenMP runtime that the process has loaded, if any.
  bool openMp = false;
  /// What f32 matmuls and convolutions round their operands to. They sum in f32 either way.
  enum class Precision : uint8_t { F32, Bf16 };
  Precision precision = Precision::F32;
  /// Without it, each primitive op is a kernel of its own.
  bool fuse = true;
  FusionSwitches disabled;
  /// The name of an output, and that of the input which it extends in place. Both may hold `*`.
  std::map<std::string, std::string> ties;
  /// Makes a model's random numbers repeatable, call by call.
  std::optional<uint64_t> seed;
  /// The model has no weights and the device may be absent, so the program is only for reports.
  bool dryRun = false;
  /// Which chains of stencils become one kernel on the CPU, through Halide.
  enum class Stencils : uint8_t { None, Worthwhile, All };
  Stencils stencils = Stencils::Worthwhile;
  /// A folder to get the IR after each step.
  std::string saveGraphs;
  /// The absolute paths of the model and its external data, which no output may replace.
  std::vector<std::string> sourceFiles;
  /// Gets the function after each step of each compilation.
  std::function<void(PipelineStep step, mlir::Operation *function)> afterStep;
  /// Runs the verifier after every pass, and parses the printed IR again.
  bool verifySteps = false;
  /// Where machine code is kept between processes; by default nowhere.
  CacheSettings cache;
  /// A long compile shows a line on standard error, if that is a terminal.
  bool progress = false;
};

} // namespace fusec
