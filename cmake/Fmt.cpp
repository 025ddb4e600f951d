// The bulk of fmt, compiled once. As a header-only library it would add three seconds to each file
// that formats anything, and Debian has no static libfmt. Nothing here is inlined, so all that
// these functions use is emitted too.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace {

[[gnu::used]] void instantiate(std::FILE *file, fmt::string_view text, fmt::format_args arguments) {
  fmt::vprint(fmt::vformat(text, arguments), arguments);
  fmt::vprint(file, text, arguments);
}

} // namespace
