"""The benchmark's frozen Keras networks, on the daemon and in TensorFlow."""

import pytest
import tensorflow as tf

from bench import networks


@pytest.mark.full
@pytest.mark.parametrize("name", networks.NAMES)
def test_logits(graphrund, name):
    graph = networks.load(name).graph()
    with (
        tf.compat.v1.Session(graphrund.target, graph) as ours,
        tf.compat.v1.Session(graph=graph) as oracle,
    ):
        for batch in (1, 3):
            feeds = {networks.INPUT: networks.images(batch, seed=batch)}
            got, want = (session.run(networks.OUTPUT, feeds) for session in (ours, oracle))
            assert got.shape == (batch, 1000)
            assert networks.logit_error(got, want) <= networks.TOLERANCE
