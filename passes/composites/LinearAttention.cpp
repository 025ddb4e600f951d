// Attention whose memory is one matrix S for each head. A token with the key k and the value v does
//
//   S = exp(decay) S;   u = beta (v - k S);   S = S + outer(k, u);   output = scale q S
//
// That is two passes over S for each token. So chunks of tokens take a form in matmuls, which
// passes over S a few times for all of them. The
// tokens that are left, such as the one of a decoder's step, go one at a time.
#include "dialects/fuse/ControlOps.h"
#include "dialects/fuse/SkipZeros.h"
#include "passes/composites/Expansion.h"
#include "runtime/support/Error.h"

using namespace mlir;
using arith::CmpIPredicate;

namespace fusec::composites {
namespace {

enum OperandNumber : uint8_t { Queries, Keys, ValuesOfKeys, State, Scale, FirstOptional };
constexpr int64_t kChunk = 32;
/// From this many tokens on, the last ones are faster as a chunk that is filled up.
constexpr int64_t kLeastInChunk = 17;

class LinearAttention {
public:
  explicit LinearAttention(Expansion &b) : b(b) {
    Exprs queries = sizesOf(b.operand(Queries));
    Exprs state = sizesOf(b.operand(State));
    if (queries.size() != 4 || state.size() != 4)
      fail("needs operand 0 as [batch, tokens, heads, features], and operand 3 as "
           "[batch, heads, features, outputs]");
    batch = queries[0];
    tokens = queries[1];
    features = queries[3];
    heads = state[1];
    outputs = state[3];
    std::optional<Expr> readers = exactQuotient(queries[2], heads);
    if (!readers)
      fail("needs the heads of its state to divide those of its queries");
    group = *readers;
    b.checkHasSizes(Keys, {batch, tokens, heads, features});
    b.checkHasSizes(ValuesOfKeys, {batch, tokens, heads, outputs});
    b.checkHasSizes(State, {batch, heads, features, outputs});
    b.checkHasSizes(Scale, {});
    q = b.widened(Queries);
    k = b.widened(Keys);
    v = b.widened(ValuesOfKeys);
    readGates();
  }

  Values run() {
    bool keepsStates = b.resultCount() > 2;
    Value state = b.widened(State);
    Values parts;
    Ranges ranges = rangesAround(b.getInsertionBlock()->getParentOp());
    Expr chunks;
    // A decay for each feature would not factor out of the products of queries and keys.
    if (!keepsStates && (!decay || sizesOf(decay).back() == 1))
      chunks = ranges.simplify(floorDiv(tokens + kChunk - kLeastInChunk, kChunk));
    Expr taken = ranges.simplify(min(chunks * kChunk, tokens));
    if (chunks != 0) {
      Values results = runChunks(chunks, state);
      state = results[0];
      parts.push_back(b.slice(results[1], 1, 0, taken));
    }
    Values results = runTokens(taken, tokens - taken, state, keepsStates);
    parts.push_back(results[1]);
    Value y = b.concat(1, parts);
    results[1] = b.narrow(b.multiply(y, b.broadcast(b.widened(Scale), sizesOf(y))));
    std::swap(results[0], results[1]);
    for (Value &memory : llvm::drop_begin(results))
      memory = b.convert(memory, elementTypeOf(b.operand(State)));
    return results;
  }

private:
  void readGates() {
    size_t next = FirstOptional;
    if (next < b.operandCount() && sizesOf(b.operand(next)).size() == 4) {
      b.checkBroadcasts(next, sizesOf(k));
      decay = b.widened(next++);
      decay = b.broadcast(decay, {batch, tokens, heads, sizesOf(decay).back()});
    }
    if (next < b.operandCount()) {
      b.checkBroadcasts(next, {batch, tokens, heads});
      beta = b.broadcast(b.widened(next++), {batch, tokens, heads});
    }
    if (next < b.operandCount())
      fail("needs the decay, of rank 4, before beta");
  }

  /// The last state, the outputs, and if asked for, the state after each token.
  Values runTokens(const Expr &start, const Expr &count, Value state, bool keepsStates) {
    auto body = [&](const Expr &step, ValueRange carried) {
      auto [next, output] = takeToken(start + step, carried.front());
      SmallVector<Value> results = {next, output};
      if (keepsStates)
        results.push_back(next);
      return results;
    };
    Values results = count == 1 ? Values(body(0, state))
                                : Values(createLoop(b, count, state, body).getResults());
    for (Value &stacked : llvm::drop_begin(results)) {
      Exprs sizes = sizesOf(stacked);
      if (count == 1)
        sizes.insert(sizes.begin(), 1);
      auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(sizes)));
      std::swap(order[0], order[1]);
      stacked = b.transpose(b.broadcast(stacked, sizes), order);
    }
    return results;
  }

