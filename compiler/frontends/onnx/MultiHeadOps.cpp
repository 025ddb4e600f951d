// Attention, QAttention and MultiHeadAttention of com.microsoft.
#include "compiler/frontends/onnx/Heads.h"
#include "compiler/frontends/onnx/Quantization.h"

#include <limits>

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::onnx {
namespace {

/// The three operands of attention, with their heads split.
struct Heads {
  Operand query;
  Operand key;
  Operand value;
};

/// For a mask that lists where each sequence's keys end, and then perhaps where they start.
Value visibleWithin(NodeImporter &n, const Operand &bounds, ArrayRef<Expr> scores) {
  const Expr &batch = scores[Batch];
  Value key = n.iota(scores, Expr::variable(3));
  auto bound = [&](const Expr &first) {
    return n.view(bounds, scores, first + Expr::variable(Batch));
  };
  bool hasOnlyEnds = n.sizes().decide(equal(bounds.size(0), batch), true);
  bool hasStarts = !hasOnlyEnds && n.sizes().decide(equal(bounds.size(0), 2 * batch), true);
  // The longest form goes on with offsets, which only a GPU's kernel for packed batches reads.
  if (!hasOnlyEnds && !hasStarts)
    n.sizes().demand(equal(bounds.size(0), 3 * batch + 2),
                     "its mask of rank 1 must have batch, 2 * batch or 3 * batch + 2 elements");
  Value isBeforeEnd = n.make<arith::CmpIOp>(CmpIPredicate::slt, key, bound(0));
  if (!hasStarts)
    return isBeforeEnd;
  return n.make<arith::AndIOp>(isBeforeEnd,
                               n.make<arith::CmpIOp>(CmpIPredicate::sge, key, bound(batch)));
}

/// Which keys a mask of any form leaves, with the sizes of the scores.
Value visibleKeys(NodeImporter &n, Operand mask, ArrayRef<Expr> scores, const Expr &past) {
  switch (mask.rank()) {
  case 1:
    return visibleWithin(n, n.cast(mask, DType::I64), scores);
  case 2:
    mask = n.unsqueeze(mask, {Head, Position});
    break;
  case 3:
    mask = n.unsqueeze(mask, Head);
    break;
  case 4:
    // It is made once, for the longest sequence.
    for (const Expr &room : {mask.size(2) - past - scores[Position], mask.size(3) - scores[3]})
      n.sizes().demand(atMost(0, room), "its mask is shorter than its sequence");
    mask = mask.with(n.slice(n.slice(mask, 2, past, scores[Position]), 3, 0, scores[3]));
    break;
  default:
    invalid("its mask has rank {}, not 1 to 4", mask.rank());
  }
  Value entries = n.broadcastTo(mask, scores);
  return n.make<arith::CmpIOp>(CmpIPredicate::sgt, entries, n.constantLike(entries, 0));
}

/// The inputs that change the scores, where the op has them.
struct ScoreInputs {
  size_t mask;
  std::optional<size_t> bias;
};

/// What is added to the scores, or null. A masked key gets a finite number, so that a sequence
/// with no other keys still attends to something.
Value addendOfScores(NodeImporter &n, ScoreInputs inputs, const Operand &query,
                     ArrayRef<Expr> scores, const Expr &past) {
  double masked = n.real("mask_filter_value", -10000);
  Value addend;
  if (n.hasInput(inputs.mask)) {
    Value zero = n.constant(n.getZeroAttr(elementTypeOf(query)), scores);
    Value isVisible = visibleKeys(n, n.input(inputs.mask, SignedIntegers), scores, past);
    addend = n.make<arith::SelectOp>(isVisible, zero, n.constantLike(zero, masked));
  }
  if (!inputs.bias || !n.hasInput(*inputs.bias))
    return addend;
  Value bias = n.broadcastTo(n.inputLike(*inputs.bias, query), scores);
  return addend ? n.make<arith::AddFOp>(bias, addend) : bias;
}

/// For causal attention whose new keys are not one for each query: the last query sees them all.
Value hideLaterKeys(NodeImporter &n, Value addend, const Expr &past) {
  Exprs sizes = sizesOf(addend);
  Expr query = Expr::variable(Position);
  Value isLater = n.make<arith::CmpIOp>(CmpIPredicate::sgt, n.iota(sizes, Expr::variable(3)),
                                        n.iota(sizes, past + query));
  Value hasNext = n.make<arith::CmpIOp>(CmpIPredicate::slt, n.iota(sizes, query + 1),
                                        n.iota(sizes, sizes[Position]));
  return n.make<arith::SelectOp>(n.make<arith::AndIOp>(isLater, hasNext),
                                 n.constantLike(addend, -std::numeric_limits<double>::infinity()),
                                 addend);
}

/// The result with its heads merged, and the scores. `heads` has `past` earlier keys.
Operands attend(NodeImporter &n, const Heads &heads, const Expr &past, ScoreInputs inputs) {
  const Operand &query = heads.query;
  Exprs q = query.sizes();
  Expr keys = heads.key.size(Position);
  Exprs scores = {q[Batch], q[Head], q[Position], keys};
  Exprs mixed = {q[Batch], q[Head], q[Position], heads.value.size(Feature)};
  SmallVector<Value> operands{query, n.withSizes(heads.key, {q[Batch], q[Head], keys, q[Feature]}),
                              n.withSizes(heads.value, {q[Batch], q[Head], keys, mixed[Feature]}),
                              contribScoreScale(n, query)};
  Value addend = addendOfScores(n, inputs, query, scores, past);
  NamedAttrList options(n.option("also", "masked_scores"));
  if (n.flag("unidirectional")) {
    if (n.sizes().decide(equal(keys, past + q[Position]), true))
      options.append(ArrayRef{n.flagOption("causal"), n.option("past", Exprs{past})});
    else
      addend = hideLaterKeys(
          n, addend ? addend : n.constant(n.getZeroAttr(elementTypeOf(query)), scores), past);
  }
  if (addend)
    operands.push_back(addend);
  Type element = elementTypeOf(query);
  ResultRange results = n.compositeWithResults(
      "attention", operands, {tensorType(mixed, element), tensorType(scores, element)}, options);
  return {mergeHeads(n, query.with(results[0])), query.with(results[1])};
}

/// Puts earlier keys and values before those of `heads`, and gives their count.
Expr prepend(NodeImporter &n, const Operand &keys, const Operand &values, Heads &heads) {
  heads.key = n.join(Position, {keys, heads.key});
  heads.value = n.join(Position, {values, heads.value});
  return keys.size(Position);
}

[[noreturn]] void refuseSharedBuffer() {
  fail("a past that shares its buffer with the present is not supported; export the model without "
       "past_present_share_buffer, or with GroupQueryAttention");
}

/// Attention and QAttention, which multiply `x` by the weights of all three operands at once.
void attendToSelf(NodeImporter &n, const Operand &x, const Operand &weights, size_t pastInput,
                  ScoreInputs inputs) {
  constexpr size_t kBias = 2;
  if (n.flag("past_present_share_buffer"))
    refuseSharedBuffer();
  n.ignoreAttribute("rotary_embedding_dim");
  if (n.flag("do_rotary"))
    fail("do_rotary is not supported; export the model with RotaryEmbedding and "
         "MultiHeadAttention");
  if (x.rank() != 3 || weights.rank() != 2)
    invalid("it needs an input of rank 3 and weights of rank 2, but has the sizes {} and {}",
            toString(x.sizes()), toString(weights.sizes()));
  Expr width = weights.size(1);
  Operand packed = x.with(n.contract("bsk,kn->bsn", x, n.withSizes(weights, {x.size(2), width})));
  if (n.hasInput(kBias))
    packed = packed.with(n.make<arith::AddFOp>(
        packed.value, n.broadcast(n.withSizes(n.inputLike(kBias, x), width), packed.sizes())));

  auto given = n.attribute<std::vector<int64_t>>("qkv_hidden_sizes");
  Exprs widths = given ? Exprs(given->begin(), given->end())
                       : Exprs(3, n.divideEvenly(width, 3, "its weights are not in three parts"));
  std::string problem = "its qkv_hidden_sizes are not three sizes that add up to its weights'";
  if (given && (given->size() != 3 || *llvm::min_element(*given) < 1))
    invalid("{}", problem);
  n.sizes().demand(equal(widths[0] + widths[1] + widths[2], width), problem);
  auto part = [&](const Expr &start, const Expr &size) {
    return splitHeads(n, packed.with(n.slice(packed, 2, start, size)), headCount(n, "num_heads"));
  };
  Heads heads{part(0, widths[0]), part(widths[0], widths[1]),
              part(widths[0] + widths[1], widths[2])};

  Expr past = 0;
  if (n.hasInput(pastInput)) {
    Operand both = n.inputLike(pastInput, x);
    if (both.rank() != 5)
      invalid("its past has rank {}, not 5", both.rank());
    n.sizes().demand(equal(both.size(0), 2),
                     "its past must hold keys and values on its first axis");
    auto half = [&](int64_t index) { return n.squeeze(both.with(n.slice(both, 0, index, 1)), 0); };
    past = prepend(n, half(0), half(1), heads);
  }
  n.output(attend(n, heads, past, inputs).front());
  if (n.wantsOutput(1))
    n.output(n.join(0, {n.unsqueeze(heads.key, 0), n.unsqueeze(heads.value, 0)}));
}

void attention(NodeImporter &n) {
  Operand x = n.input(0, Floats);
  if (n.hasInput(6))
    refuseSharedBuffer();
  attendToSelf(n, x, n.inputLike(1, x), /*pastInput=*/4, {.mask = 3, .bias = 5});
}

/// An input of QAttention, with the inputs of its scale and zero point. Only the weights may have
/// those for each column.
Operand dequantizedFactor(NodeImporter &n, size_t input, size_t scale, size_t zeroPoint) {
  Operand levels = levelsInput(n, input);
  Quantization quantization;
  auto fitted = [&](size_t index, const Operand &like) {
    if (Operand given = n.inputLike(index, like);
        input == 1 && levels.rank() == 2 && !n.sizes().decide(equal(product(given.sizes()), 1))) {
      quantization.axis = 1;
      return n.withSizes(given, levels.size(1));
    }
    return n.scalarInput(index, like);
  };
  quantization.scale = fitted(scale, n.input(/*the bias*/ 2, Floats));
  if (n.hasInput(zeroPoint))
    quantization.zeroPoint = unlessZero(fitted(zeroPoint, levels));
  return dequantized(n, levels, quantization);
}

void quantizedAttention(NodeImporter &n) {
  Operand x = dequantizedFactor(n, 0, /*scale=*/3, /*zeroPoint=*/6);
  attendToSelf(n, x, dequantizedFactor(n, 1, /*scale=*/4, /*zeroPoint=*/7), /*pastInput=*/8,
               {.mask = 5});
}

/// Entry `index` of `[batch, position, head, entry, feature]`, with its heads not yet split.
Operand unpacked(NodeImporter &n, const Operand &x, int64_t entries, int64_t index) {
  Exprs sizes = {x.size(0), x.size(1), headCount(n, "num_heads"), entries, x.size(4)};
  return x.with(n.reshape(n.slice(n.withSizes(x, sizes), 3, index, 1),
                          {sizes[0], sizes[1], sizes[2] * sizes[4]}));
}

/// The query, key and value of MultiHeadAttention, however they are packed.
Operands givenOperands(NodeImporter &n) {
  Operand query = n.input(0, Floats);
  if (query.rank() == 5)
    return {unpacked(n, query, 3, 0), unpacked(n, query, 3, 1), unpacked(n, query, 3, 2)};
  Operand key = n.inputLike(1, query);
  if (key.rank() == 5)
    return {query, unpacked(n, key, 2, 0), unpacked(n, key, 2, 1)};
  return {query, key, n.inputLike(2, query)};
}

void multiHeadAttention(NodeImporter &n) {
  if (n.hasInput(8) || n.hasInput(9))
    refuseSharedBuffer();
  Operands operands = givenOperands(n);
  Exprs starts = {0};
  for (auto [index, x] : llvm::enumerate(operands)) {
    // Keys and values of rank 4 come from the cache of a cross attention, and have their bias.
    bool isCached = index > 0 && x.rank() == 4;
    if (!isCached)
      x = splitHeads(n, x, headCount(n, "num_heads"));
    starts.push_back(starts.back() + x.size(Head) * x.size(Feature));
    if (isCached || !n.hasInput(3))
      continue;
    Operand bias = n.inputLike(3, x);
    if (bias.rank() != 1)
      invalid("its bias has rank {}, not 1", bias.rank());
    n.sizes().demand(index == 2 ? equal(starts.back(), bias.size(0))
                                : atMost(starts.back(), bias.size(0)),
                     "its bias must be as long as the hidden sizes of its query, key and value");
    Expr place = starts[index] + Expr::variable(Head) * x.size(Feature) + Expr::variable(Feature);
    x = x.with(n.make<arith::AddFOp>(x.value, n.view(bias, x.sizes(), place)));
  }

  Heads heads{operands[0], operands[1], operands[2]};
  Expr past = 0;
  if (n.hasInput(6) || n.hasInput(7)) {
    Operands earlier{n.inputLike(6, heads.query), n.inputLike(7, heads.query)};
    if (earlier[0].rank() != 4 || earlier[1].rank() != 4)
      invalid("its past_key and past_value must have rank 4");
    past = prepend(n, earlier[0], earlier[1], heads);
  }
  Operands results = attend(n, heads, past, {.mask = 4, .bias = 5});
  for (const Operand &output : {results[0], heads.key, heads.value, results[1]})
    n.output(output);
}

constexpr OpImporter kOps[] = {{"com.microsoft.Attention", attention},
                               {"com.microsoft.MultiHeadAttention", multiHeadAttention},
                               {"com.microsoft.QAttention", quantizedAttention}};

} // namespace

ArrayRef<OpImporter> multiHeadOps() { return kOps; }

} // namespace fusec::onnx
