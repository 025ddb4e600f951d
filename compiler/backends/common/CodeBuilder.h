#pragma once

#include "dialects/fuse/Fuse.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"

namespace fusec {

using Values = llvm::SmallVector<mlir::Value>;

/// Builds one kernel function: control flow, index arithmetic, lanes and memory. A value of one
/// lane is a scalar. Where an operation joins a scalar and a vector, the scalar is repeated.
///
/// Memory and shuffles hold f16 and bf16 as i16, which LLVM moves without library calls.
class CodeBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// Adds a function with the signature of KernelFunction, and starts in its entry block.
  CodeBuilder(mlir::ModuleOp module, llvm::StringRef name);
  virtual ~CodeBuilder() = default;

  template <typename Op, typename... Args>
  mlir::Value make(Args &&...args) {
    return Op::create(*this, std::forward<Args>(args)...);
  }

  mlir::Value bufferAddress(unsigned index);
  mlir::Value sizeArgument(unsigned index);
  mlir::Value taskBegin() { return function.getArgument(2); }
  mlir::Value taskEnd() { return function.getArgument(3); }
  mlir::Value scratch() { return function.getArgument(4); }

  // Control flow.
  using LoopBody = llvm::function_ref<Values(mlir::Value position, Values carried)>;
  Values loop(mlir::Value begin, mlir::Value end, mlir::Value step, const Values &carried,
              LoopBody body);
  void loop(mlir::Value begin, mlir::Value end, mlir::Value step,
            llvm::function_ref<void(mlir::Value)> body);
  Values loopWhile(const Values &carried, llvm::function_ref<mlir::Value(const Values &)> condition,
                   llvm::function_ref<Values(const Values &)> body);
  Values branch(mlir::Value condition, llvm::function_ref<Values()> ifTrue,
                llvm::function_ref<Values()> ifFalse);
  /// Runs `body` for the coordinates of each task in a range that is not empty; the last changes
  /// fastest.
  void forEachTask(const Values &counts, mlir::Value first, mlir::Value end,
                   llvm::function_ref<void(const Values &)> body);
  /// Where `condition` holds, reports what `detail` builds and leaves the kernel.
  void failIf(mlir::Value condition, int32_t status, llvm::function_ref<mlir::Value()> detail);
  void finish(int32_t status);

  // Index arithmetic, which wraps.
  mlir::Value index(int64_t value);
  mlir::Value add(mlir::Value a, mlir::Value b) { return join<mlir::LLVM::AddOp>(a, b); }
  mlir::Value sub(mlir::Value a, mlir::Value b) { return join<mlir::LLVM::SubOp>(a, b); }
  mlir::Value mul(mlir::Value a, mlir::Value b) { return join<mlir::LLVM::MulOp>(a, b); }
  mlir::Value min(mlir::Value a, mlir::Value b) { return join<mlir::LLVM::SMinOp>(a, b); }
  mlir::Value max(mlir::Value a, mlir::Value b) { return join<mlir::LLVM::SMaxOp>(a, b); }
  mlir::Value compare(mlir::LLVM::ICmpPredicate predicate, mlir::Value a, mlir::Value b);
  mlir::Value less(mlir::Value a, mlir::Value b) {
    return compare(mlir::LLVM::ICmpPredicate::slt, a, b);
  }
  /// Either may be null, which stands for true.
  mlir::Value both(mlir::Value a, mlir::Value b);
  mlir::Value select(mlir::Value condition, mlir::Value a, mlir::Value b);

  template <typename Op>
  mlir::Value join(mlir::Value a, mlir::Value b) {
    unsigned lanes = std::max(lanesOf(a), lanesOf(b));
    a = splat(a, lanes);
    return make<Op>(a, splat(b, lanes));
  }

  virtual mlir::Value combine(Combiner combiner, mlir::Value a, mlir::Value b);

  // Lanes.
  static unsigned lanesOf(mlir::Value value);
  static mlir::Type typeWithLanes(mlir::Type element, unsigned lanes);
  mlir::Value constant(mlir::TypedAttr scalar, unsigned lanes = 1);
  mlir::Value splat(mlir::Value value, unsigned lanes);
  /// 0, 1, 2, ...
  mlir::Value laneNumbers(mlir::Type element, unsigned lanes);
  /// True in the lanes whose number is below the i64 `count`.
  mlir::Value lanesBelow(mlir::Value count, unsigned lanes);
  mlir::Value any(mlir::Value mask);
  mlir::Value shuffle(mlir::Value a, mlir::Value b, llvm::ArrayRef<int32_t> lanes);
  mlir::Value slice(mlir::Value vector, unsigned first, unsigned lanes);
  /// A power of two of equal parts, scalars or vectors.
  mlir::Value concatenate(Values parts);
  /// As many vectors as each has lanes.
  void transpose(Values &square);

  // Memory.
  mlir::Value address(mlir::Value base, mlir::Type element, mlir::Value offset);
  mlir::Value allocate(mlir::Type type, int64_t count);
  /// Consecutive elements. Lanes outside `mask`, if there is one, are not touched.
  mlir::Value load(mlir::Value address, mlir::Type element, unsigned lanes, mlir::Value mask = {});
  void store(mlir::Value value, mlir::Value address, mlir::Value mask = {});
  /// Past the cache, if the address is aligned. `runLength` elements are being stored in a row.
  void streamStore(mlir::Value value, mlir::Value address, mlir::Value runLength);
  mlir::Value gather(mlir::Value addresses, mlir::Type element);
  void scatter(mlir::Value value, mlir::Value addresses, mlir::Value mask);
  void prefetch(mlir::Value address);

protected:
  /// Adds a function of another signature, whose index arithmetic has `indexBits` bits.
  CodeBuilder(mlir::ModuleOp module, llvm::StringRef name, mlir::LLVM::LLVMFunctionType type,
              unsigned indexBits);

  mlir::Block *addBlock(mlir::TypeRange arguments = {});
  mlir::Type pointerType() { return mlir::LLVM::LLVMPointerType::get(getContext()); }
  mlir::Type storageType(mlir::Type element, unsigned lanes);
  mlir::Value toBits(mlir::Value value);
  mlir::Value fromBits(mlir::Value bits, mlir::Type element);
  mlir::Value toStorage(mlir::Value value);
  mlir::Value fromStorage(mlir::Value stored, mlir::Type element);

  mlir::LLVM::LLVMFuncOp function;
  mlir::IntegerType indexType;
};

} // namespace fusec
