#include "compiler/verify/diagnosis/SimilarData.h"

#include "compiler/interpreter/Numbers.h"

#include <algorithm>
#include <cmath>

namespace fusec {
namespace {

using namespace reference;

void fillFloats(const Tensor &made, const Tensor &model, std::mt19937_64 &engine) {
  int64_t count = made.elementCount();
  std::uniform_real_distribution<double> fraction(1, 2);
  for (int64_t position = 0; position < count; ++position) {
    double x = loadFloat(model, static_cast<int64_t>(engine() % count));
    if (std::isfinite(x) && x != 0)
      x = std::copysign(
          std::min(std::ldexp(fraction(engine), std::ilogb(x)), formatOf(made.type).largest), x);
    storeFloat(made, position, roundTo(made.type, x));
  }
}

void fillIntegers(const Tensor &made, const Tensor &model, std::mt19937_64 &engine) {
  int64_t count = made.elementCount();
  int64_t lowest = INT64_MAX;
  int64_t highest = INT64_MIN;
  bool hasZero = false;
  for (int64_t position = 0; position < count; ++position) {
    int64_t x = loadInteger(model, position);
    lowest = std::min(lowest, x);
    highest = std::max(highest, x);
    hasZero |= x == 0;
  }
  for (int64_t position = 0; position < count; ++position) {
    int64_t x = std::uniform_int_distribution(lowest, highest)(engine);
    storeInteger(made, position, x != 0 || hasZero ? x : 1);
  }
}

} // namespace

Tensor makeSimilarData(const Tensor &tensor, std::mt19937_64 &engine) {
  Tensor made = Tensor::allocate(tensor.type, tensor.sizes);
  (isFloat(tensor.type) ? fillFloats : fillIntegers)(made, tensor, engine);
  return made;
}

} // namespace fusec
