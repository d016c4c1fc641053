// The parser of the messages between nodes, on good frames and on seeded mutations of them.

#include "plugin/bootstrap/frame.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace truesum {
namespace {

using Kind = Frame::Kind;

constexpr Token kToken = {0x0123456789ABCDEF, 0x1122334455667788};

Frame AnyFrame(std::mt19937& random) {
  const int size = 1 + static_cast<int>(random() % kMaxAddends);
  Frame frame = {static_cast<Kind>(random() % (static_cast<int>(Kind::kReceipt) + 1)),
                 static_cast<int>(random() % size), size, "", random()};
  const Address address = {AF_INET6, 1, 2, {3}};
  if (frame.kind == Kind::kCheckIn) frame.body = Frame::BodyOf(address);
  if (frame.kind == Kind::kNeighbours) frame.body = Frame::BodyOf(Neighbours{address, {}, address});
  if (frame.kind == Kind::kGathered || frame.kind == Kind::kGaveUp || frame.kind == Kind::kParcel)
    frame.body.assign(random() % kLongestReason, 'x');
  return frame;
}

// Feeds the bytes in pieces of any length, as a socket would give them.
std::vector<Frame> Parse(std::string_view bytes, std::mt19937& random, bool* broken) {
  FrameReader reader(kToken);
  std::vector<Frame> frames;
  while (!bytes.empty() && reader.wanted() > 0) {
    EXPECT_LE(reader.wanted(), kMaxAddends * kMostGatherBytesPerRank);
    const size_t piece = std::min({size_t{1} + random() % 90, reader.wanted(), bytes.size()});
    if (std::optional<Frame> frame = reader.Feed(bytes.substr(0, piece))) frames.push_back(*frame);
    bytes.remove_prefix(piece);
  }
  *broken = reader.wanted() == 0;
  return frames;
}

void ExpectInRange(const Frame& frame) {
  EXPECT_LE(frame.kind, Kind::kReceipt);
  EXPECT_TRUE(frame.rank >= 0 && frame.rank < frame.size && frame.size <= kMaxAddends);
  if (frame.kind == Kind::kCheckIn || frame.kind == Kind::kNeighbours) {
    EXPECT_EQ(frame.body.size(),
              frame.kind == Kind::kCheckIn ? sizeof(Address) : sizeof(Neighbours));
    for (const Address& one : frame.BodyAs<Neighbours>())
      EXPECT_TRUE(one.valid() || one.family == 0);
  } else if (frame.kind == Kind::kGaveUp) {
    EXPECT_LE(frame.body.size(), kLongestReason);
    EXPECT_TRUE(std::all_of(frame.body.begin(), frame.body.end(), isprint));
  } else if (frame.kind == Kind::kParcel) {
    EXPECT_LE(frame.body.size(), kLongestParcel);
  } else {
    EXPECT_LE(frame.body.size(), frame.kind == Kind::kGathered ? frame.size * size_t{1024} : 0);
  }
}

TEST(Frames, ComeOutAsTheyWentIn) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::string bytes;
  for (int i = 0; i < 500; ++i) bytes += AnyFrame(random).Encode(kToken);
  bool broken = false;
  std::string again;
  for (const Frame& frame : Parse(bytes, random, &broken)) again += frame.Encode(kToken);
  EXPECT_FALSE(broken);
  EXPECT_EQ(again, bytes);
}

TEST(Frames, WithAnyBitOfTheTokenWrongAreRubbish) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int bit = 0; bit < 128; ++bit) {
    Token other = kToken;
    other[bit / 64] ^= uint64_t{1} << bit % 64;
    bool broken = false;
    const std::string bytes = AnyFrame(random).Encode(other) + AnyFrame(random).Encode(kToken);
    EXPECT_TRUE(Parse(bytes, random, &broken).empty());
    EXPECT_TRUE(broken);
  }
}

TEST(Frames, ThatAreMutatedGiveNoFieldOutOfRange) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  int refused = 0;
  size_t accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string bytes = AnyFrame(random).Encode(kToken) + AnyFrame(random).Encode(kToken);
    for (auto edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      const char extremes[] = {'\0', '\x7F', '\x80', '\xFF', static_cast<char>(random())};
      bytes.replace(at, random() % 5, random() % 5, extremes[random() % std::size(extremes)]);
    }
    bool broken = false;
    const std::vector<Frame> frames = Parse(bytes, random, &broken);
    for (const Frame& frame : frames) ExpectInRange(frame);
    accepted += frames.size();
    refused += broken ? 1 : 0;
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(accepted, 1000U);
}

}  // namespace
}  // namespace truesum
