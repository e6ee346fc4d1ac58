"""The servers that are measured, each in a process of its own."""

import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

BUILD = Path(__file__).parents[2] / "build" / "release"

Command = Sequence[str | Path]
GRAPHRUND: list[str | Path] = [
    BUILD / "server/api/graphrund",
    "--listen=127.0.0.1:0",
    "--exit-with-stdin",
]
TENSORFLOW: Command = [sys.executable, Path(__file__).with_name("tensorflow_server.py")]
ECHO: Command = [BUILD / "tests/bench/echo"]


def status_bytes(status: str, field: str) -> int:
    """A size in the text of /proc/PID/status."""
    return int(status.partition(f"{field}:")[2].split()[0]) * 1024


class Server:
    """A program that prints "listening on ADDRESS", and exits when its standard input closes."""

    def __init__(self, command: Command) -> None:
        start = time.perf_counter()
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        assert self._process.stdout
        line = self._process.stdout.readline().decode()
        self.http_address = ""
        if line.startswith("serving HTTP on "):
            self.http_address = line.split()[-1]
            line = self._process.stdout.readline().decode()
        self.start_s = time.perf_counter() - start
        if not line.startswith("listening on "):
            self.stop()
            raise RuntimeError(f"{command[0]} did not start")
        self.address = line.split()[-1]
        self.target = f"grpc://{self.address}"

    def stop(self) -> None:
        self._process.communicate()

    def exit_code(self) -> int | None:
        return self._process.poll()

    def status(self) -> str:
        return Path(f"/proc/{self._process.pid}/status").read_text()

    def resident_bytes(self) -> int:
        return status_bytes(self.status(), "VmRSS")

    def cpu_s(self) -> float:
        """The time for which all its threads have run."""
        return time.clock_gettime(~self._process.pid << 3 | 2)  # as clock_getcpuclockid() does
