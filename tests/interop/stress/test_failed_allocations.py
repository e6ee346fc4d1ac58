"""Each allocation of a scenario fails in turn: see docs/robustness.md."""

import os
import random
import subprocess
from functools import partial

import grpc
import numpy as np
import pytest

import small_models
from daemons import BUILD, PATIENCE_S, until
from faults import MOST_POINTS, Faults, NoMemory
from master_wire import Refused, field, node, tensor
from master_wire import graph as graph_of
from native import ARITHMETIC, MIB, Keep, pb
from protocols import PROTOCOLS, Caller
from repositories import QUICKLY, adder, config, put
from small_models import MAKERS, Model

X = np.array([[1, 2, 3, 4]], np.float32)
FLOAT = "type: DT_FLOAT"
NEGATION = node("minus", "Neg", "plus", T=FLOAT)
SAMPLE = 5
PLACE_FRAMES = 4  # that tell one place in the code from another


class Bench:
    """A daemon, and the means to make its allocations fail."""

    def __init__(self, faults, caller, models):
        self.caller, self.stub, self.models = caller, caller.stub, models
        self.insist = faults.insist

    def used_bytes(self):
        return self.stub.GetStatus(pb.GetStatusRequest()).memory_bytes

    def close(self, session):
        self.insist(self.stub.CloseSession, pb.CloseSessionRequest(session=session))

    def master(self, method, *args):
        def call():
            try:
                return getattr(self.caller.master, method)(*args)
            except Refused as error:
                if str(error).startswith("RESOURCE_EXHAUSTED"):
                    raise NoMemory from error
                raise

        return self.insist(call)


# ---- Scenarios. Each ends all that it makes.


def load_and_run(name, b):
    model = b.models[name]
    request = pb.CreateSessionRequest(model=model.message())
    session = b.insist(b.stub.CreateSession, request).session
    model.check(X, b.insist(b.caller.run, session, "y", {"x": X}))
    b.close(session)


def keep_save_and_extend(b):
    session = b.insist(b.caller.open)
    fed = b.insist(b.caller.upload, X, 8)
    kept = b.insist(b.caller.run, session, {"a": Keep("plus"), "b": [Keep("square")]}, {"x": fed})
    saved = b.insist(b.stub.SaveHandle, pb.SaveHandleRequest(handle=kept["a"].id, name="saved"))
    graph = pb.Graph(data=graph_of([NEGATION]).SerializeToString())
    request = pb.ExtendSessionRequest(session=session, graph=graph, version=1)
    assert b.insist(b.stub.ExtendSession, request).version == 1
    assert (b.insist(b.caller.run, session, "minus", {"x": {"handle": "saved"}}) == -X - 2).all()
    assert (b.insist(b.caller.download, kept["b"][0].id) == (X + 1) ** 2).all()
    assert len(b.insist(b.stub.ListHandles, pb.ListHandlesRequest()).handles) == 4
    for handle in fed, kept["a"], kept["b"][0], saved:
        b.insist(b.caller.release, handle)
    b.close(session)


def tensorflow_session(b):
    session = b.master("create", *ARITHMETIC.node)
    assert b.master("extend", session, 0, NEGATION) == 1
    fed = {"x:0": tensor("dtype: DT_FLOAT float_val: 2")}
    assert b.master("run", session, ["minus:0"], fed) == {"minus:0": -3}
    b.master("call", "CloseSession", field(1, session))


def serve_and_withdraw(b):
    model = b.models["onnx_loop"]
    label = 'version_labels { key: "stable" value: 1 }'
    b.insist(b.caller.reload, config(fresh=(model.path.parent, label)))
    model.check(X, b.insist(b.caller.predict, "fresh", X))
    b.insist(b.caller.reload, config())


def request(protocol, b):
    b.models["saved_model"].check(X, b.insist(protocol, b.caller, "m", X))


def scrape(b):
    assert b"graphrun_" in b.insist(b.caller.ask, "/metrics")


SCENARIOS = {
    **{name: partial(load_and_run, name) for name in MAKERS},
    **{
        f.__name__: f
        for f in (keep_save_and_extend, tensorflow_session, serve_and_withdraw, scrape)
    },
    "save_durably": keep_save_and_extend,
    **{protocol.__name__: partial(request, protocol) for protocol in PROTOCOLS},
}


