// The steps of optimizers in the domain ai.onnx.preview.training.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// One update of any number of tensors. The inputs are a rate, a count of steps, the tensors, their
/// gradients, and each kind of their state in turn.
class Optimizer {
public:
  explicit Optimizer(NodeImporter &n)
      : n(n), rate(n.cast(n.scalarInput(0, n.input(0, Floats)), DType::F64)),
        step(n.cast(n.scalarInput(1, {nullptr, DType::I64}), DType::F64)) {}

  void adagrad() {
    Value slowed = divide(rate, add(times(n.real("decay_factor", 0), step), 1));
    double epsilon = n.real("epsilon", 1e-6F);
    update(1, [&](Value x, Value gradient, ArrayRef<Value> state) {
      Value squares = add(state[0], multiply(gradient, gradient));
      Value direction = divide(gradient, add(n.make<math::SqrtOp>(squares), epsilon));
      return Values{descend(x, slowed, direction), squares};
    });
  }

  void adam() {
    double alpha = n.real("alpha", 0.9F);
    double beta = n.real("beta", 0.999F);
    double epsilon = n.real("epsilon", 1e-6F);
    double kept = 1 - n.real("norm_coefficient_post", 0);
    auto bias = [&](double decay) {
      return add(times(-1, n.make<math::PowFOp>(n.constantLike(step, decay), step)), 1);
    };
    Value scaled = multiply(rate, n.make<math::SqrtOp>(bias(beta)));
    Value corrected = afterFirstStep(divide(scaled, bias(alpha)), rate);
    update(2, [&](Value x, Value gradient, ArrayRef<Value> state) {
      Value mean = mix(alpha, state[0], gradient);
      Value squares = mix(beta, state[1], multiply(gradient, gradient));
      Value direction = divide(mean, add(n.make<math::SqrtOp>(squares), epsilon));
      return Values{times(kept, descend(x, corrected, direction)), mean, squares};
    });
  }

  void momentum() {
    double alpha = n.requiredAttribute<float>("alpha");
    Value beta = n.constantLike(rate, n.requiredAttribute<float>("beta"));
    Value share = afterFirstStep(beta, n.constantLike(rate, 1));
    bool looksAhead = n.choice("mode", {"standard", "nesterov"}) == "nesterov";
    update(1, [&](Value x, Value gradient, ArrayRef<Value> state) {
      Value old = times(alpha, state[0]);
      Value speed = add(old, multiply(spreadLike(x, share), gradient));
      return Values{descend(x, rate, looksAhead ? add(gradient, times(alpha, speed)) : speed),
                    speed};
    });
  }

private:
  using Values = SmallVector<Value, 3>;

  /// `rule` gives the new tensor, and then its new state.
  void update(size_t states, function_ref<Values(Value, Value, ArrayRef<Value>)> rule) {
    size_t kinds = 2 + states;
    size_t count = (n.inputCount() - 2) / kinds;
    if (count == 0 || n.inputCount() != 2 + count * kinds)
      invalid("it needs {} inputs for each tensor, after the rate and the count of steps", kinds);
    double decay = n.real("norm_coefficient", 0);
    Operands results((1 + states) * count);
    for (size_t tensor = 0; tensor < count; ++tensor) {
      Operands given = {n.input(2 + tensor, Floats)};
      for (size_t kind = 1; kind < kinds; ++kind)
        given.push_back(n.inputLike(2 + kind * count + tensor, given.front()));
      n.broadcastTogether(given);
      Value gradient = add(times(decay, given[0]), given[1].value);
      Values next = rule(given[0], gradient, valuesOf(ArrayRef(given).drop_front(2)));
      for (auto [kind, value] : llvm::enumerate(next))
        results[kind * count + tensor] = given.front().with(value);
    }
    for (const Operand &result : results)
      n.output(result);
  }

  Value add(Value a, Value b) { return n.make<arith::AddFOp>(a, b); }
  Value add(Value a, double b) { return add(a, n.constantLike(a, b)); }
  Value multiply(Value a, Value b) { return n.make<arith::MulFOp>(a, b); }
  Value times(double a, Value b) { return multiply(n.constantLike(b, a), b); }
  Value divide(Value a, Value b) { return n.make<arith::DivFOp>(a, b); }
  Value mix(double share, Value old, Value fresh) {
    Value faded = times(share, old);
    return add(faded, times(1 - share, fresh));
  }
  Value spreadLike(Value x, Value scalar) {
    return n.broadcast(n.convert(scalar, elementTypeOf(x)), sizesOf(x));
  }
  Value descend(Value x, Value length, Value direction) {
    return n.make<arith::SubFOp>(x, multiply(spreadLike(x, length), direction));
  }
  Value afterFirstStep(Value later, Value first) {
    Value isLater = n.make<arith::CmpFOp>(arith::CmpFPredicate::OGT, step, n.constantLike(step, 0));
    return n.make<arith::SelectOp>(isLater, later, first);
  }

  NodeImporter &n;
  /// Both in f64, with rank 0.
  Value rate;
  Value step;
};

constexpr OpImporter kOps[] = {
    {"ai.onnx.preview.training.Adagrad", [](NodeImporter &n) { Optimizer(n).adagrad(); }},
    {"ai.onnx.preview.training.Adam", [](NodeImporter &n) { Optimizer(n).adam(); }},
    {"ai.onnx.preview.training.Momentum", [](NodeImporter &n) { Optimizer(n).momentum(); }}};

} // namespace

ArrayRef<OpImporter> optimizerOps() { return kOps; }

} // namespace fusec::onnx
