// The ops of com.microsoft that each stand for a few of ONNX's own, such as a bias and a GELU.
#include "compiler/frontends/onnx/Ops.h"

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

constexpr OpImporter kOps[] = {
    {"com.microsoft.BiasGelu", [](NodeImporter &n) { n.output(n.apply("gelu", withBias(n))); }},
    {"com.microsoft.FastGelu", fastGelu},
    {"com.microsoft.Gelu", [](NodeImporter &n) { n.output(n.apply("gelu", n.input(0, Floats))); }},
    {"com.microsoft.QuickGelu", quickGelu},
};

} // namespace

ArrayRef<OpImporter> fusedOps() { return kOps; }

} // namespace fusec::onnx
