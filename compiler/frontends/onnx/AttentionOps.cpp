// Attention and RotaryEmbedding, in the primitives that a model would spell them in.
#include "compiler/frontends/onnx/Ops.h"
#include "dialects/fuse/SkipZeros.h"

#include <limits>

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr double kMaskedOut = -std::numeric_limits<double>::infinity();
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

Operand times(NodeImporter &n, const Operand &x, double factor) {
  return x.with(n.make<arith::MulFOp>(x.value, n.constantLike(x, factor)));
}

Operand scaleScores(NodeImporter &n, const Operand &scores, const Expr &features) {
  if (std::optional<float> scale = n.attribute<float>("scale"))
    return times(n, scores, *scale);
  Value root = n.make<math::SqrtOp>(n.cast({n.iota({}, features), DType::I64}, scores.type).value);
  Value scale = n.evaluator().settle(n.make<arith::DivFOp>(n.constantLike(root, 1), root));
  return scores.with(n.make<arith::MulFOp>(scores.value, n.broadcast(scale, scores.sizes())));
}

/// Nothing if that side has no bound.
std::optional<int64_t> windowSize(NodeImporter &n, StringRef name) {
  constexpr int64_t kBeyondAnyLength = int64_t{1} << 60;
  int64_t size = n.opset() >= 25 ? n.integer(name, -1) : -1;
  if (size < -1)
    invalid("its {} is {}, not -1 or more", name.str(), size);
  return size == -1 || size > kBeyondAnyLength ? std::nullopt : std::optional(size);
}

/// `scores` is `[batch, head, query, key]`, and the first `past` keys come before every query.
Operand applyMasks(NodeImporter &n, Operand scores, const Expr &past) {
  Exprs sizes = scores.sizes();
  auto keepWhere = [&](Value isVisible) {
    return scores.with(
        n.make<arith::SelectOp>(isVisible, scores.value, n.constantLike(scores, kMaskedOut)));
  };
  Value key = n.iota(sizes, Expr::variable(3));
  auto keepKeysBefore = [&](Value end) {
    return keepWhere(n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, key, end));
  };
  if (n.hasInput(3)) {
    Operand mask = n.input(3);
    if (mask.rank() == 0)
      invalid("its mask has rank 0");
    int64_t last = mask.rank() - 1;
    Expr covered = mask.size(last);
    // Since opset 24, the keys that a short mask does not cover are hidden.
    if (n.opset() >= 24 && !n.sizes().decide(equal(covered, sizes[3]), true)) {
      n.sizes().demand(less(covered, sizes[3]), "its mask is longer than its keys");
      mask = padded(n, mask, last, {0, sizes[3] - covered}, "constant");
      scores = keepKeysBefore(n.iota(sizes, covered));
    }
    mask = n.broadcastTo(mask.type == DType::Bool ? mask : n.cast(mask, scores.type), sizes);
    if (mask.type == DType::Bool) {
      scores = keepWhere(mask);
    } else {
      // Adding -inf would not hide a score that is NaN.
      scores = scores.with(n.make<arith::AddFOp>(scores.value, mask.value));
      Value hiding = n.constantLike(mask.value, -std::numeric_limits<double>::infinity());
      scores = keepWhere(n.make<arith::CmpFOp>(arith::CmpFPredicate::UNE, mask.value, hiding));
    }
  }
  // Keys are measured from each query's own position. With padding, the last query belongs to the
  // last key that is not padding.
  Value position = n.iota(sizes, Expr::variable(2) + past);
  if (n.hasInput(6)) {
    if (n.hasInput(4))
      invalid("it has both past_key and nonpad_kv_seqlen");
    Value lengths = n.withSizes(n.cast(n.input(6, SignedIntegers), DType::I64), sizes[Batch]);
    Value end = n.view(lengths, sizes, Expr::variable(Batch));
    scores = keepKeysBefore(end);
    position = n.make<arith::SubIOp>(end, n.iota(sizes, sizes[2] - Expr::variable(2)));
  }
  auto keyPlus = [&](int64_t offset) { return n.iota(sizes, Expr::variable(3) + offset); };
  std::optional<int64_t> right = windowSize(n, "right_window_size");
  if (n.flag("is_causal"))
    right = 0;
  if (right)
    scores =
        keepWhere(n.make<arith::CmpIOp>(arith::CmpIPredicate::sle, keyPlus(-*right), position));
  if (std::optional<int64_t> left = windowSize(n, "left_window_size"))
    scores = keepWhere(n.make<arith::CmpIOp>(arith::CmpIPredicate::sge, keyPlus(*left), position));
  return scores;
}

