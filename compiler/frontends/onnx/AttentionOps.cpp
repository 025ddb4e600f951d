// Attention and RotaryEmbedding.
#include "compiler/frontends/onnx/Ops.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

enum Axis : uint8_t { Batch, Head, Position, Feature };

/// `[batch, position, head * feature]` or `[batch, head, position, feature]` as the latter.
Operand splitHeads(NodeImporter &n, const Operand &x, StringRef headsAttribute) {
  n.ignoreAttribute(headsAttribute);
  if (x.rank() == 4)
    return x;
  if (x.rank() != 3)
    invalid("an input has rank {}, not 3 or 4", x.rank());
  Expr heads = n.requiredAttribute<int64_t>(headsAttribute);
  Expr features = n.divideEvenly(x.size(2), heads, "its heads do not divide the hidden size");
  return x.with(n.transpose(n.reshape(x, {x.size(0), x.size(1), heads, features}), {0, 2, 1, 3}));
}

/// The inverse, back to the rank of `like`.
Operand mergeHeads(NodeImporter &n, const Operand &x, const Operand &like) {
  if (like.rank() == 4)
    return x;
  return x.with(n.reshape(n.transpose(x, {0, 2, 1, 3}),
                          {x.size(Batch), x.size(Position), x.size(Head) * x.size(Feature)}));
}

void rotaryEmbedding(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Operand x = n.widened(splitHeads(n, given, "num_heads"));
  Exprs sizes = x.sizes();
  Expr rotated = n.integer("rotary_embedding_dim", 0);
  rotated = rotated == 0 ? sizes[Feature] : rotated;
  std::string problem =
      fmt::format("cannot rotate {} of {} features in pairs", rotated.str(), sizes[Feature].str());
  n.sizes().demand(atMost(0, rotated), problem);
  n.sizes().demand(atMost(rotated, sizes[Feature]), problem);
  Expr half = n.divideEvenly(rotated, 2, problem);
  sizes[Feature] = half;

  auto angles = [&](size_t index) -> Value {
    Operand table = n.inputLike(index, given);
    if (table.rank() != (n.hasInput(3) ? 2 : 3))
      invalid("its caches need rank 2 with position_ids, and rank 3 without");
    if (n.hasInput(3))
      table = take(n, table, 0, n.cast(n.input(3, SignedIntegers), DType::I64));
    table = n.broadcastTo(n.widened(table), {sizes[Batch], sizes[Position], half});
    return n.broadcast(n.unsqueeze(table, Head), sizes);
  };
  Value cosine = angles(1);
  Value sine = angles(2);
  bool isInterleaved = n.flag("interleaved");
  Value first = n.slice(x, Feature, 0, half, isInterleaved ? 2 : 1);
  Value second = n.slice(x, Feature, isInterleaved ? 1 : half, half, isInterleaved ? 2 : 1);
  auto times = [&](Value a, Value b) { return n.make<arith::MulFOp>(a, b); };
  Operands parts{x.with(n.make<arith::SubFOp>(times(cosine, first), times(sine, second))),
                 x.with(n.make<arith::AddFOp>(times(sine, first), times(cosine, second)))};
  if (isInterleaved) {
    sizes[Feature] = rotated;
    Value pairs = n.join(4, {n.unsqueeze(parts[0], 4), n.unsqueeze(parts[1], 4)});
    parts = {x.with(n.reshape(pairs, sizes))};
  }
  parts.push_back(x.with(n.slice(x, Feature, rotated, x.size(Feature) - rotated)));
  n.output(
      mergeHeads(n, n.cast(n.withSizes(n.join(Feature, parts), x.sizes()), given.type), given));
}

/// With rank 0, in the type of `query`.
Value scaleFor(NodeImporter &n, const Operand &query) {
  if (std::optional<float> scale = n.attribute<float>("scale"))
    return n.constant(n.getFloatAttr(elementTypeOf(query), *scale));
  Value features = n.cast({n.iota({}, query.size(Feature)), DType::I64}, query.type);
  Value root = n.make<math::SqrtOp>(features);
  return n.evaluator().settle(n.make<arith::DivFOp>(n.constantLike(root, 1), root));
}

