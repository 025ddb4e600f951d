// The code for a node that is the same on every target.
#pragma once

#include "compiler/backends/common/CodeBuilder.h"
#include "passes/stages/Stages.h"

namespace fusec {

/// A node whose value follows from its operands alone: no index, load, choice, check or reduction.
/// It has as many lanes as the widest of them.
mlir::Value emitArithmetic(CodeBuilder &builder, const Node &node, Values operands);

/// `sum + a * b`, rounded once, as a term of `contraction`.
mlir::Value multiplyAdd(CodeBuilder &builder, const Node &contraction, mlir::Value a, mlir::Value b,
                        mlir::Value sum);

/// In each lane, whether a float is zero.
mlir::Value isZero(CodeBuilder &builder, mlir::Value value);

/// A division, remainder, minimum or maximum, given its operands. It never traps.
mlir::Value emitBinaryAtom(CodeBuilder &builder, const Atom &atom, const Ranges &ranges,
                           mlir::Value lhs, mlir::Value rhs);

[[noreturn]] void failForOverflowingIndex();

} // namespace fusec
