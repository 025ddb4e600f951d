#include "dialects/fuse/HostOps.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "dialects/fuse/HostOps.cpp.inc"

namespace fusec {
namespace {

LogicalResult verifyCast(Operation *op, Type host, RankedTensorType graph) {
  auto tensor = dyn_cast<RankedTensorType>(host);
  Type element = tensor ? tensor.getElementType() : host;
  if (element.isIndex())
    element = IntegerType::get(op->getContext(), 64);
  if (!hasSizes(graph) || element != graph.getElementType() ||
      failed(verifyCompatibleShape(tensor ? tensor.getShape() : ArrayRef<int64_t>(),
                                   graph.getShape())))
    return op->emitOpError("needs the shape and the elements of ")
           << host << " in the graph, with an expression for each '?'; got " << graph;
  return success();
}

} // namespace

LogicalResult EnterOp::verify() { return verifyCast(*this, getSource().getType(), getType()); }
LogicalResult LeaveOp::verify() { return verifyCast(*this, getType(), getSource().getType()); }

} // namespace fusec
