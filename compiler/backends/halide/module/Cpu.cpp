// A pipeline as a KernelFunction. It has no Halide runtime: our pool hands out the tiles, and the
// stages live in the thread's scratch.
#include "compiler/backends/halide/module/Functions.h"

#include <numeric>
#include <stdexcept>

using Halide::Expr;
using Halide::Target;
using namespace Halide::Internal;

namespace fusec::halide {
namespace {

constexpr int kCacheLine = 64;

Target targetFor(unsigned level) {
  Target target(Target::Linux, Target::X86, 64,
                {Target::NoRuntime, Target::NoAsserts, Target::NoBoundsQuery, Target::StrictFloat});
  if (level >= 2)
    target.set_feature(Target::SSE41);
  if (level >= 3)
    target.set_features({Target::AVX, Target::AVX2, Target::FMA, Target::F16C});
  if (level >= 4)
    target.set_features({Target::AVX512, Target::AVX512_Skylake});
  return target;
}

void schedule(Functions &functions) {
  const Halide::Var &along = functions.coordinates.front();
  auto lanes = static_cast<int>(functions.pipeline.lanes);
  // Moving the last step back writes some results twice. That is safe since none is written in
  // place, and both writes are by one thread.
  functions.output.vectorize(along, lanes, Halide::TailStrategy::ShiftInwards)
      .never_partition_all();
  bool slides = functions.coordinates.size() > 1;
  for (size_t i = 0; i < functions.funcs.size(); ++i) {
    Halide::Func &stage = functions.funcs[i];
    stage.store_root().store_in(Halide::MemoryType::Stack);
    const std::vector<int64_t> &room = functions.pipeline.functions[i].storage;
    for (size_t axis = 0; axis < room.size() - slides; ++axis)
      stage.bound_storage(functions.coordinates[axis], static_cast<int>(room[axis]));
    if (slides)
      stage.compute_at(functions.output, functions.coordinates.back());
    else
      stage.compute_root();
    stage.vectorize(along, lanes, Halide::TailStrategy::RoundUp).never_partition_all();
  }
}

Expr scratchAddress() {
  return Halide::reinterpret<uint64_t>(Variable::make(Halide::Handle(), "scratch"));
}

Stmt serialLoop(const char *name, const Expr &count, Stmt body) {
  return For::make(name, 0, Halide::cast<int>(count), ForType::Serial, Halide::Partition::Never,
                   Halide::DeviceAPI::None, std::move(body));
}

class PlaceInScratch : public IRMutator {
public:
  int64_t used = 0;
  /// The elements of each allocation.
  std::map<std::string, int64_t> counts;

private:
  using IRMutator::visit;

  Stmt visit(const Allocate *allocation) override {
    // One whose size is not constant fits nowhere.
    int64_t count = allocation->constant_allocation_size();
    count = counts[allocation->name] = count == 0 ? INT32_MAX : count;
    Expr address = scratchAddress() + make_const(Halide::UInt(64), used);
    used += (count + allocation->padding) * allocation->type.bytes();
    used = (used + kCacheLine - 1) / kCacheLine * kCacheLine;
    return LetStmt::make(allocation->name, Halide::reinterpret(Halide::Handle(), address),
                         mutate(allocation->body));
  }

