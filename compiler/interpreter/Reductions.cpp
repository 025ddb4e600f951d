// fuse.reduce and fuse.contract. Compiled code may combine floats in any order, so these compute in
// higher precision and bound the error of every order that the numeric contract allows.

#include "compiler/interpreter/Ops.h"

#include "dialects/fuse/SkipZeros.h"
#include "passes/precision/Bf16.h"

#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace fusec::reference {
namespace {

/// A sum may add this many terms in a row before it merges such chunks in a tree.
constexpr int64_t kChunk = 128;

/// The relative error of `roundings` operations in a row.
long double growth(int64_t roundings, long double epsilon) {
  return std::expm1(static_cast<long double>(roundings) * epsilon / 2);
}

/// Independent errors grow like a square root.
long double usualGrowth(int64_t roundings, long double epsilon) {
  return std::sqrt(static_cast<long double>(roundings)) * epsilon / 2;
}

/// Settles a sum, whose zero may have either sign.
Real settleSum(Freedom freedom, DType type, int64_t position, Freedom::Outcome outcome) {
  if (outcome.lower == 0)
    outcome.lower = -0.0L;
  if (outcome.upper == 0)
    outcome.upper = 0.0L;
  return freedom.settle(type, position, outcome);
}

double finiteMagnitude(const Real &x) {
  auto finite = [](double y) { return std::isfinite(y) ? std::abs(y) : 0; };
  return std::max(finite(x.lower), finite(x.upper));
}

/// Reduces or scans each run of `length` elements of a tensor.
class RowReducer {
public:
  RowReducer(const Bounded &rows, int64_t length, Freedom freedom, int64_t chunk = kChunk)
      : rows(rows), length(length), freedom(freedom) {
    if (!isFloat(rows.type()))
      return;
    format = workingFormatOf(rows.type());
    // Lanes, chunks and threads' parts are each merged in a tree.
    int64_t depth = std::min<int64_t>(length, chunk + (4 * std::bit_width<uint64_t>(length)));
    sumGrowth = growth(depth, format.epsilon) + growth(length, LDBL_EPSILON);
    usualSumGrowth = usualGrowth(depth, format.epsilon);
  }

  /// Sets one element of `result` for each row, or with `running` one for each term.
  void run(Combiner combiner, bool running, Bounded &result) const {
    for (int64_t row = 0, count = result.count() / (running ? std::max<int64_t>(length, 1) : 1);
         row < count; ++row) {
      Row target{row, running, result};
      if (!isFloat(rows.type()))
        reduceIntegers(combiner, target);
      else if (combiner == Combiner::Sum)
        sum(target);
      else if (combiner == Combiner::Product)
        product(target);
      else if (combiner == Combiner::Max)
        extreme(target, -kInfinity, maximum);
      else
        extreme(target, kInfinity, minimum);
    }
  }

private:
  struct Row {
    int64_t number;
    bool running;
    Bounded &result;
  };

  /// `take` gets the position of each term, and `soFar` that of the element which it gives.
  void sweep(const Row &row, auto take, auto soFar) const {
    for (int64_t i = row.number * length, end = i + length; i < end; ++i) {
      take(i);
      if (row.running)
        row.result.set(i, soFar(i));
    }
    if (!row.running)
      row.result.set(row.number, soFar(row.number));
  }

  void reduceIntegers(Combiner combiner, const Row &row) const {
    unsigned width = bitWidth(rows.type());
    int64_t least = signExtend(uint64_t{1} << (width - 1), width);
    auto fold = [&](int64_t identity, auto combine) {
      Integer result{identity};
      auto take = [&](int64_t i) {
        Integer x = rows.integer(i);
        result = {static_cast<int64_t>(combine(result.value, x.value)), result.known && x.known};
      };
      sweep(row, take, [&](int64_t) { return result; });
    };
    // Sign extension keeps the unsigned order.
    switch (combiner) {
    case Combiner::Sum:
      return fold(0, [](uint64_t a, uint64_t b) { return a + b; });
    case Combiner::Product:
      return fold(1, [](uint64_t a, uint64_t b) { return a * b; });
    case Combiner::Max:
      return fold(least, [](int64_t a, int64_t b) { return std::max(a, b); });
    case Combiner::Min:
      return fold(~least, [](int64_t a, int64_t b) { return std::min(a, b); });
    case Combiner::UnsignedMax:
      return fold(0, [](uint64_t a, uint64_t b) { return std::max(a, b); });
    case Combiner::UnsignedMin:
      return fold(-1, [](uint64_t a, uint64_t b) { return std::min(a, b); });
    }
  }

