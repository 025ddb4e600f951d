#pragma once

#include "compiler/interpreter/Bounded.h"
#include "compiler/verify/Verify.h"

namespace fusec {

/// What the unfused graph gives for some inputs. It judges any compilation of that model.
class Expectation {
public:
  /// It may share memory with the inputs. Without a seed, it does not judge what depends on random
  /// numbers. Its estimates come from so many pairs of runs with errors. Throws Error.
  Expectation(const Compilation &compilation, std::span<const Tensor> inputs,
              std::optional<int64_t> seed, uint32_t pairs = 1);

  /// Whether a rounding error might change a size or a condition, as far as bounds can tell.
  bool hasDoubts() const { return hadDoubts; }
  std::vector<Check> judge(std::span<const Tensor> outputs) const;
  const std::vector<NonFinite> &nonFinite() const { return sources; }

private:
  struct Output {
    reference::Bounded value;
    /// With its name and the count of estimated bounds.
    Check blank;
    /// Not if a rounding error could change its sizes.
    bool hasSureSizes = true;
  };
  std::vector<Output> expected;
  std::vector<NonFinite> sources;
  bool hadDoubts = false;
};

} // namespace fusec
