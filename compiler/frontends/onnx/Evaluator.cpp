#include "compiler/frontends/onnx/Evaluator.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// How many ops back the search for a formula looks.
constexpr unsigned kFormulaDepth = 8;

std::optional<int64_t> smallCount(Value value) {
  std::optional<int64_t> count = product(sizesOf(value)).asConstant();
  bool isStatic = cast<RankedTensorType>(value.getType()).hasStaticShape();
  return isStatic && count && *count <= kMaxSmallElements ? count : std::nullopt;
}

Element elementOf(Attribute scalar) {
  if (auto real = dyn_cast<FloatAttr>(scalar))
    return real.getValueAsDouble();
  APInt bits = cast<IntegerAttr>(scalar).getValue();
  return Expr(bits.getBitWidth() == 1 ? int64_t{bits.isOne()} : bits.getSExtValue());
}

/// Null for an element that depends on sizes, and for NaN, whose payload a double would not keep.
TypedAttr attributeOf(const Element &element, Type type) {
  if (const auto *real = std::get_if<double>(&element))
    return std::isnan(*real) ? nullptr : FloatAttr::get(type, *real);
  const auto *integer = std::get_if<Expr>(&element);
  if (!integer || !integer->asConstant())
    return nullptr;
  APInt bits(64, integer->constantTerm(), /*isSigned=*/true);
  return IntegerAttr::get(type, bits.trunc(type.getIntOrFloatBitWidth()));
}

/// Takes the usual answer to what cannot be proved, if it `mayAssume`.
class AssumingPolicy final : public importing::SizePolicy {
public:
  AssumingPolicy(Assumptions &assumptions, bool mayAssume)
      : assumptions(assumptions), mayAssume(mayAssume) {}

  Expr simplify(const Expr &expr) override { return assumptions.simplify(expr); }
  std::optional<bool> decide(const Condition &condition) override { return ask(condition); }
  /// An assumption gives plainer sizes, and a call that breaks it compiles again.
  const Ranges *rangesForOpenCases() override { return nullptr; }
  bool isNonNegative(const Expr &value) override { return holds(atMost(0, value)); }
  bool isDivisor(const Expr &value) override { return holds(less(0, value)); }

  bool fitsInteger(const Expr &value, unsigned width) override {
    return width == 64 || (width > 1 && isWithin(value, llvm::maxIntN(width)));
  }

  bool fitsFloat(const Fraction &value, FloatType type) override {
    // Up to here f32 holds every integer, and no quotient rounds to an integer that it is not.
    constexpr int64_t kLimit = int64_t{1} << 23;
    return type.getWidth() >= 32 && isTractable(value.numerator) &&
           isWithin(value.numerator, kLimit) && isWithin(value.denominator, kLimit);
  }

private:
  std::optional<bool> ask(const Condition &condition, std::optional<bool> usually = std::nullopt) {
    return mayAssume ? assumptions.tryDecide(condition, usually) : assumptions.known(condition);
  }
  bool holds(const Condition &condition) { return ask(condition, true) == true; }
  bool isWithin(const Expr &value, int64_t limit) {
    return !value.overflowed() && holds(atMost(-limit, value)) && holds(atMost(value, limit));
  }

  Assumptions &assumptions;
  bool mayAssume;
};

/// One op whose operands have been evaluated.
class Step {
public:
  Step(Operation *op, const llvm::MapVector<Value, Elements> &evaluated, Assumptions &assumptions,
       bool mayAssume)
      : op(op), evaluated(evaluated), assumptions(assumptions), policy(assumptions, mayAssume),
        sizes(sizesOf(op->getResult(0))) {}

  std::optional<Element> at(int64_t position) {
    Exprs index = delinearize(position, sizes);
    return llvm::TypeSwitch<Operation *, std::optional<Element>>(op)
        .Case([&](arith::ConstantOp constant) {
          auto elements = cast<DenseElementsAttr>(constant.getValue());
          return elementOf(elements.getValues<Attribute>()[position]);
        })
        .Case([&](ViewOp view) {
          Exprs source;
          for (const Expr &expr : view.getMap().getResults())
            source.push_back(assumptions.simplify(expr.compose(index)));
          return read(view.getSource(), source);
        })
        .Case([&](ConcatOp concat) { return readJoined(concat, index); })
        .Case([&](GatherOp gather) {
          Exprs source;
          for (auto [indices, size] : llvm::zip(gather.getIndices(), sizesOf(gather.getSource()))) {
            Expr given = std::get<Expr>(elementsOf(indices)[position]);
            source.push_back(gather.getWrap() && given.constantTerm() < 0 ? given + size : given);
          }
          return read(gather.getSource(), source);
        })
        .Case([&](ReduceOp reduce) { return combineRow(reduce, index); })
        .Default([&](Operation *) -> std::optional<Element> {
          SmallVector<Element> operands;
          for (Value operand : op->getOperands()) {
            if (sizesOf(operand) != sizes)
              return std::nullopt;
            operands.push_back(elementsOf(operand)[position]);
          }
          return importing::evaluateOnSizes(op, operands, policy);
        });
  }

private:
  const Elements &elementsOf(Value value) const { return evaluated.find(value)->second; }

