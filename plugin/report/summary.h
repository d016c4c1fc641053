// The text of the summary that TRUESUM_SUMMARY asks for.

#ifndef TRUESUM_PLUGIN_REPORT_SUMMARY_H_
#define TRUESUM_PLUGIN_REPORT_SUMMARY_H_

#include <string>

#include "kernels/local/local_job.h"
#include "plugin/base/settings.h"

namespace truesum {

std::string RenderSummary(const Settings& settings, int rank);

// Adds an audit's statistics to the summary: kStatsThreads for each type, one type after the other.
// They are read in place until retired.
void TrackErrorStats(const ErrorStats* stats);
void RetireErrorStats(const ErrorStats* stats);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_SUMMARY_H_
