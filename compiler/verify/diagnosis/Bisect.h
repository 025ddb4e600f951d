// Finds the one step of the compiler that makes a result wrong.
#pragma once

#include "compiler/verify/Verify.h"
#include "compiler/verify/diagnosis/Snapshots.h"

namespace fusec {

struct Culprit {
  enum class Kind : uint8_t {
    Pass,      ///< The graph means something else after it.
    Merge,     ///< All is right up to this fusion decision, and wrong with it.
    Fusion,    ///< A kind of fusion that comes after those decisions.
    Code,      ///< A kernel is wrong even with each op alone.
    Plan,      ///< Every step and every kernel is right, and an output is not.
    Transient, ///< It did not happen again.
  };
  Kind kind;
  /// "fuse-simplify", "merge:12-15", "chain", or a kernel's name.
  std::string name;
  std::string description;
  /// The flag with which the whole model was then found right, if there is one.
  std::string remedy;
  /// The model's nodes that it is known to lie among, if any.
  std::vector<std::string> nodes;
};

/// `failure` is what `verify` said of this model and these inputs. Throws Error.
Culprit bisect(const Source &source, std::span<const Tensor> inputs, const Snapshots &snapshots,
               const VerifyReport &failure);

} // namespace fusec