  /// Sums of products, and no contractions, so that all of this can be one kernel.
  std::pair<Value, Value> takeToken(const Expr &token, Value state) {
    Exprs sizes = sizesOf(state);
    Exprs at = identityIndex(4);
    if (decay) {
      Expr count = sizesOf(decay).back();
      state = b.multiply(state, b.make<math::ExpOp>(b.view(
                                    decay, sizes, {at[0], token, at[1], count == 1 ? 0 : at[2]})));
    }
    Value key = b.view(k, sizes, {at[0], token, at[1], at[2]});
    Exprs row = {batch, heads, outputs};
    Value update = b.view(v, row, {at[0], token, at[1], at[2]});
    if (beta) {
      Value recalled = b.reduce(Combiner::Sum, b.multiply(state, key), 2);
      update = b.multiply(b.view(beta, row, {at[0], token, at[1]}), b.subtract(update, recalled));
    }
    state = b.make<math::FmaOp>(key, b.view(update, sizes, {at[0], at[1], at[3]}), state);
    sizes[1] = heads * group;
    Value terms = b.multiply(b.view(state, sizes, {at[0], floorDiv(at[1], group), at[2], at[3]}),
                             b.view(q, sizes, {at[0], token, at[1], at[2]}));
    return {state, b.reduce(Combiner::Sum, terms, 2)};
  }

  /// The last chunk is filled up with copies of the last token, which neither decay nor update.
  Expr tokenAt(const Expr &chunk, const Expr &place) const {
    return min(chunk * kChunk + place, tokens - 1);
  }

  /// [batch, tokens, heads, ...] as [chunks, batch, heads, tokens of a chunk, ...].
  Value inChunks(Value x, const Expr &chunks) {
    Exprs sizes = sizesOf(x);
    Exprs at = identityIndex(sizes.size() + 1);
    Exprs index = {at[1], tokenAt(at[0], at[3]), at[2]};
    index.append(at.begin() + 4, at.end());
    Exprs cut = {chunks, batch, sizes[2], kChunk};
    cut.append(sizes.begin() + 3, sizes.end());
    return b.view(x, cut, index);
  }

  Value chunkOf(Value x, const Expr &chunk) {
    Exprs sizes(llvm::drop_begin(sizesOf(x)));
    Exprs index = identityIndex(sizes.size());
    index.insert(index.begin(), chunk);
    return b.view(x, sizes, index);
  }

  /// `x` times what `factors` has for each of its rows.
  Value scaleRows(Value x, Value factors) {
    if (!factors)
      return x;
    return b.multiply(x, b.view(factors, sizesOf(x), identityIndex(sizesOf(factors).size())));
  }

  /// Zero unless `a >= c`.
  Value keepWhere(Value x, const Expr &a, const Expr &c) {
    Exprs sizes = sizesOf(x);
    return b.select(b.make<arith::CmpIOp>(CmpIPredicate::sge, b.iota(sizes, a), b.iota(sizes, c)),
                    x, 0.0);
  }

  /// A token must not reach those before it, even if it is not finite.
  Value multiplyTriangle(Value triangle, Value x) {
    Value y = b.contract("bhij,bhjv->bhiv", triangle, x);
    y.getDefiningOp()->setAttr(kSkipZerosAttr, b.getUnitAttr());
    return y;
  }

  /// What is left of each token of a chunk at other times. All are null without a decay.
  struct Fading {
    /// At each later token: [chunks, batch, heads, later, earlier].
    Value between;
    /// What is left of the first state at each token, and of each token in the last state.
    Value sinceStart;
    Value untilEnd;
  };

  Fading findFading(const Expr &chunks) {
    if (!decay)
      return {};
    // Its exponential is 0 in any type, and unlike -inf it can be subtracted again.
    constexpr double kLeastDecay = -1000;
    Value logs = inChunks(b.reshape(decay, {batch, tokens, heads}), chunks);
    Exprs at = identityIndex(5);
    logs = keepWhere(logs, tokens - 1, at[0] * kChunk + at[3]);
    Value total = b.scan(Combiner::Sum, b.convert(b.maximum(logs, kLeastDecay), b.getF64Type()), 3);
    auto fade = [&](Value log) { return b.make<math::ExpOp>(b.convert(log, elementTypeOf(k))); };
    auto totalAt = [&](ArrayRef<Expr> sizes, const Expr &token) {
      return b.view(total, sizes, {at[0], at[1], at[2], token});
    };
    Exprs pairs = {chunks, batch, heads, kChunk, kChunk};
    return {fade(b.subtract(totalAt(pairs, at[3]), totalAt(pairs, at[4]))), fade(total),
            fade(b.subtract(totalAt(sizesOf(total), kChunk - 1), total))};
  }

