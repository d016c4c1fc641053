"""Tells a user that no rank came to write the summary, or that no plugin took up --invariant.

`truesum run` becomes the program, which may end in any way. So a process beside it does this. That
process ends as soon as it has heard from all that it waits for.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
import time
from pathlib import Path

from truesum import launcher
from truesum.errors import CommandError

VARIABLE = "TRUESUM_RUN_SOCKET"
_POLL_SECONDS = 0.02
_PLUGIN_SECONDS = 120  # An engine takes less time than this to import itself.
# The library sends the first of these messages, and an engine's plugin the second.
RANK, PLUGIN = b"\0", b"p"
_NO_PLUGIN = (
    b"no vLLM or SGLang on this machine has loaded truesum's plugin. Likely causes: truesum is not "
    b"installed in the engine's Python environment, or VLLM_PLUGINS or SGLANG_PLUGINS omits it.\n"
)
_NOTES = {
    RANK: b"truesum: there is no summary, since truesum saw no communicator on this machine. "
    b"Likely causes: the program links NCCL statically, uses an engine's own all-reduce, or starts "
    b"its ranks elsewhere or without LD_PRELOAD.\n",
    PLUGIN: b"truesum: --invariant had no effect, since " + _NO_PLUGIN,
}


def tell(message: bytes) -> None:
    """Sends `message` to the witness of the `truesum run` around this process, if it listens."""
    if name := os.environ.get(VARIABLE):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as peer:
            peer.sendto(message, socket.MSG_DONTWAIT, f"\0{name}")


def _speaks_for_the_job() -> bool:
    """A launcher may start `run` for each rank."""
    try:
        launch = launcher.detect(os.environ)
    except CommandError:
        launch = None
    return launch is None or launch.rank == 0


def _is_running(pid: int) -> bool:
    """An ended process stays listed until its parent asks, who may first wait for our output."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def _watch(listener: socket.socket, pid: int, awaited: set[bytes]) -> None:
    # Signals to the job's process group are the program's to answer.
    os.setsid()
    # Whoever waits for the end of one of the program's pipes must not wait for this process.
    os.closerange(0, 2)
    os.closerange(3, listener.fileno())
    os.closerange(listener.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    heard: set[bytes] = set()
    deadline = time.monotonic() + _PLUGIN_SECONDS
    warned = False
    while not awaited <= heard:
        # A server may never end, and engines load their plugins before they make any rank.
        if PLUGIN in awaited - heard and not warned and (heard or time.monotonic() > deadline):
            os.write(2, b"truesum: --invariant has no effect so far, since " + _NO_PLUGIN)
            warned = True
        running = _is_running(pid)
        if select.select([listener], [], [], _POLL_SECONDS if running else 0)[0]:
            message = listener.recv(1)
            tell(message)
            heard.add(message)
        elif not running:
            os.write(2, b"".join(_NOTES[message] for message in sorted(awaited - heard)))
            return


def start(*, summary: bool, invariant: bool) -> dict[str, str]:
    """Watches the program that this process becomes. Returns the variables that its ranks need."""
    # An outer `run` speaks for the summary, but may know nothing of --invariant.
    wishes = {RANK: summary and VARIABLE not in os.environ, PLUGIN: invariant}
    awaited = {message for message, wished in wishes.items() if wished}
    if not awaited or not _speaks_for_the_job():
        return {}
    name, pid = f"truesum-run-{os.urandom(8).hex()}", os.getpid()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        # A second fork spares the program a child that it has not started.
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _watch(listener, pid, awaited)
            finally:
                os._exit(0)
    with contextlib.suppress(ChildProcessError):  # The caller may have SIGCHLD ignored.
        os.waitpid(child, 0)
    return {VARIABLE: name}
