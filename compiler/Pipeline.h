#pragma once

#include "compiler/Backend.h"
#include "compiler/Options.h"
#include "dialects/Fuse.h"

namespace fusec {

/// Takes an imported function to scheduled kernels. Returns a copy of it from before any
/// optimisation, in primitive ops. Throws Error, naming `file`.
mlir::OwningOpRef<mlir::func::FuncOp> runPipeline(mlir::func::FuncOp function,
                                                  const Backend &backend, const Options &options,
                                                  const std::string &file);

} // namespace fusec
