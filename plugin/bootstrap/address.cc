#include "plugin/bootstrap/address.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <sstream>

namespace truesum {
namespace {

// A list holds prefixes, or whole names after a "=". A "^" before that makes it a list of
// exceptions.
bool IsListed(const std::string& name, const std::string& list) {
  std::istringstream entries(list);
  const auto skip = [&](char mark) { return entries.peek() == mark && entries.get() == mark; };
  const bool except = skip('^');
  const bool whole = skip('=');
  for (std::string entry; std::getline(entries, entry, ',');) {
    entry = entry.substr(0, entry.find(':'));
    if (!entry.empty() && (whole ? name == entry : name.rfind(entry, 0) == 0)) return !except;
  }
  return except;
}

bool InSubnet(const Address& address, const Interface& interface) {
  for (size_t i = 0; i < address.ip.size(); ++i) {
    if (((address.ip[i] ^ interface.address.ip[i]) & interface.netmask.ip[i]) != 0) return false;
  }
  return true;
}

}  // namespace

Address Address::From(const void* sockaddr) {
  Address address = {};
  if (sockaddr != nullptr) memcpy(&address.family, sockaddr, sizeof address.family);
  if (address.family == AF_INET) {
    sockaddr_in from = {};
    memcpy(&from, sockaddr, sizeof from);
    address.port = from.sin_port;
    memcpy(address.ip.data(), &from.sin_addr, sizeof from.sin_addr);
  } else if (address.family == AF_INET6) {
    sockaddr_in6 from = {};
    memcpy(&from, sockaddr, sizeof from);
    address.port = from.sin6_port;
    address.scope = from.sin6_scope_id;
    memcpy(address.ip.data(), &from.sin6_addr, sizeof from.sin6_addr);
  }
  return address.valid() ? address : Address{};
}

sockaddr_storage Address::ToSockaddr() const {
  sockaddr_storage storage = {};
  if (family == AF_INET) {
    sockaddr_in to = {family, port, {}, {}};
    memcpy(&to.sin_addr, ip.data(), sizeof to.sin_addr);
    memcpy(&storage, &to, sizeof to);
  } else {
    sockaddr_in6 to = {family, port, 0, {}, scope};
    memcpy(&to.sin6_addr, ip.data(), sizeof to.sin6_addr);
    memcpy(&storage, &to, sizeof to);
  }
  return storage;
}

std::vector<Interface> ListInterfaces() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> held(first, freeifaddrs);
  std::vector<Interface> interfaces;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    const Address address = Address::From(entry->ifa_addr);
    if (address.valid() && (entry->ifa_flags & IFF_RUNNING) != 0)
      interfaces.push_back({entry->ifa_name, address, Address::From(entry->ifa_netmask)});
  }
  return interfaces;
}

Address ChooseInterface(const std::vector<Interface>& interfaces, const InterfaceRules& rules,
                        const Address& root) {
  const auto first = [&](const auto& suits) {
    const auto found = std::find_if(interfaces.begin(), interfaces.end(), [&](const auto& one) {
      return (!root.valid() || one.address.family == root.family) && suits(one);
    });
    return found == interfaces.end() ? Address{} : found->address;
  };
  // On the root's own host, NCCL has shown its choice.
  Address chosen = first([&](const Interface& one) { return one.address.SameHost(root); });
  if (!chosen.valid() && rules.in_root_subnet && root.valid())
    chosen = first([&](const Interface& one) { return InSubnet(root, one); });
  std::vector<std::string> lists = {"ib", "^docker,lo,virbr", "docker", "lo", "virbr"};
  if (rules.names.size() > 1) lists = {rules.names};
  for (const std::string& list : lists) {
    if (!chosen.valid()) chosen = first([&](const auto& one) { return IsListed(one.name, list); });
  }
  return chosen;
}

}  // namespace truesum
