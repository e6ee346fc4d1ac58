"""Three replicas behind Debian's HAProxy, which runs the config that is shipped."""

import csv
import os
import socket
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from daemons import ROOT, Daemon, address_of, reserve, until

HAPROXY = ROOT / "build/haproxy/usr/sbin/haproxy"
NUMBERS = (1, 2, 3)


class Cluster:
    """`address` and `http` are the proxy's. Each replica gets the flags."""

    def __init__(self, *flags: str) -> None:
        self.flags = flags
        self.replicas: dict[int, Daemon] = {}
        self.places: dict[str, str] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            self._admin = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "admin"
            for number in NUMBERS:
                for kind in ("GRPC", "HTTP"):
                    holder = stack.enter_context(reserve())
                    self.places[f"GRAPHRUN_{kind}_{number:02}"] = address_of(holder)
                stack.callback(self.stop, number)
                self._launch(number)
            grpc, http = (stack.enter_context(reserve()) for _ in range(2))
            self.address, self.http = address_of(grpc), address_of(http)
            settings = {
                "GRAPHRUN_PROXY_ADMIN": str(self._admin),
                "GRAPHRUN_PROXY_GRPC": f"fd@{grpc.fileno()}",
                "GRAPHRUN_PROXY_HTTP": f"fd@{http.fileno()}",
            }
            grpc.listen()
            http.listen()
            self.proxy = stack.enter_context(
                subprocess.Popen(
                    [HAPROXY, "-q", "-db", "-f", ROOT / "packaging/haproxy.cfg"],
                    env={**os.environ, **self.places, **settings},
                    pass_fds=(grpc.fileno(), http.fileno()),
                )
            )
            stack.callback(self.proxy.kill)
            until(lambda: self._admin.exists() or self.proxy.poll() is not None)
            for number in NUMBERS:
                self.await_state(number, "UP")
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _launch(self, number: int, *flags: str) -> None:
        grpc, http = (self.places[f"GRAPHRUN_{kind}_{number:02}"] for kind in ("GRPC", "HTTP"))
        self.replicas[number] = Daemon(
            *("--listen", grpc, "--http", http, "--replica", str(number), "--threads", "1"),
            *self.flags,
            *flags,
        )

    def start(self, number: int, *flags: str) -> None:
        self._launch(number, *flags)
        self.await_state(number, "UP")

    def stop(self, number: int) -> None:
        if number in self.replicas:
            self.replicas.pop(number).stop()

    def kill(self, number: int) -> None:
        self.replicas.pop(number).kill()

    def tell(self, command: str) -> str:
        """Gives the proxy's answer to a command of its management interface."""
        with socket.socket(socket.AF_UNIX) as admin:
            until(lambda: admin.connect_ex(str(self._admin)) == 0)
            admin.sendall(command.encode() + b"\n")
            with admin.makefile() as answer:
                return answer.read()

    def await_state(self, number: int, state: str) -> None:
        def states() -> set[str]:
            rows = csv.DictReader(self.tell("show stat").removeprefix("# ").splitlines())
            own = [row for row in rows if row["svname"] == f"{number:02}"]
            return {row["status"].split()[0] for row in own if row["pxname"].endswith("_any")}

        until(lambda: states() == {state})
