// GroupQueryAttention of com.microsoft: one layer's attention in a decoder, with its cache.
#include "compiler/frontends/onnx/Heads.h"
#include "compiler/frontends/onnx/Ops.h"

#include <limits>

using namespace mlir;

namespace fusec::onnx {
namespace {

class GroupQueryAttention {
public:
  explicit GroupQueryAttention(NodeImporter &n) : n(n), given(n.input(Query, Floats)) {}

  void run() {
    refuseOtherCaches();
    splitInputs();
    findLengths();
    normalizeHeads();
    rotateHeads();
    Value starts = startsOf(key.size(Position));
    if (n.hasInput(PastKey) != n.hasInput(PastValue))
      invalid("it has only one of past_key and past_value");
    Operand keys = appended(PastKey, key, starts);
    Operand values = appended(PastValue, value, starts);
    Operands results = attend(keys, values);
    n.output(mergeHeads(n, results[0]));
    n.output(keys);
    n.output(values);
    if (results.size() > 1)
      n.output(results[1]);
  }

private:
  enum Input : uint8_t {
    Query,
    Key,
    Values,
    PastKey,
    PastValue,
    LastKeys,
    TotalLength,
    Cosines,
    Sines,
    Positions,
    Bias,
    Sinks,
    KeyScale,
    ValueScale,
    QueryNorm,
    KeyNorm,
    QueryLengths
  };

  void refuseOtherCaches() {
    auto isQuantized = [&](StringRef name) {
      return n.attribute<std::string>(name).value_or("NONE") != "NONE";
    };
    n.ignoreAttribute("kv_cache_bit_width");
    if (isQuantized("k_quant_type") || isQuantized("v_quant_type") || n.hasInput(KeyScale) ||
        n.hasInput(ValueScale))
      fail("a quantised cache is not supported; build the model with a cache of floats");
    if (n.flag("sliding_window_cache") || n.hasInput(QueryLengths))
      fail("sliding_window_cache and query_seqlens are not supported; build the model without");
  }

  void splitInputs() {
    int64_t heads = headCount(n, "num_heads");
    int64_t shared = headCount(n, "kv_num_heads");
    if (heads % shared != 0)
      invalid("its {} key heads do not divide its {} query heads", shared, heads);
    if (!n.hasInput(Key) && !n.hasInput(Values)) {
      Operand packed = splitHeads(n, n.widened(given), heads + 2 * shared);
      query = packed.with(n.slice(packed, Head, 0, heads));
      key = packed.with(n.slice(packed, Head, heads, shared));
      value = packed.with(n.slice(packed, Head, heads + shared, shared));
      return;
    }
    query = splitHeads(n, n.widened(given), heads);
    key = splitHeads(n, n.widened(n.inputLike(Key, given)), shared);
    value = splitHeads(n, n.widened(n.inputLike(Values, given)), shared);
    // A layer that shares the cache of another brings no keys of its own.
    bool bringsKeys = n.sizes().decide(equal(key.size(Position), query.size(Position)), true);
    Exprs sizes = {query.size(Batch), shared, bringsKeys ? query.size(Position) : 0,
                   query.size(Feature)};
    key = n.withSizes(key, sizes);
    value = n.withSizes(value, sizes);
  }

  /// The input's element, if it follows from sizes. One that follows from the mask or the lengths
  /// changes with every token, and is written only where the cache is a buffer of the full size.
  std::optional<Expr> knownTotal() {
    Operand total = n.input(TotalLength, SignedIntegers);
    n.sizes().demand(equal(product(total.sizes()), 1),
                     "its total_sequence_length must have one element");
    auto isList = [](Value source) { return product(sizesOf(source)) != 1; };
    if (n.hasInput(PastKey) && llvm::any_of(dataSources(total), isList))
      return std::nullopt;
    return n.shapeInput(TotalLength).front();
  }

