// Phrases that the reports share.
#pragma once

#include "compiler/driver/Program.h"
#include "compiler/report/Reports.h"
#include "passes/fusion/Origin.h"

#include <fmt/format.h>

#include <iterator>
#include <span>
#include <string>

namespace fusec {

template <typename... Args>
void addLine(std::string &text, fmt::format_string<Args...> format, Args &&...args) {
  fmt::format_to(std::back_inserter(text), format, std::forward<Args>(args)...);
  text += '\n';
}

/// "1 kernel", "2 kernels".
std::string counted(size_t count, std::string_view noun);

/// "768 B", "12.3 MB", in powers of 1000.
std::string describeBytes(int64_t bytes);

/// "matmul", "reduction", "gather", "elementwise" or "copy", after the kernel's costliest op.
std::string_view kindOf(KernelOp kernel);

/// With those in its branches and loops, each once.
size_t countComputations(mlir::Block &block);

/// The values of the symbols that the inputs' sizes decide, given the value of every SizeId.
std::map<std::string, int64_t, std::less<>> inputSymbols(const Compilation &compilation,
                                                         std::span<const int64_t> sizes);

/// Opens a report with the model, the CPU, and the ops before and the kernels after fusion.
Report summarize(const std::string &model, const Compilation &compilation);

/// Says so if the model is not computed as it is written.
void addPrecision(Report &report, const Options &options);

/// Adds the `inputSymbols`.
void addSymbols(Report &report, const Compilation &compilation, std::span<const int64_t> sizes);

} // namespace fusec
