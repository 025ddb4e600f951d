#include "passes/quantization/Rounding.h"

#include "passes/quantization/Dequantized.h"

#include "mlir/IR/IRMapping.h"

#include <cmath>

using namespace mlir;

namespace fusec::quantization {
namespace {

/// Between this and its inverse, no level times the scale, and no remainder of a division by it,
/// leaves the normal numbers.
constexpr double kMostModerate = 0x1p60;

/// Moves `rounding.real` back over maxima and minima with constants, which narrow its limits.
void peelClamps(Rounding &rounding, function_ref<std::optional<double>(double)> levelOf) {
  for (;;) {
    Operation *op = rounding.real.getDefiningOp();
    if (!isa_and_present<arith::MaximumFOp, arith::MinimumFOp>(op))
      return;
    unsigned side = uniformValue(op->getOperand(1)) ? 1 : 0;
    std::optional<double> limit = uniformValue(op->getOperand(side));
    limit = limit && !std::isnan(*limit) ? levelOf(*limit) : std::nullopt;
    if (!limit)
      return;
    (isa<arith::MaximumFOp>(op) ? rounding.low : rounding.high) =
        std::clamp(*limit, rounding.low, rounding.high);
    rounding.ops.push_back(op);
    rounding.real = op->getOperand(1 - side);
  }
}

/// `steps * factor + offset`, where the last two repeat small tensors.
struct Line {
  Value steps;
  Value factor;
  Value offset;
};

/// Follows `value` back to a derived sum, through values that nothing else reads.
std::optional<Line> findLine(GraphBuilder &b, Value value, const ScaledSums &sums) {
  Operation *op = value.getDefiningOp();
  if (!op || !value.hasOneUse())
    return std::nullopt;
  if (sums.contains(value))
    return Line{op->getOperand(0), op->getOperand(1)};
  if (auto view = dyn_cast<ViewOp>(op)) {
    std::optional<Line> line = findLine(b, view.getSource(), sums);
    if (line)
      for (Value *part : {&line->steps, &line->factor, &line->offset})
        *part = *part ? b.view(*part, sizesOf(view), view.getMap().getResults()) : Value();
    return line;
  }
  if (!isa<arith::AddFOp, arith::MulFOp>(op))
    return std::nullopt;
  auto repeats = [](Value operand) {
    Spread spread = Spread::of(operand);
    return !llvm::all_of(llvm::seq<unsigned>(sizesOf(operand).size()), [&](unsigned axis) {
      return spread.variesAlong(axis) || sizesOf(operand)[axis] == 1;
    });
  };
  for (unsigned side : {0, 1}) {
    Value other = op->getOperand(1 - side);
    std::optional<Line> line =
        repeats(other) ? findLine(b, op->getOperand(side), sums) : std::nullopt;
    // A second offset could cancel the first, and so show that one's rounding.
    if (!line || line->offset)
      continue;
    if (isa<arith::AddFOp>(op))
      line->offset = other;
    else
      line->factor = b.make<arith::MulFOp>(line->factor, other);
    return line;
  }
  return std::nullopt;
}

class IntegerMover {
public:
  explicit IntegerMover(const Rounding &rounding) : rounding(rounding), b(rounding.ops.front()) {}

  Value run() {
    Value levels = levelsOf(rounding.real);
    double lowest = rounding.isUnsigned ? 0 : INT8_MIN;
    if (levels && rounding.low != lowest)
      levels = createCombine(b, onLevels(Combiner::Max), levels, constant(levels, rounding.low));
    if (levels && rounding.high != lowest + UINT8_MAX)
      levels = createCombine(b, onLevels(Combiner::Min), levels, constant(levels, rounding.high));
    return levels;
  }

private:
  Value constant(Value like, double level) {
    auto bits = static_cast<int8_t>(static_cast<int64_t>(level));
    return b.constant(b.getIntegerAttr(b.getI8Type(), bits), sizesOf(like));
  }

  Combiner onLevels(Combiner extreme) const {
    if (!rounding.isUnsigned)
      return extreme;
    return extreme == Combiner::Max ? Combiner::UnsignedMax : Combiner::UnsignedMin;
  }

  /// Rounding never falls as its operand rises, so it may pass a maximum or a minimum.
  Value levelsOf(Value real) {
    constexpr unsigned kMostVisits = 256;
    if (++visits > kMostVisits)
      return nullptr;
    if (std::optional<double> number = uniformValue(real))
      return std::isnan(*number) ? nullptr : constant(real, rounding.levelOf(*number));
    if (auto view = real.getDefiningOp<ViewOp>()) {
      Value source = levelsOf(view.getSource());
      return source ? b.view(source, sizesOf(view), view.getMap().getResults()) : nullptr;
    }
    if (auto gather = real.getDefiningOp<GatherOp>()) {
      Value source = levelsOf(gather.getSource());
      return source ? b.gather(source, gather.getIndices(), gather.getWrap()) : nullptr;
    }
    if (auto concat = real.getDefiningOp<ConcatOp>()) {
      auto parts =
          llvm::map_to_vector(concat.getInputs(), [&](Value part) { return levelsOf(part); });
      return llvm::is_contained(parts, Value())
                 ? nullptr
                 : b.concat(static_cast<int64_t>(concat.getAxis()), parts);
    }
    if (auto reduce = real.getDefiningOp<ReduceOp>()) {
      bool picks = llvm::is_contained({Combiner::Max, Combiner::Min}, reduce.getCombiner());
      Value input = picks ? levelsOf(reduce.getInput()) : nullptr;
      return input ? b.reduce(onLevels(reduce.getCombiner()), input, reduce.getAxes()) : nullptr;
    }
    std::optional<Dequantized> parts = matchDequantized(b, real);
    return parts && isUndoneByRounding(*parts) ? parts->levels : nullptr;
  }

