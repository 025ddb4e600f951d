// NumPy's C API, which unlike its DLPack and buffer interfaces can pass bf16. NumPy is imported on
// first use, because importing it starts the threads of its BLAS.
#pragma once

#include <dlpack/dlpack.h>
#include <nanobind/nanobind.h>

#include <array>

namespace fusec {

namespace nb = nanobind;

/// NumPy's own limit.
constexpr int kMaxNumPyRank = 64;

struct NumPyView {
  DLTensor tensor;
  std::array<int64_t, kMaxNumPyRank> strides;
};

/// False unless `value` is an exact ndarray that DLPack can describe as it lies.
bool borrowNumPy(nb::handle value, NumPyView &view);

/// An array of the tensor's elements that keeps `owner` alive.
nb::object toNumPy(const DLTensor &tensor, nb::object owner);

} // namespace fusec
