#include "passes/import/linalg/Importer.h"

#include "dialects/fuse/HostOps.h"
#include "passes/common/Limits.h"
#include "passes/import/linalg/Loops.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Support/DebugStringHelper.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;

namespace fusec::importing {

Importer::Importer(Block &block, Unknowns &unknowns, const ImportOptions &options)
    : GraphBuilder(block.getParentOp()->getLoc(), &block, block.begin()),
      isWholeModel(options.wholeModel), assumesEqualRows(options.assumesEqualRows), block(block),
      unknowns(unknowns) {}

void Importer::import(Operation *op) {
  current = op;
  setInsertionPoint(op);
  translate(op);
}

ValueRange Importer::importRegion(Region &region, bool speculative) {
  llvm::SaveAndRestore guard(isSpeculating, isSpeculating || speculative);
  for (Operation &op : region.front().without_terminator())
    translate(&op);
  return region.front().getTerminator()->getOperands();
}

void Importer::translate(Operation *op) {
  setLoc(op->getLoc());
  if (!op->isRegistered())
    throw UnknownOp{op};
  if (importTensorOp(*this, op) || importLinalgOp(*this, op) || importControlOp(*this, op))
    return;
  if (isWholeModel && isa<FuseDialect>(op->getDialect()) && !isa<EnterOp, LeaveOp, BindOp>(op))
    return importGraphOp(op);
  if (llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>)) {
    Loops point(*this, {});
    point.translate(op);
    for (Value result : op->getResults())
      define(result, point[result]);
  } else if (Loops::mapsScalars(op)) {
    importElementwise(op);
  } else if (!isa<arith::ConstantOp>(op)) {
    // A constant enters where it is first used.
    throw UnknownOp{op};
  }
}

void Importer::importElementwise(Operation *op) {
  if (op->getNumOperands() == 0 || !isa<TensorType>(op->getOperands().back().getType()))
    throw UnknownOp{op};
  Exprs sizes = shapeOf(op->getOperands().back());
  Loops loops(*this, sizes);
  Exprs everywhere = identityIndex(sizes.size());
  for (Value operand : op->getOperands())
    if (isa<TensorType>(operand.getType()))
      loops.define(operand, loops.read(fit(tensorOf(operand), sizes), everywhere));
  loops.translate(op);
  for (Value result : op->getResults())
    define(result, loops.toTensor(loops[result]));
}

void Importer::importGraphOp(Operation *op) {
  if (!llvm::all_of(llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes()), hasSizes))
    fail("beside ops of other dialects it needs the size of each '?', as in "
         "tensor<?xf32, #fuse.sizes<n>>");
  IRMapping operands;
  for (Value operand : op->getOperands())
    operands.map(operand, tensorOf(operand));
  Operation *copy = clone(*op, operands);
  for (auto [result, made] : llvm::zip_equal(op->getResults(), copy->getResults())) {
    made.setType(tensorType(sizesOf(made), graphElement(elementTypeOf(made))));
    tensors[result] = made;
  }
}

Type Importer::graphElement(Type host) {
  if (host.isIndex())
    return getI64Type();
  // A host could not lower the cast that takes the sign off a tensor's type.
  Type element =
      isWholeModel && host.isInteger() ? getIntegerType(host.getIntOrFloatBitWidth()) : host;
  if (!isGraphElement(element))
    fail("it computes in {}; use f16, bf16, f32, f64, index, or integers of 1, 8, 16, 32 or 64 "
         "bits",
         debugString(host));
  return element;
}

void Importer::checkIsAvailable(Value host) {
  auto argument = dyn_cast<BlockArgument>(host);
  if (isWholeModel ? !argument || argument.getOwner() != &block
                   : current->isAncestor(host.getParentRegion()->getParentOp()))
    fail("it needs the value from {}, which the graph does not compute", describe(host.getLoc()));
}

Expr Importer::addUnknown(Value host, unsigned axis) {
  checkIsAvailable(host);
  auto [size, isNewSymbol] = unknowns.add(host, axis);
  if (isWholeModel)
    return size;
  Value given = isa<TensorType>(host.getType()) ? make<tensor::DimOp>(host, int64_t{axis}) : host;
  if (isNewSymbol) {
    hostSizes.bind(*size.asSymbol(), given);
    BindOp::create(*this, *size.asSymbol(), given);
  } else {
    // Kernels rely on the equation before the host comes to the op that implies it.
    Value expected = hostSizes.emit(*this, size, ranges());
    cf::AssertOp::create(*this, make<arith::CmpIOp>(arith::CmpIPredicate::eq, given, expected),
                         "the sizes of a fused op's operands do not match");
  }
  return size;
}

Exprs Importer::shapeOf(Value host) {
  if (Value tensor = tensors.lookup(host))
    return sizesOf(tensor);
  if (hasSizes(host.getType()))
    return sizesOf(host);
  if (!isa<ShapedType>(host.getType()))
    return {};
  auto type = dyn_cast<RankedTensorType>(host.getType());
  if (!type || type.getEncoding())
    fail("it uses {}; use a ranked tensor without an encoding", debugString(host.getType()));
  if (auto found = shapes.find(host); found != shapes.end())
    return found->second;
  Exprs sizes;
  for (auto [axis, size] : llvm::enumerate(type.getShape()))
    sizes.push_back(ShapedType::isDynamic(size) ? addUnknown(host, axis) : size);
  return shapes[host] = sizes;
}

