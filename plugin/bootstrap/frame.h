// The frames that travel between nodes, and their parser. A frame is a header and a
// body. Each carries a token, so whoever lacks that is refused after the few bytes of one header.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_FRAME_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_FRAME_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/arithmetic/types.h"
#include "plugin/bootstrap/address.h"

namespace truesum {

// A secret that the ranks of one communicator share.
using Token = std::array<uint64_t, 2>;

// The addresses of a rank's parent and children in the tree, where it has them.
using Neighbours = std::array<Address, 3>;

constexpr size_t kMostGatherBytesPerRank = 1024;
constexpr size_t kLongestReason = 256;
constexpr size_t kLongestParcel = 256 << 10;

struct Frame {
  enum class Kind : uint32_t {
    // These go to a store; see store.h.
    kCheckIn,  // The body is the Address at which `rank` listens, if it does.
    kAsk,
    kClose,
    // These are its answers.
    kCheckedIn,
    kWait,
    kAbsent,      // `rank` has not checked in.
    kNeighbours,  // The body is the Neighbours of `rank`.
    // These go along the tree; see tree.h.
    kLink,
    kGathered,  // The body is part of the allgather that `tag` stands for.
    kLost,      // `rank` has gone.
    kGaveUp,    // `rank` has failed, and the body may say why.
    kSummons,   // `tag` is the number of the meeting.
    // These go between any two ranks; see parcels.h.
    kParcel,
    kReceipt,
  };

  Kind kind;
  int rank;
  int size;  // Of the communicator.
  std::string body = {};
  uint64_t tag = 0;

  std::string Encode(const Token& token) const;

  template <class Plain>
  static std::string BodyOf(const Plain& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  }
  template <class Plain>
  Plain BodyAs() const {
    Plain value = {};
    body.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }
};

// Makes frames of a connection's bytes. Every field of a frame that it gives is in range, and the
// body suits the kind. Frames of another version of truesum count as rubbish.
class FrameReader {
 public:
  explicit FrameReader(const Token& token) : token_(token) {}

  // The most that the next Feed takes. It is 0 for good once there has been rubbish.
  size_t wanted() const { return broken_ ? 0 : expected_ - bytes_.size(); }
  // Gives a frame if these bytes complete one.
  std::optional<Frame> Feed(std::string_view bytes);

 private:
  friend struct Frame;
  struct Header {
    uint32_t version;
    Frame::Kind kind;
    int32_t rank;
    int32_t size;
    uint64_t body_bytes;
    uint64_t tag;
    Token token;
  };

  bool Accepts(const Header& header) const;

  Token token_;
  std::string bytes_;
  size_t expected_ = sizeof(Header);
  bool broken_ = false;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_FRAME_H_
