#include "plugin/peer/trials.h"

#include <algorithm>
#include <chrono>

#include "plugin/plan/timings.h"

namespace truesum {
namespace {

using Executors = std::vector<std::unique_ptr<PeerExecutor>>;

// What a rank has found for one route at one size.
struct Trial {
  Timing timing;
  double seconds;
  PackedStatus status;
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
  return {};
}

// Adds the slowest rank's times at the next size to `timings`, and how long that took to `seconds`.
// A link that has passed the self-test may still fail under load, which gives an `obstacle`.
Status TimeNextSize(Team& team, PeerExecutor& executor, char* zeros, Timings* timings,
                    double* seconds, Status* obstacle) {
  const auto start = std::chrono::steady_clock::now();
  const Shape shape = {Collective::kAllReduce, team.size(), kTrialBytes[timings->size()] / 2};
  const Call call = {shape, Type::kBf16, Op::kSum, zeros, zeros, team.device().own_stream()};
  Trial mine = {};
  mine.status = PackedStatus::Of(executor.WithDeadline([&]() -> Status {
    for (const Kernel kernel : kTrialKernels) {
      if (!WorthTiming(executor.plan(), *timings, kernel)) continue;
      TRUESUM_TRY(TimeKernel(team, executor, kernel, call, &mine.timing[static_cast<int>(kernel)]));
    }
    return {};
  }));
  mine.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::vector<Trial> all(team.size());
  TRUESUM_TRY(team.bootstrap().AsAllgather()(&mine, all.data(), sizeof mine));
  Trial slowest = {};
  for (const Trial& theirs : all) {
    slowest.seconds = std::max(slowest.seconds, theirs.seconds);
    for (size_t k = 0; k < slowest.timing.size(); ++k)
      slowest.timing[k] = std::max(slowest.timing[k], theirs.timing[k]);
  }
  *obstacle = FirstFailure(all);
  timings->push_back(slowest.timing);
  *seconds += slowest.seconds;
  return {};
}

}  // namespace

Status PutFasterFirst(Team& team, Executors* executors, std::string* why, Status* setback) {
  constexpr size_t kBytes = kTrialBytes[std::size(kTrialBytes) - 1];
  Device& device = team.device();
  Memory zeros;
  const Status own = Catching([&]() -> Status {
    TRUESUM_TRY(device.Allocate(kBytes, &zeros, nullptr, nullptr));
    TRUESUM_TRY(device.Fill(zeros.get(), 0, kBytes));
    return device.AwaitOwnStream(nullptr);
  });
  Status outcome;
  TRUESUM_TRY(team.bootstrap().Agree(own, &outcome));
  if (!outcome.ok()) {
    *why = "the routes cannot be timed: " + outcome.message;
    return {};
  }

  Timings timings[2];
  double seconds = 0;
  double last = 0;
  while (timings[0].size() < std::size(kTrialBytes) && HasTimeForNext(seconds, last)) {
    last = 0;
    for (int route = 0; route < 2; ++route) {
      PeerExecutor& executor = *(*executors)[route];
      TRUESUM_TRY(TimeNextSize(team, executor, zeros.get(), &timings[route], &last, setback));
      if (setback->ok()) continue;
      *why = fmt::format("the route {} failed its trials: {}", Name(executor.plan().route),
                         setback->message);
      executors->erase(executors->begin() + route);
      return {};
    }
    seconds += last;
  }

  const double typical[] = {TypicalMicroseconds(timings[0]), TypicalMicroseconds(timings[1])};
  const int faster = typical[1] < typical[0] ? 1 : 0;
  std::swap((*executors)[0], (*executors)[faster]);
  PeerExecutor& chosen = *(*executors)[0];
  chosen.Adopt(ThresholdsFrom(timings[faster], chosen.plan().thresholds));
  *why = fmt::format(
      "in {:.0f} ms of trials a typical call took {:.1f} us, and {:.1f} us on the route {}",
      1000 * seconds, typical[faster], typical[1 - faster], Name((*executors)[1]->plan().route));
  return {};
}

}  // namespace truesum
