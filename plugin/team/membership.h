// What the ranks of a team tell each other before its first call, and how they agree on an outcome.
//
// Collective steps of set-up have two kinds of result. The returned status says whether the
// exchange itself worked, and may differ among ranks. The "outcome" is what they exchanged, and is
// the same on all of them, so that all can act on it alike.

#ifndef TRUESUM_PLUGIN_TEAM_MEMBERSHIP_H_
#define TRUESUM_PLUGIN_TEAM_MEMBERSHIP_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "plugin/base/settings.h"
#include "plugin/base/status.h"
#include "plugin/device/device.h"
#include "plugin/plan/planner.h"

namespace truesum {

using Allgather = std::function<Status(const void* mine, void* all, size_t bytes_per_rank)>;

// A status as plain data, to travel between ranks.
struct PackedStatus {
  truesum_status code;
  char message[252];

  static PackedStatus Of(const Status& status);
  // A peer may have sent anything, so this makes no assumption about the bytes.
  Status ToStatus() const;
};

// Higher for a failure that tells more of the cause.
int Precedence(truesum_status code);

// The first of the most telling failures among the ranks, with that rank's number in its message.
// Each record has a PackedStatus called `status`.
template <class Record>
Status FirstFailure(const std::vector<Record>& by_rank) {
  Status first;
  for (size_t rank = 0; rank < by_rank.size(); ++rank) {
    const auto [code, message] = by_rank[rank].status.ToStatus();
    if (Precedence(code) > Precedence(first.code))
      first = {code, fmt::format("rank {}: {}", rank, message)};
  }
  return first;
}

// Collective. The outcome is the FirstFailure of all ranks' `mine`.
Status Agree(const Status& mine, int size, const Allgather& allgather, Status* outcome);
// Collective. Finds whether all ranks say yes.
Status Vote(bool mine, int size, const Allgather& allgather, bool* all);

// Ranks are on one node if this gives them the same number.
Status IdentifyNode(const Settings& settings, uint64_t* node);

uint64_t RandomKey();

struct Member {
  char version[16];
  PackedStatus status;
  uint64_t node;
  uint64_t token;  // Random.
  SharedSettings settings;
  DeviceFacts device;
  int64_t max_blocks;
  int64_t block_limit;
  bool force_cas;
  bool strict;
  char peer_memory_veto[32];
  int8_t peer_level;  // A LinkKind, or -1.
  bool host_memory_veto;
  bool connects_at_creation;
};

// Whether every field holds a value that truesum could have put there.
bool IsWellFormed(const Member& member);

Member DescribeSelf(const Settings& settings, const DeviceFacts& device, Status status);

class Membership {
 public:
  // Collective. The outcome is a failure if any rank has failed, or if ranks disagree on a setting.
  Status Gather(int rank, int size, const Member& self, const Allgather& allgather,
                Status* outcome);

  const std::vector<Member>& members() const { return members_; }
  const TeamFacts& facts() const { return facts_; }
  uint64_t id() const { return members_[0].token; }
  // These three say whether it holds on any rank.
  bool strict() const { return strict_; }
  bool connects_at_creation() const { return connects_at_creation_; }
  bool anyone_computes() const { return anyone_computes_; }
  // The types that any rank has chosen, and those that all have.
  TypeSet anyones_types() const { return anyones_types_; }
  TypeSet everyones_types() const { return everyones_types_; }

  // The ranks of each node, in the order of their GPUs' bus ids. On nodes that are built alike,
  // GPUs at one position are then near the network adapters of one rail.
  const std::vector<std::vector<int>>& nodes() const { return nodes_; }
  bool SameNode(int a, int b) const { return members_[a].node == members_[b].node; }

 private:
  Status Compare(int rank) const;
  void Summarise();

  std::vector<Member> members_;
  std::vector<std::vector<int>> nodes_;
  TeamFacts facts_;
  bool strict_ = false;
  bool connects_at_creation_ = false;
  bool anyone_computes_ = false;
  TypeSet anyones_types_ = 0;
  TypeSet everyones_types_ = kAllTypes;
};

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_TEAM_MEMBERSHIP_H_
