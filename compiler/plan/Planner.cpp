#include "compiler/plan/Planner.h"

#include "compiler/frontends/PortTypes.h"
#include "compiler/plan/Arena.h"
#include "compiler/plan/InPlace.h"
#include "compiler/plan/Ties.h"
#include "passes/common/GraphUtils.h"
#include "passes/fusion/Origin.h"
#include "passes/graph/JoinColumns.h"
#include "passes/schedule/cpu/Chains.h"
#include "passes/schedule/cpu/Layout.h"
#include "passes/schedule/cpu/Schedule.h"
#include "passes/schedule/stencil/Stencil.h"
#include "runtime/support/Error.h"

#include <unordered_map>

using namespace mlir;

namespace fusec {
namespace {

DType dtypeOf(Type element, bool isUnsigned) {
  if (element.isBF16())
    return DType::BF16;
  bool isReal = isa<FloatType>(element);
  auto pick = [&](DType real, DType withSign, DType without) {
    if (isReal)
      return real;
    return isUnsigned ? without : withSign;
  };
  switch (element.getIntOrFloatBitWidth()) {
  case 1:
    return DType::Bool;
  case 8:
    return isUnsigned ? DType::U8 : DType::I8;
  case 16:
    return pick(DType::F16, DType::I16, DType::U16);
  case 32:
    return pick(DType::F32, DType::I32, DType::U32);
  default:
    return pick(DType::F64, DType::I64, DType::U64);
  }
}

DType storageTypeOf(Value value, Attribute name) {
  auto text = dyn_cast<StringAttr>(name);
  for (auto type = DType::I4; type <= kLastDType; type = DType(static_cast<uint8_t>(type) + 1))
    if (text && toString(type) == text.str() && elementTypeOf(value).isInteger(8))
      return type;
  fail("{} belongs on a tensor of i8, and must name a type such as \"i4\" or \"f8e4m3fn\"",
       kStorageTypeAttr.str());
}

Expr bytesOf(Value value) { return product(sizesOf(value)) * byteWidthOf(elementTypeOf(value)); }

Expr bytesMovedBy(const StagedKernel &kernel) {
  return kernel.stencil ? kernel.stencil->bytesMoved() : bytesMoved(kernel);
}

std::vector<uint8_t> contentsOf(DenseElementsAttr elements) {
  if (elements.getElementType().isInteger(1))
    return {elements.value_begin<bool>(), elements.value_end<bool>()};
  return {elements.getRawData().begin(), elements.getRawData().end()};
}

/// An argument or a result, as callers see it.
struct PortLayout {
  PortLayout(Value value, DictionaryAttr given, const std::string &defaultName) {
    DictionaryAttr attributes = given ? given : DictionaryAttr::get(value.getContext());
    auto label = attributes.getAs<StringAttr>(kNameAttr);
    name = label ? label.str() : defaultName;
    Attribute storage = attributes.get(kStorageTypeAttr);
    type = storage ? storageTypeOf(value, storage)
                   : dtypeOf(elementTypeOf(value), attributes.contains(kUnsignedAttr));
    if (auto shape = attributes.getAs<SizesAttr>(kShapeAttr)) {
      sizes = Exprs(shape.getSizes());
      strides = Exprs(attributes.getAs<SizesAttr>(kStridesAttr).getSizes());
      return;
    }
    sizes = sizesOf(value);
    for (size_t axis = 0; axis < sizes.size(); ++axis)
      strides.push_back(product(ArrayRef(sizes).drop_front(axis + 1)));
  }

  std::string name;
  DType type;
  Exprs sizes;
  Exprs strides;
};

/// Those that use weights alone. What the caller gets must be made in each call.
DenseSet<Operation *> findKernelsToRunOnce(func::FuncOp function) {
  DenseSet<Operation *> weightsOnly = findWeightsOnlyOps(function.front());
  DenseSet<Operation *> found;
  for (KernelOp kernel : function.getOps<KernelOp>())
    if (weightsOnly.contains(kernel) &&
        llvm::none_of(kernel->getUsers(), llvm::IsaPred<func::ReturnOp>) &&
        llvm::all_of(kernel.getInputs(), [&](Value input) {
          Operation *producer = input.getDefiningOp();
          return !isa_and_present<KernelOp, ChainOp>(producer) || found.contains(producer);
        }))
      found.insert(kernel);
  return found;
}

class Planner {
public:
  Planner(func::FuncOp function, const Backend &backend)
      : function(function), backend(backend), ranges(rangesAround(function)), sizes(plan.sizes),
        arenas(plan.blocks.size(), Arena(ranges)), runOnce(findKernelsToRunOnce(function)) {}

