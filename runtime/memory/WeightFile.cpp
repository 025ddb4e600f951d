#include "runtime/memory/WeightFile.h"

#include "runtime/support/Checksum.h"
#include "runtime/support/Error.h"
#include "runtime/support/Fork.h"
#include "runtime/support/Interrupt.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

namespace fusec {
namespace {

/// A multiple of every page size.
constexpr size_t chunkBytes = size_t(64) << 10;
/// A model may have a file for each weight, and the host needs descriptors too.
constexpr int mostKeptDescriptor = 512;

std::error_code lastFailure() { return {errno, std::generic_category()}; }

class Contents {
public:
  explicit Contents(std::string path) : path(std::move(path)) {}
  Contents(const Contents &) = delete;
  Contents &operator=(const Contents &) = delete;
  ~Contents() {
    if (!memory.empty())
      munmap(memory.data(), memory.size());
    if (descriptor >= 0)
      close(descriptor);
  }

  std::error_code read() {
    struct stat before{};
    descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 || fstat(descriptor, &before) != 0)
      return lastFailure();
    void *start =
        mmap(nullptr, before.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
      return lastFailure();
    memory = {static_cast<uint8_t *>(start), static_cast<size_t>(before.st_size)};
    madvise(start, memory.size(), MADV_HUGEPAGE);
    chunks.resize((memory.size() + chunkBytes - 1) / chunkBytes);
    errno = 0;
    bool isWhole = fill(memory);
    struct stat after{};
    if ((!isWhole && errno != 0) || fstat(descriptor, &after) != 0)
      return lastFailure();
    if (!isWhole || after.st_size != before.st_size ||
        after.st_mtim.tv_sec != before.st_mtim.tv_sec ||
        after.st_mtim.tv_nsec != before.st_mtim.tv_nsec)
      fail("'{}' changed while it was read; wait until it is written, and try again", path);
    // The kernel would gather what is left of a huge page into a whole one again.
    madvise(start, memory.size(), MADV_NOHUGEPAGE);
    if (descriptor > mostKeptDescriptor)
      close(std::exchange(descriptor, -1));
    return {};
  }

  std::span<const uint8_t> bytes() const { return memory; }

  void pin(std::span<const uint8_t> part) {
    ForkSafeLock lock(mutex);
    for (Chunk &chunk : chunksOf(part)) {
      if (chunk.isEvicted &&
          (!fill(bytesOf(chunk)) || checksumOf(bytesOf(chunk)) != chunk.checksum))
        fail("'{}' holds this program's weights, and has been rewritten; load the model again, and "
             "replace a file that is in use by renaming another over it",
             path);
      chunk.isEvicted = false;
    }
    for (Chunk &chunk : chunksOf(part))
      ++chunk.pins;
  }

  void unpin(std::span<const uint8_t> part) {
    ForkSafeLock lock(mutex);
    for (Chunk &chunk : chunksOf(part))
      if (--chunk.pins == 0 && chunk.wasEvicted)
        release(chunk);
  }

  void evict(std::span<const uint8_t> part) {
    ForkSafeLock lock(mutex);
    for (Chunk &chunk : chunksOf(part)) {
      if (descriptor < 0 || chunk.pins != 0 || chunk.isEvicted)
        continue;
      chunk.checksum = checksumOf(bytesOf(chunk));
      chunk.wasEvicted = true;
      release(chunk);
    }
  }

private:
  struct Chunk {
    uint64_t checksum = 0;
    uint32_t pins = 0;
    bool isEvicted = false;
    /// It is then resident only while it is pinned.
    bool wasEvicted = false;
  };

  void release(Chunk &chunk) {
    std::span<uint8_t> bytes = bytesOf(chunk);
    chunk.isEvicted = madvise(bytes.data(), bytes.size(), MADV_DONTNEED) == 0;
  }

  std::span<Chunk> chunksOf(std::span<const uint8_t> part) {
    size_t offset = part.data() - memory.data();
    size_t first = offset / chunkBytes;
    return std::span(chunks).subspan(first, ((offset + part.size() + chunkBytes - 1) / chunkBytes) -
                                                first);
  }

  std::span<uint8_t> bytesOf(const Chunk &chunk) const {
    std::span<uint8_t> rest = memory.subspan((&chunk - chunks.data()) * chunkBytes);
    return rest.first(std::min(rest.size(), chunkBytes));
  }

  /// False if the file has ended, or cannot be read.
  bool fill(std::span<uint8_t> part) const {
    constexpr size_t bytesPerCheck = size_t(64) << 20;
    while (!part.empty()) {
      stopIfInterrupted();
      ssize_t count =
          TEMP_FAILURE_RETRY(pread(descriptor, part.data(), std::min(part.size(), bytesPerCheck),
                                   part.data() - memory.data()));
      if (count <= 0)
        return false;
      part = part.subspan(count);
    }
    return true;
  }

  std::string path;
  /// Open, so that it does not matter what becomes of the path.
  int descriptor = -1;
  std::span<uint8_t> memory;
  std::mutex mutex;
  std::vector<Chunk> chunks;
};

/// The mark is on the owner and not on the tensor, so that no copy of the elements can inherit it.
struct Holder {
  std::shared_ptr<Contents> contents;

  void operator()(void *) { contents.reset(); }
};

std::span<const uint8_t> bytesOf(const Tensor &rowMajor) {
  return {static_cast<const uint8_t *>(rowMajor.data),
          rowMajor.elementCount() * byteWidth(rowMajor.type)};
}

std::shared_ptr<void> pin(const std::shared_ptr<void> &owner, std::span<const uint8_t> part) {
  const auto *holder = std::get_deleter<Holder>(owner);
  if (!holder)
    return owner;
  holder->contents->pin(part);
  return {owner.get(), [contents = holder->contents, part](void *) { contents->unpin(part); }};
}

} // namespace

std::variant<WeightFile, std::error_code> readWeightFile(const std::string &path) {
  auto contents = std::make_shared<Contents>(path);
  if (std::error_code error = contents->read())
    return error;
  return WeightFile{contents->bytes(), {contents.get(), Holder{contents}}};
}

Tensor pinned(const Tensor &weight) {
  Tensor copy = weight;
  copy.owner = pin(weight.owner, bytesOf(weight));
  return copy;
}

void evict(const Tensor &weight) {
  if (const auto *holder = std::get_deleter<Holder>(weight.owner))
    holder->contents->evict(bytesOf(weight));
}

} // namespace fusec
