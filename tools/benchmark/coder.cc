// Measures the code for node sums without a network; docs/network.md has the results.
//
//   coder                 times the two kernels on a GPU, with normal values.
//   coder FILE MEMBERS    gives the bits that real addends take. The file holds each rank's fp32
//                         values in turn, and MEMBERS is the number of ranks.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>

#include "kernels/arithmetic/formats.h"
#include "tests/kernels/network/leader.h"
#include "tests/support/gpu.h"

namespace truesum::test {
namespace {

uint32_t Rounded(Type type, float value) {
  return WithFormat(type,
                    [&](auto format) -> uint32_t { return FromFloat<decltype(format)>(value); });
}

// Returns the median of several rounds.
float Microseconds(const std::function<void()>& launch) {
  constexpr int kLaunches = 20;
  cudaEvent_t events[2];
  for (cudaEvent_t& event : events) CHECK_CUDA(cudaEventCreate(&event));
  std::vector<float> times(9);
  for (float& time : times) {
    launch();
    CHECK_CUDA(cudaEventRecord(events[0], cudaStreamPerThread));
    for (int i = 0; i < kLaunches; ++i) launch();
    CHECK_CUDA(cudaEventRecord(events[1], cudaStreamPerThread));
    CHECK_CUDA(cudaEventSynchronize(events[1]));
    CHECK_CUDA(cudaEventElapsedTime(&time, events[0], events[1]));
  }
  for (cudaEvent_t event : events) CHECK_CUDA(cudaEventDestroy(event));
  std::sort(times.begin(), times.end());
  return times[times.size() / 2] * 1000 / kLaunches;
}

void Time(Type type, int nodes, const std::vector<float>& scalars) {
  constexpr int kMembers = 8;
  constexpr int kStepBytes = 18 << 20;
  std::mt19937 random(nodes);
  std::normal_distribution<float> normal;
  std::vector<uint32_t> values(1000003);
  for (uint32_t& value : values) value = Rounded(type, normal(random));
  const uint32_t runs = kStepBytes / InfoOf(type).element_bytes / kMembers / nodes / kRunElements;
  size_t next = 0;
  Leader leader({0, type, nodes, kMembers, runs, scalars},
                [&](int, int, size_t) { return values[next++ % values.size()]; });
  const float encoding = Microseconds([&] { leader.Encode(); });
  const float decoding = Microseconds([&] { leader.Decode(); });
  const double bits = 1.0 * nodes * runs * kRunElements * CodedBits(type, kMembers);
  fmt::print("| {}{} | {} | {:.1f} | {:.1f} | {:.0f} |\n", Name(type),
             scalars.empty() ? "" : ", scaled", nodes, encoding, decoding,
             bits / (encoding + decoding) / 1000);
}

// The narrow types get the values as a job would scale them, so that the largest just fits.
void Measure(const char* path, int all_members) {
  constexpr size_t kWindow = 1 << 16;
  constexpr size_t kWindows = 512;
  const size_t count = std::filesystem::file_size(path) / sizeof(float) / all_members;
  std::ifstream file(path, std::ios::binary);
  file.exceptions(std::ios::failbit);
  std::vector<float> values(all_members * kWindows * kWindow);
  for (size_t i = 0; i < all_members * kWindows; ++i) {
    file.seekg(
        static_cast<int64_t>(4 * (i / kWindows * count + i % kWindows * (count / kWindows))));
    file.read(reinterpret_cast<char*>(&values[i * kWindow]), 4 * kWindow);
  }
  const auto by_size = [](float a, float b) { return fabsf(a) < fabsf(b); };
  const float most = fabsf(*std::max_element(values.begin(), values.end(), by_size));
  fmt::print("| type | ranks | row | mean | worst | room |\n");
  for (int t = 0; t < kTypeCount; ++t) {
    const auto type = static_cast<Type>(t);
    const int exponent_bits = InfoOf(type).exponent_bits;
    const float scale =
        exponent_bits == 8 ? 1 : std::ldexp(1.0F, (1 << (exponent_bits - 1)) - 1) / most;
    for (int members = 2; members <= all_members; members *= 2) {
      for (const size_t row : {kWindow, kWindow / 4, kWindow / 32}) {
        const auto rows = static_cast<int>(kWindow / row);
        std::vector<double> bits;
        for (size_t window = 0; window < kWindows; ++window) {
          Leader leader({kHost, type, rows, members, static_cast<uint32_t>(row / kRunElements)},
                        [&](int node, int member, size_t i) {
                          const size_t first = (member * kWindows + window) * kWindow;
                          return Rounded(type, scale * values[first + node * row + i]);
                        });
          leader.Encode();
          for (const double one : leader.Bits()) bits.push_back(one);
        }
        fmt::print(
            "| {} | {} | {} | {:.1f} | {:.1f} | {} |\n", Name(type), members, row,
            std::accumulate(bits.begin(), bits.end(), 0.0) / static_cast<double>(bits.size()),
            *std::max_element(bits.begin(), bits.end()), CodedBits(type, members));
      }
    }
  }
}

}  // namespace
}  // namespace truesum::test

int main(int count, char** arguments) try {
  using truesum::Type;
  if (count == 3) {
    truesum::test::Measure(arguments[1], std::stoi(arguments[2]));
    return 0;
  }
  fmt::print("| type | nodes | coding, us | decoding, us | Gb/s |\n");
  for (const int nodes : {2, 8, 64, 512}) {
    for (const Type type : {Type::kBf16, Type::kFp16, Type::kFp32, Type::kFp8E4m3})
      truesum::test::Time(type, nodes, {});
    for (const Type type : {Type::kBf16, Type::kFp32})
      truesum::test::Time(type, nodes, std::vector(8, 0.3F));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "coder: %s\n", error.what());
  return 1;
}