  PlannedFunction run() {
    planInputs();
    for (Operation &op : function.front()) {
      if (auto require = dyn_cast<RequireOp>(op)) {
        addGuard(require.getCondition().getValue().margin(), require.locatedMessage());
      } else if (auto parameter = dyn_cast<ParameterOp>(op)) {
        addSource(parameter, Buffer::Kind::Parameter).name = parameter.getKey();
      } else if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
        addSource(constant, Buffer::Kind::Constant).contents =
            contentsOf(cast<DenseElementsAttr>(constant.getValue()));
      } else if (auto kernel = dyn_cast<KernelOp>(op)) {
        planKernel(kernel);
      } else if (auto chain = dyn_cast<ChainOp>(op)) {
        planChain(chain);
      } else {
        planOutputs(cast<func::ReturnOp>(op));
      }
    }
    for (auto [block, arena] : llvm::zip_equal(plan.blocks, arenas))
      block.arenaBytes = arena.assignOffsets(plan, sizes);
    plan.code.resize(result.recipes.size());
    result.symbols = sizes.symbols();
    return std::move(result);
  }

private:
  BufferId addBuffer(Buffer::Kind kind, Value like, BlockId block = mainBlock) {
    BufferId id = plan.buffers.size();
    plan.buffers.push_back({.kind = kind, .bytes = sizes.of(bytesOf(like))});
    if (kind == Buffer::Kind::Temporary) {
      plan.buffers.back().block = block;
      arenas[block].acquire(id, bytesOf(like));
    }
    return id;
  }

  Buffer &addSource(Value value, Buffer::Kind kind) {
    buffers[value] = addBuffer(kind, value);
    return plan.buffers.back();
  }

  Buffer::Kind kindOf(Value value) const { return plan.buffers[buffers.at(value)].kind; }

  void addGuard(const Expr &margin, const std::string &message) {
    plan.guards.push_back({sizes.of(margin), message});
  }

  Port makePort(const PortLayout &layout, BufferId buffer) {
    Port port{.name = layout.name, .type = layout.type, .buffer = buffer};
    for (auto [size, stride] : llvm::zip_equal(layout.sizes, layout.strides)) {
      port.sizes.push_back(sizes.of(size));
      port.sizeNames.push_back(size.asSymbol() ? size.asSymbol()->str() : size.str());
      port.strides.push_back(sizes.of(stride));
    }
    return port;
  }

  void planInputs() {
    SmallVector<PortLayout, 4> layouts;
    for (BlockArgument argument : function.getArguments())
      layouts.emplace_back(argument, function.getArgAttrDict(argument.getArgNumber()),
                           fmt::format("arg{}", argument.getArgNumber()));
    // A size that is a plain symbol is the best source for it, and a stride the worst.
    auto solveAll = [&](SizeOp::Kind source, bool plainOnly) {
      bool found = false;
      for (auto [input, layout] : llvm::enumerate(layouts))
        for (auto [axis, expr] :
             llvm::enumerate(source == SizeOp::Kind::InputSize ? layout.sizes : layout.strides))
          if (!plainOnly || expr.asSymbol())
            found |= sizes.solve(expr,
                                 {source, static_cast<int64_t>(input), static_cast<int64_t>(axis)});
      return found;
    };
    while (solveAll(SizeOp::Kind::InputSize, true) || solveAll(SizeOp::Kind::InputSize, false) ||
           solveAll(SizeOp::Kind::InputStride, true)) {
    }
    for (const auto &[name, id] : sizes.symbols()) {
      SymbolBounds bounds = ranges.bounds(name);
      if (bounds.lower != 0 || plan.sizes[id].kind != SizeOp::Kind::InputSize)
        addGuard(Expr::symbol(name) - bounds.lower,
                 fmt::format("the size '{}' must be at least {}", name, bounds.lower));
      if (bounds.upper)
        addGuard(*bounds.upper - Expr::symbol(name),
                 fmt::format("the size '{}' must be at most {}", name, *bounds.upper));
    }
    plan.ties = planTies(function, sizes);
    for (auto [argument, layout] : llvm::zip_equal(function.getArguments(), layouts)) {
      addSource(argument, Buffer::Kind::Input);
      plan.inputs.push_back(makePort(layout, buffers.at(argument)));
    }
  }