  Stmt visit(const Free *) override { return Evaluate::make(0); }
};

/// The loops of one tile, and the bytes of scratch that its stages take.
std::pair<Stmt, int64_t> lowerTile(Functions &functions, const Target &target) {
  PlaceInScratch placing;
  Stmt tile = placing.mutate(functions.lower(target));
  // Halide keeps the fewest lines that it can prove enough. Where its proof fails, as it may for a
  // stage with several readers, it keeps the whole tile unless it is told a number.
  bool hasChanged = false;
  for (size_t i = 0; i < functions.funcs.size(); ++i) {
    const std::vector<int64_t> &room = functions.pipeline.functions[i].storage;
    if (placing.counts[functions.funcs[i].name()] <=
        std::reduce(room.begin(), room.end(), int64_t{1}, std::multiplies()))
      continue;
    functions.funcs[i].fold_storage(functions.coordinates.back(), static_cast<int>(room.back()));
    hasChanged = true;
  }
  if (hasChanged) {
    placing = {};
    tile = placing.mutate(functions.lower(target));
  }
  if (placing.used > functions.pipeline.scratchBytes)
    throw std::logic_error("the stages do not fit in the scratch");
  return {tile, placing.used};
}

/// Idle lanes read what no stage has written. Subnormals there would make the arithmetic several
/// times slower.
Stmt clearScratch(int64_t bytes) {
  constexpr int kLanes = kCacheLine / sizeof(uint32_t);
  Expr line = Variable::make(Halide::Int(32), "line");
  Stmt clear = Store::make("scratch", make_zero(Halide::UInt(32, kLanes)),
                           Ramp::make(line * kLanes, 1, kLanes), {}, const_true(kLanes), {});
  return serialLoop("line", static_cast<int>(bytes / kCacheLine), clear);
}

/// Offsets that one load of neighbouring elements covers, with at most a few gaps between them.
struct Run {
  static std::optional<Run> of(const Expr &offsets) {
    constexpr int64_t kWidestStride = 4;
    const auto *ramp = offsets.as<Ramp>();
    std::optional<int64_t> stride = ramp ? as_const_int(ramp->stride) : std::nullopt;
    if (!stride || *stride < 1 || *stride > kWidestStride)
      return std::nullopt;
    return Run{ramp->base, static_cast<int>(*stride), static_cast<int>(*stride) * ramp->lanes};
  }

  Expr first;
  int stride;
  int length;
};

/// Finds the condition under which no access of a loop needs a mask.
class SafetyCheck : public IRVisitor {
public:
  SafetyCheck(const AccessLowering &lowering, const std::vector<Expr> &lengths)
      : lowering(lowering), lengths(lengths) {}

  Expr isSafe = const_true();
  int loops = 0;

private:
  using IRVisitor::visit;

  void visit(const For *loop) override {
    ++loops;
    ScopedBinding<Interval> binding(bounds, loop->name,
                                    Interval(loop->min, loop->min + loop->extent - 1));
    loop->body.accept(this);
  }

  template <typename Binding>
  void visitBinding(const Binding *let) {
    let->value.accept(this);
    bool isPosition = let->value.type().is_int() && let->value.type().is_scalar();
    ScopedBinding<Interval> binding(bounds, let->name,
                                    isPosition ? bounds_of_expr_in_scope(let->value, bounds)
                                               : Interval::everything());
    let->body.accept(this);
  }
  void visit(const Let *let) override { visitBinding(let); }
  void visit(const LetStmt *let) override { visitBinding(let); }

  void visit(const Call *call) override {
    IRVisitor::visit(call);
    if (AccessLowering::isWrites(call)) {
      Interval applies = bounds_of_expr_in_scope(call->args[0], bounds);
      isSafe = isSafe && (applies.has_lower_bound() ? applies.min : const_false());
    }
    const Term *load = lowering.asLoad(call);
    if (std::optional<Run> run = load ? Run::of(call->args[0]) : std::nullopt) {
      Interval first = bounds_of_expr_in_scope(run->first, bounds);
      isSafe = first.is_bounded()
                   ? isSafe && first.min >= 0 && first.max + run->length <= lengths[load->value]
                   : const_false();
    }
  }

  const AccessLowering &lowering;
  const std::vector<Expr> &lengths;
  Scope<Interval> bounds;
};

/// A line that reaches beyond a row reads the next row, which does no harm. So only the few lines
/// at the ends of a buffer need masks, and they get a loop of their own.
class CpuAccesses : public AccessLowering {
public:
  explicit CpuAccesses(Functions &functions) : AccessLowering(functions) {
    for (TermId length : functions.pipeline.bufferLengths)
      lengths.push_back(simplify(functions.uniform(length)));
  }

