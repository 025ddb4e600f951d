// Takes amounts from tensors, and makes sizes of them. Equal sizes must have one symbol, or every
// op that meets both would have to allow for a difference.
#include "compiler/frontends/onnx/Amounts.h"
#include "dialects/fuse/ControlOps.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

/// How many ops back an element is followed.
constexpr unsigned kMaxDepth = 32;
/// The longest lists are the lengths of a Split.
constexpr int64_t kMaxListLength = 4096;

/// Whether the same ops compute both from the same values. Exporters repeat whole chains of nodes.
bool areComputedAlike(Value first, Value second) {
  llvm::DenseSet<std::pair<Value, Value>> seen;
  SmallVector<std::pair<Value, Value>> pending = {{first, second}};
  while (!pending.empty()) {
    auto [a, b] = pending.pop_back_val();
    if (a == b || !seen.insert({a, b}).second)
      continue;
    Operation *one = a.getDefiningOp();
    Operation *other = b.getDefiningOp();
    if (!one || !other || one->getName() != other->getName() || a.getType() != b.getType() ||
        one->getNumRegions() != 0 || one->getNumOperands() != other->getNumOperands() ||
        cast<OpResult>(a).getResultNumber() != cast<OpResult>(b).getResultNumber() ||
        one->getAttrDictionary() != other->getAttrDictionary())
      return false;
    for (auto [left, right] : llvm::zip_equal(one->getOperands(), other->getOperands()))
      pending.emplace_back(left, right);
  }
  return true;
}

/// The scalars that have a symbol at the place where a builder inserts.
class EarlierReads {
public:
  explicit EarlierReads(OpBuilder &builder) {
    for (Block *block = builder.getInsertionBlock();; block = block->getParentOp()->getBlock()) {
      for (ReadSizesOp read : block->getOps<ReadSizesOp>())
        add(read);
      if (isa<func::FuncOp>(block->getParentOp()))
        break;
    }
  }

  /// As `readSizes` writes it: one scalar, or a concat of views of several.
  void add(ReadSizesOp read) {
    auto list = read.getValues().getDefiningOp<ConcatOp>();
    for (auto [index, name] : llvm::enumerate(read.getSymbols().getAsValueRange<StringAttr>()))
      reads.emplace_back(list ? list.getInputs()[index].getDefiningOp<ViewOp>().getSource()
                              : Value(read.getValues()),
                         Expr::symbol(name));
  }
  void add(Value scalar, const Expr &symbol) { reads.emplace_back(scalar, symbol); }

  std::optional<Expr> find(Value scalar) const {
    for (const auto &[other, symbol] : reads)
      if (areComputedAlike(scalar, other))
        return symbol;
    return std::nullopt;
  }

private:
  SmallVector<std::pair<Value, Expr>> reads;
};

/// Copies the ops that give single elements of small tensors, as ops on scalars.
class ElementTracer {
public:
  explicit ElementTracer(NodeImporter &n) : n(n), reads(n) {}

  Value trace(Value tensor, ArrayRef<Expr> given, unsigned depth = 0) {
    Exprs index = n.sizes().simplify(given);
    Exprs sizes = sizesOf(tensor);
    auto isWithin = [](const Expr &entry, const Expr &size) {
      return entry.asConstant().value_or(-1) >= 0 &&
             entry.constantTerm() < size.asConstant().value_or(0);
    };
    if (depth == kMaxDepth || !llvm::equal(index, sizes, isWithin))
      return withSymbol(n.view(tensor, {}, index));
    std::pair key(tensor, linearize(index, sizes).constantTerm());
    if (Value scalar = traced.lookup(key))
      return scalar;
    Value scalar = follow(tensor.getDefiningOp(), index, depth + 1);
    scalar = withSymbol(scalar ? scalar : n.view(tensor, {}, index));
    return traced[key] = scalar;
  }

private:
  Value withSymbol(Value scalar) {
    std::optional<Expr> symbol = reads.find(scalar);
    return symbol ? n.iota({}, *symbol) : scalar;
  }

