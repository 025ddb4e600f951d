#include "compiler/interpreter/Interpreter.h"

#include "compiler/interpreter/Ops.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/memory/WeightFile.h"
#include "runtime/support/Error.h"
#include "runtime/support/Interrupt.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/TypeSwitch.h"

#include <fmt/ranges.h>

#include <cstring>

using namespace mlir;

namespace fusec::reference {
namespace {

using Values = std::vector<Bounded>;

std::string spell(Type type) {
  std::string text;
  llvm::raw_string_ostream(text) << type;
  return text;
}

Bounded readConstant(Attribute attribute, DType type, const Sizes &sizes) {
  Tensor tensor = Tensor::allocate(type, sizes);
  if (auto dense = dyn_cast<DenseFPElementsAttr>(attribute)) {
    for (auto [position, x] : llvm::enumerate(dense))
      storeInteger(tensor, static_cast<int64_t>(position), x.bitcastToAPInt().getZExtValue());
    return Bounded(tensor);
  }
  if (auto dense = dyn_cast<DenseIntElementsAttr>(attribute)) {
    for (auto [position, x] : llvm::enumerate(dense))
      storeInteger(tensor, static_cast<int64_t>(position), x.getZExtValue());
    return Bounded(tensor);
  }
  auto resource = dyn_cast<DenseResourceElementsAttr>(attribute);
  if (!resource || resource.getData().size() != tensor.elementCount() * byteWidth(type))
    fail("the constant's elements are not there; write them as dense<...>");
  llvm::copy(resource.getData(), static_cast<char *>(tensor.data));
  return Bounded(tensor);
}

bool holds(const Condition &condition, const Symbols &symbols) {
  int64_t lhs = evaluate(condition.lhs, symbols);
  int64_t rhs = evaluate(condition.rhs, symbols);
  switch (condition.relation) {
  case Condition::Relation::Equal:
    return lhs == rhs;
  case Condition::Relation::NotEqual:
    return lhs != rhs;
  case Condition::Relation::Less:
    return lhs < rhs;
  case Condition::Relation::LessOrEqual:
    return lhs <= rhs;
  }
  llvm_unreachable("unknown relation");
}

class Interpreter {
public:
  explicit Interpreter(const Environment &environment) : environment(environment) {}

  Values run(Block &body, const Values &arguments) {
    DenseMap<Value, Operation *> lastUser;
    for (Operation &op : body)
      for (Value operand : op.getOperands())
        lastUser[operand] = &op;

    DenseMap<Value, Bounded> live;
    auto define = [&](ValueRange names, const Values &values) {
      for (auto [name, value] : llvm::zip_equal(names, values))
        if (lastUser.contains(name))
          live[name] = value;
    };
    auto takeOperands = [&](Operation *op) {
      Values operands;
      for (Value operand : op->getOperands())
        operands.push_back(live.at(operand));
      for (Value operand : op->getOperands())
        if (lastUser.at(operand) == op)
          live.erase(operand);
      return operands;
    };

    define(body.getArguments(), arguments);
    for (Operation &op : body.without_terminator()) {
      stopIfInterrupted();
      Values operands = takeOperands(&op);
      Values results = isa<KernelOp, ChainOp>(op) ? run(op.getRegion(0).front(), operands)
                                                  : applyAndLocate(&op, operands);
      if (environment.observer)
        for (auto [name, value] : llvm::zip_equal(op.getResults(), results))
          environment.observer(name, operands, value);
      define(op.getResults(), results);
    }
    return takeOperands(body.getTerminator());
  }

  /// `tensor` as a value of `type`.
  Bounded adopt(Tensor tensor, Type type) const {
    DType element = dtypeOf(type);
    Sizes sizes = sizesOf(type, environment.symbols);
    if (!sameElements(tensor.type, element) || tensor.sizes != sizes)
      fail("the interpreter was given {} for {}{}", describe(tensor), toString(element), sizes);
    tensor.type = element;
    return Bounded(tensor);
  }

private:
  Values applyAndLocate(Operation *op, const Values &operands) {
    try {
      if (auto require = dyn_cast<RequireOp>(op))
        if (!holds(require.getCondition().getValue(), environment.symbols))
          fail("{}", require.getMessage().str());
      Values results;
      for (OpResult result : op->getResults())
        results.push_back(apply(result, operands));
      return results;
    } catch (const Error &error) {
      fail("{}: {}", describe(op->getLoc()), error.what());
    }
  }

