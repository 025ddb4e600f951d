// ONNX ops that depend on the order along an axis: running totals, and the largest elements.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

template <Combiner Combine>
void cumulative(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  n.scalarInput(1, n.input(1));
  int64_t axis = n.axisIn(n.integersInput(1).front(), x.rank());
  Expr length = x.size(axis);
  auto turned = [&](Value value) {
    return n.flag("reverse") ? n.slice(value, axis, length - 1, length, -1) : value;
  };
  Value terms = turned(x);
  if (n.flag("exclusive")) {
    Exprs sizes = x.sizes();
    sizes[axis] = 1;
    Value first = n.constant(identityOf(Combine, elementTypeOf(x)), sizes);
    terms = n.slice(n.concat(axis, {first, terms}), axis, 0, length);
  }
  n.output(x.with(turned(n.scan(Combine, terms, axis))));
}

void topK(NodeImporter &n) {
  Operand x = n.input(0, Numbers);
  int64_t axis = n.axisIn(n.integer("axis", -1), x.rank());
  Exprs counts = n.opset() < 10 ? Exprs{n.requiredAttribute<int64_t>("k")} : n.shapeInput(1);
  std::string problem =
      fmt::format("cannot take {} of {} elements", toString(counts), x.size(axis).str());
  if (counts.size() != 1)
    invalid("{}", problem);
  n.sizes().demand(atMost(0, counts.front()), problem);
  n.sizes().demand(atMost(counts.front(), x.size(axis)), problem);
  // Sorted results serve either way.
  n.ignoreAttribute("sorted");

  NamedAttrList options({n.getNamedAttr("axis", n.getI64IntegerAttr(axis)), n.option("k", counts),
                         n.flagOption("smallest", !n.flag("largest", true))});
  if (isUnsigned(x.type))
    options.append(n.flagOption("unsigned"));
  Exprs sizes = x.sizes();
  sizes[axis] = counts.front();
  ResultRange results = n.compositeWithResults(
      "top_k", x.value, {tensorType(sizes, elementTypeOf(x)), tensorType(sizes, n.getI64Type())},
      options);
  n.output(x.with(results[0]));
  n.output(Operand{results[1], DType::I64});
}

constexpr OpImporter kOps[] = {{"CumProd", cumulative<Combiner::Product>},
                               {"CumSum", cumulative<Combiner::Sum>},
                               {"TopK", topK}};

} // namespace

ArrayRef<OpImporter> orderOps() { return kOps; }

} // namespace fusec::onnx