  void findLengths() {
    Operand past = n.hasInput(PastKey) ? n.input(PastKey) : Operand();
    if (past.value && past.rank() != 4)
      invalid("its past_key has rank {}, not 4", past.rank());
    pastLength = past.value ? past.size(Position) : 0;
    total = knownTotal().value_or(pastLength);
    n.sizes().demand(atMost(query.size(Position), total),
                     "its total_sequence_length is less than its sequence length");
    Operand last = n.cast(n.input(LastKeys, SignedIntegers), DType::I64);
    n.sizes().demand(equal(product(last.sizes()), query.size(Batch)),
                     "its seqlens_k must have an element for each sequence of the batch");
    Value checked = checkedBelow(n.reshape(last, query.size(Batch)), total);
    lengths = n.make<arith::AddIOp>(checked, n.constantLike(checked, 1));
  }

  /// The same indices, but one outside `[0, end)` is an error when the model runs.
  Value checkedBelow(Value indices, const Expr &end) {
    return n.gather(n.iota(end, Expr::variable(0)), indices, /*wrap=*/false);
  }

  /// Where the last `count` positions of each sequence start. A first prompt that is shorter than
  /// that is padded at its end.
  Value startsOf(const Expr &count) {
    Value start = n.make<arith::SubIOp>(lengths, n.iota(sizesOf(lengths), count));
    return checkedBelow(n.make<arith::MaxSIOp>(start, n.constantLike(start, 0)), pastLength + 1);
  }

  void normalizeHeads() {
    auto common = static_cast<float>(n.real("qk_norm_epsilon", 1e-6F));
    auto normalize = [&](Operand &x, Input scale, StringRef epsilon) {
      NamedAttribute options[] = {n.option("axes", Integers{Feature}),
                                  n.option("epsilon", n.real(epsilon, common))};
      if (n.hasInput(QueryNorm) || n.hasInput(KeyNorm))
        x = n.apply("rms_norm", {x, n.withSizes(n.inputLike(scale, given), x.size(Feature))},
                    options);
    };
    normalize(query, QueryNorm, "q_norm_epsilon");
    normalize(key, KeyNorm, "k_norm_epsilon");
  }

  /// An input of the rank of `sizes`, without what its last axis has beyond theirs.
  Operand leading(const Operand &x, ArrayRef<Expr> sizes, StringRef name) {
    std::string problem = fmt::format("its {} has the sizes {}, but must cover {}", name.str(),
                                      toString(x.sizes()), toString(sizes));
    if (x.rank() != std::ssize(sizes))
      invalid("{}", problem);
    n.sizes().demand(atMost(sizes.back(), x.sizes().back()), problem);
    return x.with(n.slice(x, x.rank() - 1, 0, sizes.back()));
  }

  /// `[batch, position]`
  Operand positions() {
    Exprs sizes = {query.size(Batch), query.size(Position)};
    Value steps = n.iota(sizes, Expr::variable(1));
    if (!n.hasInput(Positions)) {
      Value start = n.view(startsOf(sizes[1]), sizes, Expr::variable(0));
      return {n.make<arith::AddIOp>(start, steps), DType::I64};
    }
    Operand ids =
        leading(n.cast(n.input(Positions, SignedIntegers), DType::I64), sizes, "position_ids");
    ids = n.withSizes(ids, sizes);
    // A first prompt counts on from the very first of them.
    Value counted = n.make<arith::AddIOp>(n.view(ids, sizes, {0, 0}), steps);
    Value longest =
        n.broadcast(n.cast(n.scalarInput(TotalLength, n.input(TotalLength)), DType::I64), sizes);
    Value isFirst =
        n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, longest, n.iota(sizes, sizes[1]));
    return ids.with(n.make<arith::SelectOp>(isFirst, counted, ids.value));
  }

  void rotateHeads() {
    bool isInterleaved = n.flag("rotary_interleaved");
    if (!n.flag("do_rotary")) {
      for (Input unused : {Cosines, Sines, Positions})
        n.ignoreInput(unused);
      return;
    }
    Operands angles = anglesAt(n, Cosines, given, positions());
    query = rotated(n, query, angles, isInterleaved);
    if (key.size(Position) != 0)
      key = rotated(n, key, angles, isInterleaved);
  }

