// One rank's share of a team, with a stream and memory for its calls.

#ifndef TRUESUM_TESTS_API_MEMBER_H_
#define TRUESUM_TESTS_API_MEMBER_H_

#include <initializer_list>
#include <memory>
#include <string>
#include <vector>

#include "tests/api/job.h"

namespace truesum::test {

using Settings = std::vector<std::string>;
using Team = std::unique_ptr<truesum_team, truesum_status (*)(truesum_team*)>;
using Stream = std::unique_ptr<CUstream_st, cudaError_t (*)(cudaStream_t)>;

// Settings and memory that steer calls to one algorithm.
struct Route {
  std::string name = "default";
  Settings settings = {};
  bool team_buffers = false;

  bool IsAtomic() const { return name.rfind("atomic", 0) == 0; }
};

// The default, then every algorithm in turn.
std::vector<Route> AllRoutes();
Route RouteNamed(const std::string& name);

// Collective. `team` is left null on failure.
truesum_status CreateTeam(const Rank& rank, const Settings& settings, Team& team);
inline Team NoTeam() { return {nullptr, truesum_team_destroy}; }

// Null on the host.
Stream NewStream(int device);

uint64_t Counter(const std::string& name);

testing::AssertionResult Succeeded(truesum_status status);

// Whether `status` is `expected`, and the thread's last error has each of `words`, in any case.
testing::AssertionResult FailedWith(truesum_status status, truesum_status expected,
                                    std::initializer_list<std::string> words);

class Member {
 public:
  // Collective; throws on failure. `more` adds to the route's settings.
  Member(const Rank& rank, Route route, const Settings& more = {});

  const Rank& rank() const { return rank_; }
  const Route& route() const { return route_; }
  truesum_team* team() const { return team_.get(); }
  cudaStream_t stream() const { return stream_.get(); }

  std::string Algorithm(truesum_collective collective, size_t count) const;

  // The counts, up to `limit`, after which the algorithm changes.
  std::vector<size_t> Thresholds(truesum_collective collective, size_t limit) const;

  // Inputs that this route sums exactly, and that a rounding per hop would show in if it can.
  Values ValuesFor(const Call& call, uint64_t seed = 0) const;

  // Collective, as are Prepare and Check.
  std::shared_ptr<void> Allocate(size_t bytes, bool team_buffer);
  GuardedBuffer NewBuffer(size_t count, size_t offset, bool team_buffer);

  Job Prepare(Call call, Values values);
  Job Prepare(const Call& call) { return Prepare(call, ValuesFor(call, ++calls_)); }

  // Waits for stream(), and returns the team's status.
  truesum_status Finish() const;

  // Issues the job on stream(), waits, and returns the first failure.
  truesum_status Run(const Job& job) const;

  // Runs and verifies.
  testing::AssertionResult Check(const Job& job) const;
  testing::AssertionResult Check(const Call& call) { return Check(Prepare(call)); }

 private:
  // Small buffers are cut from one allocation: that is faster, and ranks need not meet for them.
  struct Arena {
    std::shared_ptr<void> memory;
    size_t used_bytes = 0;
  };

  Rank rank_;
  Route route_;
  Stream stream_;
  Team team_ = NoTeam();
  Arena own_arena_;
  Arena team_arena_;  // After team_, which must outlive it.
  // Kept until the ranks next meet: among threads, freeing can wait for a peer's kernel.
  std::vector<std::shared_ptr<void>> large_buffers_;
  uint64_t calls_ = 0;
};

// The call at `step` of a seeded sequence that mixes sizes, ops, placements and alignments.
Call MixedCall(const Rank& rank, uint64_t step);

// With these settings, MixedCall reaches every exact algorithm.
inline Settings LowThresholds() {
  return {"TRUESUM_ONE_SHOT_BYTES=2K", "TRUESUM_TWO_SHOT_BYTES=32K"};
}

}  // namespace truesum::test

#endif  // TRUESUM_TESTS_API_MEMBER_H_
