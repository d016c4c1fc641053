#include "plugin/peer/trials.h"

#include <algorithm>
#include <chrono>

#include "plugin/plan/timings.h"

namespace truesum {
namespace {

using Executors = std::vector<std::unique_ptr<PeerExecutor>>;

// What a rank has found at one size.
struct TrialResults {
  Timing by_route[2];
  double seconds;
};

// The first call brings the ranks together. Of the timings after it, the better one counts, since a
// rank's host may be held up in either.
Status TimeKernel(Team& team, PeerExecutor& executor, Kernel kernel, const Call& call,
                  float* microseconds) {
  const int calls = call.input_bytes() < 256 << 10 ? 4 : 1;
  TRUESUM_TRY(executor.Rehearse(call, kernel, 1));
  for (int attempt = 0; attempt < 2; ++attempt) {
    float all = 0;
    TRUESUM_TRY(team.device().Time([&] { return executor.Rehearse(call, kernel, calls); }, &all));
    const float each = std::max(all / static_cast<float>(calls), 0.01F);
    if (attempt == 0 || each < *microseconds) *microseconds = each;
  }
  return team.failure().Get();
}

// Times the next size, and gives the slowest rank's results.
Status TimeNextSize(Team& team, const Executors& executors, const Timings (&so_far)[2], char* zeros,
                    TrialResults* slowest) {
  const auto start = std::chrono::steady_clock::now();
  const Shape shape = {Collective::kAllReduce, team.size(), kTrialBytes[so_far[0].size()] / 2};
  const Call call = {shape, Type::kBf16, Op::kSum, zeros, zeros, team.device().own_stream()};
  TrialResults mine = {};
  for (int route = 0; route < 2; ++route) {
    for (const Kernel kernel : kTrialKernels) {
      if (!WorthTiming(executors[route]->plan(), so_far[route], kernel)) continue;
      TRUESUM_TRY(TimeKernel(team, *executors[route], kernel, call,
                             &mine.by_route[route][static_cast<int>(kernel)]));
    }
  }
  mine.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::vector<TrialResults> all(team.size());
  TRUESUM_TRY(team.mesh().AsAllgather()(&mine, all.data(), sizeof mine));
  *slowest = {};
  for (const TrialResults& theirs : all) {
    slowest->seconds = std::max(slowest->seconds, theirs.seconds);
    for (int route = 0; route < 2; ++route) {
      Timing& timing = slowest->by_route[route];
      for (size_t k = 0; k < timing.size(); ++k)
        timing[k] = std::max(timing[k], theirs.by_route[route][k]);
    }
  }
  return {};
}

}  // namespace

Status PutFasterFirst(Team& team, Executors* executors, std::string* why) {
  constexpr size_t kBytes = kTrialBytes[std::size(kTrialBytes) - 1];
  Device& device = team.device();
  Memory zeros;
  const Status own = Catching([&]() -> Status {
    TRUESUM_TRY(device.Allocate(kBytes, &zeros, nullptr, nullptr));
    TRUESUM_TRY(device.Fill(zeros.get(), 0, kBytes));
    return device.AwaitOwnStream(nullptr);
  });
  Status outcome;
  TRUESUM_TRY(Agree(own, team.size(), team.mesh().AsAllgather(), &outcome));
  if (!outcome.ok()) {
    *why = "the routes cannot be timed: " + outcome.message;
    return {};
  }

  Timings timings[2];
  double seconds = 0;
  TrialResults last = {};
  while (timings[0].size() < std::size(kTrialBytes) && HasTimeForNext(seconds, last.seconds)) {
    const Status status = team.failure().Set(
        Catching([&] { return TimeNextSize(team, *executors, timings, zeros.get(), &last); }));
    // The failure ends any kernel that still uses the memory.
    if (!status.ok()) static_cast<void>(device.AwaitOwnStream(nullptr));
    TRUESUM_TRY(status);
    for (int route = 0; route < 2; ++route) timings[route].push_back(last.by_route[route]);
    seconds += last.seconds;
  }

  const double typical[] = {TypicalMicroseconds(timings[0]), TypicalMicroseconds(timings[1])};
  const int faster = typical[1] < typical[0] ? 1 : 0;
  (*executors)[faster]->Adopt(ThresholdsFrom(timings[faster]));
  std::swap((*executors)[0], (*executors)[faster]);
  *why = StrFormat("in %.0f ms of trials a typical call took %.1f us, and %.1f us on the route %s",
                   1000 * seconds, typical[faster], typical[1 - faster],
                   Name((*executors)[1]->plan().route));
  return {};
}

}  // namespace truesum