  /// The cache keeps its own type, so that f16 is neither widened nor rounded again at each step.
  Operand appended(Input input, const Operand &fresh, Value starts) {
    Exprs sizes = fresh.sizes();
    sizes[Position] = pastLength;
    Operand past = n.hasInput(input)
                       ? rounded(n, n.withSizes(n.inputLike(input, given), sizes))
                       : given.with(n.constant(n.getZeroAttr(typeFor(given.type, n)), sizes));
    sizes[Position] = n.sizes().simplify(max(total, pastLength));
    return past.with(n.composite("append", {past, rounded(n, given.with(fresh)), starts},
                                 tensorType(sizes, elementTypeOf(past)),
                                 n.option("length", Exprs{sizes[Position]})));
  }

  NamedAttrList maskOptions() {
    NamedAttrList options;
    bool isCausal = n.flag("causal", true);
    options.append(n.flagOption("causal", isCausal));
    options.append(n.flagOption("padded_queries"));
    options.append(n.option("softcap", n.real("softcap", 0)));
    int64_t window = n.integer("local_window_size", -1);
    if (window != -1 && (window < 1 || !isCausal))
      invalid("its local_window_size is {}, but must be -1, or positive if it is causal", window);
    // The window counts the query's own position.
    if (window != -1 && llvm::isInt<32>(window))
      options.set("left", n.getI64IntegerAttr(window - 1));
    return options;
  }

  /// The result, and what `qk_output` asks for.
  Operands attend(const Operand &keys, const Operand &values) {
    Exprs scores = query.sizes();
    scores.back() = total;
    SmallVector<Value> operands{query, n.slice(keys, Position, 0, total),
                                n.slice(values, Position, 0, total), contribScoreScale(n, query)};
    if (n.hasInput(Bias))
      operands.push_back(n.broadcastTo(
          leading(n.widened(n.inputLike(Bias, given)), scores, "attention_bias"), scores));
    operands.push_back(lengths);
    NamedAttrList options = maskOptions();
    if (n.flag("smooth_softmax") || n.hasInput(Sinks)) {
      options.append(n.flagOption("sinks"));
      operands.push_back(n.hasInput(Sinks)
                             ? n.withSizes(n.inputLike(Sinks, given), scores[Head]).value
                             : n.constant(n.getZeroAttr(elementTypeOf(query)), scores[Head]));
    }

    int64_t stage = n.integer("qk_output", 0);
    if (stage < 0 || stage > 2)
      invalid("its qk_output is {}, not 0 to 2", stage);
    if (stage == 0)
      return {given.with(n.composite("attention", operands, query.value.getType(), options))};
    options.append(n.option("also", stage == 1 ? "masked_scores" : "weights"));
    ResultRange results = n.compositeWithResults(
        "attention", operands, {query.value.getType(), tensorType(scores, elementTypeOf(query))},
        options);
    // A hidden key is reported as 0.
    Value isHidden =
        n.make<arith::CmpFOp>(arith::CmpFPredicate::OEQ, results[1],
                              n.constantLike(results[1], -std::numeric_limits<double>::infinity()));
    return {given.with(results[0]), given.with(n.make<arith::SelectOp>(
                                        isHidden, n.constantLike(results[1], 0), results[1]))};
  }

  NodeImporter &n;
  Operand given;
  /// Those of the new positions, with their heads split.
  Operand query;
  Operand key;
  Operand value;
  /// How many positions the past has room for, and how many the longest sequence may have.
  Expr pastLength;
  Expr total;
  /// How many keys each sequence has, with the new ones.
  Value lengths;
};

constexpr OpImporter kOps[] = {
    {"com.microsoft.GroupQueryAttention", [](NodeImporter &n) { GroupQueryAttention(n).run(); }}};

} // namespace

ArrayRef<OpImporter> groupQueryOps() { return kOps; }

} // namespace fusec::onnx
