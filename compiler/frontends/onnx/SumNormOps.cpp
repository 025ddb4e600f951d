// The ops of com.microsoft that normalise a sum: of a layer and its skip connection, or of
// embeddings.
#include "compiler/frontends/onnx/Quantization.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

Operand plus(NodeImporter &n, const Operand &sum, const Operand &term) {
  return sum.with(
      n.make<arith::AddFOp>(sum.value, n.broadcastTo(n.cast(term, sum.type), sum.sizes()).value));
}

/// The normalised tensor, and then the composite's `statistics` for each row.
Operands normalized(NodeImporter &n, StringRef name, Operands operands, size_t statistics = 0) {
  const Operand x = operands.front();
  for (Operand &vector : llvm::drop_begin(operands))
    vector = n.withSizes(vector, x.sizes().back());
  Exprs perRow = x.sizes();
  perRow.back() = 1;
  SmallVector<Type> types{x.value.getType()};
  types.append(statistics, tensorType(perRow, elementTypeOf(x)));
  ResultRange results = n.compositeWithResults(
      name, valuesOf(operands), types,
      {n.option("axes", Integers{x.rank() - 1}), n.option("epsilon", n.real("epsilon", 1e-12F))});
  return llvm::map_to_vector<3>(results, [&](Value result) { return x.with(result); });
}

Operand skipSum(NodeImporter &n, size_t bias) {
  Operand x = n.input(0, Floats);
  if (x.rank() < 2)
    invalid("its input has rank {}, not 2 or 3", x.rank());
  Operand sum = plus(n, n.cast(x, x.type), n.inputLike(1, x));
  return n.hasInput(bias) ? plus(n, sum, n.withSizes(n.inputLike(bias, x), x.sizes().back())) : sum;
}

void skipLayerNormalization(NodeImporter &n) {
  Operand sum = skipSum(n, /*bias=*/4);
  Operands operands{sum, n.inputLike(2, sum)};
  if (n.hasInput(3))
    operands.push_back(n.inputLike(3, sum));
  Operands results = normalized(n, "layer_norm", operands, 2);
  for (const Operand &output :
       {results[0], n.cast(results[1], DType::F32), n.cast(results[2], DType::F32), sum})
    n.output(output);
}

void skipSimplifiedLayerNormalization(NodeImporter &n) {
  Operand sum = skipSum(n, /*bias=*/3);
  Operands results = normalized(n, "rms_norm", {sum, n.inputLike(2, sum)}, 1);
  Operand inverse = n.cast(results[1], DType::F32);
  for (const Operand &output : {results[0], inverse.with(n.constantLike(inverse, 0)), inverse, sum})
    n.output(output);
}

/// The inputs that both kinds of embedding have.
enum EmbeddingInput : uint8_t {
  WordIds,
  SegmentIds,
  WordTable,
  PositionTable,
  SegmentTable,
  Gamma,
  Beta,
  Mask
};

/// `toFloats` converts what was taken from an input, so that no table is converted whole.
Operand embed(NodeImporter &n, std::optional<size_t> positionIds,
              function_ref<Operand(size_t input, const Operand &)> toFloats) {
  Exprs sizes = n.input(WordIds).sizes();
  if (sizes.size() != 2)
    invalid("its input_ids have rank {}, not 2", sizes.size());
  auto ids = [&](size_t input) {
    return n.broadcastTo(n.cast(n.input(input, SignedIntegers), DType::I64), sizes);
  };
  auto rows = [&](size_t input, const Operand &indices) {
    Operand table = n.input(input);
    if (table.rank() != 2)
      invalid("a table of embeddings has rank {}, not 2", table.rank());
    return toFloats(input, take(n, table, 0, indices, /*wraps=*/false));
  };
  Operand sum = rows(WordTable, ids(WordIds));
  auto add = [&](const Operand &term) { sum = plus(n, sum, n.withSizes(term, sum.sizes())); };
  add(rows(PositionTable, positionIds ? ids(*positionIds)
                                      : Operand{n.iota(sizes, Expr::variable(1)), DType::I64}));
  if (n.hasInput(SegmentIds) || n.hasInput(SegmentTable))
    add(rows(SegmentTable, ids(SegmentIds)));
  n.output(normalized(n, "layer_norm",
                      {sum, toFloats(Gamma, n.input(Gamma)), toFloats(Beta, n.input(Beta))})
               .front());

  // The count of each sequence's tokens, which Attention takes as its mask.
  Value counted = n.constant(n.getI32IntegerAttr(0), sizes);
  if (n.hasInput(Mask)) {
    Value mask = n.withSizes(n.input(Mask, SignedIntegers), sizes);
    counted =
        n.convert(n.make<arith::CmpIOp>(arith::CmpIPredicate::eq, mask, n.constantLike(mask, 1)),
                  n.getI32Type());
  }
  n.output(Operand{n.reduce(Combiner::Sum, counted, 1), DType::I32});
  return sum;
}

void embedLayerNormalization(NodeImporter &n) {
  constexpr size_t kPositionIds = 8;
  n.ignoreAttribute("mask_index_type");
  Operand words = n.input(WordTable, Floats);
  n.output(embed(n, n.hasInput(kPositionIds) ? std::optional(kPositionIds) : std::nullopt,
                 [&](size_t input, const Operand &taken) {
                   return n.cast(taken, n.inputLike(input, words).type);
                 }));
}

void quantizedEmbedLayerNormalization(NodeImporter &n) {
  // The five scales, and then the five zero points, are in the order of their tensors.
  constexpr size_t kToScale = 6;
  constexpr size_t kToZeroPoint = 11;
  Operand like = n.input(WordTable + kToScale, Floats);
  embed(n, std::nullopt, [&](size_t input, const Operand &taken) {
    Operand zeroPoint = n.scalarInput(input + kToZeroPoint, levelsInput(n, input));
    Operand scale = n.cast(n.scalarInput(input + kToScale, like), like.type);
    return dequantized(n, taken, {scale, unlessZero(zeroPoint)});
  });
}

constexpr OpImporter kOps[] = {
    {"com.microsoft.EmbedLayerNormalization", embedLayerNormalization},
    {"com.microsoft.QEmbedLayerNormalization", quantizedEmbedLayerNormalization},
    {"com.microsoft.SkipLayerNormalization", skipLayerNormalization},
    {"com.microsoft.SkipSimplifiedLayerNormalization", skipSimplifiedLayerNormalization},
};

} // namespace

ArrayRef<OpImporter> sumNormOps() { return kOps; }

} // namespace fusec::onnx
