"""ONNX models under load, beside the peers' settings for throughput in this process."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import graphrun
from bench import exports, peers, servers, zoo
from bench.harness import Bench, Figure, Target
from bench.replays import Replay, run_of, tally

TITLES = ("ResNet-50", "MobileNetV2", "MiniLM, 128 tokens", "LSTM 2x256, 100 steps", "MLP")
CLIENTS, CROWD = 8, 64


def threads_rate(calls: list[peers.Call], seconds: float) -> float:
    start = time.perf_counter()

    def repeat(call: peers.Call) -> float:
        count = 0
        while (elapsed := time.perf_counter() - start) < seconds:
            call()
            count += 1
        return count / elapsed

    with ThreadPoolExecutor(len(calls)) as pool:
        return sum(pool.map(repeat, calls))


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
        "ORT": partial(threads_rate, [single] * bench.cores),
        "OpenVINO": partial(queue_rate, peers.openvino_queue(path, feeds, bench.cores)),
    }
    if bench.isa:
        del theirs["ORT"]  # it cannot be held to an instruction set
    with Bench(bench.settings) as own:
        daemon = own.start([*servers.GRAPHRUND, f"--model=m={path}"])
        output = session.get_outputs()[0].name
        replay = run_of(daemon.address, "m", output, feeds)
        reply = replay.send()
        clients = [own.enter_context(graphrun.connect(daemon.address)) for _ in range(CLIENTS)]
        calls: list[peers.Call] = [partial(each.open("m").run, output, feeds) for each in clients]
        for got in replay.output(reply), *(call() for call in calls):
            if not exports.error(got, want) < case.tolerance:
                raise RuntimeError(f"{case.title} differs from ONNX Runtime")
        echo = Replay(own.echo.address, "/bench.Floor/Echo", replay.request, bytes)
        ours = [
            partial(threads_rate, calls),
            *(partial(our_rate, replay, reply, count) for count in (CLIENTS, CROWD)),
            partial(our_rate, echo, echo.request, CLIENTS),
        ]
        sides = [*ours, *theirs.values()]
        turn_s = bench.seconds / bench.repeats / len(sides)
        local, plain, crowded, echoed, *rates = bench.repeat(*(partial(s, turn_s) for s in sides))
    *others, (best_rate, best) = sorted(zip(rates, theirs, strict=True))
    note = "; ".join(f"{name} {each:.0f} /s" for each, name in others)
    figure = partial(Figure, unit="/s", target=Target("speedup", ">=", 1))
    beside = partial(figure, peer=best_rate, peer_name=best)
    yield beside(f"{case.title}, {CLIENTS} clients", ours=local, note=note)
    yield beside(
        f"{case.title}, {CLIENTS} over gRPC", ours=plain, note=f"a bare echo {echoed:.0f} /s"
    )
    yield figure(
        f"{case.title}, {CROWD} over gRPC", ours=crowded, peer=plain, peer_name="8 clients"
    )


def throughput(bench: Bench) -> Iterator[Figure]:
    """ONNX models from 8 local clients, and 8 and 64 over gRPC, beside the peers' best rate"""
    for case in zoo.TUNED:
        if case.title in TITLES and bench.wants(case.title):
            yield from race(bench, case)
