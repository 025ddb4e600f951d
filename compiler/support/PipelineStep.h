#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fusec {

/// How far a graph has come through the pipeline. A compile may leave some steps out.
enum class PipelineStep : uint8_t {
  Imported,
  Expanded,
  Strided,
  Simplified,
  Packed,
  Fused,
  Stencils,
  Scheduled
};

/// As in the names of the files of `--save-graphs`.
constexpr auto kPipelineStepNames = std::to_array<std::string_view>(
    {"imported", "expanded", "strided", "simplified", "packed", "fused", "stencils", "scheduled"});
static_assert(kPipelineStepNames.size() == static_cast<size_t>(PipelineStep::Scheduled) + 1);

constexpr std::string_view toString(PipelineStep step) {
  return kPipelineStepNames[static_cast<size_t>(step)];
}

} // namespace fusec
