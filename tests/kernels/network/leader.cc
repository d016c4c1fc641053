#include "tests/kernels/network/leader.h"

#include <algorithm>
#include <cstring>

#include "kernels/launch/run_cuda.h"
#include "kernels/launch/run_host.h"
#include "kernels/network/decoder.h"
#include "tests/support/buffer.h"

namespace truesum::test {

Leader::Leader(const Spec& spec, const Addends& addends) : spec_(spec) {
  const int bytes = InfoOf(spec.type).element_bytes;
  const auto bits = static_cast<int>(DivideUp(LongestRunBytes(bytes, spec.members) + 8, 32));
  job_.row = {RowKind::kCoded, bytes, bits, spec.runs * RunVectors(bytes)};
  job_.room_words = job_.row.room_words();
  const size_t elements = job_.row.elements();

  // The leader is the first member, so its part of the staging memory can serve as its input.
  std::vector<char> staged(spec.members * spec.nodes * elements * bytes);
  for (size_t i = 0; i < staged.size() / bytes; ++i) {
    const auto slice = static_cast<int>(i / elements);
    const uint32_t addend = addends(slice % spec.nodes, slice / spec.nodes, i % elements);
    memcpy(&staged[i * bytes], &addend, bytes);
  }
  char* staging = Reserve(staged.size());
  Copy(staging, staged.data(), staged.size());
  job_.node.SetSum({spec.type, spec.nodes * spec.members, spec.divisor, staging,
                    Reserve(elements * bytes), static_cast<int64_t>(spec.nodes * elements)});
  job_.node.operation.scaled = !spec.scalars.empty();
  job_.node.ranks = spec.members;
  job_.node.blocks = spec.blocks;
  job_.node.staging[0] = reinterpret_cast<Vector*>(staging);
  job_.turn_step = static_cast<int64_t>(elements * bytes);
  job_.first_turns[1] = job_.incoming_rows = spec.nodes;
  job_.stride = job_.row.bytes();
  job_.outgoing = job_.incoming = job_.overflow =
      Reserve(spec.nodes * job_.stride + kOverreadBytes);
  job_.progress = reinterpret_cast<Progress*>(Reserve(sizeof(Progress)));
  job_.state = reinterpret_cast<NetworkState*>(Reserve(sizeof(NetworkState)));
  job_.node.inbox = job_.node.slices[0].scratch = reinterpret_cast<char*>(&job_.state->control);

  std::vector<uint64_t> scalars(spec.scalars.size());
  std::transform(spec.scalars.begin(), spec.scalars.end(), scalars.begin(), BitsOfFloat);
  for (int block = 0; block < spec.blocks && !scalars.empty(); ++block)
    Copy(job_.state->control.counters.scalars[block], scalars.data(), 8 * scalars.size());
}

char* Leader::Reserve(size_t bytes) {
  void* memory = memory_.emplace_back(Allocate(spec_.device, bytes)).get();
  Copy(memory, std::vector<char>(bytes).data(), bytes);
  return static_cast<char*>(memory);
}

void Leader::Copy(void* to, const void* from, size_t bytes) const {
  if (spec_.device == kHost) return static_cast<void>(memcpy(to, from, bytes));
  CHECK_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread));
  CHECK_CUDA(cudaStreamSynchronize(cudaStreamPerThread));
}

void Leader::Encode() {
  if (spec_.device == kHost) {
    const auto* entry = MakeRowsEntry<Backend::kHost>();
    return reinterpret_cast<void (*)(const void*)>(const_cast<void*>(entry))(&job_);
  }
  CHECK_CUDA(LaunchKernel(MakeRowsEntry<Backend::kCuda>(), &job_, spec_.blocks, kBlockThreads, {},
                          cudaStreamPerThread));
}

void Leader::Decode() {
  job_.stage = NetworkJob::Stage::kSum;
  if (spec_.device == kHost) return RunOnHost(job_);
  CHECK_CUDA(Launch(job_, {}, cudaStreamPerThread));
}

std::vector<uint32_t> Leader::Sums() const {
  std::vector<char> bytes(job_.turn_step);
  Copy(bytes.data(), job_.node.operands.output, bytes.size());
  std::vector<uint32_t> sums(job_.row.elements());
  for (size_t i = 0; i < sums.size(); ++i)
    memcpy(&sums[i], &bytes[i * job_.row.element_bytes], job_.row.element_bytes);
  return sums;
}

// The run that lies last shows where a row ends.
std::vector<double> Leader::Bits() const {
  std::vector<double> bits;
  std::vector<RunEntry> row(job_.row.data_bytes() / sizeof(RunEntry) + 1);
  for (int node = 0; node < spec_.nodes; ++node) {
    Copy(row.data(), job_.incoming + node * job_.stride + sizeof(RowHeader), job_.row.data_bytes());
    const RunEntry last = *std::max_element(&row[0], &row[spec_.runs],
                                            [](auto& a, auto& b) { return a.place < b.place; });
    const auto* words = reinterpret_cast<const uint32_t*>(&row[spec_.runs]) + last.place;
    PerLane<GroupDecoder> groups;
    const uint32_t sizes =
        GroupDecoder::Open(last, words, spec_.type, job_.row.element_bytes, 1, groups);
    const uint32_t end = last.place + RunWords(last, job_.row.element_bytes, sizes);
    bits.push_back(32.0 * (job_.row.index_words() + end) /
                   static_cast<double>(job_.row.elements()));
  }
  return bits;
}

void Leader::Damage(const std::function<uint32_t()>& word) const {
  std::vector<uint32_t> words(job_.row.data_bytes() / 4);
  for (int node = 0; node < spec_.nodes; ++node) {
    std::generate(words.begin(), words.end(), word);
    Copy(job_.incoming + node * job_.stride + sizeof(RowHeader), words.data(), 4 * words.size());
  }
}

}  // namespace truesum::test