  std::vector<Expr> lengths;

private:
  using AccessLowering::visit;

  Stmt visit(const For *loop) override {
    SafetyCheck check(*this, lengths);
    loop->accept(&check);
    if (check.loops > 1)
      return IRMutator::visit(loop);
    Expr isSafe = simplify(common_subexpression_elimination(check.isSafe));
    Stmt careful = IRMutator::visit(loop);
    ScopedValue<bool> unmasked(masks, false);
    Stmt fast = IRMutator::visit(loop);
    return is_const_one(isSafe) ? fast : IfThenElse::make(isSafe, fast, careful);
  }

  Expr load(const Term &term, Halide::Type type, const Expr &offset) override {
    const Expr &length = lengths[term.value];
    if (const auto *same = offset.as<Broadcast>())
      return Broadcast::make(load(term, type.element_of(), same->value), same->lanes);
    std::optional<Run> run = Run::of(offset);
    if (!run)
      return makeLoad(term.value, type, Halide::max(Halide::min(offset, length - 1), 0));
    Expr mask;
    if (masks) {
      auto lanesUpTo = [&](const Expr &end) {
        return Halide::cast<int>(Halide::clamp(end - run->first, 0, run->length));
      };
      Expr lanes = Ramp::make(0, 1, run->length);
      mask = lanes >= lanesUpTo(0) && lanes < lanesUpTo(length);
    }
    Expr all = makeLoad(term.value, type.with_lanes(run->length),
                        Ramp::make(run->first, make_one(run->first.type()), run->length), mask);
    Expr result = run->stride == 1 ? all : Shuffle::make_slice(all, 0, run->stride, type.lanes());
    return term.operands.size() > 1 ? afterPrefetch(term.value, *run, term.operands[1], result)
                                    : result;
  }

  Stmt store(const Write &write, const Expr &condition, const Expr &offset,
             const Expr &value) override {
    std::optional<Run> run = Run::of(offset);
    return makeStore(write.buffer,
                     run && write.prefetchDistance
                         ? afterPrefetch(write.buffer, *run, *write.prefetchDistance, value)
                         : value,
                     offset, masks ? condition : Expr());
  }

  Expr afterPrefetch(size_t buffer, const Run &run, TermId distance, Expr value) {
    constexpr int kSecondLevel = 2;
    Halide::Type element = value.type().element_of();
    Expr ahead = run.first + simplify(functions.uniform(distance));
    for (int lane = 0; !masks && lane < run.length; lane += kCacheLine / element.bytes()) {
      Expr address =
          Halide::reinterpret<uint64_t>(Variable::make(Halide::Handle(), bufferName(buffer))) +
          Halide::cast<uint64_t>((ahead + lane) * element.bytes());
      // Halide's own prefetch is non-temporal, and a line would be gone before its turn came.
      Expr prefetch = Call::make(
          Halide::Int(32), "llvm.prefetch.p0",
          {Halide::reinterpret(Halide::Handle(), address), 0, kSecondLevel, 1}, Call::Extern);
      value = Call::make(value.type(), Call::return_second, {prefetch, value}, Call::Intrinsic);
    }
    return value;
  }

