#include "plugin/team/membership.h"

#include <sys/random.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <map>
#include <string>

#include "plugin/base/process.h"
#include "plugin/base/version.h"

namespace truesum {

PackedStatus PackedStatus::Of(const Status& status) {
  PackedStatus packed = {status.code, {}};
  CopyText(status.message, packed.message);
  return packed;
}

Status PackedStatus::ToStatus() const {
  constexpr int kNcclErrors = 6;
  const bool known = (code >= 0 && code <= TRUESUM_ABORTED) || code == kOutOfGpuMemory ||
                     (code > kFirstNcclCode && code <= kFirstNcclCode + kNcclErrors);
  return {known ? code : TRUESUM_SYSTEM_ERROR, {message, strnlen(message, sizeof message)}};
}

// A rank that has only waited for a peer in vain knows less of the cause than that peer does. A bad
// setting comes before all else, because its rank refuses sums whatever the others have found.
int Precedence(truesum_status code) {
  if (code == TRUESUM_SUCCESS) return 0;
  if (code == TRUESUM_PEER_LOST || code == TRUESUM_TIMED_OUT) return 1;
  return code == TRUESUM_INVALID_SETTING ? 3 : 2;
}

Status Agree(const Status& mine, int size, const Allgather& allgather, Status* outcome) {
  const struct Record {
    PackedStatus status;
  } own = {PackedStatus::Of(mine)};
  std::vector<Record> all(size);
  TRUESUM_TRY(allgather(&own, all.data(), sizeof own));
  *outcome = FirstFailure(all);
  return {};
}

Status Vote(bool mine, int size, const Allgather& allgather, bool* all) {
  const char own = mine ? 1 : 0;
  std::vector<char> votes(size);
  TRUESUM_TRY(allgather(&own, votes.data(), sizeof own));
  *all = std::count(votes.begin(), votes.end(), 1) == size;
  return {};
}

// Two machines may have the same host name, so the boot's id is part of a node's.
Status IdentifyNode(const Settings& settings, uint64_t* node) {
  std::string name = settings.node_name;
  if (name.empty()) {
    std::ifstream boot("/proc/sys/kernel/random/boot_id");
    if (!boot && (errno == EMFILE || errno == ENFILE))
      return SystemError("opening a file descriptor");
    boot >> name;
    name += HostName();
  }
  *node = std::hash<std::string>()(name);
  return {};
}

uint64_t RandomKey() {
  uint64_t key = 0;
  const ssize_t bytes = getrandom(&key, sizeof key, 0);
  return Mix(key + bytes, std::chrono::steady_clock::now().time_since_epoch().count());
}

bool IsWellFormed(const Member& member) {
  const SharedSettings& shared = member.settings;
  for (const bool* flag : {&shared.check_calls, &shared.early_set_up, &member.device.gpu,
                           &member.device.native_atomics, &member.force_cas, &member.strict,
                           &member.host_memory_veto, &member.connects_at_creation}) {
    if (*reinterpret_cast<const unsigned char*>(flag) > 1) return false;
  }
  const auto ends = [](const auto& text) { return memchr(text, 0, sizeof text) != nullptr; };
  const auto is_cap = [](int64_t value) { return value == kUnset || value > 0; };
  return static_cast<size_t>(shared.mode) < std::size(kModeNames) &&
         static_cast<size_t>(shared.route) < std::size(kRouteWishNames) &&
         (shared.types & ~kAllTypes) == 0 && member.device.multiprocessors >= 0 &&
         is_cap(member.max_blocks) && is_cap(member.block_limit) && member.peer_level >= -1 &&
         member.peer_level < int{std::size(kLinkNames)} && ends(member.device.bus_id) &&
         ends(member.peer_memory_veto);
}

Member DescribeSelf(const Settings& settings, const DeviceFacts& device, Status status) {
  Member self = Member();  // Unlike braces, this also clears the padding, which travels too.
  self.token = RandomKey();
  self.settings = settings.shared;
  self.device = device;
  self.max_blocks = settings.max_blocks;
  self.block_limit = settings.block_limit;
  self.force_cas = settings.force_cas;
  self.strict = settings.strict;
  self.peer_level =
      static_cast<int8_t>(settings.peer_level ? static_cast<int>(*settings.peer_level) : -1);
  self.host_memory_veto = settings.host_memory_veto;
  self.connects_at_creation = settings.connects_at_creation;
  CopyText(TRUESUM_VERSION, self.version);
  KeepFirst(&status, IdentifyNode(settings, &self.node));
  self.status = PackedStatus::Of(settings.error.ok() ? status : settings.error);
  CopyText(settings.peer_memory_veto, self.peer_memory_veto);
  return self;
}

Status Membership::Gather(int rank, int size, const Member& self, const Allgather& allgather,
                          Status* outcome) {
  members_.resize(size);
  TRUESUM_TRY(allgather(&self, members_.data(), sizeof self));
  if (members_[rank].token != self.token) {
    return InvalidArgument("the allgather did not put rank {}'s data at position {}", rank, rank);
  }
  // A record that cannot be read counts as one of another version, with this rank's settings.
  for (Member& member : members_) {
    if (strncmp(member.version, self.version, sizeof self.version) == 0 && IsWellFormed(member))
      continue;
    member = self;
    member.version[0] = '\0';
  }
  // These matter even if the ranks disagree.
  for (const Member& member : members_) {
    strict_ = strict_ || member.strict;
    connects_at_creation_ = connects_at_creation_ || member.connects_at_creation;
    anyone_computes_ = anyone_computes_ || Computes(member.settings.mode);
    anyones_types_ |= member.settings.types;
    everyones_types_ &= member.settings.types;
  }
  *outcome = Compare(rank);
  if (outcome->ok()) Summarise();
  return {};
}

Status Membership::Compare(int rank) const {
  const Member& self = members_[rank];
  const auto size = static_cast<int>(members_.size());
  for (int peer = 0; peer < size; ++peer) {
    if (strncmp(members_[peer].version, self.version, sizeof self.version) != 0) {
      return Mismatch("ranks disagree: rank {} has truesum {}, but rank {} has another or none",
                      rank, self.version, peer);
    }
  }
  TRUESUM_TRY(FirstFailure(members_));
  for (int peer = 0; peer < size; ++peer) {
    TRUESUM_TRY(CompareSettings(rank, self.settings, peer, members_[peer].settings));
    if (members_[peer].device.gpu == self.device.gpu) continue;
    return Mismatch("ranks disagree on the device: rank {} is on a GPU, but rank {} on the host",
                    self.device.gpu ? rank : peer, self.device.gpu ? peer : rank);
  }
  return {};
}

void Membership::Summarise() {
  facts_.ranks = static_cast<int>(members_.size());
  facts_.settings = members_[0].settings;
  facts_.multiprocessors = members_[0].device.multiprocessors;
  facts_.capability = Capability::kNativeAtomics;
  facts_.clusters = true;
  std::map<uint64_t, size_t> node_index;
  std::map<std::string, int> ranks_on_gpu;
  for (int rank = 0; rank < facts_.ranks; ++rank) {
    const Member& member = members_[rank];
    const auto [node, fresh] = node_index.emplace(member.node, nodes_.size());
    if (fresh) nodes_.emplace_back();
    nodes_[node->second].push_back(rank);
    facts_.max_blocks = LowerCap(facts_.max_blocks, member.max_blocks);
    facts_.block_limit = LowerCap(facts_.block_limit, member.block_limit);
    if (!member.device.native_atomics || member.force_cas)
      facts_.capability = Capability::kCasAtomics;
    facts_.clusters &= member.device.native_atomics;  // Both came with sm_90.
    if (member.peer_memory_veto[0] != '\0') {
      KeepFirst(&facts_.peer_veto,
                Unsupported("{} forbids peer memory on rank {}", member.peer_memory_veto, rank));
    }
    if (member.host_memory_veto) {
      KeepFirst(&facts_.host_veto,
                Unsupported("NCCL_SHM_DISABLE forbids host memory on rank {}", rank));
    }
    const auto level = static_cast<LinkKind>(member.peer_level);
    if (member.peer_level >= 0)
      facts_.peer_level = std::min(level, facts_.peer_level.value_or(level));
    if (!member.device.gpu) continue;
    const int sharing = ++ranks_on_gpu[std::string(member.device.uuid, sizeof member.device.uuid)];
    facts_.most_ranks_on_a_gpu = std::max(facts_.most_ranks_on_a_gpu, sharing);
    facts_.multiprocessors = std::min(facts_.multiprocessors, member.device.multiprocessors);
  }
  for (std::vector<int>& node : nodes_) {
    std::stable_sort(node.begin(), node.end(), [&](int a, int b) {
      return strcmp(members_[a].device.bus_id, members_[b].device.bus_id) < 0;
    });
  }
  facts_.nodes = static_cast<int>(nodes_.size());
}

}  // namespace truesum