  void extreme(const Row &row, double identity, double (*pick)(double, double)) const {
    Real result = Real::exactly(identity);
    bool known = true;
    auto take = [&](int64_t i) {
      Real x = rows.real(i);
      result = {pick(result.value, x.value), pick(result.lower, x.lower),
                pick(result.upper, x.upper)};
      known &= x.isKnown();
    };
    sweep(row, take, [&](int64_t) {
      return known || std::isnan(result.lower) ? result : Real::unknown(result.value);
    });
  }

  void sum(const Row &row) const {
    long double value = 0;
    long double lower = 0;
    long double upper = 0;
    long double magnitude = 0;
    auto take = [&](int64_t i) {
      Real x = rows.real(i);
      value += x.value;
      lower += x.lower;
      upper += x.upper;
      magnitude += finiteMagnitude(x);
    };
    sweep(row, take, [&](int64_t position) {
      if (length == 0)
        return Real::exactly(0);
      if (std::isnan(lower) && std::isnan(upper))
        return Real::exactly(NAN);
      long double error = sumGrowth * magnitude;
      bool mayBeNan =
          std::isnan(lower) || std::isnan(upper) || (lower == -kInfinity && upper == kInfinity);
      // Whether a partial sum overflows depends on the order.
      if (mayBeNan || magnitude + error > format.largest)
        return Real::unknown(roundTo(rows.type(), value));
      return settleSum(freedom, rows.type(), position,
                       {value, lower - error, upper + error, usualSumGrowth * magnitude});
    });
  }

  void product(const Row &row) const {
    long double value = 1;
    long double magnitude = 1;
    // No partial product is larger.
    long double peak = 1;
    bool hasNan = false;
    auto take = [&](int64_t i) {
      Real x = rows.real(i);
      hasNan |= std::isnan(x.lower);
      long double largest = std::abs(static_cast<long double>(x.value)) + x.radius();
      value *= x.value;
      magnitude *= largest;
      peak *= largest <= 1 ? 1 : largest;
    };
    long double relative = growth(length, format.epsilon + LDBL_EPSILON);
    sweep(row, take, [&](int64_t position) {
      if (length == 0 || hasNan)
        return Real::exactly(hasNan ? NAN : 1);
      if (!(peak * (1 + relative) <= format.largest))
        return Real::unknown(roundTo(rows.type(), value));
      long double underflow = static_cast<long double>(length) * format.ulp(0) * peak;
      long double error = (magnitude * (1 + relative)) - std::abs(value) + underflow;
      long double usual = (usualGrowth(length, format.epsilon) * magnitude) + underflow;
      return freedom.settle(rows.type(), position, {value, value - error, value + error, usual});
    });
  }

  const Bounded &rows;
  int64_t length;
  Freedom freedom;
  FloatFormat format{};
  long double sumGrowth = 0;
  long double usualSumGrowth = 0;
};

/// A batch of matrix products: [batches, rows, depth] by [batches, depth, columns].
struct MatrixProducts {
  int64_t batches = 1;
  int64_t rows = 1;
  int64_t columns = 1;
  int64_t depth = 1;

  template <typename T>
  std::vector<T> multiply(const std::vector<T> &lhs, const std::vector<T> &rhs) const {
    std::vector<T> result(batches * rows * columns);
    for (int64_t batch = 0; batch < batches; ++batch) {
      int64_t k = 0;
      for (; k + kBand <= depth; k += kBand)
        addBand<kBand>(result.data(), lhs.data(), rhs.data(), batch, k);
      for (; k < depth; ++k)
        addBand<1>(result.data(), lhs.data(), rhs.data(), batch, k);
    }
    return result;
  }

