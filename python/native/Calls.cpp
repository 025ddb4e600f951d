#include "python/native/Calls.h"

#include <memory>
#include <string_view>

namespace fusec {

nb::object decode(const char *text) {
  PyObject *decoded = PyUnicode_DecodeUTF8(text, std::ssize(std::string_view(text)), "replace");
  if (!decoded)
    throw nb::python_error();
  return nb::steal(decoded);
}

nb::object takeText(char *text) {
  std::unique_ptr<char, decltype(&fusec_free_text)> owner(text, fusec_free_text);
  return decode(text);
}

std::vector<fusec_option> toOptions(const nb::dict &settings) {
  std::vector<fusec_option> options;
  for (auto [key, value] : settings)
    options.push_back({nb::cast<nb::bytes>(key).c_str(), nb::cast<nb::bytes>(value).c_str()});
  options.push_back({});
  return options;
}

void raiseFromHook() { nb::module_::import_("fusec._hooks").attr("raise_pending")(); }

void check(fusec_status status) {
  if (status == FUSEC_OK)
    return;
  nb::object message = decode(fusec_last_error());
  bool isBadIndex = fusec_last_error_kind() == FUSEC_ERROR_INDEX_OUT_OF_RANGE;
  raiseFromHook();
  nb::object type =
      status == FUSEC_BAD_ARGUMENT ? nb::borrow(PyExc_ValueError)
      : status == FUSEC_OUT_OF_MEMORY
          ? nb::borrow(PyExc_MemoryError)
          : nb::module_::import_("fusec").attr(isBadIndex ? "IndexOutOfRange" : "Error");
  PyErr_SetObject(type.ptr(), message.ptr());
  throw nb::python_error();
}

} // namespace fusec
