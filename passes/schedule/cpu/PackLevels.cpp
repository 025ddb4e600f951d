#include "passes/schedule/cpu/PackLevels.h"

#include "dialects/fuse/KeepPacked.h"
#include "dialects/fuse/SkipZeros.h"
#include "passes/common/GraphUtils.h"
#include "passes/schedule/cpu/Dequantization.h"
#include "passes/schedule/cpu/PackedMatmul.h"
#include "passes/stages/Lowering.h"

#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace fusec {
namespace {

/// The ops that make `value` from what is stored anyway, operands first.
void collectOps(Value value, llvm::SetVector<Operation *> &ops, llvm::SetVector<Value> &inputs,
                unsigned depth = 0) {
  constexpr unsigned kMostDepth = 64;
  Operation *op = value.getDefiningOp();
  if (ops.contains(op) || inputs.contains(value))
    return;
  if (!op || !isLowerable(op) || op->getNumResults() != 1 || depth == kMostDepth ||
      !(isElementwise(op) || isa<ViewOp, IotaOp, ConcatOp, GatherOp, arith::ConstantOp>(op))) {
    inputs.insert(value);
    return;
  }
  for (Value operand : op->getOperands())
    collectOps(operand, ops, inputs, depth + 1);
  ops.insert(op);
}

/// One kernel does it all, so that no level ever takes a byte of its own.
Value outlinePacking(GraphBuilder &builder, Value packed, unsigned number) {
  llvm::SetVector<Operation *> ops;
  llvm::SetVector<Value> inputs;
  collectOps(packed, ops, inputs);
  return outlineKernel(builder, builder.getLoc(), "pack_" + std::to_string(number),
                       ops.getArrayRef(), inputs.getArrayRef(), packed)
      .getResult(0);
}

/// Builds the dequantised weights anew, from packed tensors.
class WeightsBuilder {
public:
  using Store = function_ref<Value(function_ref<Value()> make)>;

  /// `store` gives the packed tensor that `make` describes.
  WeightsBuilder(GraphBuilder &builder, Value weights, ArrayRef<int64_t> order,
                 const Dequantization &form, int64_t width, Store store)
      : builder(builder), form(form), store(store), sizes(sizesOf(weights)),
        domain(Ranges().over(sizes)), batchAxes(order.drop_back(2)), depthAxis(order.end()[-2]),
        columnAxis(order.back()), words{bitsFor(form.levels), width} {}

  /// Whether no word has levels of two blocks.
  bool hasWholeWords() const {
    auto fits = [&](const Access &table) {
      return !table.tensor || *blockOf(table, depthAxis, domain) >= words.depth();
    };
    return fits(form.zero) &&
           llvm::all_of(form.steps, [&](const auto &step) { return fits(step.table); });
  }

  Value build() {
    Value x = builder.convert(unpackLevels(), builder.getF32Type());
    if (Value zero = unpackZero())
      x = builder.make<arith::SubFOp>(x, zero);
    if (form.rounding)
      x = builder.convert(x, form.rounding);
    for (const auto &[op, side, table] : form.steps) {
      x = builder.convert(x, elementTypeOf(op->getResult(0)));
      if (!table.tensor)
        continue;
      std::array operands = {x, unpackTable(table)};
      x = builder
              .create(builder.getLoc(), op->getName().getIdentifier(),
                      {operands[side], operands[1 - side]}, x.getType(), op->getAttrs())
              ->getResult(0);
    }
    return builder.widen(x);
  }

private:
  static unsigned bitsFor(const IntegerAccess &levels) {
    return llvm::bit_ceil<unsigned>(
        std::max(2, llvm::bit_width<uint64_t>(levels.greatest - levels.least)));
  }

  /// As [batch..., panels, `length`, width], where line `i` has depth `depthOf(i)`. What lies past
  /// an edge repeats it.
  Value inPanels(const Access &access, const Expr &length,
                 function_ref<Expr(const Expr &)> depthOf) {
    Exprs panels;
    Exprs index(sizes.size());
    for (int64_t axis : batchAxes) {
      index[axis] = Expr::variable(panels.size());
      panels.push_back(sizes[axis]);
    }
    unsigned first = panels.size();
    panels.append({ceilDiv(sizes[columnAxis], words.width), length, words.width});
    index[depthAxis] = min(depthOf(Expr::variable(first + 1)), sizes[depthAxis] - 1);
    index[columnAxis] =
        min(Expr::variable(first) * words.width + Expr::variable(first + 2), sizes[columnAxis] - 1);
    return builder.view(builder.view(access.tensor, sizes, access.index), panels,
                        Ranges().over(panels).simplify(index));
  }

