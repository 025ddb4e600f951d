// The commands of `fusec`, on top of the C API.
#pragma once

#include "runtime/support/Error.h"

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace fusec {

/// A fault in the command line itself: exit status 2.
class UsageError : public Error {
public:
  using Error::Error;
};

struct Arguments {
  std::string command;
  std::string model;
  /// What `cache` does.
  std::string action;
  /// For the C API, by its keys, which also checks the values.
  std::map<std::string, std::string> compileOptions = {{"progress", "true"}};
  std::map<std::string, std::string> inputOptions;
  std::map<std::string, std::string> reportOptions;
  std::map<std::string, std::string> exportOptions;
  /// Each is NAME=FILE.
  std::vector<std::string> inputs;
  /// Each is NAME=N.
  std::vector<std::string> dims;
  /// Each is NAME=VALUES. They become options of the inputs.
  std::vector<std::string> assumed;
  /// A folder for `run`, a file for `compile`.
  std::string output;
  std::string emit = "fused";
  /// The share of launches that `run` runs twice, if any.
  std::optional<double> checkedShare;
  bool dryRun = false;
  bool print = false;
  bool json = false;
};

/// Throws Error.
void execute(const Arguments &arguments);

} // namespace fusec
