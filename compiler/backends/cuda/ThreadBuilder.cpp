#include "compiler/backends/cuda/ThreadBuilder.h"

#include "passes/schedule/cuda/Layout.h"
#include "runtime/device/cuda/CudaArguments.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

using namespace mlir;

namespace fusec::gpu {
namespace {

constexpr StringRef kSharedName = "shared_memory";

SmallVector<Type> argumentTypes(MLIRContext *context, unsigned bufferCount, unsigned sizeCount) {
  SmallVector<Type> types(bufferCount, LLVM::LLVMPointerType::get(context, kGlobalSpace));
  types.append(sizeCount, IntegerType::get(context, 64));
  return types;
}

LLVM::LLVMFunctionType kernelType(MLIRContext *context, unsigned bufferCount, unsigned sizeCount) {
  bool fit = bufferCount + sizeCount <= CudaArguments::mostParameters;
  return LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(context),
                                     fit ? argumentTypes(context, bufferCount, sizeCount)
                                         : argumentTypes(context, 1, 0));
}

unsigned alignmentOf(Type element, unsigned lanes) {
  return std::min<unsigned>(byteWidthOf(element) * lanes, deviceAlignment);
}

} // namespace

ThreadBuilder::ThreadBuilder(ModuleOp module, StringRef name, unsigned bufferCount,
                             unsigned sizeCount, unsigned indexBits)
    : CodeBuilder(module, name, kernelType(module.getContext(), bufferCount, sizeCount), indexBits),
      module(module), bufferCount(bufferCount), arguments(function.getArguments()) {
  if (arguments.size() == bufferCount + sizeCount)
    return;
  Value table = arguments.pop_back_val();
  for (Type type : argumentTypes(getContext(), bufferCount, sizeCount))
    arguments.push_back(make<LLVM::LoadOp>(
        type, address(table, getI64Type(), index(std::ssize(arguments))), sizeof(uint64_t)));
}

Value ThreadBuilder::threadId() {
  return make<arith::IndexCastUIOp>(indexType,
                                    make<mlir::gpu::ThreadIdOp>(mlir::gpu::Dimension::x));
}

Value ThreadBuilder::blockId() {
  return make<arith::IndexCastUIOp>(indexType, make<mlir::gpu::BlockIdOp>(mlir::gpu::Dimension::x));
}

void ThreadBuilder::finish() { LLVM::ReturnOp::create(*this, ValueRange()); }

Value ThreadBuilder::resize(Value integer, Type type) {
  unsigned from = elementTypeOf(integer).getIntOrFloatBitWidth();
  Type wanted = typeWithLanes(type, lanesOf(integer));
  if (from == type.getIntOrFloatBitWidth())
    return integer;
  return from < type.getIntOrFloatBitWidth() ? make<LLVM::SExtOp>(wanted, integer)
                                             : make<LLVM::TruncOp>(wanted, integer);
}

Values ThreadBuilder::delinearize(Value number, const Values &counts) {
  Values coordinates(counts.size());
  for (size_t axis = counts.size() - 1; axis > 0; --axis) {
    Value count = max(counts[axis], index(1));
    Value rest = make<LLVM::UDivOp>(number, count);
    coordinates[axis] = sub(number, mul(rest, count));
    number = rest;
  }
  coordinates.front() = number;
  return coordinates;
}

Value ThreadBuilder::combine(Combiner combiner, Value a, Value b) {
  // From sm_80 on these are one instruction, where the expansion for CPUs takes six.
  if (elementTypeOf(a).isF32() && combiner == Combiner::Max)
    return make<LLVM::MaximumOp>(a, b);
  if (elementTypeOf(a).isF32() && combiner == Combiner::Min)
    return make<LLVM::MinimumOp>(a, b);
  return CodeBuilder::combine(combiner, a, b);
}