# ---- Sweeps


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    def remembering(model):
        want = model.want(X)
        return Model(model.path, lambda _: want)

    made = small_models.make_all(tmp_path_factory.mktemp("models"))
    return {name: remembering(model) for name, model in made.items()}


@pytest.fixture(params=["sample", pytest.param("thorough", marks=pytest.mark.full)])
def is_thorough(request):
    return request.param == "thorough"


def faults_of(program, is_thorough, folder):
    build = BUILD.with_name("sanitize") if is_thorough else BUILD
    return Faults(build / "tests/robustness" / program, folder)


def choose(stacks, is_thorough):
    """Pairs of a point and how many allocations fail from there: one, or all that follow."""
    rng = random.Random(0)
    places = list({stack[:PLACE_FRAMES]: point for point, stack in enumerate(stacks)}.values())
    if is_thorough and os.environ.get("GRAPHRUN_EVERY_POINT"):
        return [(point, 1) for point in range(len(stacks))] + [(p, MOST_POINTS) for p in places]
    if not is_thorough:
        places = rng.sample(places, min(SAMPLE, len(places)))
    return [(point, rng.choice([1, MOST_POINTS])) for point in places]


def sweep(faults, scenario, is_thorough, check_after=lambda: None):
    stacks = faults.survey(scenario)
    trials = choose(stacks, is_thorough)
    for point, count in trials:
        try:
            with faults.failing(point, count):
                scenario()
            check_after()
        except Exception as error:
            error.add_note(f"{count} failed from point {point}:\n{faults.describe(stacks[point])}")
            raise
    print(f"{len(stacks)} points, {len(trials)} trials, {faults.refusals} refusals")
    assert faults.refusals


@pytest.mark.parametrize("name", SCENARIOS)
def test_daemon(name, is_thorough, models, start_daemon, tmp_path):
    faults = faults_of("failing_daemon", is_thorough, tmp_path)
    served = models["saved_model"].path
    daemon = start_daemon(
        "--http=127.0.0.1:0",
        f"--model=m={served}",
        f"--config-reload-root={served.parents[1]}",
        "--file_system_poll_wait_seconds=0",
        *([f"--state-dir={tmp_path}/state"] if name == "save_durably" else []),
        program=faults.program,
        env=faults.env,
    )
    with Caller(daemon) as caller:
        bench = Bench(faults, caller, models)
        scenario = partial(SCENARIOS[name], bench)
        scenario()  # fills the caches and tables that outlive it
        start_bytes = bench.used_bytes()
        sweep(
            faults,
            scenario,
            is_thorough,
            lambda: until(lambda: bench.used_bytes() <= start_bytes),
        )


def test_client_library(is_thorough, models, graphrund, tmp_path):
    faults = faults_of("failing_client", is_thorough, tmp_path)
    model = models["saved_model"]

    def call():
        done = subprocess.run(
            [faults.program, graphrund.address, model.path],
            env=os.environ | faults.env,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert not done.stderr
        if done.returncode == grpc.StatusCode.RESOURCE_EXHAUSTED.value[0]:
            raise NoMemory(done.stdout)
        assert done.returncode == 0, done.stdout
        for y in np.loadtxt(done.stdout.splitlines()).T:
            model.check(X, y[None])

    sweep(faults, partial(faults.insist, call), is_thorough)


@pytest.mark.full
def test_a_version_that_lacked_memory_is_tried_again(start_daemon, tmp_path):
    put(tmp_path, 1)
    flags = "--http=127.0.0.1:0", "--memory-limit=100M", f"--model=m={tmp_path}"
    with Caller(start_daemon(*QUICKLY, *flags)) as caller:
        handle = caller.upload(np.zeros(48 * MIB, np.uint8))
        put(tmp_path / "draft", 2, adder(2, 28 * MIB // 4))
        (tmp_path / "draft/2").rename(tmp_path / "2")
        until(lambda: b"RESOURCE_EXHAUSTED" in caller.ask("/v1/models/m"))
        assert caller.predict("m", np.zeros(1, np.float32)) == 1
        caller.release(handle)
        until(lambda: caller.predict("m", np.zeros(1, np.float32)) == 2)
