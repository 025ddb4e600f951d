#include "passes/composites/Expansion.h"

#include "runtime/support/Error.h"

#include <fmt/ranges.h>

using namespace mlir;

namespace fusec::composites {

void Expansion::checkHasSizes(size_t index, ArrayRef<Expr> sizes) {
  if (Exprs given = sizesOf(operand(index)); ArrayRef<Expr>(given) != sizes)
    fail("needs operand {} to have the sizes {}, but they are {}", index, toString(sizes),
         toString(given));
}

void Expansion::checkBroadcasts(size_t index, ArrayRef<Expr> to) {
  Exprs from = sizesOf(operand(index));
  bool fits = from.size() <= to.size();
  for (auto [source, target] : llvm::zip(llvm::reverse(from), llvm::reverse(to)))
    fits &= source == target || source == 1;
  if (!fits)
    fail("needs operand {} to broadcast to {}, but its sizes are {}", index, toString(to),
         toString(from));
}

Value Expansion::alignedOperand(size_t index) {
  if (elementTypeOf(operand(index)) != elementTypeOf(operand(0)))
    fail("needs operand {} to have the element type of operand 0; convert it first", index);
  checkBroadcasts(index, sizesOf(operand(0)));
  return broadcast(operand(index), sizesOf(operand(0)));
}

Value Expansion::widened(size_t index) {
  if (!isa<FloatType>(elementTypeOf(operand(index))))
    fail("needs floats in operand {}; convert it first", index);
  Type wide = elementTypeOf(operand(0)).isF64() ? getF64Type() : getF32Type();
  return convert(operand(index), wide);
}

Value Expansion::wideOperandAsGiven(size_t index) {
  Value wide = widened(index);
  checkBroadcasts(index, sizesOf(operand(0)));
  return wide;
}

Value Expansion::wideOperand(size_t index) {
  return broadcast(wideOperandAsGiven(index), sizesOf(operand(0)));
}

Attribute Expansion::option(StringRef name) {
  usedOptions.insert(name);
  DictionaryAttr options = op.getOptionsAttr();
  return options ? options.get(name) : Attribute();
}

Axes Expansion::axes() {
  auto list = dyn_cast_if_present<DenseI64ArrayAttr>(option("axes"));
  if (!list)
    fail("needs the option 'axes', as in {{axes = array<i64: 0, 1>}}");
  auto rank = static_cast<int64_t>(sizesOf(operand(0)).size());
  int64_t previous = -1;
  for (int64_t axis : list.asArrayRef()) {
    if (axis <= previous || axis >= rank)
      fail("needs increasing axes in [0, {}), but has [{}]", rank,
           fmt::join(list.asArrayRef(), ", "));
    previous = axis;
  }
  return Axes(list.asArrayRef());
}

int64_t Expansion::axis() {
  auto axis = dyn_cast_if_present<IntegerAttr>(option("axis"));
  size_t rank = sizesOf(operand(0)).size();
  if (!axis || axis.getValue().uge(rank))
    fail("needs the option 'axis', an integer in [0, {})", rank);
  return static_cast<int64_t>(axis.getValue().getZExtValue());
}

double Expansion::number(StringRef name, std::optional<double> fallback) {
  Attribute value = option(name);
  if (auto real = dyn_cast_if_present<FloatAttr>(value))
    return real.getValueAsDouble();
  if (auto whole = dyn_cast_if_present<IntegerAttr>(value))
    return whole.getValue().signedRoundToDouble();
  if (value || !fallback)
    fail("needs a number for the option '{}'", name.str());
  return *fallback;
}

bool Expansion::flag(StringRef name) {
  Attribute value = option(name);
  if (auto truth = dyn_cast_if_present<BoolAttr>(value))
    return truth.getValue();
  if (value && !isa<UnitAttr>(value))
    fail("needs true or false for the option '{}'", name.str());
  return static_cast<bool>(value);
}

StringRef Expansion::choice(StringRef name, ArrayRef<StringRef> choices) {
  Attribute value = option(name);
  if (!value)
    return choices.front();
  auto text = dyn_cast<StringAttr>(value);
  if (!text || !llvm::is_contained(choices, text.getValue()))
    fail("needs one of \"{}\" for the option '{}'", llvm::join(choices, "\", \""), name.str());
  return text.getValue();
}

int64_t Expansion::count(StringRef name) {
  Attribute value = option(name);
  auto integer = dyn_cast_if_present<IntegerAttr>(value);
  if (value &&
      (!integer || !integer.getValue().isStrictlyPositive() || !integer.getValue().isIntN(31)))
    fail("needs a positive integer for the option '{}'", name.str());
  return value ? integer.getValue().getSExtValue() : 1;
}

Axes Expansion::countPerAxis(StringRef name, size_t rank) {
  Attribute value = option(name);
  auto list = dyn_cast_if_present<DenseI64ArrayAttr>(value);
  if (value && (!list || list.asArrayRef().size() != rank ||
                llvm::any_of(list.asArrayRef(), [](int64_t entry) { return entry < 1; })))
    fail("needs the option '{}' to be an array<i64: ...> of {} positive entries", name.str(), rank);
  return value ? Axes(list.asArrayRef()) : Axes(rank, 1);
}

Exprs Expansion::symbolicCountPerAxis(StringRef name, size_t rank) {
  if (!isa_and_present<SizesAttr>(option(name)))
    return llvm::to_vector_of<Expr, 4>(countPerAxis(name, rank));
  Exprs counts = sizePerAxis(name, rank);
  if (llvm::any_of(counts, [](const Expr &count) { return count.asConstant().value_or(1) < 1; }))
    fail("needs positive entries in the option '{}'", name.str());
  return counts;
}

std::optional<Expr> Expansion::size(StringRef name) {
  Attribute value = option(name);
  if (!value)
    return std::nullopt;
  if (auto whole = dyn_cast<IntegerAttr>(value); whole && whole.getValue().isSignedIntN(64))
    return whole.getValue().getSExtValue();
  auto sizes = dyn_cast<SizesAttr>(value);
  if (!sizes || sizes.getSizes().size() != 1)
    fail("needs an integer, or a #fuse.sizes<...> with one entry, for the option '{}'", name.str());
  return sizes.getSizes().front();
}

Exprs Expansion::sizePerAxis(StringRef name, std::optional<size_t> given) {
  auto sizes = dyn_cast_if_present<SizesAttr>(option(name));
  size_t rank = given.value_or(sizesOf(operand(0)).size());
  if (!sizes || sizes.getSizes().size() != rank)
    fail("needs the option '{}', a #fuse.sizes<...> with {} entries", name.str(), rank);
  return Exprs(sizes.getSizes());
}

void Expansion::checkOptionsUsed() {
  if (DictionaryAttr options = op.getOptionsAttr())
    for (NamedAttribute option : options)
      if (!usedOptions.contains(option.getName()))
        fail("has no option '{}'", option.getName().str());
}

void Expansion::demand(const Condition &condition, StringRef subject, StringRef problem) {
  Ranges ranges = rangesAround(getInsertionBlock()->getParentOp());
  if (ranges.proves(condition.negated()))
    fail("{}", problem.str());
  if (!ranges.proves(condition))
    require(condition, subject + " " + problem);
}

Values Expansion::call(StringRef name, ValueRange operands, TypeRange results,
                       ArrayRef<NamedAttribute> options) {
  auto inner = CompositeOp::create(*this, results, name, operands, getDictionaryAttr(options));
  return expand(inner, minorAxes, mayUseWinograd);
}

} // namespace fusec::composites
