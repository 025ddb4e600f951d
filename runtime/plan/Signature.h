#pragma once

#include "runtime/plan/Parameters.h"
#include "runtime/plan/Plan.h"

#include <optional>
#include <span>
#include <vector>

namespace fusec {

/// Why a plan cannot take some inputs.
struct Mismatch {
  enum class Kind : uint8_t {
    Signature, ///< The count, a type, a rank or a size is wrong for the model itself.
    Strides,   ///< An input is laid out otherwise than the plan assumes.
    Guard      ///< One of Plan::guards fails, or a block's guard with `mayRetry`.
  };
  Kind kind;
  std::string message;
};

/// Says why a valid plan cannot take these inputs, or else fills `sizes` with the value of every
/// SizeId; late ones get estimates. Throws Error if a size of a straight plan overflows.
std::optional<Mismatch> matchInputs(const Plan &plan, std::span<const Tensor> inputs,
                                    std::vector<int64_t> &sizes);

// These throw Error, since compiling again would not help.

/// Each input must be on the host or on `device`.
void requireInputsOn(const Plan &plan, std::span<const Tensor> inputs, DeviceId device);
void requireNoOverlap(const Plan &plan, std::span<const Tensor> inputs,
                      std::span<const int64_t> sizes, size_t updated);
/// `parameters` must have every name that the plan uses.
void requireWeightsFit(const Plan &plan, const Parameters &parameters,
                       std::span<const int64_t> sizes);

} // namespace fusec
