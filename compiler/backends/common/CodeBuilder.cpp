#include "compiler/backends/common/CodeBuilder.h"

#include "dialects/fuse/GraphBuilder.h"

using namespace mlir;

namespace fusec {
namespace {

bool isNarrowFloat(Type element) { return element.isF16() || element.isBF16(); }

/// Weights that are mapped from a safetensors file may start at any byte.
constexpr unsigned kAnyAddress = 1;

LLVM::LLVMFunctionType cpuKernelType(Builder builder) {
  Type pointer = LLVM::LLVMPointerType::get(builder.getContext());
  return LLVM::LLVMFunctionType::get(builder.getI32Type(), {pointer, pointer, builder.getI64Type(),
                                                            builder.getI64Type(), pointer});
}

} // namespace

CodeBuilder::CodeBuilder(ModuleOp module, StringRef name)
    : CodeBuilder(module, name, cpuKernelType(Builder(module)), 64) {}

CodeBuilder::CodeBuilder(ModuleOp module, StringRef name, LLVM::LLVMFunctionType type,
                         unsigned indexBits)
    : ImplicitLocOpBuilder(module.getLoc(), module.getContext()),
      indexType(getIntegerType(indexBits)) {
  setInsertionPointToEnd(module.getBody());
  function = LLVM::LLVMFuncOp::create(*this, name, type);
  setInsertionPointToStart(function.addEntryBlock(*this));
}

Value CodeBuilder::bufferAddress(unsigned index) {
  return make<LLVM::LoadOp>(pointerType(),
                            address(function.getArgument(0), getI64Type(), this->index(index)));
}

Value CodeBuilder::sizeArgument(unsigned index) {
  return load(address(function.getArgument(1), getI64Type(), this->index(index)), getI64Type(), 1);
}

Block *CodeBuilder::addBlock(TypeRange arguments) {
  Block *block = &function.getBody().emplaceBlock();
  block->addArguments(arguments, SmallVector<Location>(arguments.size(), getLoc()));
  return block;
}

Values CodeBuilder::loop(Value begin, Value end, Value step, const Values &carried, LoopBody body) {
  Values state = {begin};
  state.append(carried);
  Block *header = addBlock(ValueRange(state).getTypes());
  LLVM::BrOp::create(*this, state, header);
  Value position = header->getArgument(0);
  Values current(header->getArguments().drop_front());

  Block *inside = addBlock();
  setInsertionPointToEnd(inside);
  Values next = body(position, current);
  next.insert(next.begin(), add(position, step));
  LLVM::BrOp::create(*this, next, header);

  Block *after = addBlock();
  setInsertionPointToEnd(header);
  LLVM::CondBrOp::create(*this, less(position, end), inside, after);
  setInsertionPointToEnd(after);
  return current;
}

void CodeBuilder::loop(Value begin, Value end, Value step, function_ref<void(Value)> body) {
  loop(begin, end, step, {}, [&](Value position, const Values &) {
    body(position);
    return Values();
  });
}

Values CodeBuilder::loopWhile(const Values &carried, function_ref<Value(const Values &)> condition,
                              function_ref<Values(const Values &)> body) {
  Block *header = addBlock(ValueRange(carried).getTypes());
  LLVM::BrOp::create(*this, carried, header);
  Values current(header->getArguments());
  setInsertionPointToEnd(header);
  Value goesOn = condition(current);
  Block *inside = addBlock();
  Block *after = addBlock();
  LLVM::CondBrOp::create(*this, goesOn, inside, after);
  setInsertionPointToEnd(inside);
  Values next = body(current);
  LLVM::BrOp::create(*this, next, header);
  setInsertionPointToEnd(after);
  return current;
}

Values CodeBuilder::branch(Value condition, function_ref<Values()> ifTrue,
                           function_ref<Values()> ifFalse) {
  Block *first = addBlock();
  Block *second = addBlock();
  LLVM::CondBrOp::create(*this, condition, first, second);
  Block *after = nullptr;
  SmallVector<Type> elements;
  for (auto [block, build] : {std::pair(first, ifTrue), std::pair(second, ifFalse)}) {
    setInsertionPointToEnd(block);
    Values results = build();
    elements = llvm::map_to_vector(results, elementTypeOf);
    for (Value &result : results)
      result = toBits(result);
    if (!after)
      after = addBlock(ValueRange(results).getTypes());
    LLVM::BrOp::create(*this, results, after);
  }
  setInsertionPointToEnd(after);
  Values joined(after->getArguments());
  for (auto [value, element] : llvm::zip_equal(joined, elements))
    value = fromBits(value, element);
  return joined;
}

void CodeBuilder::forEachTask(const Values &counts, Value first, Value end,
                              function_ref<void(const Values &)> body) {
  if (counts.size() == 1)
    return loop(first, end, index(1), [&](Value task) { body({task}); });
  // Dividing once per run of the last coordinate keeps short rows cheap.
  Value run = counts.back();
  Value firstRun = make<LLVM::UDivOp>(first, run);
  Value lastRun = make<LLVM::UDivOp>(sub(end, index(1)), run);
  loop(firstRun, add(lastRun, index(1)), index(1), [&](Value number) {
    Values coordinates(counts.size());
    Value rest = number;
    for (size_t axis = counts.size() - 2; axis > 0; --axis) {
      coordinates[axis] = make<LLVM::URemOp>(rest, counts[axis]);
      rest = make<LLVM::UDivOp>(rest, counts[axis]);
    }
    coordinates.front() = rest;
    Value start = mul(number, run);
    Value begin = max(sub(first, start), index(0));
    loop(begin, min(sub(end, start), run), index(1), [&](Value last) {
      coordinates.back() = last;
      body(coordinates);
    });
  });
}

void CodeBuilder::failIf(Value condition, int32_t status, function_ref<Value()> detail) {
  Block *fault = addBlock();
  Block *after = addBlock();
  LLVM::CondBrOp::create(*this, condition, fault, after).setBranchWeights({{1, 1 << 20}});
  setInsertionPointToEnd(fault);
  store(detail(), scratch());
  finish(status);
  setInsertionPointToEnd(after);
}

void CodeBuilder::finish(int32_t status) {
  LLVM::ReturnOp::create(*this, make<LLVM::ConstantOp>(getI32IntegerAttr(status)));
}

Value CodeBuilder::index(int64_t value) {
  return make<LLVM::ConstantOp>(
      getIntegerAttr(indexType, APInt(64, value).sextOrTrunc(indexType.getWidth())));
}

Value CodeBuilder::compare(LLVM::ICmpPredicate predicate, Value a, Value b) {
  unsigned lanes = std::max(lanesOf(a), lanesOf(b));
  a = splat(a, lanes);
  return make<LLVM::ICmpOp>(predicate, a, splat(b, lanes));
}

Value CodeBuilder::both(Value a, Value b) {
  if (!a || !b)
    return a ? a : b;
  return join<LLVM::AndOp>(a, b);
}

Value CodeBuilder::select(Value condition, Value a, Value b) {
  unsigned lanes = std::max({lanesOf(condition), lanesOf(a), lanesOf(b)});
  Value first = toBits(splat(a, lanes));
  return fromBits(make<LLVM::SelectOp>(condition, first, toBits(splat(b, lanes))),
                  elementTypeOf(a));
}

Value CodeBuilder::combine(Combiner combiner, Value a, Value b) {
  return createCombine(*this, combiner, a, b);
}

unsigned CodeBuilder::lanesOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type CodeBuilder::typeWithLanes(Type element, unsigned lanes) {
  return lanes == 1 ? element : VectorType::get(lanes, element);
}

Value CodeBuilder::constant(TypedAttr scalar, unsigned lanes) {
  if (lanes != 1)
    scalar = DenseElementsAttr::get(VectorType::get(lanes, scalar.getType()), Attribute(scalar));
  return make<arith::ConstantOp>(scalar);
}

Value CodeBuilder::splat(Value value, unsigned lanes) {
  if (lanesOf(value) == lanes)
    return value;
  // The math expansion is shorter where it sees that an operand is constant.
  if (auto scalar = value.getDefiningOp<arith::ConstantOp>())
    return constant(scalar.getValue(), lanes);
  Value bits = toBits(value);
  Value unset = make<LLVM::PoisonOp>(VectorType::get(lanes, bits.getType()));
  Value first = make<LLVM::InsertElementOp>(unset, bits, index(0));
  return fromBits(make<LLVM::ShuffleVectorOp>(first, unset, SmallVector<int32_t>(lanes)),
                  value.getType());
}

Value CodeBuilder::laneNumbers(Type element, unsigned lanes) {
  auto numbers = llvm::map_to_vector(llvm::seq(lanes), [&](unsigned lane) {
    return APInt(element.getIntOrFloatBitWidth(), lane);
  });
  return make<arith::ConstantOp>(DenseElementsAttr::get(VectorType::get(lanes, element), numbers));
}

Value CodeBuilder::lanesBelow(Value count, unsigned lanes) {
  Value clamped = make<LLVM::TruncOp>(getI32Type(), max(min(count, index(lanes)), index(0)));
  return less(laneNumbers(getI32Type(), lanes), clamped);
}

Value CodeBuilder::any(Value mask) {
  return lanesOf(mask) == 1 ? mask : make<LLVM::vector_reduce_or>(getI1Type(), mask);
}

Value CodeBuilder::shuffle(Value a, Value b, ArrayRef<int32_t> lanes) {
  Value first = toBits(a);
  return fromBits(make<LLVM::ShuffleVectorOp>(first, toBits(b), lanes), elementTypeOf(a));
}

Value CodeBuilder::slice(Value vector, unsigned first, unsigned lanes) {
  if (lanesOf(vector) == lanes)
    return vector;
  if (lanes == 1)
    return fromBits(make<LLVM::ExtractElementOp>(toBits(vector), index(first)),
                    elementTypeOf(vector));
  return shuffle(vector, vector, llvm::to_vector_of<int32_t>(llvm::seq(first, first + lanes)));
}

Value CodeBuilder::concatenate(Values parts) {
  if (parts.size() > 1 && lanesOf(parts.front()) == 1) {
    Value vector = toBits(splat(parts.front(), parts.size()));
    for (size_t lane = 1; lane < parts.size(); ++lane)
      vector = make<LLVM::InsertElementOp>(vector, toBits(parts[lane]),
                                           index(static_cast<int64_t>(lane)));
    return fromBits(vector, parts.front().getType());
  }
  for (; parts.size() > 1; parts.resize(parts.size() / 2)) {
    auto lanes = llvm::to_vector_of<int32_t>(llvm::seq(2 * lanesOf(parts.front())));
    for (size_t i = 0; i < parts.size() / 2; ++i)
      parts[i] = shuffle(parts[2 * i], parts[2 * i + 1], lanes);
  }
  return parts.front();
}

/// Swaps the off-diagonal blocks at each scale.
void CodeBuilder::transpose(Values &square) {
  auto count = static_cast<int32_t>(square.size());
  for (int32_t distance = count / 2; distance > 0; distance /= 2) {
    SmallVector<int32_t> upper;
    SmallVector<int32_t> lower;
    for (int32_t lane = 0; lane < count; ++lane) {
      upper.push_back((lane & distance) != 0 ? count + lane - distance : lane);
      lower.push_back(upper.back() + distance);
    }
    for (int32_t row = 0; row < count; ++row) {
      if ((row & distance) != 0)
        continue;
      Value top = shuffle(square[row], square[row + distance], upper);
      square[row + distance] = shuffle(square[row], square[row + distance], lower);
      square[row] = top;
    }
  }
}

Type CodeBuilder::storageType(Type element, unsigned lanes) {
  bool asBytes = isNarrowFloat(element) || element.isInteger(1);
  return typeWithLanes(asBytes ? getIntegerType(8 * byteWidthOf(element)) : element, lanes);
}

Value CodeBuilder::toBits(Value value) {
  if (!isNarrowFloat(elementTypeOf(value)))
    return value;
  return make<arith::BitcastOp>(storageType(elementTypeOf(value), lanesOf(value)), value);
}

Value CodeBuilder::fromBits(Value bits, Type element) {
  return isNarrowFloat(element)
             ? make<arith::BitcastOp>(typeWithLanes(element, lanesOf(bits)), bits)
             : bits;
}

Value CodeBuilder::toStorage(Value value) {
  if (!elementTypeOf(value).isInteger(1))
    return toBits(value);
  return make<LLVM::ZExtOp>(typeWithLanes(getI8Type(), lanesOf(value)), value);
}

Value CodeBuilder::fromStorage(Value stored, Type element) {
  if (!element.isInteger(1))
    return fromBits(stored, element);
  return compare(LLVM::ICmpPredicate::ne, stored, constant(getI8IntegerAttr(0)));
}

Value CodeBuilder::address(Value base, Type element, Value offset) {
  return make<LLVM::GEPOp>(typeWithLanes(elementTypeOf(base), lanesOf(offset)),
                           storageType(element, 1), base, ValueRange(offset));
}

Value CodeBuilder::allocate(Type type, int64_t count) {
  InsertionGuard guard(*this);
  setInsertionPointToStart(&function.front());
  return make<LLVM::AllocaOp>(pointerType(), type, index(count));
}

Value CodeBuilder::load(Value address, Type element, unsigned lanes, Value mask) {
  Type type = storageType(element, lanes);
  if (!mask)
    return fromStorage(make<LLVM::LoadOp>(type, address, kAnyAddress), element);
  Value zero = make<LLVM::ZeroOp>(type);
  return fromStorage(make<LLVM::MaskedLoadOp>(type, address, mask, zero, kAnyAddress), element);
}

void CodeBuilder::store(Value value, Value address, Value mask) {
  Value stored = toStorage(value);
  if (mask)
    LLVM::MaskedStoreOp::create(*this, stored, address, mask, kAnyAddress);
  else
    LLVM::StoreOp::create(*this, stored, address, kAnyAddress);
}

void CodeBuilder::streamStore(Value value, Value address, Value runLength) {
  // Only whole cache lines bypass the cache at full speed. In a long run, the few at its ends that
  // other stores complete do not matter.
  constexpr unsigned kLine = 64;
  constexpr unsigned kLeastAlignment = 16;
  constexpr unsigned kLongRun = 16 * kLine;
  Value stored = toStorage(value);
  unsigned width = byteWidthOf(elementTypeOf(stored));
  if (lanesOf(stored) * width < kLine)
    return store(value, address);
  Value lowBits = select(less(runLength, index(kLongRun / width)), index(kLine - 1),
                         index(kLeastAlignment - 1));
  Value misalignment = make<LLVM::AndOp>(make<LLVM::PtrToIntOp>(getI64Type(), address), lowBits);
  auto emit = [&](unsigned alignment, bool bypass) {
    LLVM::StoreOp::create(*this, stored, address, alignment).setNontemporal(bypass);
    return Values();
  };
  branch(
      compare(LLVM::ICmpPredicate::eq, misalignment, index(0)),
      [&] { return emit(kLeastAlignment, true); }, [&] { return emit(kAnyAddress, false); });
}

Value CodeBuilder::gather(Value addresses, Type element) {
  unsigned lanes = lanesOf(addresses);
  return fromStorage(make<LLVM::masked_gather>(storageType(element, lanes), addresses,
                                               constant(getBoolAttr(true), lanes), ValueRange(),
                                               kAnyAddress),
                     element);
}

void CodeBuilder::scatter(Value value, Value addresses, Value mask) {
  Value stored = toStorage(value);
  LLVM::masked_scatter::create(*this, stored, addresses,
                               mask ? mask : constant(getBoolAttr(true), lanesOf(value)),
                               kAnyAddress);
}

void CodeBuilder::prefetch(Value address) {
  LLVM::Prefetch::create(*this, address, /*rw=*/0, /*hint=*/3, /*cache=*/1);
}

} // namespace fusec
