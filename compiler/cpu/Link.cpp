#include "compiler/cpu/Link.h"

#include "runtime/Error.h"

#include "llvm/ExecutionEngine/JITSymbol.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Object/ObjectFile.h"

namespace fusec {
namespace {

/// Places all sections in one block. Every reference among them is relative, so the block can move.
class Image : public llvm::RuntimeDyld::MemoryManager {
public:
  uint8_t *begin() { return start; }
  uint8_t *end() { return next; }

  bool needsToReserveAllocationSpace() override { return true; }
  void reserveAllocationSpace(uintptr_t codeSize, llvm::Align, uintptr_t constantSize, llvm::Align,
                              uintptr_t dataSize, llvm::Align) override {
    // Room to align the block and each of the three parts.
    memory.resize(codeSize + constantSize + dataSize + 4 * kPage);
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

  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string *) override { return false; }

private:
  static constexpr size_t kPage = 4096;
  std::vector<uint8_t> memory;
  uint8_t *start = nullptr;
  uint8_t *next = nullptr;
};

class NoSymbols : public llvm::LegacyJITSymbolResolver {
public:
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string &) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string &) override { return nullptr; }
};

} // namespace

Code linkImage(llvm::StringRef object, llvm::StringRef entry) {
  auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object, entry}));
  for (const llvm::object::SymbolRef &symbol : file->symbols())
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0)
      fail("internal error: kernel '{}' calls '{}'; please report this", entry.str(),
           llvm::cantFail(symbol.getName()).str());
  Image image;
  NoSymbols resolver;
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
