#include "passes/schedule/cpu/Dequantization.h"

#include "passes/schedule/cpu/PackedMatmul.h"

#include "mlir/IR/Matchers.h"
#include "llvm/IR/ConstantRange.h"

using namespace mlir;

namespace fusec {
namespace {

using llvm::ConstantRange;

/// Every float type holds the integers up to here, and f32 those up to the second.
constexpr int64_t kExactInAll = 256;
constexpr int64_t kExactInF32 = 1 << 24;
/// How far the analyses follow operands. Beyond that they assume nothing.
constexpr unsigned kMostDepth = 10;
/// The same for the elements of a constant.
constexpr int64_t kMostElements = 4096;

ConstantRange rangeOf(Value value, unsigned depth = kMostDepth) {
  unsigned width = elementTypeOf(value).getIntOrFloatBitWidth();
  if (auto constant = dyn_cast_if_present<IntegerAttr>(splatValue(value)))
    return {constant.getValue()};
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0)
    return ConstantRange::getFull(width);
  if (DenseIntElementsAttr elements;
      matchPattern(op, m_Constant(&elements)) && elements.size() <= kMostElements) {
    ConstantRange all = ConstantRange::getEmpty(width);
    for (const APInt &element : elements)
      all = all.unionWith(element, ConstantRange::Signed);
    return all;
  }
  auto operand = [&](unsigned number) { return rangeOf(op->getOperand(number), depth - 1); };
  if (isa<ViewOp, GatherOp>(op))
    return operand(0);
  if (isa<ConcatOp>(op)) {
    ConstantRange all = ConstantRange::getEmpty(width);
    for (unsigned number = 0; number < op->getNumOperands() && !all.isFullSet(); ++number)
      all = all.unionWith(operand(number));
    return all;
  }
  if (isa<arith::ExtSIOp>(op))
    return operand(0).signExtend(width);
  if (isa<arith::ExtUIOp>(op))
    return operand(0).zeroExtend(width);
  if (isa<arith::TruncIOp>(op))
    return operand(0).truncate(width);
  if (isa<arith::AndIOp>(op))
    return operand(0).binaryAnd(operand(1));
  if (isa<arith::ShRUIOp>(op))
    return operand(0).lshr(operand(1));
  if (isa<arith::ShRSIOp>(op))
    return operand(0).ashr(operand(1));
  if (isa<arith::AddIOp>(op))
    return operand(0).add(operand(1));
  if (isa<arith::SubIOp>(op))
    return operand(0).sub(operand(1));
  if (isa<arith::SelectOp>(op))
    return operand(1).unionWith(operand(2));
  return ConstantRange::getFull(width);
}

/// Nothing if they may be too large for the difference of two to be exact in f32.
std::optional<IntegerAccess> bounded(const Access &access, bool isUnsigned) {
  constexpr unsigned kMostBits = 23;
  static_assert(int64_t{2} << kMostBits <= kExactInF32);
  ConstantRange range = rangeOf(access.tensor);
  if (range.isEmptySet() ||
      (isUnsigned ? range.getActiveBits() : range.getMinSignedBits()) > kMostBits)
    return std::nullopt;
  if (isUnsigned)
    return IntegerAccess{access, true, static_cast<int64_t>(range.getUnsignedMin().getZExtValue()),
                         static_cast<int64_t>(range.getUnsignedMax().getZExtValue())};
  return IntegerAccess{access, false, range.getSignedMin().getSExtValue(),
                       range.getSignedMax().getSExtValue()};
}

bool isExactInAll(int64_t least, int64_t greatest) {
  return least >= -kExactInAll && greatest <= kExactInAll;
}

bool isFloatCast(Operation *op) { return isa_and_present<arith::ExtFOp, arith::TruncFOp>(op); }
bool isConversion(Operation *op) { return isa_and_present<arith::SIToFPOp, arith::UIToFPOp>(op); }

/// Adds expressions that decide the element: where none changes, it does not.
void collectIndices(const Access &given, const Ranges &domain, unsigned depth, Exprs &found) {
  Access access = throughViews(given, domain);
  Operation *op = access.tensor.getDefiningOp();
  if (splatValue(access.tensor))
    return;
  if (auto concat = dyn_cast_if_present<ConcatOp>(op); concat && depth > 0) {
    Expr &position = access.index[concat.getAxis()];
    found.push_back(position);
    for (Value part : concat.getInputs()) {
      collectIndices({part, access.index}, domain, depth / 2, found);
      position = position - sizesOf(part)[concat.getAxis()];
    }
  } else if (op && isElementwise(op) && depth > 0) {
    for (Value operand : op->getOperands())
      collectIndices({operand, access.index}, domain, depth / op->getNumOperands(), found);
  } else {
    found.append(access.index);
  }
}

class Matcher {
public:
  Matcher(Ranges domain, unsigned depthAxis) : domain(std::move(domain)), depthAxis(depthAxis) {}

  std::optional<Dequantization> run(Access access) {
    constexpr size_t kMostSteps = 12;
    access = throughViews(access, domain);
    while (!isConversion(access.tensor.getDefiningOp())) {
      if (found.steps.size() == kMostSteps || !takeStep(access))
        return std::nullopt;
    }
    std::ranges::reverse(found.steps);
    found.rounding = elementTypeOf(access.tensor);
    if (found.rounding.isF64() || !takeIntegers(access))
      return std::nullopt;
    dropExactCasts();
    takeFloatZero();
    return found;
  }

private:
  Access operandOf(const Access &access, unsigned number) const {
    return throughViews({access.tensor.getDefiningOp()->getOperand(number), access.index}, domain);
  }

