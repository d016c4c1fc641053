"""A private CUDA MPS server, without which ranks that share a GPU take turns on it.

`python -m truesum.mps COMMAND...` runs a command under one. For a script that keeps one across
commands, `--start`, `--end-kernels` and `--stop` act on the server of CUDA_MPS_PIPE_DIRECTORY.
"""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from truesum.errors import CommandError

_CONTROL = "nvidia-cuda-mps-control"
_PIPES = "CUDA_MPS_PIPE_DIRECTORY"


def _warn(cause: str) -> None:
    print(
        f"truesum: {cause}, so ranks that share a GPU take turns, and every call is slow",
        file=sys.stderr,
    )


def _is_running(environment: Mapping[str, str]) -> bool:
    return Path(environment.get(_PIPES, "/tmp/nvidia-mps"), "control").exists()


def _control(environment: Mapping[str, str], *flags: str, request: str = "") -> tuple[bool, str]:
    """Returns whether the control program succeeded, and what it printed."""
    # The daemon would hold a pipe open. It gets its own session, so that a Ctrl-C ends its clients
    # first.
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        try:
            status = subprocess.run(
                [_CONTROL, *flags],
                input=request.encode(),
                env=environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                timeout=30,
                check=False,
            ).returncode
        except (OSError, subprocess.TimeoutExpired) as error:
            return False, str(error)
        output.seek(0)
        return status == 0, output.read()


def _end_kernels(environment: Mapping[str, str]) -> None:
    """Killing a client while its kernel runs can break MPS, so MPS must end the kernels first."""

    def processes(request: str) -> list[str]:
        answer = _control(environment, request=f"{request}\n")[1]
        return [word for word in answer.split() if word.isdigit()]

    for owner in processes("get_server_list"):
        for client in processes(f"get_client_list {owner}"):
            _control(environment, request=f"terminate_client {owner} {client}\n")


@contextlib.contextmanager
def server(environment: Mapping[str, str], job: str, owner: bool) -> Iterator[dict[str, str]]:
    """Yields the environment for clients. One process of `job` on each machine is the `owner`."""
    if _is_running(environment):
        yield dict(environment)
        return
    if shutil.which(_CONTROL, path=environment.get("PATH")) is None:
        if owner:
            _warn(f"{_CONTROL} is missing")
        yield dict(environment)
        return

    directory = Path(tempfile.gettempdir(), f"truesum-mps-{job}")
    clients = {**environment, _PIPES: str(directory), "CUDA_MPS_LOG_DIRECTORY": str(directory)}
    if not owner:
        yield clients
        return
    try:
        directory.mkdir(mode=0o700)
    except OSError as error:
        raise CommandError(f"cannot create {directory}: {error.strerror}") from error
    try:
        if not _control(clients, "-d")[0]:
            _warn(f"{_CONTROL} did not start")
        yield clients
    finally:
        _control(clients, request="quit\n")
        shutil.rmtree(directory, ignore_errors=True)


def _main(command: list[str]) -> int:
    if command == ["--start"]:
        started, output = _control(os.environ, "-d")
        print(output)
        return int(not started)
    if command == ["--end-kernels"]:
        _end_kernels(os.environ)
        return 0
    if command == ["--stop"]:
        return int(not _control(os.environ, request="quit\n")[0])
    with server(os.environ, os.urandom(8).hex(), owner=True) as environment:
        process = subprocess.Popen(command, env=environment)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the command too.
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        return process.wait()


if __name__ == "__main__":
    sys.exit(_main(sys.argv[1:]))
