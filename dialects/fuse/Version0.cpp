#include "dialects/fuse/Version0.h"

using namespace mlir;

namespace fusec::version0 {

bool isSchedule(StringRef text) { return text.starts_with("schedule<"); }

LogicalResult read(DialectBytecodeReader &reader, ContractOp::Properties &properties) {
  return reader.readAttribute(properties.equation);
}

LogicalResult read(DialectBytecodeReader &reader, KernelOp::Properties &properties) {
  UnitAttr feedsNext;
  ArrayAttr variants;
  return success(succeeded(reader.readOptionalAttribute(properties.boundaries)) &&
                 succeeded(reader.readOptionalAttribute(feedsNext)) &&
                 succeeded(reader.readAttribute(properties.label)) &&
                 succeeded(reader.readOptionalAttribute(variants)));
}

} // namespace fusec::version0
