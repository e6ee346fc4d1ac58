"""Single ops through the daemon, beside the fastest engine in this process that has them."""

import math
import re
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import graphrun
from bench import peers
from bench.harness import Bench, Figure, Target, timed
from bench.op_cases import SIZES, Case, Fed, cases, values
from bench.op_tensorflow import Draw, RawCase, raw_cases

TARGET = Target("cost", "<=", 1.5)
RUNS, TURN_S = 16, 0.01  # a side stops at whichever comes first
ROUNDS = 3  # at most, for a case that misses
TOLERANCES = {"float16": 2e-3, "float32": 2e-3, "float64": 1e-10}  # long sums drift this far
KERNELS = Path(__file__).parents[2] / "kernels"
NUMERIC = ("array", "image", "math", "nn", "random", "scatter", "sparse")


def least_seconds(call: Callable[[], object]) -> float:
    end = time.perf_counter() + TURN_S
    times = [timed(call)]
    while len(times) < RUNS and time.perf_counter() < end:
        times.append(timed(call))
    return min(times)


def agree(got: Any, want: Any) -> bool:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return False
    if np.array_equal(got, want):
        return True
    tolerance = TOLERANCES.get(want.dtype.name, 0)
    if not tolerance:
        return False
    error = got - want
    return bool(max(error.max(), -error.min()) <= tolerance * max(want.max(), -want.min()))


class Sweep:
    def __init__(self, bench: Bench, client: graphrun.Client, folder: Path) -> None:
        self.bench, self.client, self.path = bench, client, folder / "op.onnx"
        self.handle = lru_cache(8)(self.put)
        self.kernels: set[str] = set()

    def put(self, fed: Fed) -> graphrun.Handle:
        return self.client.put(values(fed))

    def onnx_peers(self, case: Case, *, both: bool) -> tuple[list[Any], dict[str, float]]:
        """The right answers, and each peer's time. Their threads end with them, and cannot spin."""
        feeds = {name: values(fed) for name, fed in case.feeds.items()}
        run = partial(peers.onnx_runtime(self.path, self.bench.cores).run, None, feeds)
        want = run()
        times = {} if self.bench.isa else {"ORT": least_seconds(run)}
        del run
        with suppress(RuntimeError):  # it lacks the op
            if both:
                compiled = peers.openvino(self.path, feeds, self.bench.cores)
                request = peers.request_of(compiled, feeds)
                got, seconds = request(), least_seconds(request)
                # It computes 64-bit types in 32 bits, and does not count if that shows.
                if seconds < times.get("ORT", math.inf) and all(map(agree, got.values(), want)):
                    times["OpenVINO"] = seconds
        return want, times

    def measure(self, case: Case | RawCase, work: str, target: Target | None) -> Figure:
        if isinstance(case, Case):
            model, outputs, setup = case.model().SerializeToString(), case.outputs, []
            self.path.write_bytes(model)
            want, times = self.onnx_peers(case, both=target is not None)
        else:
            (model, outputs), setup, call = case.graph(), ["init"], case.eager()
            want = [np.asarray(result) for result in tf.nest.flatten(call())]
            times = {"TensorFlow": least_seconds(call)}
        feeds = {
            name: self.handle(x) if isinstance(x, Fed) else self.client.put(x)
            for name, x in case.feeds.items()
        }
        with self.client.load(model) as session:
            if setup:
                session.run(setup)
            got, steps = session.profile(outputs, feeds)
            if not isinstance(case, Draw) and not all(map(agree, got, want)):
                raise RuntimeError(f"{work} differs from its peer")
            run = partial(session.run, [graphrun.keep(name) for name in outputs], feeds)
            run()
            seconds = least_seconds(run)
        self.kernels |= {step.kernel.lower() for step in steps}
        note = " ".join(step.kernel for step in steps)
        if not times:
            return Figure(work, "us", seconds, note=note)
        best = min(times, key=times.__getitem__)
        return Figure(work, "us", seconds, times[best], target, best, note)

    def race(self, case: Case | RawCase, work: str, target: Target | None) -> Figure:
        """A turn is short enough for noise to spoil it. So after a miss both sides get more."""
        figure = self.measure(case, work, target)
        for _ in range(ROUNDS - 1):
            if not figure.target or figure.met(figure.target):
                break
            again = self.measure(case, work, target)
            best = min(figure, again, key=lambda each: each.peer)
            figure = replace(best, ours=min(figure.ours, again.ours))
        return figure

    def untimed(self) -> list[str]:
        """The numeric core ops that were no step of any case. Some are views, or were fused."""
        headers = (path.read_text() for name in NUMERIC for path in (KERNELS / name).rglob("*.h"))
        lists = re.findall(r"extern const grun_op ([^;]+);", "".join(headers))
        ops = re.findall(r"grun_op_(?:bit_)?(\w+)", " ".join(lists))
        return sorted(op for op in ops if op.replace("_", "") not in self.kernels)


def ops(bench: Bench) -> Iterator[Figure]:
    """single ops from handles to handles, beside ORT, OpenVINO or TensorFlow, and the misses"""
    every: list[tuple[Case | RawCase, str]] = [(c, size) for size in SIZES for c in cases(size)]
    every += [(case, "large") for case in raw_cases()]
    judged = []
    with graphrun.connect(bench.graphrund.address) as client, tempfile.TemporaryDirectory() as tmp:
        sweep = Sweep(bench, client, Path(tmp))
        for case, size in every:
            if bench.wants(work := f"{case.title}, {size}"):
                # A small case times the round trip.
                figure = sweep.race(case, work, None if size == "small" else TARGET)
                judged += [figure] if figure.target else []
                yield figure
    misses = sorted((each for each in judged if not each.met(TARGET)), key=lambda f: f.speedup)
    note = "" if bench.settings.only else f"no case runs {', '.join(sweep.untimed())}"
    met, goal = len(judged) - len(misses), Target("value", ">=", len(judged))
    yield Figure(f"ops within {TARGET.bound}x", "", met, target=goal, note=note)
    for miss in misses:
        yield replace(miss, work=f"{1 / miss.speedup:.2f}x: {miss.work}")
