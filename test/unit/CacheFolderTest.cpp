// The folder behind the disk cache. test_cache.py has what users see of it.
#include "compiler/cache/CacheFolder.h"

#include "llvm/ADT/StringExtras.h"

#include <gtest/gtest.h>

#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <set>

namespace fusec {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlock = 4096;
constexpr uint64_t kBlocks = 64;

Digest key(uint64_t number) { return digestOf({std::to_string(number)}); }
std::string contentsFor(uint64_t number) { return fmt::format("{:>{}}", number, number % 9000); }

std::string bytesOf(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

void replace(const fs::path &path, const std::string &bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

class CacheEntries : public testing::Test {
protected:
  void SetUp() override {
    std::string name = testing::TempDir() + "fusec-XXXXXX";
    ASSERT_TRUE(mkdtemp(name.data()));
    folder = name;
    cache.emplace(std::get<CacheFolder>(CacheFolder::open({folder, kBlocks * kBlock})));
  }
  void TearDown() override { fs::remove_all(folder); }

  fs::path pathOf(uint64_t number) const {
    return folder / (llvm::toHex(key(number), /*LowerCase=*/true) + ".fusec");
  }

  fs::path folder;
  std::optional<CacheFolder> cache;
};

TEST(CacheKey, DependsOnWherePartsEnd) { EXPECT_NE(digestOf({"ab", "c"}), digestOf({"a", "bc"})); }

TEST_F(CacheEntries, EveryCutAndEveryFlipIsAMiss) {
  cache->write(key(0), "code");
  std::string whole = bytesOf(pathOf(0));
  for (size_t length = 0; length < whole.size(); ++length) {
    replace(pathOf(0), whole.substr(0, length));
    EXPECT_FALSE(cache->read(key(0))) << length;
  }
  for (size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    std::string flipped = whole;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    replace(pathOf(0), flipped);
    EXPECT_FALSE(cache->read(key(0))) << bit;
  }
  replace(pathOf(0), whole + '\0');
  EXPECT_FALSE(cache->read(key(0)));
  cache->write(key(0), "code");
  EXPECT_EQ(cache->read(key(0)), "code");
}

TEST_F(CacheEntries, OnlyAPrivateFileUnderItsOwnNameIsAnEntry) {
  for (uint64_t number : {0, 1, 2})
    cache->write(key(number), "code");
  fs::copy_file(pathOf(0), pathOf(3));
  fs::rename(pathOf(1), folder / "moved");
  fs::create_symlink("moved", pathOf(1));
  fs::permissions(pathOf(2), fs::perms::others_write, fs::perm_options::add);
  ASSERT_EQ(mkfifo(pathOf(4).c_str(), 0600), 0);
  fs::create_directory(pathOf(5));
  EXPECT_TRUE(cache->read(key(0)));
  for (uint64_t number : {1, 2, 3, 4, 5})
    EXPECT_FALSE(cache->read(key(number))) << number;
}

TEST_F(CacheEntries, StaysWithinItsLimitAndKeepsWhatIsUsed) {
  // File times are coarse, so each write is put in the past, in order.
  auto past = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (uint64_t number = 0; number < 4 * kBlocks; ++number) {
    cache->write(key(number), "code");
    fs::last_write_time(pathOf(number), past + std::chrono::seconds(number));
    ASSERT_TRUE(cache->read(key(0))) << number;
    ASSERT_LE(cache->usage().bytes, kBlocks * kBlock) << number;
  }
  for (uint64_t number = 1; number < 3 * kBlocks; ++number)
    EXPECT_FALSE(cache->read(key(number))) << number;
  for (uint64_t number = 3 * kBlocks + kBlocks / 4; number < 4 * kBlocks; ++number)
    EXPECT_TRUE(cache->read(key(number))) << number;
}

TEST_F(CacheEntries, SkipsAnEntryThatWouldPushMuchOut) {
  cache->write(key(0), std::string(kBlocks * kBlock / 2, 'x'));
  EXPECT_EQ(cache->usage().entries, 0U);
}

TEST_F(CacheEntries, ClearsItsOwnFilesAlone) {
  cache->write(key(0), "code");
  replace(pathOf(1).string() + "-12-345", "left by a writer that was killed");
  std::set<fs::path> others = {folder / "notes.txt", folder / "model.fusec",
                               pathOf(2).string() + ".bak", pathOf(3).replace_extension()};
  for (const fs::path &path : others)
    replace(path, "not ours");
  EXPECT_EQ(cache->clear().entries, 2U);
  EXPECT_EQ(std::set<fs::path>(fs::directory_iterator(folder), {}), others);
}

TEST_F(CacheEntries, WritersThatRaceAndAreKilledLeaveNothingWrong) {
  constexpr uint64_t kKeys = 200;
  auto isRightOrMissing = [&](uint64_t number) {
    return cache->read(key(number)).value_or(contentsFor(number * 97)) == contentsFor(number * 97);
  };
  std::vector<pid_t> writers;
  for (uint64_t writer = 0; writer < 8; ++writer) {
    writers.push_back(fork());
    ASSERT_GE(writers.back(), 0);
    if (writers.back() != 0)
      continue;
    // The odd ones go on until they are killed.
    for (uint64_t step = 0; step < kKeys * (writer % 2 ? 1000 : 2); ++step) {
      uint64_t number = step % kKeys;
      cache->write(key(number), contentsFor(number * 97));
      if (!isRightOrMissing(number))
        _exit(1);
    }
    _exit(0);
  }
  for (auto [writer, process] : llvm::enumerate(writers)) {
    if (writer % 2)
      kill(process, SIGKILL);
    int status = 0;
    waitpid(process, &status, 0);
    EXPECT_TRUE(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)) << status;
  }
  for (uint64_t number = 0; number < kKeys; ++number)
    EXPECT_TRUE(isRightOrMissing(number)) << number;
  // Racing writers may overshoot, until the next eviction.
  for (uint64_t number = 0; number <= kBlocks / 8; ++number)
    cache->write(key(kKeys + number), "code");
  EXPECT_LE(cache->usage().bytes, kBlocks * kBlock);
  EXPECT_GE(cache->usage().bytes, kBlocks * kBlock / 2);
}

} // namespace
} // namespace fusec
