#include "tests/nccl/counters.h"

#include <dlfcn.h>

#include <stdexcept>

namespace truesum::test {

uint64_t Counter(const std::string& name) {
  static const auto kRead =
      reinterpret_cast<int (*)(const char*, uint64_t*)>(dlsym(RTLD_DEFAULT, "truesum_counter"));
  if (kRead == nullptr) throw std::runtime_error("run this with LD_PRELOAD=libtruesum.so");
  uint64_t value = 0;
  if (kRead(name.c_str(), &value) != 0) throw std::runtime_error("no counter named " + name);
  return value;
}

Tally::Tally() {
  for (const std::string kind :
       {"taken", "all_reduce", "reduce_scatter", "one_shot", "two_shot", "pipeline", "direct",
        "atomic_native", "atomic_cas", "exchange", "chunked", "node_sums", "compact", "overflow",
        "copy", "forwarded", "audited", "reduce", "fp8_e4m3"}) {
    start_["calls." + kind] = start_["bytes." + kind] = 0;
  }
  for (const std::string kind : {"sent", "sent_between_nodes", "scratch"}) {
    start_["bytes." + kind] = 0;
  }
  for (auto& [name, value] : start_) value = Counter(name);
}

int64_t Tally::operator[](const std::string& name) const {
  return static_cast<int64_t>(Counter(name) - start_.at(name));
}

int64_t Tally::OnPeerRoute() const {
  const Tally& moved = *this;
  return moved["calls.one_shot"] + moved["calls.two_shot"] + moved["calls.pipeline"] +
         moved["calls.direct"] + moved["calls.atomic_native"] + moved["calls.atomic_cas"];
}

int64_t Tally::OnNetworkRoute() const {
  const Tally& moved = *this;
  return moved["calls.exchange"] + moved["calls.chunked"] + moved["calls.node_sums"] +
         moved["calls.compact"];
}

std::string LibraryOf(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

}  // namespace truesum::test
