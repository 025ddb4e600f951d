#pragma once

#include "runtime/memory/Memory.h"

#include <cstdlib>

namespace fusec::runtime_test {

/// An allocator that counts its blocks.
struct CountedMemory {
  HostAllocator allocator() {
    return {[](void *context, size_t bytes) {
              ++static_cast<CountedMemory *>(context)->made;
              ++static_cast<CountedMemory *>(context)->live;
              return std::malloc(bytes);
            },
            [](void *context, void *block, size_t) {
              --static_cast<CountedMemory *>(context)->live;
              std::free(block);
            },
            this};
  }

  int made = 0;
  int live = 0;
};

} // namespace fusec::runtime_test
