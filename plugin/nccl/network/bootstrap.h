// A team's channel beside NCCL once its ranks have met, whether over Unix sockets or the TCP tree.

#ifndef TRUESUM_PLUGIN_NCCL_NETWORK_BOOTSTRAP_H_
#define TRUESUM_PLUGIN_NCCL_NETWORK_BOOTSTRAP_H_

#include <chrono>
#include <functional>
#include <optional>

#include "plugin/bootstrap/tree.h"
#include "plugin/team/membership.h"

namespace truesum::nccl {

struct Bootstrap {
  Allgather allgather;
  // Gives the first that this rank has heard of. It never waits, and is safe from any thread.
  std::function<std::optional<Departure>()> departure;
  // This is empty on one node, and if the program has asked NCCL to encrypt what it sends.
  std::weak_ptr<Tree> tree_for_data = {};

  // Ends a wait of set-up in which all ranks are needed. A rank that has done its part may leave
  // before the others have done theirs, so they get a moment.
  Status CheckNobodyLeft() const {
    const std::optional<Departure> news = departure();
    const bool old =
        news && std::chrono::steady_clock::now() - news->learnt > std::chrono::seconds(3);
    return old ? news->AsFailure() : Status{};
  }
};

}  // namespace truesum::nccl

#endif  // TRUESUM_PLUGIN_NCCL_NETWORK_BOOTSTRAP_H_