  /// The buffer in which a result is stored, if that is an argument's.
  std::optional<BufferId> tiedBuffer(unsigned resultNumber) const {
    std::optional<unsigned> argument = tiedArgument(function, resultNumber);
    return argument ? std::optional(plan.inputs[*argument].buffer) : std::nullopt;
  }

  const Tie *tieOf(unsigned resultNumber) const {
    auto found = std::ranges::find(plan.ties, resultNumber, &Tie::output);
    return found == plan.ties.end() ? nullptr : &*found;
  }

  void planOutputs(func::ReturnOp terminator) {
    DenseSet<BufferId> taken;
    // These come last, since the other copies may read what they overwrite.
    std::vector<Step> updates;
    for (auto [index, value] : llvm::enumerate(terminator.getOperands())) {
      BufferId buffer = buffers.at(value);
      auto copyTo = [&](Buffer::Kind kind) {
        plan.main().steps.emplace_back(Copy{buffer, addBuffer(kind, value)});
        buffer = plan.buffers.size() - 1;
      };
      std::optional<BufferId> tied = tiedBuffer(index);
      if (tied && *tied != buffer) {
        if (const Tie *tie = tieOf(index))
          fail(Place(describe(value.getLoc())),
               "cannot tie input '{}': the model still reads elements of it that this may "
               "overwrite; leave it untied",
               plan.inputs[tie->input].name);
        if (kindOf(value) == Buffer::Kind::Input)
          copyTo(Buffer::Kind::Temporary);
        updates.emplace_back(Copy{buffer, *tied});
      } else if (!tied && (kindOf(value) != Buffer::Kind::Output || !taken.insert(buffer).second)) {
        // The caller owns each output alone.
        copyTo(Buffer::Kind::Output);
      }
      plan.outputs.push_back(
          makePort({value, function.getResultAttrDict(index), fmt::format("result{}", index)},
                   tied.value_or(buffer)));
    }
    llvm::append_range(plan.main().steps, updates);
  }

  /// Whether `operand` is dead once the kernel has run, and result `number` can take its place.
  bool mayReplace(KernelOp kernel, const StagedKernel &staged, Value operand,
                  unsigned number) const {
    // The earlier launches of a chain are still reading.
    return !isa<ChainOp>(kernel->getParentOp()) && backend.worksInPlace(staged) &&
           llvm::all_of(operand.getUses(), [&](OpOperand &use) {
             if (use.getOwner() != kernel)
               return use.getOwner()->isBeforeInBlock(kernel);
             return mayOverwrite(staged, use.getOperandNumber(), kernel.getNumOperands() + number);
           });
  }

  /// The operand that a scatter starts from, if result `number` is the scatter's and may replace
  /// it.
  std::optional<Value> replacedBase(KernelOp kernel, const StagedKernel &staged,
                                    unsigned number) const {
    if (!staged.scatter || staged.scatter->result != kernel.getNumOperands() + number)
      return std::nullopt;
    Value base = kernel.getOperand(staged.scatter->base);
    return mayReplace(kernel, staged, base, number) ? std::optional(base) : std::nullopt;
  }

  /// Whether a scatter turns `value` into an output, and nothing else reads it. It is then made in
  /// that output's memory.
  bool becomesOutput(Value value) const {
    auto user = value.hasOneUse() ? dyn_cast<KernelOp>(*value.user_begin()) : nullptr;
    if (!user || user.getNumResults() != 1 || user.getBody()->getOps<ScatterOp>().empty())
      return false;
    bool isReturned = false;
    for (OpOperand &use : user->getUses()) {
      if (!isa<func::ReturnOp>(use.getOwner()))
        continue;
      if (tiedArgument(function, use.getOperandNumber()))
        return false;
      isReturned = true;
    }
    return isReturned && replacedBase(user, backend.stagesOf(user), 0) == value;
  }

