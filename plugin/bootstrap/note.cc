#include "plugin/bootstrap/note.h"

#include <algorithm>
#include <utility>

#include "plugin/base/version.h"

namespace truesum {
namespace {

uint32_t VersionDigest() {
  return static_cast<uint32_t>(std::hash<std::string_view>()("truesum " TRUESUM_VERSION));
}

bool SuitsItsKind(Note::Kind kind, uint64_t body_bytes, int size) {
  switch (kind) {
    case Note::Kind::kAsk:
    case Note::Kind::kDismiss:
    case Note::Kind::kNoted:
    case Note::Kind::kWait:
    case Note::Kind::kAbsent:
    case Note::Kind::kLink:
    case Note::Kind::kLost:
      return body_bytes == 0;
    case Note::Kind::kCheckIn:
      return body_bytes == sizeof(Address);
    case Note::Kind::kNeighbours:
      return body_bytes == sizeof(Neighbours);
    case Note::Kind::kGathered:
      return body_bytes <= size * kMostGatherBytesPerRank;
    case Note::Kind::kGaveUp:
      return body_bytes <= kLongestReason;
  }
  return false;
}

// Returns whether the addresses in the body are addresses. Its text becomes fit for a log.
bool CheckBody(Note* note) {
  if (note->kind == Note::Kind::kGaveUp) {
    const auto unprintable = [](char letter) { return letter < ' ' || letter > '~'; };
    std::replace_if(note->body.begin(), note->body.end(), unprintable, '?');
  }
  if (note->kind != Note::Kind::kCheckIn && note->kind != Note::Kind::kNeighbours) return true;
  const auto addresses = note->BodyAs<Neighbours>();
  return std::all_of(addresses.begin(), addresses.end(),
                     [](const Address& one) { return one.family == 0 || one.valid(); });
}

}  // namespace

std::string Note::Encode(const Token& token) const {
  return BodyOf(NoteReader::Header{VersionDigest(), kind, rank, size, body.size(), tag, token}) +
         body;
}

bool NoteReader::Accepts(const Header& header) const {
  // The time that this takes does not tell how much of the token was right.
  const uint64_t difference = (header.token[0] ^ token_[0]) | (header.token[1] ^ token_[1]);
  return difference == 0 && header.version == VersionDigest() && header.rank >= 0 &&
         header.rank < header.size && header.size <= kMaxAddends &&
         SuitsItsKind(header.kind, header.body_bytes, header.size);
}

std::optional<Note> NoteReader::Feed(std::string_view bytes) {
  bytes_ += bytes.substr(0, wanted());
  if (broken_ || bytes_.size() < expected_) return std::nullopt;
  Header header = {};
  memcpy(&header, bytes_.data(), sizeof header);
  broken_ = !Accepts(header);
  if (broken_) return std::nullopt;
  expected_ = sizeof header + header.body_bytes;
  if (bytes_.size() < expected_) return std::nullopt;

  expected_ = sizeof header;
  Note note = {header.kind, header.rank, header.size,
               std::exchange(bytes_, {}).substr(sizeof header), header.tag};
  broken_ = !CheckBody(&note);
  return broken_ ? std::nullopt : std::optional(std::move(note));
}

}  // namespace truesum
