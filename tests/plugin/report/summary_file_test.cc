#include "plugin/report/summary_file.h"

#include <fcntl.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>

#include "plugin/base/descriptor.h"
#include "tests/support/data.h"

namespace truesum::test {
namespace {

using testing::HasSubstr;

TEST(SummaryFile, KeepsOtherTextAndTheLatestEntryOfEachWriter) {
  const std::string path = testing::TempDir() + "shared summary " + std::to_string(getpid());
  std::ofstream(path) << "an earlier job\n";
  std::vector<SummaryFile> writers(3, SummaryFile(testing::TempDir() + "shared summary %p"));
  std::vector<std::string> entries(3);
  for (uint64_t step = 0; step < 200; ++step) {
    const size_t writer = step < 3 ? step : Hash(1, 0, step) % 3;
    entries[writer] =
        "writer " + std::to_string(writer) + std::string(Hash(1, 1, step) % 50, '.') + "\n";
    ASSERT_TRUE(writers[writer].Write(entries[writer], false).ok());
    std::ostringstream text;
    text << std::ifstream(path).rdbuf();
    ASSERT_EQ(text.str(), "an earlier job\n" + entries[0] + entries[1] + entries[2]);
  }
  unlink(path.c_str());
}

class OddSummaryFile : public testing::Test {
 protected:
  ~OddSummaryFile() override { unlink(path_.c_str()); }

  std::string Text(std::streamoff offset = 0) const {
    std::ostringstream text;
    text << std::ifstream(path_).seekg(offset).rdbuf();
    return text.str();
  }

  const std::string path_ = testing::TempDir() + "odd summary " + std::to_string(getpid());
  SummaryFile file_{path_};
};

// The file is all hole, and so long that no write which reads through it would end in time.
TEST_F(OddSummaryFile, CostsNoMoreWithALongLogOnEitherSide) {
  constexpr off_t kLogBytes = off_t{1} << 38;
  std::ofstream(path_) << "a log\n";
  std::filesystem::resize_file(path_, kLogBytes);
  for (const char* entry : {"1\n", "22\n", "33\n"}) ASSERT_TRUE(file_.Write(entry, false).ok());
  EXPECT_EQ(Text(kLogBytes), "33\n");

  std::filesystem::resize_file(path_, 2 * kLogBytes);
  for (const char* entry : {"44\n", "555\n", "6666\n"}) ASSERT_TRUE(file_.Write(entry, false).ok());
  EXPECT_EQ(Text(2 * kLogBytes), "6666\n");
  std::string old_entry(3, '?');
  std::ifstream(path_).seekg(kLogBytes).read(old_entry.data(), 3);
  EXPECT_EQ(old_entry, "   ");
}

TEST_F(OddSummaryFile, IsLeftAsItWasByAShortWrite) {
  ASSERT_TRUE(file_.Write("mine\n", false).ok());
  ASSERT_TRUE(SummaryFile(path_).Write("other\n", false).ok());
  rlimit usual = {};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit tight = {14, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &tight);
  const Status failures[] = {file_.Write("mine, but longer\n", false),
                             SummaryFile(path_).Write("a third\n", false)};
  setrlimit(RLIMIT_FSIZE, &usual);
  for (const Status& failure : failures) EXPECT_THAT(failure.message, HasSubstr("too large"));
  EXPECT_EQ(Text(), "mine\nother\n");
  EXPECT_TRUE(file_.Write("mine, but longer\n", true).ok());
  EXPECT_EQ(Text(), "mine, but longer\nother\n");
}

TEST_F(OddSummaryFile, GetsItsEntryBackOnceEmptied) {
  ASSERT_TRUE(file_.Write("first\n", false).ok());
  std::ofstream(path_) << "a new log\n";
  ASSERT_TRUE(file_.Write("later\n", false).ok());
  EXPECT_EQ(Text(), "a new log\nlater\n");
}

TEST_F(OddSummaryFile, DoesNotWaitForEverForAPipesReader) {
  ASSERT_EQ(mkfifo(path_.c_str(), 0600), 0);
  EXPECT_THAT(file_.Write("entry\n", true).message, HasSubstr("without a reader"));
  const Descriptor idle(open(path_.c_str(), O_RDWR | O_NONBLOCK));
  while (write(idle.number(), "full", 4) > 0) continue;
  EXPECT_THAT(file_.Write("entry\n", true).message, HasSubstr("takes no more"));
}

TEST_F(OddSummaryFile, DoesNotWaitForEverForALock) {
  const Descriptor holder(open(path_.c_str(), O_WRONLY | O_CREAT, 0600));
  ASSERT_EQ(flock(holder.number(), LOCK_EX), 0);
  EXPECT_THAT(file_.Write("entry\n", true).message, HasSubstr("locked"));
}

TEST(SummaryFile, GivesAPipeOnlyTheLastEntry) {
  int ends[2] = {};
  ASSERT_EQ(pipe(ends), 0);
  SummaryFile file("/dev/fd/" + std::to_string(ends[1]));
  EXPECT_TRUE(file.Write("early", false).ok());
  EXPECT_TRUE(file.Write("last", true).ok());
  char text[16] = {};
  EXPECT_EQ(read(ends[0], text, sizeof text), 4);
  EXPECT_STREQ(text, "last");
}

TEST(SummaryFile, NamesAPathThatItCannotOpen) {
  EXPECT_NE(SummaryFile("/no/such/folder").Write("text", true).message.find("/no/such/folder"),
            std::string::npos);
}

}  // namespace
}  // namespace truesum::test
