// TCP addresses, and the choice of the network interface to listen on.

#ifndef TRUESUM_PLUGIN_BOOTSTRAP_ADDRESS_H_
#define TRUESUM_PLUGIN_BOOTSTRAP_ADDRESS_H_

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace truesum {

// This is plain data, since it travels between ranks. All zeros stand for no address.
struct Address {
  uint16_t family;
  uint16_t port;  // In network order, as is `ip`.
  uint32_t scope;
  std::array<uint8_t, 16> ip;

  // `sockaddr` need not be aligned. A family other than IPv4 and IPv6 gives no address.
  static Address From(const void* sockaddr);
  sockaddr_storage ToSockaddr() const;

  bool valid() const { return family == AF_INET || family == AF_INET6; }
  bool SameHost(const Address& other) const { return family == other.family && ip == other.ip; }
};

inline constexpr Address kLoopback = {AF_INET, 0, 0, {127, 0, 0, 1}};

struct Interface {
  std::string name;
  Address address;
  Address netmask;
};

// Gives an entry for each address of each interface that is running.
std::vector<Interface> ListInterfaces();

// What decides on the interface of NCCL's own bootstrap.
struct InterfaceRules {
  std::string names;            // As in NCCL_SOCKET_IFNAME.
  bool in_root_subnet = false;  // As under NCCL_COMM_ID.
};

// Gives the address that NCCL's bootstrap has on this host, or none. `root` is the one that it has
// on the host that made the unique id, if that is known.
Address ChooseInterface(const std::vector<Interface>& interfaces, const InterfaceRules& rules,
                        const Address& root);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_BOOTSTRAP_ADDRESS_H_
