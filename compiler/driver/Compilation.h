#pragma once

#include "compiler/backends/common/Backend.h"
#include "compiler/frontends/Model.h"
#include "compiler/support/Options.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/execution/Executable.h"

#include <map>
#include <memory>
#include <span>
#include <string>

namespace fusec {

/// A model compiled under one set of assumptions about sizes and strides. Immutable.
class Compilation {
public:
  /// Imports, fuses and plans, for `example` and inputs like it if given. Machine code is made, or
  /// read from the cache, when a call first needs it. Throws Error.
  Compilation(const Model &model, const std::string &name, const Options &options,
              std::optional<std::span<const Tensor>> example);
  ~Compilation();

  /// The graph in primitive ops, neither simplified nor fused: what the interpreter runs.
  mlir::func::FuncOp unfused() const;
  /// The scheduled kernels.
  mlir::func::FuncOp fused() const;
  /// The kernel behind one of the plan's launches.
  KernelOp kernelOf(const Launch &launch) const;
  /// The value of each symbol in a call, given the value of every SizeId.
  std::map<std::string, int64_t, std::less<>> symbolValues(std::span<const int64_t> sizes) const;
  const FusionLog &fusions() const;
  const Options &options() const;
  const Parameters &parameters() const;
  const Executable &executable() const;
  const Backend &backend() const;
  /// The plan with the code of every variant, which needs no compiler to run.
  Plan completePlan() const;

  /// Whether none, some or all of the machine code so far came from the disk cache.
  enum class Warmth : uint8_t { Cold, Partial, Warm };
  Warmth warmth() const;
  /// One for the graph, and one for each kernel so far, whether compiled or found in that cache.
  uint64_t compileCount() const;

  enum class Listing : uint8_t { Fused, Llvm, Assembly };
  /// The last two cover every variant of every distinct kernel, with the instructions that the
  /// back end is named for.
  std::string list(Listing listing) const;
  /// The assembly of one variant of one of the plan's launches.
  std::string listVariant(const Variant &variant) const;

private:
  void build(const Model &model, const std::string &name, const Options &options,
             std::optional<std::span<const Tensor>> example);

  struct State;
  std::unique_ptr<State> state;
};

} // namespace fusec
