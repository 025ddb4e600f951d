#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

namespace fusec::fuzz {

/// Random choices. It avoids the standard distributions, which differ between libraries.
class Dice {
public:
  explicit Dice(uint64_t seed) : engine(seed) {}

  uint64_t bits() { return engine(); }
  int64_t below(uint64_t limit) { return static_cast<int64_t>(bits() % limit); }
  /// Both ends included.
  int64_t between(int64_t least, int64_t most) { return least + below(most - least + 1); }
  bool oneIn(unsigned count) { return below(count) == 0; }
  /// In [-1, 1).
  double real() { return static_cast<double>(static_cast<int64_t>(bits())) * 0x1p-63; }

  template <typename Range>
  auto among(const Range &range) {
    return *(std::begin(range) + below(std::size(range)));
  }
  template <typename T>
  T among(std::initializer_list<T> list) {
    return among<std::initializer_list<T>>(list);
  }

  template <typename Range>
  void shuffle(Range &range) {
    for (size_t count = std::size(range); count > 1; --count)
      std::swap(range[count - 1], range[below(count)]);
  }
  std::vector<int64_t> permutation(size_t count) {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    shuffle(order);
    return order;
  }

private:
  std::mt19937_64 engine;
};

} // namespace fusec::fuzz
