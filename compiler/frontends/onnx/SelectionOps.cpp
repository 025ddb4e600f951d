// ONNX ops that sort their input, and keep as much of it as the data decide.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

void unique(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = 0;
  if (std::optional<int64_t> given = n.attribute<int64_t>("axis"))
    axis = n.axisIn(*given, x.rank());
  else
    x = x.with(n.reshape(x, product(x.sizes())));
  NamedAttrList options({n.getNamedAttr("axis", n.getI64IntegerAttr(axis)),
                         n.flagOption("unsorted", !n.flag("sorted", true))});
  if (isUnsigned(x.type))
    options.append(n.flagOption("unsigned"));
  Type list = tensorType(x.size(axis), n.getI64Type());
  ResultRange results = n.compositeWithResults(
      "unique", x.value, {x.value.getType(), list, list, list, tensorType({}, n.getI64Type())},
      options);
  Expr count = n.readSize(results[4], "distinct", x.size(axis));
  n.output(x.with(n.slice(results[0], axis, 0, count)));
  n.output(Operand{n.slice(results[1], 0, 0, count), DType::I64});
  n.output(Operand{results[2], DType::I64});
  n.output(Operand{n.slice(results[3], 0, 0, count), DType::I64});
}

void nonMaxSuppression(NodeImporter &n) {
  Operand boxes = n.input(0, Floats);
  Operand scores = n.inputLike(1, boxes);
  if (boxes.rank() != 3 || scores.rank() != 3)
    invalid(
        "needs boxes [batches, boxes, 4] and scores [batches, classes, boxes], but has {} and {}",
        toString(boxes.sizes()), toString(scores.sizes()));
  boxes = n.withSizes(boxes, {scores.size(0), scores.size(2), 4});
  int64_t format = n.integer("center_point_box", 0);
  if (format != 0 && format != 1)
    invalid("its attribute 'center_point_box' must be 0 or 1, but is {}", format);

  auto scalarOrZero = [&](size_t index, const Operand &like) {
    return n.hasInput(index) ? n.scalarInput(index, like).value
                             : n.constant(n.getZeroAttr(elementTypeOf(like)));
  };
  Operand zero{n.constant(n.getI64IntegerAttr(0)), DType::I64};
  SmallVector<Value> operands = {boxes, scores, scalarOrZero(2, zero), scalarOrZero(3, boxes)};
  if (n.hasInput(4))
    operands.push_back(n.scalarInput(4, boxes));
  Expr most = product(scores.sizes());
  ResultRange results =
      n.compositeWithResults("non_max_suppression", operands,
                             {tensorType({most, 3}, n.getI64Type()), zero.value.getType()},
                             n.flagOption("centers", format == 1));
  Expr count = n.readSize(results[1], "boxes", most);
  n.output(Operand{n.slice(results[0], 0, 0, count), DType::I64});
}

constexpr OpImporter kOps[] = {{"NonMaxSuppression", nonMaxSuppression}, {"Unique", unique}};

} // namespace

ArrayRef<OpImporter> selectionOps() { return kOps; }

} // namespace fusec::onnx
