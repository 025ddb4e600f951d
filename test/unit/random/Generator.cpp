#include "test/unit/random/Generator.h"

#include "compiler/interpreter/Ops.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>

using namespace mlir;

namespace fusec::fuzz {
namespace {

constexpr int64_t kSmallTensor = 20'000;
constexpr int64_t kLargeTensor = 400'000;
/// With its result, more than the cache holds, so that kernels stream.
constexpr int64_t kHugeTensor = 4'500'000;
constexpr uint64_t kSeedsPerHugeGraph = 250;
constexpr uint64_t kSeedsPerShapedGraph = 5;
constexpr int64_t kLargestLiteral = 6'000;

int64_t shortSize(Dice &dice) {
  if (dice.oneIn(16))
    return 0;
  if (dice.oneIn(2))
    return dice.between(1, 7);
  return dice.among({4, 8, 8, 16, 16, 32, 32, 64, 128}) + dice.between(-1, 1);
}

int64_t longSize(Dice &dice) {
  return dice.among({256, 512, 1024, 4096, 16'384, 100'000}) + dice.among({0, 0, -1, 1, 37});
}

DType unsignedOf(DType type) {
  for (DType candidate : {DType::U8, DType::U16, DType::U32, DType::U64})
    if (reference::sameElements(type, candidate))
      return candidate;
  return type;
}

/// Whether the op may give other bits than the interpreter does, though its operands are exact.
bool hasFreedom(Operation *op) {
  if (auto reduce = dyn_cast<ReduceOp>(op))
    return reduce.getCombiner() == Combiner::Sum || reduce.getCombiner() == Combiner::Product;
  if (auto scan = dyn_cast<ScanOp>(op))
    return scan.getCombiner() == Combiner::Sum || scan.getCombiner() == Combiner::Product;
  if (isa<math::MathDialect>(op->getDialect()))
    return !isa<math::AbsFOp, math::CeilOp, math::ClampFOp, math::FloorOp, math::FmaOp,
                math::RoundEvenOp, math::RoundOp, math::SqrtOp, math::TruncOp, math::CopySignOp>(
        op);
  if (auto scatter = dyn_cast<ScatterOp>(op))
    return scatter.getCombiner() == Combiner::Sum;
  return isa<ContractOp, CompositeOp, IfOp, LoopOp>(op);
}

} // namespace

Generator::Generator(MLIRContext &context, uint64_t seed)
    : Dice(seed), GraphBuilder(UnknownLoc::get(&context), &context),
      function(func::FuncOp::create(getLoc(), "main", getFunctionType({}, {}))) {
  setInsertionPointToEnd(function->addEntryBlock());
  graph.isLarge = oneIn(8);
  mostElements = graph.isLarge ? kLargeTensor : kSmallTensor;
  isWild = oneIn(3);
  mainType = getF32Type();
  if (oneIn(2))
    mainType =
        oneIn(2) ? anyIntegerType() : among<Type>({getF16Type(), getBF16Type(), getF64Type()});
  isHuge = (seed + 1) % kSeedsPerHugeGraph == 0;
  if (isHuge)
    chooseHugeSizes();
  else if (seed % kSeedsPerShapedGraph == 0)
    chooseTypicalShape();
  else
    chooseSizes();
}

void Generator::chooseHugeSizes() {
  graph.isLarge = true;
  mostElements = 2 * kHugeTensor;
  mainType = getF32Type();
  int64_t columns = among({64, 1000, 1024, 100'003});
  symbols.push_back({"n"});
  graph.bindings.push_back({{"n", kHugeTensor / columns}});
  palette = firstSizes = {Expr::symbol("n"), columns};
}

void Generator::chooseTypicalShape() {
  graph.isLarge = true;
  mostElements = kLargeTensor;
  int64_t few = between(2, 4);
  std::vector<int64_t> shape = among<std::vector<int64_t>>({
      {between(300, 3000), few},
      {between(8, 700), between(5, 24)},
      {between(30, 200), between(8, 70), few},
      {between(16, 300), between(16, 300)},
      {between(2, 5), between(16, 100), between(16, 100)},
      {between(1, 2), between(66'000, 80'000)},
      {between(2100, 5000), between(8, 40)},
  });
  graph.bindings.resize(1);
  for (auto [number, size] : llvm::enumerate(shape)) {
    if (!oneIn(3)) {
      palette.emplace_back(size);
      continue;
    }
    symbols.push_back({std::string(1, "nms"[number])});
    graph.bindings.front()[symbols.back().name] = size;
    palette.push_back(Expr::symbol(symbols.back().name));
  }
  firstSizes = palette;
}

void Generator::chooseSizes() {
  int64_t symbolCount = among({0, 1, 1, 2, 2, 3});
  graph.bindings.resize(symbolCount ? 3 : 1);
  for (int64_t number = 0; number < symbolCount; ++number) {
    SymbolBounds bounds{std::string(1, "nms"[number])};
    std::vector<int64_t> values;
    for (auto [index, binding] : llvm::enumerate(graph.bindings)) {
      // Symbols take turns to be long, so that they can share a tensor.
      bool isLong = graph.isLarge && std::cmp_equal(index, number);
      int64_t value = isLong ? longSize(*this) : shortSize(*this);
      if (!isLong && (graph.isLarge ? !oneIn(3) : oneIn(5)))
        value = between(0, 3);
      values.push_back(binding[bounds.name] = value);
    }
    if (oneIn(3))
      bounds.lower = std::ranges::min(values);
    if (oneIn(4))
      bounds.upper = std::ranges::max(values) + below(2);
    palette.append(2, Expr::symbol(bounds.name));
    symbols.push_back(bounds);
  }
  for (int count = 0; count < 3; ++count)
    palette.push_back(shortSize(*this));
  if (graph.isLarge)
    palette.append(symbolCount ? 1 : 3, longSize(*this));
}

int64_t Generator::least(const Expr &size) const { return -most(-size); }

int64_t Generator::most(const Expr &size) const {
  int64_t result = std::numeric_limits<int64_t>::min();
  for (const reference::Symbols &binding : graph.bindings)
    result = std::max(result, reference::evaluate(substitute(size, lateValues), binding));
  return result;
}

bool Generator::fits(ArrayRef<Expr> sizes, int64_t slack) const {
  // An empty axis counts as 1, since a reduction over it leaves all the others.
  return llvm::all_of(graph.bindings, [&](const reference::Symbols &binding) {
    double count = 1;
    for (const Expr &size : sizes)
      count *= std::max(
          static_cast<double>(reference::evaluate(substitute(size, lateValues), binding)), 1.0);
    return count <= static_cast<double>(mostElements * slack);
  });
}

Exprs Generator::anySizes() {
  Exprs sizes;
  for (int rank = among({0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5}); rank > 0; --rank) {
    sizes.push_back(anySize());
    if (!fits(sizes))
      sizes.back() = between(1, 3);
    if (!fits(sizes))
      sizes.back() = 1;
  }
  shuffle(sizes);
  return sizes;
}

std::vector<int64_t> Generator::someAxes(size_t rank) {
  if (rank == 0)
    return {};
  if (oneIn(3))
    return {static_cast<int64_t>(rank) - 1};
  std::vector<int64_t> axes = permutation(rank);
  axes.resize(oneIn(2) ? 1 : 1 + below(rank));
  llvm::sort(axes);
  return axes;
}

Type Generator::anyFloatType() {
  if (isa<FloatType>(mainType) && !oneIn(3))
    return mainType;
  return among<Type>({getF16Type(), getBF16Type(), getF32Type(), getF32Type(), getF64Type()});
}

Type Generator::anyIntegerType() { return getIntegerType(among({1, 8, 16, 32, 32, 64, 64})); }

Type Generator::anyType() { return oneIn(2) ? anyFloatType() : anyIntegerType(); }

Value Generator::pick() {
  if (!oneIn(3))
    return pool.back();
  return among(pool);
}

Value Generator::pickFloat() {
  Value value = pick();
  return isFloat(value) ? value : cast(value, anyFloatType());
}

Value Generator::pickInteger() {
  Value value = pick();
  return isFloat(value) ? cast(value, anyIntegerType()) : value;
}

Value Generator::stretch(Value value, ArrayRef<Expr> sizes) {
  std::vector<int64_t> unused = permutation(sizes.size());
  if (!oneIn(4))
    llvm::sort(unused);
  Exprs map;
  for (const Expr &size : sizesOf(value)) {
    auto match = llvm::find_if(unused, [&](int64_t axis) { return sizes[axis] == size; });
    if (match == unused.end() && size != 1)
      return nullptr;
    map.push_back(match == unused.end() ? 0 : Expr::variable(*match));
    if (match != unused.end())
      unused.erase(match);
  }
  return view(value, sizes, map);
}

Value Generator::reuse(ArrayRef<Expr> sizes, Type element, bool mustBeExact) {
  for (int64_t number : permutation(pool.size())) {
    Value candidate = pool[number];
    if ((mustBeExact || !isa<FloatType>(element)) && !isExact(candidate))
      continue;
    if (Value stretched = stretch(candidate, sizes))
      return cast(stretched, element);
  }
  return nullptr;
}

Value Generator::operand(ArrayRef<Expr> sizes, Type element, bool mustBeExact) {
  if (Value reused = oneIn(2) ? reuse(sizes, element, mustBeExact) : nullptr)
    return reused;
  if (oneIn(6))
    return view(literal({}, element), sizes, {});
  if (oneIn(10)) {
    Expr expr = oneIn(2) ? anySize() : between(-3, 3);
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      expr = expr + Expr::variable(axis) * between(-1, 2);
    return cast(iota(sizes, isa<FloatType>(element) || oneIn(2) ? mod(expr, 7) - 3 : expr),
                element);
  }
  bool repeats = oneIn(2);
  Exprs own;
  for (const Expr &size : sizes)
    if (!repeats || oneIn(2))
      own.push_back(size);
  std::optional<int64_t> count = product(own).asConstant();
  bool isLiteral = count && *count > 0 && *count <= kLargestLiteral && oneIn(3);
  return stretch(isLiteral ? literal(own, element) : input(own, element), sizes);
}

Value Generator::input(ArrayRef<Expr> sizes, Type element, const std::optional<Domain> &domain) {
  Exprs early =
      llvm::map_to_vector<4>(sizes, [&](const Expr &size) { return substitute(size, lateValues); });
  Type type = tensorType(early, element);
  InputSpec spec{reference::dtypeOf(type), early, domain.value_or(usualDomain())};
  spec.domain.limit = substitute(spec.domain.limit, lateValues);
  if (oneIn(4))
    spec.type = unsignedOf(spec.type);
  graph.inputs.push_back(spec);
  return view(function->front().addArgument(type, getLoc()), sizes, identityIndex(sizes.size()));
}

Value Generator::literal(ArrayRef<Expr> sizes, Type element) {
  RankedTensorType type = tensorType(sizes, element);
  unsigned width = element.getIntOrFloatBitWidth();
  std::vector<APInt> bits;
  for (int64_t count = type.getNumElements(); count > 0; --count)
    bits.push_back(
        APInt(64, randomElement(*this, reference::dtypeOf(type), usualDomain().kind)).trunc(width));
  auto integers = DenseElementsAttr::get(type.clone(getIntegerType(width)), bits);
  return make<arith::ConstantOp>(integers.bitcast(element));
}

bool Generator::isExact(Value value) {
  llvm::SetVector<Value> floats;
  floats.insert(value);
  for (size_t next = 0; next < floats.size(); ++next) {
    Operation *op = floats[next].getDefiningOp();
    if (auto state = dyn_cast<BlockArgument>(floats[next]))
      op = dyn_cast<LoopOp>(state.getOwner()->getParentOp());
    if (!op || !isFloat(floats[next]))
      continue;
    if (hasFreedom(op))
      return false;
    floats.insert_range(op->getOperands());
  }
  return true;
}

Value Generator::cast(Value value, Type element) {
  bool fromUnsigned = oneIn(4) && (isWild || !isa<FloatType>(element));
  return convert(isa<FloatType>(element) ? value : exact(value), element, fromUnsigned, oneIn(4));
}

Value Generator::offer(Value value) {
  pool.push_back(value);
  return value;
}

void Generator::play(int64_t moves) {
  constexpr unsigned kMostDepth = 2;
  while (moves > 0) {
    bool steers = drawsControl && depth < kMostDepth && oneIn(depth == 0 ? 2 : 5);
    if (Value value = (steers ? among(controlMoves()).play : among(deck))(*this)) {
      offer(value);
      --moves;
    }
  }
}

Expr Generator::boundSymbol(const Expr &value, const std::optional<Expr> &limit) {
  lateSymbols.push_back({.name = "k" + std::to_string(lateSymbols.size()), .limit = limit});
  Expr early = substitute(value, lateValues);
  lateValues[lateSymbols.back().name] = early;
  return Expr::symbol(lateSymbols.back().name);
}

void Generator::fill(Block &block, function_ref<SmallVector<Value>()> yielded) {
  InsertionGuard guard(*this);
  setInsertionPointToEnd(&block);
  size_t offered = pool.size();
  ++depth;
  YieldOp::create(*this, yielded());
  --depth;
  pool.resize(offered);
}

RandomGraph Generator::generate(unsigned moveLimit, bool withControl) {
  drawsControl = withControl;
  for (ArrayRef<Move> moves : {elementwiseMoves(), layoutMoves(), reductionMoves()})
    for (const Move &move : moves)
      deck.insert(deck.end(), move.weight, move.play);

  Exprs sizes = firstSizes.empty() ? anySizes() : firstSizes;
  if (!firstSizes.empty())
    moveLimit = std::min(moveLimit, isHuge ? 2U : 4U);
  offer(oneIn(10) ? operand(sizes, mainType) : input(sizes, mainType));
  int64_t moves = std::min<int64_t>(between(1, oneIn(3) ? kMostMoves : kMostMoves / 2), moveLimit);
  play(withControl ? (moves + 1) / 2 : moves);
  finish();
  llvm::raw_string_ostream(graph.text) << *function << "\n";
  return graph;
}

void Generator::finish() {
  SmallVector<Value> results{pool.back()};
  for (Value value : ArrayRef(pool).drop_back())
    if (value.use_empty() ? !oneIn(8) : oneIn(6))
      results.push_back(value);
  if (oneIn(12))
    results.push_back(among(results));
  shuffle(results);
  func::ReturnOp::create(*this, results);

  // A symbol gets its value from an input's size.
  for (const SymbolBounds &bounds : symbols) {
    Expr symbol = Expr::symbol(bounds.name);
    if (llvm::none_of(graph.inputs, [&](const InputSpec &spec) {
          return llvm::is_contained(spec.sizes, symbol);
        }))
      input(symbol, getI8Type());
  }
  function->setType(
      getFunctionType(function->front().getArgumentTypes(), ValueRange(results).getTypes()));
  llvm::append_range(symbols, lateSymbols);
  if (!symbols.empty())
    (*function)->setAttr(kSymbolsAttr, SymbolsAttr::get(getContext(), symbols));
  for (auto [number, spec] : llvm::enumerate(graph.inputs))
    if (isUnsigned(spec.type))
      function->setArgAttr(number, kUnsignedAttr, getUnitAttr());
  for (auto [number, result] : llvm::enumerate(results)) {
    if (rankOf(result) > 1 && oneIn(10))
      function->setResultAttr(number, kStridesAttr, permutedStrides(sizesOf(result)));
    else if (oneIn(4))
      storeIntoAnInput(number, result.getType());
  }
}

void Generator::storeIntoAnInput(unsigned result, Type type) {
  for (int64_t number : permutation(graph.inputs.size())) {
    InputSpec &spec = graph.inputs[number];
    if (function->getArgument(number).getType() != type || spec.isUpdated || isUnsigned(spec.type))
      continue;
    spec.isUpdated = true;
    function->setResultAttr(result, kIntoAttr, getI64IntegerAttr(number));
    return;
  }
}

SizesAttr Generator::permutedStrides(ArrayRef<Expr> sizes) {
  Exprs strides(sizes.size());
  Expr next = 1;
  for (int64_t axis : permutation(sizes.size())) {
    strides[axis] = next;
    next = next * sizes[axis];
  }
  return SizesAttr::get(getContext(), strides);
}

RandomGraph generateGraph(uint64_t seed, unsigned moveLimit) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect, func::FuncDialect>();
  return Generator(context, seed).generate(moveLimit);
}

RandomGraph generateControlGraph(uint64_t seed, unsigned moveLimit) {
  MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<FuseDialect, func::FuncDialect>();
  return Generator(context, seed).generate(moveLimit, /*withControl=*/true);
}

} // namespace fusec::fuzz
