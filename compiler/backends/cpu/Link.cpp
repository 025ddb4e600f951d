#include "compiler/backends/cpu/Link.h"

#include "compiler/backends/cpu/Routines.h"
#include "runtime/support/Error.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/ExecutionEngine/JITSymbol.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Object/ObjectFile.h"

namespace fusec {
namespace {

/// Places all sections in one block. Every reference among them is relative, so the block can move.
class Image : public llvm::RuntimeDyld::MemoryManager {
public:
  explicit Image(size_t extraBytes) : extraBytes(extraBytes) {}

  uint8_t *begin() { return start; }
  uint8_t *end() { return next; }

  bool needsToReserveAllocationSpace() override { return true; }
  void reserveAllocationSpace(uintptr_t codeSize, llvm::Align, uintptr_t constantSize, llvm::Align,
                              uintptr_t dataSize, llvm::Align) override {
    // Room to align the block and each of the three parts.
    memory.resize(codeSize + constantSize + dataSize + extraBytes + 4 * kPage);
    start = next = memory.data() + llvm::offsetToAlignedAddr(memory.data(), llvm::Align(kPage));
  }

  uint8_t *allocateCodeSection(uintptr_t size, unsigned alignment, unsigned,
                               llvm::StringRef) override {
    uint8_t *section =
        next + llvm::offsetToAlignedAddr(next, llvm::MaybeAlign(alignment).valueOrOne());
    next = section + size;
    return section;
  }

  uint8_t *allocateDataSection(uintptr_t size, unsigned alignment, unsigned id,
                               llvm::StringRef name, bool) override {
    return allocateCodeSection(size, alignment, id, name);
  }

  /// A stub would hold an absolute address.
  bool allowStubAllocation() const override { return false; }
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string *) override { return false; }

private:
  static constexpr size_t kPage = 4096;
  size_t extraBytes;
  std::vector<uint8_t> memory;
  uint8_t *start = nullptr;
  uint8_t *next = nullptr;
};

/// Enough for any constant of a routine.
constexpr unsigned kRoutineAlignment = 64;

/// Adds each routine to the image when the linker asks for it.
class Resolver : public llvm::LegacyJITSymbolResolver {
public:
  Resolver(Image &image, const llvm::StringMap<Code> &routines)
      : image(image), routines(routines) {}
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string &) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string &name) override {
    const Code &code = routines.at(name);
    uint8_t *copy = image.allocateCodeSection(code.image.size(), kRoutineAlignment, 0, name);
    llvm::copy(code.image, copy);
    return {reinterpret_cast<uintptr_t>(copy + code.entry), llvm::JITSymbolFlags::Exported};
  }

private:
  Image &image;
  const llvm::StringMap<Code> &routines;
};

} // namespace

Code linkImage(llvm::StringRef object, llvm::StringRef entry, const Target &target) {
  auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object, entry}));
  llvm::StringMap<Code> routines;
  size_t routineBytes = 0;
  for (const llvm::object::SymbolRef &symbol : file->symbols()) {
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) == 0)
      continue;
    llvm::StringRef name = llvm::cantFail(symbol.getName());
    std::optional<Code> routine = compileRoutine(name, target);
    if (!routine)
      fail("internal error: kernel '{}' calls '{}'; please report this", entry.str(), name.str());
    routineBytes += routine->image.size() + kRoutineAlignment;
    routines[name] = std::move(*routine);
  }
  Image image(routineBytes);
  Resolver resolver(image, routines);
  llvm::RuntimeDyld linker(image, resolver);
  linker.loadObject(*file);
  linker.resolveRelocations();
  if (linker.hasError())
    fail("internal error: kernel '{}' does not link: {}; please report this", entry.str(),
         linker.getErrorString().str());
  auto *function = static_cast<uint8_t *>(linker.getSymbolLocalAddress(entry));
  return {{image.begin(), image.end()}, static_cast<uint64_t>(function - image.begin())};
}

} // namespace fusec
