// Checks compiled code against the reference interpreter.
#pragma once

#include "compiler/driver/Program.h"
#include "runtime/memory/Tensor.h"

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// How the results of one kernel, or one output of the model, compare with the interpreter's.
struct Check {
  /// The kernel's label or the output's name.
  std::string name;
  bool passed = true;

  int64_t elements = 0;
  /// Elements that lie outside their bound.
  int64_t wrong = 0;
  /// Elements of which nothing can be said, such as a comparison of two values that are closer than
  /// their rounding errors.
  int64_t unjudged = 0;
  /// Elements of an output whose proven bound is too wide to tell much. They are judged by how far
  /// they move when the interpreter commits rounding errors on purpose.
  int64_t estimated = 0;

  /// The rest describes the element whose error is largest for its bound. It is empty or zero where
  /// every judged element has the interpreter's very bits.
  double error = 0;
  /// Zero where the bits must be equal.
  double bound = 0;
  /// Which of a kernel's results holds the element.
  unsigned result = 0;
  std::vector<int64_t> index;
  /// As text, since a double cannot hold every i64.
  std::string actual;
  std::string expected;
};

/// Where the model itself first has a NaN, or an infinity.
struct NonFinite {
  bool isNan;
  std::vector<int64_t> index;
  /// A node or line, an input or a weight.
  std::string where;
  /// Empty for the last two.
  std::string op;
  /// Those of that element, if the op is elementwise.
  std::vector<double> operands;
};

class Expectation;

struct VerifyReport {
  bool passed = true;
  /// One for each kernel that ran, in order. Each launch is judged on the operands that it was
  /// given.
  std::vector<Check> kernels;
  /// The names of those that did not run.
  std::vector<std::string> idleKernels;
  /// One for each output, judged against the unfused graph. None if a wrong kernel ended the run.
  std::vector<Check> outputs;
  /// What the outputs were judged by.
  std::shared_ptr<const Expectation> expectation;
};

/// What `fuse.seed` is on both sides.
constexpr int64_t kVerifySeed = 0x243F6A8885A308D3;

/// Runs the program and the interpreter on `inputs`. Throws Error where `Program::run` would.
VerifyReport verify(const Program &program, std::span<const Tensor> inputs);

/// The inputs, with a copy of each that the plan updates in place.
std::vector<Tensor> copyUpdatedInputs(const Plan &plan, std::span<const Tensor> inputs);
/// Whether some launches run side by side when nobody watches them.
bool groupsLaunches(const Plan &plan);

/// `Program::compilationThatRuns`, which leaves the inputs as they are.
std::shared_ptr<const Compilation> compilationToCheck(const Program &program,
                                                      std::span<const Tensor> inputs);

/// Runs the program, and adds to `checks` each kernel that `isJudged` picks. A wrong kernel could
/// keep a loop from ending, so in a program with control ops it ends the run, which gives nothing.
std::optional<std::vector<Tensor>> runChecked(const Program &program,
                                              std::span<const Tensor> inputs,
                                              const std::function<bool(const Launch &)> &isJudged,
                                              std::vector<Check> &checks);

/// The two halves of `verify`. The first is for a LaunchObserver, and calls `run`.
Check checkLaunch(const Compilation &compilation, const LaunchEvent &event,
                  const std::function<void()> &run);
std::vector<Check> checkOutputs(const Compilation &compilation, std::span<const Tensor> inputs,
                                std::span<const Tensor> outputs);

} // namespace fusec
