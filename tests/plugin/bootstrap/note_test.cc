// The parser of the messages between nodes, on good notes and on seeded mutations of them.

#include "plugin/bootstrap/note.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace truesum {
namespace {

using Kind = Note::Kind;

constexpr Token kToken = {0x0123456789ABCDEF, 0x1122334455667788};

Note AnyNote(std::mt19937& random) {
  const int size = 1 + static_cast<int>(random() % kMaxAddends);
  Note note = {static_cast<Kind>(random() % (static_cast<int>(Kind::kGaveUp) + 1)),
               static_cast<int>(random() % size), size, "", random()};
  const Address address = {AF_INET6, 1, 2, {3}};
  if (note.kind == Kind::kCheckIn) note.body = Note::BodyOf(address);
  if (note.kind == Kind::kNeighbours) note.body = Note::BodyOf(Neighbours{address, {}, address});
  if (note.kind == Kind::kGathered || note.kind == Kind::kGaveUp)
    note.body.assign(random() % kLongestReason, 'x');
  return note;
}

// Feeds the bytes in pieces of any length, as a socket would give them.
std::vector<Note> Parse(std::string_view bytes, std::mt19937& random, bool* broken) {
  NoteReader reader(kToken);
  std::vector<Note> notes;
  while (!bytes.empty() && reader.wanted() > 0) {
    EXPECT_LE(reader.wanted(), kMaxAddends * kMostGatherBytesPerRank);
    const size_t piece = std::min({size_t{1} + random() % 90, reader.wanted(), bytes.size()});
    if (std::optional<Note> note = reader.Feed(bytes.substr(0, piece))) notes.push_back(*note);
    bytes.remove_prefix(piece);
  }
  *broken = reader.wanted() == 0;
  return notes;
}

void ExpectInRange(const Note& note) {
  EXPECT_LE(note.kind, Kind::kGaveUp);
  EXPECT_TRUE(note.rank >= 0 && note.rank < note.size && note.size <= kMaxAddends);
  if (note.kind == Kind::kCheckIn || note.kind == Kind::kNeighbours) {
    EXPECT_EQ(note.body.size(), note.kind == Kind::kCheckIn ? sizeof(Address) : sizeof(Neighbours));
    for (const Address& one : note.BodyAs<Neighbours>())
      EXPECT_TRUE(one.valid() || one.family == 0);
  } else if (note.kind == Kind::kGaveUp) {
    EXPECT_LE(note.body.size(), kLongestReason);
    EXPECT_TRUE(std::all_of(note.body.begin(), note.body.end(), isprint));
  } else {
    EXPECT_LE(note.body.size(), note.kind == Kind::kGathered ? note.size * size_t{1024} : 0);
  }
}

TEST(Notes, ComeOutAsTheyWentIn) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  std::string bytes;
  for (int i = 0; i < 500; ++i) bytes += AnyNote(random).Encode(kToken);
  bool broken = false;
  std::string again;
  for (const Note& note : Parse(bytes, random, &broken)) again += note.Encode(kToken);
  EXPECT_FALSE(broken);
  EXPECT_EQ(again, bytes);
}

TEST(Notes, WithAnyBitOfTheTokenWrongAreRubbish) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  for (int bit = 0; bit < 128; ++bit) {
    Token other = kToken;
    other[bit / 64] ^= uint64_t{1} << bit % 64;
    bool broken = false;
    const std::string bytes = AnyNote(random).Encode(other) + AnyNote(random).Encode(kToken);
    EXPECT_TRUE(Parse(bytes, random, &broken).empty());
    EXPECT_TRUE(broken);
  }
}

TEST(Notes, ThatAreMutatedGiveNoFieldOutOfRange) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): it must repeat.
  int refused = 0;
  size_t accepted = 0;
  for (int round = 0; round < 20000; ++round) {
    std::string bytes = AnyNote(random).Encode(kToken) + AnyNote(random).Encode(kToken);
    for (auto edits = 1 + random() % 3; edits > 0; --edits) {
      const size_t at = random() % bytes.size();
      const char extremes[] = {'\0', '\x7F', '\x80', '\xFF', static_cast<char>(random())};
      bytes.replace(at, random() % 5, random() % 5, extremes[random() % std::size(extremes)]);
    }
    bool broken = false;
    const std::vector<Note> notes = Parse(bytes, random, &broken);
    for (const Note& note : notes) ExpectInRange(note);
    accepted += notes.size();
    refused += broken ? 1 : 0;
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(accepted, 1000U);
}

}  // namespace
}  // namespace truesum
