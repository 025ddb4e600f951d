// The verifiers. A bare `?` passes here, and is checked again once size inference has named it.
#include "dialects/fuse/ControlOps.h"
#include "dialects/fuse/FuseAttrs.h"
#include "dialects/fuse/Schedules.h"

#include "mlir/IR/Builders.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "dialects/fuse/FuseOps.cpp.inc"

namespace fusec {
namespace {

using Size = std::optional<Expr>;

/// A bare `?` has no value.
SmallVector<Size> knownSizes(Type type) {
  if (hasSizes(type))
    return llvm::to_vector_of<Size>(sizesOf(type));
  SmallVector<Size> sizes;
  for (int64_t size : cast<RankedTensorType>(type).getShape())
    sizes.push_back(ShapedType::isDynamic(size) ? Size() : Size(size));
  return sizes;
}

bool agree(const Size &a, const Size &b) { return !a || !b || *a == *b; }

bool allAgree(ArrayRef<Size> a, ArrayRef<Size> b) { return llvm::equal(a, b, agree); }

std::string spell(ArrayRef<Size> sizes) {
  auto names = llvm::map_range(sizes, [](const Size &size) { return size ? size->str() : "?"; });
  return "[" + llvm::join(names, ", ") + "]";
}

LogicalResult verifyResultSizes(Operation *op, ArrayRef<Size> expected) {
  SmallVector<Size> actual = knownSizes(op->getResult(0).getType());
  if (allAgree(actual, expected))
    return success();
  return op->emitOpError("result must have sizes ") << spell(expected) << ", got " << spell(actual);
}

LogicalResult verifyElementTypes(ContractOp contract) {
  Type operand = elementTypeOf(contract.getLhs());
  Type result = elementTypeOf(contract);
  if (Type other = elementTypeOf(contract.getRhs()); other != operand)
    return contract.emitOpError("operands must have the same element type, got ")
           << operand << " and " << other;
  bool widensIntegers = operand.isSignlessInteger(8) && result.isSignlessInteger(32);
  bool widensFloats = (operand.isF16() || operand.isBF16()) && result.isF32();
  if (result != operand && !widensIntegers && !widensFloats)
    return contract.emitOpError("cannot sum ")
           << operand << " in " << result
           << "; the result must have the operands' element type, or i32 for i8, or f32 for f16 "
              "and bf16";
  if ((contract.getLhsUnsigned() || contract.getRhsUnsigned()) && !widensIntegers)
    return contract.emitOpError("'unsigned' is only for i8 operands with an i32 result");
  return success();
}

LogicalResult verifyMap(Operation *op, IndexMapAttr map, RankedTensorType result) {
  if (map.getRank() != result.getRank())
    return op->emitOpError("map must take one index for each of the result's ")
           << result.getRank() << " axes, got " << map.getRank();
  return success();
}

LogicalResult verifyCombiner(Operation *op, std::optional<Combiner> combiner) {
  bool isUnsigned = combiner == Combiner::UnsignedMax || combiner == Combiner::UnsignedMin;
  if (isUnsigned && isa<FloatType>(elementTypeOf(op->getResult(0))))
    return op->emitOpError("umax and umin are for integers; use max or min");
  return success();
}

/// The first operand is what the indices point into, and `moved` has an element for each of them.
LogicalResult verifyIndices(Operation *op, ValueRange indices, Value moved) {
  int64_t rank = cast<RankedTensorType>(op->getOperand(0).getType()).getRank();
  if (std::ssize(indices) != rank || rank == 0)
    return op->emitOpError("needs a tensor with axes, and one index tensor for each; got ")
           << indices.size() << " for rank " << rank;
  SmallVector<Size> expected = knownSizes(moved.getType());
  for (Value index : indices)
    if (!allAgree(knownSizes(index.getType()), expected))
      return op->emitOpError("index tensors must have sizes ")
             << spell(expected) << ", got " << spell(knownSizes(index.getType()));
  return success();
}

} // namespace

LogicalResult ViewOp::verify() {
  int64_t rank = getSource().getType().getRank();
  if (std::ssize(getMap().getResults()) != rank)
    return emitOpError("map must give one index for each of the source's ")
           << rank << " axes, got " << getMap().getResults().size();
  return verifyMap(*this, getMap(), getType());
}

LogicalResult IotaOp::verify() {
  if (getMap().getResults().size() != 1)
    return emitOpError("map must give one expression, got ") << getMap().getResults().size();
  return verifyMap(*this, getMap(), getType());
}

LogicalResult ReduceOp::verify() {
  SmallVector<Size> sizes = knownSizes(getInput().getType());
  int64_t limit = std::ssize(sizes);
  for (int64_t axis : llvm::reverse(getAxes())) {
    if (axis < 0 || axis >= limit)
      return emitOpError("axes must increase and lie below the rank, ")
             << getInput().getType().getRank() << ", got [" << getAxes() << "]";
    sizes.erase(sizes.begin() + axis);
    limit = axis;
  }
  return failure(failed(verifyCombiner(*this, getCombiner())) ||
                 failed(verifyResultSizes(*this, sizes)));
}

LogicalResult ScanOp::verify() {
  if (std::cmp_greater_equal(getAxis(), getType().getRank()))
    return emitOpError("axis must lie below the rank, ")
           << getType().getRank() << ", got " << getAxisAttr().getInt();
  return verifyCombiner(*this, getCombiner());
}

LogicalResult SortOp::verify() {
  SmallVector<Size> sizes = knownSizes(getInput().getType());
  if (getAxis() >= sizes.size())
    return emitOpError("axis must lie below the rank, ")
           << sizes.size() << ", got " << getAxisAttr().getInt();
  if (getIsUnsigned() && isa<FloatType>(elementTypeOf(getInput())))
    return emitOpError("'unsigned' is for integers");
  sizes[getAxis()] = std::nullopt;
  return verifyResultSizes(*this, sizes);
}

LogicalResult ContractOp::verify() {
  if (failed(verifyElementTypes(*this)))
    return failure();
  auto [lhs, rhs, result] = getLetters();
  if (getEquation() != (lhs + "," + rhs + "->" + result).str() ||
      !llvm::all_of((lhs + rhs + result).str(), llvm::isAlpha))
    return emitOpError("equation must look like \"mk,kn->mn\", got \"") << getEquation() << "\"";
  std::map<char, SmallVector<Size, 3>> sizesByLetter;
  for (auto [letters, type] : {std::pair(lhs, getLhs().getType()),
                               std::pair(rhs, getRhs().getType()), std::pair(result, getType())}) {
    if (std::ssize(letters) != type.getRank())
      return emitOpError("\"") << letters << "\" must have one letter for each axis of " << type;
    for (auto [letter, size] : llvm::zip(letters, knownSizes(type))) {
      if (letters.count(letter) != 1)
        return emitOpError("\"") << letters
                                 << "\" repeats a letter; take a diagonal with fuse.view";
      sizesByLetter[letter].push_back(size);
    }
  }
  for (const auto &[letter, sizes] : sizesByLetter) {
    if (sizes.size() == 1)
      return emitOpError("axis '")
             << Twine(letter) << "' is in one tensor only; use fuse.reduce or fuse.view for it";
    for (auto [i, size] : llvm::enumerate(sizes))
      if (!agree(size, sizes[(i + 1) % sizes.size()]))
        return emitOpError("axis '") << Twine(letter) << "' has different sizes " << spell(sizes);
  }
  return success();
}

LogicalResult ConcatOp::verify() {
  uint64_t axis = getAxis();
  if (getInputs().empty() || axis >= static_cast<uint64_t>(getType().getRank()))
    return emitOpError("needs at least one input, and an axis below the rank, ")
           << getType().getRank();
  SmallVector<Size> expected = knownSizes(getType());
  Size total = 0;
  for (Value input : getInputs()) {
    SmallVector<Size> sizes = knownSizes(input.getType());
    expected[axis] = std::nullopt;
    if (!allAgree(sizes, expected))
      return emitOpError("inputs must have sizes ") << spell(expected) << ", got " << spell(sizes);
    const Size &size = sizes[axis];
    total = total && size ? Size(*total + *size) : Size();
  }
  expected[axis] = total;
  return verifyResultSizes(*this, expected);
}

LogicalResult GatherOp::verify() { return verifyIndices(*this, getIndices(), getResult()); }

LogicalResult ScatterOp::verify() {
  return failure(failed(verifyCombiner(*this, getCombiner())) ||
                 failed(verifyIndices(*this, getIndices(), getUpdates())));
}

std::string RequireOp::locatedMessage() {
  return (isa<UnknownLoc>(getLoc()) ? "" : describe(getLoc()) + ": ") + getMessage().str();
}

static LogicalResult verifyBody(Operation *op, Block &body) {
  auto yield = body.empty() ? nullptr : dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(body.getArgumentTypes(), op->getOperandTypes()) ||
      !llvm::equal(yield.getOperandTypes(), op->getResultTypes()))
    return op->emitOpError(
        "body must take the operands' types and end in a fuse.yield of the results'");
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  if (failed(verifyBody(*this, *getBody())))
    return failure();
  if (getBoundaries() && getBoundaries()->size() != getInputs().size())
    return emitOpError("boundaries must have one entry for each operand");
  if (getReasons() && getReasons()->size() != getInputs().size())
    return emitOpError("reasons must have one entry for each operand");
  if (getVariants() && !llvm::all_of(*getVariants(), llvm::IsaPred<ScheduleAttr, UnitAttr>))
    return emitOpError("variants must be schedules");
  return success();
}

LogicalResult ChainOp::verifyRegions() {
  Block &body = *getBody();
  if (failed(verifyBody(*this, body)))
    return failure();
  auto members = body.without_terminator();
  if (!llvm::all_of(members, llvm::IsaPred<KernelOp>) || !llvm::hasNItemsOrMore(members, 2))
    return emitOpError("body must hold two or more kernels, and nothing else");
  DenseSet<Value> yielded;
  for (Value value : body.getTerminator()->getOperands())
    if (isa<BlockArgument>(value) || !yielded.insert(value).second)
      return emitOpError("must yield results of its kernels, and each only once");
  for (KernelOp kernel : body.getOps<KernelOp>()) {
    for (Value result : kernel.getResults())
      if (result.use_empty())
        return emitOpError("must read or yield each result of '") << kernel.getLabel() << "'";
    if (llvm::none_of(kernel.getInputs(), llvm::IsaPred<OpResult>) &&
        llvm::none_of(kernel->getUsers(), llvm::IsaPred<KernelOp>))
      return emitOpError("must pass a value between '")
             << kernel.getLabel() << "' and another of its kernels";
  }
  return success();
}

} // namespace fusec
