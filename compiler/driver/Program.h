#pragma once

#include "compiler/driver/Compilation.h"
#include "compiler/frontends/FixedValues.h"
#include "compiler/frontends/Model.h"
#include "compiler/support/Options.h"
#include "runtime/threads/ThreadPool.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// A model that can be called, from any number of threads. One compilation serves all sizes for
/// which its guards hold, but for a `tinyRowLength` and `FixedValues`; other inputs get another.
/// The first few of those are kept for good, and of the rest the most recently used. Every member
/// throws Error.
class Program {
public:
  Program(std::shared_ptr<const Model> model, std::string name, Options options);

  const std::string &name() const { return modelName; }
  /// The compilation made without example inputs, for its signature. If `needsValues`, it has
  /// nothing else, and the sizes of its outputs mean nothing.
  const Compilation &signature() const { return first.compilation; }
  /// Whether the model cannot be compiled without the values of some input.
  bool needsValues() const { return first.values.missingInput().has_value(); }
  /// The same compilation, to be shown or run. Fails if `needsValues`.
  const Compilation &general() const;
  /// The compilation that takes these inputs, whose data may be null unless it decides a size. An
  /// input with a negative stride counts as row-major, since `run` copies it.
  std::shared_ptr<const Compilation> compilationFor(std::span<const Tensor> inputs) const;
  /// The same, but not one whose branches or loops turn these inputs down. It may run to find that
  /// out, and so update them.
  std::shared_ptr<const Compilation> compilationThatRuns(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  /// Runs what `compilationThatRuns` gave and no other, so the observer knows whose launches it
  /// sees.
  std::vector<Tensor> observe(const Compilation &compilation, std::span<const Tensor> inputs,
                              const LaunchObserver &observer) const;
  /// Makes all the code and prepares the weights of each compilation that exists. From then on
  /// `run` gives those any inputs that keep their guards, or copies of them.
  void warmUp() const;
  /// The sum of that of each compilation that there has been.
  uint64_t compileCount() const;

private:
  struct Entry {
    Compilation compilation;
    FixedValues values{compilation.unfused()};
    /// The `tinyRowLength` of each of `openRows` that it was made for; empty for all 0.
    std::vector<int64_t> rowLengths;
    /// The inputs that it was made for, without their data.
    std::vector<Tensor> example;
    /// Those kept for good form a list that only grows, so that calls can walk it without a lock.
    mutable std::atomic<const Entry *> next = nullptr;
    mutable std::atomic<bool> isWarm = false;
  };

  using Entries = std::vector<std::shared_ptr<const Entry>>;

  /// Passes over `refused`, whose branches or loops have turned these inputs down.
  std::shared_ptr<const Entry> entryFor(std::span<const Tensor> inputs,
                                        const Entries &refused) const;
  /// Gives the entry that ran to the end, too.
  std::pair<std::shared_ptr<const Entry>, std::vector<Tensor>>
  compileAndRun(std::span<const Tensor> inputs, const CallSeed &seed) const;
  [[noreturn]] void refuse(const Mismatch &mismatch, std::span<const Tensor> inputs) const;
  bool isMadeFor(const Entry &entry, std::span<const Tensor> inputs) const;
  void keep(std::shared_ptr<const Entry> entry) const;
  /// For inputs that no warm compilation was made for. Nothing if they break the guards of all.
  std::optional<std::vector<Tensor>> runWarm(std::span<const Tensor> inputs,
                                             const CallSeed &seed) const;

  std::shared_ptr<const Model> model;
  std::string modelName;
  Options options;
  LentThreads::Runner hostThreads;
  SeedSequence seeds;
  Entry first;
  /// The inputs whose last size is symbolic.
  std::vector<size_t> openRows;
  mutable std::mutex growing;
  /// The rest of that list, then the others from the least to the most recently used.
  mutable std::vector<std::shared_ptr<const Entry>> later;
  /// That of the entries which have left `later`.
  mutable uint64_t pastCompileCount = 0;
  mutable std::atomic<bool> isWarm = false;
};

} // namespace fusec
