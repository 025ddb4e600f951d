// ONNX's Attention and FlexAttention, and its RotaryEmbedding and that of com.microsoft.
#include "compiler/frontends/onnx/Heads.h"
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/Region.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// `[batch, position, head * feature]` or `[batch, head, position, feature]` as the latter.
Operand withHeads(NodeImporter &n, const Operand &x, StringRef headsAttribute) {
  n.ignoreAttribute(headsAttribute);
  if (x.rank() == 4)
    return x;
  if (x.rank() != 3)
    invalid("an input has rank {}, not 3 or 4", x.rank());
  return splitHeads(n, x, n.requiredAttribute<int64_t>(headsAttribute));
}

/// The inverse, back to the rank of `like`.
Operand shapedLike(NodeImporter &n, const Operand &x, const Operand &like) {
  return like.rank() == 4 ? x : mergeHeads(n, x);
}

/// How many pairs of the features of `x` turn.
Expr rotatedPairs(NodeImporter &n, const Operand &x) {
  Expr count = n.integer("rotary_embedding_dim", 0);
  count = count == 0 ? x.size(Feature) : count;
  std::string problem =
      fmt::format("cannot rotate {} of {} features in pairs", count.str(), x.size(Feature).str());
  n.sizes().demand(atMost(0, count), problem);
  n.sizes().demand(atMost(count, x.size(Feature)), problem);
  return n.divideEvenly(count, 2, problem);
}

void rotaryEmbedding(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Operand x = withHeads(n, given, "num_heads");
  Expr pairs = rotatedPairs(n, x);
  auto angles = [&](size_t index) {
    Operand table = n.inputLike(index, given);
    if (table.rank() != (n.hasInput(3) ? 2 : 3))
      invalid("its caches need rank 2 with position_ids, and rank 3 without");
    if (n.hasInput(3))
      table = take(n, table, 0, n.cast(n.input(3, SignedIntegers), DType::I64));
    return n.broadcastTo(table, {x.size(Batch), x.size(Position), pairs});
  };
  n.output(shapedLike(n, rotated(n, x, {angles(1), angles(2)}, n.flag("interleaved")), given));
}

void contribRotaryEmbedding(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  // Neither bears on a result in ONNX Runtime.
  n.ignoreAttribute("scale");
  n.ignoreAttribute("is_packed_batching");
  Operand x;
  if (Exprs table = n.input(2).sizes();
      given.rank() == 3 && table.size() == 2 && n.integer("num_heads", 0) == 0)
    x = splitHeads(n, given,
                   n.divideEvenly(given.size(2), 2 * table.back(),
                                  "its cos_cache fits no size of a head; give num_heads"));
  else
    x = withHeads(n, given, "num_heads");

  Exprs sizes = {x.size(Batch), x.size(Position)};
  Operand positions = n.cast(n.input(1, SignedIntegers), DType::I64);
  if (positions.rank() == 2) {
    positions = n.broadcastTo(positions, sizes);
  } else {
    Value first = n.broadcast(n.cast(n.scalarInput(1, n.input(1)), DType::I64), sizes);
    positions = positions.with(n.make<arith::AddIOp>(first, n.iota(sizes, Expr::variable(1))));
  }
  Operands angles = anglesAt(n, 2, given, positions);
  n.sizes().demand(equal(angles.front().size(2), rotatedPairs(n, x)),
                   "its cos_cache must have a column for each pair of features that it rotates");
  n.output(shapedLike(n, rotated(n, x, angles, n.flag("interleaved")), given));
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
  Operand query = withHeads(n, given, "q_num_heads");
  Operand key = withHeads(n, n.inputLike(1, given), "kv_num_heads");
  Operand value = withHeads(n, n.input(2, Floats), "kv_num_heads");
  NamedAttrList options;
  if (n.hasInput(4) || n.hasInput(5)) {
    Expr fresh = key.size(Position);
    key = n.join(Position, {withHeads(n, n.inputLike(4, key), "kv_num_heads"), key});
    value = n.join(Position, {withHeads(n, n.inputLike(5, value), "kv_num_heads"), value});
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
  SmallVector<Value> operands{query, n.widened(key), n.cast(value, query.type),
                              scoreScale(n, query, n.attribute<float>("scale"))};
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
  n.output(shapedLike(n, n.cast(query.with(results[0]), given.type), given));
  n.output(key);
  n.output(value);
  n.output(n.cast(query.with(results[1]), given.type));
}

/// `x` after the node's graph `name`, if it has one. That computes in the type `declared`.
Operand modified(NodeImporter &n, StringRef name, const Operand &x, DType declared) {
  if (!hasBody(n, name))
    return x;
  ModelValues results = importBody(n, findBody(n, name), ModelValue(n.cast(x, declared)));
  const auto *result = results.size() == 1 ? std::get_if<Operand>(&results.front()) : nullptr;
  if (!result || result->type != declared)
    invalid("its {} must give one tensor of {}", name.str(), toString(declared));
  return n.cast(n.withSizes(*result, x.sizes()), x.type);
}

/// Spelled out as a model would, so that it becomes a chain whatever its graphs do to the scores.
void flexAttention(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Operands operands{given, n.inputLike(1, given), n.inputLike(2, given)};
  for (const Operand &operand : operands)
    if (operand.rank() != 4)
      invalid("an input has rank {}, not 4", operand.rank());
  Operand query = n.widened(given);
  std::optional<int64_t> code = n.attribute<int64_t>("softmax_precision");
  DType declared = code ? elementTypeFor(*code, "its softmax_precision") : query.type;
  if (declared == DType::F64)
    query = n.cast(query, declared);
  Exprs q = query.sizes();
  Expr shared = operands[1].size(Head);
  Expr group = n.divideEvenly(q[Head], shared, "its key heads do not divide its query heads");
  auto perQueryHead = [&](const Operand &x, const Expr &features) {
    Exprs sizes = {q[Batch], shared, operands[1].size(Position), features};
    Value checked = n.withSizes(n.cast(x, query.type), sizes);
    Exprs map = identityIndex(sizes.size());
    map[Head] = floorDiv(map[Head], group);
    sizes[Head] = q[Head];
    return n.view(checked, sizes, map);
  };
  Value products = n.contract("bhqf,bhkf->bhqk", query, perQueryHead(operands[1], q[Feature]));
  Value scale = n.broadcast(scoreScale(n, query, n.attribute<float>("scale")), sizesOf(products));
  Operand scores =
      modified(n, "score_mod", query.with(n.make<arith::MulFOp>(products, scale)), declared);
  Operand shares = modified(
      n, "prob_mod", n.apply("softmax", scores, n.option("axes", Integers{Feature})), declared);
  Value mixed =
      n.contract("bhqk,bhkf->bhqf", shares, perQueryHead(operands[2], operands[2].size(Feature)));
  n.output(n.cast(query.with(mixed), given.type));
}

constexpr OpImporter kOps[] = {{"Attention", attention},
                               {"ai.onnx.preview.FlexAttention", flexAttention},
                               {"RotaryEmbedding", rotaryEmbedding},
                               {"com.microsoft.RotaryEmbedding", contribRotaryEmbedding}};

} // namespace

ArrayRef<OpImporter> attentionOps() { return kOps; }

} // namespace fusec::onnx
