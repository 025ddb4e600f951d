#pragma once

#include "compiler/interpreter/Bounded.h"
#include "compiler/verify/Verify.h"

namespace fusec {

/// What the unfused graph gives for some inputs. It judges any compilation of that model.
class Expectation {
public:
  /// It may share memory with the inputs. Throws Error.
  Expectation(const Compilation &compilation, std::span<const Tensor> inputs);

  std::vector<Check> judge(std::span<const Tensor> outputs) const;
  const std::vector<NonFinite> &nonFinite() const { return sources; }

private:
  std::vector<reference::Bounded> values;
  /// For each output, with its name and the count of estimated bounds.
  std::vector<Check> blanks;
  std::vector<NonFinite> sources;
};

} // namespace fusec
