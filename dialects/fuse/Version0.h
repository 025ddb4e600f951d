// Reads what version 0.1 saved, whose dialect had no version. This is frozen: it changes only
// where the ops that it fills in do.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec::version0 {

/// Whether the text after `#fuse.` is the one schedule attribute that all back ends shared.
bool isSchedule(llvm::StringRef text);
/// The attribute that joined a kernel to the next as a chain. Text gives it as a discardable one.
constexpr llvm::StringLiteral kFeedsNextAttr = "feedsNext";

/// From bytecode, which listed an op's attributes in the order of their names.
mlir::LogicalResult read(mlir::DialectBytecodeReader &reader, ContractOp::Properties &properties);
mlir::LogicalResult read(mlir::DialectBytecodeReader &reader, KernelOp::Properties &properties);

} // namespace fusec::version0
