#include "compiler/capi/Assumed.h"

#include "compiler/interpreter/Numbers.h"

#include "llvm/Support/MathExtras.h"

#include <fmt/ranges.h>

namespace fusec {
namespace {

bool parseElement(llvm::StringRef text, const Tensor &tensor, int64_t position) {
  if (isFloat(tensor.type)) {
    double x = 0;
    if (text.getAsDouble(x))
      return false;
    reference::storeFloat(tensor, position, reference::roundTo(tensor.type, x));
    return true;
  }
  bool isBool = tensor.type == DType::Bool;
  if (isBool && (text == "true" || text == "false"))
    text = text == "true" ? "1" : "0";
  int64_t x = 0;
  unsigned width = reference::bitWidth(tensor.type);
  if (text.getAsInteger(10, x) ||
      !(isBool || isUnsigned(tensor.type) ? x >= 0 && llvm::isUIntN(width, x)
                                          : llvm::isIntN(width, x)))
    return false;
  reference::storeInteger(tensor, position, x);
  return true;
}

/// The first symbolic axis takes what the fixed ones leave.
std::vector<int64_t> sizesHolding(const fusec_port &port, int64_t count) {
  std::vector<int64_t> sizes(port.shape, port.shape + port.ndim);
  for (int64_t size : sizes)
    count /= std::max<int64_t>(size, 1);
  for (int64_t &size : sizes)
    if (size < 0)
      size = std::exchange(count, 1);
  return sizes;
}

} // namespace

void assumeInput(SampleRequest &request, const fusec_program &program, const std::string &name,
                 llvm::StringRef values) {
  const std::vector<Port> &ports = program.plan.inputs;
  size_t index = std::ranges::find(ports, name, &Port::name) - ports.begin();
  if (index == ports.size())
    throw BadArgument(
        fmt::format("there is no input '{}' to assume; the model takes '{}'", name,
                    fmt::join(llvm::map_to_vector(ports, std::mem_fn(&Port::name)), "', '")));
  if (request.given[index])
    throw BadArgument(fmt::format("input '{}' is given twice", name));

  const Port &port = ports[index];
  llvm::SmallVector<llvm::StringRef> texts;
  values.split(texts, ',', -1, /*KeepEmpty=*/false);
  Tensor shape{port.type, sizesHolding(*program.inputs.find(index), std::ssize(texts))};
  if (shape.elementCount() != std::ssize(texts))
    throw BadArgument(fmt::format("input '{}' has the sizes [{}], which {} values do not fill",
                                  name, fmt::join(port.sizeNames, ", "), texts.size()));
  Tensor tensor = Tensor::allocate(port.type, shape.sizes);
  for (int64_t position = 0; position < std::ssize(texts); ++position)
    if (!parseElement(texts[position].trim(), tensor, position))
      throw BadArgument(fmt::format("input '{}' takes {}, and '{}' is none", name,
                                    toString(port.type), texts[position].str()));
  request.given[index] = std::move(tensor);
}

} // namespace fusec
