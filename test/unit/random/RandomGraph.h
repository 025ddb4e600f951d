// Seeded random graphs, and inputs for them.
#pragma once

#include "compiler/interpreter/Interpreter.h"
#include "dialects/expr/Expr.h"
#include "runtime/memory/Tensor.h"
#include "test/unit/random/Dice.h"

#include <cstdint>
#include <string>
#include <vector>

namespace fusec::fuzz {

/// The values that a tensor may hold.
struct Domain {
  enum class Kind : uint8_t {
    Tame,
    Wild, ///< With NaN, infinities, -0, subnormals and the ends of the range among them.
    NonZero,
    Index,       ///< In [0, limit).
    WrappedIndex ///< In [-limit, limit).
  };
  Kind kind = Kind::Tame;
  Expr limit;
};

struct InputSpec {
  DType type;
  Exprs sizes;
  Domain domain;
  /// Whether a result takes its place.
  bool isUpdated = false;
};

struct RandomGraph {
  /// A module that `fusec verify` takes.
  std::string text;
  std::vector<InputSpec> inputs;
  /// Sizes at which the graph is valid and small enough to interpret.
  std::vector<reference::Symbols> bindings;
  /// Whether some tensor may be large enough for several threads.
  bool isLarge = false;
};

constexpr unsigned kMostMoves = 12;

/// With a lower `moveLimit`, the same seed gives the start of the same graph.
RandomGraph generateGraph(uint64_t seed, unsigned moveLimit = kMostMoves);
/// The same with branches, loops and sizes from data.
RandomGraph generateControlGraph(uint64_t seed, unsigned moveLimit = kMostMoves);
/// The same for a chain of stencils.
RandomGraph generateStencilGraph(uint64_t seed, unsigned moveLimit = kMostMoves);

/// The bits of one element. `limit` is the value of the domain's.
uint64_t randomElement(Dice &dice, DType type, Domain::Kind kind, int64_t limit = 0);

/// Each touches an unmapped page at one end, so that a stray access there is a crash. Now and then
/// their axes are permuted, padded, reversed or repeated.
std::vector<Tensor> randomInputs(const RandomGraph &graph, const reference::Symbols &symbols,
                                 uint64_t seed);

} // namespace fusec::fuzz
