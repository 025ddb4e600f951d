// The ONNX importer, for a graph that was built in memory.
#pragma once

#include "compiler/frontends/Model.h"
#include "compiler/frontends/onnx/Proto.h"

namespace fusec::onnx {

/// `name` stands for a file's in messages. Throws Error.
std::unique_ptr<Model> makeModel(const ModelProto &model, const std::string &name);

/// Whether an op of the default domain has an importer.
bool isSupportedOp(llvm::StringRef op);

} // namespace fusec::onnx