Value Importer::importConstant(DenseElementsAttr elements) {
  Type element = graphElement(elements.getElementType());
  Exprs sizes(elements.getType().getShape());
  if (element != elements.getElementType())
    elements = elements.mapValues(element, [](const APInt &value) { return value; });
  if (elements.isSplat())
    return constant(elements.getSplatValue<TypedAttr>(), sizes);
  return make<arith::ConstantOp>(elements);
}

Value Importer::enter(Value host) {
  Exprs sizes = shapeOf(host);
  bool isTensor = isa<RankedTensorType>(host.getType());
  Type element = graphElement(isTensor ? elementTypeOf(host) : host.getType());
  if (auto literal = host.getDefiningOp<arith::ConstantOp>()) {
    auto elements = dyn_cast<DenseElementsAttr>(literal.getValue());
    if (elements && (isWholeModel || elements.isSplat()))
      return importConstant(elements);
    if (isWholeModel)
      fail("the constant at {} does not list its elements; write them as dense<...> or "
           "dense_resource<...>",
           describe(host.getLoc()));
  }
  checkIsAvailable(host);
  return make<EnterOp>(tensorType(sizes, element), host);
}

Value Importer::tensorOf(Value host) {
  if (!isa<ShapedType>(host.getType()))
    return scalarOf(host).tensor;
  Value tensor = tensors.lookup(host);
  if (!tensor)
    tensors[host] = tensor = enter(host);
  return tensor;
}

Element Importer::scalarOf(Value host) {
  if (auto found = scalars.find(host); found != scalars.end())
    return found->second;
  graphElement(host.getType());
  TypedAttr value;
  Element scalar = matchPattern(host, m_Constant(&value)) && isa<IntegerAttr, FloatAttr>(value)
                       ? Loops(*this, {}).constant(value)
                       : Element{enter(host)};
  return scalars[host] = scalar;
}

std::optional<Expr> Importer::trySize(OpFoldResult host) {
  if (auto number = dyn_cast<Attribute>(host))
    return cast<IntegerAttr>(number).getInt();
  auto value = cast<Value>(host);
  if (std::optional<Expr> known = scalarOf(value).known.expr; known || isWholeModel)
    return known;
  // What a branch would use as a size may be negative when it is not taken.
  if (isSpeculating)
    return std::nullopt;
  Expr size = addUnknown(value, 0);
  define(value, Loops(*this, {}).index(size));
  return size;
}

Expr Importer::sizeOf(OpFoldResult host) {
  if (std::optional<Expr> size = trySize(host))
    return *size;
  fail("the size from {} depends on the values of an input; compute it from tensor.dim and "
       "constants",
       describe(cast<Value>(host).getLoc()));
}

void Importer::define(Value host, Value tensor) {
  auto type = dyn_cast<RankedTensorType>(host.getType());
  // A whole model loses nothing by a cast that forgets the rank.
  if (!type && isWholeModel) {
    tensors[host] = tensor;
    return;
  }
  if (!type || (type.getEncoding() && !hasSizes(type)))
    fail("it makes {}; use a ranked tensor without an encoding", debugString(host.getType()));
  Exprs sizes = hasSizes(type) ? sizesOf(type) : sizesOf(tensor);
  for (auto [size, declared] : llvm::zip(sizes, type.getShape()))
    if (ShapedType::isStatic(declared))
      size = declared;
  if (std::ssize(sizes) != type.getRank())
    fail("it makes {} of a tensor with {} axes", debugString(type), sizes.size());
  Value fitted = fit(tensor, sizes);
  tensors[host] = fitted;
}

void Importer::equate(const Expr &a, const Expr &b) {
  Expr difference = ranges().simplify(a - b);
  if (difference == 0)
    return;
  if (difference.asConstant() || isSpeculating)
    fail("it needs the sizes {} and {} to be equal", a.str(), b.str());
  unknowns.equate(a, b);
  constexpr unsigned kReadable = 12;
  tryRequire({a, Condition::Relation::Equal, b},
             difference.complexity() > kReadable
                 ? "the sizes of the operands do not match"
                 : "the sizes " + a.str() + " and " + b.str() + " must be equal");
}

Value Importer::fit(Value tensor, ArrayRef<Expr> sizes) {
  Exprs given = sizesOf(tensor);
  if (given.size() != sizes.size())
    fail("it needs a tensor with {} axes, and gets one with {}", sizes.size(), given.size());
  for (auto [own, size] : llvm::zip_equal(given, sizes)) {
    if (size.overflowed() || size.asConstant().value_or(0) < 0)
      fail("it has the size {}, which no tensor can have", size.str());
    equate(own, size);
  }
  return view(tensor, sizes, identityIndex(sizes.size()));
}

bool Importer::tryRequire(const Condition &condition, const Twine &message) {
  if (condition.margin().hasVariables())
    return false;
  if (ranges().proves(condition))
    return true;
  if (!isWholeModel || isSpeculating)
    return false;
  require(condition, message);
  return true;
}

} // namespace fusec::importing
