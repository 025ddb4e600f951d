#include "python/native/Arrays.h"

#include "python/native/Exchange.h"
#include "python/native/NumPy.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <array>
#include <numeric>

namespace fusec {
namespace {

/// Offsets in bytes, which fusec/_storages.py describes.
struct StorageLayout {
  size_t tensor;
  size_t storage;
  size_t resizable;
  size_t allocator;
};

/// Set once. The references are never dropped, as static destructors run after Python has ended.
struct {
  nb::handle tensorType;
  nb::handle parameterType;
  nb::handle kind;
  nb::handle isNeg;
  const ExchangeApi *api = nullptr;
  std::optional<StorageLayout> storageLayout;
} torch;

bool isPlainTorch(nb::handle value, Negation negation) {
  // DLPack cannot say that a view is negated, and PyTorch exports one without a word.
  return (value.type().is(torch.tensorType) || value.type().is(torch.parameterType)) &&
         (negation == Negation::RuledOut || torch.isNeg(value).is(Py_False));
}

template <typename Content>
Content *open(nb::handle capsule, const char *name) {
  void *content = PyCapsule_GetPointer(capsule.ptr(), name);
  if (!content)
    throw nb::python_error();
  return static_cast<Content *>(content);
}

const ExchangeApi *openApi(nb::handle capsule) {
  return open<ExchangeApi>(capsule, "dlpack_exchange_api");
}

/// The capsule is not consumed, so it still frees the tensor when it dies.
const DLTensor &peek(nb::handle capsule) {
  if (!PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned"))
    return open<DLManagedTensor>(capsule, "dltensor")->dl_tensor;
  const auto *versioned = open<VersionedTensor>(capsule, "dltensor_versioned");
  if (versioned->version.major != kDLVersion.major)
    throw nb::buffer_error("the array uses an unknown version of DLPack");
  return versioned->tensor;
}

nb::object toCapsule(ManagedTensor tensor) {
  // A consumer takes the tensor over by renaming the capsule.
  PyObject *capsule = PyCapsule_New(tensor.get(), "dltensor", [](PyObject *self) {
    if (PyCapsule_IsValid(self, "dltensor"))
      CallDeleter()(static_cast<DLManagedTensor *>(PyCapsule_GetPointer(self, "dltensor")));
  });
  if (!capsule)
    throw nb::python_error();
  std::ignore = tensor.release();
  return nb::steal(capsule);
}

template <typename Field>
Field &fieldAt(void *object, size_t offset) {
  return *reinterpret_cast<Field *>(static_cast<std::byte *>(object) + offset);
}

/// PyTorch's allocator for the CPU or for CUDA.
uintptr_t allocatorFor(DLDevice device) {
  static std::array<uintptr_t, 2> known{};
  bool isOnHost = device.device_type == kDLCPU;
  if (!known[isOnHost]) {
    nb::str name = isOnHost ? nb::str("cpu") : nb::str("cuda:{}").format(device.device_id);
    known[isOnHost] =
        nb::cast<uintptr_t>(nb::module_::import_("fusec._storages").attr("allocator_of")(name));
  }
  return known[isOnHost];
}

/// For a tensor fresh from DLPack. To grow, its storage then moves to PyTorch's own memory.
void makeResizable(nb::handle tensor, DLDevice device) {
  if (!torch.storageLayout)
    return;
  const StorageLayout &layout = *torch.storageLayout;
  void *storage = fieldAt<void *>(fieldAt<void *>(tensor.ptr(), layout.tensor), layout.storage);
  fieldAt<uintptr_t>(storage, layout.allocator) = allocatorFor(device);
  fieldAt<bool>(storage, layout.resizable) = true;
}

nb::object exchange(ManagedTensor tensor, const ExchangeApi &api) {
  auto free = [](VersionedTensor *self) {
    CallDeleter()(static_cast<DLManagedTensor *>(self->context));
    delete self;
  };
  auto *versioned = new VersionedTensor{kDLVersion, nullptr, free, 0, tensor->dl_tensor};
  versioned->context = tensor.release();
  void *object = nullptr;
  if (api.toObject(versioned, &object) != 0)
    throw nb::python_error();
  return nb::steal(static_cast<PyObject *>(object));
}

} // namespace

Inputs::Inputs(std::span<const nb::handle> values, nb::handle ports, Negation negation) {
  constexpr size_t kUsualRank = 4;
  tensors.reserve(values.size());
  extents.reserve(2 * kUsualRank * values.size());
  for (nb::handle value : values)
    if (!addTorch(value, negation) && !addNumPy(value))
      addOther(value, nb::object(ports[tensors.size()]));

  int64_t *next = extents.data();
  for (DLTensor &tensor : tensors) {
    tensor.shape = std::exchange(next, next + tensor.ndim);
    if (tensor.strides)
      tensor.strides = std::exchange(next, next + tensor.ndim);
  }
}

void Inputs::add(const DLTensor &tensor) {
  tensors.push_back(tensor);
  elements += std::reduce(tensor.shape, tensor.shape + tensor.ndim, uint64_t{1}, std::multiplies());
  extents.insert(extents.end(), tensor.shape, tensor.shape + tensor.ndim);
  if (tensor.strides)
    extents.insert(extents.end(), tensor.strides, tensor.strides + tensor.ndim);
}

bool Inputs::addNumPy(nb::handle value) {
  NumPyView view;
  if (!borrowNumPy(value, view))
    return false;
  add(view.tensor);
  return true;
}

bool Inputs::addTorch(nb::handle value, Negation negation) {
  if (!isPlainTorch(value, negation))
    return false;
  DLTensor tensor;
  if (torch.api->borrow(value.ptr(), &tensor) != 0) {
    // The slow way fails too, and names the input.
    PyErr_Clear();
    return false;
  }
  add(tensor);
  if (kind.is_none())
    kind = nb::borrow(torch.kind);
  return true;
}

void Inputs::addOther(nb::handle value, nb::handle port) {
  nb::object adapted = nb::module_::import_("fusec._arrays").attr("adapt")(value, port);
  nb::object array = adapted[0];
  if (!addNumPy(array))
    add(peek(array));
  keptAlive.push_back(std::move(array));
  if (kind.is_none())
    kind = adapted[1];
}

std::optional<uintptr_t> Inputs::currentStream() const {
  for (const DLTensor &tensor : tensors)
    if (tensor.device.device_type == kDLCUDA)
      return nb::cast<std::optional<uintptr_t>>(
          nb::module_::import_("fusec._arrays")
              .attr("current_stream")(kind, tensor.device.device_id));
  return std::nullopt;
}

void beginUpdate(nb::handle value, nb::handle port) {
  nb::module_::import_("fusec._arrays").attr("begin_update")(value, port);
}

nb::object toPython(ManagedTensor tensor, nb::handle kind) {
  DLDevice device = tensor->dl_tensor.device;
  if (kind.is_none() && device.device_type == kDLCPU) {
    DLTensor layout = tensor->dl_tensor;
    return toNumPy(layout, toCapsule(std::move(tensor)));
  }
  if (PyCapsule_CheckExact(kind.ptr())) {
    nb::object result = exchange(std::move(tensor), *openApi(kind));
    if (result.type().is(torch.tensorType))
      makeResizable(result, device);
    return result;
  }
  nb::object result =
      nb::module_::import_("fusec._arrays")
          .attr("Result")(toCapsule(std::move(tensor)),
                          nb::make_tuple(static_cast<int>(device.device_type), device.device_id));
  return kind.is_none() ? result : kind(result);
}

std::vector<std::pair<size_t, size_t>> overlappingPairs(size_t updatedCount,
                                                        const nb::tuple &tensors) {
  struct Range {
    uintptr_t begin;
    uintptr_t end;
    size_t position;
  };
  std::vector<Range> ranges;
  ranges.reserve(tensors.size());
  for (size_t position = 0; position < tensors.size(); ++position) {
    DLTensor tensor;
    nb::handle value = tensors[position];
    if (!torch.api || !nb::isinstance(value, torch.tensorType) ||
        torch.api->borrow(value.ptr(), &tensor) != 0) {
      PyErr_Clear();
      continue;
    }
    if (std::ranges::count(std::span(tensor.shape, tensor.ndim), 0) != 0)
      continue;
    int64_t reach = 1;
    for (int axis = 0; axis < tensor.ndim; ++axis)
      reach += (tensor.shape[axis] - 1) * (tensor.strides ? tensor.strides[axis] : reach);
    uintptr_t begin = reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset;
    ranges.push_back({begin, begin + reach * tensor.dtype.bits * tensor.dtype.lanes / 8, position});
  }

  std::ranges::sort(ranges, {}, &Range::begin);
  std::vector<std::pair<size_t, size_t>> pairs;
  for (auto first = ranges.begin(); first != ranges.end(); ++first)
    for (auto next = first + 1; next != ranges.end() && next->begin < first->end; ++next)
      if (std::min(first->position, next->position) < updatedCount)
        pairs.emplace_back(first->position, next->position);
  return pairs;
}

bool registerTorch(nb::handle tensorType, nb::handle parameterType, nb::handle api,
                   nb::handle storageLayout) {
  const ExchangeApi *table = openApi(api);
  if (table->version.major != kDLVersion.major || !table->borrow)
    return false;
  torch = {.tensorType = tensorType.inc_ref(),
           .parameterType = parameterType.inc_ref(),
           .kind = api.inc_ref(),
           .isNeg = nb::getattr(tensorType, "is_neg").release(),
           .api = table,
           .storageLayout = std::nullopt};
  auto offset = [&](const char *name) { return nb::cast<size_t>(storageLayout.attr(name)); };
  if (!storageLayout.is_none())
    torch.storageLayout = {.tensor = offset("tensor"),
                           .storage = offset("storage"),
                           .resizable = offset("resizable"),
                           .allocator = offset("allocator")};
  return true;
}

} // namespace fusec
