#pragma once

#include "runtime/artifact/Artifact.h"

namespace fusec {

struct StoredWeight {
  std::string name;
  DType type;
  std::vector<int64_t> sizes;
  uint64_t checksum = 0;
};

/// All that an artifact stores ahead of its weights. These two members stand in for the plan and
/// the weights, and the others are stored as they are.
struct Directory : Artifact {
  std::vector<uint8_t> storedPlan;
  /// In the order in which their bytes follow.
  std::vector<StoredWeight> storedWeights;
};

} // namespace fusec
