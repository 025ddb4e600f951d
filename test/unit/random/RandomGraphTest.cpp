// Checks compiled code against the interpreter on random graphs. See docs/verifying.md.

#include "test/unit/random/RandomGraph.h"

#include "compiler/Program.h"
#include "compiler/halide/Library.h"
#include "compiler/reference/Compare.h"
#include "compiler/reference/Verify.h"
#include "passes/stencil/Stencil.h"
#include "runtime/Error.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <unistd.h>

#include <csignal>
#include <cstdlib>

namespace fusec::fuzz {
namespace {

uint64_t setting(const char *name, uint64_t fallback) {
  const char *text = std::getenv(name);
  return text && *text ? std::stoull(text) : fallback;
}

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

Options optionsFor(uint64_t seed) {
  constexpr std::array cpus{"x86-64", "x86-64-v3", "x86-64-v4"};
  Options options;
  // A host without AVX-512 still runs its schedules.
  options.cpu = cpus[seed % cpus.size()];
  options.threads = 1 + (seed % 4);
  options.fuse = seed % 11 != 0;
  options.verifyStages = true;
  return options;
}

/// Which graphs are tried, how they are compiled, and how many of them usually and in full.
struct Trial {
  RandomGraph (*generate)(uint64_t seed, unsigned moveLimit);
  Options (*optionsFor)(uint64_t seed);
  uint64_t usualCount;
  uint64_t fullCount;
};

std::unique_ptr<Model> modelOf(const RandomGraph &graph) {
  return readMlirModel(llvm::MemoryBuffer::getMemBufferCopy(graph.text, "random.mlir"));
}

/// Each output's share of elements that were judged, so that one large tensor does not decide.
struct Coverage {
  double outputs = 0;
  double judged = 0;
  /// The graphs with a stencil kernel, and those among them whose bits native kernels had to match.
  uint64_t withStencils = 0;
  uint64_t matchedNative = 0;

  void add(const Check &check) {
    if (check.elements == 0)
      return;
    outputs += 1;
    judged += 1 - (static_cast<double>(check.unjudged) / static_cast<double>(check.elements));
  }
};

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

bool hasStencil(const Program &program) {
  return llvm::any_of(program.general().fused().getOps<KernelOp>(), isStencil);
}

/// A window may be summed in any order, and the sign and payload of a NaN are free.
bool hasOneResult(const RandomGraph &graph) {
  return llvm::none_of(std::array{"fuse.reduce sum", "arith.bitcast", "math.copysign"},
                       [&](const char *op) { return llvm::StringRef(graph.text).contains(op); });
}

/// What went wrong, and how to see it again. Empty if nothing did.
std::string tryGraph(const Trial &trial, uint64_t seed, unsigned moveLimit, Coverage &coverage) {
  RandomGraph graph = trial.generate(seed, moveLimit);
  Options options = trial.optionsFor(seed);
  std::string reproducer =
      fmt::format("FUSEC_RANDOM_SEED={} FUSEC_RANDOM_GRAPHS=1: --cpu={} --threads={}{}\n{}", seed,
                  options.cpu, options.threads, options.fuse ? "" : " --no-fuse", graph.text);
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
        coverage.add(check);
      }
      // Under an observer, as in `verify`, launches form neither waves nor chains.
      expectSameBits(program.run(freshInputs()), program.run(freshInputs(), runAlone));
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

Coverage tryGraphs(const Trial &trial) {
  uint64_t first = setting("FUSEC_RANDOM_SEED", 0);
  uint64_t count =
      setting("FUSEC_RANDOM_GRAPHS", setting("FUSEC_FULL", 0) ? trial.fullCount : trial.usualCount);
  CrashNote note;
  Coverage coverage;
  for (uint64_t seed = first; seed < first + count; ++seed) {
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
  if (count >= 100)
    EXPECT_GT(coverage.judged, 0.95 * coverage.outputs);
  return coverage;
}

TEST(RandomGraphs, MatchTheInterpreter) { tryGraphs({generateGraph, optionsFor, 300, 5000}); }

TEST(RandomGraphs, StencilsMatchTheInterpreterAndNativeKernels) {
  auto throughHalide = [](uint64_t seed) {
    Options options = optionsFor(seed);
    options.fuse = true;
    options.stencils = Options::Stencils::All;
    return options;
  };
  Coverage coverage = tryGraphs({generateStencilGraph, throughHalide, 20, 500});
  RecordProperty("with_stencils", fmt::to_string(coverage.withStencils));
  RecordProperty("matched_native", fmt::to_string(coverage.matchedNative));
  if (setting("FUSEC_RANDOM_GRAPHS", 20) >= 20)
    EXPECT_GE(coverage.matchedNative, 5U) << halide::findObstacle().value_or("");
}

TEST(RandomGraphs, MatchTheInterpreterOnOpenCl) {
  auto onOpenCl = [](uint64_t seed) {
    return Options{.target = DeviceKind::OpenCl, .fuse = seed % 11 != 0, .verifyStages = true};
  };
  tryGraphs({generateGraph, onOpenCl, 8, 300});
}

TEST(GuardedInputs, AnEmptyRowIsNotRead) {
  RandomGraph graph{R"(
    !t = tensor<4x?xf32, #fuse.sizes<n>>
    func.func @main(%x: !t) -> tensor<4xf32> {
      %first = fuse.view %x (i, j) -> (i, 0) : !t -> !t
      %terms = arith.mulf %first, %x : !t
      %sum = fuse.reduce sum %terms [1] : !t -> tensor<4xf32>
      return %sum : tensor<4xf32>
    })",
                    {{DType::F32, {4, Expr::symbol("n")}}}};
  Program program(modelOf(graph), "empty", {});
  EXPECT_TRUE(verify(program, randomInputs(graph, {{"n", 0}}, 0)).passed);
}

TEST(RandomGraphs, DependOnTheSeedAlone) {
  EXPECT_EQ(generateGraph(7).text, generateGraph(7).text);
  EXPECT_NE(generateGraph(7).text, generateGraph(8).text);
}

} // namespace
} // namespace fusec::fuzz
