// Python arrays to and from DLPack. NumPy's and PyTorch's usual ones never leave C++; whatever else
// comes is first turned into one of those, or a capsule, by fusec/_arrays.py.
#pragma once

#include "include/fusec/fusec.h"
#include "runtime/memory/DLPack.h"

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace fusec {

namespace nb = nanobind;

/// Whether a PyTorch tensor may be a negated view. Asking costs as much as reading its layout.
enum class Negation : uint8_t { Possible, RuledOut };

/// The inputs of one call. They stay valid without the GIL, for as long as the values live.
class Inputs {
public:
  /// `ports` has a fusec.Port for each value.
  Inputs(std::span<const nb::handle> values, nb::handle ports, Negation negation);

  const DLTensor *data() const { return tensors.data(); }
  size_t size() const { return tensors.size(); }
  uint64_t elementCount() const { return elements; }
  /// For `toPython`: that of the first input that is not NumPy's.
  nb::handle resultKind() const { return kind; }
  /// For PyTorch's CUDA tensors, the stream that PyTorch is using for their device.
  std::optional<uintptr_t> currentStream() const;

private:
  bool addNumPy(nb::handle value);
  bool addTorch(nb::handle value, Negation negation);
  void addOther(nb::handle value, nb::handle port);
  void add(const DLTensor &tensor);

  std::vector<DLTensor> tensors;
  uint64_t elements = 0;
  /// The shape and then the strides of each tensor, which another thread may change in the
  /// original.
  std::vector<int64_t> extents;
  std::vector<nb::object> keptAlive;
  nb::object kind = nb::none();
};

/// `kind` is None for NumPy, the capsule of an ExchangeApi, or a library's `from_dlpack`.
nb::object toPython(ManagedTensor tensor, nb::handle kind);

/// Raises unless the memory that `Inputs` gives for `value` is its own, and may be changed. Tells
/// autograd that it will be.
void beginUpdate(nb::handle value, nb::handle port);

/// The pairs of PyTorch tensors whose ranges of addresses meet, where one of the two is among the
/// first `updatedCount`.
std::vector<std::pair<size_t, size_t>> overlappingPairs(size_t updatedCount,
                                                        const nb::tuple &tensors);

/// Opens the quick way for these two exact types. False if `api` is of no use to us.
/// `storageLayout` is a StorageLayout of fusec/_storages.py, or None.
bool registerTorch(nb::handle tensorType, nb::handle parameterType, nb::handle api,
                   nb::handle storageLayout);

} // namespace fusec
