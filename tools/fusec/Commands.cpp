#include "tools/fusec/Commands.h"

#include "compiler/support/Json.h"
#include "tools/fusec/Files.h"
#include "tools/fusec/Outputs.h"
#include "tools/fusec/Print.h"
#include "tools/fusec/Session.h"

#include "llvm/ADT/STLExtras.h"

#include <array>
#include <filesystem>

namespace fusec {
namespace {

struct Output {
  std::string name;
  /// Row-major.
  Tensor tensor;
  /// Empty unless it was saved.
  std::string file;
};

/// A line per run of the last axis.
void printValues(const Tensor &tensor) {
  constexpr size_t kChunkBytes = 1 << 16;
  int64_t columns = tensor.sizes.empty() ? 1 : tensor.sizes.back();
  std::string text;
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i) {
    text += formatElement(tensor, i);
    text += (i + 1) % columns == 0 ? '\n' : ' ';
    if (text.size() >= kChunkBytes || i + 1 == count)
      writeStandardOutput(std::exchange(text, {}));
  }
}

void printText(const Arguments &arguments, llvm::ArrayRef<Output> outputs) {
  for (const Output &output : outputs) {
    writeStandardOutput(printable(fmt::format("{}: {}{}{}\n", output.name, describe(output.tensor),
                                              output.file.empty() ? "" : " in ", output.file)));
    if (arguments.print)
      printValues(output.tensor);
  }
}

/// A flat list, with "nan", "inf" and "-inf" as strings since JSON has no such numbers.
void writeJsonValues(llvm::raw_ostream &os, const Tensor &tensor) {
  os << '[';
  for (int64_t i = 0, count = tensor.elementCount(); i < count; ++i) {
    std::string element = formatElement(tensor, i);
    llvm::StringRef quote = element == "nan" || element.ends_with("inf") ? "\"" : "";
    os << (i > 0 ? ", " : "") << quote << (element == "-0" ? "-0.0" : element) << quote;
  }
  os << ']';
}

void writeJsonOutput(llvm::json::OStream &json, const Output &output, bool withValues) {
  json.attribute("name", jsonText(output.name));
  json.attribute("type", std::string(toString(output.tensor.type)));
  json.attribute("shape", llvm::json::Array(output.tensor.sizes));
  if (!output.file.empty())
    json.attribute("file", jsonText(output.file));
  if (withValues) {
    json.attributeBegin("values");
    json.rawValue([&](llvm::raw_ostream &os) { writeJsonValues(os, output.tensor); });
    json.attributeEnd();
  }
}

void printAsJson(const Arguments &arguments, llvm::ArrayRef<Output> outputs) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::json::OStream json(stream, /*IndentSize=*/2);
  json.object([&] {
    json.attribute("model", jsonText(arguments.model));
    json.attributeArray("outputs", [&] {
      for (const Output &output : outputs)
        json.object([&] { writeJsonOutput(json, output, arguments.print); });
    });
  });
  writeStandardOutput(printable(text + '\n'));
}

void reportCorruption(const std::string &model) {
  const fusec_corruption_result *result = nullptr;
  check(fusec_get_corruption_result(&result));
  for (const fusec_corruption *found : std::span(result->corruptions, result->corruption_count))
    tell(fmt::format("{}: error: {}\n", model, found->message));
  if (result->corrupt > 0)
    fail(Place(model), "{} of {} checked launches are corrupt; run `fusec stress`", result->corrupt,
         result->checked);
  tell(fmt::format("{}: note: {} of {} launches ran twice, with the same bits\n", model,
                   result->checked, result->launches));
}

void run(const Arguments &arguments) {
  if (arguments.checkedShare)
    check(fusec_start_corruption_check(*arguments.checkedShare));
  Session session(arguments, Session::Need::Values);
  std::vector<Output> outputs;
  for (const Tensor &result : session.run())
    outputs.push_back({session.output(outputs.size()).name, result.rowMajor()});
  if (arguments.checkedShare)
    reportCorruption(arguments.model);

  if (!arguments.output.empty()) {
    auto tensors = llvm::map_to_vector(outputs, [](const Output &output) { return output.tensor; });
    for (auto [output, path] :
         llvm::zip_equal(outputs, writeResults(arguments, session.handle(), tensors)))
      output.file = path;
  }
  if (arguments.json)
    printAsJson(arguments, outputs);
  else
    printText(arguments, outputs);
}

void compileArtifact(const Arguments &arguments) {
  if (arguments.output.empty() || arguments.output == "-")
    fail<UsageError>(Place("fusec"), "--emit={} writes files; name one with -o", arguments.emit);
  Session(arguments, Session::Need::Sizes)
      .exportTo(arguments.output, arguments.emit, arguments.exportOptions);
  std::string header = std::filesystem::path(arguments.output).replace_extension(".h");
  if (arguments.json)
    writeStandardOutput(printJson(llvm::json::Object{{"model", jsonText(arguments.model)},
                                                     {"emit", arguments.emit},
                                                     {"file", jsonText(arguments.output)},
                                                     {"header", jsonText(header)}}));
}

void compile(const Arguments &arguments) {
  if (arguments.emit == "object" || arguments.emit == "shared")
    return compileArtifact(arguments);
  if (!arguments.exportOptions.empty())
    fail<UsageError>(Place("fusec"), "--name is for --emit=object and --emit=shared");
  std::string listing;
  check(Session(arguments, Session::Need::Sizes).report(arguments.emit, {}, listing));
  bool toFile = !arguments.output.empty() && arguments.output != "-";
  if (toFile)
    writeFile(arguments.output, {{listing}});
  if (arguments.json)
    writeStandardOutput(printJson(llvm::json::Object{
        {"model", jsonText(arguments.model)},
        {"emit", arguments.emit},
        {toFile ? "file" : "text", jsonText(toFile ? arguments.output : listing)}}));
  else if (!toFile)
    writeStandardOutput(listing);
}

void report(const Arguments &arguments, const std::string &kind, Session::Need need) {
  std::map<std::string, std::string> options = arguments.reportOptions;
  options["json"] = arguments.json ? "true" : "false";
  std::string text;
  fusec_status status = Session(arguments, need).report(kind, options, text);
  writeStandardOutput(printable(text));
  check(status);
}

void examineMachine(const Arguments &arguments, decltype(&fusec_stress) examine) {
  std::vector<fusec_option> options = {{"json", arguments.json ? "true" : "false"}};
  for (const auto &[key, value] : arguments.reportOptions)
    options.push_back({key.c_str(), value.c_str()});
  options.push_back({});
  char *text = nullptr;
  fusec_status status = examine(options.data(), &text);
  writeStandardOutput(printable(takeText(text)));
  check(status);
}

void cache(const Arguments &arguments) {
  std::array<fusec_option, 2> options = {{{"json", arguments.json ? "true" : "false"}}};
  char *text = nullptr;
  check(fusec_cache(arguments.action.c_str(), options.data(), &text));
  writeStandardOutput(printable(takeText(text)));
}

} // namespace

void execute(const Arguments &arguments) {
  if (arguments.command == "run")
    run(arguments);
  else if (arguments.dryRun)
    report(arguments, "dry-run", Session::Need::Sizes);
  else if (arguments.command == "compile")
    compile(arguments);
  else if (arguments.command == "cache")
    cache(arguments);
  else if (arguments.command == "stress" || arguments.command == "doctor")
    examineMachine(arguments, arguments.command == "stress" ? fusec_stress : fusec_doctor);
  else
    report(arguments, arguments.command,
           arguments.command == "explain" ? Session::Need::Sizes : Session::Need::Values);
}

} // namespace fusec
