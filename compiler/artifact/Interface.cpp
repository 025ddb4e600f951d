#include "compiler/artifact/Interface.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Path.h"

#include <fmt/ranges.h>

#include <array>

namespace fusec {
namespace {

constexpr std::string_view kTypes =
#include "compiler/artifact/TypesHeader.inc"
    ;

bool isIdentifierCharacter(char c) { return llvm::isAlnum(c) || c == '_'; }

/// A line inside a C comment. Names come from the model, and must not end the comment or the line.
std::string commentLine(std::string_view text) {
  std::string line = " *   ";
  for (char c : text) {
    char before = line.back();
    bool isSyntax = c == '\\' || (c == '/' && before == '*') || (c == '*' && before == '/') ||
                    (c == '?' && before == '?');
    line += llvm::isPrint(c) && !isSyntax ? std::string(1, c)
                                          : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  }
  return line + '\n';
}

std::string describePort(const Port &port, size_t index, std::string_view note) {
  return commentLine(fmt::format("{} {}: {}[{}]{}", index, port.name, toString(port.type),
                                 fmt::join(port.sizeNames, ", "), note));
}

std::string describeSignature(const Artifact &artifact) {
  const Plan &plan = artifact.plan;
  std::string text = " * Inputs:\n";
  for (auto [index, port] : llvm::enumerate(plan.inputs)) {
    bool isFixed = std::ranges::count(artifact.fixedInputs, index, &FixedInput::index) > 0;
    text += describePort(port, index, isFixed ? ", with the values that it was compiled for" : "");
  }
  text += " * Outputs:\n";
  for (auto [index, port] : llvm::enumerate(plan.outputs)) {
    std::optional<size_t> updated = updatedInput(plan, port);
    std::string note = updated ? fmt::format(", in input {}", *updated) : "";
    if (const Tie *tie = findTie(plan, port))
      note = fmt::format(", tied to input {}", tie->input);
    text += describePort(port, index, note);
  }
  if (!plan.guards.empty())
    text += " * A call is refused with these words if it breaks their condition:\n";
  for (const Guard &guard : plan.guards)
    text += commentLine(guard.message);
  return text;
}

} // namespace

llvm::ArrayRef<ForwardedFunction> forwardedFunctions() {
  static constexpr auto kFunctions = std::to_array<ForwardedFunction>(
      {{"run", "/* Inputs may have any strides. Free each output through its `deleter`. */\n"
               "fusec_status $_run(const $_program *program, const DLTensor *inputs,\n"
               "    size_t inputCount, DLManagedTensor **outputs, size_t outputCount)"},
       {"run_on_stream",
        "fusec_status $_run_on_stream(const $_program *program, void *stream,\n"
        "    const DLTensor *inputs, size_t inputCount, DLManagedTensor **outputs,\n"
        "    size_t outputCount)"},
       {"warm_up", "fusec_status $_warm_up(const $_program *program)"},
       {"destroy", "void $_destroy($_program *program)"},
       {"last_error", "const char *$_last_error(void)"},
       {"input_count", "size_t $_input_count(const $_program *program)"},
       {"output_count", "size_t $_output_count(const $_program *program)"},
       {"input", "const fusec_port *$_input(const $_program *program, size_t index)"},
       {"output", "const fusec_port *$_output(const $_program *program, size_t index)"},
       {"set_allocator",
        "fusec_status $_set_allocator($_program *program, fusec_allocate allocate,\n"
        "    fusec_deallocate deallocate, void *context)"},
       {"set_parallel_for", "fusec_status $_set_parallel_for($_program *program,\n"
                            "    fusec_parallel_for parallelFor, void *context)"}});
  return kFunctions;
}

bool isArtifactName(llvm::StringRef name) {
  return !name.empty() && llvm::isAlpha(name.front()) &&
         llvm::all_of(name, isIdentifierCharacter) && name.split('_').first != "fusec";
}

std::string artifactNameFor(llvm::StringRef path) {
  std::string name = llvm::sys::path::stem(path).str();
  std::ranges::replace_if(name, std::not_fn(isIdentifierCharacter), '_');
  return isArtifactName(name) ? name : "model_" + name;
}

std::string headerOf(const Artifact &artifact) {
  std::string declarations;
  for (const ForwardedFunction &function : forwardedFunctions())
    declarations +=
        fmt::format("{};\n", llvm::join(llvm::split(function.declaration, '$'), artifact.name));
  return fmt::format(R"({mark} The model `{name}`, for {cpu}.
 *
{signature} *
 * Each function but the first does what its namesake in fusec/runtime.h does.
 */
#ifndef FUSEC_MODEL_{name}_H
#define FUSEC_MODEL_{name}_H

{types}
#ifdef __cplusplus
extern "C" {{
#endif

typedef struct {name}_program {name}_program;

/* `options` may be null; the keys are those of fusec_load_file, such as "threads". */
fusec_status {name}_load(const fusec_option *options, {name}_program **program);
{declarations}
#ifdef __cplusplus
}}
#endif

#endif
)",
                     fmt::arg("mark", std::string_view(kHeaderMark)),
                     fmt::arg("name", artifact.name), fmt::arg("cpu", artifact.cpu),
                     fmt::arg("signature", describeSignature(artifact)), fmt::arg("types", kTypes),
                     fmt::arg("declarations", declarations));
}

} // namespace fusec
