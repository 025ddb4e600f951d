#pragma once

#include "compiler/backends/common/CodeBuilder.h"

namespace fusec {

/// How many of the first `length` floats at each of `rows` are left without the whole vectors at
/// their end that are zero in all. In causal attention that is half of them on average.
mlir::Value lengthWithoutTrailingZeros(CodeBuilder &builder, const Values &rows, mlir::Type element,
                                       unsigned lanes, mlir::Value length);

} // namespace fusec
