// The user's cache: where it is, and what `fusec cache` does.
#pragma once

#include "compiler/report/Reports.h"
#include "compiler/support/CacheSettings.h"

namespace fusec {

/// By FUSEC_CACHE_DIR, FUSEC_CACHE_MB, XDG_CACHE_HOME and HOME. Throws BadArgument.
CacheSettings cacheFromEnvironment();

Report describeCache(const CacheSettings &settings);
/// Throws Error.
Report clearCache(const CacheSettings &settings);

} // namespace fusec
