"""Runs the benchmark's ranks: all of them, or this process's one under a launcher."""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from truesum import launcher, mps, native, rendezvous
from truesum.errors import CommandError

_MOST_RANKS_BY_DEFAULT = 16
_GRACE_SECONDS = 8


@dataclass(frozen=True)
class Request:
    ranks: int | None
    host: bool
    nccl: str | None
    rendezvous: str | None


def _exit_on_signal(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # A second one must not cut the clean-up short.
    sys.exit(128 + number)


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


def _wait(processes: Mapping[int, subprocess.Popen[bytes]]) -> int:
    """Returns the first failure's status, once the others have had a moment to report theirs."""
    status, deadline = 0, float("inf")
    running = dict(processes)
    while running and time.monotonic() < deadline:
        time.sleep(0.05)
        for rank, process in list(running.items()):
            if (code := process.poll()) is None:
                continue
            del running[rank]
            if code < 0 and code != -signal.SIGPIPE:
                print(f"truesum: rank {rank}: {signal.strsignal(-code)}", file=sys.stderr)
            if code != 0 and status == 0:
                status, deadline = code if code > 0 else 128 - code, time.monotonic() + 2
    return status


class Job:
    """Inside a `with`, ranks that share a GPU have an MPS server."""

    def __init__(self, request: Request, ranks_on_one_device: int) -> None:
        self._environment = native.environment()
        self._flags = ["--host"] if request.host else []
        self._flags += ["--nccl", request.nccl] if request.nccl else []
        self.inventory = native.inventory(request.nccl or native.NCCL_NAME, self._environment)
        if request.nccl and not self.inventory["nccl"]:
            raise CommandError(self.inventory["why_no_nccl"])
        self.gpus = [] if request.host else self.inventory["gpus"]

        launch = launcher.detect(os.environ)
        self._starts_all_ranks = launch is None
        if launch is None:
            if request.rendezvous:
                raise CommandError("--rendezvous needs a launcher: mpirun, srun or torchrun", 2)
            usual = len(self.gpus) if len(self.gpus) > 1 else ranks_on_one_device
            ranks = request.ranks or min(usual, _MOST_RANKS_BY_DEFAULT)
            launch = launcher.Launch(0, ranks, 0, ranks, os.urandom(8).hex())
        elif request.ranks not in (None, launch.ranks):
            message = f"--ranks is {request.ranks}, but the launcher started {launch.ranks}"
            raise CommandError(message, 2)
        self.launch = launch
        if not self.on_one_machine and not request.rendezvous:
            raise CommandError("ranks on several machines need --rendezvous HOST:PORT", 2)
        self._address = request.rendezvous
        self._hides_gpus = "CUDA_VISIBLE_DEVICES" in os.environ
        self._resources = contextlib.ExitStack()

    @property
    def on_one_machine(self) -> bool:
        return self.launch.local_ranks >= self.launch.ranks

    @property
    def shares_gpus(self) -> bool:
        """A launcher may also show each rank one GPU of its own, which takes no MPS."""
        if not self._starts_all_ranks and len(self.gpus) == 1:
            return self.launch.local_ranks > 1 and not self._hides_gpus
        return 0 < len(self.gpus) < self.launch.local_ranks

    def __enter__(self) -> Job:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, _exit_on_signal)
        if self.shares_gpus:
            self._environment = self._resources.enter_context(self._mps_server())
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def _mps_server(self) -> contextlib.AbstractContextManager[dict[str, str]]:
        # MPS renumbers the GPUs, but not their UUIDs.
        if "CUDA_VISIBLE_DEVICES" in self._environment:
            self._environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpu["uuid"] for gpu in self.gpus)
        # No rank starts CUDA before all have met, and so before the owner has started the server.
        return mps.server(self._environment, self.launch.job, self.launch.local_rank == 0)

    def run(
        self,
        name: str,
        flags: list[str],
        quiet: bool = False,
        settings: Mapping[str, str] | None = None,
    ) -> int:
        """Runs the benchmark, and returns its exit status. `quiet` hides its tables."""
        sys.stdout.flush()
        if self._starts_all_ranks:
            sockets = rendezvous.pair(self.launch.ranks)
        else:
            sockets = {self.launch.rank: rendezvous.meet(self.launch, self._address)}
        processes: dict[int, subprocess.Popen[bytes]] = {}
        try:
            for rank, connections in sockets.items():
                descriptors = [connection.fileno() for connection in connections]
                place = [str(rank), str(self.launch.ranks), " ".join(map(str, descriptors))]
                command = [str(native.PROGRAM), *place, name, *self._flags, *flags]
                processes[rank] = subprocess.Popen(
                    command,
                    env={**self._environment, **(settings or {})},
                    pass_fds=descriptors,
                    stdout=subprocess.DEVNULL if quiet else None,
                )
                for connection in connections:
                    connection.close()  # A rank's peers then notice at once if it dies.
            return _wait(processes)
        finally:
            _end(list(processes.values()))
