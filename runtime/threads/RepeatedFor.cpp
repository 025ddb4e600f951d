#include "runtime/threads/RepeatedFor.h"

#include <algorithm>

namespace fusec {
namespace {

/// A small part of an L2 cache, and enough to hide what a kernel does once for each range.
constexpr int64_t workPerPiece = 192 << 10;
/// Less stays in any L2 cache.
constexpr int64_t workThatFits = 512 << 10;

/// Where part `index` of so many even parts of `count` starts.
int64_t startOf(int64_t index, int64_t parts, int64_t count) {
  return count / parts * index + std::min(index, count % parts);
}

} // namespace

void repeatedFor(int64_t tasks, unsigned threads, int64_t work, bool backwards,
                 const TaskBody &body) {
  int64_t shares = std::min<int64_t>(tasks, threads);
  auto runShares = [&](int64_t firstShare, int64_t endShare, unsigned member) {
    int64_t begin = startOf(firstShare, shares, tasks);
    int64_t count = startOf(endShare, shares, tasks) - begin;
    if (!backwards || work / shares < workThatFits)
      return body(begin, begin + count, member);
    int64_t pieces = std::min(work / shares / workPerPiece, count);
    for (int64_t piece = pieces; piece-- > 0;)
      body(begin + startOf(piece, pieces, count), begin + startOf(piece + 1, pieces, count),
           member);
  };
  parallelFor(shares, threads, std::ref(runShares));
}

} // namespace fusec
