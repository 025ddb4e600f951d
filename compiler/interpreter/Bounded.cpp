#include "compiler/interpreter/Bounded.h"

#include <cstring>
#include <utility>

namespace fusec::reference {
namespace {

template <size_t Width>
void copyWords(char *to, const char *from, std::span<const int64_t> positions) {
  for (int64_t position : positions) {
    std::memcpy(to, from + (position * static_cast<int64_t>(Width)), Width);
    to += Width;
  }
}

void copyElements(const Tensor &to, int64_t first, const Tensor &from,
                  std::span<const int64_t> positions) {
  size_t width = byteWidth(to.type);
  char *start = static_cast<char *>(to.data) + (first * width);
  const auto *source = static_cast<const char *>(from.data);
  switch (width) {
  case 1:
    return copyWords<1>(start, source, positions);
  case 2:
    return copyWords<2>(start, source, positions);
  case 4:
    return copyWords<4>(start, source, positions);
  default:
    return copyWords<8>(start, source, positions);
  }
}

} // namespace

Bounded::Bounded(const Tensor &exact) : nominal(exact.rowMajor()) {}

Bounded::Bounded(DType type, Sizes sizes) : nominal(Tensor::allocate(type, std::move(sizes))) {}

Bounded Bounded::clone() const {
  Bounded copy(copyOf(nominal));
  if (!isExact()) {
    copy.lower = copyOf(lower);
    copy.upper = copyOf(upper);
  }
  return copy;
}

Real Bounded::real(int64_t position) const {
  double value = loadFloat(nominal, position);
  if (isExact())
    return Real::exactly(value);
  return {value, loadFloat(lower, position), loadFloat(upper, position)};
}

Integer Bounded::integer(int64_t position) const {
  return {loadInteger(nominal, position),
          isExact() || loadInteger(lower, position) == loadInteger(upper, position)};
}

void Bounded::set(int64_t position, const Real &x) {
  storeFloat(nominal, position, x.value);
  if (isExact() && x.isExact())
    return;
  addBounds();
  storeFloat(lower, position, x.lower);
  storeFloat(upper, position, x.upper);
}

void Bounded::set(int64_t position, Integer x) {
  storeInteger(nominal, position, x.value);
  if (isExact() && x.known)
    return;
  addBounds();
  storeInteger(lower, position, 0);
  storeInteger(upper, position, x.known ? 0 : 1);
}

void Bounded::copyFrom(int64_t first, const Bounded &source, std::span<const int64_t> positions) {
  copyElements(nominal, first, source.nominal, positions);
  if (isExact() && source.isExact())
    return;
  addBounds();
  copyElements(lower, first, source.isExact() ? source.nominal : source.lower, positions);
  copyElements(upper, first, source.isExact() ? source.nominal : source.upper, positions);
}

void Bounded::forget(int64_t position) {
  if (isFloat(type()))
    set(position, Real::unknown(real(position).value));
  else
    set(position, Integer{integer(position).value, false});
}

void Bounded::addBounds() {
  if (!isExact())
    return;
  lower = copyOf(nominal);
  upper = copyOf(nominal);
}

Tensor copyOf(const Tensor &tensor) {
  Tensor copy = Tensor::allocate(tensor.type, tensor.sizes);
  if (int64_t count = tensor.elementCount())
    std::memcpy(copy.data, tensor.rowMajor().data, count * byteWidth(tensor.type));
  return copy;
}

std::vector<int64_t> indexAt(int64_t position, const Sizes &sizes) {
  std::vector<int64_t> index(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 0;) {
    index[axis] = position % sizes[axis];
    position /= sizes[axis];
  }
  return index;
}

} // namespace fusec::reference