  bool isUndoneByRounding(const Dequantized &parts) const {
    std::optional<double> zero = parts.zeroPoint ? uniformValue(parts.zeroPoint->source) : 0;
    return parts.isUnsigned == rounding.isUnsigned && zero == rounding.knownZeroPoint() &&
           parts.scales.size() == 1 && !parts.scales.front().divides &&
           uniformValue(parts.scales.front().factor.source) == rounding.scale;
  }

  const Rounding &rounding;
  GraphBuilder b;
  unsigned visits = 0;
};

class CheapRounder {
public:
  CheapRounder(const Rounding &rounding, bool fusedMultiplyAdd)
      : rounding(rounding), b(rounding.ops.front()), fusedMultiplyAdd(fusedMultiplyAdd),
        zeroPoint(rounding.zeroPoint ? rounding.zeroPoint : number(0)) {}

  Value steps(const ScaledSums &sums) {
    return b.make<arith::SubFOp>(b.make<arith::AddFOp>(unrounded(sums), number(kShifter)),
                                 number(kShifter));
  }

  Value levels(const ScaledSums &sums) {
    std::optional<double> known = rounding.knownZeroPoint();
    // An odd zero point would turn the ties the other way.
    bool joinsShifter = known && std::fmod(*known, 2) == 0;
    Value shifted =
        b.make<arith::AddFOp>(unrounded(sums), number(kShifter + (joinsShifter ? *known : 0)));
    Value bits = b.make<arith::BitcastOp>(tensorType(sizesOf(shifted), b.getI32Type()), shifted);
    if (!joinsShifter)
      bits = b.make<arith::AddIOp>(bits, known ? b.constantLike(bits, *known)
                                               : b.convert(zeroPoint, b.getI32Type()));
    return b.convert(bits, b.getI8Type());
  }

private:
  /// Adding this leaves a small number, rounded to even, in the low bits.
  static constexpr double kShifter = 0x1.8p23;

  Value number(double value) { return b.constantLike(rounding.real, value); }

  Value selectIf(arith::CmpFPredicate predicate, Value left, Value right, Value yes, Value no) {
    return b.make<arith::SelectOp>(b.make<arith::CmpFOp>(predicate, left, right), yes, no);
  }

  /// The quotient, within the range of the levels less the zero point.
  Value unrounded(const ScaledSums &sums) {
    Value x = rounding.real;
    bool feedsNothingElse =
        llvm::all_of(llvm::drop_begin(rounding.ops), [](Operation *op) { return op->hasOneUse(); });
    if (std::optional<Line> line = feedsNothingElse ? findLine(b, x, sums) : std::nullopt)
      return clamp(evaluate(*line));
    if (rounding.scale == 1)
      return clamp(x);
    if (int exponent = 0; std::frexp(rounding.scale, &exponent) == 0.5F)
      return clamp(b.make<arith::MulFOp>(x, number(1 / rounding.scale)));
    return fusedMultiplyAdd ? divide(x) : clamp(b.make<arith::DivFOp>(x, number(rounding.scale)));
  }

  Value evaluate(const Line &line) {
    Value factor = b.make<arith::DivFOp>(line.factor, number(rounding.scale));
    if (!line.offset)
      return b.make<arith::MulFOp>(line.steps, factor);
    Value offset = b.make<arith::DivFOp>(line.offset, number(rounding.scale));
    if (fusedMultiplyAdd)
      return b.make<math::FmaOp>(line.steps, factor, offset);
    return b.make<arith::AddFOp>(b.make<arith::MulFOp>(line.steps, factor), offset);
  }

  /// To the range of the levels, times any `scale`. Each select is one instruction, and the first
  /// takes NaN to the lowest level.
  Value clamp(Value x, Value scale = nullptr) {
    using enum arith::CmpFPredicate;
    auto valueOf = [&](double level) {
      Value steps = b.make<arith::SubFOp>(number(level), zeroPoint);
      return scale ? b.make<arith::MulFOp>(steps, scale) : steps;
    };
    Value low = valueOf(rounding.low);
    Value high = valueOf(rounding.high);
    Value raised = selectIf(OGT, x, low, x, low);
    Value inRange = selectIf(OLT, raised, high, raised, high);
    return rounding.low == 0 ? inRange : selectIf(ORD, x, x, inRange, valueOf(0));
  }

