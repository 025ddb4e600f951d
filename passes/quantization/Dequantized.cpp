#include "passes/quantization/Dequantized.h"

#include "passes/common/GraphUtils.h"
#include "passes/stages/Placement.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace fusec::quantization {
namespace {

constexpr int64_t kSignBit = 128;

bool isByte(Value value) { return elementTypeOf(value).isInteger(8); }

bool isLevel(double number, bool isUnsigned) {
  double lowest = isUnsigned ? 0 : -kSignBit;
  return number == std::trunc(number) && number >= lowest && number < lowest + 2 * kSignBit;
}

/// What `flipped` is the flipped form of, or null.
Value unflipped(Value flipped) {
  auto op = flipped.getDefiningOp<arith::XOrIOp>();
  return op && isByte(op) && uniformValue(op.getRhs()) == -kSignBit ? op.getLhs() : Value();
}

class Matcher {
public:
  Matcher(GraphBuilder &builder, bool flipsSign)
      : b(builder), ranges(rangesAround(b.getInsertionBlock()->getParentOp())),
        flipsSign(flipsSign) {}

  std::optional<Dequantized> match(Value value) {
    // Narrower types would round or wrap what the integers give.
    Type type = elementTypeOf(value);
    Operation *op = value.getDefiningOp();
    if (!op || !hasSizes(value.getType()) || ++visits > kMostVisits ||
        type.getIntOrFloatBitWidth() < (isa<FloatType>(type) ? 32 : 16))
      return std::nullopt;
    return llvm::TypeSwitch<Operation *, std::optional<Dequantized>>(op)
        .Case<arith::ExtSIOp, arith::SIToFPOp>([&](auto cast) {
          return isByte(cast.getIn()) ? start(cast.getIn(), false) : match(cast.getIn());
        })
        .Case<arith::ExtUIOp, arith::UIToFPOp>([&](auto cast) {
          return isByte(cast.getIn()) ? start(cast.getIn(), true) : std::nullopt;
        })
        .Case<arith::SubIOp, arith::SubFOp>([&](auto) { return matchShift(op); })
        .Case([&](arith::MulFOp product) {
          std::optional<Dequantized> found = matchScale(product.getLhs(), product.getRhs(), false);
          return found ? found : matchScale(product.getRhs(), product.getLhs(), false);
        })
        .Case([&](arith::DivFOp quotient) {
          return matchScale(quotient.getLhs(), quotient.getRhs(), true);
        })
        .Case([&](ViewOp view) { return through(view, match(view.getSource())); })
        .Case([&](ConcatOp concat) { return matchConcat(concat); })
        .Case([&](KernelOp kernel) { return matchStoredView(kernel); })
        .Default(std::optional<Dequantized>());
  }

private:
  /// Keeps the search short in long runs of float ops.
  static constexpr unsigned kMostVisits = 64;

  std::optional<Dequantized> start(Value levels, bool isUnsigned) {
    if (!flipsSign)
      return Dequantized{levels, isUnsigned};
    auto shift = static_cast<int32_t>(isUnsigned ? -kSignBit : kSignBit);
    return Dequantized{flip(levels), !isUnsigned, Spread{b.constant(b.getI32IntegerAttr(shift))}};
  }

  /// Right after the op that makes the levels, so that it joins that op's kernel.
  Value flip(Value levels) {
    if (auto view = levels.getDefiningOp<ViewOp>(); view && isPermutation(view))
      return b.view(flip(view.getSource()), sizesOf(view), view.getMap().getResults());
    if (Value original = unflipped(levels))
      return original;
    GraphBuilder after = b;
    after.setInsertionPointAfterValue(levels);
    return after.make<arith::XOrIOp>(levels, after.constantLike(levels, -kSignBit));
  }

