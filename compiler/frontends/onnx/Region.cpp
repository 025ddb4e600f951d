#include "compiler/frontends/onnx/Region.h"

#include "compiler/frontends/onnx/ControlFlow.h"

using namespace mlir;

namespace fusec::onnx {

RegionScope::RegionScope(NodeImporter &n, Block *block)
    : n(n), ownPlace(n), sharedPlace(n.shared().builder), assumed(n.sizes().knowledge()),
      evaluated(n.evaluator().mark()) {
  n.setInsertionPointToEnd(block);
  n.shared().builder.setInsertionPointToEnd(block);
}

RegionScope::~RegionScope() {
  n.sizes().restore(std::move(assumed));
  n.evaluator().forgetSince(evaluated);
  n.shared().builder.setLoc(n.getLoc());
}

bool hasBody(const NodeImporter &n, StringRef name) {
  return llvm::any_of(n.source().bodies, [&](const Body &each) { return each.name == name; });
}

const Body &findBody(const NodeImporter &n, StringRef name) {
  const std::vector<Body> &bodies = n.source().bodies;
  auto body = llvm::find_if(bodies, [&](const Body &each) { return each.name == name; });
  if (body == bodies.end())
    invalid("its attribute '{}' is missing or is not a graph", name.str());
  return *body;
}

void countNodes(ImportState &state, size_t count) {
  state.nodesOfBodies += count;
  if (state.nodesOfBodies > kMaxNodes)
    fail("its control flow takes more than {} nodes to import; run the outer loop in the caller",
         kMaxNodes);
}

ModelValues importBody(NodeImporter &n, const Body &body, ArrayRef<ModelValue> inputs) {
  ImportState &state = n.shared();
  if (body.inputs.size() != inputs.size())
    invalid("its {} takes {} inputs, but must take {}", body.name, body.inputs.size(),
            inputs.size());
  countNodes(state, 1 + body.nodes.size());
  for (auto [id, value] : llvm::zip_equal(body.inputs, inputs))
    state.values[id] = value;
  importGraphNodes(state, body.nodes);
  state.builder.setLoc(n.getLoc());
  ModelValues outputs;
  outputs.reserve(body.outputs.size());
  for (ValueId id : body.outputs)
    outputs.push_back(state.values[id]);
  return outputs;
}

} // namespace fusec::onnx
