#include "compiler/frontends/FixedValues.h"

#include "runtime/device/cuda/Cuda.h"
#include "runtime/support/Error.h"

#include <cstring>

namespace fusec {

std::vector<int64_t> bitsOf(const Tensor &tensor) {
  Tensor dense = moveTo({}, tensor).rowMajor();
  size_t width = byteWidth(dense.type);
  std::vector<int64_t> bits(dense.elementCount());
  for (auto [index, element] : llvm::enumerate(bits))
    std::memcpy(&element, static_cast<const char *>(dense.data) + (index * width), width);
  return bits;
}

void failForWantOfValues(const std::string &input) {
  if (input.empty())
    fail("the model is compiled for each size of its inputs; give the sizes, as with --dim NAME=N, "
         "or pass example inputs");
  fail("the model's sizes depend on the values of input '{0}'; pass them, as with --input "
       "{0}=FILE.npy, or make that input an initializer",
       input);
}

FixedValues::FixedValues(mlir::func::FuncOp function) {
  if (auto name = function->getAttrOfType<mlir::StringAttr>(kNeedsValuesAttr))
    missing = name.str();
  for (unsigned index = 0; index < function.getNumArguments(); ++index)
    if (auto bits = function.getArgAttrOfType<mlir::DenseI64ArrayAttr>(index, kValuesAttr))
      values.emplace_back(index, bits.asArrayRef().vec());
}

bool FixedValues::holdFor(std::span<const Tensor> inputs) const {
  for (const auto &[index, bits] : values) {
    if (index >= inputs.size() || inputs[index].elementCount() != std::ssize(bits))
      return false;
    if (!bits.empty() && (!inputs[index].data || bitsOf(inputs[index]) != bits))
      return false;
  }
  return !missing;
}

} // namespace fusec
