// fusec_report.
#include "compiler/backends/cuda/CudaBackend.h"
#include "compiler/capi/CompiledProgram.h"
#include "compiler/report/SampleInputs.h"
#include "compiler/support/SourceFiles.h"
#include "compiler/support/WriteFile.h"

#include "llvm/ADT/StringSwitch.h"

using namespace fusec;

namespace {

class Reporter {
public:
  Reporter(const CompiledProgram &handle, llvm::StringRef kind, const fusec_option *options)
      : handle(handle), program(*handle.program), kind(kind) {
    OptionList list(options);
    json = list.takeFlag("json", false);
    seconds = list.takeSeconds("seconds", 0.5);
    if (kind == "explain" || kind == "bench") {
      html = list.takeText("html", "");
      dot = list.takeText("dot", "");
    }
    if (kind == "bench")
      trace = list.takeText("trace", "");
    if (kind == "verify") {
      bisects = list.takeFlag("bisect", true);
      reproducer = list.takeText("reproducer", "");
    }
    list.finish();
    if (json + (html == "-") + (dot == "-") + (trace == "-") > 1)
      throw BadArgument(
          "only one form can take the place of the report; name a file for the others");
  }

  fusec_status run(const DLTensor *given, size_t count, char **text) {
    bool runs = kind == "bench" || kind == "verify";
    if (runs)
      requireWeights(handle);
    if (runs || given)
      inputs = inputsToReport(handle, given, count, runs ? Data::Needed : Data::Ignored);
    try {
      requireSourcesSpared();
      make();
    } catch (const FileError &error) {
      return record(FUSEC_FILE_ERROR, handle.name, error);
    }
    if (json && report.json.empty())
      throw BadArgument(fmt::format("the listing '{}' has no JSON form", kind.str()));
    *text = takeText(report, json);
    if (!report.passed)
      return record(FUSEC_WRONG_RESULT, handle.name,
                    "the compiled code disagrees with the reference interpreter; please report "
                    "this, with the reproducer or else the model");
    return FUSEC_OK;
  }

private:
  void requireSourcesSpared() const try {
    std::vector<std::string> outputs = filesNamed(kReproducerNames, reproducer);
    outputs.insert(outputs.end(), {html, dot, trace});
    for (const std::string &output : outputs)
      if (output != "-")
        requireNotSource(output, handle.source.options.sourceFiles);
  } catch (const Error &error) {
    throw FileError(Place(error.place()), error.message());
  }

  void make() {
    if (kind == "explain") {
      report = explainReport(program, inputs);
      draw(report.json, nullptr);
    } else if (kind == "bench") {
      bench();
    } else if (kind == "verify") {
      VerifyReport result = verify(program, copyUpdatedInputs(handle.plan, *inputs));
      report = verifyReport(handle.name, handle.source.options, result);
      if (!result.passed && bisects)
        addDiagnosis(report, handle.source, *inputs, result, reproducer);
    } else if (kind == "dry-run") {
      SampleRequest defaults{.withValues = false};
      defaults.given.resize(handle.inputs.size());
      report = dryRunReport(program, inputs ? *inputs : sampleInputs(program, defaults).inputs);
    } else {
      report.text = compilation()->list(parseListing());
    }
  }

  void bench() {
    report = benchReport(handle.source, *inputs, seconds);
    if (!html.empty())
      addRoof(report, handle.source.options, seconds);
    if (!html.empty() || !dot.empty())
      draw(explainReport(program, inputs).json, llvm::json::Object(report.json));
    if (!trace.empty())
      deliver(trace, traceOf(program, *inputs));
  }

  void draw(const llvm::json::Object &explained, llvm::json::Value timed) {
    if (!html.empty())
      deliver(html, pageOf(*compilation(), explained, std::move(timed)));
    if (!dot.empty())
      deliver(dot, dotOf(explained));
  }

  void deliver(const std::string &path, std::string contents) {
    if (path == "-")
      report.text = std::move(contents);
    else
      writeWholeFile(path, contents);
  }

  std::shared_ptr<const Compilation> compilation() const {
    if (inputs)
      return program.compilationFor(*inputs);
    return {std::shared_ptr<void>(), &program.general()};
  }

  Compilation::Listing parseListing() const {
    auto listing = llvm::StringSwitch<std::optional<Compilation::Listing>>(kind)
                       .Case("fused", Compilation::Listing::Fused)
                       .Case("llvm", Compilation::Listing::Llvm)
                       .Cases({"asm", "ptx"}, Compilation::Listing::Assembly)
                       .Default(std::nullopt);
    if (!listing)
      throw BadArgument(fmt::format("unknown report '{}'; the kinds are explain, bench, verify, "
                                    "dry-run, fused, llvm, asm, ptx",
                                    kind.str()));
    if (kind == "ptx" && !isCuda(handle.source.options))
      throw BadArgument("PTX is the code of NVIDIA's GPUs; name the target 'cuda' with it");
    return *listing;
  }

  const CompiledProgram &handle;
  const Program &program;
  llvm::StringRef kind;
  bool json = false;
  bool bisects = false;
  double seconds = 0;
  std::string html;
  std::string dot;
  std::string trace;
  std::string reproducer;
  std::optional<std::vector<Tensor>> inputs;
  Report report;
};

} // namespace

fusec_status fusec_report(const fusec_program *program, const char *kind, const DLTensor *inputs,
                          size_t inputCount, const fusec_option *options, char **text) {
  return guarded(program, [&] {
    requirePointer(kind, "kind");
    requirePointer(text, "text");
    return Reporter(compiled(*program), kind, options).run(inputs, inputCount, text);
  });
}
