#include "python/native/NumPy.h"

#include "include/fusec/fusec.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <optional>
#include <string_view>

namespace fusec {
namespace {

struct TypePair {
  int number;
  uint8_t code;
  uint8_t bits;
};

constexpr auto kTypes = std::to_array<TypePair>({{NPY_FLOAT32, kDLFloat, 32},
                                                 {NPY_FLOAT64, kDLFloat, 64},
                                                 {NPY_FLOAT16, kDLFloat, 16},
                                                 {NPY_BOOL, FUSEC_DL_BOOL, 8},
                                                 {NPY_INT64, kDLInt, 64},
                                                 {NPY_INT32, kDLInt, 32},
                                                 {NPY_INT16, kDLInt, 16},
                                                 {NPY_INT8, kDLInt, 8},
                                                 {NPY_UINT64, kDLUInt, 64},
                                                 {NPY_UINT32, kDLUInt, 32},
                                                 {NPY_UINT16, kDLUInt, 16},
                                                 {NPY_UINT8, kDLUInt, 8},
                                                 {NPY_LONGLONG, kDLInt, 64},
                                                 {NPY_ULONGLONG, kDLUInt, 64}});

/// A type that NumPy gets from the package ml_dtypes.
struct ExtensionType {
  std::string_view name;
  uint8_t code;
  uint8_t bits = 8;
};

constexpr auto kExtensionTypes =
    std::to_array<ExtensionType>({{"bfloat16", kDLBfloat, 16},
                                  {"int4", FUSEC_DL_INT4},
                                  {"uint4", FUSEC_DL_UINT4},
                                  {"int2", FUSEC_DL_INT2},
                                  {"uint2", FUSEC_DL_UINT2},
                                  {"float4_e2m1fn", FUSEC_DL_FLOAT4_E2M1},
                                  {"float8_e4m3fn", FUSEC_DL_FLOAT8_E4M3FN},
                                  {"float8_e4m3fnuz", FUSEC_DL_FLOAT8_E4M3FNUZ},
                                  {"float8_e5m2", FUSEC_DL_FLOAT8_E5M2},
                                  {"float8_e5m2fnuz", FUSEC_DL_FLOAT8_E5M2FNUZ},
                                  {"float8_e8m0fnu", FUSEC_DL_FLOAT8_E8M0}});

void importNumPy() {
  if (PyArray_ImportNumPyAPI() < 0)
    throw nb::python_error();
}

std::optional<DLDataType> typeOf(PyArrayObject *array) {
  const auto *found = std::ranges::find(kTypes, PyArray_TYPE(array), &TypePair::number);
  if (found != kTypes.end())
    return DLDataType{found->code, found->bits, 1};
  std::string_view name = PyArray_DESCR(array)->typeobj->tp_name;
  name.remove_prefix(name.rfind('.') + 1);
  for (const ExtensionType &type : kExtensionTypes)
    if (type.name == name && PyArray_ITEMSIZE(array) == type.bits / 8)
      return DLDataType{type.code, type.bits, 1};
  return std::nullopt;
}

/// A new reference.
PyArray_Descr *descriptorOf(DLDataType type) {
  for (const TypePair &pair : kTypes)
    if (pair.code == type.code && pair.bits == type.bits)
      return PyArray_DescrFromType(pair.number);
  const auto *found = std::ranges::find(kExtensionTypes, type.code, &ExtensionType::code);
  nb::object dtype = nb::module_::import_("fusec._arrays")
                         .attr("extension_dtype")(nb::str(found->name.data(), found->name.size()));
  return reinterpret_cast<PyArray_Descr *>(dtype.release().ptr());
}

} // namespace

bool borrowNumPy(nb::handle value, NumPyView &view) {
  importNumPy();
  if (!PyArray_CheckExact(value.ptr()))
    return false;
  auto *array = reinterpret_cast<PyArrayObject *>(value.ptr());
  std::optional<DLDataType> type = typeOf(array);
  // NumPy's "aligned" covers the strides too.
  if (!type || !PyArray_ISBEHAVED_RO(array))
    return false;
  for (int axis = 0; axis < PyArray_NDIM(array); ++axis)
    view.strides[axis] = PyArray_STRIDE(array, axis) / (type->bits / 8);
  view.tensor = {.data = PyArray_DATA(array),
                 .device = {kDLCPU, 0},
                 .ndim = PyArray_NDIM(array),
                 .dtype = *type,
                 .shape = PyArray_DIMS(array),
                 .strides = view.strides.data(),
                 .byte_offset = 0};
  return true;
}

nb::object toNumPy(const DLTensor &tensor, nb::object owner) {
  importNumPy();
  if (tensor.ndim > kMaxNumPyRank)
    throw nb::value_error("an output has more axes than NumPy allows");
  std::array<npy_intp, kMaxNumPyRank> strides;
  for (int axis = 0; axis < tensor.ndim; ++axis)
    strides[axis] = tensor.strides[axis] * (tensor.dtype.bits / 8);
  nb::object array = nb::steal(PyArray_NewFromDescr(&PyArray_Type, descriptorOf(tensor.dtype),
                                                    tensor.ndim, tensor.shape, strides.data(),
                                                    tensor.data, NPY_ARRAY_WRITEABLE, nullptr));
  if (!array.is_valid() || PyArray_SetBaseObject(reinterpret_cast<PyArrayObject *>(array.ptr()),
                                                 owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

} // namespace fusec
