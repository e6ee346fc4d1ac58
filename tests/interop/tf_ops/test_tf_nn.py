"""Identities, matrix products and the neural-network ops, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from differential import DTYPES, FLOATS, Const, bfloat16, case, op, sample
from nn_cases import FORMATS, in_both_layouts, pick, sizes, spoiled, widened, window


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def undilated(name):
    """An oracle that spreads the filter with zeros, for kernels that ignore or refuse dilations."""

    def oracle(filter, dilations, **kwargs):
        for axis, dilation in enumerate(dilations[1:-1]):
            size = tf.shape(filter)[axis]
            spread = tf.range((size - 1) * dilation + 1)
            padded = tf.concat([filter, tf.zeros_like(filter)], axis)
            taken = tf.where(tf.equal(spread % dilation, 0), spread // dilation, size)
            filter = tf.gather(padded, taken, axis=axis)
        return getattr(tf.raw_ops, name)(filter=filter, **kwargs)

    return oracle


def test_identities(check, rng):
    values = [sample(rng, (2, 3), dtype) for dtype in DTYPES]
    names = ["Identity", "StopGradient", "PreventGradient"]
    cases = [op(name, input=x) for name in names for x in values]
    cases += [op("Snapshot", input=values[3]), op("IdentityN", input=values)]
    cases += [op("Identity", input=Const(x)) for x in values]
    cases += [op("PlaceholderWithDefault", input=Const(x), shape=[2, None]) for x in values]
    check(each.within(0) for each in cases)


def test_matmul(check, rng):
    cases = []
    for dtype, ta, tb in itertools.product([*FLOATS, np.int32, np.int64], *[(False, True)] * 2):
        m, k, n = sizes(rng, 1, 20, 3)
        a = sample(rng, (k, m) if ta else (m, k), dtype)
        b = sample(rng, (n, k) if tb else (k, n), dtype)
        for operand in (b, Const(b)):
            product = op("MatMul", a=a, b=operand, transpose_a=ta, transpose_b=tb)
            cases.append(widened(product) if dtype in FLOATS else product)
    for m, k, n in [(0, 3, 2), (2, 0, 3), (2, 3, 0)]:
        cases.append(op("MatMul", a=sample(rng, (m, k)), b=sample(rng, (k, n))))
    a, b = sample(rng, (6, 5)), sample(rng, (5, 7))

    def reshaped(a, shape, b):
        return tf.raw_ops.MatMul(a=tf.reshape(a, shape), b=b)

    check(
        [
            *cases,
            op("MatMul", a=spoiled(rng, a), b=b),
            op("MatMul", a=a, b=Const(spoiled(rng, b))),
            op("MatMul", a=a, b=a).refused("5.*6"),
            op("MatMul", a=a[None], b=b).refused("first matrix"),
            op("MatMul", a=a, b=b[:, 0]).refused("second matrix"),
            case(reshaped, a, np.int32([6, 5]), b),
            case(reshaped, a, np.int32([2, 3, 5]), b).refused(),
        ]
    )


def test_batch_matmul(check, rng):
    cases = []
    batches = [((), ()), ((3,), (3,)), ((2, 3), (2, 3)), ((0,), (0,))]
    broadcasts = [((2, 1), (3,)), ((), (4,)), ((2, 3), ())]
    for (first, second), ax, ay in itertools.product(batches + broadcasts, *[(False, True)] * 2):
        m, k, n = sizes(rng, 1, 9, 3)
        dtype = pick(rng, np.float32, np.float32, np.float64, np.int32)
        x = sample(rng, (*first, *((k, m) if ax else (m, k))), dtype)
        y = sample(rng, (*second, *((n, k) if ay else (k, n))), dtype)
        names = ["BatchMatMulV2"] + ["BatchMatMul"] * (first == second)
        cases += [op(name, x=x, y=pick(rng, y, Const(y)), adj_x=ax, adj_y=ay) for name in names]
    for tx, ty in [(np.int8, np.int8), (np.uint8, np.int8), (np.int32, np.int32)]:
        x, y = sample(rng, (2, 3, 40), tx), sample(rng, (40, 2), ty)
        cases.append(op("BatchMatMulV3", x=x, y=y, Tout=tf.int32))
    x = sample(rng, (2, 3, 3))
    check(
        [
            *cases,
            op("BatchMatMulV2", x=x, y=sample(rng, (3, 3, 3))).refused(),
            op("BatchMatMulV2", x=x, y=sample(rng, (2, 4, 3))).refused(),
            op("BatchMatMulV2", x=x, y=sample(rng, (3,))).refused(),
        ]
    )


def test_bias_add(check, rng):
    cases = []
    for rank, (axis, layout) in itertools.product(range(2, 6), [(-1, "NHWC"), (1, "NCHW")]):
        for dtype in (np.float16, np.float32, np.float64, np.int32):
            x = sample(rng, sizes(rng, 1, 4, rank), dtype)
            bias = sample(rng, [x.shape[axis]], dtype)
            bias = pick(rng, bias, Const(bias))
            cases.append(op("BiasAdd", value=x, bias=bias, data_format=layout))
    x = sample(rng, (2, 3))
    check(
        [
            *cases,
            op("BiasAddV1", value=spoiled(rng, x), bias=x[0]),
            op("BiasAdd", value=x[:0], bias=x[0]),
            op("BiasAdd", value=x, bias=x[0, :1]).refused(r"bias has shape \[1].*3 channels"),
            op("BiasAdd", value=x[:, :1], bias=x[0]).refused("1 channels"),
            op("BiasAdd", value=x, bias=x).refused("the bias"),
            op("BiasAdd", value=x[0], bias=x[0]).refused("at least 2 dimensions"),
        ]
    )


def convolution(rng, name, spatial, dtype=np.float32, groups=1, **attrs):
    depth, outputs = sizes(rng, 1, 5, 2)
    x = sample(rng, [rng.integers(1, 3), *sizes(rng, 5, 9, spatial), depth * groups], dtype)
    w = sample(rng, [*sizes(rng, 1, 3, spatial), depth, outputs * groups], dtype)
    return op(name, input=x, filter=pick(rng, w, Const(w)), **attrs)


def test_conv2d(check, rng):
    cases = [
        convolution(
            rng,
            "Conv2D",
            2,
            pick(rng, np.float32, np.float32, np.float64),
            groups=pick(rng, 1, 1, 2, 3),
            dilations=[1, *sizes(rng, 1, 2, 2), 1],
            **window(rng, 2),
        )
        for _ in range(30)
    ]
    narrow = [convolution(rng, "Conv2D", 2, t, **window(rng, 2)) for t in (np.float16, bfloat16)]
    x, w = sample(rng, (1, 5, 5, 4)), sample(rng, (3, 3, 4, 2))

    def conv(x, w, padding="VALID", strides=(1, 1, 1, 1), **attrs):
        return op("Conv2D", input=x, filter=w, strides=list(strides), padding=padding, **attrs)

    check(
        [
            *in_both_layouts(cases),
            *map(widened, narrow),
            convolution(rng, "Conv2D", 2, np.int32, **window(rng, 2)),
            conv(spoiled(rng, x), Const(w), "SAME"),
            conv(x, spoiled(rng, w), "SAME"),
            conv(x[:0], w),
            conv(x[:, :2], w),
            conv(x[:, :1], w).refused(),
            conv(x[0], w).refused(),
            conv(x, w[0]).refused(),
            conv(x[..., :3], w).refused(),
            conv(x, w[:, :, :1]).refused(),
            conv(x, w, strides=(2, 1, 1, 1)).refused("batch"),
            conv(x, w, dilations=[1, 1, 1, 2]).refused("channels"),
        ]
    )


def padded_conv3d(input, filter, strides, dilations, padding):
    """TensorFlow's Conv3D departs from the documented SAME padding if strides skip elements."""
    if padding == "SAME":
        size, reach = tf.shape(input)[1:4], (tf.shape(filter)[:3] - 1) * dilations[1:4] + 1
        total = tf.maximum(reach - 1 - (size - 1) % strides[1:4], 0)
        input = tf.pad(input, tf.pad(tf.stack([total // 2, (total + 1) // 2], 1), [[1, 1], [0, 0]]))
    return undilated("Conv3D")(filter, dilations, input=input, strides=strides, padding="VALID")


def test_conv3d(check, rng):
    cases = [
        convolution(
            rng,
            "Conv3D",
            3,
            pick(rng, np.float32, np.float64),
            dilations=[1, *sizes(rng, 1, 2, 3), 1],
            **window(rng, 3, ("VALID", "SAME")),
        ).against(padded_conv3d)
        for _ in range(10)
    ]
    check(in_both_layouts(cases))


def test_depthwise_conv(check, rng):
    name, cases = "DepthwiseConv2dNative", []
    for _ in range(20):
        attrs = window(rng, 2) | {"dilations": [1, *sizes(rng, 1, 2, 2), 1]}
        attrs["strides"][2] = attrs["strides"][1]
        dtype = pick(rng, np.float32, np.float32, np.float64)
        cases.append(convolution(rng, name, 2, dtype, **attrs).against(undilated(name)))
    x, w = sample(rng, (1, 5, 5, 4)), sample(rng, (3, 3, 4, 1))
    same = {"strides": [1] * 4, "padding": "SAME"}
    check(
        [
            *in_both_layouts(cases),
            op(name, input=spoiled(rng, x), filter=Const(w), **same),
            op(name, input=x[:0], filter=w, **same),
            op(name, input=x, filter=w[:, :, :2], **same).refused(),
        ]
    )


def test_conv2d_backprop_input(check, rng):
    name, cases = "Conv2DBackpropInput", []
    for _ in range(20):
        attrs = window(rng, 2) | {"dilations": [1, *sizes(rng, 1, 2, 2), 1]}
        dtype = pick(rng, np.float32, np.float32, np.float64)
        x = sample(rng, [2, *sizes(rng, 5, 9, 2), 3], dtype)
        w = sample(rng, [*sizes(rng, 1, 3, 2), 3, 4], dtype)
        dy = sample(rng, tf.raw_ops.Conv2D(input=x, filter=w, **attrs).shape, dtype)
        shape = pick(rng, list(x.shape), np.int32(x.shape), list(x.shape[1:3]))
        w = pick(rng, w, Const(w))
        gradient = op(name, input_sizes=shape, filter=w, out_backprop=dy, **attrs)
        cases.append(gradient.against(undilated(name)))
    w, dy = sample(rng, (3, 3, 2, 4)), sample(rng, (1, 3, 3, 4))

    def valid(shape, dy):
        attrs = {"strides": [1] * 4, "padding": "VALID"}
        return op(name, input_sizes=np.int32(shape), filter=w, out_backprop=dy, **attrs)

    check(
        [
            *in_both_layouts(cases),
            valid([0, 5, 5, 2], dy[:0]),
            valid([1, 6, 5, 2], dy).refused(),
            valid([2, 5, 5, 2], dy).refused(),
            valid([1, 5, 5], dy).refused(),
            valid([1, -5, 5, 2], dy).refused(),
        ]
    )


@pytest.mark.parametrize("name", ["MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D"])
def test_pooling(check, rng, name):
    spatial = 3 if name.endswith("3D") else 2
    paddings = ["VALID", "SAME"] + ["EXPLICIT"] * (name == "MaxPool")

    def pool(x, size=None, **attrs):
        size = size or [1, *sizes(rng, 2, 4, spatial), 1]
        attrs = attrs or window(rng, spatial, paddings, most_padding=1)
        return op(name, **{"value" if name == "AvgPool" else "input": x}, ksize=size, **attrs)

    def image(dtype=np.float32):
        return sample(rng, [2, *sizes(rng, 4, 8, spatial), rng.integers(1, 20)], dtype)

    unit = {"strides": [1] * (spatial + 2), "padding": "VALID"}
    cases = [
        *in_both_layouts(pool(image()) for _ in range(10)),
        widened(pool(image(np.float16))),
        pool(image()[:0]),
        pool(np.where((x := image()) > 2, np.float32(np.inf), x)),
        pool(image()[0]).refused(),
        pool(image(), [1, *[11] * spatial, 1], **unit).refused(),
    ]
    if spatial == 2:
        cases.append(pool(image(np.float64)))
    if name in ("MaxPool", "MaxPoolV2"):
        cases += [pool(image(dtype)) for dtype in (np.int8, np.uint8, np.int32, np.int64)]
        across = [1, 1, 1, 3]
        cases.append(pool(sample(rng, (2, 3, 4, 6)), across, strides=across, padding="VALID"))
    check(cases)


@pytest.mark.parametrize("name", ["FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"])
def test_batch_norm(check, rng, name):
    def norm(x, channels, **attrs):
        scale, offset, mean = sample(rng, (3, channels))
        vectors = {"scale": scale, "offset": offset, "mean": mean, "variance": np.exp(mean)}
        if rng.random() < 0.5:
            vectors = {key: Const(value) for key, value in vectors.items()}

        def batch_norm(**kwargs):
            """TensorFlow writes the outputs for the gradient only when it trains on something."""
            return getattr(tf.raw_ops, name)(**kwargs)[
                : 5 if attrs["is_training"] and x.size else 3
            ]

        return case(batch_norm, x=x, **vectors | attrs)

    cases = []
    ranks = [4, 5] if name.endswith("V3") else [4]
    for rank, first, training, factor in itertools.product(ranks, (0, 1), (False, True), (1, 0.2)):
        x = sample(rng, sizes(rng, 2, 5, rank)) * 3 + 1
        attrs = {"data_format": FORMATS[rank][first], "exponential_avg_factor": factor}
        channels = x.shape[1 if first else -1]
        epsilon = pick(rng, 1e-4, 0.1)
        cases.append(norm(x, channels, is_training=training, epsilon=epsilon, **attrs))
    x, none = sample(rng, (2, 3, 3, 4)), np.float32([])
    for training in (False, True):
        cases += [
            norm(spoiled(rng, x), 4, is_training=training),
            norm(x[:1, :1, :1], 4, is_training=training),
            norm(x[0], 4, is_training=training).refused(),
            norm(x, 4, is_training=training, scale=np.float32([1])).refused("scale"),
            norm(x, 4, is_training=training, offset=x[0, 0]).refused("offset"),
        ]
        if name != "FusedBatchNorm":
            cases.append(norm(x.astype(np.float16), 4, is_training=training))
    cases += [
        norm(x, 4, is_training=True, mean=none, variance=none),
        norm(x[:0], 4, is_training=True),
        norm(x, 4, is_training=True, mean=none, exponential_avg_factor=0.5).refused("mean"),
        norm(x, 4, is_training=False, variance=none).refused("variance"),
    ]
    check(cases)


def test_convolution_block(check, rng):
    """Batch norm, bias and activation, which the compiler folds into the convolutions."""

    def block(x, w, scale, offset, layout):
        for _ in range(2):
            x = tf.nn.bias_add(tf.nn.conv2d(x, w, 1, "SAME", layout), offset, layout)
            attrs = {"is_training": False, "data_format": layout}
            x = tf.compat.v1.nn.fused_batch_norm(x, scale, offset, offset, scale**2, **attrs)[0]
            x = tf.nn.relu(x)
        return x

    def transposed(x, w, scale, offset, _):
        y = block(tf.transpose(x, [0, 2, 3, 1]), w, scale, offset, "NHWC")
        return tf.transpose(y, [0, 3, 1, 2])

    x = sample(rng, (2, 6, 6, 6))
    weights = [Const(sample(rng, shape)) for shape in [(3, 3, 6, 6), (6,), (6,)]]
    last, first = (case(block, x, *weights, layout).within(1e-3) for layout in FORMATS[4])
    check([last, first.against(transposed)])


def test_local_response_normalisation(check, rng):
    x = sample(rng, (2, 3, 4, 7))
    cases = [
        op("LRN", input=pick(rng, x, Const(x)), depth_radius=radius, bias=2, alpha=0.3, beta=beta)
        for radius in (0, 1, 2, 10, 1000)
        for beta in (0.5, 0.75, 1)
    ]
    check(
        [
            *cases,
            op("LRN", input=x),
            op("LRN", input=x[:0]),
            widened(op("LRN", input=x.astype(np.float16))),
            op("LRN", input=x[0]).refused(),
        ]
    )


def test_cross_entropy(check, rng):
    name = "SoftmaxCrossEntropyWithLogits"
    logits, labels = sample(rng, (5, 7)) * 4, rng.dirichlet([1] * 7, 5).astype(np.float32)
    check(
        [
            *(
                widened(op(name, features=logits.astype(t), labels=labels.astype(t)))
                for t in FLOATS
            ),
            op(name, features=logits * 1000, labels=labels),
            op(name, features=spoiled(rng, logits), labels=labels),
            op(name, features=logits, labels=labels[:1]),
            op(name, features=logits[:1], labels=labels),
            op(name, features=logits[:, :1], labels=labels),
            op(name, features=logits[:0], labels=labels[:0]),
            op(name, features=logits, labels=labels[:, :3]).refused(),
            op(name, features=logits[None], labels=labels[None]).refused(),
        ]
    )


def test_sparse_cross_entropy(check, rng):
    name = "SparseSoftmaxCrossEntropyWithLogits"
    logits, labels = sample(rng, (5, 7)) * 4, rng.integers(7, size=5)
    masked = np.where(np.arange(7) == (labels[:, None] + 1) % 7, np.float32(-np.inf), logits)
    check(
        [
            *(widened(op(name, features=logits.astype(t), labels=labels)) for t in FLOATS),
            op(name, features=logits * 1000, labels=labels.astype(np.int32)),
            op(name, features=masked, labels=labels),
            op(name, features=logits[:0], labels=labels[:0]),
            op(name, features=logits, labels=labels + 7).refused(),
            op(name, features=logits, labels=labels - 7).refused(),
            op(name, features=logits, labels=labels[:1]).refused(),
            op(name, features=logits, labels=labels[:, None]).refused("labels"),
            op(name, features=logits[0], labels=labels).refused("logits"),
        ]
    )