  bool masks = true;
};

Expr elementOf(const std::string &array, Halide::Type type, size_t number) {
  return Load::make(type, array, static_cast<int>(number), {}, {type, true, 1, array}, const_true(),
                    {});
}

/// Runs the tile for each task. Halide's loops count in 32 bits, so it takes two.
Stmt forEachTask(Stmt tile) {
  constexpr int kBatch = 1 << 30;
  auto wide = [](const char *name) {
    return Halide::cast<int64_t>(Variable::make(Halide::Int(32), name));
  };
  Expr begin = Variable::make(Halide::Int(64), "begin");
  Expr end = Variable::make(Halide::Int(64), "end");
  Expr first = begin + wide("batch") * kBatch;
  tile = LetStmt::make(kTaskName, first + wide("member"), tile);
  return serialLoop("batch", (end - begin + (kBatch - 1)) / kBatch,
                    serialLoop("member", Halide::min(end - first, kBatch), tile));
}

Stmt unpackArguments(Stmt body, const std::vector<Expr> &lengths, unsigned sizeCount) {
  for (size_t number = 0; number < lengths.size(); ++number) {
    // A clamped load reads the first element even of an empty buffer.
    Expr address = Halide::select(lengths[number] > 0,
                                  elementOf("buffers", Halide::UInt(64), number), scratchAddress());
    body = LetStmt::make(bufferName(number), Halide::reinterpret(Halide::Handle(), address), body);
  }
  for (size_t number = 0; number < sizeCount; ++number)
    body = LetStmt::make(sizeName(number), elementOf("sizes", Halide::Int(64), number), body);
  return body;
}

Halide::Module moduleOf(const std::string &name, const Stmt &body, const Target &target) {
  auto scalar = [](const char *argument, Halide::Type type) {
    return Halide::Argument(argument, Halide::Argument::InputScalar, type, 0, {});
  };
  Halide::Module module(name, target);
  module.set_any_strict_float(true);
  module.append(
      LoweredFunc(name,
                  std::vector{scalar("buffers", Halide::Handle()),
                              scalar("sizes", Halide::Handle()), scalar("begin", Halide::Int(64)),
                              scalar("end", Halide::Int(64)), scalar("scratch", Halide::Handle())},
                  body, Halide::LinkageType::External, Halide::NameMangling::C));
  return module;
}

std::string objectOf(const Halide::Module &module) {
  Halide::Buffer<uint8_t> object = module.compile_to_buffer();
  return {object.begin(), object.end()};
}

/// Halide's LLVM may give a `vpternlog` that merges under a mask the wrong truth table
/// (llvm-project issue 157929). This finds its encoding, and now and then other bytes like it.
bool mayMergeTernaryLogic(std::string_view object) {
  constexpr char kEvex = 0x62;
  constexpr char kOpcode = 0x25;
  for (size_t at = 0; at + 4 < object.size(); ++at) {
    bool isTernaryLogic = object[at] == kEvex && (object[at + 1] & 7) == 3 &&
                          (object[at + 2] & 3) == 1 && object[at + 4] == kOpcode;
    if (isTernaryLogic && (object[at + 3] & 7) != 0 && (object[at + 3] & 0x80) == 0)
      return true;
  }
  return false;
}

std::string listingOf(const Halide::Module &module, Pipeline::Output output) {
  TemporaryFile file("fusec", ".txt");
  module.compile({{output == Pipeline::Output::Llvm ? Halide::OutputFileType::llvm_assembly
                                                    : Halide::OutputFileType::assembly,
                   file.pathname()}});
  std::vector<char> text = read_entire_file(file.pathname());
  return {text.begin(), text.end()};
}

} // namespace

std::string compileForCpu(const Pipeline &pipeline) {
  Target target = targetFor(pipeline.cpuLevel);
  Functions functions(pipeline);
  schedule(functions);
  auto [tile, scratchBytes] = lowerTile(functions, target);
  CpuAccesses accesses(functions);
  Stmt body = Block::make(clearScratch(scratchBytes), forEachTask(accesses.mutate(tile)));
  body = unpackArguments(body, accesses.lengths, pipeline.sizeCount);

  Halide::Module module = moduleOf(pipeline.name, body, target);
  std::string object = objectOf(module);
  if (pipeline.cpuLevel >= 4 && mayMergeTernaryLogic(object)) {
    // The same steps, each as two vectors of AVX2.
    module = moduleOf(pipeline.name, body, targetFor(3));
    object = objectOf(module);
  }
  return pipeline.output == Pipeline::Output::Object ? object : listingOf(module, pipeline.output);
}

} // namespace fusec::halide
