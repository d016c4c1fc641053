#include "plugin/nccl/library/unique_id.h"

#include <algorithm>
#include <cstring>

#include "plugin/base/environment.h"
#include "plugin/base/log.h"

namespace truesum::nccl {
namespace {

constexpr size_t kRootOffset = 8;

struct Mark {
  char name[8] = "truesum";
  StoreHandle store = {};
};
constexpr size_t kMarkOffset = sizeof(ncclUniqueId) - sizeof(Mark);
static_assert(sizeof(Mark) == 48);

}  // namespace

Address RootOf(const ncclUniqueId* id) {
  return Address::From(id == nullptr ? nullptr : id->internal + kRootOffset);
}

StoreHandle StoreOf(const ncclUniqueId* id) {
  if (id == nullptr) return {};
  Mark mark;
  memcpy(&mark, id->internal + kMarkOffset, sizeof mark);
  return memcmp(mark.name, Mark().name, sizeof mark.name) == 0 ? mark.store : StoreHandle{};
}

void AddStore(const Settings& settings, ncclUniqueId* id, int vouched) {
  // Under NCCL_COMM_ID each rank may make its own copy of the id, and all copies must be equal.
  if (settings.nccl.fixed_id) return;
  Mark mark;
  const Status status = Catching([&]() -> Status {
    if (!RootOf(id).valid() || std::any_of(id->internal + kMarkOffset, std::end(id->internal),
                                           [](char byte) { return byte != 0; })) {
      return Unsupported("this NCCL's ids have an unknown layout");
    }
    return OpenStore(RootOf(id), vouched, &mark.store);
  });
  if (status.ok()) {
    memcpy(id->internal + kMarkOffset, &mark, sizeof mark);
  } else {
    LogOnce(LogLevel::kWarn, -1, "ranks on other nodes will not be found: " + status.message);
  }
}

Address BootstrapAddress(const Address& root) {
  const NcclVariables& variables = GlobalSettings().nccl;
  return ChooseInterface(ListInterfaces(), {variables.interfaces, variables.fixed_id}, root);
}

}  // namespace truesum::nccl
