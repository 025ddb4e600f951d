#include "passes/schedule/cuda/Architecture.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>

namespace fusec::gpu {

llvm::ArrayRef<Architecture> architectures() {
  // sm_75 has 64 KB, and sm_86, sm_89 and sm_120 have 99. The runtime needs CUDA 11, so PTX 7.0.
  constexpr int64_t kBeforeAmpere = 64 << 10;
  constexpr int64_t kSinceAmpere = 96 << 10;
  static constexpr auto kKnown = std::to_array<Architecture>({{70, 70, kBeforeAmpere},
                                                              {72, 70, kBeforeAmpere},
                                                              {75, 70, kBeforeAmpere},
                                                              {80, 70, kSinceAmpere},
                                                              {86, 71, kSinceAmpere},
                                                              {87, 74, kSinceAmpere},
                                                              {89, 78, kSinceAmpere},
                                                              {90, 78, kSinceAmpere},
                                                              {100, 86, kSinceAmpere},
                                                              {120, 87, kSinceAmpere}});
  return kKnown;
}

const Architecture *findArchitecture(llvm::StringRef name) {
  for (const Architecture &architecture : architectures())
    if (architecture.name() == name)
      return &architecture;
  return nullptr;
}

std::string architectureNames() {
  return llvm::join(llvm::map_range(architectures(), std::mem_fn(&Architecture::name)), ", ");
}

} // namespace fusec::gpu
