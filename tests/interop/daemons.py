"""Starting and stopping the daemon under test."""

import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


def fails(*flags: Any, status: int = 1) -> str:
    """The message of a daemon that does not start."""
    done = subprocess.run([GRAPHRUND, *flags], capture_output=True, text=True, timeout=PATIENCE_S)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1), done.stderr
    return done.stderr
