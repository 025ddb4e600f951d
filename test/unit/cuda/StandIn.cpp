#include "test/unit/cuda/StandIn.h"

#include "runtime/support/Error.h"

#include <dlfcn.h>

#include <cstdlib>

namespace fusec {
namespace {

void *library() {
  // A later dlopen of the driver's name finds the library that already has that name.
  static void *const kHandle = dlopen(FUSEC_STAND_IN, RTLD_NOW);
  if (!kHandle)
    fail("cannot load {}", FUSEC_STAND_IN);
  return kHandle;
}

} // namespace

void loadStandInDriver() { library(); }

int64_t driverCount(const char *what) {
  return reinterpret_cast<int64_t (*)(const char *)>(dlsym(library(), "standInCount"))(what);
}

DriverSetting::DriverSetting(const std::string &name, int64_t value)
    : variable("STAND_IN_" + name) {
  setenv(variable.c_str(), std::to_string(value).c_str(), 1);
}

DriverSetting::~DriverSetting() { unsetenv(variable.c_str()); }

} // namespace fusec
