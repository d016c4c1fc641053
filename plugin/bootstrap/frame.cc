#include "plugin/bootstrap/frame.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "plugin/base/version.h"

namespace truesum {
namespace {

uint32_t VersionDigest() {
  return static_cast<uint32_t>(std::hash<std::string_view>()("truesum " TRUESUM_VERSION));
}

bool SuitsItsKind(Frame::Kind kind, uint64_t body_bytes, int size) {
  switch (kind) {
    case Frame::Kind::kAsk:
    case Frame::Kind::kClose:
    case Frame::Kind::kCheckedIn:
    case Frame::Kind::kWait:
    case Frame::Kind::kAbsent:
    case Frame::Kind::kLink:
    case Frame::Kind::kLost:
    case Frame::Kind::kSummons:
    case Frame::Kind::kReceipt:
      return body_bytes == 0;
    case Frame::Kind::kParcel:
      return body_bytes <= kLongestParcel;
    case Frame::Kind::kCheckIn:
      return body_bytes == sizeof(Address);
    case Frame::Kind::kNeighbours:
      return body_bytes == sizeof(Neighbours);
    case Frame::Kind::kGathered:
      return body_bytes <= size * kMostGatherBytesPerRank;
    case Frame::Kind::kGaveUp:
      return body_bytes <= kLongestReason;
  }
  return false;
}

// Returns whether the addresses in the body are addresses. Its text becomes fit for a log.
bool CheckBody(Frame* frame) {
  if (frame->kind == Frame::Kind::kGaveUp) {
    const auto unprintable = [](char letter) { return letter < ' ' || letter > '~'; };
    std::replace_if(frame->body.begin(), frame->body.end(), unprintable, '?');
  }
  if (frame->kind != Frame::Kind::kCheckIn && frame->kind != Frame::Kind::kNeighbours) return true;
  const auto addresses = frame->BodyAs<Neighbours>();
  return std::all_of(addresses.begin(), addresses.end(),
                     [](const Address& one) { return one.family == 0 || one.valid(); });
}

}  // namespace

std::string Frame::Encode(const Token& token) const {
  return BodyOf(FrameReader::Header{VersionDigest(), kind, rank, size, body.size(), tag, token}) +
         body;
}

bool FrameReader::Accepts(const Header& header) const {
  // The time that this takes does not tell how much of the token was right.
  const uint64_t difference = (header.token[0] ^ token_[0]) | (header.token[1] ^ token_[1]);
  return difference == 0 && header.version == VersionDigest() && header.rank >= 0 &&
         header.rank < header.size && header.size <= kMaxAddends &&
         SuitsItsKind(header.kind, header.body_bytes, header.size);
}

std::optional<Frame> FrameReader::Feed(std::string_view bytes) {
  bytes_ += bytes.substr(0, wanted());
  if (broken_ || bytes_.size() < expected_) return std::nullopt;
  Header header = {};
  memcpy(&header, bytes_.data(), sizeof header);
  broken_ = !Accepts(header);
  if (broken_) return std::nullopt;
  expected_ = sizeof header + header.body_bytes;
  if (bytes_.size() < expected_) return std::nullopt;

  expected_ = sizeof header;
  Frame frame = {header.kind, header.rank, header.size,
                 std::exchange(bytes_, {}).substr(sizeof header), header.tag};
  broken_ = !CheckBody(&frame);
  return broken_ ? std::nullopt : std::optional(std::move(frame));
}

}  // namespace truesum
