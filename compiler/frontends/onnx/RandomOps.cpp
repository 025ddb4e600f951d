// ONNX ops that draw random numbers. A number is a pure function of the call's seed, the steps of
// the loops around the node, the node, and the element's index.
#include "compiler/frontends/onnx/Ops.h"
#include "dialects/fuse/ControlOps.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// The attribute `seed` of every op but Dropout is a float.
std::optional<int64_t> floatSeed(NodeImporter &n) {
  std::optional<float> seed = n.attribute<float>("seed");
  return seed ? std::optional<int64_t>(llvm::bit_cast<uint32_t>(*seed)) : std::nullopt;
}

Value seedOfThisStep(NodeImporter &n, std::optional<int64_t> ownSeed) {
  Type type = tensorType({}, n.getI64Type());
  auto derive = [&](Value from, Value number) {
    return n.composite("derive_seed", {from, number}, type);
  };
  auto call = SeedOp::create(n, type);
  Value seed = call;
  if (ownSeed) {
    call->setAttr("count", n.getUnitAttr());
    seed = derive(n.constant(n.getI64IntegerAttr(*ownSeed)), seed);
  }
  for (auto loop = call->getParentOfType<LoopOp>(); loop; loop = loop->getParentOfType<LoopOp>())
    seed = derive(seed, n.iota({}, Expr::symbol(loop.getCounter())));
  return seed;
}

/// The composite `name`, in f64 for that `type` and otherwise in f32.
Value draw(NodeImporter &n, StringRef name, ArrayRef<Expr> sizes, DType type,
           std::optional<int64_t> ownSeed) {
  checkSizes(sizes);
  Value counters = n.iota(sizes, linearize(identityIndex(sizes.size()), sizes));
  return n.composite(name, {counters, seedOfThisStep(n, ownSeed)},
                     tensorType(sizes, type == DType::F64 ? n.getF64Type() : n.getF32Type()),
                     n.option("stream", static_cast<double>(n.nextDraw())));
}

DType resultType(NodeImporter &n, DType fallback) {
  std::optional<int64_t> code = n.attribute<int64_t>("dtype");
  return code ? elementTypeFor(*code, "its result") : fallback;
}

Value stretched(NodeImporter &n, Value x, double factor, double offset) {
  if (factor != 1)
    x = n.make<arith::MulFOp>(x, n.constantLike(x, factor));
  return offset == 0 ? x : n.make<arith::AddFOp>(x, n.constantLike(x, offset));
}

Value normal(NodeImporter &n, ArrayRef<Expr> sizes, DType type) {
  return stretched(n, draw(n, "random_normal", sizes, type, floatSeed(n)), n.real("scale", 1),
                   n.real("mean", 0));
}

Value uniform(NodeImporter &n, ArrayRef<Expr> sizes, DType type) {
  double low = n.real("low", 0);
  double high = n.real("high", 1);
  Value x = draw(n, "random_uniform", sizes, type, floatSeed(n));
  // In halves, where the length of the range would overflow.
  x = high - low > 0x1p127 ? stretched(n, stretched(n, x, (high - low) / 2, low / 2), 2, 0)
                           : stretched(n, x, high - low, low);
  // Rounding must not reach the upper bound.
  APFloat top = n.getFloatAttr(typeFor(type, n), high).getValue();
  if (top.convertToDouble() >= high)
    top.next(/*nextDown=*/true);
  if (top.convertToDouble() < low)
    return x;
  return n.make<arith::MinimumFOp>(x, n.constantLike(x, top.convertToDouble()));
}

using Distribution = Value (*)(NodeImporter &, ArrayRef<Expr>, DType);

void sample(NodeImporter &n, Distribution distribution, ArrayRef<Expr> sizes, DType fallback) {
  DType type = resultType(n, fallback);
  if (!isFloat(type) || isStorageType(type))
    invalid("its result would have the element type {}, but must be f16, bf16, f32 or f64",
            toString(type));
  n.output(Operand{distribution(n, sizes, type), type});
}

template <Distribution Draw>
void ofShape(NodeImporter &n) {
  auto shape = n.requiredAttribute<std::vector<int64_t>>("shape");
  Exprs sizes(shape.begin(), shape.end());
  if (llvm::any_of(shape, [](int64_t size) { return size < 0; }))
    invalid("its shape, {}, has a negative entry", toString(sizes));
  sample(n, Draw, sizes, DType::F32);
}

