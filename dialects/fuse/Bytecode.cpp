// The dialect's version in MLIR bytecode, and the ops that store their attributes by name.
#include "dialects/fuse/Version0.h"

#include "mlir/Bytecode/BytecodeImplementation.h"

using namespace mlir;

namespace fusec {
namespace {

constexpr uint64_t kVersion = 1;

struct BytecodeVersion : BytecodeDialectInterface {
  explicit BytecodeVersion(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const override { writer.writeVarInt(kVersion); }

  std::unique_ptr<DialectVersion> readVersion(DialectBytecodeReader &reader) const override {
    uint64_t version = 0;
    if (failed(reader.readVarInt(version)))
      return nullptr;
    if (version <= kVersion)
      return std::make_unique<DialectVersion>();
    reader.emitError("a newer fusec wrote this bytecode; upgrade fusec, or save the model as text");
    return nullptr;
  }
};

template <typename Op>
void writeByName(DialectBytecodeWriter &writer, Op op) {
  writer.writeAttribute(Op::getPropertiesAsAttr(op.getContext(), op.getProperties()));
}

template <typename Op>
LogicalResult readByName(DialectBytecodeReader &reader, OperationState &state) {
  auto &properties = state.getOrAddProperties<typename Op::Properties>();
  if (failed(reader.getDialectVersion<FuseDialect>()))
    return version0::read(reader, properties);
  DictionaryAttr named;
  if (failed(reader.readAttribute(named)))
    return failure();
  return Op::setPropertiesFromAttr(properties, named, [&] { return reader.emitError(); });
}

} // namespace

void FuseDialect::registerBytecodeVersion() { addInterfaces<BytecodeVersion>(); }

void ContractOp::writeProperties(DialectBytecodeWriter &writer) { writeByName(writer, *this); }
LogicalResult ContractOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  return readByName<ContractOp>(reader, state);
}

void KernelOp::writeProperties(DialectBytecodeWriter &writer) { writeByName(writer, *this); }
LogicalResult KernelOp::readProperties(DialectBytecodeReader &reader, OperationState &state) {
  return readByName<KernelOp>(reader, state);
}

} // namespace fusec
