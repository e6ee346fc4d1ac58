"""The smallest model of each family in `keras.applications`, frozen, against TensorFlow."""

import pytest
import tensorflow as tf

from bench import networks
from differential import local_session, remote_session

# The smallest input that each takes.
SIDES = {
    "ConvNeXtTiny": 32,
    "DenseNet121": 32,
    "EfficientNetB0": 32,
    "EfficientNetV2B0": 32,
    "InceptionResNetV2": 75,
    "InceptionV3": 75,
    "MobileNet": 32,
    "MobileNetV2": 32,
    "MobileNetV3Small": 32,
    "NASNetMobile": 32,
    "ResNet50": 32,
    "ResNet50V2": 32,
    "VGG16": 32,
    "Xception": 71,
}


@pytest.mark.full
@pytest.mark.parametrize("name", SIDES)
def test_logits(graphrund, name):
    frozen = tf.compat.v1.GraphDef.FromString(networks.freeze(name, SIDES[name]))
    feeds = {networks.INPUT: networks.images(2, seed=4, side=SIDES[name])}
    with tf.Graph().as_default():
        tf.import_graph_def(frozen, name="")
        with remote_session(graphrund) as ours, local_session() as oracle:
            got, want = (session.run(networks.OUTPUT, feeds) for session in (ours, oracle))
    assert got.shape == (2, 1000)
    assert networks.logit_error(got, want) <= networks.TOLERANCE
