#include "compiler/cache/CodeCache.h"

#include "compiler/backends/halide/Library.h"
#include "passes/schedule/common/Variants.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"

#include <cstring>
#include <set>

using namespace mlir;

namespace fusec {
namespace {

/// The name by which code is tuned, and every feature.
const std::string &describeHost() {
  static const std::string kHost = [] {
    std::set<std::string> features;
    for (const auto &feature : llvm::sys::getHostCPUFeatures())
      if (feature.getValue())
        features.insert(feature.getKey().str());
    return fmt::format("{} {}", llvm::sys::getHostCPUName().str(), fmt::join(features, " "));
  }();
  return kHost;
}

bool isTableInKernel(arith::ConstantOp constant) {
  return constant->getParentOfType<KernelOp>() && isa<ElementsAttr>(constant.getValue()) &&
         !isa<SplatElementsAttr>(constant.getValue());
}

/// Without the values of tables outside kernels, which are buffers to the code and may be huge.
std::string textOf(func::FuncOp function) {
  OpPrintingFlags flags = OpPrintingFlags().assumeVerified().useLocalScope();
  bool codeHoldsTables = false;
  function.walk([&](arith::ConstantOp constant) { codeHoldsTables |= isTableInKernel(constant); });
  if (!codeHoldsTables)
    flags.elideLargeElementsAttrs();
  std::string text;
  llvm::raw_string_ostream stream(text);
  function.print(stream, flags);
  return text;
}

} // namespace

const Digest &FunctionDigest::of(func::FuncOp function) {
  std::call_once(once, [&] {
    digest = digestOf({hasStencils(function) ? halide::identity() : "", textOf(function)});
  });
  return digest;
}

CodeCache::CodeCache(const CacheSettings &settings, func::FuncOp function, FunctionDigest &digest,
                     StringRef backend) {
  if (settings.limitBytes == 0 || buildId().empty())
    return;
  std::variant<CacheFolder, std::string> opened = CacheFolder::open(settings);
  if (!std::holds_alternative<CacheFolder>(opened))
    return;
  folder.emplace(std::get<CacheFolder>(std::move(opened)));
  functionKey =
      digestOf({buildId(), describeHost(), backend, llvm::toStringRef(digest.of(function))});
}

Digest CodeCache::keyOf(uint32_t index) const {
  return digestOf({llvm::toStringRef(functionKey), std::to_string(index)});
}

// An entry holds the offset of the function in the image, then the image.

std::optional<Code> CodeCache::find(uint32_t index) const {
  std::optional<std::string> bytes = folder ? folder->read(keyOf(index)) : std::nullopt;
  Code code;
  if (!bytes || bytes->size() < sizeof(code.entry))
    return std::nullopt;
  std::memcpy(&code.entry, bytes->data(), sizeof(code.entry));
  code.image.assign(bytes->begin() + sizeof(code.entry), bytes->end());
  return code;
}

void CodeCache::keep(uint32_t index, const Code &code) const {
  if (!folder)
    return;
  std::string bytes(reinterpret_cast<const char *>(&code.entry), sizeof(code.entry));
  bytes.append(code.image.begin(), code.image.end());
  folder->write(keyOf(index), bytes);
}

} // namespace fusec
