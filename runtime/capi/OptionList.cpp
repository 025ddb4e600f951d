#include "runtime/capi/OptionList.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>

namespace fusec {
namespace {

[[noreturn]] void reject(std::string_view key, std::string_view value, std::string_view expected) {
  throw BadArgument(fmt::format("option '{}' must be {}, got '{}'", key, expected, value));
}

bool parseWhole(std::string_view text, auto &number) {
  auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && stop == text.data() + text.size();
}

uint64_t parseCount(std::string_view key, std::string_view text, uint64_t limit) {
  uint64_t count = 0;
  if (!parseWhole(text, count) || count > limit)
    reject(key, text, fmt::format("a whole number from 0 to {}", limit));
  return count;
}

} // namespace

OptionList::OptionList(const fusec_option *options) {
  for (; options && options->key; ++options) {
    if (!options->value)
      throw BadArgument(fmt::format("option '{}' has no value", options->key));
    remaining[options->key] = options->value;
  }
}

std::optional<std::string> OptionList::take(std::string_view key) {
  knownKeys.emplace_back(key);
  auto found = remaining.find(key);
  if (found == remaining.end())
    return std::nullopt;
  return remaining.extract(found).mapped();
}

std::string OptionList::takeText(std::string_view key, std::string_view fallback) {
  return take(key).value_or(std::string(fallback));
}

bool OptionList::takeFlag(std::string_view key, bool fallback) {
  std::optional<std::string> text = take(key);
  if (text && text != "true" && text != "false")
    reject(key, *text, "true or false");
  return text ? text == "true" : fallback;
}

uint64_t OptionList::takeCount(std::string_view key, uint64_t fallback, uint64_t limit) {
  std::optional<std::string> text = take(key);
  return text ? parseCount(key, *text, limit) : fallback;
}

std::optional<uint64_t> OptionList::takeOptionalCount(std::string_view key) {
  std::optional<std::string> text = take(key);
  return text ? std::optional(parseCount(key, *text, UINT64_MAX)) : std::nullopt;
}

double OptionList::takeSeconds(std::string_view key, double fallback) {
  std::optional<std::string> text = take(key);
  if (!text)
    return fallback;
  double seconds = 0;
  if (!parseWhole(*text, seconds) || !std::isfinite(seconds) || seconds < 0)
    reject(key, *text, "a number that is not negative");
  return seconds;
}

std::map<std::string, std::string> OptionList::takeTexts(std::string_view prefix) {
  knownKeys.push_back(fmt::format("{}NAME", prefix));
  std::map<std::string, std::string> texts;
  auto entry = remaining.lower_bound(prefix);
  for (; entry != remaining.end() && entry->first.starts_with(prefix);
       entry = remaining.erase(entry))
    texts[entry->first.substr(prefix.size())] = entry->second;
  return texts;
}

std::map<std::string, int64_t> OptionList::takeSizes(std::string_view prefix) {
  std::map<std::string, int64_t> sizes;
  for (const auto &[name, text] : takeTexts(prefix))
    sizes[name] = static_cast<int64_t>(
        parseCount(std::string(prefix) + name, text, std::numeric_limits<int64_t>::max()));
  return sizes;
}

void OptionList::finish() const {
  if (!remaining.empty())
    throw BadArgument(fmt::format("unknown option '{}'; the options are {}",
                                  remaining.begin()->first, fmt::join(knownKeys, ", ")));
}

} // namespace fusec
