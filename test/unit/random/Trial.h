// Runs random graphs against the interpreter, and reports the shortest start of each that fails.
#pragma once

#include "compiler/driver/Program.h"
#include "test/unit/random/RandomGraph.h"

#include "llvm/ADT/Sequence.h"

namespace fusec::fuzz {

/// Which graphs are tried, how they are compiled, and how many of them usually and in full.
struct Trial {
  RandomGraph (*generate)(uint64_t seed, unsigned moveLimit);
  Options (*optionsFor)(uint64_t seed);
  uint64_t usualCount;
  uint64_t fullCount;
};

struct Coverage {
  double outputs = 0;
  /// The sum of each output's share of judged elements, so that one large tensor does not decide.
  double judged = 0;
  /// The graphs with a stencil kernel, and those among them whose bits native kernels had to match.
  uint64_t withStencils = 0;
  uint64_t matchedNative = 0;
};

/// The number in an environment variable.
uint64_t setting(const char *name, uint64_t fallback);
/// The seeds to try, given how many there are usually and in full.
llvm::iota_range<uint64_t> seeds(uint64_t usualCount, uint64_t fullCount);
std::unique_ptr<Model> modelOf(const RandomGraph &graph);
/// Adds a failure to the running test for each graph that goes wrong.
Coverage tryGraphs(const Trial &trial);

} // namespace fusec::fuzz
