"""ONNX's quantised ops, equal to the bit to ONNX Runtime, or to `onnx` where that lacks them."""

import itertools

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops.op_dequantize_packed import GGUF_BLOCK_SIZES, GGUF_FORMATS

import graphrun
from onnx_models import Const, load, one

BYTES = [np.uint8, np.int8]
# Elsewhere ONNX Runtime's sums of an unsigned and a signed byte saturate on some CPUs.
PAIRS = [(np.uint8, np.uint8), (np.int8, np.int8)]
CODEBOOKS = {f"gguf:iq{name}" for name in ("1_s", "1_m", "2_xxs", "2_xs", "2_s", "3_xxs", "3_s")}


class Draw:
    def __init__(self):
        self.rng = np.random.default_rng(0)

    def ints(self, dtype, *shape):
        info = np.iinfo(dtype)
        return np.asarray(self.rng.integers(info.min, info.max, shape, dtype, endpoint=True))

    def floats(self, *shape):
        return np.asarray(self.rng.normal(0, 40, shape), np.float32)

    def scales(self, *shape):
        return np.asarray(self.rng.uniform(0.01, 0.5, shape), np.float32)


@pytest.fixture
def draw():
    return Draw()


@pytest.fixture
def run(client, tmp_path):
    def execute(each):
        with load(client, tmp_path, each.model) as session:
            return session.execute(each.feeds)[0]

    return execute


GRAINS = [
    ((), {"opset": 10}),
    ((1,), {}),
    ((5,), {}),
    ((7,), {"axis": -1}),
    ((3, 3, 7), {"block_size": 2}),
    ((3, 5, 2), {"axis": 2, "block_size": 4}),
]


@pytest.mark.parametrize("given", [Const, np.asarray])
def test_to_and_from_floats(onnx_check, draw, given):
    examples = []
    for dtype, (shape, attrs) in itertools.product([*BYTES, np.uint16, np.int16], GRAINS):
        if dtype in BYTES or shape:
            settings = given(draw.scales(*shape)), given(draw.ints(dtype, *shape))
            examples += [
                one("QuantizeLinear", draw.floats(3, 5, 7), *settings, **attrs),
                one("DequantizeLinear", given(draw.ints(dtype, 3, 5, 7)), *settings, **attrs),
            ]
    ties = np.float32([*np.arange(-9, 9) / 4, np.inf, -np.inf, 1e30])
    onnx_check(
        *examples,
        one("QuantizeLinear", ties, given(np.float32(0.5)), given(np.int8(3))),
        one("QuantizeLinear", draw.floats(0, 2), given(draw.scales())),
        one("QuantizeLinear", draw.floats(50).astype(np.float16), given(np.float16(0.3))),
        one("DequantizeLinear", draw.ints(np.int32, 50), given(draw.scales())),
        one("DequantizeLinear", draw.ints(np.int8, 50), given(np.float16(0.3))),
        rtol=0,
        atol=0,
    )


def test_dynamic_quantisation(onnx_check, draw):
    x = draw.floats(40, 50)
    inputs = [x, abs(x), -abs(x), x * 0, x[0, 0], x * 1e-20]
    onnx_check(*(one("DynamicQuantizeLinear", x, outputs=3) for x in inputs), rtol=0, atol=0)


def test_matrix_products(onnx_check, draw):
    shapes = [
        ((2, 7, 33), (33, 70)),
        ((2, 3, 300), (2, 300, 4)),
        ((3, 9), (2, 9, 4)),
        ((9,), (9, 2)),
    ]
    examples = []
    for (left, right), (rows, columns) in itertools.product(PAIRS, shapes):
        a, b = draw.ints(left, *rows), draw.ints(right, *columns)
        each = columns[-1:] if len(columns) == 2 else ()
        a_zero, b_zero = draw.ints(left), draw.ints(right, *each)
        factors = a, draw.scales(), a_zero, Const(b), Const(draw.scales(*each)), Const(b_zero)
        examples += [
            one("MatMulInteger", a, b),
            one("MatMulInteger", a, Const(b), a_zero, b_zero),
            one("QLinearMatMul", *factors, np.float32(90), draw.ints(left)),
        ]
    onnx_check(*examples)


def test_zero_points_by_row(run, draw):
    a, b, zeros = draw.ints(np.uint8, 4, 4), draw.ints(np.int8, 4, 4), draw.ints(np.uint8, 4)
    want = (a.astype(np.int32) - zeros[:, None]) @ b
    np.testing.assert_array_equal(run(one("MatMulInteger", a, b, zeros)), want)


