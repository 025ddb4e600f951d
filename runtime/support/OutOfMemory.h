#pragma once

#include "runtime/support/Error.h"

namespace fusec {

/// Apart from other errors, since a host may try again with smaller inputs.
class OutOfMemory : public Error {
public:
  using Error::Error;
};

} // namespace fusec
