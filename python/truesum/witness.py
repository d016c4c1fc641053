"""Tells a user who has asked for a summary that no rank of the job came to write one.

`truesum run` becomes the program, which may end in any way. So a process beside it does this. That
process ends as soon as it hears from a rank.
"""

from __future__ import annotations

import contextlib
import os
import select
import socket
from pathlib import Path

from truesum import launcher
from truesum.errors import CommandError

VARIABLE = "TRUESUM_RUN_SOCKET"
_POLL_SECONDS = 0.02
_NOTE = (
    b"truesum: there is no summary, since truesum saw no communicator on this machine. Likely "
    b"causes: the program links NCCL statically, uses an engine's own all-reduce, or starts its "
    b"ranks elsewhere or without LD_PRELOAD.\n"
)


def _speaks_for_the_job() -> bool:
    """A launcher may start `run` for each rank, and another `run` may have started the launcher."""
    try:
        launch = launcher.detect(os.environ)
    except CommandError:
        launch = None
    return VARIABLE not in os.environ and (launch is None or launch.rank == 0)


def _is_running(pid: int) -> bool:
    """An ended process stays listed until its parent asks, who may first wait for our output."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[0] != b"Z"
    except OSError:
        return False


def _watch(listener: socket.socket, pid: int) -> None:
    # Signals to the job's process group are the program's to answer.
    os.setsid()
    # Whoever waits for the end of one of the program's pipes must not wait for this process.
    os.closerange(0, 2)
    os.closerange(3, listener.fileno())
    os.closerange(listener.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
    running = True
    while running:
        running = _is_running(pid)
        if select.select([listener], [], [], _POLL_SECONDS if running else 0)[0]:
            return
    os.write(2, _NOTE)


def start() -> dict[str, str]:
    """Watches the program that this process becomes. Returns the variables that its ranks need."""
    if not _speaks_for_the_job():
        return {}
    name, pid = f"truesum-run-{os.urandom(8).hex()}", os.getpid()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind(f"\0{name}")
        # A second fork spares the program a child that it has not started.
        if (child := os.fork()) == 0:
            try:
                if os.fork() == 0:
                    _watch(listener, pid)
            finally:
                os._exit(0)
    with contextlib.suppress(ChildProcessError):  # The caller may have SIGCHLD ignored.
        os.waitpid(child, 0)
    return {VARIABLE: name}