void ThreadBuilder::when(Value condition, function_ref<void()> body) {
  if (!condition)
    return body();
  Block *inside = addBlock();
  Block *after = addBlock();
  LLVM::CondBrOp::create(*this, condition, inside, after);
  setInsertionPointToEnd(inside);
  body();
  LLVM::BrOp::create(*this, ValueRange(), after);
  setInsertionPointToEnd(after);
}

Value ThreadBuilder::valueWhen(Value condition, function_ref<Value()> body) {
  if (!condition)
    return body();
  Value value;
  auto some = [&] { return Values{value = body()}; };
  auto none = [&] { return Values{constant(getZeroAttr(elementTypeOf(value)), lanesOf(value))}; };
  return branch(condition, some, none).front();
}

Value ThreadBuilder::read(Value address, Type element, unsigned lanes) {
  return fromStorage(
      make<LLVM::LoadOp>(storageType(element, lanes), address, alignmentOf(element, lanes)),
      element);
}

void ThreadBuilder::write(Value value, Value address) {
  LLVM::StoreOp::create(*this, toStorage(value), address,
                        alignmentOf(elementTypeOf(value), lanesOf(value)));
}

Value ThreadBuilder::sharedMemory() {
  auto global = module.lookupSymbol<LLVM::GlobalOp>(kSharedName);
  if (!global) {
    InsertionGuard guard(*this);
    setInsertionPointToStart(module.getBody());
    // An array of no size is CUDA's dynamic shared memory, which each launch gives its size.
    global = LLVM::GlobalOp::create(*this, LLVM::LLVMArrayType::get(getI8Type(), 0),
                                    /*isConstant=*/false, LLVM::Linkage::External, kSharedName,
                                    Attribute(), deviceAlignment, kSharedSpace);
  }
  return make<LLVM::AddressOfOp>(global);
}

ThreadBuilder::Variable ThreadBuilder::variable(Value initial) {
  Variable result{allocate(initial.getType(), 1), initial.getType()};
  set(result, initial);
  return result;
}

Value ThreadBuilder::get(Variable variable) {
  return make<LLVM::LoadOp>(variable.type, variable.address);
}

void ThreadBuilder::set(Variable variable, Value value) {
  LLVM::StoreOp::create(*this, value, variable.address);
}

void ThreadBuilder::barrier() { mlir::gpu::BarrierOp::create(*this); }

Value ThreadBuilder::exchange(Shuffle kind, Value value, Value operand) {
  if (unsigned lanes = lanesOf(value); lanes > 1)
    return concatenate(llvm::map_to_vector(llvm::seq(lanes), [&](unsigned lane) {
      return exchange(kind, slice(value, lane, 1), operand);
    }));
  Type type = value.getType();
  Type bitsType = getIntegerType(type.getIntOrFloatBitWidth());
  Value bits = type == bitsType ? value : make<arith::BitcastOp>(bitsType, value);
  Value moved = exchangeWord(kind, resize(bits, getI32Type()), operand);
  if (bitsType.isInteger(64)) {
    Value half = constant(getI64IntegerAttr(32));
    Value high = exchangeWord(kind, resize(make<LLVM::LShrOp>(bits, half), getI32Type()), operand);
    moved = make<LLVM::OrOp>(make<LLVM::ShlOp>(resize(high, bitsType), half),
                             make<LLVM::ZExtOp>(bitsType, moved));
  }
  moved = resize(moved, bitsType);
  return type == bitsType ? moved : make<arith::BitcastOp>(type, moved);
}

Value ThreadBuilder::exchangeWord(Shuffle kind, Value word, Value operand) {
  using Mode = mlir::gpu::ShuffleMode;
  constexpr std::array kModes{Mode::XOR, Mode::UP, Mode::IDX};
  return mlir::gpu::ShuffleOp::create(*this, word, resize(operand, getI32Type()),
                                      constant(getI32IntegerAttr(kWarp)),
                                      kModes[static_cast<size_t>(kind)])
      .getShuffleResult();
}

} // namespace fusec::gpu