  std::optional<Dequantized> matchShift(Operation *difference) {
    std::optional<Dequantized> found = match(difference->getOperand(0));
    if (!found || !found->scales.empty())
      return std::nullopt;
    // All that may have been subtracted so far is the shift of a flipped sign.
    std::optional<double> shift = found->zeroPoint ? uniformValue(found->zeroPoint->source) : 0;
    if (shift != (flipsSign ? (found->isUnsigned ? kSignBit : -kSignBit) : 0))
      return std::nullopt;
    Spread zeroPoint = Spread::of(difference->getOperand(1));
    found->zeroPointFits = holdsLevels(zeroPoint.source, found->isUnsigned != flipsSign);
    if (!found->zeroPointFits && !elementTypeOf(zeroPoint.source).isInteger(32))
      return std::nullopt;
    if (std::optional<double> known = uniformValue(zeroPoint.source)) {
      auto total = static_cast<int32_t>(static_cast<int64_t>(*known + *shift));
      found->zeroPoint.reset();
      if (total != 0)
        found->zeroPoint = {b.constant(b.getI32IntegerAttr(total))};
      return found;
    }
    Value &source = zeroPoint.source = b.convert(zeroPoint.source, b.getI32Type());
    if (flipsSign)
      source = b.make<arith::AddIOp>(source, b.constantLike(source, *shift));
    found->zeroPoint = zeroPoint;
    return found;
  }

  std::optional<Dequantized> matchScale(Value steps, Value factor, bool divides) {
    if (!factor.getDefiningOp<ViewOp>() && !splatValue(factor))
      return std::nullopt;
    std::optional<Dequantized> found = match(steps);
    if (found)
      found->scales.push_back({Spread::of(factor), divides});
    return found;
  }

  std::optional<Dequantized> through(ViewOp view, std::optional<Dequantized> found) {
    if (!found)
      return std::nullopt;
    ArrayRef<Expr> map = view.getMap().getResults();
    Ranges domain = ranges.over(sizesOf(view));
    auto follow = [&](Spread &spread) {
      for (Expr &index : spread.map)
        index = domain.simplify(index.compose(map));
    };
    found->levels = b.view(found->levels, sizesOf(view), map);
    if (found->zeroPoint)
      follow(*found->zeroPoint);
    for (Scale &scale : found->scales)
      follow(scale.factor);
    return found;
  }

  /// A kernel that only rearranges, as for the weights of a depthwise convolution. The levels
  /// get one too.
  std::optional<Dequantized> matchStoredView(KernelOp kernel) {
    auto view = dyn_cast<ViewOp>(kernel.getBody()->front());
    if (!view || kernel.getNumOperands() != 1 || kernel.getNumResults() != 1 ||
        kernel.getBody()->getTerminator()->getOperand(0) != view.getResult())
      return std::nullopt;
    std::optional<Dequantized> source = match(kernel.getOperand(0));
    std::optional<Dequantized> found = through(view, source);
    if (found && found->levels != source->levels)
      found->levels = outlineKernel(b, kernel.getLoc(), kernel.getLabel(),
                                    found->levels.getDefiningOp(), source->levels, found->levels)
                          .getResult(0);
    return found;
  }

  /// Parts that are quantised alike, and zeros.
  std::optional<Dequantized> matchConcat(ConcatOp concat) {
    std::optional<Dequantized> whole;
    SmallVector<Value> parts;
    for (Value input : concat.getInputs()) {
      parts.emplace_back();
      if (uniformValue(input) == 0)
        continue;
      std::optional<Dequantized> part = match(input);
      if (!part || !part->zeroPointFits || part->variesAlong(concat.getAxis()) ||
          (whole && !areAlike(*whole, *part)))
        return std::nullopt;
      parts.back() = part->levels;
      whole = part;
    }
    if (!whole)
      return std::nullopt;
    for (auto [part, input] : llvm::zip_equal(parts, concat.getInputs())) {
      if (part)
        continue;
      Exprs sizes = sizesOf(input);
      Spread zero = whole->zeroPoint.value_or(Spread{b.constant(b.getI32IntegerAttr(0))});
      zero.source = b.convert(zero.source, b.getI8Type());
      part = zero.build(b, sizes, identityIndex(sizes.size()));
    }
    whole->levels = b.concat(static_cast<int64_t>(concat.getAxis()), parts);
    return whole;
  }

  static bool areAlike(const Dequantized &a, const Dequantized &b) {
    if (a.isUnsigned != b.isUnsigned || a.scales != b.scales)
      return false;
    if (!a.zeroPoint || !b.zeroPoint)
      return a.zeroPoint == b.zeroPoint;
    std::optional<double> known = uniformValue(a.zeroPoint->source);
    return a.zeroPoint == b.zeroPoint || (known && known == uniformValue(b.zeroPoint->source));
  }

