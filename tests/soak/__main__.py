"""Keeps a daemon under mixed load and a memory limit, and reports how it fared."""

import argparse
import re
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

import graphrun
from bench.servers import GRAPHRUND, Server, status_bytes
from soak import model
from soak.clients import CLIENTS, MIB, Rng, Steps, Target, refusal_in

LIMIT_BYTES = 512 * MIB
SETTLE_S = 60
# Code is paged in when first used, idle threads keep their stacks, and the served model its plans.
IDLE_SLACK_BYTES = 24 * MIB


class Soak:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.over = threading.Event()
        # Lists, since appending is atomic.
        self.steps: list[str] = []
        self.refusals: list[str] = []
        self.failures: list[str] = []

    def play(self, client: Callable[[Target, Rng], Steps], rng: Rng) -> None:
        while not self.over.wait(rng.random()):
            try:
                with closing(client(self.target, rng)) as steps:
                    for pause_s in steps:
                        self.steps.append(client.__name__)
                        if self.over.wait(pause_s * rng.uniform(0, 2)):
                            break
            except Exception as error:
                if re.search("limit|quota", refusal_in(error) or ""):
                    self.refusals.append(client.__name__)
                else:
                    self.failures.append(traceback.format_exc())

    def run(self, seconds: float, seed: int) -> None:
        cast = [client for client, count in CLIENTS.items() for _ in range(count)]
        rngs = np.random.default_rng(seed).spawn(len(cast))
        threads = [threading.Thread(target=self.play, args=a) for a in zip(cast, rngs, strict=True)]
        for thread in threads:
            thread.start()
        try:
            time.sleep(seconds)
        finally:
            self.over.set()
            for thread in threads:
                thread.join()


def settle(daemon: Server, idle_bytes: int) -> None:
    """Waits until resident memory is near its idle level and has stopped falling."""
    deadline = time.monotonic() + SETTLE_S
    while time.monotonic() < deadline:
        before_bytes = daemon.resident_bytes()
        time.sleep(3)
        if before_bytes - MIB < daemon.resident_bytes() < idle_bytes + IDLE_SLACK_BYTES:
            return


def judge(daemon: Server, soak: Soak, idle_bytes: int) -> list[str]:
    """Prints the figures, and gives the faults."""
    peak_bytes, final_bytes = status_bytes(daemon.status(), "VmHWM"), daemon.resident_bytes()
    with graphrun.connect(daemon.address) as client:
        status = client.status()
    steps, refusals = Counter(soak.steps), Counter(soak.refusals)
    print(f"{'kind':20}{'clients':>8}{'steps':>8}{'refused':>8}")
    for kind, count in CLIENTS.items():
        print(f"{kind.__name__:20}{count:8}{steps[kind.__name__]:8}{refusals[kind.__name__]:8}")
    print(
        f"resident MiB: {idle_bytes / MIB:.0f} idle, {peak_bytes / MIB:.0f} at the peak, "
        f"{final_bytes / MIB:.0f} afterwards; the limit is {LIMIT_BYTES // MIB}"
    )
    faults = {
        "no client made a step": not any(steps.values()),
        "resident memory passed the limit": peak_bytes > LIMIT_BYTES,
        "resident memory did not come back": final_bytes > idle_bytes + IDLE_SLACK_BYTES,
        f"state was left behind: {status}": status.sessions or status.handles,
    }
    failures = [f"{count} times: {text}" for text, count in Counter(soak.failures).items()]
    return failures + [fault for fault, found in faults.items() if found]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("minutes", type=float, nargs="?", default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model.save(folder)
        flags = [f"--model=net={folder}/net", f"--memory-limit={LIMIT_BYTES}", "--http=127.0.0.1:0"]
        daemon = Server([*GRAPHRUND, *flags])
        try:
            idle_bytes = daemon.resident_bytes()
            soak = Soak(
                Target(daemon.address, daemon.http_address, folder / "graph.pb", LIMIT_BYTES)
            )
            soak.run(args.minutes * 60, args.seed)
            if (code := daemon.exit_code()) is not None:
                sys.exit(f"the daemon died with status {code}")
            settle(daemon, idle_bytes)
            faults = judge(daemon, soak, idle_bytes)
        finally:
            daemon.stop()
    if faults:
        sys.exit("\n".join(faults))
    print("no wrong answer, and no unexpected error")


if __name__ == "__main__":
    main()
