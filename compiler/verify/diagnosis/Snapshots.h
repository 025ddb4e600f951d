#pragma once

#include "compiler/driver/Source.h"
#include "compiler/interpreter/Interpreter.h"

namespace fusec {

/// A fresh compilation of a model for some inputs, with its graph after each optimising step.
class Snapshots {
public:
  /// The inputs must outlive it. Throws Error.
  Snapshots(Source source, std::span<const Tensor> inputs);

  struct Snapshot {
    PipelineStep step;
    mlir::OwningOpRef<mlir::ModuleOp> module;

    mlir::func::FuncOp function() const {
      return *module.get().getOps<mlir::func::FuncOp>().begin();
    }
  };
  /// The first has the layouts of the inputs as views, and is otherwise the unfused graph.
  const std::vector<Snapshot> &all() const { return parsed; }
  const Compilation &compilation() const { return *compiled; }

  /// The inputs as a snapshot takes them: one with strides is all the memory that they cover.
  std::vector<Tensor> argumentsOf(const Snapshot &snapshot) const;
  /// The model's outputs, as the interpreter computes them from a snapshot. `symbols` gets the
  /// last value of each symbol.
  std::vector<Tensor> interpret(const Snapshot &snapshot,
                                const reference::ResultObserver &observer = nullptr,
                                reference::Symbols *symbols = nullptr) const;

private:
  std::span<const Tensor> inputs;
  /// Of the latest compilation.
  std::vector<std::pair<PipelineStep, std::string>> texts;
  std::unique_ptr<Program> program;
  std::shared_ptr<const Compilation> compiled;
  reference::Symbols symbolValues;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::vector<Snapshot> parsed;
};

} // namespace fusec
