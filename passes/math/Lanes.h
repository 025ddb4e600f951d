// Writes formulas as C++ expressions. `select(x < 0, -x, x * 2)` emits the `arith` ops that compute
// it, the same ones whether `x` is a scalar or a vector, so both forms give the same bits.
#pragma once

#include "passes/common/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <variant>

namespace fusec::numerics {

/// Where the ops of one region go, and what its target can do.
class Emitter : public mlir::ImplicitLocOpBuilder {
public:
  Emitter(mlir::Region &region, MathFeatures features)
      : ImplicitLocOpBuilder(region.getLoc(), region.getContext()), features(features),
        region(region) {}

  /// The value of `type` with `bits` in each lane. It is made once, at the region's start.
  mlir::Value constant(mlir::Type type, uint64_t bits);

  const MathFeatures features;

private:
  mlir::Region &region;
  llvm::DenseMap<std::pair<mlir::Type, uint64_t>, mlir::Value> constants;
};

/// Numbers that differ between the two formats that formulas compute in.
struct Table {
  std::initializer_list<double> f32, f64;
};

struct Operand;

/// A scalar or a vector, of integers or floats.
class Lanes {
public:
  Lanes(Emitter &emitter, mlir::Value value) : owner(&emitter), held(value) {}

  Emitter &emitter() const { return *owner; }
  const MathFeatures &features() const { return owner->features; }
  mlir::Value value() const { return held; }
  mlir::Type element() const { return mlir::getElementTypeOrSelf(held.getType()); }
  bool isVector() const { return mlir::isa<mlir::VectorType>(held.getType()); }
  bool isFloat() const { return mlir::isa<mlir::FloatType>(element()); }
  int width() const;

  /// For f32 and f64: the stored bits of the significand, and the exponent's bias.
  int fractionBits() const { return pick(23, 52); }
  int bias() const { return pick(127, 1023); }
  template <typename T>
  T pick(T f32, T f64) const {
    return width() == 32 ? f32 : f64;
  }
  llvm::ArrayRef<double> pick(const Table &table) const {
    return width() == 32 ? table.f32 : table.f64;
  }

  /// The value of every lane, if that is one constant.
  std::optional<llvm::APInt> constantInteger() const;
  std::optional<double> constantFloat() const;

  /// `operand` with this type.
  Lanes like(const Operand &operand) const;
  /// This type with another element.
  mlir::Type typeWith(mlir::Type element) const;

  /// Emits an op with this as its first operand.
  template <typename Op, typename... Rest>
  Lanes apply(Rest... rest) const {
    return {*owner, Op::create(*owner, held, rest.value()...)};
  }
  /// Emits a cast op, unless the element type is `to` already.
  template <typename Op>
  Lanes cast(mlir::Type to) const {
    if (to == element())
      return *this;
    return {*owner, Op::create(*owner, typeWith(to), held)};
  }

  /// The same bits as integers, or as f32 or f64.
  Lanes bits() const;
  Lanes asFloat() const;

private:
  Emitter *owner;
  mlir::Value held;
};

/// Lanes, or a literal that takes the type of the lanes it is combined with.
struct Operand {
  Operand(Lanes lanes) : content(lanes) {}
  Operand(double literal) : content(literal) {}
  template <std::integral T>
  Operand(T literal) : content(static_cast<int64_t>(literal)) {}

  std::variant<Lanes, double, int64_t> content;
};

// Integers wrap and compare as signed, and `>>` shifts in zeros. Floats compare as they do in C.
Lanes operator+(const Operand &a, const Operand &b);
Lanes operator-(const Operand &a, const Operand &b);
Lanes operator*(const Operand &a, const Operand &b);
Lanes operator/(const Operand &a, const Operand &b);
Lanes operator&(const Operand &a, const Operand &b);
Lanes operator|(const Operand &a, const Operand &b);
Lanes operator^(const Operand &a, const Operand &b);
Lanes operator<<(const Operand &a, const Operand &b);
Lanes operator>>(const Operand &a, const Operand &b);
Lanes operator<(Lanes a, const Operand &b);
Lanes operator<=(Lanes a, const Operand &b);
Lanes operator>(Lanes a, const Operand &b);
Lanes operator>=(Lanes a, const Operand &b);
Lanes operator==(Lanes a, const Operand &b);
Lanes operator!=(Lanes a, const Operand &b);
Lanes operator-(Lanes a);
Lanes operator~(Lanes a);

Lanes select(Lanes condition, const Operand &ifTrue, const Operand &ifFalse);
Lanes unsignedLess(Lanes a, const Operand &b);
Lanes shiftRightSigned(Lanes a, const Operand &b);
/// Integers or conditions at another width, extended with zeros or with the sign.
Lanes resize(Lanes a, int width);
Lanes resizeSigned(Lanes a, int width);

/// One instruction each on x86. NaN in `x` passes.
Lanes atMost(Lanes x, const Operand &limit);
Lanes atLeast(Lanes x, const Operand &limit);
Lanes clampMagnitude(Lanes x, double limit);

Lanes abs(Lanes x);
Lanes sqrt(Lanes x);
Lanes copySign(Lanes magnitude, Lanes sign);
/// Negates `x` where the top bit of the integer `sign` is set.
Lanes flipSign(Lanes x, Lanes sign);
Lanes isNaN(Lanes x);
Lanes eitherIsNaN(Lanes a, Lanes b);
Lanes isInfinite(Lanes x);
Lanes isFinite(Lanes x);

/// a * b + c, rounded once or twice as the target likes.
Lanes mulAdd(Lanes a, const Operand &b, const Operand &c);
Lanes polynomial(Lanes x, const Table &coefficients);
/// x + x^3 P(x^2).
Lanes oddSeries(Lanes x, const Table &coefficients);

} // namespace fusec::numerics
