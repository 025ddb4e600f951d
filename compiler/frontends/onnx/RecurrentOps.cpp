// Recurrent layers, and other ops of which each step needs the one before.
#include "compiler/frontends/onnx/Quantization.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

enum Input : uint8_t {
  X,
  W,
  R,
  Bias,
  Lengths,
  FirstState,
  Peepholes = 7,
  InputScale,
  StateScale = 10
};

struct ActivationKind {
  StringLiteral name;
  StringLiteral inComposite;
  /// The defaults of those that it takes.
  std::optional<float> alpha;
  std::optional<float> beta;
};

constexpr ActivationKind kActivations[] = {{"Affine", "affine", 1, 0},
                                           {"Elu", "elu", 1},
                                           {"HardSigmoid", "hard_sigmoid", 0.2F, 0.5F},
                                           {"LeakyRelu", "leaky_relu", 0.01F},
                                           {"Relu", "relu"},
                                           {"ScaledTanh", "scaled_tanh", 1, 1},
                                           {"Sigmoid", "sigmoid"},
                                           {"Softplus", "softplus"},
                                           {"Softsign", "softsign"},
                                           {"Tanh", "tanh"},
                                           {"ThresholdedRelu", "thresholded_relu", 1}};

const ActivationKind &findActivation(StringRef name) {
  for (const ActivationKind &kind : kActivations)
    if (name.equals_insensitive(kind.name))
      return kind;
  invalid("its activation \"{}\" is unknown, and must be one of: {}", name.str(),
          llvm::join(llvm::map_range(kActivations, std::mem_fn(&ActivationKind::name)), ", "));
}

class Layer {
public:
  /// `roles` names the composite's activations, in the order of the node's.
  Layer(NodeImporter &n, int64_t gates, size_t states, ArrayRef<StringRef> roles)
      : n(n), gates(gates), states(states), isBatchFirst(n.opset() >= 14 && n.flag("layout")),
        x(n.input(X, Floats)) {
    std::string direction = n.choice("direction", {"forward", "reverse", "bidirectional"});
    directions = direction == "bidirectional" ? 2 : 1;
    options.append(n.flagOption("reverse", direction == "reverse"));
    if (std::optional<float> clip = n.attribute<float>("clip")) {
      if (!(*clip > 0))
        invalid("its attribute 'clip' is {}, but must be positive", *clip);
      options.append(n.option("clip", *clip));
    }
    // The first opsets say with this whether the first output is there.
    if (n.opset() < 7)
      n.ignoreAttribute("output_sequence");
    readActivations(roles);
    x = batchSecond(x, X);
  }

  void setFlag(StringRef option, bool value) { options.append(n.flagOption(option, value)); }

  Operand weights(size_t index) { return n.inputLike(index, x); }

  /// com.microsoft has them transposed, with a scale for each direction or for each column.
  Operand quantizedWeights(size_t index, size_t scaleIndex) {
    Operand levels = ofRank(levelsInput(n, index), index, 3);
    Operand scale = n.inputLike(scaleIndex, x);
    Exprs sizes = {levels.size(0), levels.size(2)};
    bool isPerColumn = scale.rank() == 2;
    sizes.resize(isPerColumn ? 2 : 1);
    Quantization quantization{n.withSizes(scale, sizes),
                              unlessZero(n.withSizes(n.inputLike(scaleIndex + 1, levels), sizes)),
                              0};
    levels = levels.with(n.transpose(levels, {0, 2, 1}));
    if (!isPerColumn)
      return dequantized(n, levels, quantization);
    auto flatten = [&](Operand &list) { list = list.with(n.reshape(list, product(sizes))); };
    flatten(quantization.scale);
    if (quantization.zeroPoint)
      flatten(*quantization.zeroPoint);
    Operand rows = levels.with(n.reshape(levels, {product(sizes), levels.size(2)}));
    rows = dequantized(n, rows, quantization);
    return rows.with(n.reshape(rows, levels.sizes()));
  }

