#pragma once

#include "compiler/backends/common/Backend.h"
#include "compiler/support/Options.h"
#include "dialects/fuse/Fuse.h"

namespace fusec {

struct PipelineRecord {
  /// A copy of the function from before any optimisation, in primitive ops.
  mlir::OwningOpRef<mlir::func::FuncOp> unfused;
  FusionLog fusions;
};

/// Takes an imported function to scheduled kernels. Throws Error, naming `file`.
PipelineRecord runPipeline(mlir::func::FuncOp function, const Backend &backend,
                           const Options &options, const std::string &file);

/// With its locations, as text that parses again.
std::string printWithLocations(mlir::Operation *function);

} // namespace fusec
