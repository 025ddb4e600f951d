// What fusec/_hooks.py and fusec/_health.py build on.
#include "python/native/Calls.h"
#include "python/native/NumPy.h"

#include <span>

namespace fusec {
namespace {

nb::tuple decodeAll(const char *const *texts, size_t count) {
  nb::list decoded;
  for (const char *text : std::span(texts, count))
    decoded.append(decode(text));
  return nb::tuple(decoded);
}

const fusec_launch &launchIn(const nb::capsule &capsule) {
  return *static_cast<const fusec_launch *>(capsule.data());
}

fusec_status callHook(void *function, const fusec_launch *launch) {
  auto gil = parkingAtExit([] { return nb::gil_scoped_acquire(); });
  try {
    nb::tuple arguments = nb::make_tuple(
        nb::capsule(launch), decode(launch->name), decode(launch->device),
        decodeAll(launch->ops, launch->op_count), decodeAll(launch->nodes, launch->node_count));
    nb::object goesOn = nb::steal(parkingAtExit(
        [&] { return PyObject_CallObject(static_cast<PyObject *>(function), arguments.ptr()); }));
    if (!goesOn)
      throw nb::python_error();
    return goesOn.is(Py_True) ? FUSEC_OK : FUSEC_STOPPED;
  } catch (nb::python_error &error) {
    error.discard_as_unraisable("a hook of fusec");
    return FUSEC_STOPPED;
  }
}

/// They dangle once the hook has returned.
nb::list viewsOf(const nb::capsule &capsule, bool ofOutputs) {
  const fusec_launch &launch = launchIn(capsule);
  nb::list views;
  for (const DLTensor &tensor : ofOutputs ? std::span(launch.outputs, launch.output_count)
                                          : std::span(launch.inputs, launch.input_count))
    views.append(toNumPy(tensor, capsule));
  return views;
}

nb::dict corruptionResult() {
  const fusec_corruption_result *result = nullptr;
  check(fusec_get_corruption_result(&result));
  nb::list corruptions;
  for (const fusec_corruption *found : std::span(result->corruptions, result->corruption_count)) {
    nb::dict entry;
    entry["kernel"] = decode(found->kernel);
    entry["device"] = decode(found->device);
    entry["differing_bits"] = found->differing_bits;
    entry["message"] = decode(found->message);
    corruptions.append(entry);
  }
  nb::dict summary;
  summary["launches"] = result->launches;
  summary["checked"] = result->checked;
  summary["corrupt"] = result->corrupt;
  summary["corruptions"] = corruptions;
  return summary;
}

/// A bad verdict is no exception.
template <auto Examine>
nb::object examine(const nb::dict &settings) {
  std::vector<fusec_option> options = toOptions(settings);
  char *text = nullptr;
  fusec_status status = withoutGil([&] { return Examine(options.data(), &text); });
  if (!text)
    check(status);
  return takeText(text);
}

} // namespace

void defineWatching(nb::module_ &module) {
  module.def("push_hook", [](nb::handle function) {
    check(fusec_push_hook(callHook, function.ptr()));
    function.inc_ref();
  });
  module.def("pop_hook", [](nb::handle function) {
    check(fusec_pop_hook(function.ptr()));
    function.dec_ref();
  });
  module.def("run_launch", [](const nb::capsule &capsule) {
    const fusec_launch &launch = launchIn(capsule);
    check(withoutGil([&] { return fusec_run_launch(&launch); }, CtrlC::Listen::Never));
  });
  module.def("views_of", viewsOf);
  module.def("start_corruption_check",
             [](double share) { check(fusec_start_corruption_check(share)); });
  module.def("stop_corruption_check", fusec_stop_corruption_check);
  module.def("corruption_result", corruptionResult);
  module.def("stress", examine<fusec_stress>);
  module.def("doctor", examine<fusec_doctor>);
}

} // namespace fusec
