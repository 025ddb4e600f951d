#include "compiler/interpreter/Interpreter.h"

#include "compiler/interpreter/Ops.h"
#include "compiler/interpreter/Sort.h"
#include "passes/common/Symbols.h"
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

Bounded forgotten(const Bounded &tensor) {
  Bounded copy = tensor.clone();
  for (int64_t position = 0, count = copy.count(); position < count; ++position)
    copy.forget(position);
  return copy;
}

Bounded stack(ArrayRef<Bounded> parts, DType type, const Sizes &sizes) {
  Bounded result(type, sizes);
  auto positions = llvm::to_vector(llvm::seq<int64_t>(parts.empty() ? 0 : parts.front().count()));
  for (auto [step, part] : llvm::enumerate(parts))
    result.copyFrom(static_cast<int64_t>(step * positions.size()), part, positions);
  return result;
}

[[noreturn]] void failAt(Operation *op, std::string_view message) {
  fail("{}: {}", describe(op->getLoc()), message);
}

class Interpreter {
public:
  explicit Interpreter(const Environment &environment)
      : environment(environment), course{environment.symbols} {}

  Values run(Block &body, ArrayRef<Bounded> arguments) {
    if (surveyed.insert(&body).second)
      findLastUses(body);
    for (auto [name, value] : llvm::zip_equal(body.getArguments(), arguments))
      live[name] = value;
    for (Operation *op = &body.front();; op = op->getNextNode()) {
      stopIfInterrupted();
      Values operands;
      for (Value operand : op->getOperands())
        operands.push_back(live.at(operand));
      bool isLast = op == &body.back();
      Values results = isLast ? Values() : runOp(op, operands);
      for (auto [name, value] : llvm::zip_equal(op->getResults(), results)) {
        if (environment.observer)
          environment.observer(name, operands, value);
        live[name] = value;
      }
      for (Value dead : lastUses.lookup(op))
        live.erase(dead);
      if (isLast)
        return operands;
    }
  }

  const Course &courseSoFar() const { return course; }

  /// `tensor` as a value of `type`.
  Bounded adopt(Tensor tensor, Type type) const {
    DType element = dtypeOf(type);
    Sizes sizes = sizesOf(type, course.symbols);
    if (!sameElements(tensor.type, element) || tensor.sizes != sizes)
      fail("the interpreter was given {} for {}{}", describe(tensor), toString(element), sizes);
    tensor.type = element;
    return Bounded(tensor);
  }

private:
  /// For each op, the values that nothing after it reads.
  void findLastUses(Block &block) {
    auto note = [&](Value value, Operation *last) {
      for (Operation *user : value.getUsers())
        if (Operation *around = block.findAncestorOpInBlock(*user); last->isBeforeInBlock(around))
          last = around;
      lastUses[last].push_back(value);
    };
    for (Value argument : block.getArguments())
      note(argument, &block.front());
    for (Operation &op : block)
      for (Value result : op.getResults())
        note(result, &op);
  }

  Values runOp(Operation *op, const Values &operands) {
    if (isa<KernelOp, ChainOp>(op))
      return run(op->getRegion(0).front(), operands);
    if (auto branch = dyn_cast<IfOp>(op))
      return runBranch(branch, operands.front().integer(0));
    if (auto loop = dyn_cast<LoopOp>(op))
      return runLoop(loop, operands);
    if (isa<ReadSizesOp>(op)) {
      Bindings bindings;
      for (auto [position, name] : llvm::enumerate(symbolsBoundBy(op)))
        bindings.emplace_back(name, operands.front().integer(static_cast<int64_t>(position)));
      bind(op, bindings);
      return {};
    }
    return forgetUnless(!usesAny(op, course.doubtful), applyAndLocate(op, operands));
  }

  Values forgetUnless(bool isSure, Values values) {
    course.hadDoubts |= !isSure;
    if (!isSure)
      llvm::transform(values, values.begin(), forgotten);
    return values;
  }

  Integer valueOf(const Expr &size) const {
    return {evaluate(size, course.symbols), !usesAny(size, course.doubtful)};
  }

  using Bindings = SmallVector<std::pair<StringRef, Integer>>;

  /// The values of those of `binds` that are sizes in `declared`.
  Bindings match(ArrayAttr binds, TypeRange declared, TypeRange given, bool isSure) const {
    Bindings bindings;
    llvm::StringMap<Expr> sizes = matchSizes(binds, declared, given);
    for (StringRef name : binds.getAsValueRange<StringAttr>())
      if (auto found = sizes.find(name); found != sizes.end())
        bindings.emplace_back(name, valueOf(found->second)).second.known &= isSure;
    return bindings;
  }

