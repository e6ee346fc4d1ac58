"""Many clients at once, from the benchmark's load generator, which must notice a wrong reply."""

import dataclasses

import numpy as np
import pytest
import tensorflow as tf

from bench import replays, serving_rows
from daemons import BUILD, Daemon


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    versions = tmp_path_factory.mktemp("versions")
    model = serving_rows.tiny_model(versions / "1")
    daemon = Daemon("--http", "127.0.0.1:0", "--model", f"m={versions}")
    yield model, replays.Inference(daemon.address, daemon.http_address, "m", model.graph, model.x)
    daemon.stop()


def tally(replay, replies, clients):
    with replay.load(replies, clients, 0.02, BUILD) as generator:
        return replays.tally(generator)


@pytest.mark.parametrize("protocol", replays.PROTOCOLS)
def test_64_clients_get_the_right_reply(served, protocol):
    model, inference = served
    replay = replays.PROTOCOLS[protocol](inference)
    seen = tally(replay, [b"another", model.checked_reply(replay)], 64)
    assert seen.calls >= 64
    assert seen.failures == 0


def test_long_runs_that_take_turns_get_the_right_reply(tmp_path):
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((rows, 512), np.float32) for rows in (128, 512))
    model = serving_rows.Model.save(lambda x: tf.reduce_max(x @ w, 1), x, tmp_path / "1")
    daemon = Daemon("--threads", "1", "--model", f"m={tmp_path}")
    try:
        replay = replays.Inference(daemon.address, "", "m", model.graph, x).kserve()
        assert tally(replay, [model.checked_reply(replay)], 16).failures == 0
    finally:
        daemon.stop()


@pytest.mark.parametrize("protocol", ["KServe gRPC", "KServe binary"])
def test_wrong_bytes_and_errors_are_failures(served, protocol):
    model, inference = served
    replay = replays.PROTOCOLS[protocol](inference)
    reply = model.checked_reply(replay)
    seen = tally(replay, [reply[:-1] + bytes([reply[-1] ^ 1])], 2)
    assert seen.failures == seen.calls + 2  # the untimed calls count too

    unknown = replays.PROTOCOLS[protocol](dataclasses.replace(inference, model="absent"))
    seen = tally(unknown, [unknown.send() if unknown.method == replays.HTTP else b""], 2)
    assert seen.failures == seen.calls + 2
