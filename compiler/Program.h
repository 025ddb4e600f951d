#pragma once

#include "compiler/Model.h"
#include "dialects/Fuse.h"
#include "runtime/Executable.h"

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace fusec {

struct Options {
  /// "native", "x86-64", "x86-64-v2", "x86-64-v3" or "x86-64-v4": a limit on the instructions used.
  std::string cpu = "native";
  /// 0 means every usable core.
  unsigned threads = 0;
  /// Without it, each primitive op is a kernel of its own.
  bool fuse = true;
  /// A folder to get the IR after each stage.
  std::string saveGraphs;
  /// Runs the verifier after every pass, and parses the printed IR again.
  bool verifyStages = false;
};

/// A model compiled under one set of assumptions about sizes and strides. Immutable.
class Compilation {
public:
  struct State;
  explicit Compilation(std::unique_ptr<State> state);
  ~Compilation();

  /// The graph in primitive ops, neither simplified nor fused: what the interpreter runs.
  mlir::func::FuncOp unfused() const;
  /// The scheduled kernels.
  mlir::func::FuncOp fused() const;
  /// The kernel behind one of the plan's launches.
  KernelOp kernelOf(const Launch &launch) const;
  /// The value of each symbol in a call, given the value of every SizeId.
  std::map<std::string, int64_t, std::less<>> symbolValues(std::span<const int64_t> sizes) const;
  const Parameters &parameters() const;
  const Executable &executable() const;
  /// The CPU whose schedules were chosen, such as "x86-64-v3".
  std::string cpu() const;

  enum class Listing : uint8_t { Fused, Llvm, Assembly };
  /// The last two cover every variant of every distinct kernel.
  std::string list(Listing listing) const;

private:
  std::unique_ptr<State> state;
};

/// A model that can be called, from any number of threads. One compilation serves all sizes for
/// which its guards hold; other inputs get another, which is kept. Every member throws Error.
class Program {
public:
  /// Imports, fuses and plans. Machine code is made when a call first needs it.
  Program(std::unique_ptr<Model> model, std::string name, Options options);
  ~Program();

  const std::string &name() const;
  /// The compilation made without example inputs. Its plan has the model's signature.
  const Compilation &general() const;
  /// The compilation that takes these inputs, whose data may be null.
  const Compilation &compilationFor(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs,
                          const LaunchObserver &observer = nullptr) const;

private:
  struct State;
  std::unique_ptr<State> state;
};

} // namespace fusec