  void bind(Operation *op, const Bindings &bindings) {
    for (const auto &[name, size] : bindings) {
      course.symbols[name.str()] = size.value;
      course.hadDoubts |= !size.known;
      if (size.known)
        course.doubtful.erase(name);
      else
        course.doubtful.insert(name);
    }
    if (!ranges)
      ranges = rangesAround(op);
    for (const auto &[name, size] : bindings)
      for (const Condition &bound : boundsOn(name, Expr::symbol(name), *ranges))
        if (!holds(bound, course.symbols))
          failAt(op, fmt::format("the size '{}' is {}, but needs {}", name.str(), size.value,
                                 bound.str()));
  }

  Values runBranch(IfOp branch, Integer flag) {
    Block &block = branch->getRegion(flag.value != 0 ? 0 : 1).front();
    Values results = run(block, {});
    bind(branch, match(branch.getBinds(), branch.getResultTypes(),
                       block.getTerminator()->getOperandTypes(), flag.known));
    return forgetUnless(flag.known, results);
  }

  Values runLoop(LoopOp loop, ArrayRef<Bounded> operands) {
    Block &body = *loop.getBody();
    ArrayAttr binds = loop.getBinds();
    SmallVector<Type> carriedTypes(body.getArgumentTypes());
    size_t flags = loop.getCondition() ? 1 : 0;
    Integer limit = valueOf(loop.getLimit().value_or(INT64_MAX));
    bool isSure = limit.known;
    // The condition, if any, and the carried values.
    Values state = operands.vec();
    std::vector<Values> stacks(loop.getStackedResults().size());
    Bindings sizes = match(binds, carriedTypes, loop.getInitial().getTypes(), true);
    int64_t step = 0;
    for (; step < limit.value; ++step) {
      Integer goesOn = flags != 0 ? state.front().integer(0) : Integer{1};
      isSure &= goesOn.known;
      if (goesOn.value == 0)
        break;
      if (++course.steps > environment.mostSteps)
        failAt(loop, "the loop takes too many steps");
      sizes.insert(sizes.begin(), {loop.getCounter(), Integer{step}});
      bind(loop, sizes);
      Values yielded = run(body, ArrayRef(state).drop_front(flags));
      for (auto [parts, part] : llvm::zip_equal(stacks, ArrayRef(yielded).drop_front(state.size())))
        parts.push_back(part);
      state = ArrayRef(yielded).take_front(state.size()).vec();
      sizes = match(binds, carriedTypes, loop.getNextCarried().getTypes(), true);
    }

    OperandRange last = step == 0 ? loop.getInitial() : loop.getNextCarried();
    sizes = match(binds, loop.getCarriedResults().getTypes(), last.getTypes(), isSure);
    if (flags != 0 && !stacks.empty())
      sizes.emplace_back(*fusec::sizesOf(loop.getStackedResults().front()).front().asSymbol(),
                         Integer{step, isSure});
    bind(loop, sizes);
    state.erase(state.begin(), state.begin() + flags);
    for (auto [parts, type] : llvm::zip_equal(stacks, loop.getStackedResults().getTypes()))
      state.push_back(stack(parts, dtypeOf(type), sizesOf(type, course.symbols)));
    return forgetUnless(isSure, state);
  }

  Values applyAndLocate(Operation *op, const Values &operands) {
    try {
      if (auto require = dyn_cast<RequireOp>(op))
        if (!holds(require.getCondition().getValue(), course.symbols))
          fail("{}", require.getMessage().str());
      Values results;
      for (OpResult result : op->getResults())
        results.push_back(apply(result, operands));
      return results;
    } catch (const Error &error) {
      failAt(op, error.what());
    }
  }

  Bounded apply(OpResult result, ArrayRef<Bounded> operands) {
    const Symbols &symbols = course.symbols;
    DType type = dtypeOf(result.getType());
    Sizes sizes = sizesOf(result.getType(), symbols);
    Freedom freedom(environment.errorDirection, ++resultsComputed);
    return llvm::TypeSwitch<Operation *, Bounded>(result.getOwner())
        .Case([&](arith::ConstantOp op) { return readConstant(op.getValue(), type, sizes); })
        .Case(
            [&](ParameterOp op) { return adopt(pinned(findParameter(op.getKey())), op.getType()); })
        .Case([&](SeedOp op) {
          Bounded seed(type, sizes);
          seed.set(0, Integer{op->hasAttr("count") ? 0 : environment.seed.value_or(0),
                              environment.seed.has_value()});
          return seed;
        })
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
        .Case([&](SortOp op) { return sort(op, operands[0], sizes); })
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
  Course course;
  std::optional<Ranges> ranges;
  DenseMap<Value, Bounded> live;
  DenseSet<Block *> surveyed;
  DenseMap<Operation *, SmallVector<Value, 2>> lastUses;
  uint64_t resultsComputed = uint64_t{environment.errorDraw} << 20;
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
  Values results = interpreter.run(body, values);
  if (environment.course)
    *environment.course = interpreter.courseSoFar();
  return results;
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