  void run(StringRef composite, const Operand &inputWeights, const Operand &stateWeights) {
    Expr hidden = ofRank(stateWeights, R, 3).size(2);
    if (std::optional<int64_t> declared = n.attribute<int64_t>("hidden_size"))
      hidden = n.sizes().unify(
          hidden, *declared,
          fmt::format("its attribute 'hidden_size' is {}, but its {} is for {} units", *declared,
                      n.describeInput(R), hidden.str()));
    Expr width = gates * hidden;
    Exprs state = {directions, x.size(1), hidden};
    SmallVector<Value> operands = {x, shaped(inputWeights, W, {directions, width, x.size(2)}),
                                   shaped(stateWeights, R, {directions, width, hidden}),
                                   orZeros(Bias, {directions, 2 * width})};
    for (size_t index = FirstState; index < FirstState + states; ++index)
      operands.push_back(n.hasInput(index)
                             ? shaped(batchSecond(weights(index), index), index, state)
                             : orZeros(index, state));
    if (states == 2 && n.hasInput(Peepholes))
      operands.push_back(orZeros(Peepholes, {directions, 3 * hidden}));
    if (n.hasInput(Lengths))
      operands.push_back(
          n.cast(shaped(n.input(Lengths, SignedIntegers), Lengths, state[1]), DType::I64));

    SmallVector<Type> types(1 + states, tensorType(state, elementTypeOf(x)));
    types.front() = tensorType({x.size(0), directions, x.size(1), hidden}, elementTypeOf(x));
    ResultRange results = n.compositeWithResults(composite, operands, types, options);
    n.output(x.with(isBatchFirst ? n.transpose(results.front(), {2, 0, 1, 3}) : results.front()));
    for (Value last : results.drop_front())
      n.output(x.with(isBatchFirst ? n.transpose(last, {1, 0, 2}) : last));
  }

private:
  void readActivations(ArrayRef<StringRef> roles) {
    auto alphas =
        n.attribute<std::vector<float>>("activation_alpha").value_or(std::vector<float>());
    auto betas = n.attribute<std::vector<float>>("activation_beta").value_or(std::vector<float>());
    auto names = n.attribute<std::vector<std::string>>("activations");
    if (!names || names->empty())
      return;
    // RNN's default has two entries for any direction, and exporters write that out.
    if (gates == 1 && names->size() == 2)
      names->resize(directions);
    if (names->size() != directions * roles.size())
      invalid("it has {} activations, but needs {}", names->size(), directions * roles.size());
    size_t nextAlpha = 0;
    size_t nextBeta = 0;
    for (auto [index, name] : llvm::enumerate(*names)) {
      const ActivationKind &kind = findActivation(name);
      std::string option =
          (index < roles.size() ? "" : "reverse_") + roles[index % roles.size()].str();
      options.append(n.option(option, kind.inComposite));
      // Only an activation that needs a number takes one from the list.
      auto take = [&](StringRef suffix, std::optional<float> fallback, ArrayRef<float> list,
                      size_t &next) {
        if (fallback)
          options.append(
              n.option(option + suffix.str(), next < list.size() ? list[next++] : *fallback));
      };
      take("_alpha", kind.alpha, alphas, nextAlpha);
      take("_beta", kind.beta, betas, nextBeta);
    }
  }

  Operand ofRank(const Operand &operand, size_t index, int64_t rank) const {
    if (operand.rank() != rank)
      invalid("its {} has rank {}, not {}", n.describeInput(index), operand.rank(), rank);
    return operand;
  }

  Operand shaped(const Operand &operand, size_t index, ArrayRef<Expr> sizes) {
    Exprs given = ofRank(operand, index, std::ssize(sizes)).sizes();
    for (auto [size, needed] : llvm::zip_equal(given, sizes))
      n.sizes().demand(equal(size, needed),
                       fmt::format("its {} gives the sizes {}, where {} are needed",
                                   n.describeInput(index), toString(given), toString(sizes)));
    return operand.with(n.view(operand, sizes, identityIndex(sizes.size())));
  }

  Value orZeros(size_t index, ArrayRef<Expr> sizes) {
    if (!n.hasInput(index))
      return n.constant(n.getZeroAttr(elementTypeOf(x)), sizes);
    return shaped(weights(index), index, sizes);
  }

  Operand batchSecond(const Operand &operand, size_t index) {
    ofRank(operand, index, 3);
    return isBatchFirst ? operand.with(n.transpose(operand, {1, 0, 2})) : operand;
  }

  NodeImporter &n;
  int64_t gates;
  size_t states;
  bool isBatchFirst;
  int64_t directions = 1;
  Operand x;
  NamedAttrList options;
};

void rnn(NodeImporter &n) {
  Layer layer(n, 1, 1, {"candidate"});
  Operand inputWeights = layer.weights(W);
  layer.run("rnn", inputWeights, layer.weights(R));
}

void gru(NodeImporter &n) {
  Layer layer(n, 3, 1, {"gate", "candidate"});
  layer.setFlag("linear_before_reset", n.integer("linear_before_reset", 0) != 0);
  Operand inputWeights = layer.weights(W);
  layer.run("gru", inputWeights, layer.weights(R));
}

template <bool IsQuantized>
void lstm(NodeImporter &n) {
  Layer layer(n, 4, 2, {"gate", "candidate", "output"});
  layer.setFlag("couple_gates", n.flag("input_forget"));
  layer.setFlag("quantize", IsQuantized);
  Operand inputWeights = IsQuantized ? layer.quantizedWeights(W, InputScale) : layer.weights(W);
  layer.run("lstm", inputWeights,
            IsQuantized ? layer.quantizedWeights(R, StateScale) : layer.weights(R));
}

void det(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  if (x.rank() < 2)
    invalid("its input has rank {}, and so holds no matrix", x.rank());
  Exprs sizes = x.sizes();
  Expr side = n.sizes().unify(
      x.size(x.rank() - 2), sizes.back(),
      fmt::format("its input has the sizes {}, but must hold square matrices", toString(sizes)));
  sizes.back() = sizes[x.rank() - 2] = side;
  Type result = tensorType(ArrayRef(sizes).drop_back(2), elementTypeOf(x));
  n.output(x.with(n.composite("determinant", n.withSizes(x, sizes).value, result)));
}

void logCumSumExp(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  int64_t axis = NodeImporter::axisIn(n.integer("axis", 0), x.rank());
  n.output(n.apply("log_cumsum_exp", x, n.getNamedAttr("axis", n.getI64IntegerAttr(axis))));
}

constexpr OpImporter kOps[] = {
    {"Det", det},          {"GRU", gru},
    {"LSTM", lstm<false>}, {"LogCumSumExp", logCumSumExp},
    {"RNN", rnn},          {"com.microsoft.DynamicQuantizeLSTM", lstm<true>},
};

} // namespace

ArrayRef<OpImporter> recurrentOps() { return kOps; }

} // namespace fusec::onnx
