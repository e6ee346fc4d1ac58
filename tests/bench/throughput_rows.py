"""ONNX models under load, beside the peers' settings for throughput in this process."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bench import exports, peers, servers, zoo
from bench.harness import Bench, Figure, Target
from bench.replays import Replay, run_of, tally

TITLES = ("ResNet-50", "MobileNetV2", "MiniLM, 128 tokens", "LSTM 2x256, 100 steps", "MLP")
CLIENTS, CROWD = 8, 64


def threads_rate(call: peers.Call, threads: int, seconds: float) -> float:
    start = time.perf_counter()

    def repeat(_: int) -> float:
        count = 0
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            count += 1
        return count / elapsed

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(repeat, range(threads)))


def queue_rate(queue: Any, seconds: float) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < seconds:
        queue.start_async()
        count += 1
    queue.wait_all()
    return count / (time.perf_counter() - start)


def our_rate(replay: Replay, reply: bytes, clients: int, seconds: float) -> float:
    with replay.load([reply], clients, seconds) as generator:
        figures = tally(generator)
    if figures.failures:
        raise RuntimeError(f"calls failed with {clients} clients")
    return figures.per_s


def race(bench: Bench, case: zoo.Case) -> Iterator[Figure]:
    path, feeds = case.model.path, case.feeds(1)
    session = peers.onnx_runtime(path, 1)
    single = partial(session.run, None, feeds)
    want = peers.literal_answer(path, feeds) if case.quantised else single()[0]
    theirs = {
        "ORT": partial(threads_rate, single, bench.cores),
        "OpenVINO": partial(queue_rate, peers.openvino_queue(path, feeds, bench.cores)),
    }
    if bench.isa:
        del theirs["ORT"]  # it cannot be held to an instruction set
    with Bench(bench.settings) as own:
        daemon = own.start([*servers.GRAPHRUND, f"--model=m={path}"])
        replay = run_of(daemon.address, "m", session.get_outputs()[0].name, feeds)
        reply = replay.send()
        if not exports.error(replay.output(reply), want) < case.tolerance:
            raise RuntimeError(f"{case.title} differs from ONNX Runtime")
        turn_s = bench.seconds / bench.repeats / (2 + len(theirs))
        ours, crowded, *rates = bench.repeat(
            *(partial(our_rate, replay, reply, clients, turn_s) for clients in (CLIENTS, CROWD)),
            *(partial(rate, turn_s) for rate in theirs.values()),
        )
    *others, (best_rate, best) = sorted(zip(rates, theirs, strict=True))
    note = "; ".join(f"{name} {each:.0f} /s" for each, name in others)
    target = Target("speedup", ">=", 1)
    yield Figure(f"{case.title}, {CLIENTS} clients", "/s", ours, best_rate, target, best, note)
    yield Figure(f"{case.title}, {CROWD} clients", "/s", crowded, ours, target, "8 clients")


def throughput(bench: Bench) -> Iterator[Figure]:
    """ONNX models from 8 and 64 compiled clients, beside the peers' best rate in process"""
    for case in zoo.TUNED:
        if case.title in TITLES and bench.wants(case.title):
            yield from race(bench, case)
