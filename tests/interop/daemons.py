"""Starting and stopping the daemon under test."""

import functools
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("GRAPHRUN_BUILD", "build/release")
GRAPHRUND = BUILD / "server/api/graphrund"
# The interpreter cannot load a sanitized extension, so the release one talks to either daemon.
PACKAGE = BUILD.with_name(BUILD.name.replace("sanitize", "release")) / "client/python"
PATIENCE_S = 30


def until(condition: Callable[[], Any], patience_s: float = PATIENCE_S) -> Any:
    """Waits for a true result, and gives it."""
    deadline = time.monotonic() + patience_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return result


def races_a_clock(test: Callable[..., None]) -> Callable[..., None]:
    """For a test that must act before a short time-out of the product's, as it cannot if the
    machine stalls. A fault of the product's fails all five tries."""

    @functools.wraps(test)
    def tried(**fixtures: Any) -> None:
        for _ in range(4):
            with suppress(Exception):
                return test(**fixtures)
        return test(**fixtures)

    return tried


def reserve() -> socket.socket:
    """Keeps a port from other programs, while daemons of the test's come and go on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


def address_of(bound: socket.socket) -> str:
    return "{}:{}".format(*bound.getsockname())


class Daemon:
    """A running `graphrund`. Unless the flags say where to listen, the system picks a port."""

    def __init__(
        self, *flags: str, env: dict[str, str] | None = None, program: Path = GRAPHRUND
    ) -> None:
        if "--listen" not in flags:
            flags = ("--listen", "127.0.0.1:0", *flags)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by stop()
        self.process = subprocess.Popen(
            [program, *flags],
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
            env={
                "UBSAN_OPTIONS": "halt_on_error=1:print_stacktrace=1",
                **os.environ,
                **(env or {}),
            },
        )
        self.addresses = self._await_addresses(flags.count("--listen"))
        self.address = self.addresses[0]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def target(self) -> str:
        """The address as a TensorFlow session takes it."""
        return f"grpc://{self.address}"

    @property
    def http_address(self) -> str:
        return re.findall(r"serving HTTP on (\S+)\n", self.log)[0]

    @property
    def log(self) -> str:
        """All that the daemon has written so far."""
        descriptor = self._log.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def _await_addresses(self, count: int) -> list[str]:
        deadline = time.monotonic() + PATIENCE_S
        while len(found := re.findall(r"listening on (\S+)\n", self.log)) < count:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.process.kill()
                raise AssertionError(f"the daemon did not start:\n{self.log}")
            time.sleep(0.002)
        return found

    def await_computing(self) -> None:
        """Returns once the daemon has used another fifth of a second of CPU time."""

        def ticks() -> int:
            self.assert_alive()
            return int(Path(f"/proc/{self.process.pid}/stat").read_text().split()[13])

        start = ticks()
        until(lambda: ticks() >= start + 20, 4 * PATIENCE_S)

    def assert_alive(self) -> None:
        status = self.process.poll()
        assert status is None, f"the daemon died with status {status}:\n{self.log}"

    @contextmanager
    def frozen(self) -> Iterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        try:
            os.waitid(os.P_PID, self.process.pid, os.WSTOPPED)
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def kill(self) -> None:
        with self._log:
            self.process.kill()
            self.process.wait()

    def stop(self) -> None:
        """Sends SIGTERM, and fails unless the daemon exits cleanly, as it does not after a leak."""
        if self._log.closed:
            return
        with self._log:
            self.process.terminate()
            try:
                self.process.wait(PATIENCE_S)
            except subprocess.TimeoutExpired:
                self.process.kill()
            status = self.process.wait()
            assert status == 0, f"the daemon exited with status {status}:\n{self.log}"


def fails(*flags: Any, status: int | None = 1, cwd: Path | None = None) -> str:
    """What a daemon that does not start says: a line for each broken model, and one more.

    A status of None is either 1 or 2.
    """
    if "--listen" not in flags:
        flags = ("--listen", "127.0.0.1:0", *flags)
    command = [GRAPHRUND, *flags]
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=PATIENCE_S)
    assert done.returncode in ([status] if status else [1, 2]), done.stderr
    lines = [line for line in done.stderr.splitlines() if " model_failed " not in line]
    assert (done.stdout, len(lines)) == ("", 1), done.stderr
    return done.stderr
