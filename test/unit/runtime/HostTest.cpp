// What a host may do to a program: interrupt it, share it among threads, and rewrite its files.
#include "runtime/artifact/ArtifactFile.h"
#include "runtime/artifact/LoadedModel.h"
#include "runtime/memory/WeightFile.h"
#include "runtime/threads/InterruptibleFor.h"
#include "test/unit/runtime/PlanBuilder.h"

#include <gtest/gtest.h>

#include <atomic>
#include <filesystem>
#include <fstream>
#include <thread>

#include <unistd.h>

namespace fusec::runtime_test {
namespace {

namespace fs = std::filesystem;

/// Asks to stop from its `limit`-th question on.
class Impatience {
public:
  explicit Impatience(int limit) : left(limit) {
    setInterruptCheck([](void *self) { return static_cast<Impatience *>(self)->ask(); }, this);
  }
  ~Impatience() { setInterruptCheck(nullptr, nullptr); }
  Impatience(const Impatience &) = delete;
  Impatience &operator=(const Impatience &) = delete;

private:
  int ask() {
    EXPECT_EQ(std::this_thread::get_id(), thread);
    return --left <= 0;
  }

  int left;
  std::thread::id thread = std::this_thread::get_id();
};

TEST(RuntimeInterrupt, EndsEveryThreadsShareOfEndlessWork) {
  for (unsigned threads : {1, 4}) {
    Impatience impatience(5);
    EXPECT_THROW(interruptibleFor(int64_t{1} << 50, threads, INT64_MAX,
                                  [](int64_t, int64_t, unsigned) { usleep(100); }),
                 Interrupted);
  }
}

TEST(RuntimeInterrupt, LeavesAProgramUsable) {
  Executable executable(addTwice().plan, {}, 2);
  Values ones(5000, 1);
  for (int limit : {1, 2}) {
    Impatience impatience(limit);
    EXPECT_THROW(call(executable, {ones, ones}), Interrupted);
  }
  Impatience patience(INT32_MAX);
  EXPECT_EQ(call(executable, {ones, ones}), Values(5000, 3));
}

TEST(RuntimeHost, EightThreadsCallOneProgramWhileOthersAreLoaded) {
  PackedArtifact packed({.name = "twice", .plan = addTwice().plan});
  std::vector<uint8_t> bytes;
  for (std::span<const uint8_t> piece : packed.pieces())
    bytes.insert(bytes.end(), piece.begin(), piece.end());

  LoadedModel shared(readArtifact(bytes, nullptr), 3);
  std::vector<std::jthread> threads(10);
  for (int64_t thread = 0; thread < std::ssize(threads); ++thread)
    threads[thread] = std::jthread([&, thread] {
      for (size_t size = 1; size < 100'000; size *= 3) {
        std::optional<LoadedModel> own;
        const LoadedModel &model =
            thread < 8 ? shared : own.emplace(readArtifact(bytes, nullptr), 2);
        std::vector inputs(2, tensorOf(Values(size, thread)));
        EXPECT_EQ(valuesOf(model.run(inputs).front()), Values(size, 3 * thread));
      }
    });
}

class RuntimeWeightFile : public testing::Test {
protected:
  static constexpr size_t kBytes = (size_t(1) << 20) + 5;

  void SetUp() override {
    write(path, 'a');
    WeightFile file = std::get<WeightFile>(readWeightFile(path));
    weight = {DType::U8, {kBytes}, {1}, const_cast<uint8_t *>(file.bytes.data()), file.owner};
  }
  void TearDown() override { fs::remove(path); }

  static void write(const fs::path &to, char byte) {
    std::ofstream(to) << std::string(kBytes, byte);
  }
  static bool isIntact(const Tensor &tensor) {
    return std::string_view(static_cast<const char *>(tensor.data), kBytes) ==
           std::string(kBytes, 'a');
  }

  fs::path path = fs::path(testing::TempDir()) / fmt::format("fusec-weights-{}", getpid());
  Tensor weight;
};

TEST_F(RuntimeWeightFile, APinnedWeightOutlivesItsFile) {
  Tensor held = pinned(weight);
  evict(weight);
  fs::resize_file(path, 0);
  EXPECT_TRUE(isIntact(held));
}

TEST_F(RuntimeWeightFile, AnEvictedWeightComesBackFromAFileThatWasReplaced) {
  evict(weight);
  EXPECT_FALSE(isIntact(weight));
  write(path.string() + ".new", 'b');
  fs::rename(path.string() + ".new", path);
  EXPECT_TRUE(isIntact(pinned(weight)));
}

TEST_F(RuntimeWeightFile, AnEvictedWeightIsRefusedUntilItsFileIsAsItWas) {
  evict(weight);
  auto date = fs::last_write_time(path);
  write(path, 'b');
  fs::last_write_time(path, date);
  EXPECT_ERROR(pinned(weight), "has been rewritten");
  fs::resize_file(path, kBytes / 2);
  EXPECT_ERROR(pinned(weight), "has been rewritten");
  write(path, 'a');
  EXPECT_TRUE(isIntact(pinned(weight)));
}

} // namespace
} // namespace fusec::runtime_test
