"""Runs litmus tests under ptx.lp, then checks that weakening a test, or the source, is noticed.

The solver is clingo. Debian 12 and conda-forge lack herd7, the usual tool for this.

A test lists steps as `THREAD: STEP; STEP | THREAD: STEP`. The thread a0w is thread w of block 0 on
GPU a, and h is the host. A barrier belongs to a block (a0), the start of the next kernel to a GPU
(a), and a join to all (*). The location a.x lies in the memory of a. Atomics add 1. A step is an
instruction, perhaps with a location and one of these:

    = 1               It stores 1.
    sees 1            Only executions in which it reads 1 count.
    until 1           The same, and the thread's later stores depend on that.
    is 1, isnt 1      Otherwise the outcome is `wrong`.

The outcome `good` must be possible, unless the test says `impossible`. Neither `wrong` nor a data
`race` may be, unless it says `allow`. `racy` excuses a location, and `assume` names properties of
the hardware from ptx.lp.
"""

import functools
import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CUDA, SYNC = "kernels/machine/cuda.h", "kernels/protocol/sync.h"
HANDSHAKE = "kernels/protocol/handshake.h"

ORDERS = ["weak", "relaxed", "acquire", "release", "acq_rel", "sc"]
SCOPES = ["cta", "gpu", "sys"]

# What the source says without PTX.
BUILT_IN = {
    "__syncthreads": "bar",
    "__syncthreads_and": "bar",
    "__threadfence_system": "fence.sc.sys",
    "__threadfence": "fence.sc.gpu",
    "__threadfence_block": "fence.sc.cta",
}
QUALIFIERS = {
    "__ATOMIC_RELAXED": "relaxed.sys",
    "__ATOMIC_ACQUIRE": "acquire.sys",
    "__ATOMIC_RELEASE": "release.sys",
    **dict.fromkeys(["kSystem", "sys"], "relaxed.sys"),
    **dict.fromkeys(["kDevice", "gpu"], "relaxed.gpu"),
}

# The weaker orders that no test can tell from the source's.
SPARE = {
    # These fences only publish, but the source uses one that also acquires.
    "CloseFence": {"fence.release.sys"},
    "HostFence": {"fence.release.sys", "fence.acq_rel.sys"},
    "WithdrawFence": {"fence.release.sys", "fence.acq_rel.sys"},
    "TurnRelease": {"fence.release.sys", "fence.acq_rel.sys"},
    # And this one only acquires.
    "TurnAcquire": {"fence.acquire.sys", "fence.acq_rel.sys"},
    # A sentinel is restored while no peer uses the slot, given what the tests assume.
    **{site: {"st", "st.relaxed.gpu"} for site in ("Empty", "LayerEmpty", "HostEmpty")},
    # A tile passes in one direction only.
    "Leave": {"atom.release.gpu"},
    "TakeOver": {"atom.acquire.gpu"},
}

# Each of these edits, made to a copy of the source, must lead to a bad outcome.
EDITS = [
    (HANDSHAKE, "ReleaseFence();", ""),
    (HANDSHAKE, " Fence();", ""),
    (HANDSHAKE, "LoadAcquire(At(d).opening)", "LoadRelaxed(At(d).opening)"),
    ("kernels/protocol/host_slots.h", " Fence();", " {}"),
    ("kernels/network/node.h", "  sync.Sync();", ""),
    ("plugin/peer/watch.cc", "__ATOMIC_ACQUIRE", "__ATOMIC_RELAXED"),
    (SYNC, "StoreRelease(FlagAt", "StoreRelaxed(FlagAt"),
    (SYNC, "Block::Sync(ok_)", "Block::AllInWarp(ok_)"),
    (SYNC, "AwaitEarlierKernels();", "// AwaitEarlierKernels();"),
    (CUDA, "fence.acq_rel.sys", "fence.acq_rel.gpu"),
    (CUDA, '.sys;" ::: "memory"', '.sys;"'),
    (CUDA, "__threadfence_system", "__threadfence"),
    (CUDA, "__syncthreads_and(vote)", "__all_sync(kWholeWarp, vote)"),
    (CUDA, '"ld.acquire"', '"ld.relaxed"'),
    (CUDA, '".sys.global.u64"', '".gpu.global.u64"'),
    (CUDA, 'StoreLamport, "relaxed.sys.global"', 'StoreLamport, "global"'),
    (CUDA, "atom.acq_rel.gpu.global.inc", "atom.relaxed.gpu.global.inc"),
]


