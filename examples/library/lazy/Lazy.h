// A small tensor library that computes nothing until a value is asked for. It then hands all that
// is pending to fusec as one graph. For one thread at a time.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lazy {

struct Node;

/// An array of floats. Copies share it. Failures throw std::runtime_error.
class Tensor {
public:
  /// Row-major.
  Tensor(std::vector<int64_t> shape, std::vector<float> values);
  Tensor(float scalar) : Tensor({}, {scalar}) {}

  /// An ONNX op with one output, and perhaps one attribute.
  static Tensor apply(const std::string &op, const std::vector<Tensor> &operands,
                      const std::string &attribute = "", const std::string &value = "");

  /// Both compute the tensor, if it is still pending.
  const std::vector<int64_t> &shape() const;
  const std::vector<float> &values() const;

private:
  explicit Tensor(std::shared_ptr<Node> node) : node(std::move(node)) {}

  std::shared_ptr<Node> node;
};

inline Tensor operator+(const Tensor &a, const Tensor &b) { return Tensor::apply("Add", {a, b}); }
inline Tensor operator-(const Tensor &a, const Tensor &b) { return Tensor::apply("Sub", {a, b}); }
inline Tensor operator*(const Tensor &a, const Tensor &b) { return Tensor::apply("Mul", {a, b}); }
inline Tensor operator/(const Tensor &a, const Tensor &b) { return Tensor::apply("Div", {a, b}); }
inline Tensor matmul(const Tensor &a, const Tensor &b) { return Tensor::apply("MatMul", {a, b}); }
inline Tensor exp(const Tensor &x) { return Tensor::apply("Exp", {x}); }
inline Tensor tanh(const Tensor &x) { return Tensor::apply("Tanh", {x}); }
/// These keep the last axis, with size 1.
inline Tensor rowMax(const Tensor &x) { return Tensor::apply("ReduceMax", {x}, "axes", "[-1]"); }
inline Tensor rowSum(const Tensor &x) { return Tensor::apply("ReduceSum", {x}, "axes", "[-1]"); }

/// How many different graphs have been compiled.
size_t programCount();

} // namespace lazy