  BufferId placeResult(KernelOp kernel, const StagedKernel &staged, OpResult value) {
    bool isOutput = false;
    for (OpOperand &use : value.getUses()) {
      if (!isa<func::ReturnOp>(use.getOwner()))
        continue;
      std::optional<unsigned> argument = tiedArgument(function, use.getOperandNumber());
      const Tie *tie = tieOf(use.getOperandNumber());
      if (argument &&
          ((tie && onlyAppends(function, *tie)) ||
           mayReplace(kernel, staged, function.getArgument(*argument), value.getResultNumber())))
        return plan.inputs[*argument].buffer;
      isOutput |= !argument;
    }
    if (std::optional<Value> base = replacedBase(kernel, staged, value.getResultNumber()))
      if (isOutput ? becomesOutput(*base) && kindOf(*base) == Buffer::Kind::Output
                   : kindOf(*base) == Buffer::Kind::Temporary)
        return buffers.at(*base);
    if (isOutput || becomesOutput(value))
      return addBuffer(Buffer::Kind::Output, value);
    return addBuffer(Buffer::Kind::Temporary, value, blockOf(kernel));
  }

  BlockId blockOf(KernelOp kernel) const {
    return runOnce.contains(kernel) ? initBlock : mainBlock;
  }

  void defineResult(Value value, BufferId buffer) {
    buffers[value] = buffer;
    // Its own kernel counts as a use, so that a result which nothing reads is released too.
    if (kindOf(value) == Buffer::Kind::Temporary)
      usesLeft[buffer] += value.getNumUses() + 1;
  }

  void planKernel(KernelOp kernel) {
    auto staged = std::make_shared<const StagedKernel>(backend.stagesOf(kernel));
    bool runsOnce = runOnce.contains(kernel);
    bool dependsOnGroup = llvm::any_of(
        kernel.getInputs(), [&](Value input) { return group.written.contains(buffers.at(input)); });
    if (runsOnce || dependsOnGroup)
      endGroup();
    for (OpResult value : kernel.getResults()) {
      bool outlivesInit = runsOnce && !llvm::all_of(value.getUsers(), [&](Operation *user) {
                            return runOnce.contains(user);
                          });
      defineResult(value, outlivesInit ? addBuffer(Buffer::Kind::Prepared, value)
                                       : placeResult(kernel, *staged, value));
    }
    Launch launch = makeLaunch(kernel, staged);
    std::vector<Step> &steps = plan.blocks[blockOf(kernel)].steps;
    if (const std::optional<Scatter> &scatter = staged->scatter;
        scatter && launch.buffers[scatter->base] != launch.buffers[scatter->result]) {
      endGroup();
      steps.emplace_back(Copy{launch.buffers[scatter->base], launch.buffers[scatter->result]});
    }
    launch.joinsPrevious = joinGroup(launch);
    // The memory that a launch group holds back should stay small.
    constexpr double kMostGroupBytes = 64 << 20;
    group.typicalBytes += ranges.typical(bytesMovedBy(*staged));
    if (runsOnce || group.typicalBytes > kMostGroupBytes)
      endGroup();
    steps.emplace_back(std::move(launch));
  }

