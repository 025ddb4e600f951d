// The ops of com.microsoft that each stand for a few of ONNX's own, such as a bias and a GELU.
#include "compiler/frontends/onnx/Ops.h"

#include <algorithm>
#include <limits>

using namespace mlir;

namespace fusec::onnx {
namespace {

/// Input 0 plus input 1, which has an element for each index of the last axis.
Operand withBias(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  if (x.rank() == 0)
    invalid("its input has rank 0, and so no axis for the bias");
  Value bias = n.withSizes(n.inputLike(1, x), x.sizes().back());
  return x.with(n.make<arith::AddFOp>(x.value, n.broadcast(bias, x.sizes())));
}

void fastGelu(NodeImporter &n) {
  Operand x = n.hasInput(1) ? withBias(n) : n.input(0, Floats);
  n.output(n.apply("gelu", x, n.option("approximate", "tanh")));
}

void quickGelu(NodeImporter &n) {
  n.output(n.apply("silu", n.input(0, Floats), n.option("alpha", n.real("alpha", 1.702F))));
}

/// `x` after the node's attribute `activation`, if any. `parameter` gives a number of that op by
/// its place and its name, or else the default.
Operand activated(NodeImporter &n, const Operand &x,
                  function_ref<double(size_t, StringRef, float)> parameter) {
  std::string name = n.choice("activation", {"", "Clip", "Elu", "HardSigmoid", "HardSwish",
                                             "LeakyRelu", "Relu", "Selu", "Sigmoid", "Softplus",
                                             "Softsign", "Tanh", "ThresholdedRelu"});
  auto alpha = [&](float fallback) { return n.option("alpha", parameter(0, "alpha", fallback)); };
  auto number = [&](size_t place, StringRef key, float fallback) {
    return x.with(n.constant(n.getFloatAttr(elementTypeOf(x), parameter(place, key, fallback))));
  };
  constexpr float kLargest = std::numeric_limits<float>::max();
  if (name == "Clip")
    return importAs(n, name, {x, number(0, "min", -kLargest), number(1, "max", kLargest)});
  if (name == "Elu")
    return n.apply("elu", x, alpha(1));
  if (name == "HardSigmoid")
    return n.apply("hard_sigmoid", x, {alpha(0.2F), n.option("beta", parameter(1, "beta", 0.5))});
  if (name == "LeakyRelu")
    return n.apply("leaky_relu", x, alpha(0.01F));
  if (name == "Selu")
    return n.apply("elu", x,
                   {alpha(1.67326319F), n.option("scale", parameter(1, "gamma", 1.05070102F))});
  if (name == "ThresholdedRelu")
    return importAs(
        n, "Where",
        {importAs(n, "Greater", {x, number(0, "alpha", 1)}), x, x.with(n.constantLike(x, 0))});
  return name.empty() ? x : importAs(n, name, x);
}

/// The two factors and any bias.
Operands productInputs(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  Operands operands{x, n.inputLike(1, x)};
  if (n.hasInput(2))
    operands.push_back(n.inputLike(2, x));
  return operands;
}

void fusedGemm(NodeImporter &n) {
  n.output(activated(n, importAs(n, "Gemm", productInputs(n)),
                     [&](size_t, StringRef name, float fallback) {
                       return n.real("activation_" + name.str(), fallback);
                     }));
}

void fusedConv(NodeImporter &n) {
  Operand y = importAs(n, "Conv", productInputs(n));
  if (n.hasInput(3))
    y = importAs(n, "Add", {y, n.withSizes(n.inputLike(3, y), y.sizes())});
  auto numbers = n.attribute<std::vector<float>>("activation_params");
  n.output(activated(n, y, [&](size_t place, StringRef name, float) -> double {
    if (!numbers || place >= numbers->size())
      invalid("its activation_params lack the activation's {}", name.str());
    return (*numbers)[place];
  }));
}

/// A factor of FusedMatMul, after the transposes whose names end in `letter`.
Operand arranged(NodeImporter &n, const Operand &x, char letter) {
  bool movesFirst = n.flag(fmt::format("transBatch{}", letter));
  bool swapsLast = n.flag(fmt::format("trans{}", letter));
  if (movesFirst && x.rank() < 3)
    invalid("its transBatch{} needs an input of rank 3 or more", letter);
  Integers order = axesBetween(0, x.rank());
  if (movesFirst)
    std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swapsLast && x.rank() > 1)
    std::swap(order.back(), order[order.size() - 2]);
  return x.with(n.transpose(x, order));
}

void fusedMatMul(NodeImporter &n) {
  Operand a = n.input(0, Floats);
  Operand y = importAs(n, "MatMul", {arranged(n, a, 'A'), arranged(n, n.inputLike(1, a), 'B')});
  double alpha = n.real("alpha", 1);
  n.output(alpha == 1 ? y : y.with(n.make<arith::MulFOp>(y.value, n.constantLike(y, alpha))));
}

constexpr OpImporter kOps[] = {
    {"com.microsoft.BiasGelu", [](NodeImporter &n) { n.output(n.apply("gelu", withBias(n))); }},
    {"com.microsoft.FastGelu", fastGelu},
    {"com.microsoft.FusedConv", fusedConv},
    {"com.microsoft.FusedGemm", fusedGemm},
    {"com.microsoft.FusedMatMul", fusedMatMul},
    {"com.microsoft.Gelu", [](NodeImporter &n) { n.output(n.apply("gelu", n.input(0, Floats))); }},
    {"com.microsoft.QuickGelu", quickGelu},
    {"com.microsoft.TransposeMatMul", fusedMatMul},
};

} // namespace

ArrayRef<OpImporter> fusedOps() { return kOps; }

} // namespace fusec::onnx
