#pragma once

#include "compiler/Compilation.h"
#include "compiler/Model.h"
#include "compiler/Options.h"
#include "runtime/ThreadPool.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace fusec {

/// A model that can be called, from any number of threads. One compilation serves all sizes for
/// which its guards hold, but for a `tinyRowLength`; other inputs get another, which is kept. Every
/// member throws Error.
class Program {
public:
  Program(std::unique_ptr<Model> model, std::string name, Options options);

  const std::string &name() const { return modelName; }
  /// The compilation made without example inputs. Its plan has the model's signature.
  const Compilation &general() const { return first.compilation; }
  /// The compilation that takes these inputs, whose data may be null. An input with a negative
  /// stride counts as row-major, since `run` copies it.
  const Compilation &compilationFor(std::span<const Tensor> inputs) const;
  std::vector<Tensor> run(std::span<const Tensor> inputs,
                          const LaunchObserver &observer = nullptr) const;

private:
  /// A list that only grows, so that calls can walk it without a lock.
  struct Entry {
    Compilation compilation;
    /// The `tinyRowLength` of each of `openRows` that it was made for; empty for all 0.
    std::vector<int64_t> rowLengths;
    mutable std::atomic<const Entry *> next = nullptr;
  };

  bool isMadeFor(const Entry &entry, std::span<const Tensor> inputs) const;

  std::unique_ptr<Model> model;
  std::string modelName;
  Options options;
  LentThreads::Runner hostThreads;
  Entry first;
  /// The inputs whose last size is symbolic.
  std::vector<size_t> openRows;
  mutable std::mutex growing;
  mutable std::vector<std::unique_ptr<Entry>> later;
};

} // namespace fusec
