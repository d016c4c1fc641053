#include "tests/api/member.h"

#include <algorithm>
#include <cstring>
#include <stdexcept>
#include <utility>

namespace truesum::test {
namespace {

constexpr char kHostRoute[] = "TRUESUM_ROUTE=host";
constexpr size_t kArenaBytes = 8 << 20;

void Require(truesum_status status) {
  const testing::AssertionResult result = Succeeded(status);
  if (!result) throw std::runtime_error(result.message());
}

}  // namespace

std::vector<Route> AllRoutes() {
  const Settings no_shots = {"TRUESUM_ONE_SHOT_BYTES=0", "TRUESUM_TWO_SHOT_BYTES=0"};
  return {{},
          {"one_shot", {"TRUESUM_ONE_SHOT_BYTES=1G"}},
          {"two_shot", {"TRUESUM_ONE_SHOT_BYTES=0", "TRUESUM_TWO_SHOT_BYTES=1G"}},
          {"pipeline", no_shots},
          {"direct", no_shots, true},
          {"atomic_native", {"TRUESUM_MODE=atomic"}},
          {"atomic_cas", {"TRUESUM_MODE=atomic", "TRUESUM_ATOMICS=cas"}},
          {"atomic_direct", {"TRUESUM_MODE=atomic"}, true},
          {"host_one_shot", {kHostRoute, "TRUESUM_ONE_SHOT_BYTES=1G"}},
          {"host_two_shot", {kHostRoute, "TRUESUM_ONE_SHOT_BYTES=0", "TRUESUM_TWO_SHOT_BYTES=1G"}},
          {"host_pipeline", {kHostRoute, no_shots[0], no_shots[1]}}};
}

Route RouteNamed(const std::string& name) {
  for (const Route& route : AllRoutes()) {
    if (route.name == name) return route;
  }
  throw std::invalid_argument("no route is named " + name);
}

truesum_status CreateTeam(const Rank& rank, const Settings& settings, Team& team) {
  std::vector<const char*> list;
  for (const std::string& setting : settings) list.push_back(setting.c_str());
  list.push_back(nullptr);
  const truesum_options options = {sizeof(options), list.data()};
  truesum_team* created = nullptr;
  rank.Barrier();
  const truesum_status status =
      truesum_team_create(rank.index, rank.size, rank.device, rank.allgather, rank.context,
                          settings.empty() ? nullptr : &options, &created);
  team.reset(created);
  return status;
}

Stream NewStream(int device) {
  cudaStream_t stream = nullptr;
  if (device != kHost) CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

uint64_t Counter(const std::string& name) {
  uint64_t value = 0;
  Require(truesum_counter(name.c_str(), &value));
  return value;
}

testing::AssertionResult Succeeded(truesum_status status) {
  if (status == TRUESUM_SUCCESS) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "status " << status << ": " << truesum_last_error();
}

testing::AssertionResult FailedWith(truesum_status status, truesum_status expected,
                                    std::initializer_list<std::string> words) {
  if (status != expected) {
    return testing::AssertionFailure()
           << "status " << status << ", not " << expected << ". " << Succeeded(status).message();
  }
  for (const std::string& word : words) {
    if (strcasestr(truesum_last_error(), word.c_str()) == nullptr) {
      return testing::AssertionFailure() << "no \"" << word << "\" in: " << truesum_last_error();
    }
  }
  return testing::AssertionSuccess();
}

Member::Member(const Rank& rank, Route route, const Settings& more)
    : rank_(rank), route_(std::move(route)), stream_(NewStream(rank.device)) {
  route_.settings.insert(route_.settings.end(), more.begin(), more.end());
  Require(CreateTeam(rank, route_.settings, team_));
}

std::string Member::Algorithm(truesum_collective collective, size_t count) const {
  const char* name = nullptr;
  Require(truesum_team_algorithm(team(), collective, count, &name));
  return name;
}

std::vector<size_t> Member::Thresholds(truesum_collective collective, size_t limit) const {
  std::vector<size_t> thresholds;
  for (size_t low = 1; Algorithm(collective, low) != Algorithm(collective, limit); ++low) {
    for (size_t high = limit; high - low > 1;) {
      const size_t middle = low + (high - low) / 2;
      (Algorithm(collective, middle) == Algorithm(collective, low) ? low : high) = middle;
    }
    thresholds.push_back(low);
  }
  return thresholds;
}

Values Member::ValuesFor(const Call& call, uint64_t seed) const {
  const Pattern exact = seed % 4 == 3 ? Pattern::kCancellation : Pattern::kNormal;
  return Generate(rank_, call, route_.IsAtomic() ? Pattern::kSmallIntegers : exact, seed);
}

std::shared_ptr<void> Member::Allocate(size_t bytes, bool team_buffer) {
  // Among threads, allocating on a GPU can wait for a peer's kernel, so none may be running.
  rank_.Barrier();
  std::shared_ptr<void> memory;
  if (team_buffer) {
    void* buffer = nullptr;
    Require(truesum_buffer_alloc(team(), bytes, &buffer));
    memory.reset(buffer, [team = team()](void* mine) { truesum_buffer_free(team, mine); });
  } else {
    memory = test::Allocate(rank_.device, bytes);
  }
  rank_.Barrier();
  return memory;
}

GuardedBuffer Member::NewBuffer(size_t count, size_t offset, bool team_buffer) {
  // The same on every rank, whatever its offset.
  const size_t bytes = (GuardedBuffer::BytesFor(count, 8) + 255) / 256 * 256;
  Arena& arena = team_buffer ? team_arena_ : own_arena_;
  if (arena.memory == nullptr) arena.memory = Allocate(kArenaBytes, team_buffer);
  if (arena.memory.use_count() == 1) arena.used_bytes = 0;
  if (arena.used_bytes + bytes > kArenaBytes) {
    rank_.Barrier();
    large_buffers_.erase(std::remove_if(large_buffers_.begin(), large_buffers_.end(),
                                        [](const auto& memory) { return memory.use_count() == 1; }),
                         large_buffers_.end());
    return {large_buffers_.emplace_back(Allocate(bytes, team_buffer)), rank_.device, count, offset};
  }
  char* start = static_cast<char*>(arena.memory.get()) + arena.used_bytes;
  arena.used_bytes += bytes;
  return {std::shared_ptr<void>(arena.memory, start), rank_.device, count, offset};
}

Job Member::Prepare(Call call, Values values) {
  call.team_buffers |= route_.team_buffers;
  if (!call.team_buffers && call.send_offset + call.recv_offset != 0) {
    // Only team buffers must be placed alike on all ranks.
    call.send_offset = call.send_offset * (rank_.index + 1) % 8;
    call.recv_offset = (call.recv_offset + 3 * rank_.index) % 8;
  }
  GuardedBuffer send = NewBuffer(call.InputCount(rank_.size), call.send_offset, call.team_buffers);
  std::optional<GuardedBuffer> recv;
  if (!call.in_place) recv = NewBuffer(call.count, call.recv_offset, call.team_buffers);
  Job job(rank_, call, std::move(send), std::move(recv));
  job.Load(std::move(values));
  return job;
}

truesum_status Member::Finish() const {
  if (rank_.device != kHost) CHECK_CUDA(cudaStreamSynchronize(stream()));
  return truesum_team_status(team());
}

truesum_status Member::Run(const Job& job) const {
  const truesum_status status = job.Issue(team(), stream());
  return status == TRUESUM_SUCCESS ? Finish() : status;
}

testing::AssertionResult Member::Check(const Job& job) const {
  testing::AssertionResult result = Succeeded(Run(job));
  return result ? job.Verify() : result << ", from " << job.call();
}

Call MixedCall(const Rank& rank, uint64_t step) {
  const uint64_t random = Hash(7, 0, step);
  Call call;
  call.collective = kCollectives[random & 1];
  call.op = kOps[random >> 1 & 1];
  call.in_place = (random >> 2 & 1) != 0;
  call.team_buffers = (random >> 3 & 3) == 0;
  if ((random >> 5 & 1) != 0) {
    call.send_offset = random >> 8 & 7;
    call.recv_offset = random >> 12 & 7;
  }
  const size_t limit = size_t{2048} << (random >> 16 & 3) * 2 >> (random >> 18 & 1) * 2;
  call.count = 1 + (random >> 32) % limit / call.Slices(rank.size);
  return call;
}

}  // namespace truesum::test
