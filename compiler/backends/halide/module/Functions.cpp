#include "compiler/backends/halide/module/Functions.h"

#include <array>
#include <stdexcept>

using Halide::Expr;
using namespace Halide::Internal;

namespace fusec::halide {
namespace {

constexpr std::string_view kLoadPrefix = "fusec_load_";
constexpr const char *kWrites = "fusec_writes";
constexpr const char *kSeal = "fusec_seal";

Halide::Type halideType(Type type) {
  const std::array types{Halide::Bool(),   Halide::UInt(8), Halide::UInt(16), Halide::UInt(32),
                         Halide::UInt(64), Halide::Int(64), Halide::Int(32)};
  return types[static_cast<size_t>(type)];
}

Halide::Type inMemory(Halide::Type type) { return type.is_bool() ? type.with_bits(8) : type; }

Expr reinterpretAs(halide_type_code_t code, const Expr &value) {
  return Halide::reinterpret(value.type().with_code(code), value);
}
Expr asFloat(const Expr &bits) { return reinterpretAs(halide_type_float, bits); }
Expr asSigned(const Expr &bits) { return reinterpretAs(halide_type_int, bits); }
Expr bitsOf(const Expr &value) {
  return value.type().is_bool() ? value : reinterpretAs(halide_type_uint, value);
}

Expr strict(Call::IntrinsicOp op, const Expr &a, const Expr &b) {
  bool compares = op == Call::strict_lt || op == Call::strict_eq;
  Halide::Type type = compares ? Halide::Bool() : Halide::Float(a.type().bits());
  return bitsOf(Call::make(type, op, {asFloat(a), asFloat(b)}, Call::PureIntrinsic));
}

/// Halide's cast to Bool asks whether a number is zero, where `arith` takes its last bit.
Expr truncate(Halide::Type type, const Expr &value) {
  return type.is_bool() ? (value & 1) != 0 : Halide::cast(type, value);
}

Expr signExtend(Halide::Type type, const Expr &value) {
  if (value.type().is_bool())
    return Halide::select(value, type.max(), make_zero(type));
  return bitsOf(Halide::cast(type.with_code(halide_type_int), asSigned(value)));
}

/// The same value, out of the simplifier's sight. It would merge two casts into one, which rounds
/// once instead of twice, or converts a float to an integer too narrow for it.
Expr sealed(const Expr &value) {
  return Call::make(value.type(), kSeal, {value}, Call::PureExtern);
}

Expr convertFloat(Op op, Halide::Type type, const Expr &a) {
  Halide::Type real = type.with_code(halide_type_float);
  Halide::Type whole = inMemory(type);
  auto convert = [](Halide::Type to, const Expr &from) {
    return bitsOf(sealed(Halide::cast(to, sealed(from))));
  };
  switch (op) {
  case Op::FloatResize:
    return convert(real, asFloat(a));
  case Op::FloatFromSigned:
    return convert(real, asSigned(a.type().is_bool() ? signExtend(Halide::UInt(8), a) : a));
  case Op::FloatFromUnsigned:
    return convert(real, a);
  case Op::FloatToSigned:
    return truncate(type, convert(whole.with_code(halide_type_int), asFloat(a)));
  default:
    return truncate(type, convert(whole, asFloat(a)));
  }
}

Expr applyToIntegers(Op op, const Expr &a, const Expr &b) {
  if (a.type().is_bool()) {
    if (op == Op::And || op == Op::Or || op == Op::Xor)
      return op == Op::And ? a && b : (op == Op::Or ? a || b : a != b);
    auto byte = [](const Expr &bit) { return Halide::cast<uint8_t>(bit); };
    Expr result = applyToIntegers(op, byte(a), byte(b));
    return result.type().is_bool() ? result : truncate(Halide::Bool(), result);
  }
  // A count that is too large gives a value that nothing uses, but Halide would refuse it.
  auto count = [&] { return b & (a.type().bits() - 1); };
  switch (op) {
  case Op::Add:
    return a + b;
  case Op::Subtract:
    return a - b;
  case Op::Multiply:
    return a * b;
  case Op::Divide:
    return a / b;
  case Op::Modulo:
    return a % b;
  case Op::DivideSigned:
    return bitsOf(Halide::div_round_to_zero(asSigned(a), asSigned(b)));
  case Op::Min:
    return Halide::min(a, b);
  case Op::Max:
    return Halide::max(a, b);
  case Op::Less:
    return a < b;
  case Op::Equal:
    return a == b;
  case Op::And:
    return a & b;
  case Op::Or:
    return a | b;
  case Op::Xor:
    return a ^ b;
  case Op::ShiftLeft:
    return a << count();
  case Op::ShiftRight:
    return a >> count();
  case Op::ShiftRightSigned:
    return bitsOf(asSigned(a) >> count());
  default:
    throw std::logic_error("unknown op");
  }
}

/// Keeps the statement as it is just before Halide would move its GPU loops into a runtime's calls.
struct Capture : IRMutator {
  using IRMutator::mutate;
  Stmt mutate(const Stmt &all) override {
    captured = all;
    return Evaluate::make(0);
  }