  std::optional<Element> read(Value source, ArrayRef<Expr> index) const {
    Exprs extents = sizesOf(source);
    for (auto [entry, extent] : llvm::zip(index, extents))
      if (!entry.asConstant() || entry.constantTerm() < 0 ||
          entry.constantTerm() >= extent.constantTerm())
        return std::nullopt;
    return elementsOf(source)[linearize(index, extents).constantTerm()];
  }

  std::optional<Element> readJoined(ConcatOp concat, Exprs index) const {
    for (Value input : concat.getInputs()) {
      if (std::optional<Element> element = read(input, index))
        return element;
      index[concat.getAxis()] = index[concat.getAxis()] - sizesOf(input)[concat.getAxis()];
    }
    return std::nullopt;
  }

  std::optional<Element> combineRow(ReduceOp reduce, ArrayRef<Expr> index) const {
    Combiner combiner = reduce.getCombiner();
    Type type = elementTypeOf(reduce.getInput());
    // Narrower integers may wrap, and the order of a float sum is not ours to fix.
    bool isBool = type.isInteger(1);
    if (isBool ? combiner < Combiner::UnsignedMax : !type.isInteger(64) || combiner > Combiner::Min)
      return std::nullopt;
    Exprs extents = sizesOf(reduce.getInput());
    std::optional<Expr> total;
    for (auto [position, element] : llvm::enumerate(elementsOf(reduce.getInput()))) {
      Exprs row = delinearize(static_cast<int64_t>(position), extents);
      for (int64_t axis : llvm::reverse(reduce.getAxes()))
        row.erase(row.begin() + axis);
      if (ArrayRef<Expr>(row) == index)
        total = total ? join(combiner, *total, std::get<Expr>(element)) : std::get<Expr>(element);
    }
    if (!total || total->overflowed())
      return std::nullopt;
    return assumptions.simplify(*total);
  }

  static Expr join(Combiner combiner, const Expr &a, const Expr &b) {
    if (combiner == Combiner::Sum || combiner == Combiner::Product)
      return combiner == Combiner::Sum ? a + b : a * b;
    return combiner == Combiner::Max || combiner == Combiner::UnsignedMax ? max(a, b) : min(a, b);
  }

  Operation *op;
  const llvm::MapVector<Value, Elements> &evaluated;
  Assumptions &assumptions;
  AssumingPolicy policy;
  Exprs sizes;
};

} // namespace

std::optional<Expr> findProgression(ArrayRef<Expr> sizes, llvm::function_ref<Expr(int64_t)> at) {
  int64_t count = product(sizes).constantTerm();
  if (count == 0)
    return std::nullopt;
  Expr first = at(0);
  Expr step = count > 1 ? at(1) - first : 0;
  for (int64_t i = 2; i < count; ++i)
    if (at(i) != first + step * i)
      return std::nullopt;
  Expr formula = first + step * linearize(identityIndex(sizes.size()), sizes);
  return formula.overflowed() ? std::nullopt : std::optional(formula);
}

std::optional<Expr> Evaluator::formula(Value value) { return formula(value, kFormulaDepth); }

std::optional<Expr> Evaluator::formula(Value value, unsigned depth) {
  Operation *op = value.getDefiningOp();
  if (!op || depth == 0 || !isa<IntegerType>(elementTypeOf(value)))
    return std::nullopt;
  if (auto iota = dyn_cast<IotaOp>(op))
    return iota.getExpr();
  if (auto found = evaluated.find(value); found != evaluated.end())
    return findProgression(sizesOf(value),
                           [&](int64_t i) { return std::get<Expr>(found->second[i]); });
  // Asked of a view, splatValue would walk a chain of any length.
  if (TypedAttr splat = isa<ViewOp>(op) ? nullptr : splatValue(value))
    return std::get<Expr>(elementOf(splat));

  bool isArithmetic =
      isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op) && elementTypeOf(value).isInteger(64);
  if (!isArithmetic && !isa<ViewOp>(op))
    return std::nullopt;
  Exprs operands;
  for (Value operand : op->getOperands()) {
    std::optional<Expr> expr = formula(operand, depth - 1);
    if (!expr)
      return std::nullopt;
    operands.push_back(*expr);
  }
  Expr result;
  if (auto view = dyn_cast<ViewOp>(op))
    result = operands[0].compose(view.getMap().getResults());
  else if (isa<arith::MulIOp>(op))
    result = operands[0] * operands[1];
  else
    result = isa<arith::AddIOp>(op) ? operands[0] + operands[1] : operands[0] - operands[1];
  return isTractable(result) ? std::optional(result) : std::nullopt;
}

