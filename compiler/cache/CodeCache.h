#pragma once

#include "compiler/cache/CacheFolder.h"
#include "dialects/fuse/Fuse.h"
#include "runtime/plan/Plan.h"

#include <mutex>

namespace fusec {

/// That of a function's text, made when first needed. Code is compiled block by block, and printing
/// the function for each would take quadratic time.
class FunctionDigest {
public:
  const Digest &of(mlir::func::FuncOp function);

private:
  std::once_flag once;
  Digest digest{};
};

/// The entries of one function's Plan::code on disk. Any number of threads may share one. Where the
/// cache is off or cannot be used, it finds nothing and keeps nothing.
///
/// Only machine code is kept. Import, fusion and planning take a fraction of its time, and running
/// them every time means that no weight is ever stale.
class CodeCache {
public:
  /// The plan and its code must depend on nothing but the scheduled `function`, the `backend`,
  /// this machine's CPU and this build of the compiler.
  CodeCache(const CacheSettings &settings, mlir::func::FuncOp function, FunctionDigest &digest,
            llvm::StringRef backend);

  std::optional<Code> find(uint32_t index) const;
  void keep(uint32_t index, const Code &code) const;

private:
  Digest keyOf(uint32_t index) const;

  std::optional<CacheFolder> folder;
  Digest functionKey{};
};

} // namespace fusec
