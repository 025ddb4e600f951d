// The schedule attributes. Schedules.td says what each field means.
#pragma once

#include "dialects/fuse/Fuse.h"

#include "dialects/fuse/ScheduleEnums.h.inc"
#include "dialects/fuse/ScheduleInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/fuse/Schedules.h.inc"

namespace fusec {

/// How the name of every schedule starts, after `#fuse.`.
constexpr llvm::StringLiteral kSchedulePrefix = "schedule.";

/// Has no result if no schedule has the name that it finds.
mlir::OptionalParseResult parseSchedule(mlir::AsmParser &parser, llvm::StringRef &name,
                                        mlir::Attribute &schedule);
void printSchedule(mlir::AsmPrinter &printer, ScheduleAttr schedule);

} // namespace fusec
