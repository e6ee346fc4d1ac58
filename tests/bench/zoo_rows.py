"""ONNX models through the daemon, beside the faster of two engines in this process."""

import statistics
from collections.abc import Iterator
from dataclasses import replace

import graphrun
from bench import ceilings, exports, peers, zoo
from bench.harness import Bench, Figure, Target, amount
from bench.onnx_rows import call_of


def race(bench: Bench, case: zoo.Case, batch: int) -> Figure:
    path, feeds = case.model.path, case.feeds(batch)
    theirs = peers.calls(path, feeds, bench.cores)
    want = peers.literal_answer(path, feeds) if case.quantised else theirs["ORT"]()[0]
    wrong = [n for n, call in theirs.items() if not exports.error(call()[0], want) < case.tolerance]
    if bench.isa:
        del theirs["ORT"]  # it cannot be held to an instruction set
    with graphrun.connect(bench.graphrund.address) as client, client.load(path) as session:
        ours = call_of(client, session, feeds)
        if not exports.error(ours()[0], want) < case.tolerance:
            raise RuntimeError(f"{case.title} differs from ONNX Runtime")
        our_s, *their_s = bench.race(ours, *theirs.values(), pause_s=peers.PAUSE_S)
    (best_s, best), *others = sorted(zip(their_s, theirs, strict=True))
    notes = [f"{name} {amount(seconds, 'ms')}" for seconds, name in others]
    notes += [f"{name}'s answer is off" for name in wrong]
    notes.append(ceilings.share(bench, path, feeds, our_s))
    work, target = f"{case.title}, batch {batch}", Target("speedup", ">=", 0.9)
    return Figure(work, "ms", our_s, best_s, target, best, "; ".join(notes))


def group(bench: Bench, cases: list[zoo.Case], title: str) -> Iterator[Figure]:
    figures = []
    for batch in bench.batches:
        for case in cases:
            if bench.wants(case.title):
                figures.append(race(bench, case, batch))
                yield figures[-1]
    if len(figures) > 1:
        ours = statistics.geometric_mean(figure.ours for figure in figures)
        theirs = statistics.geometric_mean(figure.peer for figure in figures)
        mean = Figure(f"{title}, geometric mean", "ms", ours, theirs, peer_name="the faster")
        yield replace(mean, target=Target("speedup", ">=", 1.2))


def tuned(bench: Bench) -> Iterator[Figure]:
    """ONNX models from the Python client, beside ONNX Runtime (ORT) and OpenVINO in process"""
    return group(bench, zoo.TUNED, "tuned models")


def held_out(bench: Bench) -> Iterator[Figure]:
    """the same for models that nothing was tuned to"""
    return group(bench, zoo.HELD_OUT, "held-out models")
