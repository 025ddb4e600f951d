#include "runtime/hooks/LaunchEvent.h"

namespace fusec {

Tensor LaunchEvent::tensor(size_t index) const {
  Tensor view{.type = launch.types[index].element, .data = buffers[index]};
  for (SizeId size : launch.types[index].sizes)
    view.sizes.push_back(sizes[size]);
  view.strides = rowMajorStrides(view.sizes);
  return view;
}

std::vector<Tensor> LaunchEvent::results() const {
  std::vector<Tensor> views;
  for (size_t index = launch.operandCount; index < launch.types.size(); ++index)
    views.push_back(tensor(index));
  return views;
}

} // namespace fusec