  std::optional<int64_t> numberOf(Value scalar) {
    std::optional<Elements> elements = n.evaluator().peek(scalar);
    return elements ? std::get<Expr>(elements->front()).asConstant() : std::nullopt;
  }

  /// Null for an op that is not followed.
  Value follow(Operation *op, Exprs index, unsigned depth) {
    if (auto view = dyn_cast_if_present<ViewOp>(op)) {
      auto source = llvm::map_to_vector(view.getMap().getResults(),
                                        [&](const Expr &entry) { return entry.compose(index); });
      return trace(view.getSource(), source, depth);
    }
    if (auto concat = dyn_cast_if_present<ConcatOp>(op)) {
      Expr &place = index[concat.getAxis()];
      for (Value input : concat.getInputs()) {
        std::optional<int64_t> length = sizesOf(input)[concat.getAxis()].asConstant();
        if (!length)
          return nullptr;
        if (place.constantTerm() < *length)
          return trace(input, index, depth);
        place = place - *length;
      }
    }
    if (auto gather = dyn_cast_if_present<GatherOp>(op))
      return followGather(gather, index, depth);
    if (auto select = dyn_cast_if_present<arith::SelectOp>(op))
      if (std::optional<int64_t> isTrue = numberOf(trace(select.getCondition(), index, depth)))
        return trace(*isTrue ? select.getTrueValue() : select.getFalseValue(), index, depth);
    if (!op || !isElementwise(op) || op->getNumResults() != 1)
      return nullptr;
    IRMapping scalars;
    for (Value operand : op->getOperands())
      scalars.map(operand, trace(operand, index, depth));
    Value result = n.clone(*op, scalars)->getResult(0);
    result.setType(tensorType({}, elementTypeOf(result)));
    return result;
  }

  Value followGather(GatherOp gather, ArrayRef<Expr> index, unsigned depth) {
    Exprs source;
    for (auto [indices, size] : llvm::zip(gather.getIndices(), sizesOf(gather.getSource()))) {
      std::optional<int64_t> place = numberOf(trace(indices, index, depth));
      if (!place)
        return nullptr;
      source.push_back(gather.getWrap() && *place < 0 ? size + *place : *place);
      if (n.sizes().known(atMost(0, min(source.back(), size - 1 - source.back()))) != true)
        return nullptr;
    }
    return trace(gather.getSource(), source, depth);
  }

  NodeImporter &n;
  EarlierReads reads;
  llvm::DenseMap<std::pair<Value, int64_t>, Value> traced;
};

Amount evaluated(NodeImporter &n, Value scalar) {
  if (std::optional<Elements> elements = n.evaluator().evaluate(scalar))
    return n.sizes().simplify(std::get<Expr>(elements->front()));
  return {n, scalar};
}

} // namespace

Value elementAt(NodeImporter &n, Value tensor, int64_t position) {
  Exprs index = delinearize(position, n.sizes().simplify(sizesOf(tensor)));
  return n.evaluator().peek(tensor) ? n.view(tensor, {}, index)
                                    : ElementTracer(n).trace(tensor, index);
}

Amount amountOf(NodeImporter &n, const Operand &operand) {
  return evaluated(n, elementAt(n, n.cast(operand, DType::I64), 0));
}

int64_t listLength(NodeImporter &n, size_t index) {
  Exprs sizes = n.input(index).sizes();
  // The length of a list decides a rank, so no value that could be made up for it would serve.
  if (Expr count = product(sizes);
      !count.asConstant() && !n.sizes().isFromData(count) && n.sizes().describeExample().empty())
    throw NeedsValues({});
  Integers numbers = n.numbersOf(sizes);
  std::optional<int64_t> length = product(Exprs(numbers.begin(), numbers.end())).asConstant();
  if (length.value_or(INT64_MAX) > kMaxListLength)
    invalid("its {} has the sizes {}, but may have at most {} elements", n.describeInput(index),
            toString(sizes), kMaxListLength);
  return *length;
}

