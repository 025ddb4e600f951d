// The memory of a plan's Prepared buffers. A model that is compiled again for other sizes packs the
// same weights with the same code, so executables share what one of them has prepared already.
#pragma once

#include "runtime/execution/CodeTable.h"
#include "runtime/memory/Memory.h"
#include "runtime/plan/Parameters.h"

#include <memory>
#include <span>
#include <vector>

namespace fusec {

class PreparedWeights {
public:
  /// Sets the address of each Prepared buffer in `addresses`. The code of the init block must be
  /// loaded. What comes from a frozen input, from a large constant or from no weight is not
  /// shared. Throws OutOfMemory.
  PreparedWeights(const Plan &plan, const Parameters &parameters, const CodeTable &code,
                  std::span<const int64_t> sizes, std::span<void *> addresses);

  /// What an executable allocates if it shares nothing.
  static size_t bytesOf(const Plan &plan, std::span<const int64_t> sizes);

  /// The steps of the init block that have yet to run.
  const std::vector<Step> &missingSteps() const { return steps; }
  /// Offers the buffers to other executables, once those steps have run.
  void share();

  /// What a buffer holds. It lives as long as an executable uses it or what was made from it.
  struct Contents;

private:
  std::vector<Step> steps;
  /// By BufferId.
  std::vector<std::shared_ptr<Contents>> contents;
  std::vector<BufferId> made;
  /// All that `steps` make. One block is on huge pages, however small each weight is.
  std::shared_ptr<MemoryBlock> memory;
  std::vector<std::byte *> places;
};

} // namespace fusec
