#include "compiler/backends/cuda/Point.h"

#include "compiler/backends/common/NodeOps.h"
#include "runtime/device/Device.h"
#include "runtime/support/Error.h"

using namespace mlir;

namespace fusec::gpu {

Arguments::Arguments(ThreadBuilder &builder, const StagedKernel &kernel)
    : builder(builder), kernel(kernel), partials(builder.buffer(kernel.buffers.size())),
      faults(builder.buffer(kernel.buffers.size() + 1)) {
  for (unsigned index = 0; index < kernel.buffers.size(); ++index)
    buffers.push_back(builder.buffer(index));
  for (const std::string &name : kernel.symbols())
    symbols.try_emplace(name, builder.size(symbols.size()));
}

Arguments::Arguments(const Arguments &other, const StagedKernel &kernel)
    : builder(other.builder), kernel(kernel), buffers(other.buffers), partials(other.partials),
      faults(other.faults), symbols(other.symbols) {}

Value Arguments::size(const Expr &expr) const {
  return builder.resize(emit(expr, builder.getI64Type(), nullptr), builder.indices());
}

Values Arguments::sizes(ArrayRef<Expr> exprs) const {
  return llvm::map_to_vector(exprs, [&](const Expr &expr) { return size(expr); });
}

Value Arguments::inPartials(const Expr &byteOffset) const {
  return builder.atByte(partials, emit(byteOffset, builder.getI64Type(), nullptr));
}

Value Arguments::emit(const Expr &expr, Type type, function_ref<Value(unsigned)> variable) const {
  unsigned width = type.getIntOrFloatBitWidth();
  auto number = [&](int64_t value) {
    return builder.constant(builder.getIntegerAttr(type, APInt(64, value).sextOrTrunc(width)));
  };
  auto emitAtom = [&](const Atom &atom) {
    if (atom.kind == Atom::Kind::Overflow)
      failForOverflowingIndex();
    if (!atom.isBinary())
      return builder.resize(
          atom.kind == Atom::Kind::Symbol ? symbols.at(atom.name) : variable(atom.id), type);
    Value lhs = emit(atom.lhs, type, variable);
    return emitBinaryAtom(builder, atom, kernel.ranges, lhs, emit(atom.rhs, type, variable));
  };
  // The constant comes last, where an address can take it for free.
  Value sum = number(0);
  for (const Term &term : expr.terms()) {
    Value value = number(term.coefficient);
    for (const AtomRef &atom : llvm::reverse(term.factors))
      value = builder.mul(value, emitAtom(*atom));
    sum = builder.add(sum, value);
  }
  return builder.add(sum, number(expr.constantTerm()));
}

Point::Point(const Arguments &arguments)
    : arguments(&arguments), builder(&arguments.builder), kernel(&arguments.kernel),
      variables(kernel->ranges.variableCount()), inRange(variables.size()),
      values(kernel->nodes.size()) {}

void Point::bind(unsigned axis, Value position, unsigned count) {
  variables[axis] = position;
  bound |= AxisSet{1} << axis;
  if (count > 1)
    lanes = {axis, count};
}

void Point::bindWithin(unsigned axis, Value position, unsigned count) {
  bind(axis, position, count);
  restrictTo(builder->less(position, arguments->size(kernel->extent(axis))));
}

void Point::bindStep(const Steps &steps, Value number, Lanes vector) {
  for (auto [axis, coordinate] :
       llvm::zip_equal(steps.axes, builder->delinearize(number, arguments->sizes(steps.counts)))) {
    unsigned count = axis == vector.axis ? vector.count : 1;
    bind(axis, builder->mul(coordinate, builder->index(count)), count);
  }
  restrictTo(builder->less(number, arguments->size(steps.total)));
}

void Point::restrictTo(Value condition) { active = builder->both(active, condition); }

SmallVector<NodeId> Point::missing(ArrayRef<NodeId> roots) const {
  std::vector<bool> needed(values.size());
  for (NodeId root : roots)
    needed[root] = true;
  SmallVector<NodeId> found;
  for (NodeId id = values.size(); id-- > 0;) {
    const Node &node = kernel->nodes[id];
    if (!needed[id] || values[id] || node.isReduction() || node.kind == Node::Kind::Scanned)
      continue;
    found.push_back(id);
    if (!branches(node))
      for (NodeId input : llvm::concat<const NodeId>(node.operands, node.after))
        needed[input] = true;
  }
  std::ranges::reverse(found);
  return found;
}

bool Point::isReady(const Node &node) const {
  return branches(node) || ((node.axes & ~bound) == 0 &&
                            llvm::all_of(llvm::concat<const NodeId>(node.operands, node.after),
                                         [&](NodeId input) { return values[input] != nullptr; }));
}

void Point::compute(ArrayRef<NodeId> roots) {
  for (NodeId id : missing(roots))
    if (isReady(kernel->nodes[id]))
      values[id] = emitNode(id);
}

void Point::startLoads(ArrayRef<NodeId> roots) {
  // Any more would only take registers.
  constexpr size_t kMostLoads = 8;
  size_t started = 0;
  for (NodeId id : missing(roots)) {
    const Node &node = kernel->nodes[id];
    if (node.kind == Node::Kind::Load && isReady(node) && started < kMostLoads) {
      values[id] = emitLoad(node);
      ++started;
    }
  }
}

Value Point::vectorOf(NodeId id) {
  compute(id);
  return builder->splat(values[id], lanes.count);
}

void Point::catchUp(const Point &row) {
  for (auto member : {&Point::variables, &Point::inRange, &Point::values})
    for (auto [mine, theirs] : llvm::zip_equal(this->*member, row.*member))
      if (!mine)
        mine = theirs;
}

unsigned Point::lanesOf(const Node &node) const {
  return node.variesAlong(lanes.axis) ? lanes.count : 1;
}

Value Point::eachLane(unsigned count, function_ref<Value(unsigned)> body) const {
  return builder->concatenate(llvm::map_to_vector(llvm::seq(count), body));
}

Value Point::variableIn(unsigned variable, unsigned lane) const {
  Value value = variables[variable];
  if (variable == lanes.axis && lane != 0)
    return builder->add(value, builder->index(lane));
  return builder->slice(value, lane, 1);
}

Value Point::emit(const Expr &expr, unsigned lane) const {
  return arguments->emit(expr, builder->indices(),
                         [&](unsigned variable) { return variableIn(variable, lane); });
}

Value Point::holds(const Expr &margin, unsigned lane) const {
  return builder->less(builder->index(-1), emit(margin, lane));
}

Value Point::mayAccess(const Expr &offset, ArrayRef<Expr> predicate, unsigned lane) const {
  Value all = active;
  for (const Expr &margin : predicate)
    all = builder->both(all, holds(margin, lane));
  for (unsigned variable = kernel->axisCount; variable < variables.size(); ++variable) {
    auto usesIt = [&](const Expr &expr) { return expr.uses(variable); };
    if (usesIt(offset) || llvm::any_of(predicate, usesIt))
      all = builder->both(all, builder->slice(inRange[variable], lane, 1));
  }
  return all;
}

bool Point::isUniform(const Node &choice) const {
  return patternOfMargin(*kernel, choice.expr, lanes).kind == LanePattern::Kind::Same;
}

bool Point::branches(const Node &node) const {
  // Predicated loads can be in flight together, which is better until there are many parts.
  auto isChoice = [&](NodeId id) { return kernel->nodes[id].kind == Node::Kind::Choose; };
  // Nothing may be missing inside the branch: no axis, no reduction and no checked index.
  return node.kind == Node::Kind::Choose && llvm::all_of(node.operands, isChoice) &&
         (node.axes & ~bound) == 0 && node.level == 0 && node.after.empty() &&
         kernel->scans().empty() && isUniform(node);
}

Value Point::emitNode(NodeId id) {
  const Node &node = kernel->nodes[id];
  switch (node.kind) {
  case Node::Kind::Index:
    return eachLane(lanesOf(node), [&](unsigned lane) {
      return arguments->emit(node.expr, node.type,
                             [&](unsigned variable) { return variableIn(variable, lane); });
    });
  case Node::Kind::Load:
    return emitLoad(node);
  case Node::Kind::Choose:
    return emitChoice(node);
  case Node::Kind::CheckedIndex:
    return emitCheckedIndex(id, node);
  default:
    return emitCompute(id, node);
  }
}

Value Point::emitLoad(const Node &node) const {
  auto read = [&](unsigned lane, unsigned count) {
    return builder->valueWhen(mayAccess(node.expr, node.predicate, lane), [&] {
      return builder->read(
          builder->address(arguments->buffers[node.slot], node.type, emit(node.expr, lane)),
          node.type, count);
    });
  };
  if (lanesOf(node) == 1)
    return read(0, 1);
  switch (patternOfAccess(*kernel, node.expr, node.predicate, lanes).kind) {
  case LanePattern::Kind::Same:
    return read(0, 1);
  case LanePattern::Kind::Vector:
    return read(0, lanes.count);
  default:
    return eachLane(lanes.count, [&](unsigned lane) { return read(lane, 1); });
  }
}

Value Point::emitChoice(const Node &node) const {
  Value takesFirst = eachLane(isUniform(node) ? 1 : lanes.count,
                              [&](unsigned lane) { return holds(node.expr, lane); });
  if (!branches(node))
    return builder->select(takesFirst, values[node.operands[0]], values[node.operands[1]]);
  auto side = [&](NodeId operand) {
    Point inner = *this;
    inner.compute(operand);
    return Values{builder->splat(inner[operand], lanesOf(node))};
  };
  return builder
      ->branch(
          takesFirst, [&] { return side(node.operands[0]); },
          [&] { return side(node.operands[1]); })
      .front();
}

Value Point::emitCompute(NodeId id, const Node &node) const {
  Values operands = llvm::map_to_vector(node.operands, [&](NodeId input) { return values[input]; });
  if (node.mayFault())
    reportFault(id, builder->equal(operands[1], builder->constant(builder->getZeroAttr(node.type))),
                builder->constant(builder->getI64IntegerAttr(0)));
  return emitArithmetic(*builder, node, operands);
}

Value Point::emitCheckedIndex(NodeId id, const Node &node) {
  Value raw = values[node.operands.front()];
  Value zero = builder->constant(builder->getI64IntegerAttr(0));
  Value size = arguments->emit(node.expr, node.type, nullptr);
  Value index = raw;
  if (node.wraps)
    index = builder->select(builder->less(raw, zero), builder->add(raw, size), raw);
  reportFault(id, builder->compare(LLVM::ICmpPredicate::uge, index, size), raw);
  inRange[node.slot] = builder->compare(LLVM::ICmpPredicate::ult, index, size);
  index = builder->select(inRange[node.slot], index, zero);
  variables[node.slot] = builder->resize(index, builder->indices());
  return index;
}

void Point::reportFault(NodeId id, Value bad, Value detail) const {
  const Node &node = kernel->nodes[id];
  SmallVector<NodeId> faults = kernel->faults();
  int64_t slot = llvm::find(faults, id) - faults.begin();
  for (unsigned lane = 0; lane < lanesOf(node); ++lane) {
    Value counts = builder->both(mayAccess(0, node.predicate, lane), builder->slice(bad, lane, 1));
    builder->when(counts, [&] {
      auto write = [&](Value value, size_t field) {
        builder->write(value, builder->atByte(arguments->faults,
                                              builder->index(slot * sizeof(FaultSlot) + field)));
      };
      write(builder->constant(builder->getI64IntegerAttr(1)), offsetof(FaultSlot, happened));
      write(builder->slice(detail, lane, 1), offsetof(FaultSlot, value));
    });
  }
}

void Point::store(const Store &store, Value value) const {
  Type type = elementTypeOf(value);
  auto write = [&](Value part, unsigned lane) {
    builder->when(mayAccess(store.offset, {}, lane), [&] {
      Value address =
          builder->address(arguments->buffers[store.buffer], type, emit(store.offset, lane));
      if (store.combiner)
        part = builder->combine(*store.combiner,
                                builder->read(address, type, CodeBuilder::lanesOf(part)), part);
      builder->write(part, address);
    });
  };
  if (patternOfAccess(*kernel, store.offset, {}, lanes).kind == LanePattern::Kind::Vector)
    return write(builder->splat(value, lanes.count), 0);
  for (unsigned lane = 0; lane < lanes.count; ++lane)
    write(builder->slice(value, lane, 1), lane);
}

} // namespace fusec::gpu
