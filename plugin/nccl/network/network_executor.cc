#include "plugin/nccl/network/network_executor.h"

#include <algorithm>
#include <cstring>
#include <set>

namespace truesum::nccl {

NetworkExecutor::NetworkExecutor(const Library& nccl, Team& team, const Bootstrap& bootstrap,
                                 Rails rails, bool frugal)
    : team_(team),
      bootstrap_(bootstrap),
      rails_(std::move(rails)),
      place_(rails_.PlaceOf(team.rank())),
      clients_(rails_.ClientsOf(team.rank())),
      plan_(PlanNetworkRoute(team.membership().facts(), rails_, frugal)),
      node_(team, rails_.nodes()[place_.node], plan_),
      private_comm_(nccl, team, bootstrap) {}

Status NetworkExecutor::Prepare(size_t spare_bytes, Status* obstacle) {
  const Status own = Catching([&]() -> Status {
    const size_t needed = plan_.network.bytes() + plan_.network.staging_bytes + spare_bytes;
    if (team_.device().FreeBytes() < needed) {
      return {kOutOfGpuMemory, fmt::format("its GPU is out of memory: leave {} MiB free",
                                           (needed + (1 << 20) - 1) >> 20)};
    }
    TRUESUM_TRY(team_.device().AllocatePinned(sizeof(Progress), &progress_));
    TRUESUM_TRY(AllocateState());
    return node_.Listen();
  });
  return Agree(own, team_.size(), bootstrap_.allgather, obstacle);
}

Status NetworkExecutor::OpenNode(Status* obstacle) {
  Status in_node;
  TRUESUM_TRY(node_.Open(&in_node));
  return Agree(in_node, team_.size(), bootstrap_.allgather, obstacle);
}

Status NetworkExecutor::Connect(const Parent& parent, Status* obstacle) {
  // Rows and sums go both ways between a rank and each of its leaders and clients.
  std::set<int> peers(clients_.begin(), clients_.end());
  for (int node = 0; node < plan_.network.nodes; ++node)
    peers.insert(rails_.LeaderOf(team_.rank(), node));
  peers.erase(team_.rank());
  std::vector<Packet> greetings;
  for (const int peer : peers) {
    greetings.push_back({HalfOf(0).outgoing, 1, peer, true});
    greetings.push_back({HalfOf(0).incoming + greetings.size(), 1, peer, false});
  }
  TRUESUM_TRY(private_comm_.Open(parent, rails_.CommRanksOf(team_.rank()), greetings, scratch_,
                                 &progress()->stop, obstacle));
  if (!obstacle->ok()) return {};
  watch_.emplace(team_, bootstrap_, rails_, private_comm_, node_.executor(), progress());
  return Agree(watch_->Start(), team_.size(), bootstrap_.allgather, obstacle);
}

// The counts go on from where they were, since peers compare them.
Status NetworkExecutor::AllocateState() {
  Device& device = team_.device();
  TRUESUM_TRY(AllocateScratch(device, plan_.network.bytes(), &scratch_));
  auto* state = reinterpret_cast<NetworkState*>(scratch_.get());
  void* stream = device.own_stream();
  TRUESUM_TRY(device.Fill(state, 0, sizeof(NetworkState)));
  TRUESUM_TRY(device.Copy(&state->counts, &progress()->counts, sizeof(Counts), stream));
  TRUESUM_TRY(
      device.Copy(state->owners, rails_.owners().data(), team_.size() * sizeof(int32_t), stream));
  return device.AwaitOwnStream(nullptr);
}

HeldMemory NetworkExecutor::held_memory() {
  HeldMemory held = node_.executor() != nullptr ? node_.executor()->held_memory() : HeldMemory{};
  (team_.device().captured() ? held.persistent : held.suspendable) +=
      ScratchBytes(team_.device(), plan_.network.bytes());
  held.persistent += private_comm_.gpu_bytes();
  return held;
}

// NCCL may have registered the scratch for a graph, and a registration does not survive remapping.
void NetworkExecutor::Suspend() {
  if (node_.executor() != nullptr) node_.executor()->Suspend();
  if (!team_.device().captured()) scratch_.reset();
}

Status NetworkExecutor::Resume() {
  if (node_.executor() != nullptr) TRUESUM_TRY(node_.executor()->Resume());
  return scratch_ != nullptr ? Status{} : AllocateState();
}

Status NetworkExecutor::CompareCalls(const Call& call) {
  const Signature mine = Sign(call);
  std::vector<Signature> all(team_.size());
  TRUESUM_TRY(bootstrap_.allgather(&mine, all.data(), sizeof mine));
  for (int peer = 0; peer < team_.size(); ++peer) {
    if (memcmp(&mine, &all[peer], sizeof mine) != 0)
      return Disagreement(team_.rank(), mine, peer, all[peer]);
  }
  return {};
}

NetworkExecutor::Half NetworkExecutor::HalfOf(int64_t step) const {
  const NetworkScratch& sizes = plan_.network;
  char* start = scratch_.get() + sizeof(NetworkState) + step % 2 * sizes.half_bytes();
  return {start, start + sizes.outgoing_bytes, start + sizes.outgoing_bytes + sizes.incoming_bytes};
}

int NetworkExecutor::RowsOf(int node, RowKind kind) const {
  return kind == RowKind::kAddends ? static_cast<int>(rails_.nodes()[node].size()) : 1;
}

void NetworkExecutor::AddJobs(NetworkJob::Stage stage, int64_t t) {
  if (t < 0 || t >= static_cast<int64_t>(steps_.size())) return;
  const Step& step = steps_[t];
  const Half half = HalfOf(t);
  if (stage == NetworkJob::Stage::kGather && step.sums_stride == 0) return;
  const bool gets_sums = step.root() < 0 || rails_.PlaceOf(step.root()).node == place_.node;

  NetworkJob job = {};
  job.stage = stage;
  job.state = reinterpret_cast<NetworkState*>(scratch_.get());
  job.progress = progress();
  job.node = node_.SyncJob(&job.state->control);
  job.rank = team_.rank();
  job.position = place_.position;
  job.turn = place_.turn;
  const std::vector<int>& first_turns = rails_.FirstTurns(place_.node);
  std::copy(first_turns.begin(), first_turns.end(), job.first_turns);
  job.stride = step.stride;
  job.sums_stride = step.sums_stride;
  job.strict = team_.membership().strict();
  for (int node = 0; node < plan_.network.nodes; ++node) {
    if (node == place_.node) job.first_own_row = job.incoming_rows;
    job.incoming_rows += RowsOf(node, step.kind());
  }
  for (const Piece& piece : step.pieces) {
    if (stage == NetworkJob::Stage::kGather && !piece.sums_travel()) continue;
    const Call& call = *piece.call;
    job.node.SetSum(call.SumOn(team_.rank()));
    job.node.signature = Sign(call);
    job.node.blocks = piece.blocks;
    job.first = piece.first;
    job.turn_step = piece.turn_step;
    job.rank_step = call.shape.gathers() ? 0 : job.node.operands.bytes;
    job.row = piece.row;
    // An empty gather still tells the watch that this rank's sums have left.
    if (stage == NetworkJob::Stage::kGather && !gets_sums) job.row.vectors = 0;
    job.outgoing = half.outgoing + piece.column;
    job.incoming = half.incoming + piece.column;
    job.sums = piece.sums_travel() ? half.sums + piece.sums_column : nullptr;
    job.awaited = piece.column == 0 ? &progress()->awaited[t % 2] : nullptr;
    job.last = !piece.sums_travel();
    jobs_.push_back(job);
  }
}

void NetworkExecutor::AddPacket(const Packet& packet, size_t header_bytes) {
  if (packet.peer == team_.rank()) return;
  packets_.push_back(packet);
  if (!packet.outgoing) return;
  counters.sent.Add(packet.bytes - header_bytes);
  if (!team_.membership().SameNode(team_.rank(), packet.peer))
    counters.sent_between_nodes.Add(packet.bytes - header_bytes);
}

void NetworkExecutor::AddRows(int64_t t) {
  if (t < 0 || t >= static_cast<int64_t>(steps_.size())) return;
  const Step& step = steps_[t];
  Half half = HalfOf(t);
  const size_t own_rows = RowsOf(place_.node, step.kind());
  for (const int client : clients_) {
    AddPacket({half.outgoing, own_rows * step.stride, client, true},
              own_rows * step.pieces.size() * sizeof(RowHeader));
    half.outgoing += own_rows * step.stride;
  }
  for (int node = 0; node < plan_.network.nodes; ++node) {
    const size_t bytes = RowsOf(node, step.kind()) * step.stride;
    AddPacket({half.incoming, bytes, rails_.LeaderOf(team_.rank(), node), false}, 0);
    half.incoming += bytes;
  }
}

void NetworkExecutor::AddSums(int64_t t) {
  if (t < 0 || t >= static_cast<int64_t>(steps_.size()) || steps_[t].sums_stride == 0) return;
  const Step& step = steps_[t];
  const auto bytes = static_cast<size_t>(step.sums_stride);
  const auto wants = [&](int node) {
    return step.root() < 0 || rails_.PlaceOf(step.root()).node == node;
  };
  char* sums = HalfOf(t).sums;
  char* own = sums + (place_.turn - rails_.FirstTurns(place_.node)[place_.position]) * bytes;
  for (int node = 0; node < plan_.network.nodes; ++node) {
    if (wants(node)) AddPacket({own, bytes, rails_.LeaderOf(team_.rank(), node), true}, 0);
  }
  for (size_t i = 0; i < clients_.size() && wants(place_.node); ++i)
    AddPacket({sums + i * bytes, bytes, clients_[i], false}, 0);
}

// Whether kernels may run beside a transfer. Those that wait for the node's other ranks must not if
// the two could end up running in turn, in an order that differs among ranks. That can happen in a
// graph, and on a GPU that is too small for the blocks of all the ranks that share it.
bool NetworkExecutor::Overlaps(void* stream) {
  if (rails_.largest_node() == 1) return true;
  const TeamFacts& facts = team_.membership().facts();
  const bool room = facts.most_ranks_on_a_gpu <= 1 ||
                    2 * plan_.blocks * facts.most_ranks_on_a_gpu <= facts.multiprocessors;
  return room && !team_.device().IsCapturing(stream);
}

Status NetworkExecutor::RunSteps(void* stream) {
  // The team's own device may be using its fork for this whole call.
  Device& device = node_.device();
  const auto launch = [&](void* on) { return device.Run(jobs_, on); };
  for (int64_t t = -1; t < static_cast<int64_t>(steps_.size()) + 3; ++t) {
    jobs_.clear();
    packets_.clear();
    AddJobs(NetworkJob::Stage::kGather, t - 3);
    AddJobs(NetworkJob::Stage::kSum, t - 1);
    AddJobs(NetworkJob::Stage::kScatter, t + 1);
    AddRows(t);
    AddSums(t - 2);
    const bool both = !jobs_.empty() && !packets_.empty();
    Status status = both && Overlaps(stream) ? device.Fork(stream, launch) : launch(stream);
    if (status.ok() && !packets_.empty()) status = private_comm_.Transfer(packets_, stream);
    KeepFirst(&status, device.Join(stream));
    TRUESUM_TRY(status);
  }
  steps_.clear();
  return {};
}

// Each step takes several launches, and CUDA's queue blocks the host at about a thousand. So the
// calls of a long group share steps.
Status NetworkExecutor::Enqueue(const std::vector<Call>& calls) {
  constexpr size_t kMostCallsApart = 64;
  steps_.clear();
  for (const Call& call : calls) {
    if (team_.settings().shared.check_calls) TRUESUM_TRY(CompareCalls(call));
    AppendSteps(plan_, call, &steps_);
    if (calls.size() <= kMostCallsApart) TRUESUM_TRY(RunSteps(call.stream));
  }
  return steps_.empty() ? Status{} : RunSteps(calls[0].stream);
}

Status NetworkExecutor::Run(const std::vector<Call>& calls, std::vector<Choice>* choices) {
  for (const Call& call : calls) choices->push_back(plan_.Choose(call, false));
  const Status status = Catching([&] { return Enqueue(calls); });
  if (status.ok()) return {};
  Poll();  // A kernel may know the cause better.
  const Status cause = team_.failure().Set(watch_->WithCulprit(status));
  for (const Call& call : calls) {
    if (!call.shape.Receives(team_.rank())) continue;
    static_cast<void>(team_.device().Run({LocalJob::Kind::kFillWithNan, call.SumOn(team_.rank())},
                                         plan_.blocks, call.stream));
  }
  return cause;
}

}  // namespace truesum::nccl