class Op(NamedTuple):
    kind: str
    order: str = "weak"
    scope: str = "sys"

    @classmethod
    def parse(cls, text):
        kind, *words = text.split(".")
        order = next((word for word in words if word in ORDERS), "weak")
        return cls(kind, order, next((word for word in words if word in SCOPES), "sys"))

    def __str__(self):
        return self.kind if self.order == "weak" else ".".join(self)

    def strength(self):
        return ORDERS.index(self.order) + SCOPES.index(self.scope)

    def weakenings(self):
        """Yields the instruction with each lesser order or scope, and None for its removal."""
        if self.kind in ("fence", "bar", "kernel"):
            yield None
        least = {"fence": 2, "atom": 1, "red": 1}.get(self.kind, 0)
        for order in ORDERS[least : ORDERS.index(self.order)]:
            if (order, self.order) != ("acquire", "release"):
                yield self._replace(order=order)
        if self.order != "weak" and self.scope != "cta":
            yield self._replace(scope=SCOPES[SCOPES.index(self.scope) - 1])


def lines_of(name):
    return [line for line in (HERE / name).read_text().splitlines() if line and line[0] != "#"]


def tokens(code):
    return re.findall(r"\w+|\.\.\.|\S", re.sub(r"//.*|/\*.*?\*/", "", code))


def functions_in(path):
    """Returns the bodies of a header's functions by name, with its macros expanded for sm_90."""
    code = subprocess.check_output(
        ["cpp", "-P", "-D__CUDA_ARCH__=900"],
        input=re.sub(r"#include.*", "", path.read_text()),
        text=True,
    )
    functions = {}
    for text in re.split(r"TRUESUM_(?:INLINE|RARE)", re.sub(r'"\s*"', "", code))[1:]:
        name, body = re.match(r"[^(]*?(\w+)\([^{]*(.*)", text, re.DOTALL).groups()
        functions.setdefault(name, []).append(body)
    return functions


def read_sites(root):
    """Returns the instruction at each site of the source, or None if it has none."""
    primitives, protocol = functions_in(root / CUDA), functions_in(root / SYNC)

    def weakest(ops):
        return min(ops, key=Op.strength) if ops and None not in ops else None

    def in_body(body, kind):
        # Without the clobber, the compiler may move accesses across an instruction.
        texts = re.findall(r'asm volatile\("([\w.]+)[^"]*"[^;]*"memory"\)', body)
        calls = re.findall(r"(\w+)\(", body)
        texts += [BUILT_IN[call] for call in calls if call in BUILT_IN]
        ops = [Op.parse(text.replace("griddepcontrol.wait", "kernel")) for text in texts]
        ops += [of_bodies(primitives.get(call, []), kind) for call in calls]
        return weakest([op for op in ops if op and op.kind == kind])

    def of_bodies(bodies, kind):
        return weakest([in_body(body, kind) for body in bodies])

    def of_name(name, kind):
        if name in QUALIFIERS:
            return Op.parse(f"{kind}.{QUALIFIERS[name]}")
        return of_bodies(primitives.get(name, []) + protocol.get(name, []), kind)

    holes = {"@": r"(\w+)", "...": r"(?:(?!TRUESUM_INLINE).)*?"}
    sites = {}
    for line in lines_of("sites.txt"):
        site, kind, file, quotation = line.split(maxsplit=3)
        pattern = " ".join(holes.get(token, re.escape(token)) for token in tokens(quotation))
        names = re.findall(rf"(?<!\w){pattern}", " ".join(tokens((root / file).read_text())))
        sites[site] = weakest([of_name(name, kind) for name in names])
    return sites


def read_tests(name):
    tests = []
    for line in lines_of(name):
        word, *rest = line.split()
        if word == "test":
            tests.append({"name": " ".join(rest), "steps": []})
        elif word in ("allow", "assume", "racy", "impossible"):
            tests[-1][word] = rest
        else:
            for part in line.split("|"):
                thread, steps = part.strip().split(":")
                tests[-1]["steps"] += [(thread, *step.split()) for step in steps.split(";")]
    return tests


