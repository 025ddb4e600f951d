#pragma once

#include <cstdint>
#include <string>

namespace fusec {

/// Makes the stand-in of test/cuda/driver this process's CUDA driver.
void loadStandInDriver();
/// See `standInCount` there.
int64_t driverCount(const char *what);

/// Sets STAND_IN_`name` for as long as it lives.
class DriverSetting {
public:
  DriverSetting(const std::string &name, int64_t value);
  ~DriverSetting();
  DriverSetting(const DriverSetting &) = delete;
  DriverSetting &operator=(const DriverSetting &) = delete;

private:
  std::string variable;
};

} // namespace fusec
