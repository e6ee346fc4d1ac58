"""The gradient ops, against TensorFlow."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from differential import FLOATS, Const, case, op, sample
from nn_cases import in_both_layouts, pick, sizes, spoiled, widened, window


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_broadcast_gradient_args(check, rng):
    shapes = [[], [1], [3], [1, 1], [2, 1], [1, 3], [2, 3], [0, 1], [1, 2, 1], [4, 1, 3]]
    cases = []
    for pair in itertools.combinations_with_replacement(shapes, 2):
        dtype = pick(rng, np.int32, np.int64)
        s0 = pick(rng, Const, np.asarray)(np.array(pair[0], dtype))
        cases.append(op("BroadcastGradientArgs", s0=s0, s1=np.array(pair[1], dtype)).or_refused())
        cases.append(op("BroadcastGradientArgs", s0=np.array(pair[1], dtype), s1=s0).or_refused())

    def of_shapes(x, known):
        return tf.raw_ops.BroadcastGradientArgs(s0=known, s1=tf.shape(x))

    cases += [case(of_shapes, sample(rng, (n, 3)), s) for n in (1, 2) for s in ([3], [1, 3])]
    clash = op("BroadcastGradientArgs", s0=np.int32([2]), s1=np.int32([3])).refused()
    check([*cases, clash])


def test_concat_offset(check):
    def offsets(axis, *shapes, dtype=np.int32):
        return op("ConcatOffset", concat_dim=axis, shape=[np.array(s, dtype) for s in shapes])

    check(
        [
            offsets(1, [2, 3, 4], [2, 0, 4], [2, 5, 4]),
            offsets(np.int32(-1), [2, 3], [2, 1], dtype=np.int64),
            offsets(0, [2], [7]),
            offsets(np.int32(2), [2, 3], [2, 1]).refused("axis 2"),
            offsets(0, [2, 3], [2, 4]).refused("cannot be joined"),
            offsets(0, [2, 3], [2]).refused("cannot be joined"),
        ]
    )


def test_mirror_pad_grad(check, rng):
    cases = []
    for rank, mode in itertools.product(range(1, 5), ["REFLECT", "SYMMETRIC"]):
        amounts = rng.integers(0, 4 if mode == "SYMMETRIC" else 3, (rank, 2))
        dy = sample(rng, 3 + amounts.sum(1), pick(rng, np.float32, np.float64, np.int32))
        paddings = pick(rng, amounts, Const(amounts.astype(np.int32)))
        cases.append(op("MirrorPadGrad", input=dy, paddings=paddings, mode=mode))

    def reflected(shape, amounts):
        dy = sample(rng, shape)
        return op("MirrorPadGrad", input=dy, paddings=np.int32(amounts), mode="REFLECT")

    check(
        [
            *cases,
            reflected((0, 4), [[0, 0], [1, 1]]).against(lambda **_: tf.zeros([0, 2])),
            reflected((4,), [[2, 1]]).refused("too short"),
            reflected((4,), [[-1, 1]]).refused("negative"),
            reflected((4, 4), [[1, 1]]).refused("the amounts"),
        ]
    )


def test_elementwise(check, rng):
    rows = [(n, "gradients", "features") for n in ("Relu", "Relu6", "Softplus", "Softsign")]
    rows += [("LeakyRelu", "gradients", "features")]
    rows += [(name, "gradients", "outputs") for name in ("Elu", "Selu")]
    rows += [(n, "dy", "y") for n in ("Tanh", "Sigmoid", "Sqrt", "Rsqrt", "Reciprocal", "Inv")]
    cases = []
    for name, gradient, at in rows:

        def grad(dy, x, name=name, keys=(gradient, at)):
            return op(f"{name}Grad", **dict(zip(keys, (dy, x), strict=True)))

        for dtype in FLOATS:
            shape = sizes(rng, 1, 5, rng.integers(4))
            cases.append(widened(grad(sample(rng, shape, dtype), sample(rng, shape, dtype))))
        dy, x = sample(rng, (40,)), 4 * sample(rng, (40,))
        x[:2] = 0, 6
        cases += [grad(dy, x), grad(spoiled(rng, dy), x), grad(dy[:0], x[:0])]
        cases.append(grad(dy[:1], x).refused("the gradient"))
    whole = sample(rng, (2, 9), np.int32)
    cases += [op(name, gradients=whole[0], features=whole[1]) for name in ("ReluGrad", "Relu6Grad")]
    check([*cases, op("LeakyReluGrad", gradients=dy, features=x, alpha=-1.5)])


def test_bias_add_grad(check, rng):
    cases = []
    for rank, layout in itertools.product(range(2, 6), ["NHWC", "NCHW"]):
        dy = sample(rng, sizes(rng, 1, 4, rank), pick(rng, np.float32, np.float64, np.int32))
        cases.append(op("BiasAddGrad", out_backprop=dy, data_format=layout))
    check(
        [
            *cases,
            widened(op("BiasAddGrad", out_backprop=sample(rng, (9, 3), np.float16))),
            op("BiasAddGrad", out_backprop=sample(rng, (0, 3))),
            op("BiasAddGrad", out_backprop=sample(rng, (3,))).refused("the gradient"),
        ]
    )


CONVOLUTIONS = {
    "Conv2D": ("Conv2DBackpropInput", "Conv2DBackpropFilter"),
    "Conv3D": ("Conv3DBackpropInputV2", "Conv3DBackpropFilterV2"),
    "DepthwiseConv2dNative": (
        "DepthwiseConv2dNativeBackpropInput",
        "DepthwiseConv2dNativeBackpropFilter",
    ),
}


def conv_gradients(rng, name, image, taps, dtype=np.float32, **attrs):
    x, w = sample(rng, image, dtype), sample(rng, taps, dtype)
    dy = sample(rng, getattr(tf.raw_ops, name)(input=x, filter=w, **attrs).shape, dtype)
    by_input, by_filter = CONVOLUTIONS[name]
    form = pick(rng, list, np.int32)
    return [
        op(by_input, input_sizes=form(image), filter=w, out_backprop=dy, **attrs),
        op(by_filter, input=x, filter_sizes=form(taps), out_backprop=dy, **attrs),
    ]


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(check, rng, name):
    spatial = 3 if name == "Conv3D" else 2
    cases = []
    for _ in range(10):
        attrs = window(rng, spatial, ["VALID", "SAME"] + ["EXPLICIT"] * (spatial == 2))
        if name.startswith("Depthwise"):
            attrs["strides"][2] = attrs["strides"][1]
        channels, outputs = pick(rng, 1, 3, 20), pick(rng, 1, 2, 17)
        image = [2, *sizes(rng, 5, 9, spatial), channels]
        taps = [*sizes(rng, 2, 4, spatial), channels, outputs]
        dtype = pick(rng, np.float32, np.float32, np.float64)
        cases += conv_gradients(rng, name, image, taps, dtype, **attrs)

    unit = {"strides": [1] * (spatial + 2), "padding": "VALID"}
    image, taps = [1, *[4] * spatial, 2], [*[2] * spatial, 2, 3]
    narrow = conv_gradients(rng, name, image, taps, np.float16, **unit)
    x, dy = sample(rng, image), narrow[1].kwargs["out_backprop"].astype(np.float32)

    def by_filter(x, taps, dy):
        return op(
            CONVOLUTIONS[name][1], input=x, filter_sizes=np.int32(taps), out_backprop=dy, **unit
        )

    check(
        [
            *in_both_layouts(cases),
            *map(widened, narrow),
            by_filter(x[:0], taps, dy[:0]).against(lambda **_: tf.zeros(taps)),
            by_filter(x, taps, dy[:, :1]).refused("has shape"),
            by_filter(x, taps[1:], dy).refused("filter shape"),
            by_filter(x, [-1, *taps[1:]], dy).refused("filter shape"),
        ]
    )


def test_large_convolutions(check, rng):
    """Several bands, shares and chunks of the filter's gradient, and several panels."""
    same = {"strides": [1] * 4, "padding": "SAME"}
    cases = [
        *conv_gradients(rng, "Conv2D", [3, 19, 21, 23], [3, 3, 23, 70], **same),
        *conv_gradients(rng, "Conv2D", [9, 12, 12, 32], [3, 3, 32, 64], **same),
        *conv_gradients(rng, "Conv2D", [1, 2, 700, 1], [1, 5, 1, 16], **same),
        *conv_gradients(rng, "Conv2D", [2, 20, 20, 3], [3, 3, 3, 2], np.float64, **same),
        *conv_gradients(rng, "DepthwiseConv2dNative", [2, 20, 20, 70], [3, 3, 70, 1], **same),
    ]
    check(each.within(1e-4, 5e-4) for each in cases)