  bool isTable(const Access &access) const {
    return blockOf(access, depthAxis, domain).has_value();
  }

  bool takeStep(Access &access) {
    Operation *op = access.tensor.getDefiningOp();
    if (elementTypeOf(access.tensor).isF64())
      return false;
    if (isFloatCast(op)) {
      found.steps.push_back({op});
    } else if (isa_and_present<arith::MulFOp, arith::AddFOp, arith::SubFOp>(op)) {
      unsigned side = isTable(operandOf(access, 1)) ? 0 : 1;
      found.steps.push_back({op, side, operandOf(access, 1 - side)});
      if (!isTable(found.steps.back().table))
        return false;
    } else {
      return false;
    }
    access = operandOf(access, found.steps.back().side);
    return true;
  }

  /// The narrowest integers of which these are an extension.
  std::optional<IntegerAccess> narrowest(Access access, bool isUnsigned) const {
    for (Operation *op = access.tensor.getDefiningOp();
         isa_and_present<arith::ExtUIOp>(op) ||
         (isa_and_present<arith::ExtSIOp>(op) && !isUnsigned);
         op = access.tensor.getDefiningOp()) {
      isUnsigned = isa<arith::ExtUIOp>(op);
      access = operandOf(access, 0);
    }
    return bounded(access, isUnsigned);
  }

  std::optional<IntegerAccess> converted(const Access &conversion) const {
    return narrowest(operandOf(conversion, 0),
                     isa<arith::UIToFPOp>(conversion.tensor.getDefiningOp()));
  }

  bool takeIntegers(const Access &conversion) {
    std::optional<IntegerAccess> levels = converted(conversion);
    if (!levels)
      return false;
    if (levels->tensor.getDefiningOp<arith::SubIOp>() && !levels->isUnsigned) {
      std::optional<IntegerAccess> raw = narrowest(operandOf(*levels, 0), false);
      std::optional<IntegerAccess> zero = narrowest(operandOf(*levels, 1), false);
      // The subtraction must not wrap.
      unsigned width = elementTypeOf(levels->tensor).getIntOrFloatBitWidth();
      if (raw && zero && isTable(*zero) && llvm::isIntN(width, raw->least - zero->greatest) &&
          llvm::isIntN(width, raw->greatest - zero->least)) {
        levels = raw;
        found.zero = *zero;
      }
    }
    found.levels = *levels;
    return levels->greatest - levels->least <= UINT8_MAX && !isTable(*levels);
  }

  void dropExactCasts() {
    if (!isExactInAll(found.levels.least - found.zero.greatest,
                      found.levels.greatest - found.zero.least))
      return;
    found.rounding = nullptr;
    while (!found.steps.empty() && isFloatCast(found.steps.front().op))
      found.steps.erase(found.steps.begin());
  }

  /// PyTorch converts first, and subtracts then.
  void takeFloatZero() {
    if (found.rounding || found.zero.least != 0 || found.zero.greatest != 0 ||
        found.steps.empty() || !isa<arith::SubFOp>(found.steps.front().op) ||
        found.steps.front().side != 0)
      return;
    Access table = found.steps.front().table;
    while (isFloatCast(table.tensor.getDefiningOp()))
      table = operandOf(table, 0);
    std::optional<IntegerAccess> zero;
    if (auto constant = dyn_cast_if_present<FloatAttr>(splatValue(table.tensor));
        constant && constant.getValue().isInteger() &&
        std::abs(constant.getValueAsDouble()) <= kExactInAll) {
      auto whole = static_cast<int64_t>(constant.getValueAsDouble());
      zero = IntegerAccess{.least = whole, .greatest = whole};
    } else if (isConversion(table.tensor.getDefiningOp())) {
      zero = converted(table);
    }
    if (!zero || !isExactInAll(zero->least, zero->greatest))
      return;
    found.zero = *zero;
    found.rounding = elementTypeOf(found.steps.front().op->getResult(0));
    found.steps.erase(found.steps.begin());
    dropExactCasts();
  }

  Ranges domain;
  unsigned depthAxis;
  Dequantization found;
};

} // namespace

Access throughViews(Access access, const Ranges &domain) {
  while (auto view = access.tensor.getDefiningOp<ViewOp>()) {
    access.index = llvm::map_to_vector<4>(view.getMap().getResults(), [&](const Expr &result) {
      return domain.simplify(result.compose(access.index));
    });
    access.tensor = view.getSource();
  }
  return access;
}

std::optional<int64_t> blockOf(const Access &access, unsigned axis, const Ranges &domain) {
  Exprs indices;
  collectIndices(access, domain, kMostDepth, indices);
  return blockAlong(indices, axis, domain);
}

std::optional<Dequantization> findDequantization(Value operand, unsigned depthAxis,
                                                 const Ranges &symbols) {
  Exprs sizes = sizesOf(operand);
  return Matcher(symbols.over(sizes), depthAxis).run({operand, identityIndex(sizes.size())});
}

} // namespace fusec
