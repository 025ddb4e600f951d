// fusec's fusion as passes of your own MLIR pipeline. Link fusec::passes, and MLIR 22.
#pragma once

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace fusec {

/// Adds the pipeline `fusec-fuse`, which turns linalg on tensors, TOSA, and tensor, arith and math
/// ops into `fuse.kernel` ops. Other ops stay. `passes` runs on a `func.func`, or on the op that
/// holds the functions.
void addFusePasses(mlir::OpPassManager &passes);

/// Adds the pipeline `fusec-lower`, which writes each kernel as one loop nest in upstream's
/// dialects.
void addLowerPasses(mlir::OpPassManager &passes);

/// Makes both pipelines known by name, for `--pass-pipeline`.
void registerPipelines();

/// Needed only to parse IR that was printed between the two pipelines.
void registerDialect(mlir::DialectRegistry &registry);

} // namespace fusec
