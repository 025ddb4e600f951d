#include "runtime/plan/LateSizes.h"

#include "runtime/plan/Steps.h"
#include "runtime/support/Error.h"

#include <fmt/ranges.h>

#include <functional>
#include <iterator>
#include <map>

namespace fusec {
namespace {

void removeRepeats(std::vector<SizeId> &ids) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

} // namespace

LateSizes::LateSizes(const Plan &plan)
    : plan(plan), dependents(plan.sizeOrigins.size()), blocks(plan.blocks.size()) {
  if (isStraight(plan))
    return;
  latest.resize(plan.sizes.size(), none);
  for (SizeId id = 0; id < latest.size(); ++id) {
    const SizeOp &op = plan.sizes[id];
    if (op.kind == SizeOp::Kind::Assigned)
      latest[id] = id;
    if (!op.isBinary())
      continue;
    for (SizeId source : {latest[op.a], latest[op.b]})
      if (source != none && (latest[id] == none || source > latest[id]))
        latest[id] = source;
    if (latest[id] != none)
      dependents[plan.sizes[latest[id]].a].push_back(id);
  }
  for (BlockId block = 0; block < blocks.size(); ++block)
    blocks[block] = collect(block);
}

LateSizes::BlockSizes LateSizes::collect(BlockId block) const {
  BlockSizes sizes{.extents = {plan.blocks[block].arenaBytes}};
  auto add = [](std::vector<SizeId> &to, const std::vector<SizeId> &ids) {
    to.insert(to.end(), ids.begin(), ids.end());
  };
  auto addBytes = [&](std::span<const BufferId> buffers) {
    for (BufferId id : buffers)
      sizes.extents.push_back(plan.buffers[id].bytes);
  };
  auto addLaunch = [&](const Launch &launch) {
    addBytes(launch.buffers);
    for (const BufferShape &type : launch.types)
      add(sizes.extents, type.sizes);
    add(sizes.others, {launch.bytesMoved, launch.operations});
    for (const Variant &variant : launch.variants) {
      add(sizes.others, {variant.guard, variant.scratchBytes, variant.partialBytes});
      for (const Phase &phase : variant.phases)
        sizes.others.push_back(phase.tasks);
    }
  };
  auto addChain = [&](const Chain &chain) {
    add(sizes.others, {chain.batches, chain.rows, chain.blockRows});
    add(sizes.others, chain.rowBytes);
  };
  auto addCopy = [&](const Copy &copy) { addBytes(buffersOf(copy)); };
  auto addLoop = [&](const Loop &loop) { sizes.others.push_back(loop.limit); };
  forEachOwnStep(plan, block,
                 Overloaded{addLaunch, addChain, addCopy, addLoop, [](const auto &) {}});

  for (std::vector<SizeId> *ids : {&sizes.extents, &sizes.others}) {
    removeRepeats(*ids);
    std::ranges::copy_if(*ids, std::back_inserter(sizes.late),
                         [&](SizeId id) { return isLate(id); });
  }
  removeRepeats(sizes.late);
  return sizes;
}

const SizeId *LateSizes::findUnsound(BlockId block, std::span<const int64_t> values) const {
  for (const SizeId &id : blocks[block].extents)
    if (values[id] < 0)
      return &id;
  for (const SizeId &id : blocks[block].others)
    if (values[id] == overflowedSize)
      return &id;
  return nullptr;
}

bool LateSizes::areSound(BlockId block, std::span<const int64_t> values) const {
  return findUnsound(block, values) == nullptr;
}

void LateSizes::requireSound(BlockId block, std::span<const int64_t> values) const {
  if (const SizeId *id = findUnsound(block, values))
    failUnsound(*id, values);
}

void LateSizes::failUnsound(SizeId id, std::span<const int64_t> values) const {
  fail("{}; check the inputs that it comes from",
       blame(values[id] == overflowedSize ? "the size of a tensor overflows 64 bits"
                                          : "the size of a tensor is negative",
             {&id, 1}, values));
}

std::string LateSizes::blame(std::string_view message, std::span<const SizeId> ids,
                             std::span<const int64_t> values) const {
  std::vector<bool> used(plan.sizes.size());
  for (SizeId id : ids)
    used[id] = true;
  std::map<std::string_view, std::vector<int64_t>> byOrigin;
  for (SizeId id = used.size(); id-- > 0;) {
    const SizeOp &op = plan.sizes[id];
    if (used[id] && op.kind == SizeOp::Kind::Assigned)
      byOrigin[originOf(plan, id)].push_back(values[id]);
    else if (used[id] && op.isBinary())
      used[op.a] = used[op.b] = true;
  }
  std::vector<std::pair<int64_t, std::string>> notes;
  for (const auto &[origin, sizes] : byOrigin) {
    // A lone 0 or 1 is mostly a flag, for a check that the message describes already.
    if (sizes.size() == 1 && sizes.front() <= 1 && message.starts_with(origin))
      continue;
    notes.emplace_back(std::ranges::max(sizes),
                       fmt::format("{} gives the size{} {}", origin, sizes.size() == 1 ? "" : "s",
                                   fmt::join(sizes.rbegin(), sizes.rend(), ", ")));
  }
  // The largest are the likeliest to be at fault.
  std::ranges::sort(notes, std::greater());
  constexpr size_t mostNamed = 3;
  notes.resize(std::min(notes.size(), mostNamed));
  std::string text(message);
  for (const auto &note : notes)
    text += (&note == &notes.front() ? " (" : "; ") + note.second;
  return notes.empty() ? text : text + ")";
}

} // namespace fusec
