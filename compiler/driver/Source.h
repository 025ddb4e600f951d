#pragma once

#include "compiler/driver/Program.h"

#include <filesystem>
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
    Source source{file->getBufferIdentifier().str(), readModel(file, weights), std::move(options)};
    std::vector<std::string> &files = source.options.sourceFiles = source.model->dataFiles();
    files.insert(files.begin(), source.name);
    // The process may change its working folder.
    for (std::error_code ignored; std::string &path : files)
      path = std::filesystem::absolute(path, ignored);
    return source;
  }

  static Source ofText(llvm::StringRef mlir, llvm::StringRef name, Options options) {
    return of(llvm::MemoryBuffer::getMemBufferCopy(mlir, name), std::move(options));
  }

  std::unique_ptr<Program> compile() const {
    return std::make_unique<Program>(model, name, options);
  }
};

} // namespace fusec