def test_grouped_and_dilated_filter_gradient(check, rng):
    """TensorFlow has no such kernel, but the gradient is a convolution with the batch summed."""

    def oracle(input, filter_sizes, out_backprop, dilations, **_):
        groups = input_channels // filter_sizes[2]
        pairs = zip(tf.split(input, groups, 3), tf.split(out_backprop, groups, 3), strict=True)
        parts = [
            tf.nn.conv2d(
                tf.transpose(x, [3, 1, 2, 0]), tf.transpose(dy, [1, 2, 0, 3]), dilations, "VALID"
            )
            for x, dy in pairs
        ]
        return tf.transpose(tf.concat(parts, 3), [1, 2, 0, 3])

    input_channels, cases = 6, []
    for depth, outputs, dtype in itertools.product((1, 3, 6), (6, 12), (np.float32, np.float64)):
        gradient = op(
            "Conv2DBackpropFilter",
            input=sample(rng, (2, 8, 9, input_channels), dtype),
            filter_sizes=[3, 2, depth, outputs],
            out_backprop=sample(rng, (2, 4, 6, outputs), dtype),
            strides=[1] * 4,
            dilations=[1, 2, 3, 1],
            padding="VALID",
        )
        cases.append(gradient.against(oracle).within(1e-4))
    check(cases)