  /// Adds the terms from `k` to `k + Count` of every sum.
  template <int64_t Count, typename T>
  void addBand(T *__restrict sums, const T *lhs, const T *rhs, int64_t batch, int64_t k) const {
    const T *band = rhs + (((batch * depth) + k) * columns);
    for (int64_t row = batch * rows; row < (batch + 1) * rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        T sum = sums[(row * columns) + column];
        for (int64_t i = 0; i < Count; ++i)
          sum += lhs[(row * depth) + k + i] * band[(i * columns) + column];
        sums[(row * columns) + column] = sum;
      }
    }
  }

  /// Several terms at a time spare most loads and stores of the sums.
  static constexpr int64_t kBand = 8;
};

template <typename Function>
auto collect(const Bounded &tensor, Function function) {
  std::vector<decltype(function(tensor, 0))> result(tensor.count());
  for (size_t position = 0; position < result.size(); ++position)
    result[position] = function(tensor, position);
  return result;
}

Bounded zeroExtended(const Bounded &tensor, DType type) {
  Bounded result(type, tensor.sizes());
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    Integer x = tensor.integer(i);
    result.set(
        i, Integer{static_cast<int64_t>(zeroExtend(x.value, bitWidth(tensor.type()))), x.known});
  }
  return result;
}

void contractIntegers(const MatrixProducts &shape, const Bounded &lhs, const Bounded &rhs,
                      Bounded &result) {
  auto multiply = [&](auto function) {
    return shape.multiply(collect(lhs, function), collect(rhs, function));
  };
  auto values =
      multiply([](const Bounded &x, int64_t i) -> uint64_t { return x.integer(i).value; });
  std::vector<uint64_t> knownTerms(values.size(), shape.depth);
  if (!lhs.isExact() || !rhs.isExact())
    knownTerms =
        multiply([](const Bounded &x, int64_t i) -> uint64_t { return x.integer(i).known; });
  for (int64_t i = 0, count = result.count(); i < count; ++i)
    result.set(
        i, Integer{static_cast<int64_t>(values[i]), std::cmp_equal(knownTerms[i], shape.depth)});
}

/// A sum again, without the terms whose first factor is zero. Nothing if that is in doubt for a
/// term that is not finite.
std::optional<double> sumWithoutZeros(const MatrixProducts &shape, const Bounded &lhs,
                                      const Bounded &rhs, int64_t position) {
  int64_t row = position / shape.columns;
  int64_t column = (row / shape.rows * shape.depth * shape.columns) + (position % shape.columns);
  double sum = 0;
  for (int64_t k = 0; k < shape.depth; ++k) {
    Real a = lhs.real((row * shape.depth) + k);
    Real b = rhs.real(column + (k * shape.columns));
    if (a.lower == 0 && a.upper == 0)
      continue;
    if (!std::isfinite(b.value) && a.lower <= 0 && a.upper >= 0)
      return std::nullopt;
    sum += a.value * b.value;
  }
  return sum;
}

