"""Short runs through shared memory, as docs/protocol.md describes them, and from our own client.

The daemon uses a hatch only when it is otherwise idle, and waits there for only a moment. So each
test checks every outcome, and repeats until it has seen the one that it is about.
"""

import mmap
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import grpc
import numpy as np
import pytest

import graphrun
import native
import principals
from daemons import PATIENCE_S
from native import pb, v1

CLOSED, ASKED, ANSWERED, LEFT, DOZING = range(5)
HATCH_BYTES = 32 << 10


class Hatch:
    def __init__(self, client, size_bytes=HATCH_BYTES):
        tray = client.stub.OpenTray(pb.OpenTrayRequest(size_bytes=size_bytes))
        with Path(f"/proc/{tray.pid}/fd/{tray.fd}").open("r+b") as file:
            self.memory = mmap.mmap(file.fileno(), 0)
        self.id, self.words = tray.tray, memoryview(self.memory).cast("I")
        self.opened = time.monotonic()

    def is_fresh(self):
        """A pause of the test may have let an older one end."""
        return time.monotonic() < self.opened + 1

    def answer(self):
        return value_of(pb.RunResponse.FromString(self.memory[8 : 8 + self.words[1]]))

    def start(self, client, session, x, state=ASKED):
        """A call, as the stream of its replies, since it may have none."""
        self.words[0] = state
        run = client.channel.unary_stream("/graphrun.GraphRun/Run")
        headers = [("authorization", f"Bearer {client.token}")]
        return run(request_of(session, x, hatch=self.id), PATIENCE_S, headers)

    def ask_again(self, request, size_bytes):
        """Does nothing unless the daemon is found watching, and even then may be too late."""
        give_up = time.monotonic() + 0.02
        while self.words[0] == ASKED and time.monotonic() < give_up:
            os.sched_yield()
        if self.words[0] == ANSWERED:
            self.memory[8 : 8 + len(request)] = request
            self.words[1], self.words[0] = size_bytes, LEFT


def request_of(session, x, **fields):
    feeds = {"x": np.asarray(x, np.float32)}
    return native.run_request(session, "plus", feeds, **fields).SerializeToString()


def value_of(reply):
    return native.to_array(reply.tensors[0]).tolist()


def replies(call):
    return [value_of(pb.RunResponse.FromString(reply)) for reply in call]


def tries():
    deadline = time.monotonic() + 4 * PATIENCE_S
    while time.monotonic() < deadline:
        yield
    pytest.fail("the daemon never took the hatch")


@pytest.fixture(scope="module")
def lone(tmp_path_factory):
    """A daemon with no other callers."""
    with principals.start(tmp_path_factory.mktemp("hatch")) as daemon:
        yield daemon


@pytest.mark.parametrize("waiting", [ASKED, DOZING])
def test_an_answer_comes_by_the_hatch_or_by_the_call(lone, waiting):
    with principals.Principal(lone, "alice") as alice, principals.Principal(lone, "bob") as bob:
        session, other = alice.open(), bob.open()
        hatch = Hatch(alice)
        for _ in tries():
            hatch = hatch if hatch.is_fresh() else Hatch(alice)
            if not (got := replies(hatch.start(alice, session, 1, waiting))):
                break
            assert got == [2]
        assert (hatch.words[0], hatch.answer()) == (CLOSED, 2)

        assert replies(hatch.start(bob, other, 5)) == [6]
        assert replies(hatch.start(alice, session, 5, LEFT)) == [6]
        assert replies(hatch.start(alice, session, [5] * 9000, waiting)) == [[6] * 9000]
        assert hatch.words[0] == LEFT or not hatch.is_fresh()
        assert replies(Hatch(alice, 64).start(alice, session, 5)) == [6]
        assert hatch.answer() == 2


@pytest.mark.full
@pytest.mark.parametrize("is_sound", [True, False])
def test_a_further_request_is_answered_or_refused(lone, is_sound):
    with principals.Principal(lone, "alice") as alice:
        session, hatch = alice.open(), Hatch(alice)
        request = request_of(session, 7)
        for _ in tries():
            hatch = hatch if hatch.is_fresh() else Hatch(alice)
            call = hatch.start(alice, session, 1)
            hatch.ask_again(request, len(request) if is_sound else 2**32 - 1)
            try:
                got = replies(call)
            except grpc.RpcError as error:
                assert not is_sound and error.code() == grpc.StatusCode.INVALID_ARGUMENT
                break
            if got == [8] and is_sound:
                break
            assert got in ([], [2])


