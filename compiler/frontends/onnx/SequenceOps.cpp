// ONNX ops on sequences. One is a list of tensors while its length and the positions in it are
// known, and is packed once they are not.
#include "compiler/frontends/onnx/ControlFlow.h"
#include "compiler/frontends/onnx/Ops.h"
#include "compiler/frontends/onnx/Region.h"
#include "compiler/frontends/onnx/Sequences.h"

using namespace mlir;

namespace fusec::onnx {
namespace {

constexpr int64_t kMaxListLength = 4096;

using List = std::vector<Operand>;

bool isSequence(const ModelValue &value) {
  return std::holds_alternative<List>(value) || std::holds_alternative<PackedSequence>(value);
}

const ModelValue &sequenceInput(NodeImporter &n) {
  if (!isSequence(n.inputValue(0)))
    invalid("its {} is not a sequence", n.describeInput(0));
  return n.inputValue(0);
}

Expr lengthOf(NodeImporter &n, const ModelValue &sequence) {
  const auto *list = std::get_if<List>(&sequence);
  return list ? std::ssize(*list) : n.sizes().simplify(std::get<PackedSequence>(sequence).length());
}

/// The tensors of a sequence, if it is a list or can be one without reading its sizes.
std::optional<List> asList(NodeImporter &n, const ModelValue &sequence) {
  const auto *packed = std::get_if<PackedSequence>(&sequence);
  if (!packed)
    return std::get<List>(sequence);
  std::optional<int64_t> length = lengthOf(n, sequence).asConstant();
  if (packed->table || !length || *length > kMaxListLength)
    return std::nullopt;
  List list;
  for (int64_t position = 0; position < *length; ++position)
    list.push_back(tensorAt(n, *packed, position));
  return list;
}

/// Not for an empty list.
PackedSequence asPacked(NodeImporter &n, const ModelValue &sequence) {
  const auto *list = std::get_if<List>(&sequence);
  if (list && !canPack(*list))
    fail<DependsOnData>("the tensors of its sequence differ in rank, so a position in it must be "
                        "known before the model runs");
  return list ? pack(n, *list, varyingAxes(n, *list)) : std::get<PackedSequence>(sequence);
}

Operand positionInput(NodeImporter &n, size_t index) {
  return n.cast(n.scalarInput(index, n.input(index, SignedIntegers)), DType::I64);
}

/// Input `index` as a position from 0 to `last` in the sequence.
Expr positionIn(NodeImporter &n, size_t index, const ModelValue &sequence, const Expr &last) {
  Expr length = lengthOf(n, sequence);
  Operand given = positionInput(n, index);
  const auto *list = std::get_if<List>(&sequence);
  std::optional<Elements> known = n.evaluator().evaluate(given);
  if (!known && list && !canPack(*list))
    n.insistOnKnowing(given, "the tensors of its sequence differ in rank, so its position must be "
                             "known before the model runs");
  Expr position = known ? n.sizes().simplify(std::get<Expr>(known->front())) : 0;
  if (list && !canPack(*list))
    position = n.sizes().fix(position);
  std::optional<bool> isNegative = known ? n.sizes().tryDecide(less(position, 0)) : std::nullopt;
  std::string problem =
      n.sizes().isFromData(length)
          ? "its position is out of range for its sequence"
          : fmt::format("its position is out of range for a sequence of {}", length.str());
  if (isNegative) {
    position = *isNegative ? position + length : position;
    n.sizes().demand(atMost(0, position), problem);
  } else {
    Value wraps = n.make<arith::CmpIOp>(arith::CmpIPredicate::slt, given.value, n.iota({}, 0));
    Value wrapped = n.make<arith::AddIOp>(given.value, n.iota({}, length));
    position = n.readSize(n.make<arith::SelectOp>(wraps, wrapped, given.value), "position");
  }
  n.sizes().demand(atMost(position, last), problem);
  return n.sizes().simplify(position);
}

/// The sequence with `added` in place of its tensors from `first` up to `end`.
ModelValue splice(NodeImporter &n, const ModelValue &sequence, const Expr &first, const Expr &end,
                  ArrayRef<Operand> added) {
  if (std::optional<List> list = first.asConstant() ? asList(n, sequence) : std::nullopt) {
    auto place =
        list->erase(list->begin() + first.constantTerm(), list->begin() + end.constantTerm());
    list->insert(place, added.begin(), added.end());
    return *list;
  }
  PackedSequence packed = asPacked(n, sequence);
  if (!added.empty() && added.front().rank() != packed.rank())
    fail<DependsOnData>("it puts a tensor of rank {} among those of rank {}, so the length of the "
                        "sequence and its position must be known before the model runs",
                        added.front().rank(), packed.rank());
  Expr length = lengthOf(n, packed);
  PackedSequence result = first == length ? packed : subsequence(n, packed, 0, first);
  if (!added.empty())
    result = joinSequences(n, result, pack(n, added, {}));
  return end == length ? result : joinSequences(n, result, subsequence(n, packed, end, length));
}

ModelValue append(NodeImporter &n, const ModelValue &sequence, const Operand &added) {
  Expr length = lengthOf(n, sequence);
  return splice(n, sequence, length, length, added);
}

Operand elementOf(NodeImporter &n, const ModelValue &sequence, const Expr &position) {
  const auto *list = std::get_if<List>(&sequence);
  if (list && position.asConstant())
    return (*list)[position.constantTerm()];
  return tensorAt(n, asPacked(n, sequence), position);
}

void sequenceAt(NodeImporter &n) {
  const ModelValue &sequence = sequenceInput(n);
  // A gather needs no size to be read.
  if (const auto *packed = std::get_if<PackedSequence>(&sequence); packed && !packed->table)
    return n.output(take(n, packed->rows, 0, positionInput(n, 1)));
  n.output(elementOf(n, sequence, positionIn(n, 1, sequence, lengthOf(n, sequence) - 1)));
}

void sequenceConstruct(NodeImporter &n) {
  Operands operands = n.inputs(AnyKind);
  n.output(List(operands.begin(), operands.end()));
}

void sequenceEmpty(NodeImporter &n) {
  n.ignoreAttribute("dtype");
  n.output(List());
}

void sequenceInsert(NodeImporter &n) {
  const ModelValue &sequence = sequenceInput(n);
  const auto *list = std::get_if<List>(&sequence);
  Operand added = !list           ? n.inputLike(1, std::get<PackedSequence>(sequence).rows)
                  : list->empty() ? n.input(1)
                                  : n.inputLike(1, list->front());
  Expr length = lengthOf(n, sequence);
  Expr position = n.hasInput(2) ? positionIn(n, 2, sequence, length) : length;
  position = length == 0 ? 0 : position;
  n.output(splice(n, sequence, position, position, added));
}

void sequenceErase(NodeImporter &n) {
  const ModelValue &sequence = sequenceInput(n);
  Expr last = lengthOf(n, sequence) - 1;
  n.sizes().demand(atMost(0, last), "its sequence is empty");
  Expr position = n.hasInput(1) ? positionIn(n, 1, sequence, last) : last;
  n.output(splice(n, sequence, position, position + 1, {}));
}

void sequenceLength(NodeImporter &n) {
  n.output(Operand{n.iota({}, lengthOf(n, sequenceInput(n))), DType::I64});
}

/// Moves the first axis of `rows` to `axis`.
Operand rowsAlong(NodeImporter &n, const Operand &rows, int64_t axis) {
  Integers order = axesBetween(1, rows.rank());
  order.insert(order.begin() + axis, 0);
  return rows.with(n.transpose(rows, order));
}

Operand joinPacked(NodeImporter &n, const PackedSequence &sequence, int64_t axis, bool isNewAxis) {
  if (isNewAxis && !sequence.table)
    return rowsAlong(n, sequence.rows, axis);
  if (!isNewAxis && (!sequence.table || sequence.varying == Integers{axis}))
    return rowsAlong(n, repack(n, sequence, axis).rows, axis);

  // Sizes that must agree are not known to, so each tensor is checked as it is added.
  n.sizes().demand(less(0, sequence.length()), "its sequence is empty");
  auto piece = [&](const Expr &position) {
    Operand tensor = tensorAt(n, sequence, position);
    return isNewAxis ? n.unsqueeze(tensor, axis) : tensor;
  };
  auto addNext = [&](const Expr &step, const ModelValues &done) -> LoopValues {
    return {.carried = {n.join(axis, {std::get<Operand>(done.front()), piece(step + 1)})}};
  };
  return std::get<Operand>(
      importLoop(n, sequence.length() - 1, {.carried = {piece(0)}}, addNext).carried.front());
}

void concatFromSequence(NodeImporter &n) {
  auto axis = n.requiredAttribute<int64_t>("axis");
  bool isNewAxis = n.flag("new_axis");
  if (const auto *packed = std::get_if<PackedSequence>(&sequenceInput(n)))
    return n.output(joinPacked(n, *packed, n.axisIn(axis, packed->rank() + isNewAxis), isNewAxis));
  List list = std::get<List>(sequenceInput(n));
  if (list.empty())
    invalid("its sequence is empty");
  if (isNewAxis)
    for (Operand &operand : list)
      operand = n.unsqueeze(operand, n.axisIn(axis, operand.rank() + 1));
  n.output(n.join(n.axisIn(axis, list.front().rank()), list));
}

/// `rows` has the axis to be split in front.
ModelValue splitEvenly(NodeImporter &n, const Operand &x, const Operand &rows, int64_t axis,
                       const Expr &each) {
  Expr total = rows.size(0);
  n.sizes().demand(less(0, each), "its pieces must have a positive length");
  Expr count = n.sizes().simplify(ceilDiv(total, each));
  if (n.sizes().known(equal(mod(total, each), 0)) == true) {
    Exprs sizes = x.sizes();
    Exprs map = identityIndex(x.rank() + 1);
    map[axis + 1] = map.front() * each + map[axis + 1];
    sizes[axis] = each;
    sizes.insert(sizes.begin(), count);
    return PackedSequence{{}, x.with(n.view(x, sizes, ArrayRef(map).drop_front()))};
  }
  if (count.asConstant().value_or(kMaxListLength + 1) <= kMaxListLength)
    return cut(n, x, axis, evenLengths(total, count.constantTerm(), each));
  return PackedSequence{
      {axis}, rows, n.iota({count, 1}, min(each, total - Expr::variable(0) * each))};
}

void splitToSequence(NodeImporter &n) {
  Operand x = n.input(0);
  int64_t axis = n.axisIn(n.integer("axis", 0), x.rank());
  Integers order = axesBetween(0, x.rank());
  std::rotate(order.begin(), order.begin() + axis, order.begin() + axis + 1);
  Operand rows = x.with(n.transpose(x, order));
  bool keepsAxis = n.flag("keepdims", true);
  if (!n.hasInput(1))
    return n.output(keepsAxis ? splitEvenly(n, x, rows, axis, 1) : PackedSequence{{}, rows});

  Operand lengths = n.cast(n.input(1, SignedIntegers), DType::I64);
  if (lengths.rank() == 0) {
    std::optional<Elements> known = n.evaluator().evaluate(lengths);
    Expr each = known ? std::get<Expr>(known->front()) : n.readSize(lengths, "length");
    // The specification ignores keepdims here, but PyTorch writes `unbind` so, and ONNX Runtime
    // agrees.
    if (!keepsAxis && each == 1)
      return n.output(PackedSequence{{}, rows});
    return n.output(splitEvenly(n, x, rows, axis, n.sizes().simplify(each)));
  }
  if (lengths.rank() != 1)
    invalid("its {} has rank {}, not 0 or 1", n.describeInput(1), lengths.rank());
  std::string problem = "its lengths must not be negative, and must add up to the size of the axis";
  // PyTorch writes `repeat_interleave` with a list of ones.
  if (auto same = dyn_cast_if_present<IntegerAttr>(splatValue(lengths));
      same && same.getInt() > 0) {
    n.sizes().demand(equal(lengths.size(0) * same.getInt(), rows.size(0)), problem);
    return n.output(splitEvenly(n, x, rows, axis, same.getInt()));
  }
  // To evaluate a list of symbolic length, the model would be compiled for each length.
  if (n.sizes().simplify(lengths.size(0)).asConstant() && n.evaluator().evaluate(lengths))
    return n.output(cut(n, x, axis, n.sizesInput(1)));
  // A length that is negative or too long counts as one more than all, so no sum can hide it.
  Value capped = n.make<arith::MinUIOp>(lengths.value, n.iota(lengths.sizes(), rows.size(0) + 1));
  n.sizes().demand(equal(n.readSize(n.reduce(Combiner::Sum, capped, 0), "total"), rows.size(0)),
                   problem);
  n.output(PackedSequence{{axis}, rows, n.unsqueeze(lengths, 1)});
}

void sequenceMap(NodeImporter &n) {
  const Body &body = findBody(n, "body");
  if (body.outputs.size() != n.outputCount())
    invalid("it has {} outputs, but its body gives {}", n.outputCount(), body.outputs.size());
  Expr length = lengthOf(n, sequenceInput(n));
  ModelValues inputs;
  for (size_t index = 0; index < n.inputCount(); ++index) {
    inputs.push_back(n.inputValue(index));
    if (isSequence(inputs.back()))
      length =
          n.sizes().unify(length, lengthOf(n, inputs.back()), "its sequences differ in length");
  }
  auto mapOne = [&](const Expr &position, const ModelValues &done) {
    ModelValues arguments = inputs;
    for (ModelValue &argument : arguments)
      if (isSequence(argument))
        argument = elementOf(n, argument, position);
    LoopValues next;
    for (auto [sequence, result] : llvm::zip_equal(done, importBody(n, body, arguments))) {
      if (!isSequence(sequence) || !std::holds_alternative<Operand>(result))
        fail<DependsOnData>("each output of its body must be a tensor of one rank");
      next.carried.push_back(append(n, sequence, std::get<Operand>(result)));
    }
    return next;
  };
  LoopValues results{.carried = ModelValues(n.outputCount(), List())};
  // The tensors of a list keep sizes of their own, so each has its own code.
  if (llvm::any_of(inputs, [](auto &input) { return std::holds_alternative<List>(input); }))
    for (int64_t position = 0; position < n.sizes().fix(length); ++position)
      results = mapOne(position, results.carried);
  else
    results = importLoop(n, length, results, mapOne, {.node = &n.source()});
  for (const ModelValue &result : results.carried)
    n.output(result);
}

constexpr OpImporter kOps[] = {
    {"ConcatFromSequence", concatFromSequence}, {"SequenceAt", sequenceAt},
    {"SequenceConstruct", sequenceConstruct},   {"SequenceEmpty", sequenceEmpty},
    {"SequenceErase", sequenceErase},           {"SequenceInsert", sequenceInsert},
    {"SequenceLength", sequenceLength},         {"SequenceMap", sequenceMap},
    {"SplitToSequence", splitToSequence},
};

} // namespace

ArrayRef<OpImporter> sequenceOps() { return kOps; }

} // namespace fusec::onnx
