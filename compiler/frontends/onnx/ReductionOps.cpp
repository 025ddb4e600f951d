// ONNX ops that combine the elements along some axes.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

using Reduction = Operand (*)(NodeImporter &, const Operand &, ArrayRef<int64_t>);

template <Combiner Signed, Combiner Unsigned = Signed>
Operand combine(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  bool hasSign = !isUnsigned(x.type) && x.type != DType::Bool;
  return x.with(n.reduce(hasSign ? Signed : Unsigned, x, axes));
}

constexpr Reduction kSum = combine<Combiner::Sum>;

/// Runs a reduction of integers in f64.
template <Reduction Formula>
Operand inFloats(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return n.cast(Formula(n, n.widened(x), axes), x.type);
}

Operand sumOfMagnitudes(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  if (isUnsigned(x.type))
    return kSum(n, x, axes);
  return kSum(
      n, x.with(isFloat(x.type) ? n.make<math::AbsFOp>(x.value) : n.make<math::AbsIOp>(x.value)),
      axes);
}

Operand sumOfSquares(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return kSum(n, x.with(createCombine(n, Combiner::Product, x, x)), axes);
}

Operand logOfSum(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return x.with(n.make<math::LogOp>(kSum(n, x, axes).value));
}

Operand mean(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return statistic(n, "mean", x, axes);
}

Operand l2Norm(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return statistic(n, "l2_norm", x, axes);
}

Operand logSumExp(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return statistic(n, "logsumexp", x, axes);
}

/// `AxesInputSince` is the opset that made the axes an input.
template <Reduction Formula, Kinds Allowed = Numbers, int64_t AxesInputSince = 18>
void reduction(NodeImporter &n) {
  Operand x = n.input(0, Allowed);
  Exprs given = n.movedList("axes", 1, AxesInputSince).value_or(Exprs());
  Integers axes = n.setOfAxes(n.numbersOf(given), x.rank());
  if (!n.flag("noop_with_empty_axes") && axes.empty())
    axes = axesBetween(0, x.rank());
  Operand result = Formula(n, x, axes);
  n.output(n.flag("keepdims", true) ? n.unsqueeze(result, axes) : result);
}

Exprs without(ArrayRef<Expr> sizes, ArrayRef<int64_t> axes) {
  Exprs kept(sizes);
  for (int64_t axis : llvm::reverse(axes))
    kept.erase(kept.begin() + axis);
  return kept;
}

/// The composite "argmax" or "argmin".
Operand indexOfExtreme(NodeImporter &n, StringRef name, const Operand &x, int64_t axis, bool last) {
  NamedAttrList options;
  options.set("axis", n.getI64IntegerAttr(axis));
  if (last)
    options.set("last", n.getUnitAttr());
  if (isUnsigned(x.type))
    options.set("unsigned", n.getUnitAttr());
  Type type = tensorType(without(x.sizes(), axis), n.getI64Type());
  return {n.composite(name, x.value, type, options), DType::I64};
}

void argExtreme(NodeImporter &n, StringRef name) {
  Operand x = n.input(0, Numbers);
  int64_t axis = n.axisIn(n.integer("axis", 0), x.rank());
  n.sizes().demand(less(0, x.size(axis)), "an empty axis has no extreme");
  Operand index = indexOfExtreme(n, name, x, axis, n.flag("select_last_index"));
  n.output(n.flag("keepdims", true) ? n.unsqueeze(index, axis) : index);
}

/// Before opset 13 a row of Softmax and its kin spans every axis from `axis` on.
Integers rowAxes(NodeImporter &n, const Operand &x) {
  int64_t axis = n.axisIn(n.integer("axis", n.opset() < 13 ? 1 : -1), x.rank());
  return axesBetween(axis, n.opset() < 13 ? x.rank() : axis + 1);
}

void softmax(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  n.output(n.apply("softmax", x, n.option("axes", rowAxes(n, x))));
}

void logSoftmax(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  n.output(logProbabilities(n, x, rowAxes(n, x)));
}

void hardmax(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Integers axes = rowAxes(n, x);
  int64_t axis = axes.front();
  Exprs from = x.sizes();
  Exprs sizes = without(from, axes);
  sizes.insert(sizes.begin() + axis, product(ArrayRef(from).slice(axis, axes.size())));
  Operand index = indexOfExtreme(n, "argmax", x.with(n.reshape(x, sizes)), axis, false);
  Value chosen = n.broadcast(n.unsqueeze(index, axis), sizes);
  Value isChosen =
      n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, chosen, n.iota(sizes, Expr::variable(axis)));
  n.output(n.cast({n.reshape(isChosen, from), DType::Bool}, x.type));
}

constexpr OpImporter kOps[] = {
    {"ArgMax", [](NodeImporter &n) { argExtreme(n, "argmax"); }},
    {"ArgMin", [](NodeImporter &n) { argExtreme(n, "argmin"); }},
    {"Hardmax", hardmax},
    {"LogSoftmax", logSoftmax},
    {"ReduceL1", reduction<sumOfMagnitudes>},
    {"ReduceL2", reduction<inFloats<l2Norm>>},
    {"ReduceLogSum", reduction<inFloats<logOfSum>>},
    {"ReduceLogSumExp", reduction<inFloats<logSumExp>>},
    {"ReduceMax", reduction<combine<Combiner::Max, Combiner::UnsignedMax>, AnyKind>},
    {"ReduceMean", reduction<inFloats<mean>>},
    {"ReduceMin", reduction<combine<Combiner::Min, Combiner::UnsignedMin>, AnyKind>},
    {"ReduceProd", reduction<combine<Combiner::Product>>},
    {"ReduceSum", reduction<kSum, Numbers, 13>},
    {"ReduceSumSquare", reduction<sumOfSquares>},
    {"Softmax", softmax},
};

} // namespace

Operand statistic(NodeImporter &n, StringRef name, const Operand &x, ArrayRef<int64_t> axes) {
  Type type = tensorType(without(x.sizes(), axes), elementTypeOf(x));
  return x.with(n.composite(name, x.value, type, n.option("axes", axes)));
}

Value spread(NodeImporter &n, const Operand &reduced, const Operand &x, ArrayRef<int64_t> axes) {
  return n.broadcast(n.unsqueeze(reduced, axes), x.sizes());
}

Operand logProbabilities(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes) {
  return n.apply("log_softmax", x, {n.option("axes", axes), n.flagOption("precise_peak")});
}

Operand normAlong(NodeImporter &n, const Operand &x, ArrayRef<int64_t> axes, int64_t p) {
  Type type = tensorType(without(x.sizes(), axes), elementTypeOf(x));
  return x.with(n.composite("p_norm", x.value, type,
                            {n.option("axes", axes), n.option("p", static_cast<double>(p))}));
}

ArrayRef<OpImporter> reductionOps() { return kOps; }

} // namespace fusec::onnx