  /// A product by the inverse, corrected once by its exact remainder, is the correctly rounded
  /// quotient. That takes a fraction of the time of a division.
  Value divide(Value x) {
    x = clamp(x, number(rounding.scale));
    Value inverse = number(1 / rounding.scale);
    Value guess = b.make<arith::MulFOp>(x, inverse);
    Value remainder = b.make<math::FmaOp>(guess, number(-rounding.scale), x);
    return b.make<math::FmaOp>(remainder, inverse, guess);
  }

  const Rounding &rounding;
  GraphBuilder b;
  bool fusedMultiplyAdd;
  Value zeroPoint;
};

} // namespace

std::optional<Rounding> Rounding::endingIn(Operation *op) {
  if (!isa<arith::FPToSIOp, arith::FPToUIOp, arith::TruncIOp>(op) ||
      !elementTypeOf(op->getResult(0)).isInteger(8) || !hasSizes(op->getResult(0).getType()))
    return std::nullopt;
  Rounding found{.ops = {op}};
  // PyTorch converts to a wide integer and then wraps, so the clamps must tell the range.
  bool wraps = isa<arith::TruncIOp>(op);
  if (wraps) {
    found.ops.push_back(op->getOperand(0).getDefiningOp<arith::FPToSIOp>());
    if (!found.ops.back())
      return std::nullopt;
    found.low = INT16_MIN;
    found.high = INT16_MAX;
  } else {
    found.isUnsigned = isa<arith::FPToUIOp>(op);
    found.low = found.isUnsigned ? 0 : INT8_MIN;
    found.high = found.low + UINT8_MAX;
  }
  found.real = found.ops.back()->getOperand(0);
  if (!elementTypeOf(found.real).isF32())
    return std::nullopt;
  peelClamps(found, [](double limit) {
    return limit == std::trunc(limit) ? std::optional(limit) : std::nullopt;
  });
  if (wraps) {
    found.isUnsigned = found.low >= 0;
    if (found.low < INT8_MIN || found.high > (found.isUnsigned ? UINT8_MAX : INT8_MAX))
      return std::nullopt;
  }

  if (auto sum = found.real.getDefiningOp<arith::AddFOp>()) {
    unsigned side = sum.getLhs().getDefiningOp<math::RoundEvenOp>() ? 0 : 1;
    found.real = sum->getOperand(side);
    found.zeroPoint = sum->getOperand(1 - side);
    found.ops.push_back(sum);
  }
  auto round = found.real.getDefiningOp<math::RoundEvenOp>();
  if (!round || (found.zeroPoint && !holdsLevels(found.zeroPoint, found.isUnsigned)))
    return std::nullopt;
  found.real = round.getOperand();
  found.ops.push_back(round);

  if (auto quotient = found.real.getDefiningOp<arith::DivFOp>()) {
    if (std::optional<double> scale = uniformValue(quotient.getRhs());
        scale && *scale >= 1 / kMostModerate && *scale <= kMostModerate) {
      found.scale = static_cast<float>(*scale);
      found.real = quotient.getLhs();
      found.ops.push_back(quotient);
    }
  }
  if (found.knownZeroPoint())
    peelClamps(found, [&](double limit) { return found.levelOf(limit); });
  return found;
}

std::optional<double> Rounding::knownZeroPoint() const {
  return zeroPoint ? uniformValue(zeroPoint) : 0;
}

double Rounding::levelOf(double number) const {
  return std::clamp(std::nearbyint(static_cast<float>(number) / scale) + *knownZeroPoint(), low,
                    high);
}

Value keepIntegers(const Rounding &rounding) {
  return rounding.knownZeroPoint() ? IntegerMover(rounding).run() : nullptr;
}

Value roundBeforeView(const Rounding &rounding) {
  auto view = rounding.real.getDefiningOp<ViewOp>();
  Operation *producer = view ? view.getSource().getDefiningOp() : nullptr;
  if (!producer || !isElementwise(producer) || !rounding.knownZeroPoint() || !isPermutation(view))
    return nullptr;
  GraphBuilder b(rounding.ops.front());
  Exprs sizes = sizesOf(view.getSource());
  IRMapping before;
  before.map(view.getResult(), view.getSource());
  for (Operation *op : llvm::reverse(rounding.ops)) {
    for (Value operand : op->getOperands())
      if (!before.contains(operand))
        before.map(operand, b.constant(splatValue(operand), sizes));
    Value result = b.clone(*op, before)->getResult(0);
    result.setType(tensorType(sizes, elementTypeOf(result)));
  }
  return b.view(before.lookup(rounding.result()), sizesOf(view), view.getMap().getResults());
}

Value roundCheaply(const Rounding &rounding, const ScaledSums &sums, bool fusedMultiplyAdd) {
  return CheapRounder(rounding, fusedMultiplyAdd).levels(sums);
}

Value roundToSteps(const Rounding &rounding, const ScaledSums &sums, bool fusedMultiplyAdd) {
  return CheapRounder(rounding, fusedMultiplyAdd).steps(sums);
}

} // namespace fusec::quantization
