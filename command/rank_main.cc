// One rank of the benchmark without MPI, as the `truesum` command starts it.

#include <exception>
#include <iostream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

#include "command/benchmark.h"
#include "command/output/output.h"
#include "command/ranks/socket_world.h"
#include "truesum.h"

namespace {

int Run(const std::vector<std::string>& arguments) {
  if (arguments.size() == 2 && arguments[0] == "inventory") {
    std::cout << truesum::bench::InventoryAsJson(arguments[1]);
    return 0;
  }
  if (arguments.size() == 1 && arguments[0] == "support") {
    std::cout << truesum_support_table();
    return 0;
  }
  if (arguments.size() < 4) {
    std::cerr << "usage: truesum_rank inventory NCCL_LIBRARY\n"
                 "       truesum_rank support\n"
                 "       truesum_rank RANK RANKS 'SOCKET...' COMMAND_NAME [FLAG]...\n";
    return 2;
  }
  std::istringstream sockets(arguments[2]);
  truesum::bench::SocketWorld world(std::stoi(arguments[0]), std::stoi(arguments[1]),
                                    {std::istream_iterator<int>(sockets), {}});
  return truesum::bench::RunBenchmark({arguments.begin() + 3, arguments.end()}, world);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return Run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::cerr << std::string("truesum: ") + error.what() + "\n";
    return 1;
  }
}
