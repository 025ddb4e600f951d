#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"
#include "compiler/verify/Expectation.h"
#include "compiler/verify/diagnosis/Bisect.h"
#include "compiler/verify/diagnosis/Reduce.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

std::string describeCheck(const Check &check) {
  std::string text = counted(check.elements, "element");
  if (check.wrong > 0)
    text += fmt::format(", {} wrong", check.wrong);
  if (check.unjudged > 0)
    text += fmt::format(", {} not judged", check.unjudged);
  if (check.estimated > 0)
    text += fmt::format(", {} with an estimated bound", check.estimated);
  if (check.actual.empty())
    return check.passed && (check.unjudged < check.elements || check.elements == 0)
               ? text + ", exact"
               : text;
  if (check.passed)
    return text + fmt::format(", error {:.3g} within {:.3g}", check.error, check.bound);
  return text + fmt::format("; {}[{}] is {}, expected {} within {:.3g}",
                            check.result > 0 ? fmt::format("result {} at ", check.result) : "",
                            fmt::join(check.index, ", "), check.actual, check.expected,
                            check.bound);
}

llvm::json::Array addChecks(std::string &text, std::string_view label,
                            std::span<const Check> checks) {
  llvm::json::Array list;
  for (const Check &check : checks) {
    addLine(text, "{:5} {} {}: {}", check.passed ? "ok" : "WRONG", label, check.name,
            describeCheck(check));
    llvm::json::Object entry{{"name", jsonText(check.name)}, {"passed", check.passed},
                             {"elements", check.elements},   {"wrong", check.wrong},
                             {"unjudged", check.unjudged},   {"estimated", check.estimated}};
    if (!check.actual.empty())
      entry["worst"] = llvm::json::Object{
          {"result", check.result},           {"index", llvm::json::Array(check.index)},
          {"actual", check.actual},           {"expected", check.expected},
          {"error", jsonNumber(check.error)}, {"bound", jsonNumber(check.bound)}};
    list.push_back(std::move(entry));
  }
  return list;
}

llvm::json::Array addNonFinite(std::string &text, std::span<const NonFinite> sources) {
  llvm::json::Array list;
  for (const NonFinite &source : sources) {
    std::string line =
        fmt::format("the first {} is {} {}, at [{}]", source.isNan ? "NaN" : "infinity",
                    source.op.empty() ? "in" : fmt::format("made by {} of", source.op),
                    source.where, fmt::join(source.index, ", "));
    if (!source.operands.empty())
      line += fmt::format(", from {:g}", fmt::join(source.operands, " and "));
    addLine(text, "note  {}", line);
    list.push_back(llvm::json::Object{{"kind", source.isNan ? "nan" : "inf"},
                                      {"where", jsonText(source.where)},
                                      {"op", source.op},
                                      {"index", llvm::json::Array(source.index)},
                                      {"message", jsonText(line)}});
  }
  return list;
}

std::string_view nameOf(Culprit::Kind kind) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"pass", "merge", "fusion", "code", "plan", "transient"});
  return kNames[static_cast<size_t>(kind)];
}

void addReproducer(std::string &text, llvm::json::Object &json,
                   const std::optional<Reproducer> &reproducer, const std::string &folder) {
  if (!reproducer)
    return addLine(text, "reduced:   no part of the graph goes wrong on its own");
  std::string path = save(*reproducer, folder);
  addLine(text, "reduced:   to {} in {}, {}", counted(reproducer->opCount, "op"), path,
          reproducer->inputs ? "with made-up inputs; its first line has the command"
                             : "without inputs: it fails only with values of the model's own");
  json["reproducer"] = jsonText(path);
  json["reproducer_ops"] = reproducer->opCount;
  json["reproducer_has_inputs"] = reproducer->inputs.has_value();
}

} // namespace

Report verifyReport(const std::string &model, const Options &options, const VerifyReport &result) {
  Report report{.json = llvm::json::Object{{"model", jsonText(model)}, {"passed", result.passed}},
                .passed = result.passed};
  addPrecision(report, options);
  report.json["kernels"] = addChecks(report.text, "kernel", result.kernels);
  for (const std::string &name : result.idleKernels)
    addLine(report.text, "note  kernel {} did not run on these inputs, and was not checked", name);
  report.json["not_run"] = jsonTexts(result.idleKernels);
  report.json["outputs"] = addChecks(report.text, "output", result.outputs);
  if (result.expectation)
    report.json["non_finite"] = addNonFinite(report.text, result.expectation->nonFinite());
  addLine(report.text, "{}: {} the reference interpreter{}", model,
          result.passed ? "matches" : "DIFFERS from",
          options.precision == Options::Precision::Bf16 ? " on the model with rounded operands"
                                                        : "");
  return report;
}

void addDiagnosis(Report &report, Source source, std::span<const Tensor> inputs,
                  const VerifyReport &failure, const std::string &folder) {
  // The trials are of no use to anyone afterwards.
  source.options.saveGraphs.clear();
  source.options.cache = {};
  Snapshots snapshots(source, inputs);
  Culprit culprit = bisect(source, inputs, snapshots, failure);

  std::string text;
  addLine(text, "at fault:  {}", culprit.description);
  llvm::json::Object json{{"kind", std::string(nameOf(culprit.kind))},
                          {"name", jsonText(culprit.name)}};
  if (!culprit.remedy.empty()) {
    addLine(text, "carry on:  with {} the model is right", culprit.remedy);
    json["remedy"] = culprit.remedy;
  }
  // A reproducer is cut from a graph that has its roundings.
  source.options.precision = Options::Precision::F32;
  if (culprit.kind != Culprit::Kind::Transient)
    addReproducer(text, json, reduce(snapshots, source.options, culprit.nodes), folder);
  report.text += text;
  json["message"] = jsonText(text);
  report.json["diagnosis"] = std::move(json);
}

} // namespace fusec
