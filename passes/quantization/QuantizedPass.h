#pragma once

#include "mlir/IR/Block.h"
#include "mlir/Pass/Pass.h"

#include <memory>

namespace fusec::quantization {

/// With which signs of its two 8-bit operands a target multiplies fastest.
enum class Signs : uint8_t { Any, Mixed, Equal };

std::unique_ptr<mlir::Pass> createQuantizedPass(Signs signs = Signs::Any,
                                                bool fusedMultiplyAdd = false);

} // namespace fusec::quantization
