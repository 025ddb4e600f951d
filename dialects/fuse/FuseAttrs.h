// The pieces of attribute syntax that ops use without the `#fuse.name<...>` around them.
#pragma once

#include "dialects/fuse/Fuse.h"

namespace fusec {

mlir::ParseResult parseIndexMap(mlir::AsmParser &parser, IndexMapAttr &map);
void printIndexMap(mlir::AsmPrinter &printer, mlir::Operation *, IndexMapAttr map);
mlir::ParseResult parseCondition(mlir::AsmParser &parser, ConditionAttr &condition);
void printCondition(mlir::AsmPrinter &printer, mlir::Operation *, ConditionAttr condition);

/// Nothing stands for a null combiner.
mlir::ParseResult parseCombiner(mlir::AsmParser &parser, CombinerAttr &combiner);
void printCombiner(mlir::AsmPrinter &printer, mlir::Operation *, CombinerAttr combiner);

} // namespace fusec
