#include "plugin/nccl/network/network_executor.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "plugin/base/environment.h"
#include "plugin/report/counters.h"

namespace truesum::nccl {

NetworkExecutor::NetworkExecutor(const Library& nccl, Team& team, const Bootstrap& bootstrap,
                                 Rails rails, bool frugal, std::shared_ptr<SharedTransport> shared,
                                 std::shared_ptr<Courier> courier)
    : team_(team),
      bootstrap_(bootstrap),
      rails_(std::move(rails)),
      place_(rails_.PlaceOf(team.rank())),
      clients_(rails_.ClientsOf(team.rank())),
      plan_(PlanNetworkRoute(team.membership().facts(), rails_, frugal, courier != nullptr)),
      workspace_(team, plan_.network, std::move(shared)),
      courier_(plan_.network.overflow_bytes > 0 ? std::move(courier) : nullptr),
      node_(team, rails_.nodes()[place_.node], plan_, workspace_),
      private_comm_(nccl, team, bootstrap) {}

Status NetworkExecutor::Prepare(size_t spare_bytes, Status* obstacle) {
  const Status own = Catching([&]() -> Status {
    const size_t needed = workspace_.NeededBytes() + spare_bytes;
    if (team_.device().FreeBytes() < needed) {
      return {kOutOfGpuMemory, fmt::format("its GPU is out of memory: leave {} MiB free",
                                           (needed + (1 << 20) - 1) >> 20)};
    }
    TRUESUM_TRY(team_.device().AllocatePinned(sizeof(Progress), &progress_));
    // So no row that another team has left in an arena has a number of this team's.
    const auto first = static_cast<uint32_t>(team_.membership().id());
    progress()->counts = {first, first, first};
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
  TRUESUM_TRY(private_comm_.Open(parent, rails_.CommRanksOf(team_.rank()), peers, workspace_,
                                 &progress()->stop, obstacle));
  if (!obstacle->ok()) return {};
  // Without mixing, NCCL keeps no order between graphs and eager transfers. It may register only
  // one end of a captured transfer between nodes that are not alike. And its abort of one rank may
  // wait for the graphs of others in the process.
  const int nodes = team_.membership().facts().nodes;
  const bool wants_chains = GlobalSettings().nccl.one_queue && team_.device().facts().gpu &&
                            parent.config.graph_mixing &&
                            nodes * rails_.largest_node() == team_.size();
  TRUESUM_TRY(Vote(wants_chains, team_.size(), bootstrap_.allgather, &one_queue_));
  if (courier_ != nullptr) courier_->Serve({progress_, progress()});
  watch_.emplace(team_, bootstrap_, rails_, private_comm_, node_.executor(), progress());
  return Agree(watch_->Start(), team_.size(), bootstrap_.allgather, obstacle);
}

// The counts go on from where they were, since peers compare them.
Status NetworkExecutor::AllocateState() {
  Device& device = team_.device();
  TRUESUM_TRY(workspace_.Allocate());
  NetworkState* state = workspace_.state();
  void* stream = device.own_stream();
  TRUESUM_TRY(device.Fill(state, 0, sizeof(NetworkState)));
  TRUESUM_TRY(device.Copy(&state->counts, &progress()->counts, sizeof(Counts), stream));
  TRUESUM_TRY(
      device.Copy(state->owners, rails_.owners().data(), team_.size() * sizeof(int32_t), stream));
  return device.AwaitOwnStream(nullptr);
}

HeldMemory NetworkExecutor::held_memory() {
  HeldMemory held = private_comm_.held_memory();
  const HeldMemory in_node = node_.held_memory();
  held.suspendable += in_node.suspendable;
  (InGraphs() ? held.persistent : held.suspendable) += workspace_.HeldBytes();
  return held;
}

// NCCL may have registered the scratch for a graph, and a registration does not survive remapping.
void NetworkExecutor::Suspend() {
  private_comm_.Suspend();
  node_.Suspend();
  if (!InGraphs()) workspace_.Release();
}

Status NetworkExecutor::Resume() {
  TRUESUM_TRY(private_comm_.Resume());
  if (workspace_.own() == nullptr) TRUESUM_TRY(AllocateState());
  return node_.Resume();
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

int NetworkExecutor::RowsOf(int node, RowKind kind) const {
  return kind == RowKind::kAddends ? static_cast<int>(rails_.nodes()[node].size()) : 1;
}

NetworkJob NetworkExecutor::JobFor(NetworkJob::Stage stage) {
  NetworkJob job = {};
  job.stage = stage;
  job.state = workspace_.state();
  job.progress = progress();
  job.overflow = workspace_.overflow();
  job.mailbox = courier_ != nullptr ? courier_->mailbox() : nullptr;
  job.node = node_.SyncJob(&job.state->control);
  job.rank = team_.rank();
  job.position = place_.position;
  job.turn = place_.turn;
  const std::vector<int>& first_turns = rails_.FirstTurns(place_.node);
  std::copy(first_turns.begin(), first_turns.end(), job.first_turns);
  return job;
}

void NetworkExecutor::AddJobs(NetworkJob::Stage stage, int64_t t) {
  if (t < 0 || t >= static_cast<int64_t>(steps_.size())) return;
  const Step& step = steps_[t];
  const Workspace::Half half = workspace_.HalfOf(t);
  if (stage == NetworkJob::Stage::kGather && step.sums_stride == 0) return;
  const bool gets_sums = step.root() < 0 || rails_.PlaceOf(step.root()).node == place_.node;

  NetworkJob job = JobFor(stage);
  job.stride = step.stride;
  job.sums_stride = step.sums_stride;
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
    job.last = stage == NetworkJob::Stage::kGather || !piece.sums_travel();
    if (piece.row.kind == RowKind::kCoded) {
      job.room_words = piece.row.room_words();
      job.overflow_stride = piece.row.most_overflow_bytes(
          stage == NetworkJob::Stage::kScatter ? job.node.ranks : rails_.largest_node());
    }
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
  Workspace::Half half = workspace_.HalfOf(t);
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
  char* sums = workspace_.HalfOf(t).sums;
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
  if (one_queue_) return false;
  if (rails_.largest_node() == 1) return true;
  const TeamFacts& facts = team_.membership().facts();
  const bool room = facts.most_ranks_on_a_gpu <= 1 ||
                    2 * plan_.blocks * facts.most_ranks_on_a_gpu <= facts.multiprocessors;
  return room && !team_.device().IsCapturing(stream);
}

// Leaves the jobs and the packets of one round of the pipeline, counting from 0.
void NetworkExecutor::AddRound(int64_t t) {
  jobs_.clear();
  packets_.clear();
  AddJobs(NetworkJob::Stage::kGather, t - 4);
  AddJobs(NetworkJob::Stage::kSum, t - 2);
  AddJobs(NetworkJob::Stage::kScatter, t);
  AddRows(t - 1);
  AddSums(t - 3);
  // Another team must not write to the staging memory while this one's ranks still read it. They
  // have done so once they open an empty gather.
  const auto gathers = [](const Step& step) { return step.sums_stride != 0; };
  if (t + 1 == Rounds() && node_.shares_staging() &&
      std::any_of(steps_.begin(), steps_.end(), gathers)) {
    jobs_.emplace_back(JobFor(NetworkJob::Stage::kGather)).node.blocks = 1;
  }
}

Status NetworkExecutor::RunSteps(void* stream) {
  // The team's own device may be using its fork for this whole call.
  Device& device = node_.device();
  const auto launch = [&](void* on) { return device.Run(jobs_, on); };
  for (int64_t t = 0; t < Rounds(); ++t) {
    AddRound(t);
    const bool both = !jobs_.empty() && !packets_.empty();
    Status status = both && Overlaps(stream) ? device.Fork(stream, launch) : launch(stream);
    if (status.ok() && !packets_.empty()) status = private_comm_.Transfer(packets_, stream);
    KeepFirst(&status, device.Join(stream));
    TRUESUM_TRY(status);
  }
  return {};
}

// Both ends of a transfer must be captured or neither, so only what all ranks share decides that.
// No chain is ever dropped, since NCCL might then wait for the GPU to free its memory.
Status NetworkExecutor::RunAsChain(const Cut& cut, void* stream) {
  constexpr size_t kMostChains = 512;
  const Call& call = *cut.call;
  const std::array<int64_t, 7> key = {call.shape.count,
                                      static_cast<int>(call.shape.collective),
                                      call.shape.rooted() ? call.shape.root : 0,
                                      static_cast<int>(call.type),
                                      static_cast<int>(cut.kind),
                                      steps_[0].pieces[0].row.bits,
                                      cut.choice.blocks};
  Device& device = node_.device();
  auto chain = chains_.find(key);
  if (device.IsCapturing(stream) || (chain == chains_.end() && chains_.size() == kMostChains))
    return RunSteps(stream);
  std::vector<NetworkJob> jobs;
  if (chain == chains_.end()) {
    std::unique_ptr<Chain> recorded;
    TRUESUM_TRY(device.RecordChain([this](void* on) { return RunSteps(on); }, &progress()->stop,
                                   &recorded));
    chain = chains_.emplace(key, std::move(recorded)).first;
  } else {
    for (int64_t t = 0; t < Rounds(); ++t) {
      AddRound(t);
      jobs.insert(jobs.end(), jobs_.begin(), jobs_.end());
    }
  }
  return private_comm_.Launch([&] { return chain->second->Launch(jobs, stream); });
}

// Each step takes several launches, and CUDA's queue blocks the host at about a thousand. So the
// calls of a long group share steps, and those that are alike go together.
Status NetworkExecutor::Enqueue(const std::vector<Call>& calls, std::vector<Choice>* choices) {
  constexpr size_t kMostCallsApart = 64;
  constexpr size_t kMostLaunches = 1000;
  const bool together = calls.size() > kMostCallsApart;
  cuts_.clear();
  steps_.clear();
  for (const Call& call : calls) {
    if (team_.settings().shared.check_calls) TRUESUM_TRY(CompareCalls(call));
    int least_bits = 0;
    if (courier_ != nullptr) TRUESUM_TRY(courier_->lengths().NextCall(call.type, &least_bits));
    choices->push_back(cuts_.emplace_back(CutCall(plan_, call, least_bits)).choice);
    if (together) continue;
    AppendSteps(plan_, cuts_.back(), &steps_);
    TRUESUM_TRY(one_queue_ ? RunAsChain(cuts_.back(), call.stream) : RunSteps(call.stream));
    steps_.clear();
  }
  if (!together) return {};
  std::stable_sort(cuts_.begin(), cuts_.end(), [](const Cut& a, const Cut& b) {
    return std::pair(a.kind, a.call->type) < std::pair(b.kind, b.call->type);
  });
  for (Cut& cut : cuts_) {
    // Only pieces of one block can share a launch.
    if (calls.size() > kMostLaunches && cut.vectors * plan_.network.clients <= 16 * kBlockThreads)
      cut.choice.blocks = 1;
    AppendSteps(plan_, cut, &steps_);
  }
  return RunSteps(calls[0].stream);
}

Status NetworkExecutor::Run(const std::vector<Call>& calls, std::vector<Choice>* choices) {
  const Status status = Catching(
      [&] { return workspace_.InTurn(calls[0].stream, [&] { return Enqueue(calls, choices); }); });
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
