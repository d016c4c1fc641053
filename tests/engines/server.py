"""One engine's server on loopback, whose ranks may share a GPU with those of other servers."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

from truesum import mps

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


def under_truesum(*flags):
    return [sys.executable, "-m", "truesum", "run", *flags, "--"]


class ServerError(Exception):
    """The server has ended, or has answered with an error."""


class Server:
    """Runs inside a `with`. `command` gets `--host` and `--port`, and `folder` the log.

    With `own_mps` the server takes turns with others on the GPU, so that its waiting kernels cannot
    keep their late ranks from running.
    """

    def __init__(self, folder, command, variables=None, own_mps=False):
        folder.mkdir(parents=True)
        self.folder, self.log = folder, folder / "log"
        self._command, self._own_mps = command, own_mps
        self._environment = {
            **os.environ,
            **_OFFLINE,
            "OMP_NUM_THREADS": "1",
            "PYTHONUNBUFFERED": "1",
            "TRUESUM_SUMMARY": "json",
            "TRUESUM_SUMMARY_FILE": str(folder / "summary-%p.json"),
            **(variables or {}),
        }
        self._resources = contextlib.ExitStack()

    def __enter__(self):
        if self._own_mps:
            self._environment["CUDA_MPS_PIPE_DIRECTORY"] = str(self.folder / "no-mps-yet")
            private = mps.server(self._environment, os.urandom(8).hex(), owner=True)
            self._environment = self._resources.enter_context(private)
        # A bound socket keeps other programs from being given the port, but lets the server bind.
        holder = self._resources.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        self.port = holder.getsockname()[1]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*self._command, "--host", "127.0.0.1", "--port", str(self.port)],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        return self

    def __exit__(self, *_):
        if self._own_mps:
            # Killing a client while its kernel runs can break MPS.
            end_kernels = [sys.executable, "-m", "truesum.mps", "--end-kernels"]
            subprocess.run(end_kernels, env=self._environment, check=False)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._resources.close()

    def request(self, path, body=None, seconds=120):
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        try:
            with _OPENER.open(request, timeout=seconds) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise ServerError(f"status {error.code}: {error.read().decode()}") from error

    def wait_until_ready(self, seconds=600):
        deadline = time.monotonic() + seconds
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError, ServerError):
                return self.request("/health", seconds=10)
            time.sleep(0.2)
        raise ServerError(f"{self.folder.name} did not start:\n{self.log.read_text()[-3000:]}")

    def summaries(self):
        """What truesum has written for each rank so far."""
        paths = self.folder.glob("summary-*.json")
        return [json.loads(line) for path in paths for line in path.read_text().splitlines()]
