// No output may replace a file that is being read: the model, its external data or an input.
// Files are told apart by what they are and not by name, so a link changes nothing.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace fusec {

using SourceFiles = std::span<const std::string>;

/// The names of what is written into a folder, as regular expressions.
std::string savedGraphNames();
constexpr std::string_view kReproducerNames = "^(repro\\.mlir|arg[0-9]+\\.npy)$";

bool isSource(const std::string &path, SourceFiles sources);
/// Throws Error if it is one.
void requireNotSource(const std::string &output, SourceFiles sources);

/// The paths of what a folder has under such names, sorted. There need be no folder.
std::vector<std::string> filesNamed(std::string_view names, const std::string &folder);

} // namespace fusec
