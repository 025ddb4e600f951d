#include "compiler/support/Progress.h"

#include <gtest/gtest.h>

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace fusec {
namespace {

using namespace std::chrono_literals;

class ProgressLine : public testing::Test {
protected:
  void SetUp() override {
    setenv("TERM", "xterm", 1);
    screen = posix_openpt(O_RDWR | O_NOCTTY);
    if (screen < 0 || unlockpt(screen) != 0)
      GTEST_SKIP() << "there are no pseudo-terminals";
    terminal = open(ptsname(screen), O_WRONLY | O_NOCTTY);
    ASSERT_GE(terminal, 0);
  }
  void TearDown() override {
    close(terminal);
    close(screen);
  }

  std::string readUntil(std::string_view end) const {
    std::string text;
    for (char next = 0; !text.ends_with(end) && read(screen, &next, 1) == 1;)
      text += next;
    return text;
  }

  /// All that has been written and not read.
  std::string rest() const {
    EXPECT_EQ(write(terminal, "$", 1), 1);
    return readUntil("$");
  }

  Progress::Clock::time_point longAgo = Progress::Clock::now() - 5s;
  int screen = -1;
  int terminal = -1;
};

TEST_F(ProgressLine, CountsAndIsErased) {
  {
    Progress progress(terminal, "working", longAgo, 3);
    readUntil("\rfusec: working, 0 of 3 (");
    progress.advance();
    readUntil("\rfusec: working, 1 of 3 (");
  }
  EXPECT_TRUE(rest().ends_with(" s)\x1b[K\r\x1b[K$"));
}

TEST_F(ProgressLine, AShortCompileShowsNothing) {
  Progress(terminal, "working", Progress::Clock::now() + 1h).advance();
  EXPECT_EQ(rest(), "$");
}

TEST_F(ProgressLine, FitsANarrowTerminal) {
  winsize size{.ws_row = 24, .ws_col = 10};
  ASSERT_EQ(ioctl(terminal, TIOCSWINSZ, &size), 0);
  Progress progress(terminal, "working", longAgo);
  EXPECT_EQ(readUntil("\x1b[K"), "\rfusec: wo\x1b[K");
}

TEST_F(ProgressLine, OtherFilesGetNothing) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  {
    Progress hidden(ends[1], "hidden", longAgo);
    Progress shown(terminal, "shown", longAgo);
    readUntil("shown");
  }
  close(ends[1]);
  char first = 0;
  EXPECT_EQ(read(ends[0], &first, 1), 0);
  close(ends[0]);
}

} // namespace
} // namespace fusec