void contractFloats(const MatrixProducts &shape, const Bounded &lhs, const Bounded &rhs,
                    bool skipsZeros, bool mayFlush, int64_t roundings, Freedom freedom,
                    Bounded &result) {
  auto valueOf = [](const Bounded &x, int64_t i) { return x.real(i).value; };
  auto radiusOf = [](const Bounded &x, int64_t i) { return x.real(i).radius(); };
  // An infinity or a NaN shows in the value. Here it need only not hide its partner's radius.
  auto magnitudeOf = [](const Bounded &x, int64_t i) {
    Real element = x.real(i);
    return std::isfinite(element.value) ? finiteMagnitude(element) : 1;
  };
  std::vector<double> values = shape.multiply(collect(lhs, valueOf), collect(rhs, valueOf));
  std::vector<double> left = collect(lhs, magnitudeOf);
  std::vector<double> right = collect(rhs, magnitudeOf);
  std::vector<double> magnitudes = shape.multiply(left, right);
  std::vector<double> fromLeft(values.size());
  std::vector<double> fromRight(values.size());
  if (!lhs.isExact())
    fromLeft = shape.multiply(collect(lhs, radiusOf), right);
  if (!rhs.isExact())
    fromRight = shape.multiply(left, collect(rhs, radiusOf));

  // A matmul may add all its terms in a row, as the sums above did.
  const FloatFormat &format = workingFormatOf(result.type());
  long double relative = growth(shape.depth + roundings, format.epsilon + DBL_EPSILON);
  long double usual = usualGrowth(shape.depth + roundings, format.epsilon);
  long double underflow =
      static_cast<long double>(shape.depth) * (mayFlush ? 2 * FLT_MIN : format.ulp(0));
  for (int64_t i = 0, count = result.count(); i < count; ++i) {
    std::optional<double> sum =
        skipsZeros && !std::isfinite(values[i]) ? sumWithoutZeros(shape, lhs, rhs, i) : values[i];
    double value = sum.value_or(values[i]);
    double inherited = fromLeft[i] + fromRight[i];
    long double error = (relative * (magnitudes[i] + inherited)) + inherited + underflow;
    if (!sum || !(magnitudes[i] + error <= format.largest) ||
        (!std::isfinite(value) && inherited > 0))
      result.set(i, Real::unknown(roundTo(result.type(), value)));
    else if (shape.depth == 0 || !std::isfinite(value))
      result.set(i, Real::exactly(value));
    else
      result.set(
          i, settleSum(freedom, result.type(), i,
                       {value, value - error, value + error, (usual * magnitudes[i]) + underflow}));
  }
}

/// Widens the bounds of each element that may be subnormal, so that they hold zero.
Bounded withSubnormalsInDoubt(const Bounded &tensor) {
  std::optional<Bounded> changed;
  for (int64_t i = 0, count = tensor.count(); i < count; ++i) {
    Real x = tensor.real(i);
    if (!(x.lower > 0 && x.lower < FLT_MIN) && !(x.upper < 0 && x.upper > -FLT_MIN))
      continue;
    if (!changed)
      changed = tensor.clone();
    changed->set(i, Real{x.value, std::min(x.lower, 0.0), std::max(x.upper, 0.0)});
  }
  return changed.value_or(tensor);
}

/// How often an operand was scaled since it was an integer, if it was one.
std::optional<int64_t> scalingsOfIntegers(mlir::Value operand) {
  constexpr int64_t kMostScalings = 8;
  for (int64_t count = 0; count <= kMostScalings;) {
    mlir::Operation *op = operand.getDefiningOp();
    if (llvm::isa_and_present<mlir::arith::SIToFPOp, mlir::arith::UIToFPOp>(op))
      return count;
    bool scales = llvm::isa_and_present<mlir::arith::MulFOp, mlir::arith::DivFOp>(op);
    if (!scales && !llvm::isa_and_present<ViewOp, ConcatOp, mlir::arith::SubFOp>(op))
      break;
    auto next = llvm::find_if_not(op->getOperands(), splatValue);
    if (next == op->operand_end())
      break;
    operand = *next;
    count += scales ? 1 : 0;
  }
  return std::nullopt;
}

/// The scales of quantised operands may move across the sum. Each then loses one rounding and
/// gains another, and a quantisation of the result may add two.
int64_t roundingsBesideSum(ContractOp op) {
  std::optional<int64_t> left = scalingsOfIntegers(op.getLhs());
  std::optional<int64_t> right = scalingsOfIntegers(op.getRhs());
  return left && right ? 3 + (2 * (*left + *right)) : 1;
}

/// Reorders the axes that are named `from` into the order `to`.
Bounded arrange(const Bounded &tensor, llvm::StringRef from, llvm::StringRef to) {
  std::vector<int64_t> order;
  for (char letter : to)
    order.push_back(static_cast<int64_t>(from.find(letter)));
  return transpose(tensor, order);
}

} // namespace

