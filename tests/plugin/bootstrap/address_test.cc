// The choice of interface follows NCCL's own, in its misc/socket.cc and bootstrap.cc.

#include "plugin/bootstrap/address.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace truesum {
namespace {

Address At(const std::string& text) {
  Address address = {};
  address.family = text.find(':') == std::string::npos ? AF_INET : AF_INET6;
  EXPECT_EQ(inet_pton(address.family, text.c_str(), address.ip.data()), 1);
  return address;
}

// These addresses are reserved for documentation, and nothing is sent to them.
std::vector<Interface> Host(const std::vector<std::string>& names) {
  const std::vector<Interface> all = {{"lo", At("127.0.0.1"), At("255.0.0.0")},
                                      {"docker0", At("192.0.2.129"), At("255.255.255.128")},
                                      {"eth0", At("192.0.2.1"), At("255.255.255.128")},
                                      {"eth0", At("2001:db8::1"), At("ffff:ffff::")},
                                      {"eth01", At("198.51.100.1"), At("255.255.255.0")},
                                      {"ib0", At("203.0.113.1"), At("255.255.255.0")}};
  std::vector<Interface> chosen;
  for (const Interface& one : all) {
    if (std::count(names.begin(), names.end(), one.name) > 0) chosen.push_back(one);
  }
  return chosen;
}

TEST(Interfaces, AreChosenAsByNccl) {
  const std::vector<std::string> all = {"lo", "docker0", "eth0", "eth01", "ib0"};
  const struct {
    std::vector<std::string> host;
    InterfaceRules rules;
    const char* root;
    const char* expected;
  } cases[] = {{all, {}, "192.0.2.9", "203.0.113.1"},
               {{"lo", "docker0", "eth0"}, {}, "192.0.2.9", "192.0.2.1"},
               {{"lo", "docker0"}, {}, "192.0.2.9", "192.0.2.129"},
               {all, {"eth"}, "192.0.2.9", "192.0.2.1"},
               {all, {"=eth01"}, "192.0.2.9", "198.51.100.1"},
               {all, {"ib,eth01:7"}, "192.0.2.9", "198.51.100.1"},
               {all, {"^lo,docker,eth"}, "192.0.2.9", "203.0.113.1"},
               {all, {"^=lo,docker0,eth0"}, "192.0.2.9", "198.51.100.1"},
               {all, {}, "2001:db8::9", "2001:db8::1"},
               {all, {"", true}, "198.51.100.9", "198.51.100.1"},
               {all, {}, "127.0.0.1", "127.0.0.1"}};
  for (const auto& [host, rules, root, expected] : cases)
    EXPECT_TRUE(ChooseInterface(Host(host), rules, At(root)).SameHost(At(expected))) << expected;
  EXPECT_FALSE(ChooseInterface(Host(all), {"=eth"}, At("192.0.2.9")).valid());
}

TEST(Addresses, SurviveTheWayThroughASockaddr) {
  for (Address address : {At("192.0.2.1"), At("2001:db8::1")}) {
    address.port = 4321;
    const sockaddr_storage storage = address.ToSockaddr();
    EXPECT_TRUE(Address::From(&storage).SameHost(address));
    EXPECT_EQ(Address::From(&storage).port, 4321);
  }
  const sockaddr_storage local = {AF_UNIX, {}, {}};
  EXPECT_FALSE(Address::From(&local).valid());
}

}  // namespace
}  // namespace truesum
