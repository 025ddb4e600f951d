// What `fusec explain`, `fusec bench` and `fusec verify` print.
#pragma once

#include "compiler/Program.h"
#include "compiler/reference/Verify.h"
#include "compiler/report/Json.h"

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace fusec {

/// The same facts in two forms.
struct Report {
  std::string text;
  llvm::json::Object json;
  bool passed = true;
};

/// All that it takes to compile a model again.
struct Source {
  std::string name;
  std::function<std::unique_ptr<Model>()> read;
  Options options;

  static Source of(const std::shared_ptr<const llvm::MemoryBuffer> &file, Options options) {
    return {file->getBufferIdentifier().str(), [file] { return readModel(file); },
            std::move(options)};
  }

  std::unique_ptr<Program> compile() const {
    return std::make_unique<Program>(read(), name, options);
  }
};

/// Given inputs, whose data may be null, it also says which variants run and what they move.
Report explainReport(const Program &program, std::optional<std::span<const Tensor>> inputs);

/// Compiles afresh, so that only the disk cache can shorten the compile time. Each measurement
/// takes about `seconds`.
Report benchReport(const Source &source, std::span<const Tensor> inputs, double seconds);

Report verifyReport(const std::string &model, const VerifyReport &result);

} // namespace fusec
