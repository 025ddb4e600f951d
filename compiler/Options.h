#pragma once

#include "compiler/cache/CacheSettings.h"
#include "runtime/Tensor.h"

#include <string>

namespace fusec {

struct Options {
  DeviceKind target = DeviceKind::Cpu;
  /// Which of the target's devices runs the program.
  int32_t device = 0;
  /// For CUDA, such as "sm_80". By default it is the device's.
  std::string arch;
  /// "native", "x86-64", "x86-64-v2", "x86-64-v3" or "x86-64-v4". A level above this machine's
  /// still sets the vector widths, the tiles and the listings, but what runs keeps to this
  /// machine's instructions.
  std::string cpu = "native";
  /// 0 means every usable core.
  unsigned threads = 0;
  /// Kernels run on the threads of the OpenMP runtime that the process has loaded, if any.
  bool openMp = false;
  /// Without it, each primitive op is a kernel of its own.
  bool fuse = true;
  /// A folder to get the IR after each stage.
  std::string saveGraphs;
  /// Runs the verifier after every pass, and parses the printed IR again.
  bool verifyStages = false;
  /// Where machine code is kept between processes; by default nowhere.
  CacheSettings cache;
  /// A long compile shows a line on standard error, if that is a terminal.
  bool progress = false;
};

} // namespace fusec
