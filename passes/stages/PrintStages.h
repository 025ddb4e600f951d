#pragma once

#include "passes/stages/Stages.h"

#include "mlir/Pass/Pass.h"

namespace fusec {

/// For people to read. Nothing parses it.
void printStages(llvm::raw_ostream &os, const StagedKernel &kernel);

std::unique_ptr<mlir::Pass> createPrintStagesPass();

} // namespace fusec
