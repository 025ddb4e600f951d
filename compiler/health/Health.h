// `fusec stress` and `fusec doctor`: reports on the machine, and not on a model.
#pragma once

#include "compiler/report/Reports.h"

namespace fusec {

/// The values are what `fusec.stress()` returns.
enum class Health : uint8_t { Healthy, WrongResult, DeviceFault };

struct StressRequest {
  DeviceKind target = DeviceKind::Cpu;
  /// One core or device, in place of all.
  std::optional<int32_t> device;
  double seconds = 0;
};

/// Throws BadArgument for a core or device that cannot be used.
std::pair<Health, Report> stress(const StressRequest &request);

/// `cache` is the JSON of `fusec cache info`. The report has passed unless something is broken;
/// much may be missing.
Report doctor(const llvm::json::Object &cache);

/// The numbers of a target's devices, or of the cores that this thread may use. Throws Error, with
/// the remedy, if there is none.
std::vector<int> listDevices(DeviceKind target);

} // namespace fusec
