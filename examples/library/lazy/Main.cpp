// A dense layer and a softmax that is written by hand, on two batches of different sizes.
#include "Lazy.h"

#include <cstdio>

using lazy::Tensor;

int main() {
  Tensor weights({2, 3}, {1, 0, -1, 0.5, 2, 0});
  Tensor bias({3}, {0, -1, 1});
  for (const Tensor &x : {Tensor({2, 2}, {1, 2, 0, 0}), Tensor({3, 2}, {1, 2, -1, 0, 3, 1})}) {
    Tensor scores = tanh(matmul(x, weights) + bias) * 2;
    Tensor powers = exp(scores - rowMax(scores));
    Tensor y = powers / rowSum(powers);
    for (size_t i = 0; i < y.values().size(); ++i)
      std::printf("%.4f%c", y.values()[i], (i + 1) % y.shape().back() ? ' ' : '\n');
  }
  std::printf("programs compiled: %zu\n", lazy::programCount());
}
