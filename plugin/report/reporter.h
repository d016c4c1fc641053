// Decides when the summary and the line about forwarded sums are written. Workers often end by
// _exit or by a signal, which a guest library must not intercept. So a summary file is kept current
// while the process runs, and the line comes as soon as the process has no team left.

#ifndef TRUESUM_PLUGIN_REPORT_REPORTER_H_
#define TRUESUM_PLUGIN_REPORT_REPORTER_H_

namespace truesum {

// The first calls write the file themselves, so that even a very short process leaves all of its
// counts. Later calls leave it to a thread, which keeps files off their path.
constexpr int kPromptWrites = 32;

// Each team calls both of these once. The second brings the summary file up to date.
void NoteTeamCreated();
void NoteTeamClosed();

// Says that the process is a rank of a team. A process that never is one reports nothing.
void NoteRank(int rank, int size, int ordinal);

// Says that the counters have changed.
void NoteActivity();
// The same for a reduction of a type that is not chosen.
void NoteOtherActivity();

}  // namespace truesum

#endif  // TRUESUM_PLUGIN_REPORT_REPORTER_H_
