#pragma once

#include "compiler/backends/common/CodeBuilder.h"
#include "dialects/fuse/Fuse.h"

namespace fusec::gpu {

/// NVPTX's address spaces.
constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// Builds what one thread of a GPU kernel does, in the `gpu`, `arith`, `math` and LLVM dialects.
class ThreadBuilder : public CodeBuilder {
public:
  /// Adds a kernel that takes CudaArguments, and starts in its entry block.
  ThreadBuilder(mlir::ModuleOp module, llvm::StringRef name, unsigned bufferCount,
                unsigned sizeCount, unsigned indexBits);

  mlir::Value buffer(unsigned index) const { return arguments[index]; }
  /// An i64.
  mlir::Value size(unsigned index) const { return arguments[bufferCount + index]; }
  mlir::Value threadId();
  mlir::Value blockId();
  void finish();

  mlir::IntegerType indices() const { return indexType; }
  /// Signed.
  mlir::Value resize(mlir::Value integer, mlir::Type type);
  /// The last coordinate changes fastest, and the first has no limit.
  Values delinearize(mlir::Value number, const Values &counts);
  mlir::Value equal(mlir::Value a, mlir::Value b) {
    return compare(mlir::LLVM::ICmpPredicate::eq, a, b);
  }

  mlir::Value combine(Combiner combiner, mlir::Value a, mlir::Value b) override;

  /// A null condition stands for true.
  void when(mlir::Value condition, llvm::function_ref<void()> body);
  /// Zero where the condition fails.
  mlir::Value valueWhen(mlir::Value condition, llvm::function_ref<mlir::Value()> body);

  /// Consecutive elements, aligned to their whole size or to 16 bytes.
  mlir::Value read(mlir::Value address, mlir::Type element, unsigned lanes = 1);
  void write(mlir::Value value, mlir::Value address);
  mlir::Value atByte(mlir::Value base, mlir::Value offset) {
    return address(base, getI8Type(), offset);
  }
  mlir::Value sharedMemory();

  /// A value that may change in loops. It ends up in a register.
  struct Variable {
    mlir::Value address;
    mlir::Type type;
  };
  Variable variable(mlir::Value initial);
  mlir::Value get(Variable variable);
  void set(Variable variable, mlir::Value value);

  // Every thread of the block, or of the warp, must reach these together.
  void barrier();
  enum class Shuffle : uint8_t {
    Xor,  ///< From the lane whose number differs by the bits of the operand.
    Up,   ///< From that many lanes lower, or the thread's own value if there is none.
    Index ///< From that lane.
  };
  mlir::Value exchange(Shuffle kind, mlir::Value value, mlir::Value operand);

private:
  mlir::Value exchangeWord(Shuffle kind, mlir::Value word, mlir::Value operand);

  mlir::ModuleOp module;
  unsigned bufferCount;
  Values arguments;
};

} // namespace fusec::gpu
