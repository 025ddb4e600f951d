#pragma once

#include <exception>
#include <span>
#include <string>
#include <string_view>

namespace fusec {

// Each throws Error, naming the file.

/// A pipe or a device, which cannot be replaced.
bool isStream(const std::string &path);

/// Leaves either the whole of `parts` at `path`, or whatever was there before.
void writeFile(const std::string &path, std::span<const std::string_view> parts);
void makeFolder(const std::string &path);

/// The reader of standard output has left, as `head` does. That needs no message.
struct ClosedPipe : std::exception {};
void writeStandardOutput(std::string_view text);
/// Spells out the control bytes, with which a name from a model could command the terminal.
std::string printable(std::string_view text);
/// Writes that form to standard error.
void tell(std::string_view text);

} // namespace fusec