  Stmt captured;
};

/// The output has no buffer: only the writes in its value count.
struct DropOutput : IRMutator {
  explicit DropOutput(std::string name) : name(std::move(name)) {}

  using IRMutator::visit;
  Stmt visit(const Store *store) override {
    return store->name == name ? Evaluate::make(store->value) : store;
  }

  std::string name;
};

Halide::Parameter parameterFor(size_t buffer, Halide::Type type) {
  return {type.element_of(), true, 1, bufferName(buffer)};
}

} // namespace

std::string bufferName(size_t number) { return "buffer" + std::to_string(number); }
std::string sizeName(size_t number) { return "size" + std::to_string(number); }

Functions::Functions(const Pipeline &pipeline) : pipeline(pipeline) {
  size_t rank = pipeline.extents.size();
  for (const Function &function : pipeline.functions)
    rank = std::max<size_t>(rank, function.rank);
  while (coordinates.size() < rank)
    coordinates.emplace_back("c" + std::to_string(coordinates.size()));
  for (const Function &function : pipeline.functions)
    define(function);

  Definition definition;
  std::vector<Expr> arguments;
  for (const Write &write : pipeline.writes)
    for (TermId id : {write.condition, write.offset, write.value})
      arguments.push_back(valueOf(id, definition));
  // Where an index has `lane % 4`, Halide would split the call by lanes, unless it holds an impure
  // one.
  arguments.push_back(Call::make(Halide::Int(32), "fusec_keep_whole", {}, Call::Extern));
  output(firstCoordinates(pipeline.extents.size())) = common_subexpression_elimination(
      Call::make(Halide::Int(32), kWrites, arguments, Call::Extern));
  for (size_t axis = 0; axis < pipeline.extents.size(); ++axis)
    output.bound(coordinates[axis], 0, simplify(uniform(pipeline.extents[axis])));
}

std::vector<Halide::Var> Functions::firstCoordinates(size_t count) const {
  return {coordinates.begin(), coordinates.begin() + static_cast<ptrdiff_t>(count)};
}

void Functions::define(const Function &function) {
  Halide::Func func("stage" + std::to_string(funcs.size()));
  std::vector<Halide::Var> point = firstCoordinates(function.rank);
  // Halide walks an expression as a tree, so what is shared must have a name.
  auto tupleOf = [&](const std::vector<TermId> &ids, Definition definition) {
    std::vector<Expr> values;
    values.reserve(ids.size());
    for (TermId id : ids)
      values.push_back(common_subexpression_elimination(valueOf(id, definition)));
    return Halide::Tuple(values);
  };
  func(point) = tupleOf(function.values, {});
  if (function.steps) {
    Halide::RDom steps(0, simplify(uniform(*function.steps)));
    Definition update{steps.x};
    for (size_t part = 0; part < function.values.size(); ++part)
      update.accumulated.push_back(
          Call::make(func.function(), {point.begin(), point.end()}, static_cast<int>(part)));
    func(point) = tupleOf(function.updates, update);
  }
  funcs.push_back(func);
}

Expr Functions::uniform(TermId id) {
  Definition definition;
  return valueOf(id, definition);
}

Expr Functions::valueOf(TermId id, Definition &definition) {
  if (auto found = definition.known.find(id); found != definition.known.end())
    return found->second;
  std::vector<Expr> operands;
  for (TermId operand : pipeline.terms[id].operands)
    operands.push_back(valueOf(operand, definition));
  return definition.known[id] = translate(id, operands, definition);
}

Expr Functions::parameter(const std::string &name) {
  return parameters.try_emplace(name, name).first->second;
}

Expr Functions::translate(TermId id, const std::vector<Expr> &operands,
                          const Definition &definition) {
  const Term &term = pipeline.terms[id];
  Halide::Type type = halideType(term.type);
  auto callOnFloats = [&](const std::string &name) {
    std::vector<Expr> arguments;
    std::ranges::transform(operands, std::back_inserter(arguments), asFloat);
    return bitsOf(Call::make(arguments[0].type(), name, arguments, Call::PureExtern));
  };
  bool isOpenCl = pipeline.output == Pipeline::Output::OpenCl;
  std::string bits = std::to_string(type.bits());
  switch (term.op) {
  case Op::Constant:
    return make_const(type, term.value);
  case Op::Size:
    return parameter(sizeName(term.value));
  case Op::Task:
    return parameter(kTaskName);
  case Op::Coordinate:
    return coordinates[term.value];
  case Op::Step:
    return definition.step;
  case Op::Accumulated:
    return definition.accumulated[term.value];
  case Op::Call:
    return Call::make(funcs[term.value].function(), operands, static_cast<int>(term.part));
  case Op::Load: {
    Expr loaded = Call::make(inMemory(type), std::string(kLoadPrefix) + std::to_string(id),
                             {operands[0]}, Call::PureExtern);
    return type.is_bool() ? loaded != 0 : loaded;
  }
  case Op::Fault:
    return Call::make(type, "fusec_fault", {operands[0], static_cast<int>(term.value), operands[1]},
                      Call::PureExtern);
  case Op::After:
    return Call::make(type, "fusec_after", operands, Call::PureExtern);
  case Op::Select:
    return Halide::select(operands[0], operands[1], operands[2]);
  case Op::Cast:
    return truncate(type, operands[0]);
  case Op::SignExtend:
    return signExtend(type, operands[0]);
  case Op::FloatAdd:
    return strict(Call::strict_add, operands[0], operands[1]);
  case Op::FloatSubtract:
    return strict(Call::strict_sub, operands[0], operands[1]);
  case Op::FloatMultiply:
    return strict(Call::strict_mul, operands[0], operands[1]);
  case Op::FloatDivide:
    return strict(Call::strict_div, operands[0], operands[1]);
  case Op::FloatLess:
    return strict(Call::strict_lt, operands[0], operands[1]);
  case Op::FloatLessOrEqual:
    // On x86, Halide's own is "not greater", which holds for NaN. LLVM makes one comparison of
    // this.
    return strict(Call::strict_lt, operands[0], operands[1]) ||
           strict(Call::strict_eq, operands[0], operands[1]);
  case Op::FloatEqual:
    return strict(Call::strict_eq, operands[0], operands[1]);
  case Op::FloatFma:
    // Halide has none. It calls this for each lane, and LLVM joins the calls again.
    return callOnFloats(isOpenCl ? "fma" : "llvm.fma.f" + bits);
  case Op::FloatSqrt:
    return callOnFloats(isOpenCl ? "sqrt" : "sqrt_f" + bits);
  case Op::FloatResize:
  case Op::FloatFromSigned:
  case Op::FloatFromUnsigned:
  case Op::FloatToSigned:
  case Op::FloatToUnsigned:
    return convertFloat(term.op, type, operands[0]);
  default:
    return applyToIntegers(term.op, operands[0], operands[1]);
  }
}

Stmt Functions::lower(const Halide::Target &target) const {
  Capture capture;
  lower_main_stmt({output.function()}, "kernel", target, {}, false, {&capture});
  return simplify(strip_asserts(DropOutput(output.name()).mutate(capture.captured)));
}

const Term *AccessLowering::asLoad(const Call *call) const {
  if (!call->name.starts_with(kLoadPrefix))
    return nullptr;
  return &functions.pipeline.terms[std::stoul(call->name.substr(kLoadPrefix.size()))];
}

bool AccessLowering::isWrites(const Call *call) { return call->name == kWrites; }

Expr AccessLowering::makeLoad(size_t buffer, Halide::Type type, const Expr &offset,
                              const Expr &mask) {
  return Load::make(type, bufferName(buffer), offset, {}, parameterFor(buffer, type),
                    mask.defined() ? mask : const_true(type.lanes()), {});
}

Stmt AccessLowering::makeStore(size_t buffer, const Expr &value, const Expr &offset,
                               const Expr &mask) {
  return Store::make(bufferName(buffer), value, offset, parameterFor(buffer, value.type()),
                     mask.defined() ? mask : const_true(value.type().lanes()), {});
}

Expr AccessLowering::visit(const Call *call) {
  if (call->name == kSeal)
    return mutate(call->args[0]);
  const Term *term = asLoad(call);
  return term ? load(*term, call->type, mutate(call->args[0])) : IRMutator::visit(call);
}

Stmt AccessLowering::visit(const Evaluate *statement) {
  const auto *call = statement->value.as<Call>();
  if (!call || !isWrites(call))
    return IRMutator::visit(statement);
  // All values come first, since a result may take the place of an operand.
  std::vector<std::pair<std::string, Expr>> values;
  std::vector<Stmt> stores;
  auto argument = call->args.begin();
  for (const Write &write : functions.pipeline.writes) {
    Expr condition = mutate(*argument++);
    Expr offset = mutate(*argument++);
    Expr result = mutate(*argument++);
    const auto &[name, stored] =
        values.emplace_back(unique_name('w'), Halide::cast(inMemory(result.type()), result));
    stores.push_back(store(write, condition, offset, Variable::make(stored.type(), name)));
  }
  Stmt all = Block::make(stores);
  for (const auto &[name, stored] : values)
    all = LetStmt::make(name, stored, all);
  return all;
}

} // namespace fusec::halide
