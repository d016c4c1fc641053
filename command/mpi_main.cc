// The benchmark under mpirun.

#include <mpi.h>

#include <climits>
#include <cstring>
#include <stdexcept>

#include "command/benchmark.h"
#include "command/cases/element.h"

// A copy for each vector width, chosen when the program loads.
#ifdef __x86_64__
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORISED
#endif

namespace truesum::bench {
namespace {

// Two elements to a word, so that the vector code needs no shuffles.
VECTORISED void Add(const uint16_t* __restrict terms, uint16_t* __restrict sums, size_t count) {
  for (size_t pair = 0; pair < count / 2; ++pair) {
    uint32_t term;
    uint32_t sum;
    std::memcpy(&term, terms + 2 * pair, sizeof(term));
    std::memcpy(&sum, sums + 2 * pair, sizeof(sum));
    const uint32_t low = RoundHighHalf(AsFloat(term << 16) + AsFloat(sum << 16));
    const uint32_t high = RoundHighHalf(AsFloat(term & 0xFFFF0000) + AsFloat(sum & 0xFFFF0000));
    sum = (low >> 16) | (high & 0xFFFF0000);
    std::memcpy(sums + 2 * pair, &sum, sizeof(sum));
  }
  if (count % 2 != 0) sums[count - 1] = Narrow(Widen(terms[count - 1]) + Widen(sums[count - 1]));
}

VECTORISED void Divide(uint16_t* sums, size_t count, float ranks) {
  for (size_t index = 0; index < count; ++index) sums[index] = Narrow(Widen(sums[index]) / ranks);
}

void AddForMpi(void* terms, void* sums, int* count, MPI_Datatype* /*type*/) {
  Add(static_cast<const uint16_t*>(terms), static_cast<uint16_t*>(sums), *count);
}

// MPI's default handler ends the job on any error.
class MpiWorld : public World {
 public:
  MpiWorld(int rank, int size) : World(rank, size) {
    MPI_Op_create(AddForMpi, /*commute=*/1, &add_);
  }

  void AllGatherBytes(const void* mine, void* all, size_t bytes_per_rank) override {
    const int bytes = static_cast<int>(bytes_per_rank);
    MPI_Allgather(mine, bytes, MPI_BYTE, all, bytes, MPI_BYTE, MPI_COMM_WORLD);
  }

  std::string MpiVersion() const override {
    char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length = 0;
    MPI_Get_library_version(text, &length);
    return {text, std::strcspn(text, ",\n")};
  }

  std::function<void(const Call&)> MpiReduction() override {
    return [this](const Call& call) { Reduce(call); };
  }

 private:
  void Reduce(const Call& call) const {
    if (call.send_count > INT_MAX) throw std::runtime_error("MPI's counts end at 2^31 - 1");
    const bool all_reduce = call.collective == Collective::kAllReduce;
    const auto entry = all_reduce ? MPI_Allreduce : MPI_Reduce_scatter_block;
    const int count = static_cast<int>(call.count);
    const size_t first = all_reduce ? 0 : rank() * call.count;
    auto* recv = static_cast<uint16_t*>(call.recv);
    if (recv == static_cast<const uint16_t*>(call.send) + first) {
      // MPI leaves a slice at the start of the buffer, and NCCL where it was.
      uint16_t* start = recv - first;
      entry(MPI_IN_PLACE, start, count, MPI_UINT16_T, add_, MPI_COMM_WORLD);
      if (first > 0) std::memcpy(call.recv, start, call.count * sizeof(uint16_t));
    } else {
      entry(call.send, call.recv, count, MPI_UINT16_T, add_, MPI_COMM_WORLD);
    }
    if (call.op == Op::kAvg) Divide(recv, call.count, static_cast<float>(size()));
  }

  MPI_Op add_ = MPI_OP_NULL;
};

}  // namespace
}  // namespace truesum::bench

int main(int argc, char** argv) {
  int rank = 0;
  int size = 0;
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  truesum::bench::MpiWorld world(rank, size);
  const int status = truesum::bench::RunBenchmark({argv, argv + argc}, world);
  MPI_Finalize();
  return status;
}
