// Fourier transforms, windows and the mel scale.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Expr sizeInput(NodeImporter &n, size_t index, int64_t least) {
  Exprs sizes = n.shapeInput(index);
  if (sizes.size() != 1)
    invalid("its {} must have one element, but has {}", n.describeInput(index), sizes.size());
  n.sizes().demand(atMost(least, sizes.front()),
                   fmt::format("its {} must be at least {}", n.describeInput(index), least));
  return sizes.front();
}

NamedAttribute sizeOption(NodeImporter &n, StringRef name, const Expr &size) {
  return n.option(name, ArrayRef(size));
}

/// With a last axis of 1 for real numbers, or of 2 for complex ones.
Operand signalInput(NodeImporter &n, Operand x, bool mustBeReal) {
  if (x.rank() < 2)
    invalid("its signal has rank {}, and needs at least 2", x.rank());
  Exprs sizes = x.sizes();
  std::string problem =
      fmt::format("its signal has the sizes {}, but the last must be 1{}", toString(sizes),
                  mustBeReal ? ", since only a real signal has a one-sided spectrum" : " or 2");
  Expr parts = mustBeReal || n.sizes().decide(equal(sizes.back(), 1)) ? 1 : 2;
  n.sizes().demand(equal(std::exchange(sizes.back(), parts), parts), problem);
  return n.withSizes(x, sizes);
}

int64_t axisOfTransform(NodeImporter &n, int64_t rank) {
  int64_t given = n.opset() < 20 ? n.integer("axis", 1) : -2;
  if (n.opset() >= 20 && n.hasInput(2)) {
    Integers list = n.integersInput(2);
    if (list.size() != 1)
      invalid("its {} must have one element, but has {}", n.describeInput(2), list.size());
    given = list.front();
  }
  int64_t axis = NodeImporter::axisIn(given, rank);
  if (axis == rank - 1)
    invalid("axis {} is the last, which holds the parts of complex numbers", given);
  return axis;
}

void dft(NodeImporter &n) {
  bool isInverse = n.flag("inverse");
  bool isOneSided = n.flag("onesided");
  bool givesReals = isInverse && isOneSided;
  Operand x = signalInput(n, n.input(0, Floats), isOneSided && !isInverse);
  int64_t axis = axisOfTransform(n, x.rank());
  Expr length = givesReals ? 2 * x.size(axis) - 2 : x.size(axis);
  if (n.hasInput(1))
    length = sizeInput(n, 1, 1);
  n.sizes().demand(atMost(1, length),
                   fmt::format("axis {} of its signal, {}, is too short for a transform", axis,
                               toString(x.sizes())));
  Exprs sizes = x.sizes();
  sizes[axis] = isOneSided && !isInverse ? floorDiv(length, 2) + 1 : length;
  sizes.back() = givesReals ? 1 : 2;
  checkSizes(sizes);
  n.output(x.with(n.composite("dft", x.value, tensorType(sizes, elementTypeOf(x)),
                              {n.getNamedAttr("axis", n.getI64IntegerAttr(axis)),
                               sizeOption(n, "length", length), n.flagOption("inverse", isInverse),
                               n.flagOption("onesided", isOneSided)})));
}

void stft(NodeImporter &n) {
  enum : uint8_t { Signal, Step, Window, Length };
  Operand x = n.input(Signal, Floats);
  // PyTorch's exporter leaves out the last axis of a real signal, and ONNX Runtime allows that.
  if (x.rank() == 2)
    x = n.unsqueeze(x, 2);
  if (x.rank() != 3)
    invalid("its signal has rank {}, not 3", x.rank());
  bool isOneSided = n.flag("onesided", true);
  x = signalInput(n, x, isOneSided);
  Expr step = sizeInput(n, Step, 1);
  SmallVector<Value> operands = {x};
  Expr length = n.hasInput(Length) ? sizeInput(n, Length, 1) : x.size(1);
  if (n.hasInput(Window)) {
    Operand window = n.inputLike(Window, x);
    if (window.rank() != 1)
      invalid("its window has rank {}, not 1", window.rank());
    length = n.sizes().unify(window.size(0), n.hasInput(Length) ? length : window.size(0),
                             fmt::format("its window has {} elements, and a frame {}",
                                         window.size(0).str(), length.str()));
    operands.push_back(n.withSizes(window, length));
  }
  n.sizes().demand(atMost(1, length), "its frames are empty");
  n.sizes().demand(atMost(length, x.size(1)),
                   fmt::format("its signal of {} samples is shorter than a frame of {}",
                               x.size(1).str(), length.str()));
  Exprs sizes = {x.size(0), floorDiv(x.size(1) - length, step) + 1,
                 isOneSided ? floorDiv(length, 2) + 1 : length, 2};
  n.output(x.with(n.composite("stft", operands, tensorType(sizes, elementTypeOf(x)),
                              {sizeOption(n, "length", length), sizeOption(n, "step", step),
                               n.flagOption("onesided", isOneSided)})));
}

/// Computes a table in f64, and gives it in the type that the node asks for.
void table(NodeImporter &n, StringRef composite, ValueRange operands, ArrayRef<Expr> sizes,
           ArrayRef<NamedAttribute> options) {
  DType type = elementTypeFor(n.integer("output_datatype", 1), "its result");
  if (type == DType::Bool || isStorageType(type))
    invalid("its result cannot have the element type {}", toString(type));
  Value wide = n.composite(composite, operands, tensorType(sizes, n.getF64Type()), options);
  n.output(Operand{n.convert(wide, typeFor(type, n), false, isUnsigned(type)), type});
}

void window(NodeImporter &n, ArrayRef<double> coefficients) {
  Expr size = sizeInput(n, 0, 0);
  SmallVector<NamedAttribute> options = {sizeOption(n, "size", size),
                                         n.flagOption("symmetric", !n.flag("periodic", true))};
  for (auto [index, coefficient] : llvm::enumerate(coefficients))
    options.push_back(n.option(fmt::format("a{}", index), coefficient));
  table(n, "cosine_window", {}, size, options);
}

void hammingWindow(NodeImporter &n) {
  if (n.opset() < 29)
    return window(n, {25.0 / 46, 21.0 / 46});
  window(n, {n.real("alpha", 0.54F), n.real("beta", 0.46F)});
}

void melWeightMatrix(NodeImporter &n) {
  Expr bands = sizeInput(n, 0, 0);
  Expr length = sizeInput(n, 1, 0);
  Operand rate = n.cast(n.scalarInput(2, n.input(2, SignedIntegers)), DType::F64);
  Operand low = n.scalarInput(3, n.input(3, Floats));
  table(n, "mel_weights", {rate.value, low.value, n.scalarInput(4, low).value},
        {floorDiv(length, 2) + 1, bands},
        {sizeOption(n, "bands", bands), sizeOption(n, "length", length)});
}

constexpr OpImporter kOps[] = {
    {"BlackmanWindow", [](NodeImporter &n) { window(n, {0.42, 0.5, 0.08}); }},
    {"DFT", dft},
    {"HammingWindow", hammingWindow},
    {"HannWindow", [](NodeImporter &n) { window(n, {0.5, 0.5}); }},
    {"MelWeightMatrix", melWeightMatrix},
    {"STFT", stft},
};

} // namespace

ArrayRef<OpImporter> signalOps() { return kOps; }

} // namespace fusec::onnx