  /// The inverse, where `run` depths share a line.
  Value fromPanels(Value panels, const Expr &run) {
    Exprs index = llvm::map_to_vector<4>(batchAxes, Expr::variable);
    Expr column = Expr::variable(columnAxis);
    index.append({floorDiv(column, words.width), floorDiv(Expr::variable(depthAxis), run),
                  mod(column, words.width)});
    return builder.view(panels, sizes, index);
  }

  /// In i32, counted from the least level.
  Value rebase(Value integers, bool isUnsigned) {
    Value wide = builder.convert(integers, builder.getI32Type(), isUnsigned);
    return builder.make<arith::SubIOp>(wide, number(wide, form.levels.least));
  }

  Value number(Value like, int64_t value) {
    return builder.constantLike(like, static_cast<double>(value));
  }

  Value packLevels() {
    Value word;
    for (int64_t place = 0; place < words.depth(); ++place) {
      Value levels = inPanels(form.levels, words.linesFor(sizes[depthAxis].constantTerm()),
                              [&](const Expr &line) { return line * words.depth() + place; });
      Value part = rebase(levels, form.levels.isUnsigned);
      part = builder.make<arith::ShLIOp>(part, number(part, words.shiftOf(place).constantTerm()));
      word = word ? builder.make<arith::OrIOp>(word, part) : part;
    }
    return word;
  }

  Value unpackLevels() {
    Value word = fromPanels(store([&] { return packLevels(); }), words.depth());
    Value shift = builder.convert(builder.iota(sizes, words.shiftOf(Expr::variable(depthAxis))),
                                  builder.getI32Type());
    return builder.make<arith::AndIOp>(builder.make<arith::ShRUIOp>(word, shift),
                                       number(word, words.mask()));
  }

  /// Stores `prepare` of one element for each block.
  Value repack(const Access &table, function_ref<Value(Value)> prepare) {
    int64_t block = std::min(*blockOf(table, depthAxis, domain), sizes[depthAxis].constantTerm());
    Value panels = store([&] {
      return prepare(inPanels(table, ceilDiv(sizes[depthAxis], block),
                              [&](const Expr &line) { return line * block; }));
    });
    return fromPanels(panels, block);
  }

  /// Null for 0.
  Value unpackZero() {
    int64_t least = form.zero.least - form.levels.least;
    int64_t greatest = form.zero.greatest - form.levels.least;
    if (least == greatest)
      return least == 0
                 ? Value()
                 : builder.constant(builder.getF32FloatAttr(static_cast<float>(least)), sizes);
    bool fitsByte = least >= 0 && greatest <= UINT8_MAX;
    Value zero = repack(form.zero, [&](Value given) {
      Value wide = rebase(given, form.zero.isUnsigned);
      return fitsByte ? builder.convert(wide, builder.getI8Type()) : wide;
    });
    return builder.convert(zero, builder.getF32Type(), fitsByte);
  }

  Value unpackTable(Access table) {
    if (TypedAttr constant = splatValue(table.tensor))
      return builder.constant(constant, sizes);
    Type type = elementTypeOf(table.tensor);
    // Narrow scales stay narrow.
    if (auto widening = table.tensor.getDefiningOp<arith::ExtFOp>())
      table = throughViews({widening.getIn(), table.index}, domain);
    return builder.convert(repack(table, [](Value given) { return given; }), type);
  }

