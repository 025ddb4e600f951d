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

/// For work that takes the GIL. If Python is exiting, that ends a daemon thread, and unwinding
/// would touch objects without the GIL.
template <typename Work>
auto parkingAtExit(Work work) {
  try {
    return work();
  } catch (const abi::__forced_unwind &) {
    for (;;)
      pause();
  }
}

template <typename Call>
fusec_status withoutGil(Call call, CtrlC::Listen listen = CtrlC::Listen::AtOnce) {
  PyThreadState *state = PyEval_SaveThread();
  std::optional<CtrlC> ctrlC(listen);
  fusec_status status = call();
  bool wasInterrupted = status == FUSEC_STOPPED && ctrlC->hasStoppedTheCall();
  ctrlC.reset();
  parkingAtExit([&] { PyEval_RestoreThread(state); });
  if (!wasInterrupted)
    return status;
  raiseFromHook();
  if (PyErr_CheckSignals() != 0)
    throw nb::python_error();
  // The script's own handler wants the work to go on. Some, such as asyncio's, raise the next time.
  return withoutGil(call);
}

/// Hooks, the corruption check, stress and doctor.
void defineWatching(nb::module_ &module);

} // namespace fusec
