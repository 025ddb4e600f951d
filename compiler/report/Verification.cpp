#include "compiler/report/Reports.h"
#include "compiler/report/Wording.h"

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
    return check.passed ? text + ", exact" : text;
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

} // namespace

Report verifyReport(const std::string &model, const VerifyReport &result) {
  Report report{.json = llvm::json::Object{{"model", jsonText(model)}, {"passed", result.passed}},
                .passed = result.passed};
  report.json["kernels"] = addChecks(report.text, "kernel", result.kernels);
  report.json["outputs"] = addChecks(report.text, "output", result.outputs);
  addLine(report.text, "{}: {} the reference interpreter", model,
          result.passed ? "matches" : "DIFFERS from");
  return report;
}

} // namespace fusec
