// What each primitive op computes. All throw Error on a fault, without saying where.
#pragma once

#include "compiler/interpreter/Bounded.h"
#include "compiler/interpreter/Interpreter.h"
#include "dialects/fuse/Fuse.h"

#include "llvm/ADT/ArrayRef.h"

#include <optional>

namespace fusec::reference {

/// One result of an elementwise op, to be computed.
struct Elementwise {
  mlir::Operation *op;
  unsigned resultNumber;
  llvm::ArrayRef<Bounded> operands;
  DType resultType;
  Freedom freedom;

  /// A tensor of `element(position)`, which is a Real or an Integer.
  template <typename Function>
  Bounded map(Function element) const {
    Bounded result(resultType, operands.back().sizes());
    for (int64_t position = 0, count = result.count(); position < count; ++position)
      result.set(position, element(position));
    return result;
  }
};

/// Each gives nothing for an op that is not of its kind.
std::optional<Bounded> applyFloatOp(const Elementwise &call);
std::optional<Bounded> applyIntegerOp(const Elementwise &call);

int64_t evaluate(const Expr &size, const Symbols &symbols);
Bounded view(const Bounded &source, const Sizes &sizes, llvm::ArrayRef<Expr> map,
             const Symbols &symbols);
/// Axis `i` of the result is axis `order[i]` of the source.
Bounded transpose(const Bounded &source, llvm::ArrayRef<int64_t> order);
Bounded iota(const Sizes &sizes, const Expr &expr, const Symbols &symbols);
Bounded concat(int64_t axis, llvm::ArrayRef<Bounded> inputs, const Sizes &sizes);
Bounded gather(const Bounded &source, llvm::ArrayRef<Bounded> indices, bool wrap,
               const Sizes &sizes);

Bounded scatter(const Bounded &dest, llvm::ArrayRef<Bounded> indices, const Bounded &updates,
                bool wrap, std::optional<Combiner> combiner, Freedom freedom);

Bounded reduce(Combiner combiner, const Bounded &input, llvm::ArrayRef<int64_t> axes,
               Freedom freedom);
Bounded scan(Combiner combiner, const Bounded &input, int64_t axis, Freedom freedom);
/// Of one row of floats, whose terms may all be added one after the other.
Bounded sumInAnyOrder(const Bounded &row, Freedom freedom);
Bounded contract(ContractOp op, const Bounded &lhs, const Bounded &rhs, DType resultType,
                 Freedom freedom);

} // namespace fusec::reference
