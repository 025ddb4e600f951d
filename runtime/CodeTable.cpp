#include "runtime/CodeTable.h"

#include "runtime/Error.h"
#include "runtime/Fork.h"
#include "runtime/Memory.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iterator>
#include <system_error>

#include <sys/mman.h>

namespace fusec {

void CodeTable::Unmap::operator()(std::byte *start) const { munmap(start, bytes); }

CodeTable::CodeTable(std::span<const Code> stored, CodeSource compile)
    : stored(stored), compile(std::move(compile)), functions(stored.size()) {
  if (!this->compile && std::ranges::any_of(stored, [](auto &code) { return code.image.empty(); }))
    fail("the plan lacks some of its machine code; compile the model again");
}

void CodeTable::load(std::vector<uint32_t> indices) {
  auto noneMissing = [&] {
    std::erase_if(indices, [this](uint32_t index) { return (*this)[index] != nullptr; });
    return indices.empty();
  };
  if (noneMissing())
    return;
  ForkSafeLock lock(mutex);
  if (noneMissing())
    return;
  std::ranges::sort(indices);
  indices.erase(std::unique(indices.begin(), indices.end()), indices.end());

  std::vector<uint32_t> uncompiled;
  std::ranges::copy_if(indices, std::back_inserter(uncompiled),
                       [this](uint32_t index) { return stored[index].image.empty(); });
  std::vector<Code> compiled = uncompiled.empty() ? std::vector<Code>() : compile(uncompiled);
  if (compiled.size() != uncompiled.size() ||
      std::ranges::any_of(compiled, [](auto &code) { return code.entry >= code.image.size(); }))
    fail("the compiler gave no code for a kernel; this is a bug in fusec, please report it");

  std::vector<const Code *> codes;
  codes.reserve(indices.size());
  const Code *nextCompiled = compiled.data();
  for (uint32_t index : indices)
    codes.push_back(stored[index].image.empty() ? nextCompiled++ : &stored[index]);
  install(indices, codes);
}

void CodeTable::install(std::span<const uint32_t> indices, std::span<const Code *const> codes) {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  for (const Code *code : codes) {
    offsets.push_back(bytes);
    bytes += roundUp(code->image.size(), pageBytes());
  }

  void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    fail("out of memory: cannot map {} bytes of machine code; raise the memory limit", bytes);
  auto *start = static_cast<std::byte *>(mapped);
  std::unique_ptr<std::byte, Unmap> mapping(start, Unmap{bytes});
  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(start + offsets[i], codes[i]->image.data(), codes[i]->image.size());
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0)
    fail("cannot make the compiled code executable: {}; allow this process to generate code "
         "(SELinux's execmem, systemd's MemoryDenyWriteExecute)",
         std::generic_category().message(errno));
  __builtin___clear_cache(static_cast<char *>(mapped), static_cast<char *>(mapped) + bytes);
  mappings.push_back(std::move(mapping));

  for (size_t i = 0; i < codes.size(); ++i)
    functions[indices[i]].store(
        reinterpret_cast<KernelFunction>(start + offsets[i] + codes[i]->entry),
        std::memory_order_release);
}

} // namespace fusec