  Bounded apply(OpResult result, ArrayRef<Bounded> operands) {
    const Symbols &symbols = environment.symbols;
    DType type = dtypeOf(result.getType());
    Sizes sizes = sizesOf(result.getType(), symbols);
    Freedom freedom(environment.errorDirection, ++resultsComputed);
    return llvm::TypeSwitch<Operation *, Bounded>(result.getOwner())
        .Case([&](arith::ConstantOp op) { return readConstant(op.getValue(), type, sizes); })
        .Case(
            [&](ParameterOp op) { return adopt(pinned(findParameter(op.getKey())), op.getType()); })
        .Case([&](IotaOp op) { return iota(sizes, op.getExpr(), symbols); })
        .Case(
            [&](ViewOp op) { return view(operands[0], sizes, op.getMap().getResults(), symbols); })
        .Case([&](ConcatOp op) {
          return concat(static_cast<int64_t>(op.getAxis()), operands, sizes);
        })
        .Case([&](GatherOp op) {
          return gather(operands[0], operands.drop_front(), op.getWrap(), sizes);
        })
        .Case([&](ScatterOp op) {
          return scatter(operands[0], operands.drop_front().drop_back(), operands.back(),
                         op.getWrap(), op.getCombiner(), freedom);
        })
        .Case([&](ReduceOp op) {
          return reduce(op.getCombiner(), operands[0], op.getAxes(), freedom);
        })
        .Case([&](ScanOp op) {
          return scan(op.getCombiner(), operands[0], static_cast<int64_t>(op.getAxis()), freedom);
        })
        .Case([&](ContractOp op) { return contract(op, operands[0], operands[1], type, freedom); })
        .Default([&](Operation *op) {
          Elementwise call{op, result.getResultNumber(), operands, type, freedom};
          if (std::optional<Bounded> value = applyFloatOp(call))
            return *value;
          if (std::optional<Bounded> value = applyIntegerOp(call))
            return *value;
          fail("the interpreter runs primitive ops only, and '{}' is not one",
               op->getName().getStringRef().str());
        });
  }

  const Tensor &findParameter(std::string_view key) const {
    if (environment.parameters)
      if (auto found = environment.parameters->find(key); found != environment.parameters->end())
        return found->second;
    fail("the parameter '{}' was not given", key);
  }

  const Environment &environment;
  uint64_t resultsComputed = 0;
};

} // namespace

std::vector<Bounded> interpret(Block &body, std::span<const Tensor> arguments,
                               const Environment &environment) {
  if (arguments.size() != body.getNumArguments())
    fail("the interpreter was given {} inputs for {}", arguments.size(), body.getNumArguments());
  Interpreter interpreter(environment);
  Values values;
  for (auto [tensor, type] : llvm::zip_equal(arguments, body.getArgumentTypes()))
    values.push_back(interpreter.adopt(tensor, type));
  return interpreter.run(body, values);
}

DType dtypeOf(Type tensor) {
  Type element = getElementTypeOrSelf(tensor);
  if (element.isF16())
    return DType::F16;
  if (element.isBF16())
    return DType::BF16;
  if (element.isF32())
    return DType::F32;
  if (element.isF64())
    return DType::F64;
  for (DType type : {DType::Bool, DType::I8, DType::I16, DType::I32, DType::I64})
    if (element.isInteger(bitWidth(type)))
      return type;
  fail("the interpreter has no element type {}", spell(element));
}

Sizes sizesOf(Type tensor, const Symbols &symbols) {
  if (!hasSizes(tensor))
    fail("the interpreter needs a tensor with known sizes, not {}", spell(tensor));
  Sizes sizes;
  for (const Expr &size : fusec::sizesOf(tensor))
    sizes.push_back(evaluate(size, symbols));
  return sizes;
}

} // namespace fusec::reference
