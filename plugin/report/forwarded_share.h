// The one line that tells a job which of its floating-point sums NCCL has computed, and why.

#ifndef TRUESUM_PLUGIN_REPORT_FORWARDED_SHARE_H_
#define TRUESUM_PLUGIN_REPORT_FORWARDED_SHARE_H_

namespace truesum {

// Logs that line from this process's counters. Returns false if there is nothing to tell.
bool LogForwardedShare(int rank);

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_FORWARDED_SHARE_H_
