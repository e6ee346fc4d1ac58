"""A decoder with its cache in handles."""

import statistics
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import grpc
import numpy as np

import graphrun
from bench import exports, onnx_server, peers
from bench.exports import MODELS, Feeds
from bench.harness import Bench, Figure, Target, timed

CONTEXT = 512
STEPS = 8


def call_of(
    client: graphrun.Client, session: graphrun.Session, feeds: Feeds
) -> partial[list[np.typing.NDArray[np.float32]]]:
    """A run that gives every output. A decoder's cache goes in and comes out as handles."""
    fed = {name: client.put(x) if name.startswith("past.") else x for name, x in feeds.items()}
    names = [output.name for output in session.outputs]
    fetches = [graphrun.keep(name) if name.startswith("present.") else name for name in names]
    return partial(session.run, fetches, fed)


def new_length(bench: Bench) -> Iterator[Figure]:
    """a step of distilgpt2 at a length not seen before, beside the same step again"""
    model = MODELS["distilgpt2"]
    if not bench.wants("distilgpt2"):
        return
    with graphrun.connect(bench.graphrund.address) as client, client.load(model.path) as session:
        times = []
        warm = call_of(client, session, model.feeds(1, 1, 31))
        for past in range(32, 160):
            step = call_of(client, session, model.feeds(1, 1, past))
            warm()  # so that neither timed step follows an idle daemon
            times.append((timed(step), timed(step)))
    new, seen = map(statistics.median, zip(*times, strict=True))
    target = Target("cost", "<", 1.05)
    yield Figure("distilgpt2, step at a new length", "ms", new, seen, target, "seen")


def decode_with_handles(
    session: graphrun.Session, tokens: np.typing.NDArray[np.generic], cache: list[graphrun.Handle]
) -> np.typing.NDArray[np.float32]:
    """The last logits of some greedy steps. The cache that they start from stays."""
    names = [spec.name for spec in session.inputs]
    logits_name, *presents = (spec.name for spec in session.outputs)
    fetches = [logits_name, *map(graphrun.keep, presents)]
    past: list[object] = [*cache]
    for _ in range(STEPS):
        logits, *present = session.run(fetches, dict(zip(names, [tokens, *past], strict=True)))
        tokens, past = logits.argmax(-1)[:, None], [*map(graphrun.consume, present)]
    return np.asarray(logits)


def decode_with_bytes(
    channel: grpc.Channel, tokens: np.typing.NDArray[np.generic], cache: bytes
) -> np.typing.NDArray[np.float32]:
    """The same from onnx_server.py. The client never looks into the cache."""
    step = channel.unary_unary(onnx_server.METHOD)
    past: bytes | memoryview = cache
    for length in range(CONTEXT, CONTEXT + STEPS):
        head = np.array([len(tokens), length, *tokens.flat], np.int64)
        reply = memoryview(step(b"".join([head.data, past]), timeout=60))
        cache_bytes = len(cache) // CONTEXT * (length + 1)
        logits = np.frombuffer(reply[:-cache_bytes], np.float32).reshape(len(tokens), -1)
        tokens, past = logits.argmax(-1)[:, None], reply[-cache_bytes:]
    return logits


def decoding(bench: Bench) -> Iterator[Figure]:
    """distilgpt2 after 512 tokens, beside ORT behind a gRPC server that returns the cache"""
    model = MODELS["distilgpt2"]
    if bench.isa or not bench.wants("distilgpt2"):  # ORT cannot be held to an instruction set
        return
    script = Path(onnx_server.__file__)
    peer = bench.start([sys.executable, script, model.path, str(bench.cores)])
    with (
        graphrun.connect(bench.graphrund.address) as client,
        client.load(model.path) as session,
        grpc.insecure_channel(peer.address, onnx_server.OPTIONS) as channel,
    ):
        for batch in bench.batches:
            tokens, *cache = model.feeds(batch, 1, CONTEXT).values()
            ours = partial(decode_with_handles, session, tokens, [*map(client.put, cache)])
            theirs = partial(decode_with_bytes, channel, tokens, np.stack(cache).tobytes())
            if not exports.error(ours(), theirs()) < exports.TOLERANCE:
                raise RuntimeError("distilgpt2 differs from ONNX Runtime")
            our_s, their_s = bench.race(ours, theirs, pause_s=peers.PAUSE_S)
            work, target = f"distilgpt2 after {CONTEXT}, batch {batch}", Target("speedup", ">=", 2)
            yield Figure(work, "ms", our_s / STEPS, their_s / STEPS, target, "ORT served")
