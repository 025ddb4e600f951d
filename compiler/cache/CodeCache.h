#pragma once

#include "compiler/cache/CacheFolder.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/plan/Plan.h"

namespace fusec {

/// The entries of one function's Plan::code on disk. Any number of threads may share one. Where the
/// cache is off or cannot be used, it finds nothing and keeps nothing.
///
/// Only machine code is kept. Import, fusion and planning take a fraction of its time, and running
/// them every time means that no weight is ever stale.
class CodeCache {
public:
  /// The plan and its code must depend on nothing but the scheduled `function`, the `backend`,
  /// this machine's CPU and this build of the compiler.
  CodeCache(const CacheSettings &settings, mlir::func::FuncOp function, llvm::StringRef backend);

  std::optional<Code> find(uint32_t index) const;
  void keep(uint32_t index, const Code &code) const;

private:
  Digest keyOf(uint32_t index) const;

  std::optional<CacheFolder> folder;
  Digest functionKey{};
};

} // namespace fusec
