#include "runtime/support/Error.h"

namespace fusec {
namespace {

std::string_view after(const Place &place) { return place.text.empty() ? "" : ": error: "; }
std::string_view before(const Remedy &remedy) { return remedy.text.empty() ? "" : "; "; }

} // namespace

Error::Error(const Place &place, std::string_view cause, const Remedy &remedy)
    : std::runtime_error(
          fmt::format("{}{}{}{}{}", place.text, after(place), cause, before(remedy), remedy.text)),
      placeLength(place.text.size()), causeOffset(placeLength + after(place).size()),
      causeLength(cause.size()), remedyOffset(causeOffset + causeLength + before(remedy).size()),
      end(remedyOffset + remedy.text.size()) {}

} // namespace fusec
