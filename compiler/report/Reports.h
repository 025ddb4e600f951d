// What `fusec explain`, `bench`, `verify` and `compile --dry-run` give.
#pragma once

#include "compiler/driver/Source.h"
#include "compiler/support/Json.h"
#include "compiler/verify/Verify.h"

#include <optional>
#include <span>
#include <string>

namespace fusec {

/// The same facts in two forms.
struct Report {
  std::string text;
  llvm::json::Object json;
  bool passed = true;
};

/// Given inputs, whose data may be null, it also says which variants run and what they move.
Report explainReport(const Program &program, std::optional<std::span<const Tensor>> inputs);

/// For Graphviz, from the JSON of `explainReport`.
std::string dotOf(const llvm::json::Object &explained);
/// A web page that needs no other file. `timed` is the JSON of `benchReport`, or null.
std::string pageOf(const Compilation &compilation, llvm::json::Object explained,
                   llvm::json::Value timed);

/// Compiles afresh, so that only the disk cache can shorten the compile time. Each measurement
/// takes about `seconds`.
Report benchReport(const Source &source, std::span<const Tensor> inputs, double seconds);
/// Adds the roof of a roofline: how fast a large copy and a large matmul are with these options.
void addRoof(Report &report, Options options, double seconds);
/// A few calls and their launches, in the JSON that Perfetto and chrome://tracing read.
std::string traceOf(const Program &program, std::span<const Tensor> inputs);

Report verifyReport(const std::string &model, const Options &options, const VerifyReport &result);
/// Adds what is at fault for a `failure`, and writes a reproducer to `folder`: see `save`.
void addDiagnosis(Report &report, Source source, std::span<const Tensor> inputs,
                  const VerifyReport &failure, const std::string &folder);

/// The inputs' data may be null, unless it decides sizes or a branch.
Report dryRunReport(const Program &program, std::span<const Tensor> inputs);

} // namespace fusec
