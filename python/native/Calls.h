// Calling the C API from Python.
#pragma once

#include "include/fusec/fusec.h"
#include "python/native/CtrlC.h"

#include <nanobind/nanobind.h>

#include <cxxabi.h>
#include <unistd.h>

#include <optional>
#include <vector>

namespace fusec {

namespace nb = nanobind;

/// Names and paths may hold any bytes.
nb::object decode(const char *text);
/// Decodes and frees text from the C API.
nb::object takeText(char *text);

/// Points into a dictionary of bytes.
std::vector<fusec_option> toOptions(const nb::dict &settings);

/// Raises what a hook of this thread has raised, if anything.
void raiseFromHook();
/// Raises that, or else the latest error, unless `status` is FUSEC_OK.
void check(fusec_status status);

template <typename Call>
fusec_status withoutGil(Call call, CtrlC::Listen listen = CtrlC::Listen::AtOnce) {
  PyThreadState *state = PyEval_SaveThread();
  std::optional<CtrlC> ctrlC(listen);
  fusec_status status = call();
  bool wasInterrupted = status == FUSEC_STOPPED && ctrlC->hasStoppedTheCall();
  ctrlC.reset();
  try {
    PyEval_RestoreThread(state);
  } catch (const abi::__forced_unwind &) {
    // Python is exiting and ends this daemon thread. Unwinding would touch objects without the GIL.
    for (;;)
      pause();
  }
  if (!wasInterrupted)
    return status;
  raiseFromHook();
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
  // The script's own handler wants the work to go on, so it is not lost a second time.
  return withoutGil(call, CtrlC::Listen::Never);
}

/// Hooks, the corruption check, stress and doctor.
void defineWatching(nb::module_ &module);

} // namespace fusec