/// Nothing if that side has no bound.
std::optional<int64_t> windowSize(NodeImporter &n, StringRef name) {
  constexpr int64_t kBeyondAnyLength = int64_t{1} << 60;
  int64_t size = n.opset() >= 25 ? n.integer(name, -1) : -1;
  if (size < -1)
    invalid("its {} is {}, not -1 or more", name.str(), size);
  return size == -1 || size > kBeyondAnyLength ? std::nullopt : std::optional(size);
}

/// The mask with the `sizes` of the scores.
Value maskFor(NodeImporter &n, ArrayRef<Expr> sizes, DType type, NamedAttrList &options) {
  Operand mask = n.input(3);
  if (mask.rank() == 0)
    invalid("its mask has rank 0");
  int64_t last = mask.rank() - 1;
  Expr covered = mask.size(last);
  // Since opset 24, the keys that a short mask does not cover are hidden.
  if (n.opset() >= 24 && !n.sizes().decide(equal(covered, sizes.back()), true)) {
    n.sizes().demand(less(covered, sizes.back()), "its mask is longer than its keys");
    mask = padded(n, mask, last, {0, sizes.back() - covered}, "constant");
    options.append(n.option("visible", Exprs{covered}));
  }
  options.append(n.flagOption("infinity_hides"));
  return n.broadcastTo(mask.type == DType::Bool ? mask : n.cast(mask, type), sizes);
}

void attention(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Operand query = splitHeads(n, given, "q_num_heads");
  Operand key = splitHeads(n, n.inputLike(1, given), "kv_num_heads");
  Operand value = splitHeads(n, n.input(2, Floats), "kv_num_heads");
  NamedAttrList options;
  if (n.hasInput(4) || n.hasInput(5)) {
    Expr fresh = key.size(Position);
    key = n.join(Position, {splitHeads(n, n.inputLike(4, key), "kv_num_heads"), key});
    value = n.join(Position, {splitHeads(n, n.inputLike(5, value), "kv_num_heads"), value});
    options.append(n.option("past", Exprs{key.size(Position) - fresh}));
  }
  Exprs q = query.sizes();
  Expr shared = key.size(Head);
  Expr keys = key.size(Position);
  Expr group = n.divideEvenly(q[Head], shared, "its key heads do not divide its query heads");
  shared = group == 1 ? q[Head] : shared;
  key = n.withSizes(key, {q[Batch], shared, keys, q[Feature]});
  value = n.withSizes(value, {q[Batch], shared, keys, value.size(Feature)});

  query = n.widened(query);
  SmallVector<Value> operands{query, n.widened(key), n.cast(value, query.type), scaleFor(n, query)};
  options.append(n.option("softcap", n.real("softcap", 0)));
  Exprs scores = {q[Batch], q[Head], q[Position], keys};
  if (n.hasInput(3))
    operands.push_back(maskFor(n, scores, query.type, options));
  if (n.hasInput(6)) {
    if (n.hasInput(4))
      invalid("it has both past_key and nonpad_kv_seqlen");
    operands.push_back(n.withSizes(n.cast(n.input(6, SignedIntegers), DType::I64), q[Batch]));
  }
  if (std::optional<int64_t> right = windowSize(n, "right_window_size"))
    options.set("right", n.getI64IntegerAttr(*right));
  options.append(n.flagOption("causal", n.flag("is_causal")));
  if (std::optional<int64_t> left = windowSize(n, "left_window_size"))
    options.set("left", n.getI64IntegerAttr(*left));
  n.ignoreAttribute("softmax_precision");

  constexpr StringLiteral kStages[] = {"scores", "capped_scores", "masked_scores", "weights"};
  int64_t stage = n.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(kStages))
    invalid("its qk_matmul_output_mode is {}, not 0 to 3", stage);
  options.append(n.option("also", kStages[stage]));

  Type element = elementTypeOf(query);
  Exprs mixed = {q[Batch], q[Head], q[Position], value.size(Feature)};
  ResultRange results = n.compositeWithResults(
      "attention", operands, {tensorType(mixed, element), tensorType(scores, element)}, options);
  n.output(mergeHeads(n, n.cast(query.with(results[0]), given.type), given));
  n.output(key);
  n.output(value);
  n.output(n.cast(query.with(results[1]), given.type));
}

constexpr OpImporter kOps[] = {{"Attention", attention}, {"RotaryEmbedding", rotaryEmbedding}};

} // namespace

ArrayRef<OpImporter> attentionOps() { return kOps; }

} // namespace fusec::onnx