  GraphBuilder &builder;
  const Dequantization &form;
  Store store;
  Exprs sizes;
  Ranges domain;
  ArrayRef<int64_t> batchAxes;
  unsigned depthAxis;
  unsigned columnAxis;
  WordLayout words;
};

bool isScaled(const Dequantization &form) {
  if (form.steps.empty())
    return !form.rounding;
  Operation *op = form.steps.front().op;
  return (!form.rounding || form.rounding.isF32()) && form.steps.size() == 1 &&
         isa<arith::MulFOp>(op) && elementTypeOf(op->getResult(0)).isF32();
}

/// If activations are bytes less a zero point, times a scale, the same in signed bytes and for one
/// contraction alone.
Value dequantizeApart(GraphBuilder &builder, Value activations, unsigned depthAxis) {
  std::optional<Dequantization> form =
      findDequantization(activations, depthAxis, rangesAround(&*builder.getInsertionPoint()));
  if (!form || !isScaled(*form) || !elementTypeOf(form->levels.tensor).isInteger(8))
    return nullptr;
  int64_t middle = form->levels.isUnsigned ? -INT8_MIN : 0;
  const IntegerAccess &zero = form->zero;
  if (!llvm::isInt<8>(zero.least - middle) || !llvm::isInt<8>(zero.greatest - middle))
    return nullptr;
  Exprs sizes = sizesOf(activations);
  // Even a view that changes nothing ends what the contraction's kernel must hold.
  auto view = [&](const Access &access) {
    return builder.make<ViewOp>(
        tensorType(sizes, elementTypeOf(access.tensor)), access.tensor,
        IndexMapAttr::get(builder.getContext(), sizes.size(), access.index));
  };
  auto centred = [&](Value bytes) {
    if (middle != 0)
      bytes = builder.make<arith::SubIOp>(bytes, builder.constantLike(bytes, INT8_MIN));
    return builder.convert(bytes, builder.getF32Type());
  };
  Value levels = view(form->levels);
  Value x = centred(levels);
  if (zero.least != zero.greatest)
    x = builder.make<arith::SubFOp>(
        x, centred(builder.convert(view(zero), builder.getI8Type(), zero.isUnsigned)));
  else if (zero.least != middle)
    x = builder.make<arith::SubFOp>(
        x, centred(builder.constantLike(levels, static_cast<double>(zero.least))));
  return form->steps.empty() ? x : builder.make<arith::MulFOp>(x, view(form->steps.front().table));
}

} // namespace

bool LevelPacker::pack(ContractOp contract, ArrayRef<int64_t> order) {
  Value weights = contract.getRhs();
  int64_t depthAxis = order.end()[-2];
  Exprs sizes = sizesOf(weights);
  if (!isa<FloatType>(elementTypeOf(weights)) || skipsZeros(contract) || product(sizes) == 0 ||
      sizes[order.back()] == 1)
    return false;
  std::optional<Dequantization> form = findDequantization(weights, depthAxis, Ranges());
  if (!form)
    return false;

  GraphBuilder builder(contract);
  Equation letters = contract.getLetters();
  Value activations = isScaled(*form) ? dequantizeApart(builder, contract.getLhs(),
                                                        letters.lhs.find(letters.rhs[depthAxis]))
                                      : Value();
  auto [entry, isNew] = stored.try_emplace({weights, builder.getDenseI64ArrayAttr(order)});
  Panels &panels = entry->second;
  if (isNew)
    panels.width =
        panelWidthFor(sizes[order.back()].constantTerm(), activations != nullptr, target);
  size_t next = 0;
  auto store = [&](function_ref<Value()> make) {
    if (next == panels.tensors.size())
      panels.tensors.push_back(outlinePacking(builder, make(), kernelCount++));
    return panels.tensors[next++];
  };
  WeightsBuilder rebuilder(builder, weights, order, *form, panels.width, store);
  if (!rebuilder.hasWholeWords())
    return false;

  SmallVector<int64_t> packedOperands = {1};
  if (activations)
    packedOperands.insert(packedOperands.begin(), 0);
  contract->setAttr(kKeepPackedAttr, builder.getDenseI64ArrayAttr(packedOperands));
  contract.getLhsMutable().set(activations ? activations : builder.widen(contract.getLhs()));
  contract.getRhsMutable().set(rebuilder.build());

  // Narrow floats are summed in f32 anyway.
  Value sums = contract.getResult();
  if (Type narrow = elementTypeOf(sums); !narrow.isF32()) {
    sums.setType(tensorType(sizesOf(sums), builder.getF32Type()));
    builder.setInsertionPointAfter(contract);
    Value rounded = builder.convert(sums, narrow);
    sums.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
  }
  return true;
}

} // namespace fusec
