// An entry is a digest of its key and contents, then the contents. It is written under another name
// and renamed. Nothing is synced: what a power cut leaves fails the check.
//
// Listing the folder on each write would be slow. So writers append a byte per block to a tally,
// and the one that sees it pass an eighth of the limit evicts down to seven eighths.
#include "compiler/cache/CacheFolder.h"

#include "runtime/support/Error.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MathExtras.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <filesystem>
#include <vector>

namespace fusec {
namespace {

/// What the smallest file takes on most file systems.
constexpr uint64_t kBlockBytes = 4096;
constexpr uint64_t kEvictedShare = 8;
constexpr llvm::StringLiteral kSuffix = ".fusec";
constexpr const char *kTally = "tally.fusec";
/// Not through a link, and without waiting if it is a pipe.
constexpr int kFileFlags = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;

std::string lastFailure() { return llvm::sys::StrError(errno); }

/// Leaves the reason in errno. Another process may be making the same folders.
bool makePrivateFolders(const std::filesystem::path &path) {
  std::filesystem::path prefix;
  for (const std::filesystem::path &part : path) {
    prefix /= part;
    if (access(prefix.c_str(), F_OK) != 0 && mkdir(prefix.c_str(), S_IRWXU) != 0 && errno != EEXIST)
      return false;
  }
  return true;
}

bool othersCanWrite(const struct stat &status) { return status.st_mode & (S_IWGRP | S_IWOTH); }

std::string nameOf(const Digest &key) {
  return llvm::toHex(key, /*LowerCase=*/true) + kSuffix.str();
}

/// A key and the suffix, followed in an unfinished entry by numbers that tell its writer.
bool isEntryName(llvm::StringRef name) {
  auto [key, rest] = name.split(kSuffix);
  return name.contains(kSuffix) && key.size() == 2 * sizeof(Digest) &&
         llvm::all_of(key, llvm::isHexDigit) &&
         rest.find_first_not_of("-0123456789") == llvm::StringRef::npos;
}

/// With the key, so that an entry under another's name is damaged.
Digest checksumOf(const Digest &key, llvm::StringRef contents) {
  return digestOf({llvm::toStringRef(key), contents});
}

bool writeAll(int file, llvm::StringRef bytes) {
  while (!bytes.empty()) {
    ssize_t count = llvm::sys::RetryAfterSignal(-1, ::write, file, bytes.data(), bytes.size());
    if (count <= 0)
      return false;
    bytes = bytes.drop_front(count);
  }
  return true;
}

/// Past `ulimit -f`, a write would kill the host process.
bool mayWriteFileOf(uint64_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

struct Entry {
  std::string name;
  uint64_t bytes;
  std::pair<int64_t, int64_t> lastUse;
};

/// Unfinished ones too, so that those of killed writers are evicted in their turn.
std::vector<Entry> listEntries(int folder) {
  std::vector<Entry> entries;
  int own = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  std::unique_ptr<DIR, int (*)(DIR *)> listing(own < 0 ? nullptr : fdopendir(own), closedir);
  while (const dirent *item = listing ? readdir(listing.get()) : nullptr) {
    struct stat status{};
    if (isEntryName(item->d_name) &&
        fstatat(folder, item->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status.st_mode))
      entries.push_back({item->d_name,
                         llvm::alignTo(status.st_size, kBlockBytes),
                         {status.st_mtim.tv_sec, status.st_mtim.tv_nsec}});
  }
  return entries;
}

CacheFolder::Usage usageOf(llvm::ArrayRef<Entry> entries) {
  CacheFolder::Usage usage{entries.size()};
  for (const Entry &entry : entries)
    usage.bytes += entry.bytes;
  return usage;
}

} // namespace

CacheFolder::Descriptor::~Descriptor() {
  if (number >= 0)
    close(number);
}

std::variant<CacheFolder, std::string> CacheFolder::open(const CacheSettings &settings) {
  if (settings.folder.empty())
    return "HOME is not set to a folder of yours; set FUSEC_CACHE_DIR";
  if (!makePrivateFolders(settings.folder))
    return fmt::format("the folder cannot be made: {}; set FUSEC_CACHE_DIR", lastFailure());
  Descriptor folder(::open(settings.folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (folder < 0 || fstat(folder, &status) != 0)
    return fmt::format("the folder cannot be opened: {}; set FUSEC_CACHE_DIR", lastFailure());
  // Whoever can write an entry can run code in this process.
  if (status.st_uid != geteuid())
    return "the folder belongs to another user; set FUSEC_CACHE_DIR to one of your own";
  if (othersCanWrite(status))
    return "others can write to the folder; run `chmod 700` on it, or set FUSEC_CACHE_DIR";
  return CacheFolder(std::move(folder), settings.limitBytes);
}

std::optional<std::string> CacheFolder::read(const Digest &key) const {
  Descriptor file(openat(folder, nameOf(key).c_str(), O_RDONLY | kFileFlags));
  struct stat status{};
  if (file < 0 || fstat(file, &status) != 0 || !S_ISREG(status.st_mode) ||
      status.st_uid != geteuid() || othersCanWrite(status) ||
      std::cmp_less(status.st_size, sizeof(Digest)) || std::cmp_greater(status.st_size, limitBytes))
    return std::nullopt;
  // Read and not mapped, since a mapped file that is cut raises a signal.
  std::string bytes(status.st_size, '\0');
  if (llvm::sys::RetryAfterSignal(-1, ::read, file, bytes.data(), bytes.size()) != status.st_size)
    return std::nullopt;
  std::string contents = bytes.substr(sizeof(Digest));
  if (!bytes.starts_with(llvm::toStringRef(checksumOf(key, contents))))
    return std::nullopt;
  // The time of the last change stands for the last use, since most mounts skip access times.
  futimens(file, nullptr);
  return contents;
}

void CacheFolder::write(const Digest &key, llvm::StringRef contents) const {
  uint64_t bytes = llvm::alignTo(sizeof(Digest) + contents.size(), kBlockBytes);
  if (bytes > limitBytes / kEvictedShare || !mayWriteFileOf(bytes) || !reserve(bytes))
    return;
  std::string name = nameOf(key);
  // With the time, since containers repeat the process number of a writer that was killed.
  std::string unfinished = fmt::format("{}-{}-{}", name, getpid(),
                                       std::chrono::system_clock::now().time_since_epoch().count());
  Descriptor file(openat(folder, unfinished.c_str(), O_WRONLY | O_CREAT | O_EXCL | kFileFlags,
                         S_IRUSR | S_IWUSR));
  if (file < 0)
    return;
  if (!writeAll(file, (llvm::toStringRef(checksumOf(key, contents)) + contents).str()) ||
      renameat(folder, unfinished.c_str(), folder, name.c_str()) != 0)
    unlinkat(folder, unfinished.c_str(), 0);
}

/// Counts an entry before it is written, so that a killed writer counts too.
bool CacheFolder::reserve(uint64_t bytes) const {
  std::string marks(bytes / kBlockBytes, '.');
  struct stat status{};
  uint64_t blocks = marks.size();
  if (fstatat(folder, kTally, &status, AT_SYMLINK_NOFOLLOW) == 0)
    blocks += status.st_size;
  // Of several that see it full, one deletes it.
  if (blocks * kBlockBytes > limitBytes / kEvictedShare && unlinkat(folder, kTally, 0) == 0)
    evict();
  Descriptor tally(
      openat(folder, kTally, O_WRONLY | O_CREAT | O_APPEND | kFileFlags, S_IRUSR | S_IWUSR));
  return tally >= 0 && mayWriteFileOf(blocks) && writeAll(tally, marks);
}

void CacheFolder::evict() const {
  std::vector<Entry> entries = listEntries(folder);
  llvm::sort(entries, [](const Entry &a, const Entry &b) { return a.lastUse > b.lastUse; });
  uint64_t newer = 0;
  for (const Entry &entry : entries) {
    newer += entry.bytes;
    if (newer > limitBytes - limitBytes / kEvictedShare)
      unlinkat(folder, entry.name.c_str(), 0);
  }
}

CacheFolder::Usage CacheFolder::usage() const { return usageOf(listEntries(folder)); }

CacheFolder::Usage CacheFolder::clear() const {
  std::vector<Entry> entries = listEntries(folder);
  for (const Entry &entry : entries)
    if (unlinkat(folder, entry.name.c_str(), 0) != 0 && errno != ENOENT)
      fail("cannot delete the cache's entry '{}': {}; make its folder writable", entry.name,
           lastFailure());
  unlinkat(folder, kTally, 0);
  return usageOf(entries);
}

} // namespace fusec
