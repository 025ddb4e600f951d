// Importing the graph that is an attribute of a node.
#pragma once

#include "compiler/frontends/onnx/NodeImporter.h"

namespace fusec::onnx {

/// While it lives, new ops go to the end of `block`. What is assumed or evaluated meanwhile holds
/// only there, and is forgotten with it.
class RegionScope {
public:
  RegionScope(NodeImporter &n, mlir::Block *block);
  ~RegionScope();
  RegionScope(const RegionScope &) = delete;
  RegionScope &operator=(const RegionScope &) = delete;

private:
  NodeImporter &n;
  mlir::OpBuilder::InsertionGuard ownPlace;
  mlir::OpBuilder::InsertionGuard sharedPlace;
  Assumptions::Knowledge assumed;
  Evaluator::Mark evaluated;
};

bool hasBody(const NodeImporter &n, llvm::StringRef name);
const Body &findBody(const NodeImporter &n, llvm::StringRef name);

/// Throws Error once the bodies of a model have taken too many nodes.
void countNodes(ImportState &state, size_t count);

/// Imports the graph, once more, and gives its outputs.
ModelValues importBody(NodeImporter &n, const Body &body, llvm::ArrayRef<ModelValue> inputs);

} // namespace fusec::onnx
