"""Rarer numerical ops, simulated quantisation and fused products, against TensorFlow."""

import itertools

import numpy as np
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry

from differential import DTYPES, FLOATS, INTEGERS, case, op, sample


def test_functions(check):
    rng = np.random.default_rng(1)
    x = np.hstack([rng.uniform(-9, 30, 99), [0, -2, 1e-4, 1e4, np.nan]])
    y = np.hstack([rng.uniform(-1, 1, 99), [0, 1, -1, 2, np.nan, 1 - 2**-15]])
    cases = [op("Digamma", x=x.astype(t)) for t in (np.float16, np.float32, np.float64)]
    cases += [op("Erfinv", x=y.astype(t)) for t in FLOATS[2:]]
    cases += [op("PopulationCount", x=sample(rng, (3, 9), t)) for t in INTEGERS]
    for dtype, shape in itertools.product([np.int32, *FLOATS[2:]], [(3,), (0, 3), (2, 4, 3)]):
        cases.append(op("Cross", a=sample(rng, shape, dtype), b=sample(rng, shape, dtype)))
    cases += [
        op("Cross", a=np.ones(4), b=np.ones(4)).refused(),
        op("Cross", a=np.ones((2, 3)), b=np.ones(3)).refused("does not match"),
    ]
    check(cases)


def test_indices_and_histograms(check):
    rng = np.random.default_rng(2)
    cases = [
        op("UnravelIndex", indices=rng.integers(60, size=shape, dtype=t), dims=t([3, 4, 5]))
        for t, shape in itertools.product([np.int32, np.int64], [(), (9,)])
    ]
    cases += [
        op("HistogramFixedWidth", values=sample(rng, shape, t), value_range=t([-2, 5]), nbins=6)
        for t, shape in itertools.product([np.int32, np.int64, *FLOATS[2:]], [(), (0,), (9, 9)])
    ]
    x, span = np.float32([1, np.nan]), np.float32([0, 1])
    cases += [
        op("UnravelIndex", indices=np.int32(6), dims=[2, 3]).refused("past the end"),
        op("UnravelIndex", indices=0, dims=np.int32([2, 0])).refused("positive"),
        op("HistogramFixedWidth", values=x, value_range=span, nbins=2).refused("NaN"),
        op("HistogramFixedWidth", values=span, value_range=-span, nbins=2).refused("rise"),
        op("HistogramFixedWidth", values=span, value_range=span, nbins=np.int32(0)).refused(),
    ]
    check(cases)


def test_copies(check):
    rng = np.random.default_rng(3)
    cases = [op("DeepCopy", x=sample(rng, (2, 3), t)) for t in DTYPES]
    cases += [op("Empty", shape=np.int32([2, n]), dtype=tf.int64, init=True) for n in (0, 3)]
    x = sample(rng, (2, 3, 4))
    cases += [op("Reverse", tensor=x, dims=sample(rng, [3], np.bool_)) for _ in range(6)]
    check([*cases, op("Reverse", tensor=x, dims=np.bool_([True])).refused("shape")])


def test_fake_quantisation(check):
    rng = np.random.default_rng(4)
    name, cases = "FakeQuantWithMinMax", []
    x, gradients = sample(rng, (20, 3)), sample(rng, (20, 3))
    for bits, narrow, (low, high) in itertools.product(
        [2, 8], [False, True], [(-1.1, 0.7), (0.2, 1.3), (-2.0, -0.5)]
    ):
        shared = {"inputs": x, "num_bits": bits, "narrow_range": narrow}
        spread = np.float32([1, 0.5, 2])
        for form, bounds in {
            "Args": {"min": low, "max": high},
            "Vars": {"min": np.float32(low), "max": np.float32(high)},
            "VarsPerChannel": {"min": low * spread, "max": high * spread},
        }.items():
            cases.append(op(name + form, **shared, **bounds))
            cases.append(op(f"{name}{form}Gradient", gradients=gradients, **shared, **bounds))
    cases += [
        op(name + "Vars", inputs=x, min=0.0, max=0.0),
        op(name + "VarsGradient", gradients=gradients, inputs=x, min=0.0, max=0.0),
        op(name + "Args", inputs=x, num_bits=17).refused("num_bits"),
        op(name + "Args", inputs=x, min=1, max=0).refused("less than"),
    ]
    check(cases)


def private(name, **operands):
    """An op that `tf.raw_ops` leaves out. This way in needs every attribute, or None."""
    attrs = op_def_registry.get(name).attr
    defaults = {a.name: None for a in attrs if a.HasField("default_value") and a.type != "type"}
    defaults.pop("num_host_args", None)  # follows from the inputs
    return op_def_library.apply_op(name, name="fused", **defaults | operands)


def test_fused_products(check):
    rng = np.random.default_rng(5)
    vectors = [rng.random(4, np.float32) for _ in range(4)]
    conv = {"input": sample(rng, (2, 5, 5, 3)), "filter": sample(rng, (3, 3, 3, 4))}
    conv |= {"strides": [1, 2, 2, 1], "padding": "SAME", "host_args": [], "leakyrelu_alpha": 0.3}
    matmul = {"a": sample(rng, (5, 3)), "b": sample(rng, (4, 3)), "transpose_b": True}
    cases = []
    for last in [[], ["Relu"], ["Relu6"], ["Elu"], ["LeakyRelu"]]:
        cases.append(
            case(private, "_FusedMatMul", **matmul, args=vectors[:1], fused_ops=["BiasAdd", *last])
        )
        for first, count in [("BiasAdd", 1), ("FusedBatchNorm", 4)]:
            fusion = {"args": vectors[:count], "num_args": count, "fused_ops": [first, *last]}
            cases.append(case(private, "_FusedConv2D", **conv, **fusion))
    cases.append(
        case(private, "_FusedMatMul", **matmul, args=vectors, fused_ops=["Sin"]).refused("Sin")
    )
    check(cases)