std::optional<Elements> Evaluator::evaluate(Value value) {
  if (std::optional<Elements> elements = run(value, true))
    return elements;
  std::optional<Elements> elements = interpretAtFixedSizes(value, assumptions, parameters);
  if (elements && smallCount(value))
    evaluated[value] = *elements;
  return elements;
}

void Evaluator::remember(Value value, Elements elements) {
  evaluated.insert({value, std::move(elements)});
}

void Evaluator::forgetSince(const Mark &mark) {
  while (evaluated.size() > mark.evaluated)
    evaluated.pop_back();
  while (unsettled.size() > mark.unsettled)
    unsettled.pop_back();
}

std::optional<Elements> Evaluator::run(Value value, bool mayAssume) {
  llvm::SetVector<Value> unknowable;
  llvm::SetVector<Value> &failed = mayAssume ? unknowable : unsettled;
  SmallVector<Value> stack{value};
  while (!stack.empty()) {
    Value top = stack.back();
    if (evaluated.contains(top) || failed.contains(top)) {
      stack.pop_back();
      continue;
    }
    Operation *op = top.getDefiningOp();
    std::optional<int64_t> count = smallCount(top);
    // A formula also sees a few elements of a large tensor, such as the last of a Range.
    std::optional<Expr> whole =
        count && isa_and_present<IotaOp, ViewOp>(op) ? formula(top) : std::nullopt;
    auto isFailed = [&](Value operand) { return failed.contains(operand); };
    if (!whole && (!op || !count || op->getNumResults() != 1 || op->getNumRegions() != 0 ||
                   isa<ParameterOp, SeedOp>(op) || llvm::any_of(op->getOperands(), isFailed))) {
      failed.insert(top);
      continue;
    }
    size_t depth = stack.size();
    for (Value operand : op->getOperands())
      if (!whole && !evaluated.contains(operand))
        stack.push_back(operand);
    if (stack.size() > depth)
      continue;

    Step step(op, evaluated, assumptions, mayAssume);
    Elements elements;
    for (int64_t position = 0; position < *count; ++position) {
      std::optional<Element> element =
          whole ? assumptions.simplify(whole->compose(delinearize(position, sizesOf(top))))
                : step.at(position);
      const Expr *integer = element ? std::get_if<Expr>(&*element) : nullptr;
      if (!element || (integer && !isTractable(*integer)))
        break;
      elements.push_back(std::move(*element));
    }
    if (std::ssize(elements) == *count)
      evaluated[top] = std::move(elements);
    else
      failed.insert(top);
  }
  auto found = evaluated.find(value);
  return found == evaluated.end() ? std::nullopt : std::optional(found->second);
}

Value Evaluator::settle(Value value) {
  std::optional<Elements> elements = run(value, false);
  if (!elements || value.getDefiningOp<arith::ConstantOp>())
    return value;
  Type type = elementTypeOf(value);
  Exprs sizes = sizesOf(value);
  auto scalars = llvm::map_to_vector(
      *elements, [&](const Element &element) -> Attribute { return attributeOf(element, type); });

  Value settled;
  if (scalars.empty()) {
    settled = builder.constant(builder.getZeroAttr(type), sizes);
  } else if (!llvm::is_contained(scalars, Attribute())) {
    settled = llvm::all_equal(scalars) ? builder.constant(cast<TypedAttr>(scalars.front()), sizes)
                                       : builder.make<arith::ConstantOp>(DenseElementsAttr::get(
                                             tensorType(sizes, type), scalars));
  } else if (!type.isInteger(64)) {
    return value;
  } else if (std::optional<Expr> whole = formula(value)) {
    settled = builder.iota(sizes, *whole);
  } else {
    settled = builder.reshape(
        builder.concat(0, llvm::map_to_vector(*elements,
                                              [&](auto &element) {
                                                return builder.iota({1}, std::get<Expr>(element));
                                              })),
        sizes);
  }
  evaluated[settled] = std::move(*elements);
  return settled;
}

} // namespace fusec::onnx
