#include "command/measure/sides.h"

#include <algorithm>
#include <map>

#include "command/measure/sglang.h"
#include "command/measure/thresholds.h"

namespace truesum::bench {
namespace {

using Kind = Side::Kind;

struct TeamRecipe {
  const char* settings;
  bool on_team_buffers;
};

const std::map<std::string, TeamRecipe> kTeamSides = {
    {"api", {"", false}},
    {"api_buffers", {"", true}},
    {"atomic", {"TRUESUM_MODE=atomic", false}},
    {"atomic_cas", {"TRUESUM_MODE=atomic,TRUESUM_ATOMICS=cas", false}},
    {"atomic_buffers", {"TRUESUM_MODE=atomic", true}}};

[[noreturn]] void RefuseSide(const std::string& name, const std::string& where,
                             std::string choices) {
  for (const auto& [team_side, recipe] : kTeamSides) choices += ", " + team_side;
  throw UsageError("there is no side '" + name + "' " + where + "; --sides takes truesum, " +
                   choices);
}

size_t BufferBytes(const Options& options, int ranks) {
  return std::max(options.largest_size(), ranks * sizeof(float)) * options.addends +
         kSlackElements * sizeof(float);
}

}  // namespace

Sides::Sides(const Options& options, World& world, Machine& machine, Device& device)
    : options_(options),
      world_(world),
      machine_(machine),
      device_(device),
      buffer_bytes_(BufferBytes(options, world.size())) {
  // The library reads the environment once, so the nodes get their names before any team is made.
  if (!options.node_of_rank.empty()) communicator();
  if (options.thresholds) {
    for (const ForcedAlgorithm& forced : kForcedAlgorithms) {
      sides_.push_back(MakeTeamSide(forced.name, forced.settings, false));
    }
    return;
  }
  for (const std::string& name : options.sides.empty() ? DefaultNames() : options.sides) {
    sides_.push_back(MakeSide(name));
  }
  int number = 0;
  for (const bool on_team_buffers : {false, true}) {
    for (const std::string& settings : on_team_buffers ? options.buffer_tunings : options.tunings) {
      sides_.push_back(MakeTeamSide("t" + std::to_string(++number), settings, on_team_buffers));
    }
  }
}

void Sides::CheckHealth() const {
  if (communicator_) communicator_->CheckHealth();
  for (const Team& team : teams_) team.CheckHealth();
}

void Sides::Abort() {
  for (const Team& team : teams_) team.Abort();
  if (communicator_) communicator_->Abort();
}

std::vector<std::string> Sides::DefaultNames() const {
  if (options_.layer()) return {"api"};
  if (device_.is_gpu()) return {"truesum", "nccl"};
  if (!options_.all_plain()) return {"truesum", "copy"};
  return {"truesum", machine_.mpi_version.empty() ? "atomic" : "mpi"};
}

Side Sides::MakeSide(const std::string& name) {
  if (options_.group > 1 && (!device_.is_gpu() || (name != "truesum" && name != "nccl")))
    throw UsageError("--group needs a GPU, and the sides truesum and nccl");
  if (const auto found = kTeamSides.find(name); found != kTeamSides.end()) {
    return MakeTeamSide(name, found->second.settings, found->second.on_team_buffers);
  }
  if (options_.layer() && !IsSglangSide(name))
    throw UsageError("the side " + name + " has neither --addends nor --norm; api has both");
  if ((name == "mpi" || name == "nccl_fp32") && !options_.all_plain()) {
    throw UsageError("the side " + name +
                     " has only bfloat16 sums and means, in all_reduce and reduce_scatter");
  }
  if (name == "copy") {
    return {name, "floor: every rank copies as much as it outputs", Kind::kFloor, ordinary(),
            [this](const Call& call) {
              if (call.recv != call.send)
                device_.Copy(call.recv, call.send, call.count * Encoding::Of(call.type).bytes);
            }};
  }
  if (auto* gpu = dynamic_cast<Gpu*>(&device_)) return MakeGpuSide(name, *gpu);
  if (name == "truesum") return MakeTeamSide(name, "", false);
  if (machine_.mpi_version.empty()) RefuseSide(name, "on the host without MPI", "copy");
  if (name != "mpi") RefuseSide(name, "on the host", "mpi, copy");
  return {name, "MPI with a bf16 operation, which rounds at every hop", Kind::kPeer, ordinary(),
          world_.MpiReduction()};
}

Side Sides::MakeGpuSide(const std::string& name, Gpu& gpu) {
  if (name == "empty") {
    return {name, "floor: an empty kernel", Kind::kFloor, ordinary(),
            [&gpu](const Call&) { gpu.LaunchEmptyKernel(); }};
  }
  if (name == "nccl_fp32") return MakeFp32Side(name, gpu);
  if (IsSglangSide(name))
    return MakeSglangSide(name, options_, world_, machine_, gpu.stream(), ordinary(),
                          buffer_bytes_);

  const bool on_windows = name == "truesum_window" || name == "nccl_window";
  if (!on_windows && name != "truesum" && name != "nccl") {
    RefuseSide(name, "on a GPU",
               "truesum_window, nccl, nccl_window, nccl_fp32, sglang_push, sglang_push2, "
               "sglang_pull, sglang_pull2, sglang_fused, sglang_norm, empty, copy");
  }
  const Communicator& comm = communicator();
  const Buffers& buffers = on_windows ? windows() : ordinary();
  const std::string where = on_windows ? ", on registered symmetric windows" : "";
  if (name == "nccl" || name == "nccl_window") {
    return {name, "NCCL alone" + where, Kind::kPeer, buffers,
            [&comm](const Call& call) { comm.ReduceWithNccl(call); }};
  }
  return {name, "NCCL's API with truesum in front" + where, Kind::kTruesum, buffers,
          [&comm](const Call& call) { comm.ReduceWithTruesum(call); }};
}

Side Sides::MakeTeamSide(const std::string& name, const std::string& settings,
                         bool on_team_buffers) {
  const Team& team = teams_.emplace_back(settings, world_, device_);
  std::string description = "truesum's C API";
  if (on_team_buffers) description += ", on team buffers";
  if (!settings.empty()) description += ", with " + settings;
  const Buffers buffers =
      on_team_buffers ? Buffers{team.Allocate(buffer_bytes_), team.Allocate(buffer_bytes_), true}
                      : ordinary();
  return {name, description, Kind::kTruesum, buffers,
          [&team](const Call& call) { team.Reduce(call); }};
}

Side Sides::MakeFp32Side(const std::string& name, Gpu& gpu) {
  const Communicator& comm = communicator();
  const Buffer wide = gpu.Allocate(2 * buffer_bytes_);
  const auto run = [&comm, &gpu, wide, rank = world_.rank()](const Call& call) {
    auto* send = static_cast<float*>(wide.get());
    float* recv = call.collective == Collective::kAllReduce ? send : send + rank * call.count;
    gpu.Convert(send, static_cast<const uint16_t*>(call.send), call.send_count);
    comm.ReduceWithNccl(call, send, recv);
    gpu.Convert(static_cast<uint16_t*>(call.recv), recv, call.count);
  };
  return {name, "conversion to fp32, NCCL, and conversion back", Kind::kPeer, ordinary(), run};
}

Communicator& Sides::communicator() {
  if (!communicator_) {
    LoadNccl(options_, world_.rank(), machine_);
    communicator_.emplace(*machine_.nccl, world_, device_.stream());
  }
  return *communicator_;
}

const Buffers& Sides::ordinary() {
  if (!ordinary_.send) {
    ordinary_ = {device_.Allocate(buffer_bytes_), device_.Allocate(buffer_bytes_), false};
  }
  return ordinary_;
}

const Buffers& Sides::windows() {
  if (!windows_.send) {
    Communicator& comm = communicator();
    windows_ = {comm.AllocateWindow(buffer_bytes_), comm.AllocateWindow(buffer_bytes_), true};
  }
  return windows_;
}

}  // namespace truesum::bench