  /// The updates of a chunk depend on those before them: `(1 + L) u = beta (v - k S)`, where L is
  /// strictly lower. This gives the inverse of `1 + L` for all chunks, a row at a time.
  Value invertDependence(Value keys, Value rates, Value between) {
    Value lower = scaleRows(b.contract("cbhid,cbhjd->cbhij", keys, keys), rates);
    if (between)
      lower = b.multiply(lower, between);
    Exprs sizes = sizesOf(lower);
    Exprs at = identityIndex(5);
    Exprs row(llvm::drop_end(sizes));
    Value identity = keepWhere(keepWhere(b.constantLike(lower, 1), at[3], at[4]), at[4], at[3]);
    auto body = [&](const Expr &step, ValueRange carried) {
      Value terms =
          b.multiply(b.view(lower, sizes, {at[0], at[1], at[2], step + 1, at[3]}), carried.front());
      Value sum = b.reduce(Combiner::Sum, keepWhere(terms, step, at[3]), 3);
      Value solved = b.subtract(b.view(identity, row, {at[0], at[1], at[2], step + 1, at[3]}), sum);
      SmallVector<Value> indices;
      for (const Expr &index : {at[0], at[1], at[2], step + 1, at[3]})
        indices.push_back(b.iota(row, index));
      return SmallVector<Value>{b.scatter(carried.front(), indices, solved, /*wrap=*/false)};
    };
    return createLoop(b, kChunk - 1, identity, body).getResult(0);
  }

  /// The last state and the outputs.
  Values runChunks(const Expr &chunks, Value state) {
    Exprs at = identityIndex(5);
    Value keys = inChunks(k, chunks);
    Value rates = beta ? inChunks(beta, chunks) : nullptr;
    Fading fading = findFading(chunks);
    Value inverse = beta ? invertDependence(keys, rates, fading.between) : nullptr;
    // The queries that share a head are further rows of its matmuls.
    Expr token = mod(at[2], kChunk);
    Expr rows = group * kChunk;
    auto body = [&](const Expr &chunk, ValueRange carried) {
      auto here = [&](Value x) { return x ? chunkOf(x, chunk) : nullptr; };
      Value key = here(keys);
      Value updates = here(inChunks(v, chunks));
      if (beta) {
        Value recalled = b.contract("bhid,bhdv->bhiv", key, carried.front());
        Value errors = b.subtract(updates, scaleRows(recalled, here(fading.sinceStart)));
        updates = multiplyTriangle(here(inverse), scaleRows(errors, here(rates)));
      }
      updates = keepWhere(updates, tokens - 1, chunk * kChunk + at[2]);
      Value query =
          b.view(q, {batch, heads, rows, features},
                 {at[0], tokenAt(chunk, token), at[1] * group + floorDiv(at[2], kChunk), at[3]});
      Value scores = b.contract("bhid,bhjd->bhij", query, key);
      Value old = b.contract("bhid,bhdv->bhiv", query, carried.front());
      Value kept = carried.front();
      if (decay) {
        Exprs head = {chunk, at[0], at[1]};
        auto spread = [&](Value x, Value like, ArrayRef<Expr> index) {
          Exprs whole = head;
          whole.append(index.begin(), index.end());
          return b.multiply(like, b.view(x, sizesOf(like), whole));
        };
        scores = spread(fading.between, scores, {token, at[3]});
        old = spread(fading.sinceStart, old, token);
        kept = spread(fading.sinceStart, kept, Expr(kChunk - 1));
      }
      Value output = b.add(old, multiplyTriangle(keepWhere(scores, token, at[3]), updates));
      Value added = b.contract("bhjd,bhjv->bhdv", scaleRows(key, here(fading.untilEnd)), updates);
      return SmallVector<Value>{b.add(kept, added), output};
    };
    LoopOp loop = createLoop(b, chunks, state, body);
    return {loop.getResult(0),
            b.view(loop.getResult(1), {batch, chunks * kChunk, heads * group, outputs},
                   {floorDiv(at[1], kChunk), at[0], floorDiv(at[2], group),
                    mod(at[2], group) * kChunk + mod(at[1], kChunk), at[3]})};
  }

  Expansion &b;
  Expr batch;
  Expr tokens;
  /// Those of the state. Each has a `group` of neighbouring heads of queries.
  Expr heads;
  Expr group;
  Expr features;
  Expr outputs;
  Value q;
  Value k;
  Value v;
  /// Either may be null.
  Value decay;
  Value beta;
};

constexpr Composite kComposites[] = {
    {"linear_attention", 5, 7, [](Expansion &b) { return LinearAttention(b).run(); }}};

} // namespace

ArrayRef<Composite> linearAttentionComposites() { return kComposites; }

} // namespace fusec::composites
