// Coded runs that find no room in their row travel beside NCCL. A block hands them to a thread of
// the host through the Mailbox, and waits until the owner's host has them. Only then does the row
// leave, so an owner that fetches them waits for nothing but its own host. Neither thread uses CUDA
// or NCCL, so no kernel can hold them up.

#ifndef TRUESUM_KERNELS_NETWORK_OVERFLOW_H_
#define TRUESUM_KERNELS_NETWORK_OVERFLOW_H_

#include "kernels/network/node.h"

namespace truesum {

// All threads of one block call each method. Those return false once the team has failed.
class Overflow {
 public:
  TRUESUM_INLINE Overflow(const NetworkJob& job, uint32_t number) : job_(job), number_(number) {}

  // `row` counts among this kernel's rows.
  TRUESUM_INLINE bool Send(int owner, uint32_t row, uint32_t words) const {
    return ForEachPart(row, words, [&](Vector* part, uint32_t offset, uint32_t bytes) {
      if (!Block::Sync(!SeesStop(job_))) return false;
      Copy(job_.mailbox->data, part, bytes);
      return Ask({Kind::kSend, {}, owner, number_, offset, bytes, 0});
    });
  }

  TRUESUM_INLINE bool Flush(int needed_bits) const {
    return Ask({Kind::kFlush, job_.node.operation.type, 0, number_, 0, 0, needed_bits});
  }

  TRUESUM_INLINE bool Fetch(int leader, uint32_t row, uint32_t words) const {
    return ForEachPart(row, words, [&](Vector* part, uint32_t offset, uint32_t bytes) {
      if (!Ask({Kind::kFetch, {}, leader, number_, offset, bytes, 0})) return false;
      Copy(part, job_.mailbox->data, bytes);
      return Block::Sync(true);
    });
  }

 private:
  using Kind = Mailbox::Request::Kind;

  template <class Work>
  TRUESUM_INLINE bool ForEachPart(uint32_t row, uint32_t words, Work work) const {
    const int64_t wanted = RoundUp(int64_t{words} * 4, kVectorBytes);
    const auto all =
        static_cast<uint32_t>(wanted < job_.overflow_stride ? wanted : job_.overflow_stride);
    for (uint32_t done = 0; done < all; done += Mailbox::kMostBytes) {
      auto* part = reinterpret_cast<Vector*>(job_.overflow + row * job_.overflow_stride + done);
      if (!work(part, done, all - done < Mailbox::kMostBytes ? all - done : Mailbox::kMostBytes))
        return false;
    }
    return true;
  }

  static TRUESUM_INLINE void Copy(Vector* to, const Vector* from, uint32_t bytes) {
    CopyItems(
        Block::Mine().Alone(), bytes / kVectorBytes,
        [&](uint32_t item) { return LoadAnyStaging(from + item); },
        [&](uint32_t item, const Vector& v) { StoreAnyStaging(to + item, v); });
  }

  // The release publishes the request and the block's data, and pairs with the host's acquire. The
  // acquire pairs with the host's release of the answer.
  TRUESUM_INLINE bool Ask(const Mailbox::Request& request) const {
    if (!Block::Sync(!SeesStop(job_))) return false;
    bool answered = true;
    if (Block::Mine().thread == 0) {
      Mailbox& mailbox = *job_.mailbox;
      const uint32_t asked = LoadRelaxed(&mailbox.asked) + 1;
      mailbox.request = request;
      StoreRelease(&mailbox.asked, asked);
      for (uint32_t spins = 1; answered && LoadAcquire(&mailbox.answered) != asked; ++spins) {
        Pause(spins);
        Rest(spins);
        answered = !SeesStop(job_);
      }
    }
    return Block::Sync(answered);
  }

  const NetworkJob& job_;
  const uint32_t number_;
};

}  // namespace truesum

#endif  // TRUESUM_KERNELS_NETWORK_OVERFLOW_H_