Bounded reduce(Combiner combiner, const Bounded &input, llvm::ArrayRef<int64_t> axes,
               Freedom freedom) {
  std::vector<int64_t> order;
  Sizes sizes;
  int64_t length = 1;
  for (int64_t axis = 0; axis < std::ssize(input.sizes()); ++axis) {
    if (llvm::is_contained(axes, axis)) {
      length *= input.sizes()[axis];
    } else {
      order.push_back(axis);
      sizes.push_back(input.sizes()[axis]);
    }
  }
  llvm::append_range(order, axes);
  Bounded rows = transpose(input, order);
  Bounded result(input.type(), sizes);
  RowReducer(rows, length, freedom).run(combiner, false, result);
  return result;
}

Bounded scan(Combiner combiner, const Bounded &input, int64_t axis, Freedom freedom) {
  auto order = llvm::to_vector(llvm::seq<int64_t>(std::ssize(input.sizes())));
  std::swap(order[axis], order.back());
  Bounded rows = transpose(input, order);
  Bounded result(input.type(), rows.sizes());
  int64_t length = rows.sizes().back();
  // Narrower floats are carried in f64, whose errors do not show.
  RowReducer(rows, length, freedom, input.type() == DType::F64 ? length : 1)
      .run(combiner, true, result);
  return transpose(result, order);
}

Bounded sumInAnyOrder(const Bounded &row, Freedom freedom) {
  Bounded result(row.type(), {});
  RowReducer(row, row.count(), freedom, row.count()).run(Combiner::Sum, false, result);
  return result;
}

Bounded contract(ContractOp op, const Bounded &lhs, const Bounded &rhs, DType resultType,
                 Freedom freedom) {
  Equation equation = op.getLetters();
  auto sizeOf = [&](char letter) {
    size_t axis = equation.lhs.find(letter);
    return axis != llvm::StringRef::npos ? lhs.sizes()[axis]
                                         : rhs.sizes()[equation.rhs.find(letter)];
  };
  // The letters of `from` that are, or are not, in the two other tensors.
  auto group = [&](llvm::StringRef from, llvm::StringRef in, llvm::StringRef third, bool inThird,
                   int64_t &extent) {
    std::string letters;
    for (char letter : from) {
      if (in.contains(letter) && third.contains(letter) == inThird) {
        letters += letter;
        extent *= sizeOf(letter);
      }
    }
    return letters;
  };
  MatrixProducts shape;
  std::string batches = group(equation.result, equation.lhs, equation.rhs, true, shape.batches);
  std::string rows = group(equation.result, equation.lhs, equation.rhs, false, shape.rows);
  std::string columns = group(equation.result, equation.rhs, equation.lhs, false, shape.columns);
  std::string summed = group(equation.lhs, equation.rhs, equation.result, false, shape.depth);

  Bounded left = arrange(lhs, equation.lhs, batches + rows + summed);
  Bounded right = arrange(rhs, equation.rhs, batches + summed + columns);
  std::string letters = batches + rows + columns;
  Sizes sizes;
  for (char letter : letters)
    sizes.push_back(sizeOf(letter));
  Bounded result(resultType, sizes);
  // The bf16 instructions take subnormal operands, products and sums for zero.
  if (hasBf16Operands(op))
    contractFloats(shape, withSubnormalsInDoubt(left), withSubnormalsInDoubt(right), skipsZeros(op),
                   true, 1, freedom, result);
  else if (isFloat(lhs.type()))
    contractFloats(shape, left, right, skipsZeros(op), false, roundingsBesideSum(op), freedom,
                   result);
  else
    contractIntegers(shape, op.getLhsUnsigned() ? zeroExtended(left, resultType) : left,
                     op.getRhsUnsigned() ? zeroExtended(right, resultType) : right, result);
  return arrange(result, letters, equation.result);
}

} // namespace fusec::reference
