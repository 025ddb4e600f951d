#pragma once

#include <string>

namespace fusec {

struct Options {
  /// "native", "x86-64", "x86-64-v2", "x86-64-v3" or "x86-64-v4": a limit on the instructions used.
  std::string cpu = "native";
  /// A level whose vector widths and tiles are used, even above `cpu`. Listings then show its
  /// instructions, while the code that runs keeps to `cpu`. Empty means `cpu`.
  std::string scheduleFor;
  /// 0 means every usable core.
  unsigned threads = 0;
  /// Without it, each primitive op is a kernel of its own.
  bool fuse = true;
  /// A folder to get the IR after each stage.
  std::string saveGraphs;
  /// Runs the verifier after every pass, and parses the printed IR again.
  bool verifyStages = false;
};

} // namespace fusec