void attention(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Operand query = splitHeads(n, given, "q_num_heads");
  Operand key = splitHeads(n, n.inputLike(1, given), "kv_num_heads");
  Operand value = splitHeads(n, n.input(2, Floats), "kv_num_heads");
  Expr past = 0;
  if (n.hasInput(4) || n.hasInput(5)) {
    Expr fresh = key.size(Position);
    key = n.join(Position, {splitHeads(n, n.inputLike(4, key), "kv_num_heads"), key});
    value = n.join(Position, {splitHeads(n, n.inputLike(5, value), "kv_num_heads"), value});
    past = key.size(Position) - fresh;
  }
  Exprs q = query.sizes();
  Expr shared = key.size(Head);
  Expr keys = key.size(Position);
  Expr group = n.divideEvenly(q[Head], shared, "its key heads do not divide its query heads");
  shared = group == 1 ? q[Head] : shared;
  key = n.withSizes(key, {q[Batch], shared, keys, q[Feature]});
  value = n.withSizes(value, {q[Batch], shared, keys, value.size(Feature)});

  // Query heads that share a key head get an axis of their own, so keys are not repeated.
  auto perHead = [&](const Operand &x, StringRef axes, const Operand &other, StringRef result,
                     bool skipsZeros = false) {
    StringRef heads = group == 1 ? "bh" : "bhg";
    Value y = n.contract(
        fmt::format("{0}{1},bhkf->{0}{2}", heads.str(), axes.str(), result.str()),
        group == 1 ? x : n.reshape(x, {q[Batch], shared, group, q[Position], x.size(3)}), other);
    if (skipsZeros)
      y.getDefiningOp()->setAttr(kSkipZerosAttr, n.getUnitAttr());
    return x.with(group == 1 ? y
                             : n.reshape(y, {q[Batch], q[Head], q[Position], sizesOf(y).back()}));
  };
  // Scores may overflow f16 before they are scaled.
  Operand scores =
      scaleScores(n, perHead(n.widened(query), "qf", n.widened(key), "qk"), q[Feature]);
  // After the masks, the cap would make the score of a hidden key finite.
  double cap = n.real("softcap", 0);
  Operand capped = scores;
  if (cap > 0)
    capped = times(n, scores.with(n.make<math::TanhOp>(times(n, scores, 1 / cap).value)), cap);
  Operand masked = applyMasks(n, capped, past);
  n.ignoreAttribute("softmax_precision");
  bool hasMasks = masked.value != capped.value;
  Operand shares = n.apply(hasMasks ? "safe_softmax" : "softmax", masked,
                           n.option("axes", ArrayRef<int64_t>{3}));
  Operand mixed = perHead(shares, "qk", n.cast(value, shares.type), "qf", hasMasks);

  Operands stages{scores, capped, masked, shares};
  int64_t stage = n.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages))
    invalid("its qk_matmul_output_mode is {}, not 0 to 3", stage);
  n.output(mergeHeads(n, n.cast(mixed, given.type), given));
  n.output(key);
  n.output(value);
  n.output(n.cast(stages[stage], given.type));
}

constexpr OpImporter kOps[] = {{"Attention", attention}, {"RotaryEmbedding", rotaryEmbedding}};

} // namespace

ArrayRef<OpImporter> attentionOps() { return kOps; }

} // namespace fusec::onnx
