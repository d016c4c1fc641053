// Times and verifies one side at one size.

#ifndef TRUESUM_COMMAND_MEASURE_MEASUREMENT_H_
#define TRUESUM_COMMAND_MEASURE_MEASUREMENT_H_

#include <random>
#include <string>

#include "command/cases/case.h"
#include "command/cases/options.h"
#include "command/device/device.h"
#include "command/measure/sides.h"
#include "command/ranks/world.h"

namespace truesum::bench {

// Collective. `device` has loaded the pattern of the row's series. If there is a `product`, one
// comes before each call in a graph, and its time is taken off.
Result Measure(const Options& options, World& world, Device& device, const Side& side,
               const Row& row, const Work& product);

// Collective. Verifies one call that closely follows others on other data, while each rank is late
// now and then. `random` is alike on all ranks.
Result VerifyUnderStress(const Options& options, World& world, Device& device, const Side& side,
                         const Row& row, std::mt19937& random);

// What is wrong with a result, or nothing. An exact algorithm must have every bit right; any other
// must at least have written numbers.
std::string FindFault(const Row& row, const Result& result);

}  // namespace truesum::bench

#endif  // TRUESUM_COMMAND_MEASURE_MEASUREMENT_H_