@pytest.mark.parametrize("name", ["MaxPool", "MaxPoolV2", "MaxPool3D", "AvgPool", "AvgPool3D"])
def test_pooling(check, rng, name):
    spatial = 3 if name.endswith("3D") else 2
    gradient = "MaxPoolGradV2" if name == "MaxPoolV2" else f"{name}Grad"

    def grad(x, size, cut=None, **attrs):
        attrs["ksize"] = [1, *size, 1]
        key = "value" if name == "AvgPool" else "input"
        y = getattr(tf.raw_ops, name)(**{key: tf.constant(x)}, **attrs)
        dy = sample(rng, y.shape, x.dtype)[:cut]
        if name.startswith("Avg"):
            return op(gradient, orig_input_shape=np.int32(x.shape), grad=dy, **attrs)
        return op(gradient, orig_input=x, orig_output=y.numpy(), grad=dy, **attrs)

    cases = []
    for _ in range(8):
        dtype = np.float32 if spatial == 3 else pick(rng, np.float32, np.float64)
        x = sample(rng, [2, *sizes(rng, 4, 7, spatial), pick(rng, 1, 5, 16, 70)], dtype)
        x = pick(rng, x, x.round())  # with ties
        paddings = ["VALID", "SAME"] + ["EXPLICIT"] * (name == "MaxPool")
        cases.append(grad(x, sizes(rng, 3, 4, spatial), **window(rng, spatial, paddings, 1)))
    unit = {"strides": [1] * (spatial + 2), "padding": "VALID"}
    x, size = sample(rng, [2, *[4] * spatial, 3]), [2] * spatial
    cases = [*in_both_layouts(cases), grad(x[:0], size, **unit)]
    if name != "AvgPool":  # whose kernel in TensorFlow does not look
        cases.append(grad(x, size, cut=1, **unit).refused("shape"))
    check(cases)


def test_max_pool_with_argmax(check, rng):
    cases = []
    for batched, dtype in itertools.product((False, True), (np.float16, np.float32, np.float64)):
        x = (2 * sample(rng, [2, *sizes(rng, 4, 7, 2), 3], dtype)).round()
        attrs = window(rng, 2, ("VALID", "SAME"))
        attrs |= {"ksize": [1, *sizes(rng, 2, 3, 2), 1], "include_batch_in_index": batched}
        y, places = tf.raw_ops.MaxPoolWithArgmax(input=x, **attrs)
        dy = sample(rng, y.shape, dtype)
        gradient = op("MaxPoolGradWithArgmax", input=x, grad=dy, argmax=places.numpy(), **attrs)
        cases += [op("MaxPoolWithArgmax", input=x, **attrs), widened(gradient)]
    check([*cases, op("MaxPoolWithArgmax", input=x[0], **attrs).refused("rank 4")])


def test_batch_norm_grad(check, rng):
    def grad(version, shape, layout="NHWC", dtype=np.float32, **changes):
        channels = [shape[1 if layout[1] == "C" else -1]]
        inputs = {
            "y_backprop": sample(rng, shape, dtype),
            "x": (x := sample(rng, shape, dtype)),
            "scale": sample(rng, channels),
        }
        # In training, TensorFlow's kernel may work out the batch's statistics again.
        axes = tuple(i for i, letter in enumerate(layout) if letter != "C")
        wide = x.astype(np.float32)
        inputs |= {"reserve_space_1": wide.mean(axes), "reserve_space_2": wide.var(axes)}
        if version == "V3":
            inputs["reserve_space_3"] = np.float32(0)

        def gradients(**kwargs):
            return getattr(tf.raw_ops, f"FusedBatchNormGrad{version}")(**kwargs)[:3]

        return case(gradients, **inputs | changes, data_format=layout, epsilon=0.01)

    cases = [
        grad(version, sizes(rng, 2, 5, len(layout)), layout, is_training=training).within(1e-4)
        for version, training in itertools.product(("", "V2", "V3"), (False, True))
        for layout in ["NHWC", "NCHW"] + ["NDHWC", "NCDHW"] * (version == "V3")
        if training or layout[-1] == "C"  # as far as TensorFlow's kernel goes
    ]
    shape = (2, 3, 3, 4)
    check(
        [
            *cases,
            grad("V3", shape, dtype=np.float16).within(2e-3),
            grad("V3", shape, scale=sample(rng, [3])).refused("the scale"),
            grad("V3", shape, y_backprop=sample(rng, (1, 3, 3, 4))).refused("the gradient"),
        ]
    )


def test_lrn_grad(check, rng):
    cases = []
    for radius, beta in [(0, 0.5), (2, 0.75), (9, 1.0)]:
        attrs = {"depth_radius": radius, "bias": 1.5, "alpha": 0.3, "beta": beta}
        x, dy = sample(rng, (2, 2, 3, 2, 7))
        y = tf.raw_ops.LRN(input=x, **attrs).numpy()
        cases.append(op("LRNGrad", input_grads=dy, input_image=x, output_image=y, **attrs))
    empty = op("LRNGrad", input_grads=dy[:0], input_image=x[:0], output_image=y[:0])
    wrong = op("LRNGrad", input_grads=dy[:1], input_image=x, output_image=y)
    check([*cases, empty, wrong.refused("the gradient")])