Amounts amountsInput(NodeImporter &n, size_t index) {
  Amounts amounts;
  if (std::optional<Elements> elements = n.evaluator().evaluate(n.input(index, SignedIntegers))) {
    for (const Element &element : *elements)
      amounts.emplace_back(n.sizes().simplify(std::get<Expr>(element)));
    return amounts;
  }
  int64_t length = listLength(n, index);
  Operand list = n.cast(n.input(index), DType::I64);
  ElementTracer tracer(n);
  for (int64_t position = 0; position < length; ++position)
    amounts.push_back(evaluated(n, tracer.trace(list, delinearize(position, list.sizes()))));
  return amounts;
}

Amounts requiredAmounts(NodeImporter &n, StringRef name, size_t index, int64_t since) {
  if (n.opset() >= since && n.hasInput(index))
    return amountsInput(n, index);
  return llvm::to_vector_of<Amount, 4>(n.requiredList(name, index, since));
}

Exprs readSizes(NodeImporter &n, ArrayRef<Amount> amounts, StringRef name,
                const std::optional<Expr> &most) {
  if (llvm::all_of(amounts, std::mem_fn(&Amount::known)))
    return llvm::map_to_vector<4>(
        amounts, [&](const Amount &amount) { return n.sizes().simplify(*amount.known()); });
  EarlierReads reads(n);
  Exprs sizes;
  SmallVector<Value> scalars;
  Exprs symbols;
  for (const Amount &amount : amounts) {
    std::optional<Expr> size = amount.known() ? *amount.known() : reads.find(amount.scalar(n));
    if (!size) {
      SymbolBounds bounds{.name = name.str(), .upper = most ? most->asConstant() : std::nullopt};
      if (most && !bounds.upper)
        bounds.limit = *most + 1;
      size = n.sizes().declareFromData(bounds);
      scalars.push_back(amount.scalar(n));
      symbols.push_back(*size);
      reads.add(scalars.back(), *size);
    }
    sizes.push_back(*size);
  }
  if (!scalars.empty()) {
    auto asList = [&](Value scalar) { return n.view(scalar, {1}, {}); };
    auto names = llvm::map_to_vector(symbols, [](const Expr &size) { return *size.asSymbol(); });
    ReadSizesOp::create(n, n.getStrArrayAttr(names),
                        scalars.size() == 1 ? scalars.front()
                                            : n.concat(0, llvm::map_to_vector(scalars, asList)));
  }
  // A Range takes a negative count for 0. Now that it is not negative, the two are one size.
  for (auto [scalar, symbol] : llvm::zip_equal(scalars, symbols))
    if (std::optional<Expr> count = reads.find(greatest(n, {n, scalar}, 0).scalar(n)))
      n.sizes().demand(equal(symbol, *count), "a size is negative");
  return n.sizes().simplify(sizes);
}

Exprs readOffsets(NodeImporter &n, ArrayRef<Amount> amounts, StringRef name) {
  // A symbol is never negative, so each takes two.
  Amounts parts;
  for (const Amount &amount : amounts) {
    if (amount.known())
      parts.append({amount, 0});
    else
      parts.append({greatest(n, amount, 0), -least(n, greatest(n, amount, -INT64_MAX), 0)});
  }
  Exprs sizes = readSizes(n, parts, name);
  Exprs offsets;
  for (size_t index = 0; index < sizes.size(); index += 2)
    offsets.push_back(sizes[index] - sizes[index + 1]);
  return offsets;
}

void demandPositive(NodeImporter &n, const Amount &amount, const std::string &problem) {
  Amount flag = amount.known() ? amount : least(n, greatest(n, amount, 0), 1);
  n.sizes().demand(less(0, readSizes(n, flag, "valid", Expr(1)).front()), problem);
}

} // namespace fusec::onnx