  /// A chain counts as one launch group, so that no member takes memory that another still uses.
  void planChain(ChainOp op) {
    auto members = llvm::to_vector(op.getBody()->getOps<KernelOp>());
    auto stages = llvm::map_to_vector(members, [&](KernelOp member) {
      return std::make_shared<const StagedKernel>(backend.stagesOf(member));
    });
    if (std::optional<StringRef> obstacle = findChainObstacle(
            op, llvm::map_to_vector(stages, [](const auto &staged) { return staged.get(); })))
      refuse(op, *obstacle);
    endGroup();
    Chain chain{.batches = sizes.of(stages.front()->extent(BatchAxis)),
                .rows = sizes.of(stages.front()->extent(MAxis)),
                .blockRows = blockRowsOf(members.front(), *stages.front())};
    if (blockRowsOf(members.back(), *stages.back()) != chain.blockRows)
      refuse(op, "its matmuls must cut their rows alike");

    for (auto [argument, input] : llvm::zip_equal(op.getBody()->getArguments(), op.getInputs())) {
      BufferId buffer = buffers.at(input);
      buffers[argument] = buffer;
      // The members' uses take the place of the chain's own.
      if (auto uses = usesLeft.find(buffer); uses != usesLeft.end())
        uses->second = uses->second + argument.getNumUses() - 1;
    }
    for (auto [member, staged] : llvm::zip_equal(members, stages)) {
      if (member == members.back()) {
        for (auto [inner, outer] : llvm::zip_equal(member.getResults(), op.getResults())) {
          BufferId buffer = placeResult(member, *staged, outer);
          defineResult(outer, buffer);
          buffers[inner] = buffer;
        }
      } else {
        for (OpResult value : member.getResults().drop_back())
          defineResult(value, placeResult(member, *staged, value));
        Value link = member.getResults().back();
        chain.rowBytes.push_back(sizes.of(*exactQuotient(bytesOf(link), chainedRows(*staged))));
        buffers[link] = addBuffer(Buffer::Kind::Link, link);
      }
      chain.launches.push_back(makeLaunch(member, staged));
      joinGroup(chain.launches.back());
    }
    endGroup();
    plan.main().steps.emplace_back(std::move(chain));
  }

  [[noreturn]] static void refuse(ChainOp chain, StringRef obstacle) {
    fail(Place(describe(chain.getLoc())),
         "this chain cannot run in blocks of rows: {}; compile with --disable chain",
         obstacle.str());
  }

  SizeId blockRowsOf(KernelOp matmul, const StagedKernel &staged) {
    auto takesRows = [](Attribute schedule) {
      return isa<CpuMatmulAttr>(schedule) && !cast<CpuMatmulAttr>(schedule).getSwapped();
    };
    ArrayRef<Attribute> variants = matmul.getVariantsAttr().getValue();
    if (backend.deviceSource() || !llvm::all_of(variants, takesRows))
      refuse(matmul->getParentOfType<ChainOp>(),
             "its matmuls must be scheduled for the CPU, and not be swapped");
    return sizes.of(TileLayout(staged, cast<CpuMatmulAttr>(variants.back())).blockRows);
  }

  void describeContents(KernelOp kernel, Launch &launch) {
    launch.operandCount = kernel.getNumOperands();
    for (Value value : llvm::concat<Value>(kernel.getInputs(), kernel.getResults())) {
      launch.buffers.push_back(buffers.at(value));
      launch.types.push_back({dtypeOf(elementTypeOf(value), /*isUnsigned=*/false)});
      for (const Expr &size : sizesOf(value))
        launch.types.back().sizes.push_back(sizes.of(size));
    }
    DenseSet<Location> seen{UnknownLoc::get(kernel.getContext())};
    for (Operation &op : llvm::make_filter_range(*kernel.getBody(), isComputation)) {
      launch.ops.push_back(op.getName().stripDialect().str());
      Location own = op.getLoc();
      ArrayRef<Location> joined = joinedMatmuls(own);
      for (Location place : joined.empty() ? ArrayRef(own) : joined)
        if (seen.insert(place).second)
          launch.nodes.push_back(describe(place));
    }
  }

  /// Whether the group has launches before this one.
  bool joinGroup(const Launch &launch) {
    ArrayRef<BufferId> results = ArrayRef(launch.buffers).drop_front(launch.operandCount);
    if (llvm::any_of(results, [&](BufferId buffer) { return group.used.contains(buffer); }))
      endGroup();
    bool hasOthers = !group.used.empty();
    group.written.insert_range(results);
    group.used.insert_range(launch.buffers);
    for (BufferId buffer : launch.buffers)
      if (auto uses = usesLeft.find(buffer); uses != usesLeft.end() && --uses->second == 0)
        group.dead.push_back(buffer);
    return hasOthers;
  }

  void endGroup() {
    for (BufferId buffer : group.dead)
      arenas[plan.buffers[buffer].block].release(buffer);
    group = {};
  }

