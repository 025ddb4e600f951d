#pragma once

#include "compiler/Program.h"

#include <memory>
#include <string>

namespace fusec {

/// All that it takes to compile a model again.
struct Source {
  std::string name;
  std::shared_ptr<const Model> model;
  Options options;

  static Source of(const std::shared_ptr<const llvm::MemoryBuffer> &file, Options options) {
    Weights weights = options.dryRun ? Weights::Skipped : Weights::Read;
    return {file->getBufferIdentifier().str(), readModel(file, weights), std::move(options)};
  }

  static Source ofText(llvm::StringRef mlir, llvm::StringRef name, Options options) {
    return of(llvm::MemoryBuffer::getMemBufferCopy(mlir, name), std::move(options));
  }

  std::unique_ptr<Program> compile() const {
    return std::make_unique<Program>(model, name, options);
  }
};

} // namespace fusec
