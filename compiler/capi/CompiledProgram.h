// What the functions of fusec.h share.
#pragma once

#include "compiler/report/Reports.h"
#include "include/fusec/fusec.h"
#include "runtime/capi/Handle.h"

namespace fusec {

/// A handle that has the model behind it, and so can compile more.
struct CompiledProgram final : fusec_program {
  explicit CompiledProgram(const Source &source) : CompiledProgram(source, source.compile()) {}

  std::vector<Tensor> run(std::span<const Tensor> given) const override;
  void warmUp() const override;
  uint64_t compileCount() const override { return program->compileCount(); }

  Source source;
  std::unique_ptr<Program> program;

private:
  CompiledProgram(Source source, std::unique_ptr<Program> made);
};

/// Throws Error for a handle that was loaded from an artifact.
const CompiledProgram &compiled(const fusec_program &handle);

/// Throws BadArgument for a program that was compiled for a dry run.
void requireWeights(const CompiledProgram &handle);

DeviceKind parseTarget(const std::string &name);
Options parseCompileOptions(const fusec_option *given);

std::vector<Tensor> borrowInputs(const fusec_program &handle, const DLTensor *inputs, size_t count,
                                 Data data);

/// A report must not change an input, as a run may. And it asks a compilation about the inputs,
/// which knows no negative stride. So both kinds become row-major copies.
std::vector<Tensor> inputsToReport(const fusec_program &handle, const DLTensor *inputs,
                                   size_t count, Data data);

struct FreeText {
  void operator()(char *text) const { fusec_free_text(text); }
};

std::unique_ptr<char, FreeText> copyText(const std::string &text);
/// For the caller to free with fusec_free_text.
char *takeText(Report &report, bool json);

} // namespace fusec
