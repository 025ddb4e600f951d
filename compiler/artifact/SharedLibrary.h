#pragma once

#include <string>

namespace fusec {

/// Links an artifact's object and a hidden copy of the runtime, with the system's `cc`, whose
/// messages pass through the file `log`. The paths are absolute. Throws Error.
void linkSharedLibrary(const std::string &object, const std::string &library,
                       const std::string &log);

} // namespace fusec
