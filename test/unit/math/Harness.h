// Runs one op through fuse-expand-math, the upstream conversions and LLVM, for each level of
// x86-64.
#pragma once

#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/ArrayRef.h"

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace fusec::mathtest {

/// An element type. Its values travel as the low bits of a uint64_t.
struct Element {
  std::string name;
  unsigned width;
  /// Null for integers.
  const llvm::fltSemantics *semantics = nullptr;

  static Element integer(unsigned width) { return {"i" + std::to_string(width), width}; }
  static Element f16() { return {"f16", 16, &llvm::APFloat::IEEEhalf()}; }
  static Element bf16() { return {"bf16", 16, &llvm::APFloat::BFloat()}; }
  static Element f32() { return {"f32", 32, &llvm::APFloat::IEEEsingle()}; }
  static Element f64() { return {"f64", 64, &llvm::APFloat::IEEEdouble()}; }
  static std::vector<Element> floats() { return {f16(), bf16(), f32(), f64()}; }
  static std::vector<Element> integers() {
    return {integer(1), integer(8), integer(16), integer(32), integer(64)};
  }

  llvm::APInt toInteger(uint64_t bits) const { return llvm::APInt(64, bits).trunc(width); }
  llvm::APFloat toFloat(uint64_t bits) const { return {*semantics, toInteger(bits)}; }
  double toDouble(uint64_t bits) const;
  uint64_t fromDouble(double value) const;
  /// Equal bits, or both NaN.
  bool same(uint64_t a, uint64_t b) const;

  /// Zeros, infinities, NaN, the ends of each range, small numbers, and the neighbours of them all.
  std::vector<uint64_t> specialValues() const;
  /// Any bits, often with long runs of zeros or ones, which make for ties and carries.
  uint64_t randomValue(std::mt19937_64 &random) const;
};

inline uint64_t bitsOf(const llvm::APFloat &value) { return value.bitcastToAPInt().getZExtValue(); }

using Column = std::vector<uint64_t>;
using Row = llvm::ArrayRef<uint64_t>;

/// MLIR that computes `%r` from `%a`, `%b` and `%c`. `$a`, `$b`, `$c` and `$r` stand for their
/// types, and `$(2.0)` for the attribute of a constant.
struct Snippet {
  std::string text;
  std::vector<Element> operands;
  Element result;

  /// `op` on `arity` operands, all of the result's type.
  static Snippet uniform(const std::string &op, unsigned arity, const Element &element);
  static Snippet cast(const std::string &op, const Element &from, const Element &to);

  /// A column for each operand: every combination of special values, then `count` random rows.
  std::vector<Column> inputs(size_t count) const;
  std::string describe(const std::vector<Column> &inputs, size_t row) const;
};

/// A snippet as scalar and as vector code. Fails the test if that needs any outside symbol.
class Compiled {
public:
  explicit Compiled(Snippet snippet, unsigned lanes = 8);
  ~Compiled();

  struct Output {
    std::string cpu;
    bool fusedMultiplyAdd;
    Column values;
  };

  /// The results at each level that this machine can run. Fails the test if scalar and vector code
  /// disagree.
  std::vector<Output> run(const std::vector<Column> &inputs) const;

private:
  Snippet snippet;
  unsigned lanes;
  std::unique_ptr<llvm::orc::LLJIT> jit;
};

/// Expects exactly the bits that `expected` gives for each row of operands, or NaN for NaN. Rows
/// for which it gives nothing may have any result.
void expectExact(const Snippet &snippet, const std::vector<Column> &inputs,
                 llvm::function_ref<std::optional<uint64_t>(Row)> expected);

/// `usual`, or the number in FUSEC_MATH_SAMPLES.
size_t sampleCount(size_t usual);

} // namespace fusec::mathtest
