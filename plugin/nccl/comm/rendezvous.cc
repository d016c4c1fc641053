#include "plugin/nccl/comm/rendezvous.h"

#include <algorithm>
#include <cstring>

#include "plugin/base/log.h"
#include "plugin/nccl/comm/lifecycle.h"
#include "plugin/nccl/library/unique_id.h"

namespace truesum::nccl {
namespace {

Token TokenOfChild(const Token& parent, uint64_t key) {
  return {Mix(parent[0], key), Mix(parent[1], key)};
}

// Brings a store's handle from rank 0 to all ranks through NCCL, for a communicator whose id has
// none. A rank without truesum would never answer, so this needs the user's word that all have it.
//
// Collective, at creation. It uses sends, which work whatever algorithms NCCL is allowed, and which
// cannot yet meet the program's. They go through `staging`, which must outlive NCCL's kernels.
Status RelayStoreHandle(const Library& nccl, ncclComm_t comm, Team& team, Memory* staging,
                        StoreHandle* store) {
  static constexpr char kAllRanks[] =
      "all ranks to join; do all have truesum and TRUESUM_EARLY_SET_UP?";
  if (!team.has_device()) return team.device_status();
  Device& device = team.device();
  const Device::Scope scope(device, true);
  TRUESUM_TRY(device.AllocatePinned(sizeof *store, staging));
  memcpy(staging->get(), store, sizeof *store);
  const KeepWaitingFor wait = team.TimedWait();
  // A blocking communicator's first send waits inside NCCL until its peer has come. So the watchdog
  // checks the timeout meanwhile, and fails the team when that runs out.
  Ticker ticker;
  static_cast<void>(ticker.Start([&] {
    const Status cause = team.failure().Set(wait(kAllRanks));
    if (cause.code == TRUESUM_TIMED_OUT) LogOnce(LogLevel::kWarn, team.rank(), cause.message);
  }));

  // In each round, the ranks that have the handle send it to as many that do not.
  auto* stream = static_cast<cudaStream_t>(device.own_stream());
  const int rank = team.rank();
  for (int have = 1; have < team.size(); have *= 2) {
    ncclResult_t result = ncclSuccess;
    if (rank < have && rank + have < team.size()) {
      result = nccl.ncclSend(staging->get(), sizeof *store, ncclUint8, rank + have, comm, stream);
    } else if (rank >= have && rank < 2 * have) {
      result = nccl.ncclRecv(staging->get(), sizeof *store, ncclUint8, rank - have, comm, stream);
    }
    TRUESUM_TRY(AwaitNccl(nccl, comm, team.failure(), result));
  }
  TRUESUM_TRY(device.AwaitOwnStream([&]() -> Status {
    TRUESUM_TRY(wait(kAllRanks));
    return AwaitNccl(nccl, comm, team.failure(), ncclInProgress);
  }));
  memcpy(store, staging->get(), sizeof *store);
  return team.failure().Get();  // An aborted kernel of NCCL's just ends.
}

}  // namespace

void Rendezvous::ListenOnNode(uint64_t key, int slot, int slots) {
  if (Catching([&] { return team_.bootstrap().Listen(key, slot); }).ok()) slots_ = slots;
}

void Rendezvous::ListenForTree(const Token& token, const Address& root) {
  token_ = token;
  KeepFirst(&trouble_, Catching([&]() -> Status {
    if (port_ == nullptr) TRUESUM_TRY(Port::Reserve(BootstrapAddress(root), &port_));
    return listener_.Open(*port_, token);
  }));
}

void Rendezvous::CheckIn(const StoreHandle& store, const Address& root, int rank, int size,
                         bool may_wait) {
  root_ = root;
  store_ = store;
  if (!store.valid() || size == 1 || size > kMaxAddends || rank < 0 || rank >= size) return;
  ListenForTree(store.token, store.server);
  // The server may have the frame even if its answer is late, so only the store's verdict counts.
  static_cast<void>(truesum::CheckIn(
      store, rank, size, trouble_.ok() ? port_->address() : Address{}, may_wait ? 15 : 4));
}

void Rendezvous::FollowShrink(Rendezvous& parent, uint64_t key, std::vector<int> excluded) {
  const std::lock_guard lock(parent.mutex_);
  if (parent.tree_ == nullptr) return;
  std::sort(excluded.begin(), excluded.end());
  const std::vector<Address>& all = parent.tree_->addresses();
  for (int rank = 0; rank < static_cast<int>(all.size()); ++rank) {
    if (!std::binary_search(excluded.begin(), excluded.end(), rank))
      addresses_.push_back(all[rank]);
  }
  port_ = parent.port_;
  ListenForTree(TokenOfChild(parent.tree_->token(), key), {});
}

void Rendezvous::FollowSplit(Rendezvous& parent, uint64_t key, int color) {
  const std::shared_ptr<Tree> theirs = parent.tree();
  if (theirs == nullptr) return;
  struct Entry {
    int32_t color;
    int32_t rank;
    Address address;
  } mine = {color, team_.rank(), {}};
  if (team_.size() > 1) {
    ListenForTree(TokenOfChild(theirs->token(), Mix(key, color)),
                  theirs->addresses()[parent.team_.rank()]);
    if (trouble_.ok()) mine.address = port_->address();
  }
  std::vector<Entry> all(theirs->addresses().size());
  KeepFirst(&trouble_, theirs->Allgather(key, &mine, all.data(), sizeof mine, team_.TimedWait()));
  addresses_.resize(team_.size());
  for (const Entry& entry : all) {
    if (entry.color == color && entry.rank >= 0 && entry.rank < team_.size())
      addresses_[entry.rank] = entry.address;
  }
}

void Rendezvous::KeepForGrowth(const StoreHandle& store) {
  const std::lock_guard lock(mutex_);
  growth_store_ = store;
}

// The new ranks have the id, and have checked in already.
void Rendezvous::FollowGrowth(Rendezvous& parent, uint64_t key) {
  if (!parent.has_met()) return;
  std::unique_lock lock(parent.mutex_);
  const StoreHandle mine = std::exchange(parent.growth_store_, {});
  lock.unlock();
  std::vector<StoreHandle> all(parent.team_.size());
  const KeepWaitingFor wait = team_.TimedWait();
  if (const std::shared_ptr<Tree> theirs = parent.tree()) {
    trouble_ = theirs->Allgather(key, &mine, all.data(), sizeof mine, wait);
  } else if (const std::shared_ptr<UnixBootstrap> bootstrap = parent.team_.shared_bootstrap()) {
    trouble_ = bootstrap->AsAllgather(UnixBootstrap::Channel::kChildren, wait)(&mine, all.data(),
                                                                               sizeof mine);
  }
  const auto found = std::find_if(all.begin(), all.end(), std::mem_fn(&StoreHandle::valid));
  if (found != all.end()) CheckIn(*found, found->server, team_.rank(), team_.size(), true);
}

Status Rendezvous::FindNeighbours(ncclComm_t comm, Neighbours* neighbours) {
  const int rank = team_.rank();
  const int size = team_.size();
  if (size > kMaxAddends) {
    return Unsupported("the exact sum holds for at most {} ranks, and this communicator has {}",
                       kMaxAddends, size);
  }
  if (!addresses_.empty()) {
    if (static_cast<int>(addresses_.size()) != size) return Absent(rank);
    *neighbours = NeighboursOf(rank, addresses_);
    return trouble_;
  }
  if (!store_.valid() && team_.settings().shared.early_set_up) {
    StoreHandle store = {};
    if (rank == 0) trouble_ = OpenStore(BootstrapAddress(root_), size, &store);
    TRUESUM_TRY(team_.failure().Set(RelayStoreHandle(nccl_, comm, team_, &relay_staging_, &store)));
    CheckIn(store, root_, rank, size, true);
  }
  if (store_.valid()) {
    const Status answer = AskStore(store_, rank, size, team_.TimedWait(), neighbours);
    // The store closes by itself once all ranks have asked.
    if (answer.ok() || answer.code == TRUESUM_PEER_LOST) store_ = {};
    KeepFirst(&trouble_, answer);
    return trouble_;
  }
  TRUESUM_TRY(trouble_);
  return Unsupported(
      "some rank lacks truesum, is in the mode off or is on another node. Other nodes cannot be "
      "asked, as the id was made without truesum or under NCCL_COMM_ID, or the parent "
      "communicator lacked it; if all ranks have it, set TRUESUM_EARLY_SET_UP=1");
}

Status Rendezvous::FormTree(ncclComm_t comm) {
  Neighbours neighbours = {};
  TRUESUM_TRY(FindNeighbours(comm, &neighbours));
  auto formed = std::make_shared<Tree>(team_.rank(), team_.size(), token_);
  TRUESUM_TRY(formed->Connect(std::exchange(listener_, {}), port_->address(), neighbours,
                              team_.TimedWait()));
  team_.failure().Listen(this, [formed, secret = secret_](const Status& cause) {
    formed->GiveUp(secret ? "" : cause.message);
  });
  bootstrap_.allgather = [this](const void* mine, void* all, size_t bytes) {
    const KeepWaitingFor timed = team_.TimedWait();
    return tree()->Allgather(0, mine, all, bytes, [&](const std::string& whom) -> Status {
      TRUESUM_TRY(bootstrap_.CheckNobodyLeft());
      return timed(whom);
    });
  };
  if (!secret_) bootstrap_.tree_for_data = formed;
  const std::lock_guard lock(mutex_);
  tree_ = std::move(formed);
  return {};
}

Status Rendezvous::Hold(ncclComm_t comm, Status* obstacle) {
  bootstrap_ = {team_.bootstrap().AsAllgather(), [this] { return FirstDeparture(); }};
  if (team_.size() <= kMaxPeerRanks)
    TRUESUM_TRY(team_.bootstrap().Connect(team_.rank(), team_.size(), slots_, obstacle));
  if (team_.bootstrap().connected()) {
    if (team_.rank() != 0) store_ = {};  // It is enough that one rank closes the store.
  } else {
    *obstacle = Catching([&] { return FormTree(comm); });
    TRUESUM_TRY(obstacle->code == TRUESUM_TIMED_OUT ? *obstacle : team_.failure().Get());
    // Without the watchdog, news crosses this rank only while it is waiting itself.
    if (obstacle->ok()) static_cast<void>(ticker_.Start([this] { FirstDeparture(); }));
  }
  Withdraw();
  has_met_ = obstacle->ok();
  return {};
}

void Rendezvous::Withdraw() {
  if (!team_.closed()) team_.bootstrap().StopListening();
  listener_ = {};
  addresses_ = {};
  if (store_.valid()) CloseStore(std::exchange(store_, {}));
  const std::lock_guard lock(mutex_);
  if (tree_ == nullptr) port_.reset();
}

void Rendezvous::Close() {
  if (team_.failure().in_forked_child()) return;
  ticker_.Stop();
  team_.failure().Unlisten(this);
  Withdraw();
  const std::lock_guard lock(mutex_);
  tree_.reset();
  port_.reset();
}

std::shared_ptr<Tree> Rendezvous::tree() {
  const std::lock_guard lock(mutex_);
  return tree_;
}

std::optional<Departure> Rendezvous::FirstDeparture() {
  const std::lock_guard lock(mutex_);
  if (tree_ != nullptr) return tree_->Poll();
  for (int peer = 0; peer < team_.size() && !departure_; ++peer) {
    if (peer != team_.rank()) departure_ = team_.bootstrap().DepartureOf(peer);
  }
  return departure_;
}

}  // namespace truesum::nccl