  GraphBuilder &b;
  Ranges ranges;
  bool flipsSign;
  unsigned visits = 0;
};

} // namespace

Spread Spread::of(Value value) {
  if (auto view = value.getDefiningOp<ViewOp>())
    return {view.getSource(), Exprs(view.getMap().getResults())};
  return {value, identityIndex(sizesOf(value).size())};
}

bool Spread::variesAlong(unsigned axis) const {
  return llvm::any_of(map, [&](const Expr &index) { return index.uses(axis); });
}

Value Spread::build(GraphBuilder &builder, ArrayRef<Expr> sizes, ArrayRef<Expr> index) const {
  return builder.view(source, sizes,
                      llvm::map_to_vector(map, [&](const Expr &at) { return at.compose(index); }));
}

bool Dequantized::variesAlong(unsigned axis) const {
  return (zeroPoint && zeroPoint->variesAlong(axis)) ||
         llvm::any_of(scales, [&](const Scale &scale) { return scale.factor.variesAlong(axis); });
}

int64_t Dequantized::largestStep() const {
  std::optional<double> zero = zeroPoint ? uniformValue(zeroPoint->source) : 0;
  int64_t span = 2 * kSignBit - 1;
  if (!zero)
    return span;
  int64_t below = static_cast<int64_t>(*zero) + (isUnsigned ? 0 : kSignBit);
  return std::max(below, span - below);
}

std::optional<Dequantized> matchDequantized(GraphBuilder &builder, Value value, bool flipsSign) {
  return Matcher(builder, flipsSign).match(value);
}

bool holdsLevels(Value value, bool isUnsigned) {
  Operation *op = value.getDefiningOp();
  if (auto constant = dyn_cast_if_present<arith::ConstantOp>(op)) {
    auto elements = dyn_cast<DenseElementsAttr>(constant.getValue());
    return elements && llvm::all_of(elements.getValues<Attribute>(), [&](Attribute element) {
             auto real = dyn_cast<FloatAttr>(element);
             return isLevel(real ? real.getValueAsDouble()
                                 : static_cast<double>(cast<IntegerAttr>(element).getInt()),
                            isUnsigned);
           });
  }
  bool readsUnsigned = isa_and_present<arith::ExtUIOp, arith::UIToFPOp>(op);
  bool readsSigned = isa_and_present<arith::ExtSIOp, arith::SIToFPOp>(op);
  if ((readsUnsigned || readsSigned) && isByte(op->getOperand(0)))
    return readsUnsigned == isUnsigned;
  return ((readsSigned && !elementTypeOf(op->getOperand(0)).isInteger(1)) ||
          isa_and_present<ViewOp, ConcatOp>(op)) &&
         llvm::all_of(op->getOperands(), [&](Value part) { return holdsLevels(part, isUnsigned); });
}

void shareFlippedLevels(Block &block) {
  for (arith::XOrIOp flipped : block.getOps<arith::XOrIOp>()) {
    Value original = unflipped(flipped);
    if (!original || !original.getDefiningOp() || !isElementwise(original.getDefiningOp()))
      continue;
    for (Operation *user : llvm::to_vector(original.getUsers())) {
      if (!isa<arith::ExtSIOp, arith::ExtUIOp>(user) || user->getBlock() != &block ||
          user->isBeforeInBlock(flipped))
        continue;
      GraphBuilder b(user);
      bool wasSigned = isa<arith::ExtSIOp>(user);
      Value wide = b.convert(flipped, elementTypeOf(user->getResult(0)), wasSigned);
      user->getResult(0).replaceAllUsesWith(
          b.make<arith::SubIOp>(wide, b.constantLike(wide, wasSigned ? kSignBit : -kSignBit)));
    }
  }
}

std::optional<double> uniformValue(Value value) {
  TypedAttr splat = splatValue(value);
  if (auto real = dyn_cast_if_present<FloatAttr>(splat))
    return real.getValueAsDouble();
  if (splat)
    return static_cast<double>(cast<IntegerAttr>(splat).getInt());
  return std::nullopt;
}

bool isPermutation(ViewOp view) {
  std::optional<Rearrangement> parts = Rearrangement::of(view, rangesAround(view));
  return parts && parts->repeats.empty();
}

} // namespace fusec::quantization
