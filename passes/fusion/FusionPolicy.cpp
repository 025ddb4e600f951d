#include "passes/fusion/FusionPolicy.h"

#include "dialects/fuse/Fuse.h"
#include "passes/fusion/Origin.h"

#include <fmt/format.h>

using namespace mlir;

namespace fusec {
namespace {

bool isNamed(Operation *op, const Origin &origin, StringRef name) {
  StringRef module = origin.module;
  StringRef line = origin.line;
  return op->getName().stripDialect() == name || op->getName().getStringRef() == name ||
         origin.node == name ||
         (module.consume_front(name) && (module.empty() || module[0] == '.' || module[0] == '/')) ||
         (name.contains(':') && line.consume_back(name) && (line.empty() || line.back() == '/'));
}

Refusal switchedOff(std::string_view name) {
  return {Reason::SwitchedOff, fmt::format("'{}' is switched off", name)};
}

} // namespace

void FusionPolicy::survey(Block &block) {
  firstPlace += places.size();
  places.clear();
  bans.clear();
  merges.clear();
  std::vector<Operation *> ops;
  for (Operation &op : block) {
    places[&op] = firstPlace + ops.size();
    ops.push_back(&op);
  }
  applySwitches(ops);
}

void FusionPolicy::applySwitches(const std::vector<Operation *> &ops) {
  auto ban = [&](Operation *op, Operation *other, const std::string &name) {
    bans[op].emplace_back(other, name);
    log.usedSwitches.insert(name);
  };
  for (OpPair pair : switches.pairs)
    if (pair.first >= firstPlace && pair.second - firstPlace < ops.size())
      ban(ops[pair.first - firstPlace], ops[pair.second - firstPlace],
          Merge{.places = pair}.name());
  if (switches.ops.empty())
    return;
  for (Operation *op : ops) {
    Origin origin(op->getLoc());
    for (const std::string &name : switches.ops)
      if (isNamed(op, origin, name))
        ban(op, nullptr, "op:" + name);
  }
}

std::optional<Refusal> FusionPolicy::objectTo(Ops a, Ops b) const {
  if (!mayMerge)
    return Refusal{Reason::FusionOff, "fusion is switched off"};
  if (bans.empty())
    return std::nullopt;
  for (auto [own, others] : {std::pair(a, b), std::pair(b, a)})
    for (Operation *op : own)
      if (auto found = bans.find(op); found != bans.end())
        for (const auto &[other, name] : found->second)
          if (!other || llvm::is_contained(others, other))
            return switchedOff(name);
  return std::nullopt;
}

std::optional<Refusal> FusionPolicy::objectTo(FusionKind kind) const {
  if (!switches.allow(kind))
    return switchedOff(toString(kind));
  if (log.merges.size() >= switches.mergeLimit)
    return Refusal{Reason::FusionOff, "further fusion is switched off"};
  return std::nullopt;
}

void FusionPolicy::record(FusionKind kind, Operation *first, Operation *second) {
  merges[first].push_back(log.merges.size());
  log.merges.push_back(
      {kind,
       std::minmax<unsigned>({places.at(first), places.at(second)}),
       {first->getName().stripDialect().str(), second->getName().stripDialect().str()},
       {describe(first->getLoc()), describe(second->getLoc())}});
}

void FusionPolicy::settle(Ops ops, StringRef kernel) {
  for (Operation *op : ops)
    for (size_t index : merges.lookup(op))
      log.merges[index].kernel = kernel.str();
}

} // namespace fusec
