#include "test/unit/random/Trial.h"

#include "compiler/verify/Compare.h"
#include "compiler/verify/Verify.h"
#include "passes/schedule/common/Variants.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace fusec::fuzz {
namespace {

/// While it lives, a crash prints `text` before it ends the process.
class CrashNote {
public:
  static inline std::string text;

  CrashNote() {
    for (auto [number, handler] : llvm::zip_equal(kSignals, previous))
      handler = std::signal(number, print);
  }
  ~CrashNote() {
    for (auto [number, handler] : llvm::zip_equal(kSignals, previous))
      std::signal(number, handler);
  }
  CrashNote(const CrashNote &) = delete;
  CrashNote &operator=(const CrashNote &) = delete;

private:
  static void print(int number) {
    std::ignore = write(STDERR_FILENO, text.data(), text.size());
    std::signal(number, SIG_DFL);
    std::raise(number);
  }

  static constexpr std::array kSignals{SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP};
  std::array<void (*)(int), kSignals.size()> previous{};
};

void addOutput(Coverage &coverage, const Check &check) {
  if (check.elements == 0)
    return;
  coverage.outputs += 1;
  coverage.judged +=
      1 - (static_cast<double>(check.unjudged) / static_cast<double>(check.elements));
}

void expectPassed(const Check &check, const char *what) {
  if (!check.passed)
    fail("{} '{}' has {} wrong of {}: result {} at {} is {}, not {} (bound {})", what, check.name,
         check.wrong, check.elements, check.result, check.index, check.actual, check.expected,
         check.bound);
}

void runAlone(const LaunchEvent &, const std::function<void()> &run) { run(); }

void expectSameBits(std::span<const Tensor> outputs, std::span<const Tensor> expected) {
  for (auto [output, other] : llvm::zip_equal(outputs, expected)) {
    Check check{"computed another way"};
    reference::compare(output, reference::Bounded(other), 0, check);
    expectPassed(check, "an output");
  }
}

bool hasStencil(const Program &program) { return hasStencils(program.general().fused()); }

/// A window may be summed in any order, and the sign and payload of a NaN are free.
bool hasOneResult(const RandomGraph &graph) {
  return llvm::none_of(std::array{" sum %", "arith.bitcast", "math.copysign"},
                       [&](const char *op) { return llvm::StringRef(graph.text).contains(op); });
}

/// What went wrong, and how to see it again. Empty if nothing did.
std::string tryGraph(const Trial &trial, uint64_t seed, unsigned moveLimit, Coverage &coverage) {
  RandomGraph graph = trial.generate(seed, moveLimit);
  Options options = trial.optionsFor(seed);
  std::string reproducer = fmt::format(
      "FUSEC_RANDOM_SEED={} FUSEC_RANDOM_GRAPHS=1: --target={} --cpu={} --threads={}{}\n{}", seed,
      toString(options.target), options.cpu, options.threads, options.fuse ? "" : " --no-fuse",
      graph.text);
  CrashNote::text = reproducer;
  try {
    Program program(modelOf(graph), "random", options);
    std::optional<Program> twin;
    std::optional<Program> native;
    if (hasStencil(program) && hasOneResult(graph)) {
      Options without = options;
      without.stencils = Options::Stencils::None;
      native.emplace(modelOf(graph), "native", without);
    }
    coverage.withStencils += hasStencil(program);
    coverage.matchedNative += native.has_value();
    Dice dice(seed);
    for (const reference::Symbols &symbols : graph.bindings) {
      // A run may update its inputs, so each gets its own.
      auto freshInputs = [&, dataSeed = dice.bits()] {
        return randomInputs(graph, symbols, dataSeed);
      };
      std::vector<Tensor> inputs = freshInputs();
      CrashNote::text = fmt::format("{}sizes {}, strides {}\n", reproducer, symbols,
                                    llvm::map_to_vector(inputs, std::mem_fn(&Tensor::strides)));
      VerifyReport report = verify(program, inputs);
      for (const Check &check : report.kernels)
        expectPassed(check, "kernel");
      for (const Check &check : report.outputs) {
        expectPassed(check, "output");
        addOutput(coverage, check);
      }
      // Under an observer, as in `verify`, launches form neither launch groups nor chains.
      expectSameBits(
          program.run(freshInputs()),
          program.observe(*program.compilationThatRuns(freshInputs()), freshInputs(), runAlone));
      if (native)
        expectSameBits(program.run(freshInputs()), native->run(freshInputs()));
      if (graph.isLarge && options.threads > 1) {
        Options single = options;
        single.threads = 1;
        if (!twin)
          twin.emplace(modelOf(graph), "twin", single);
        expectSameBits(program.run(freshInputs()), twin->run(freshInputs()));
      }
    }
  } catch (const Error &error) {
    return fmt::format("{}\n{}", error.what(), CrashNote::text);
  }
  return {};
}

} // namespace

uint64_t setting(const char *name, uint64_t fallback) {
  const char *text = std::getenv(name);
  return text && *text ? std::stoull(text) : fallback;
}

llvm::iota_range<uint64_t> seeds(uint64_t usualCount, uint64_t fullCount) {
  uint64_t first = setting("FUSEC_RANDOM_SEED", 0);
  uint64_t count =
      setting("FUSEC_RANDOM_GRAPHS", setting("FUSEC_FULL", 0) ? fullCount : usualCount);
  return llvm::seq(first, first + count);
}

std::unique_ptr<Model> modelOf(const RandomGraph &graph) {
  return readMlirModel(llvm::MemoryBuffer::getMemBufferCopy(graph.text, "random.mlir"));
}

Coverage tryGraphs(const Trial &trial) {
  auto range = seeds(trial.usualCount, trial.fullCount);
  CrashNote note;
  Coverage coverage;
  for (uint64_t seed : range) {
    std::string failure = tryGraph(trial, seed, kMostMoves, coverage);
    if (failure.empty())
      continue;
    // The shortest start of the graph that fails too is easier to read.
    for (unsigned moves = 0; moves < kMostMoves; ++moves) {
      Coverage unused;
      if (std::string shorter = tryGraph(trial, seed, moves, unused); !shorter.empty()) {
        failure = shorter;
        break;
      }
    }
    ADD_FAILURE() << failure;
  }
  testing::Test::RecordProperty("judged", fmt::to_string(coverage.judged / coverage.outputs));
  if (range.size() >= 100)
    EXPECT_GT(coverage.judged, 0.95 * coverage.outputs);
  return coverage;
}

} // namespace fusec::fuzz
