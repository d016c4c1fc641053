#include "command/ranks/team.h"

#include <exception>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace truesum::bench {
namespace {

// Whether each algorithm is exact.
const std::map<std::string, bool> kAlgorithms = {
    {"one_shot", true},   {"fused_norm", true}, {"two_shot", true},    {"pipeline", true},
    {"direct", true},     {"exchange", true},   {"chunked", true},     {"copy", true},
    {"node_sums", false}, {"compact", false},   {"atomic_cas", false}, {"atomic_native", false},
    {"forwarded", false}};

void Check(truesum_status status) {
  if (status != TRUESUM_SUCCESS) throw std::runtime_error(truesum_last_error());
}

int AllGather(void* world, const void* mine, void* all, size_t bytes_per_rank) {
  try {
    static_cast<World*>(world)->AllGatherBytes(mine, all, bytes_per_rank);
    return 0;
  } catch (const std::exception&) {
    return 1;
  }
}

uint64_t Calls(const std::string& algorithm) {
  uint64_t calls = 0;
  Check(truesum_counter(("calls." + algorithm).c_str(), &calls));
  return calls;
}

// A list with commas, in the form that the C API takes.
class SettingList {
 public:
  explicit SettingList(const std::string& settings) {
    std::istringstream list(settings);
    for (std::string entry; std::getline(list, entry, ',');) entries_.push_back(entry);
    for (const std::string& entry : entries_) pointers_.push_back(entry.c_str());
    pointers_.push_back(nullptr);
  }
  SettingList(const SettingList&) = delete;
  SettingList& operator=(const SettingList&) = delete;

  const char* const* get() const { return pointers_.data(); }

 private:
  std::vector<std::string> entries_;
  std::vector<const char*> pointers_;
};

}  // namespace

std::string FaultInSettings(const std::string& settings) {
  const truesum_status status = truesum_check_settings(SettingList(settings).get(), nullptr);
  return status == TRUESUM_SUCCESS ? "" : truesum_last_error();
}

Team::Team(const std::string& settings, World& world, const Device& device)
    : team_(nullptr, truesum_team_destroy), stream_(device.stream()) {
  const SettingList list(settings);
  const truesum_options options = {sizeof(truesum_options), list.get()};
  truesum_team* team = nullptr;
  Check(truesum_team_create(world.rank(), world.size(), device.ordinal(), AllGather, &world,
                            &options, &team));
  team_.reset(team);
}

void Team::Reduce(const Call& call) const {
  const truesum_norm norm = {sizeof norm,   static_cast<size_t>(call.norm_columns),
                             call.weight,   call.residual,
                             call.residual, kNormEpsilon};
  const truesum_call described = {sizeof described,
                                  static_cast<truesum_collective>(call.collective),
                                  static_cast<truesum_type>(call.type),
                                  static_cast<truesum_op>(call.op),
                                  /*root=*/0,
                                  call.send,
                                  call.recv,
                                  call.count,
                                  &call.scalar,
                                  static_cast<size_t>(call.addends),
                                  call.norm_columns > 0 ? &norm : nullptr,
                                  /*late_next_kernel=*/0};
  Check(truesum_run(team_.get(), &described, stream_));
}

Buffer Team::Allocate(size_t bytes) const {
  void* address = nullptr;
  Check(truesum_buffer_alloc(team_.get(), bytes, &address));
  return {address, [team = team_.get()](void* buffer) { truesum_buffer_free(team, buffer); }};
}

void Team::CheckHealth() const { Check(truesum_team_status(team_.get())); }

void Team::Abort() const { truesum_team_abort(team_.get()); }

Witness::Witness() : specialised_before_(Calls("specialised")) {
  for (const auto& [name, exact] : kAlgorithms) calls_before_[name] = Calls(name);
}

std::string Witness::Algorithm() const {
  for (const auto& [name, calls] : calls_before_) {
    if (Calls(name) > calls) return name;
  }
  return {};
}

bool Witness::SawSpecialisedKernel() const { return Calls("specialised") > specialised_before_; }

bool IsExact(const std::string& algorithm) {
  return kAlgorithms.count(algorithm) != 0 && kAlgorithms.at(algorithm);
}

}  // namespace truesum::bench
