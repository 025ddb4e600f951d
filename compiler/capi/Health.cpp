// fusec_stress and fusec_doctor.
#include "compiler/health/Health.h"

#include "compiler/capi/CacheActions.h"
#include "compiler/capi/CompiledProgram.h"

using namespace fusec;

fusec_status fusec_stress(const fusec_option *options, char **text) {
  return guarded("fusec", FUSEC_INTERNAL_ERROR, [&] {
    requirePointer(text, "text");
    constexpr uint64_t kAll = UINT64_MAX;
    OptionList list(options);
    StressRequest request{.target = parseTarget(list.takeText("target", "cpu")),
                          .seconds = list.takeSeconds("seconds", 10)};
    if (uint64_t device = list.takeCount("device", kAll, INT32_MAX); device != kAll)
      request.device = device;
    bool json = list.takeFlag("json", false);
    list.finish();

    auto [health, report] = stress(request);
    *text = takeText(report, json);
    if (health == Health::WrongResult)
      return record(FUSEC_WRONG_RESULT, "fusec",
                    "a kernel with a known answer went wrong; trust no result of that hardware");
    if (health == Health::DeviceFault)
      return record(FUSEC_DEVICE_FAULT, "fusec",
                    "a device could not run its kernels; see `fusec doctor`");
    return FUSEC_OK;
  });
}

fusec_status fusec_doctor(const fusec_option *options, char **text) {
  return guarded("fusec", FUSEC_INTERNAL_ERROR, [&] {
    requirePointer(text, "text");
    OptionList list(options);
    bool json = list.takeFlag("json", false);
    list.finish();

    Report report = doctor(describeCache(cacheFromEnvironment()).json);
    *text = takeText(report, json);
    return report.passed ? FUSEC_OK
                         : record(FUSEC_DEVICE_FAULT, "fusec",
                                  "a back end is broken; the report has the remedy");
  });
}
