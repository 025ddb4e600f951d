#include "compiler/frontends/onnx/NodeImporter.h"

#include "compiler/frontends/onnx/Amounts.h"
#include "compiler/frontends/onnx/StorageTypes.h"
#include "dialects/fuse/ControlOps.h"
#include "runtime/memory/WeightFile.h"

#include <cstring>

using namespace mlir;

namespace fusec::onnx {
namespace {

Kinds kindOf(DType type) {
  if (type == DType::Bool)
    return Bools;
  if (isStorageType(type))
    return isMinifloat(type) ? Minifloats : SmallIntegers;
  if (isFloat(type))
    return Floats;
  return isUnsigned(type) ? UnsignedIntegers : SignedIntegers;
}

/// A list of any length counts, since its length is checked when it is given.
bool mayBeSmall(Value value) {
  Exprs sizes = sizesOf(value);
  std::optional<int64_t> count = product(sizes).asConstant();
  return count ? *count <= kMaxSmallElements : sizes.size() == 1;
}

APInt bitsAt(const Tensor &tensor, int64_t position) {
  size_t width = byteWidth(tensor.type);
  uint64_t bits = 0;
  std::memcpy(&bits, static_cast<const char *>(tensor.data) + position * width, width);
  return tensor.type == DType::Bool ? APInt(1, bits != 0) : APInt(8 * width, bits);
}

TypedAttr scalarAt(const Tensor &tensor, int64_t position, Type type) {
  if (auto real = dyn_cast<FloatType>(type))
    return FloatAttr::get(type, APFloat(real.getFloatSemantics(), bitsAt(tensor, position)));
  return IntegerAttr::get(type, bitsAt(tensor, position));
}

bool isSplat(const Tensor &tensor) {
  size_t width = byteWidth(tensor.type);
  const char *bytes = static_cast<const char *>(tensor.data);
  return std::equal(bytes + width, bytes + tensor.elementCount() * width, bytes);
}

} // namespace

Type typeFor(DType type, Builder &builder) {
  switch (type) {
  case DType::Bool:
    return builder.getI1Type();
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F32:
    return builder.getF32Type();
  case DType::F64:
    return builder.getF64Type();
  default:
    return builder.getIntegerType(8 * byteWidth(type));
  }
}

Operand rounded(GraphBuilder &builder, const Operand &operand) {
  return operand.with(builder.convert(operand, typeFor(operand.type, builder)));
}

NodeImporter::NodeImporter(ImportState &state, const Node &node, Role role)
    : GraphBuilder(state.builder), state(state), node(node), role(role),
      readInputs(node.inputs.size()) {
  // A hint about memory in the first opsets.
  ignoreAttribute("consumed_inputs");
}

bool NodeImporter::hasInput(size_t index) const {
  return index < inputCount() && (!standIns.empty() || node.inputs[index] != kAbsent);
}

bool NodeImporter::wantsOutput(size_t index) const {
  return index < node.outputs.size() && node.outputs[index] != kAbsent;
}

void NodeImporter::ignoreInput(size_t index) {
  if (hasInput(index) && standIns.empty())
    readInputs.set(index);
}

std::string NodeImporter::describeInput(size_t index) const {
  if (!standIns.empty())
    return fmt::format("operand {}", index);
  return fmt::format("input {} ('{}')", index, state.graph.valueNames[node.inputs[index]]);
}

const ModelValue &NodeImporter::inputValue(size_t index) {
  if (!hasInput(index))
    invalid("its input {} is missing", index);
  if (!standIns.empty())
    return standIns[index];
  readInputs.set(index);
  return state.values[node.inputs[index]];
}

/// Sizes may have been found equal since the value was made, and equal types drive fusion.
Operand NodeImporter::respell(const Operand &operand) {
  Exprs plain = sizes().simplify(operand.sizes());
  return operand.with(view(operand, plain, identityIndex(plain.size())));
}

/// ONNX Runtime skips the rounding of a Cast to f16 before an op that computes. Models that were
/// converted to f16 around a few f32 ops count on that.
Operand NodeImporter::forComputing(const Operand &operand) {
  if (!isNarrowFloat(operand.type) || operand.isUnrounded())
    return operand;
  Operation *op = operand.value.getDefiningOp();
  if (operand.type == DType::F16 &&
      isa_and_present<arith::TruncFOp, arith::SIToFPOp, arith::UIToFPOp>(op))
    return operand.with(convert(op->getOperand(0), getF32Type(), isa<arith::UIToFPOp>(op)));
  return cast(operand, operand.type);
}

Operand NodeImporter::input(size_t index, Kinds allowed) {
  const auto *operand = std::get_if<Operand>(&inputValue(index));
  if (!operand)
    invalid("its {} is a sequence or an empty optional, not a tensor", describeInput(index));
  if (role == Role::Moves && allowed == AnyKind)
    allowed = AnyType;
  if (!(kindOf(operand->type) & allowed) && standIns.empty())
    fail("its {} has the element type {}, which this op does not take; put a Cast in front of it",
         describeInput(index), toString(operand->type));
  return respell(role == Role::Computes ? forComputing(*operand) : *operand);
}

Operand NodeImporter::inputLike(size_t index, const Operand &like) {
  Operand operand = input(index, AnyType);
  if (operand.type != like.type)
    invalid("its {} has the element type {}, but needs {}", describeInput(index),
            toString(operand.type), toString(like.type));
  return operand;
}

Operand NodeImporter::scalarInput(size_t index, const Operand &like) {
  Operand operand = inputLike(index, like);
  sizes().demand(equal(product(operand.sizes()), 1),
                 fmt::format("its {} must have one element, but has the sizes {}",
                             describeInput(index), toString(operand.sizes())));
  return operand.with(view(operand, {}, Exprs(operand.rank(), 0)));
}

Operands NodeImporter::inputs(Kinds allowed) {
  Operands operands{input(0, allowed)};
  for (size_t index = 1; index < inputCount(); ++index)
    operands.push_back(inputLike(index, operands.front()));
  return operands;
}

Elements NodeImporter::knownInput(size_t index, Kinds allowed) {
  Operand operand = input(index, allowed);
  if (std::optional<Elements> elements = evaluator().evaluate(operand))
    return *elements;
  insistOnKnowing(operand,
                  fmt::format("its {} must be known before the model runs", describeInput(index)));
}

SmallVector<double> NodeImporter::realsInput(size_t index) {
  bool isDouble = input(index).type == DType::F64;
  return llvm::map_to_vector(knownInput(index, Floats), [&](const Element &element) -> double {
    const auto *fraction = std::get_if<Fraction>(&element);
    if (!fraction)
      return std::get<double>(element);
    auto numerator = static_cast<double>(sizes().fix(fraction->numerator));
    double quotient = numerator / static_cast<double>(sizes().fix(fraction->denominator));
    return isDouble ? quotient : static_cast<float>(quotient);
  });
}

std::optional<Tensor> NodeImporter::weightInput(size_t index) {
  auto parameter = input(index).value.getDefiningOp<ParameterOp>();
  const Tensor *weight = parameter ? &state.parameters.at(parameter.getKey().str()) : nullptr;
  return weight && weight->data ? std::optional(pinned(*weight)) : std::nullopt;
}

void NodeImporter::insistOnKnowing(Value value, const std::string &problem) const {
  std::vector<size_t> inputs;
  for (BlockArgument source : sourcesThroughSizes(value)) {
    if (isa<LoopOp>(source.getOwner()->getParentOp()))
      fail<DependsOnData>("{}, but changes from step to step of a loop", problem);
    inputs.push_back(source.getArgNumber());
    if (!mayBeSmall(source))
      fail<DependsOnData>(
          "{}, but depends on the data of the model's input '{}', which is not supported for an "
          "input of over {} elements; cut the model there, and pass the value as an input",
          problem, state.graph.inputs[inputs.back()].second.name, kMaxSmallElements);
  }
  if (!inputs.empty())
    throw NeedsValues(std::move(inputs));
  fail<DependsOnData>(
      "{}, but is computed from large tensors or by a loop, which is not supported; export the "
      "model with fixed sizes and constant folding",
      problem);
}

Expr NodeImporter::readSize(Value count, StringRef name, const std::optional<Expr> &most) {
  return readSizes(*this, Amount(*this, elementAt(*this, count, 0)), name, most).front();
}

Operand NodeImporter::delegate(void (*import)(NodeImporter &), ArrayRef<Operand> operands) {
  size_t count = results.size();
  standIns.assign(operands.begin(), operands.end());
  import(*this);
  standIns.clear();
  Operand result = std::get<Operand>(results[count]);
  results.resize(count);
  return result;
}

Exprs NodeImporter::sizesInput(size_t index) {
  return llvm::map_to_vector<4>(knownInput(index, SignedIntegers), [&](const Element &element) {
    return sizes().simplify(std::get<Expr>(element));
  });
}

Exprs NodeImporter::shapeInput(size_t index) {
  Exprs shape = readSizes(*this, amountsInput(*this, index), "size");
  for (const Expr &size : shape)
    sizes().demand(atMost(0, size), fmt::format("its {}, {}, has a negative entry",
                                                describeInput(index), toString(shape)));
  return shape;
}

Integers NodeImporter::numbersOf(ArrayRef<Expr> list) {
  return llvm::map_to_vector<4>(list, [&](const Expr &entry) { return sizes().fix(entry); });
}

Integers NodeImporter::integersInput(size_t index) { return numbersOf(sizesInput(index)); }

std::optional<Exprs> NodeImporter::movedList(StringRef name, size_t index, int64_t since) {
  if (opset() >= since)
    return hasInput(index) ? std::optional(sizesInput(index)) : std::nullopt;
  auto list = attribute<std::vector<int64_t>>(name);
  return list ? std::optional(Exprs(list->begin(), list->end())) : std::nullopt;
}

Exprs NodeImporter::requiredList(StringRef name, size_t index, int64_t since) {
  if (std::optional<Exprs> list = movedList(name, index, since))
    return *list;
  invalid("its {} '{}' is missing", opset() >= since ? "input" : "attribute", name.str());
}

const Attribute *NodeImporter::findAttribute(StringRef name) {
  readAttributes.insert(name);
  auto found = node.attributes.find(std::string_view(name));
  return found == node.attributes.end() ? nullptr : &found->second;
}

int64_t NodeImporter::integer(StringRef name, int64_t fallback) {
  return attribute<int64_t>(name).value_or(fallback);
}

bool NodeImporter::flag(StringRef name, bool fallback) {
  // Runtimes disagree on whether any other number is true.
  int64_t value = integer(name, fallback);
  if (value != 0 && value != 1)
    invalid("its attribute '{}' is {}, but must be 0 or 1", name.str(), value);
  return value == 1;
}

double NodeImporter::real(StringRef name, float fallback) {
  return attribute<float>(name).value_or(fallback);
}

std::string NodeImporter::choice(StringRef name, ArrayRef<StringRef> choices) {
  std::string text = attribute<std::string>(name).value_or(choices.front().str());
  if (!llvm::is_contained(choices, text))
    invalid("its attribute '{}' is \"{}\", but must be one of: {}", name.str(), text,
            llvm::join(choices, ", "));
  return text;
}

int64_t NodeImporter::axisIn(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    invalid("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

Integers NodeImporter::axesIn(ArrayRef<int64_t> axes, int64_t rank) {
  Integers result;
  for (int64_t axis : axes) {
    if (llvm::is_contained(result, axisIn(axis, rank)))
      invalid("axis {} is named twice", axis);
    result.push_back(axisIn(axis, rank));
  }
  return result;
}

Integers NodeImporter::setOfAxes(ArrayRef<int64_t> axes, int64_t rank) {
  Integers result = llvm::map_to_vector<4>(axes, [&](int64_t axis) { return axisIn(axis, rank); });
  llvm::sort(result);
  result.erase(llvm::unique(result), result.end());
  return result;
}

Operand NodeImporter::checkedResult(const Operand &result) {
  checkSizes(result.sizes());
  // With min and max in place of guesses, each op could double the length of a size's formula.
  constexpr unsigned kLongFormula = 24;
  Exprs shape = result.sizes();
  for (Expr &size : shape)
    if (size.complexity() > kLongFormula && sizes().isFromData(size))
      size = readSizes(*this, Amount(*this, iota({}, size)), "size").front();
  return result.with(evaluator().settle(view(result, shape, identityIndex(shape.size()))));
}

void NodeImporter::finish() {
  for (const std::string &name : llvm::make_first_range(node.attributes))
    if (!readAttributes.contains(name) && !name.starts_with("__"))
      fail("its attribute '{}' is not supported at opset {}; export the model again, with a "
           "recent opset",
           name, opset());
  for (size_t index = 0; index < inputCount(); ++index)
    if (hasInput(index) && !readInputs.test(index))
      invalid("it takes no {} at opset {}", describeInput(index), opset());
  for (auto [index, id] : llvm::enumerate(node.outputs)) {
    if (id == kAbsent)
      continue;
    if (index >= results.size())
      fail("its output {} ('{}') is not supported; export the model for inference", index,
           state.graph.valueNames[id]);
    if (auto *tensor = std::get_if<Operand>(&results[index]))
      *tensor = checkedResult(*tensor);
    state.values[id] = std::move(results[index]);
  }
}

void checkSizes(ArrayRef<Expr> sizes) {
  if (sizes.size() > kMaxRank)
    fail("a tensor has rank {}, and the limit is {}; merge some of its axes", sizes.size(),
         kMaxRank);
  // The widest element has 8 bytes, and a zero does not excuse the other sizes.
  Expr bytes = 8;
  for (const Expr &size : sizes)
    bytes = size == 0 ? bytes : bytes * (size.asConstant() ? size : 1);
  if (bytes.overflowed() || llvm::any_of(sizes, std::mem_fn(&Expr::overflowed)))
    invalid("the sizes of a tensor are too large");
  if (!llvm::all_of(sizes, isTractable))
    fail("a size is too long a formula of symbolic sizes, such as a sum of over 128; export the "
         "model with some of them fixed, or under one name");
}

Operand NodeImporter::cast(const Operand &from, DType to) {
  if (isStorageType(to))
    return from.type == to ? from : encoded(*this, from, to);
  if (isStorageType(from.type))
    return cast(decoded(*this, from), to);
  Type element = typeFor(isNarrowFloat(to) ? DType::F32 : to, *this);
  return {evaluator().settle(convert(from, element, isUnsigned(from.type), isUnsigned(to))), to};
}

void NodeImporter::holdAlike(MutableArrayRef<Operand> operands) {
  if (llvm::any_of(operands, std::mem_fn(&Operand::isUnrounded)))
    for (Operand &operand : operands)
      operand = cast(operand, operand.type);
}

Operand NodeImporter::widened(const Operand &from) {
  return cast(from, isFloat(from.type) && from.type != DType::F64 ? DType::F32 : DType::F64);
}

Operand NodeImporter::stored(const Tensor &tensor) {
  DType dtype = tensor.type;
  Type element = typeFor(dtype, *this);
  Exprs shape(tensor.sizes.begin(), tensor.sizes.end());
  checkSizes(shape);
  int64_t count = tensor.elementCount();
  if (count == 0 || (tensor.data && isSplat(tensor)))
    return {constant(count ? scalarAt(tensor, 0, element) : getZeroAttr(element), shape), dtype};

  RankedTensorType type = tensorType(shape, element);
  if (count <= kMaxSmallElements) {
    SmallVector<mlir::Attribute> scalars;
    for (int64_t position = 0; position < count; ++position)
      scalars.push_back(scalarAt(tensor, position, element));
    return {make<arith::ConstantOp>(DenseElementsAttr::get(type, scalars)), dtype};
  }
  // A table of positions, through which a Gather becomes a view.
  if (dtype == DType::I64 && tensor.data)
    if (std::optional<Expr> formula =
            findProgression(shape, [&](int64_t i) { return bitsAt(tensor, i).getSExtValue(); }))
      return {iota(shape, *formula), dtype};

  std::string key = wantsOutput(0) ? state.graph.valueNames[node.outputs.front()] : node.name;
  // Inlining may give two values one name.
  while (!state.parameters.emplace(key, tensor).second)
    key += fmt::format(".{}", state.parameters.size());
  return {make<ParameterOp>(type, key), dtype};
}

Exprs NodeImporter::broadcastSizes(ArrayRef<Expr> a, ArrayRef<Expr> b) {
  if (a == b)
    return Exprs(a);
  std::string problem =
      fmt::format("the sizes {} and {} do not broadcast", toString(a), toString(b));
  Exprs result(a.size() >= b.size() ? a : b);
  for (auto [left, right, size] :
       llvm::zip(llvm::reverse(a), llvm::reverse(b), llvm::reverse(result)))
    size = sizes().broadcast(left, right, problem);
  return sizes().simplify(result);
}

void NodeImporter::broadcastTogether(MutableArrayRef<Operand> operands) {
  Exprs common;
  for (const Operand &operand : operands)
    common = broadcastSizes(common, operand.sizes());
  for (Operand &operand : operands)
    operand = broadcastTo(operand, common);
}

Operand NodeImporter::broadcastTo(const Operand &operand, ArrayRef<Expr> target) {
  Exprs from = operand.sizes();
  if (ArrayRef<Expr>(from) == target)
    return operand;
  std::string problem =
      fmt::format("the sizes {} do not broadcast to {}", toString(from), toString(target));
  if (from.size() > target.size())
    invalid("{}", problem);
  Exprs map;
  for (auto [axis, size] : llvm::enumerate(from)) {
    size_t targetAxis = target.size() - from.size() + axis;
    map.push_back(Expr::variable(targetAxis) *
                  sizes().broadcastStep(size, target[targetAxis], problem));
  }
  return operand.with(view(operand, target, map));
}

Operand NodeImporter::withSizes(const Operand &operand, ArrayRef<Expr> target) {
  Exprs from = operand.sizes();
  std::string problem = fmt::format("an input has the sizes {}, where {} are needed",
                                    toString(from), toString(target));
  if (from.size() != target.size())
    invalid("{}", problem);
  for (auto [size, needed] : llvm::zip(from, target))
    sizes().demand(equal(size, needed), problem);
  return operand.with(view(operand, target, identityIndex(target.size())));
}

Operand NodeImporter::join(int64_t axis, ArrayRef<Operand> given) {
  Operands operands(given);
  holdAlike(operands);
  const Operand &first = operands.front();
  Exprs common = first.sizes();
  SmallVector<Value> pieces;
  for (const Operand &operand : operands) {
    if (operand.rank() != first.rank())
      invalid("cannot join the sizes {} and {}", toString(first.sizes()),
              toString(operand.sizes()));
    common[axis] = operand.size(axis);
    Value piece = withSizes(operand, common);
    if (common[axis] != 0)
      pieces.push_back(piece);
  }
  return pieces.empty() ? first : first.with(concat(axis, pieces));
}

Operand NodeImporter::unsqueeze(const Operand &operand, ArrayRef<int64_t> axes) {
  Exprs from = operand.sizes();
  Exprs result;
  Exprs map;
  for (int64_t axis = 0; axis < operand.rank() + std::ssize(axes); ++axis) {
    bool isNew = llvm::is_contained(axes, axis);
    result.push_back(isNew ? 1 : from[map.size()]);
    if (!isNew)
      map.push_back(Expr::variable(axis));
  }
  return operand.with(view(operand, result, map));
}

Operand NodeImporter::squeeze(const Operand &operand, ArrayRef<int64_t> axes) {
  Exprs result;
  Exprs map;
  for (auto [axis, size] : llvm::enumerate(operand.sizes())) {
    if (llvm::is_contained(axes, static_cast<int64_t>(axis))) {
      sizes().demand(equal(size, 1),
                     fmt::format("axis {} has the size {}, not 1", axis, size.str()));
      map.push_back(0);
    } else {
      map.push_back(Expr::variable(result.size()));
      result.push_back(size);
    }
  }
  return operand.with(view(operand, result, map));
}

Expr NodeImporter::divideEvenly(const Expr &total, const Expr &parts, const std::string &problem) {
  if (std::optional<Expr> exact = exactQuotient(total, parts); exact && !parts.asConstant())
    return *exact;
  sizes().demand(less(0, parts), problem);
  sizes().demand(equal(mod(total, parts), 0), problem);
  return sizes().simplify(floorDiv(total, parts));
}

Operand NodeImporter::apply(StringRef name, ArrayRef<Operand> operands,
                            ArrayRef<NamedAttribute> options) {
  const Operand &first = operands.front();
  return first.with(composite(name, valuesOf(operands), first.value.getType(), options));
}

ResultRange NodeImporter::compositeWithResults(StringRef name, ValueRange operands,
                                               TypeRange results,
                                               ArrayRef<NamedAttribute> options) {
  return CompositeOp::create(*this, results, name, operands, getDictionaryAttr(options))
      .getResults();
}

NamedAttribute NodeImporter::flagOption(StringRef name, bool isSet) {
  return getNamedAttr(name, getBoolAttr(isSet));
}

NamedAttribute NodeImporter::option(StringRef name, double number) {
  return getNamedAttr(name, getF64FloatAttr(number));
}

NamedAttribute NodeImporter::option(StringRef name, StringRef text) {
  return getNamedAttr(name, getStringAttr(text));
}

NamedAttribute NodeImporter::option(StringRef name, ArrayRef<int64_t> axes) {
  return getNamedAttr(name, getDenseI64ArrayAttr(axes));
}

NamedAttribute NodeImporter::option(StringRef name, ArrayRef<Expr> list) {
  return getNamedAttr(name, SizesAttr::get(getContext(), list));
}

} // namespace fusec::onnx