@pytest.mark.parametrize(
    ("image", "weights", "attrs"),
    [
        ((2, 16, 20, 20), (16, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 40, 7, 6), (5, 40, 3, 3), {"strides": [2, 1], "auto_pad": "SAME_LOWER"}),
        ((1, 4, 7, 6), (4, 1, 3, 2), {"group": 4, "pads": [2, 0, 1, 1]}),
        ((2, 6, 9), (4, 3, 2), {"group": 2, "dilations": [3]}),
        ((2, 300, 3, 3), (7, 300, 1, 1), {}),
    ],
)
def test_convolutions(onnx_check, draw, image, weights, attrs):
    for left, right in PAIRS:
        x, w = draw.ints(left, *image), Const(draw.ints(right, *weights))
        x_zero, w_zero = draw.ints(left), Const(draw.ints(right))
        factors = x, draw.scales(), x_zero, w, Const(draw.scales(weights[0])), w_zero
        bias = Const(draw.ints(np.int16, weights[0]).astype(np.int32))
        onnx_check(
            one("ConvInteger", x, w, x_zero, w_zero, **attrs),
            one("QLinearConv", *factors, np.float32(90), draw.ints(left), bias, **attrs),
        )


def reference(each):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(each.model).run(None, each.feeds)[0]


@pytest.mark.parametrize(("radix", "group"), [(2, 1), (3, 5), (32, 1), (7, 22), (256, 7)])
def test_packed_codes(run, draw, radix, group):
    codes = draw.rng.integers(0, radix, (3, 29, 2), np.uint8)
    for axis, words in [(1, 2), (1, 12), (-1, 12)]:
        attrs = {"radix": radix, "group_size": group, "axis": axis, "opset": 29}
        packing = one("Pack", codes, output_type=words, **attrs)
        np.testing.assert_array_equal(packed := run(packing), reference(packing), strict=True)
        unpacking = one("Unpack", packed, np.int64(codes.shape[axis]), **attrs)
        np.testing.assert_array_equal(run(unpacking), codes, strict=True)


@pytest.mark.parametrize("name", GGUF_FORMATS)
def test_gguf_blocks(run, draw, name):
    elements, size = GGUF_BLOCK_SIZES[GGUF_FORMATS[name]]
    blocks = draw.ints(np.uint8, 100 * size)
    each = one("DequantizePacked", blocks, format=name, shape=[50, 2 * elements], opset=29)
    if name in CODEBOOKS:
        with pytest.raises(graphrun.Error, match=name) as refusal:
            run(each)
        assert refusal.value.status == "UNIMPLEMENTED"
    else:
        np.testing.assert_array_equal(run(each), reference(each), strict=True)


U8, F32 = np.ones((2, 1), np.uint8), np.ones(3, np.float32)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (one("DequantizeLinear", U8, F32), "DequantizeLinear"),
        (one("DequantizeLinear", U8, F32[0], np.int8(0)), "zero point"),
        (one("QuantizeLinear", F32, F32, axis=-2), "axis"),
        (one("QuantizeLinear", F32, F32[0], F32[0]), "cannot be float32"),
        (one("QuantizeLinear", F32, F32[0], output_dtype=22), "int4"),
        (one("MatMulInteger", U8, U8), "1 and 2 differ"),
        (one("Pack", U8, radix=256, group_size=8), "cannot pack"),
        (one("Unpack", U8, np.int64(9), bits=1), "take 2 words"),
        (one("DequantizePacked", U8[0], format="gguf:q4_0", shape=[32]), "takes 18 bytes"),
        (one("DequantizePacked", U8[0], format="gguf:q4_0", shape=[1] * 40), "rank|dimensions"),
    ],
)
def test_refusals(run, example, message):
    with pytest.raises(graphrun.Error, match=message):
        run(example)


def test_integer_convolution_of_sequences(onnx_check):
    draw = np.random.default_rng(3)
    x, w = (draw.integers(0, 256, shape, np.uint8) for shape in [(2, 5, 19), (7, 5, 3)])
    windows = [{}, {"pads": [3, 1], "dilations": [2]}, {"strides": [2], "auto_pad": "SAME_LOWER"}]
    operands = x, Const(w), np.uint8(9), Const(np.uint8(130))
    onnx_check(*(one("ConvInteger", *operands, **window) for window in windows))


def test_dynamic_quantisation_finds_bounds_anywhere(onnx_check, draw):
    inputs = [draw.floats(size) for size in (2, 15, 33, 63, 100_003)]
    for x in inputs:
        x[len(x) // 2 - 1], x[-1] = 9, -7
    onnx_check(*(one("DynamicQuantizeLinear", x, outputs=3) for x in inputs), rtol=0, atol=0)