def test_hatches_leave_trays_for_tensors(start_daemon):
    with grpc.insecure_channel(start_daemon().address) as channel:
        method = channel.unary_unary("/graphrun.GraphRun/OpenTray")

        def open_tray(size_bytes):
            return method(pb.OpenTrayRequest(size_bytes=size_bytes).SerializeToString())

        with pytest.raises(grpc.RpcError, match="limited to 64"):
            for _ in tries():
                open_tray(HATCH_BYTES)
        assert pb.OpenTrayResponse.FromString(open_tray(2**20)).tray


def churn(session, client, seed, runs):
    random = np.random.default_rng(seed)
    for i in range(runs):
        x = np.full(3, i, np.float32)
        match random.integers(100):
            case 0:
                x = np.full(random.choice([2000, 4000, 9000]), i, np.float32)
            case 1:
                kept = session.run(graphrun.keep("plus"), {"x": x})
                np.testing.assert_array_equal(kept.numpy(), x + 1)
            case 2:
                assert session.run("plus", {"x": client.put(x)}, timeout=PATIENCE_S)[0] == i + 1
            case 3:
                assert session.profile("plus", {"x": x})[1][0].node == "plus"
            case 5 | 6 | 7:  # long enough for the client to doze
                x = np.full(2**19, i, np.float32)
            case 4 if i > runs * 0.8:
                with pytest.raises(graphrun.Error, match="pair"):
                    session.run("sum", {"x": x})
        plus, column = session.run(["plus", "column"], {"x": x})
        assert plus.tobytes() == column.tobytes() == (x + 1).tobytes()


def test_a_hatch_is_answered_during_another_run(lone):
    with v1.Graph().as_default() as graph:
        v1.identity(v1.while_loop(lambda x: x > 0, lambda x: x + 1, [1.0]), "never")
    with (
        principals.Principal(lone, "alice") as alice,
        graphrun.connect(lone.address, token=principals.TOKENS["bob"]) as bob,
        bob.load(graph.as_graph_def().SerializeToString()) as endless,
    ):
        running = endless.run_async("never")
        session, hatch, answers = alice.open(), Hatch(alice), 0
        for _ in tries():
            hatch = hatch if hatch.is_fresh() else Hatch(alice)
            answers += not replies(hatch.start(alice, session, 1))
            if answers == 20:
                break
        assert hatch.answer() == 2 and not running.done()
        running.cancel()


@pytest.mark.parametrize("threads", [1, 3, 12])
def test_quick_runs_among_other_calls(graphrund, threads):
    with (
        graphrun.connect(graphrund.address) as client,
        client.load(native.ARITHMETIC.SerializeToString()) as session,
        ThreadPoolExecutor(threads) as pool,
    ):
        list(pool.map(lambda seed: churn(session, client, seed, 1200 // threads), range(threads)))


def count_runs(client, runs):
    """They take from microseconds to milliseconds, so the client spins, dozes or leaves."""
    with v1.Graph().as_default() as graph:
        count = v1.Variable(0, name="count")
        work = v1.reduce_sum(v1.sin(v1.range(v1.placeholder(np.float32, [], "size"))))
        with v1.control_dependencies([work]):
            v1.identity(count.assign_add(1), "next")
    sizes = np.random.default_rng(0).choice(
        [1, 2**16, 2**19, 2**22], runs, p=[0.9, 0.06, 0.038, 0.002]
    )
    with client.load(graph.as_graph_def().SerializeToString()) as session:
        session.run(count.initializer.name)
        return [session.run("next", {"size": size}) for size in sizes.astype(np.float32)]


def test_each_quick_run_happens_once_and_gets_its_own_answer(graphrund):
    with graphrun.connect(graphrund.address) as client:
        assert count_runs(client, 1500) == list(range(1, 1501))


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_quick_runs_notice_that_the_daemon_has_gone(start_daemon, end):
    daemon = start_daemon()
    with closing(graphrun.connect(daemon.address)) as client, ThreadPoolExecutor(1) as pool:
        session = client.load(native.ARITHMETIC.SerializeToString())
        with pytest.raises(graphrun.Error):
            for i in range(2**24):
                assert session.run("plus", {"x": np.float32(i)}) == i + 1
                if i == 500:
                    ended = pool.submit(getattr(daemon, end))
        ended.result()
