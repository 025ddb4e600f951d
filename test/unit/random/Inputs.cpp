#include "compiler/interpreter/Numbers.h"
#include "compiler/interpreter/Ops.h"
#include "runtime/support/Error.h"
#include "test/unit/random/RandomGraph.h"

#include "llvm/Support/MathExtras.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>

namespace fusec::fuzz {
namespace {

using namespace reference;

uint64_t randomFloat(Dice &dice, DType type, bool wild) {
  double x = 2 * dice.real();
  // Multiples of a half bring ties, zeros and equal operands.
  if (dice.oneIn(8))
    x = std::round(4 * x) / 2;
  if (wild && dice.oneIn(16))
    return dice.bits();
  if (wild && dice.oneIn(8)) {
    const FloatFormat &format = formatOf(type);
    x = dice.among<double>({0, 1, NAN, kInfinity, format.largest, format.smallestNormal,
                            format.ulp(0), 0x1p7, 0x1p15, 0x1p31, 0x1p32, 0x1p63, 0x1p64,
                            1 / format.epsilon, 100 * dice.real()});
    x = dice.oneIn(2) ? x : -x;
  }
  return toBits(type, roundTo(type, x));
}

uint64_t randomInteger(Dice &dice, DType type, bool wild) {
  uint64_t least = uint64_t{1} << (bitWidth(type) - 1);
  if (wild && dice.oneIn(4))
    return dice.among<uint64_t>({0, ~uint64_t{0}, least, least - 1, least + 1, bitWidth(type)});
  if (wild && dice.oneIn(3))
    return static_cast<int64_t>(dice.bits()) >> dice.below(64);
  return dice.between(-9, 10);
}

/// `bytes` of memory between two pages that cannot be touched, flush against one of them.
std::shared_ptr<void> allocateGuarded(size_t bytes, bool atEnd) {
  auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  size_t usable = llvm::alignTo(bytes, page);
  size_t total = usable + (2 * page);
  void *mapping = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  char *start = static_cast<char *>(mapping) + page;
  // QEMU, unlike Linux, refuses to protect no bytes.
  if (mapping == MAP_FAILED ||
      (usable != 0 && mprotect(start, usable, PROT_READ | PROT_WRITE) != 0))
    fail("cannot map {} bytes", total);
  return {atEnd ? start + usable - bytes : start, [=](void *) { munmap(mapping, total); }};
}

std::vector<int64_t> randomStrides(Dice &dice, const Sizes &sizes) {
  std::vector<int64_t> strides(sizes.size());
  int64_t next = dice.oneIn(4) ? 2 : 1;
  for (int64_t axis : dice.permutation(sizes.size())) {
    if (dice.oneIn(6))
      continue;
    strides[axis] = dice.oneIn(6) ? -next : next;
    next *= sizes[axis] + (dice.oneIn(3) ? 1 : 0);
  }
  return strides;
}

Tensor randomInput(Dice &dice, const InputSpec &spec, const Symbols &symbols, bool strided) {
  Tensor tensor{spec.type};
  for (const Expr &size : spec.sizes)
    tensor.sizes.push_back(evaluate(size, symbols));
  tensor.strides = strided ? randomStrides(dice, tensor.sizes) : rowMajorStrides(tensor.sizes);

  // The offsets that the tensor reaches are [first, end).
  int64_t first = 0;
  int64_t end = 0;
  if (tensor.elementCount() != 0) {
    end = 1;
    for (auto [size, stride] : llvm::zip_equal(tensor.sizes, tensor.strides))
      (stride < 0 ? first : end) += (size - 1) * stride;
  }
  size_t width = byteWidth(spec.type);
  tensor.owner = allocateGuarded((end - first) * width, !dice.oneIn(4));
  tensor.data = static_cast<char *>(tensor.owner.get()) + (-first * width);

  int64_t limit = evaluate(spec.domain.limit, symbols);
  for (int64_t offset = first; offset < end; ++offset) {
    uint64_t bits = randomElement(dice, spec.type, spec.domain.kind, limit);
    storeInteger(tensor, offset, bits);
    if (spec.type == DType::Bool && bits % 2 && spec.domain.kind == Domain::Kind::Wild)
      static_cast<uint8_t *>(tensor.data)[offset] = dice.among<uint8_t>({1, 2, 128, 255});
  }
  return tensor;
}

} // namespace

uint64_t randomElement(Dice &dice, DType type, Domain::Kind kind, int64_t limit) {
  if (isFloat(type))
    return randomFloat(dice, type, kind == Domain::Kind::Wild);
  switch (kind) {
  case Domain::Kind::Index:
    return dice.below(limit);
  case Domain::Kind::WrappedIndex:
    return dice.between(-limit, limit - 1);
  case Domain::Kind::NonZero: {
    uint64_t x = randomInteger(dice, type, true);
    return zeroExtend(x, bitWidth(type)) ? x : ~uint64_t{0};
  }
  default:
    return randomInteger(dice, type, kind == Domain::Kind::Wild);
  }
}

std::vector<Tensor> randomInputs(const RandomGraph &graph, const Symbols &symbols, uint64_t seed) {
  Dice dice(seed);
  bool strided = dice.oneIn(8);
  std::vector<Tensor> inputs;
  inputs.reserve(graph.inputs.size());
  for (const InputSpec &spec : graph.inputs)
    inputs.push_back(randomInput(dice, spec, symbols, strided && !spec.isUpdated && dice.oneIn(2)));
  return inputs;
}

} // namespace fusec::fuzz