template <Distribution Draw>
void likeInput(NodeImporter &n) {
  Operand like = n.input(0);
  sample(n, Draw, like.sizes(), like.type);
}

void bernoulli(NodeImporter &n) {
  Operand given = n.input(0, Floats);
  Value numbers = draw(n, "random_uniform", given.sizes(), given.type, floatSeed(n));
  Value isOne = n.make<arith::CmpFOp>(arith::CmpFPredicate::OLT, numbers, n.widened(given).value);
  n.output(n.cast({isOne, DType::Bool}, resultType(n, given.type)));
}

void multinomial(NodeImporter &n) {
  Operand logits = n.widened(n.input(0, Floats));
  if (logits.rank() != 2)
    invalid("its input has rank {}, not 2", logits.rank());
  n.sizes().demand(less(0, logits.size(1)), "its input has no classes");
  int64_t count = n.integer("sample_size", 1);
  if (count < 1)
    invalid("its sample_size is {}, and must be positive", count);
  DType type = resultType(n, DType::I32);
  if (type != DType::I32 && type != DType::I64)
    invalid("its dtype is {}, but must be i32 or i64", toString(type));
  Exprs sizes = {logits.size(0), count};
  Value numbers = draw(n, "random_uniform", sizes, DType::F64, floatSeed(n));
  Value classes = n.composite("categorical", {logits, numbers}, tensorType(sizes, n.getI64Type()));
  n.output(n.cast({classes, DType::I64}, type));
}

/// The share that a Dropout drops, with rank 0 and in `type`. Null if it is known to drop nothing.
Value droppedShare(NodeImporter &n, DType type) {
  auto number = [&](double share) { return n.constant(n.getFloatAttr(typeFor(type, n), share)); };
  Value share;
  if (n.opset() < 12) {
    share = number(n.real("ratio", 0.5));
    if (n.opset() >= 7 || n.flag("is_test"))
      return nullptr;
  } else {
    n.ignoreInput(1);
    if (!n.hasInput(2))
      return nullptr;
    Value isTraining = n.evaluator().settle(n.scalarInput(2, {nullptr, DType::Bool}));
    if (splatValue(isTraining) == n.getBoolAttr(false))
      return nullptr;
    share = n.hasInput(1)
                ? n.cast(n.scalarInput(1, n.input(1, Kinds(Floats | Minifloats))), type).value
                : number(0.5);
    if (!splatValue(isTraining))
      share = n.make<arith::SelectOp>(isTraining, share, number(0));
  }
  auto known = dyn_cast_if_present<FloatAttr>(splatValue(share));
  if (!known)
    return share;
  if (double ratio = known.getValueAsDouble(); !(ratio >= 0 && ratio < 1))
    invalid("its ratio is {}, but must be at least 0 and less than 1", ratio);
  return known.getValue().isZero() ? nullptr : share;
}

void dropout(NodeImporter &n) {
  Operand x = n.input(0, Kinds(Floats | Minifloats));
  std::optional<int64_t> seed = n.opset() < 12 ? std::nullopt : n.attribute<int64_t>("seed");
  DType wide = x.type == DType::F64 ? DType::F64 : DType::F32;
  Operand mask{n.constant(n.getBoolAttr(true), x.sizes()), DType::Bool};
  if (Value share = droppedShare(n, wide)) {
    mask.value = n.make<arith::CmpFOp>(arith::CmpFPredicate::OGE,
                                       draw(n, "random_uniform", x.sizes(), wide, seed),
                                       n.broadcast(share, x.sizes()));
    Value one = n.constantLike(share, 1);
    Value factor = n.make<arith::DivFOp>(one, n.make<arith::SubFOp>(one, share));
    Value scaled = n.make<arith::MulFOp>(n.cast(x, wide).value, n.broadcast(factor, x.sizes()));
    x = n.cast({n.make<arith::SelectOp>(mask.value, scaled, n.constantLike(scaled, 0)), wide},
               x.type);
  }
  n.output(x);
  n.output(n.opset() < 10 ? n.cast(mask, x.type) : mask);
}

constexpr OpImporter kOps[] = {
    {"Bernoulli", bernoulli},
    {"Dropout", dropout},
    {"Multinomial", multinomial},
    {"RandomNormal", ofShape<normal>},
    {"RandomNormalLike", likeInput<normal>},
    {"RandomUniform", ofShape<uniform>},
    {"RandomUniformLike", likeInput<uniform>},
};

} // namespace

ArrayRef<OpImporter> randomOps() { return kOps; }

} // namespace fusec::onnx
