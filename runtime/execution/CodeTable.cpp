#include "runtime/execution/CodeTable.h"

#include "runtime/hooks/PerfMap.h"
#include "runtime/memory/Memory.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <system_error>

#include <sys/mman.h>

namespace fusec {

void CodeTable::Unmap::operator()(std::byte *start) const { munmap(start, bytes); }

CodeTable::CodeTable(std::span<const Code> stored, CodeSource compile)
    : stored(stored), compile(std::move(compile)), functions(stored.size()), images(stored.size()) {
  if (!this->compile && std::ranges::any_of(stored, [](auto &code) { return code.image.empty(); }))
    fail("the plan lacks some of its machine code; compile the model again");
}

CodeTable::CodeTable(const Plan &plan, CodeSource compile)
    : CodeTable(plan.code, std::move(compile)) {
  this->plan = &plan;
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
  install(indices, fetchCode(stored, indices, compile));
}

void CodeTable::install(std::span<const uint32_t> indices, std::span<const Code> codes) {
  std::vector<size_t> offsets;
  size_t bytes = 0;
  for (const Code &code : codes) {
    offsets.push_back(bytes);
    bytes += roundUp(code.image.size(), pageBytes());
  }

  void *mapped = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED)
    fail("out of memory: cannot map {} bytes of machine code; raise the memory limit", bytes);
  auto *start = static_cast<std::byte *>(mapped);
  std::unique_ptr<std::byte, Unmap> mapping(start, Unmap{bytes});
  for (size_t i = 0; i < codes.size(); ++i)
    std::memcpy(start + offsets[i], codes[i].image.data(), codes[i].image.size());
  if (mprotect(start, bytes, PROT_READ | PROT_EXEC) != 0)
    fail("cannot make the compiled code executable: {}; allow this process to generate code "
         "(SELinux's execmem, systemd's MemoryDenyWriteExecute)",
         std::generic_category().message(errno));
  __builtin___clear_cache(static_cast<char *>(mapped), static_cast<char *>(mapped) + bytes);
  mappings.push_back(std::move(mapping));
  for (size_t i = 0; plan && i < codes.size(); ++i)
    announceToPerf(*plan, indices[i], start + offsets[i], codes[i].image.size());

  for (size_t i = 0; i < codes.size(); ++i) {
    images[indices[i]] = {start + offsets[i], codes[i].image.size()};
    functions[indices[i]].store(
        reinterpret_cast<KernelFunction>(start + offsets[i] + codes[i].entry),
        std::memory_order_release);
  }
}

} // namespace fusec
