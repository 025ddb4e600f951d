#include "compiler/backends/cpu/Link.h"

#include "runtime/support/Error.h"

#include "llvm/ExecutionEngine/JITSymbol.h"
#include "llvm/ExecutionEngine/RuntimeDyld.h"
#include "llvm/Object/ObjectFile.h"

namespace fusec {
namespace {

/// Halide's LLVM may turn a loop into a call of one of these. An image then brings its own, for
/// x86-64. Empty for any other name.
llvm::StringRef routineNamed(llvm::StringRef name) {
  // mov rax, rdi; mov rcx, rdx; rep movsb; ret
  if (name == "memcpy")
    return "\x48\x89\xf8\x48\x89\xd1\xf3\xa4\xc3";
  // mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret
  if (name == "memset")
    return "\x49\x89\xf8\x89\xf0\x48\x89\xd1\xf3\xaa\x4c\x89\xc0\xc3";
  return {};
}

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

  /// A stub would hold an absolute address.
  bool allowStubAllocation() const override { return false; }
  void registerEHFrames(uint8_t *, uint64_t, size_t) override {}
  void deregisterEHFrames() override {}
  bool finalizeMemory(std::string *) override { return false; }

private:
  static constexpr size_t kPage = 4096;
  std::vector<uint8_t> memory;
  uint8_t *start = nullptr;
  uint8_t *next = nullptr;
};

class Routines : public llvm::LegacyJITSymbolResolver {
public:
  explicit Routines(Image &image) : image(image) {}
  llvm::JITSymbol findSymbolInLogicalDylib(const std::string &) override { return nullptr; }
  llvm::JITSymbol findSymbol(const std::string &name) override {
    llvm::StringRef code = routineNamed(name);
    uint8_t *copy = image.allocateCodeSection(code.size(), 1, 0, name);
    llvm::copy(code, copy);
    return {reinterpret_cast<uintptr_t>(copy), llvm::JITSymbolFlags::Exported};
  }

private:
  Image &image;
};

} // namespace

Code linkImage(llvm::StringRef object, llvm::StringRef entry) {
  auto file = llvm::cantFail(llvm::object::ObjectFile::createObjectFile({object, entry}));
  for (const llvm::object::SymbolRef &symbol : file->symbols())
    if ((llvm::cantFail(symbol.getFlags()) & llvm::object::SymbolRef::SF_Undefined) != 0 &&
        routineNamed(llvm::cantFail(symbol.getName())).empty())
      fail("internal error: kernel '{}' calls '{}'; please report this", entry.str(),
           llvm::cantFail(symbol.getName()).str());
  Image image;
  Routines resolver(image);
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
