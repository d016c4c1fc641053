// TRUESUM_MODE=audit: a part of a sampled call is also summed exactly, and NCCL's result is
// measured against that. The program's buffers are only read.

#ifndef TRUESUM_PLUGIN_NCCL_COMM_AUDIT_H_
#define TRUESUM_PLUGIN_NCCL_COMM_AUDIT_H_

#include <atomic>
#include <cstdint>

#include "plugin/plan/call.h"
#include "plugin/team/team.h"

namespace truesum::nccl {

class Audit {
 public:
  explicit Audit(Team& team) : team_(team) {}
  ~Audit() { Close(); }
  Audit(const Audit&) = delete;
  Audit& operator=(const Audit&) = delete;

  // Counts a call, and says whether it is one to sample.
  bool Due(Type type) {
    return calls_[static_cast<int>(type)]++ % team_.settings().shared.audit_every == 0;
  }

  // Comes before NCCL's call is launched, since that may overwrite its input. It involves no other
  // rank.
  Status KeepInput(const Call& call, void* stream);

  // Collective, after NCCL's call is launched.
  Status Compare(const Call& call, void* stream);

  size_t held_bytes() const { return held_bytes_; }  // It is safe from any thread.

  // Frees the memory, once the team's calls are done.
  void Close();

 private:
  Team& team_;
  Memory scratch_;
  std::atomic<size_t> held_bytes_{0};
  Memory stats_;
  uint64_t calls_[kTypeCount] = {};  // Types count apart, or one could always fall between samples.
  int64_t offset_ = 0;
  int64_t elements_ = 0;
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_COMM_AUDIT_H_
