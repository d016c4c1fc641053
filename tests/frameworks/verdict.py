"""Judges a training job from its ranks' results and truesum's JSON summaries.

A result is what rank.finish() writes. It is paired with a summary by the process id, since a
process has a different rank in each of its communicators.
"""

import math
from collections import Counter, defaultdict

STEPS = 5
# Barriers and losses are sums too, but only the gradients come to this much.
LEAST_GRADIENT_BYTES = 2**20


def _missed_sums(summary):
    for type_name, fates in summary["types"].items():
        for fate, total in fates.items():
            if type_name != "fp64" and fate not in ("taken", "max_or_min"):
                yield f"{total['calls']} {type_name} sums went to NCCL ({fate})"


def _faults_of_rank(result, summary):
    losses = result["losses"]
    if len(losses) != STEPS or not all(map(math.isfinite, losses)):
        yield f"has the losses {losses}, not {STEPS} finite ones"
    if summary is None:
        yield "has no summary"
        return
    type_name = result["gradient_type"]
    taken = summary["types"].get(type_name, {}).get("taken", {}).get("bytes", 0)
    if taken < LEAST_GRADIENT_BYTES:
        yield f"had {taken} bytes of {type_name} taken, too few for its gradients"


def faults(ranks, results, summaries):
    """Why the job fails, a line for each reason. The list is empty if it passes."""
    result_of = {result["rank"]: result for result in results}
    summary_of = {summary["pid"]: summary for summary in summaries}
    found = []
    for rank in range(ranks):
        if result := result_of.get(rank):
            own = _faults_of_rank(result, summary_of.get(result["pid"]))
            found += [f"rank {rank} {fault}" for fault in own]
        else:
            found.append(f"rank {rank} did not finish")
    for summary in summaries:
        found += [f"in process {summary['pid']}, {fault}" for fault in _missed_sums(summary)]
    return found


def describe(results, summaries):
    """Rank 0's losses, and each type's reductions over all ranks."""
    lines = [
        "losses: " + " ".join(f"{loss:.4f}" for loss in result["losses"])
        for result in results
        if result["rank"] == 0
    ]
    calls, sizes = defaultdict(Counter), Counter()
    for summary in summaries:
        for type_name, fates in summary["types"].items():
            calls[type_name].update({fate: total["calls"] for fate, total in fates.items()})
            sizes[type_name] += fates.get("taken", {}).get("bytes", 0)
    for type_name, fates in sorted(calls.items()):
        taken = fates.pop("taken", 0)
        forwarded = ", ".join(f"{count} {fate}" for fate, count in sorted(fates.items()))
        lines.append(
            f"{type_name}: taken {taken} ({sizes[type_name]} bytes), forwarded {forwarded or 0}"
        )
    return lines