  Launch makeLaunch(KernelOp kernel, const std::shared_ptr<const StagedKernel> &staged) {
    Launch launch{.name = kernel.getLabel().str()};
    for (unsigned copy = 2; !result.kernels.try_emplace(launch.name, kernel).second; ++copy)
      launch.name = fmt::format("{}_{}", kernel.getLabel().str(), copy);
    for (const std::string &symbol :
         staged->stencil ? staged->stencil->symbols() : staged->symbols())
      launch.sizes.push_back(sizes.of(Expr::symbol(symbol)));
    for (NodeId id : staged->faults()) {
      const Node &node = staged->nodes[id];
      bool isIndex = node.kind == Node::Kind::CheckedIndex;
      launch.faults.push_back({isIndex ? Fault::Kind::IndexOutOfRange : Fault::Kind::DivisionByZero,
                               describe(node.op->getLoc()), sizes.of(node.expr)});
    }
    launch.bytesMoved = sizes.of(bytesMovedBy(*staged));
    launch.operations =
        sizes.of(staged->stencil ? staged->stencil->operationCount() : operationCount(*staged));

    auto [nextCode, isNew] = findCode(kernel);
    for (auto [i, schedule] :
         llvm::enumerate(kernel.getVariantsAttr().getAsRange<ScheduleAttr>())) {
      ConditionAttr when = schedule.getWhen();
      Needs needs = backend.needsOf(*staged, schedule);
      Variant variant{.guard = sizes.of(when ? when.getValue().margin() : 0),
                      .scratchBytes = sizes.of(needs.scratchBytes),
                      .partialBytes = sizes.of(needs.partialBytes)};
      for (auto [phase, tasks] : llvm::enumerate(needs.phaseTasks)) {
        variant.phases.push_back({static_cast<uint32_t>(nextCode++), sizes.of(tasks),
                                  needs.phaseThreads.empty() ? 0 : needs.phaseThreads[phase]});
        std::string suffix = needs.phaseTasks.size() > 1 ? fmt::format("_p{}", phase) : "";
        if (isNew)
          result.recipes.push_back({fmt::format("{}_v{}{}", symbolName(launch.name), i, suffix),
                                    staged, schedule, static_cast<unsigned>(phase)});
      }
      launch.variants.push_back(std::move(variant));
    }
    describeContents(kernel, launch);
    return launch;
  }

  /// A label may be any text, which an assembler would not take.
  std::string symbolName(StringRef label) const {
    bool plain =
        !label.empty() && llvm::all_of(label, [](char c) { return llvm::isAlnum(c) || c == '_'; });
    return plain ? label.str() : fmt::format("kernel.{}", result.kernels.size());
  }

  /// The index of the code for the kernel's first variant, and whether no equal kernel came before.
  std::pair<size_t, bool> findCode(KernelOp kernel) {
    llvm::hash_code hash = llvm::hash_value(kernel.getVariantsAttr().getAsOpaquePointer());
    for (Operation &op : *kernel.getBody())
      hash = llvm::hash_combine(
          hash, OperationEquivalence::computeHash(&op, OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::ignoreHashValue,
                                                  OperationEquivalence::IgnoreLocations));
    auto flags = OperationEquivalence::IgnoreLocations;
    for (auto [other, code] : distinctKernels[hash])
      if (kernel.getVariantsAttr() == other.getVariantsAttr() &&
          OperationEquivalence::isRegionEquivalentTo(&kernel.getRegion(), &other.getRegion(),
                                                     flags))
        return {code, false};
    distinctKernels[hash].emplace_back(kernel, result.recipes.size());
    return {result.recipes.size(), true};
  }

  /// The latest launches, which may all run at once.
  struct LaunchGroup {
    DenseSet<BufferId> used;
    DenseSet<BufferId> written;
    /// Their memory can be used again once the group is over.
    SmallVector<BufferId> dead;
    double typicalBytes = 0;
  };

  func::FuncOp function;
  const Backend &backend;
  Ranges ranges;
  PlannedFunction result;
  Plan &plan = result.plan;
  SizeTable sizes;
  /// By BlockId.
  std::vector<Arena> arenas;
  DenseSet<Operation *> runOnce;
  DenseMap<Value, BufferId> buffers;
  DenseMap<BufferId, size_t> usesLeft;
  LaunchGroup group;
  std::unordered_map<size_t, SmallVector<std::pair<KernelOp, size_t>, 1>> distinctKernels;
};

} // namespace

PlannedFunction planFunction(func::FuncOp function, const Backend &backend) {
  return Planner(function, backend).run();
}

} // namespace fusec