def facts_of(test, sites):
    facts = [f"assume({name})" for name in test.get("assume", [])]
    facts += [f'racy("{location}")' for location in test.get("racy", [])]
    kernels, places = {}, {}
    for event, (thread, instruction, *operands) in enumerate(test["steps"]):
        gpu = thread[0]
        if thread == gpu:  # Even if nothing orders two kernels, their threads differ.
            kernels[gpu] = kernels.get(gpu, 0) + 1
        op = sites[instruction] if instruction[0].isupper() else Op.parse(instruction)
        if op is None:
            continue
        # Two events share a thread if the place of one begins with the other's.
        place = f"{gpu}{kernels.get(gpu, 0)}.{thread[1:]}" if thread[1:] else thread.strip("*")
        facts.append(f"op({event}, {op.kind}, {op.order}, {op.scope})")
        facts += [
            f"step({earlier}, {event})"
            for earlier, other in places.items()
            if place.startswith(other) or other.startswith(place)
        ]
        places[event] = place
        if len(thread) == 3:
            facts.append(f'at({event}, {gpu}, "{place[:-1]}", {thread[2]})')
        if op.kind == "kernel":
            facts.append(f"ends({event}, {gpu})")
        if operands:
            facts += [f'loc({event}, "{operands[0]}")', f'home("{operands[0]}", {operands[0][0]})']
        if operands[1:]:
            verb = {"=": "value", "until": "sees", "sees": "sees", "is": "is", "isnt": "isnt"}
            facts.append(f"{verb[operands[1]]}({event}, {operands[2]})")
            facts += [f"polls({event})"] * (operands[1] == "until")
    return "".join(f"{fact}.\n" for fact in facts)


@functools.cache
def solve(facts):
    """Returns the outcomes that any execution has, which clingo calls brave consequences."""
    command = ["clingo", "--enum-mode=brave", "--outf=2", "--warn=none", HERE / "ptx.lp", "-"]
    run = subprocess.run(command, input=facts, text=True, capture_output=True)
    if run.returncode not in (20, 30):  # These say that the search was exhaustive.
        sys.exit(f"clingo failed: {run.stderr}")
    witnesses = json.loads(run.stdout)["Call"][0].get("Witnesses", [])
    return {outcome for witness in witnesses for outcome in witness["Value"]}


def first_bad(tests, sites):
    """Returns the worst outcome that any of the tests has, with that test's name."""
    race = None
    for test in tests:
        if all(sites.get(step[1], True) for step in test["steps"] if step[2:]):
            outcomes = solve(facts_of(test, sites))
            if "wrong" in outcomes:
                return f"wrong value in {test['name']}"
            if "race" in outcomes:
                race = race or f"data race in {test['name']}"
    return race


def check_outcomes(tests, sites):
    for test in tests:
        expected = set() if "impossible" in test else {"good", *test.get("allow", [])}
        outcomes = solve(facts_of(test, sites))
        if outcomes != expected:
            yield f"{test['name']}: the outcomes are {sorted(outcomes)}, not {sorted(expected)}"


def check_mutants(tests, sites):
    count = 0
    for site, op in sites.items():
        mutants = list(op.weakenings())
        unnoticed = {str(weak) for weak in mutants if not first_bad(tests, {**sites, site: weak})}
        count += len(mutants) - len(unnoticed)
        if unnoticed != SPARE.get(site, set()):
            yield f"{site} is {op} and could be {sorted(unnoticed)}, which is not what SPARE says"
    for test in tests:
        for name in test.get("assume", []):
            count += 1
            if not first_bad([{**test, "assume": sorted({*test["assume"]} - {name})}], sites):
                yield f"{test['name']}: it need not assume {name}"
    print(f"{count} weakened instructions and dropped assumptions have a bad outcome")


def check_edits(tests):
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder)
        for file in {line.split()[2] for line in lines_of("sites.txt")}:
            (copy / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / file, copy / file)
        for file, old, new in EDITS:
            text = (copy / file).read_text()
            (copy / file).write_text(text.replace(old, new))
            if bad := first_bad(tests, read_sites(copy)):
                print(f"{Path(file).name}, `{old.strip()}` -> `{new.strip()}`: {bad}")
            else:
                yield f"{file}: `{new}` for `{old}` goes unnoticed"
            (copy / file).write_text(text)


def require(failures):
    if failures := list(failures):
        sys.exit("\n".join(f"FAILED: {failure}" for failure in failures))


def main():
    examples, tests = read_tests("manual.litmus"), read_tests("protocols.litmus")
    require(check_outcomes(examples, {}))
    sites = read_sites(ROOT)
    missing = [
        f"the source lacks {site}, as sites.txt quotes it" for site in sites if not sites[site]
    ]
    require([*missing, *check_outcomes(tests, sites)])
    print(f"{len(examples)} calibration tests and {len(tests)} protocol tests have their outcomes")
    require(check_mutants(tests, sites))
    require(check_edits(tests))


if __name__ == "__main__":
    main()
