#include "plugin/plan/call.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "plugin/base/norm.h"

namespace truesum {
namespace {

constexpr uint64_t kSignatureMask = (uint64_t{1} << kSignatureBits) - 1;

// What a layer has as the place of its signature.
struct LayerKind {
  static constexpr int kBits = kPlaceBits / 2;
  static constexpr uint32_t kMost = (1U << kBits) - 1;

  uint32_t addends;
  // This is the root, or else the vectors in a row of the norm. Rows that are too long for it are
  // never fused, so ranks may differ in those.
  uint32_t detail;

  static LayerKind Of(uint32_t place) { return {(place & kMost) + 1, place >> kBits}; }
  uint32_t place() const { return (addends - 1) | std::min(detail, kMost) << kBits; }
};
static_assert(kMaxAddends - 1 <= LayerKind::kMost);

std::string Describe(const Signature& signature) {
  if (!IsWellFormed(signature)) return "something that cannot be read";
  const SignatureKind kind = KindOf(signature);
  std::string text =
      fmt::format("a {} {} with op {} and count {}", Name(static_cast<Type>(kind.type)),
                  Name(static_cast<Collective>(kind.collective)), Name(static_cast<Op>(kind.op)),
                  signature.words[0] & kSignatureMask);
  if (kind.last_block != kMaxBlocks - 1)
    text += fmt::format(" and maxCTAs {}", kind.last_block + 1);
  const LayerKind layer =
      kind.layer != 0 ? LayerKind::Of(kind.place) : LayerKind{1, static_cast<uint32_t>(kind.place)};
  if (layer.addends > 1) text += fmt::format(" and {} addends a rank", layer.addends);
  if (static_cast<Collective>(kind.collective) == Collective::kReduce) {
    text += fmt::format(" and root {}", layer.detail);
  } else if (kind.layer != 0) {
    if (layer.detail != 0)
      text += fmt::format(" and a norm of about {} columns", layer.detail * kPerVector<uint16_t>);
  } else if (kind.place != 0) {
    text += fmt::format(" on shared buffers at place {:08x}", kind.place);
  }
  if (kind.skipped != 0) text += fmt::format(" after {} refused or empty calls", kind.skipped);
  return text;
}

Status Invalid(const Call& call, const std::string& cause) {
  return InvalidArgument("{}: {}", Name(call.shape.collective), cause);
}

Status ValidateNorm(const Call& call) {
  if (call.shape.collective != Collective::kAllReduce)
    return Invalid(call, "only an all_reduce can have a norm");
  if (call.shape.count % call.norm.columns != 0) {
    return Invalid(call, fmt::format("count {} is no multiple of the norm's {} columns",
                                     call.shape.count, call.norm.columns));
  }
  return CheckNormTensors(call.norm, call.send, call.input_bytes(), call.recv, call.output_bytes());
}

}  // namespace

Scalar ScalarFrom(const void* value, Type type) {
  Scalar scalar = {};
  memcpy(&scalar.bits, value, InfoOf(type).element_bytes);
  return scalar;
}

Status Validate(const Call& call, int rank, Overlap allowed) {
  const Shape& shape = call.shape;
  const auto count = static_cast<size_t>(shape.count);
  if (shape.root < 0 || shape.root >= shape.ranks)
    return Invalid(call,
                   fmt::format("root {} is not one of the {} ranks", shape.root, shape.ranks));
  if (count == 0) return {};
  if (count > kSignatureMask / shape.outputs_per_input() / call.addends) {
    return Invalid(call, fmt::format("count {} overflows: the input must be under 2^{} elements",
                                     count, kSignatureBits));
  }
  const auto send = reinterpret_cast<uintptr_t>(call.send);
  const auto recv = shape.Receives(rank) ? reinterpret_cast<uintptr_t>(call.recv) : send;
  if (send == 0 || recv == 0) {
    return Invalid(call, fmt::format("the {} buffer is null", send == 0 ? "send" : "recv"));
  }
  if ((send | recv) % call.Bytes(1) != 0) {
    return Invalid(call, fmt::format("send {} and recv {} must be {}-byte aligned", call.send,
                                     call.recv, call.Bytes(1)));
  }
  const auto scalar = reinterpret_cast<uintptr_t>(call.scalar.address);
  if (scalar % call.Bytes(1) != 0) {
    return Invalid(call, fmt::format("the scalar at {} must be {}-byte aligned",
                                     call.scalar.address, call.Bytes(1)));
  }
  if (call.has_norm()) TRUESUM_TRY(ValidateNorm(call));
  // Some of a GPU's threads would read such a scalar before it is overwritten, and others after.
  if (shape.Receives(rank) && scalar >= recv && scalar - recv < call.output_bytes())
    return Invalid(call, fmt::format("the scalar at {} lies inside recv", call.scalar.address));
  if (!shape.Receives(rank) || !call.Overlaps() || call.InPlaceOf(rank)) return {};
  const bool on_a_slice = recv >= send && (recv - send) % call.output_bytes() == 0;
  if (on_a_slice && allowed == Overlap::kInPlaceOfAnyRank) return {};
  return Invalid(call,
                 fmt::format("send {} and recv {} partly overlap; in place means recv == send{}",
                             call.send, call.recv, shape.gathers() ? "" : " + rank * recv_count"));
}

Signature Sign(const Call& call, uint32_t place, bool large_staging) {
  SignatureKind kind = {};
  kind.collective = static_cast<uint64_t>(call.shape.collective);
  kind.op = static_cast<uint64_t>(call.op);
  kind.type = static_cast<uint64_t>(call.type);
  kind.last_block = std::min(call.max_blocks, kMaxBlocks) - 1;
  kind.large_staging = large_staging ? 1 : 0;
  kind.skipped = call.skipped == 0 ? 0 : (call.skipped - 1) % 127 + 1;
  kind.place = call.shape.rooted() ? call.shape.root : place;
  if (call.is_layer()) {
    // Only rows of whole chunks can be fused, so no others may look like them.
    const int64_t row = DivideUp(call.norm.columns, kPerVector<uint16_t>) |
                        (call.norm.columns % kChunkColumns != 0 ? 1 : 0);
    const int64_t detail = call.shape.rooted() ? call.shape.root : row;
    kind.layer = 1;
    kind.place =
        LayerKind{static_cast<uint32_t>(call.addends), static_cast<uint32_t>(detail)}.place();
  }
  return MakeSignature(call.shape.count, kind);
}

bool IsWellFormed(const Signature& signature) {
  const SignatureKind kind = KindOf(signature);
  return kind.collective < std::size(kCollectiveNames) && kind.op < std::size(kOpNames) &&
         kind.type < kTypeCount && (signature.words[0] & kSignatureMask) != 0;
}

Status Disagreement(int rank, const Signature& mine, int peer, const Signature& theirs) {
  return Mismatch("ranks disagree: rank {} called {}, but rank {} called {}", rank, Describe(mine),
                  peer, Describe(theirs));
}

}  // namespace truesum
