// LinearAttention, whose inputs have their heads side by side in the last axis.
#include "compiler/frontends/onnx/Ops.h"

#include <cmath>

using namespace mlir;

namespace fusec::onnx {
namespace {

enum Input : uint8_t { Query, Key, ValueOfKey, PastState, Decay, Beta };

class Importer {
public:
  explicit Importer(NodeImporter &n) : n(n), query(n.input(Query, Floats)) {
    if (query.rank() != 3)
      invalid("its query has rank {}, not 3", query.rank());
    queryHeads = n.requiredAttribute<int64_t>("q_num_heads");
    keyHeads = n.requiredAttribute<int64_t>("kv_num_heads");
    if (keyHeads < 1 || queryHeads < 1 || queryHeads % keyHeads != 0)
      invalid("its {} heads of queries are no positive multiple of its {} heads of keys",
              queryHeads, keyHeads);
    int64_t valueHeads = n.opset() >= 29 ? n.integer("v_num_heads", 0) : 0;
    if (valueHeads < 0 ||
        (valueHeads > 0 && (queryHeads != keyHeads || valueHeads % keyHeads != 0)))
      invalid(
          "its attribute 'v_num_heads' is {}, but must be 0, or a multiple of the heads of keys "
          "where queries have as many",
          valueHeads);
    heads = valueHeads > 0 ? valueHeads : keyHeads;
    n.ignoreAttribute("chunk_size");
  }

  void run() {
    Value q = repeated(inHeads(Query, queryHeads));
    Expr features = sizesOf(q).back();
    Operand k = n.withSizes(query.with(inHeads(Key, keyHeads)),
                            {query.size(0), query.size(1), keyHeads, features});
    Value v = inHeads(ValueOfKey, heads);
    Exprs memory = {query.size(0), heads, features, sizesOf(v).back()};
    Operand state = n.hasInput(PastState)
                        ? n.withSizes(n.input(PastState, Floats), memory)
                        : query.with(n.constant(n.getZeroAttr(elementTypeOf(q)), memory));
    SmallVector<Value> operands = {q, repeated(k), v, state, scale(features)};
    appendGates(operands, features);

    Exprs output = sizesOf(q);
    output.back() = memory.back();
    SmallVector<Type> types = {tensorType(output, elementTypeOf(q)), state.value.getType()};
    memory.insert(memory.begin() + 1, query.size(1));
    if (n.opset() >= 29 && n.wantsOutput(2))
      types.push_back(tensorType(memory, elementTypeOf(state)));
    ResultRange results = n.compositeWithResults("linear_attention", operands, types, {});
    n.output(query.with(n.reshape(results.front(), {output[0], output[1], output[2] * output[3]})));
    for (Value result : results.drop_front())
      n.output(state.with(result));
  }

private:
  /// [batch, tokens, any].
  Operand sequenceInput(size_t index) {
    Operand x = n.inputLike(index, query);
    if (x.rank() != 3)
      invalid("its {} has rank {}, not 3", n.describeInput(index), x.rank());
    return n.withSizes(x, {query.size(0), query.size(1), x.size(2)});
  }

  /// [batch, tokens, count, features].
  Value inHeads(size_t index, int64_t count) {
    Operand x = sequenceInput(index);
    Expr features =
        n.divideEvenly(x.size(2), count,
                       fmt::format("its {} has {} features, which {} heads do not divide",
                                   n.describeInput(index), x.size(2).str(), count));
    Exprs at = identityIndex(4);
    return n.view(x, {x.size(0), x.size(1), count, features},
                  {at[0], at[1], at[2] * features + at[3]});
  }

  /// Where values have more heads, neighbours among them share a query and a key.
  Value repeated(Value x) {
    Exprs sizes = sizesOf(x);
    Exprs index = identityIndex(4);
    sizes[2] = sizes[2] * (heads / keyHeads);
    index[2] = floorDiv(index[2], heads / keyHeads);
    return n.view(x, sizes, index);
  }

  Value scale(const Expr &features) {
    Type element = elementTypeOf(query);
    if (double given = n.real("scale", 0); given != 0)
      return n.constant(n.getFloatAttr(element, given));
    if (std::optional<int64_t> known = features.asConstant())
      return n.constant(n.getFloatAttr(element, 1 / std::sqrt(static_cast<double>(*known))));
    return n.make<math::RsqrtOp>(n.convert(n.iota({}, features), element));
  }

  void appendGates(SmallVectorImpl<Value> &operands, const Expr &features) {
    std::string rule = n.choice("update_rule", {"gated_delta", "linear", "gated", "delta"});
    for (auto [index, name, isNeeded] : {std::tuple(Decay, "decay", rule.starts_with("gated")),
                                         std::tuple(Beta, "beta", rule.ends_with("delta"))})
      if (n.hasInput(index) != isNeeded)
        invalid("its update rule \"{}\" {} input '{}'", rule, isNeeded ? "needs the" : "takes no",
                name);
    if (n.hasInput(Decay)) {
      Operand decay = query.with(inHeads(Decay, heads));
      Exprs sizes = decay.sizes();
      sizes.back() = n.sizes().decide(equal(sizes.back(), 1)) ? 1 : features;
      operands.push_back(n.withSizes(decay, sizes));
    }
    if (n.hasInput(Beta))
      operands.push_back(n.broadcastTo(sequenceInput(Beta), {query.size(0), query.size(1), heads}));
  }

  NodeImporter &n;
  Operand query;
  int64_t queryHeads = 0;
  int64_t keyHeads = 0;
  /// Those of the values and of the state.
  int64_t heads = 0;
};

constexpr OpImporter kOps[] = {{"LinearAttention", [](NodeImporter &n) { Importer(n).run(); }}};

} // namespace

ArrayRef<OpImporter> linearAttentionOps() { return kOps; }

} // namespace fusec::onnx
