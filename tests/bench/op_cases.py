"""One-op ONNX models: each family of core ops, in the variants that take different paths."""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

Shape = tuple[int, ...]

# Batch, channels, height and width, from which every case takes its shapes.
SIZES = {"large": (8, 64, 64, 128), "odd": (7, 61, 67, 131), "small": (2, 8, 8, 16)}


class Fed(NamedTuple):
    """An input, uniform in [low, high). Booleans are true with the probability `high`."""

    shape: Shape
    dtype: str = "float32"
    low: float = -4
    high: float = 4
    seed: int = 0
    distinct: bool = False  # integers from 0, none of them twice

    def like(self, dtype: str, low: float = -100, high: float = 100) -> "Fed":
        return self._replace(dtype=dtype, low=low, high=high)


@lru_cache(12)
def values(fed: Fed) -> NDArray[Any]:
    random = np.random.default_rng(fed.seed)
    if fed.distinct:
        return random.permutation(int(fed.high))[: math.prod(fed.shape)].reshape(fed.shape)
    if "int" in fed.dtype:
        return random.integers(int(fed.low), int(fed.high), fed.shape, np.dtype(fed.dtype))
    unit = random.random(fed.shape, np.float32)
    spread = unit < fed.high if fed.dtype == "bool" else fed.low + unit * (fed.high - fed.low)
    return np.asarray(spread, fed.dtype)


class Case:
    """An input that is not Fed is a constant, or None if it is left out."""

    opset = 21

    def __init__(self, title: str, *inputs: object, outputs: int = 1, **attributes: Any) -> None:
        self.title, self.op = title, title.split(maxsplit=1)[0]
        self.inputs, self.attributes = inputs, attributes
        self.outputs = [f"y{i}" for i in range(outputs)]
        self.feeds = {f"x{i}": x for i, x in enumerate(inputs) if isinstance(x, Fed)}

    def model(self) -> onnx.ModelProto:
        names = ["" if x is None else f"x{i}" for i, x in enumerate(self.inputs)]
        constants = [
            numpy_helper.from_array(np.asarray(x), name)
            for name, x in zip(names, self.inputs, strict=True)
            if name and name not in self.feeds
        ]
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(np.dtype(fed.dtype)), fed.shape
            )
            for name, fed in self.feeds.items()
        ]
        node = helper.make_node(self.op, names, self.outputs, **self.attributes)
        outputs = [onnx.ValueInfoProto(name=name) for name in self.outputs]
        graph = helper.make_graph([node], self.op, inputs, outputs, constants)
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


class Recent(Case):
    opset = 24


f32 = np.float32


def indices(shape: Shape, size: int, *, distinct: bool = False) -> Fed:
    return Fed(shape, "int64", 0, size, distinct=distinct)


def functions(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x = Fed((n, c, h, w))
    anywhere = """Neg Abs Sign Floor Ceil Round Reciprocal Exp Sigmoid Tanh Erf Sin Cos Tan Atan
        Sinh Cosh Asinh Relu LeakyRelu Elu Selu Celu Softplus Softsign Mish HardSigmoid HardSwish
        Gelu IsNaN IsInf"""
    yield from (Case(op, x) for op in anywhere.split())
    yield Case("Gelu tanh", x, approximate="tanh")
    yield Case("Clip", x, f32(0), f32(2))
    yield from (Case(op, x._replace(low=1)) for op in ("Sqrt", "Log", "Acosh"))
    yield from (Case(op, x._replace(low=-0.9, high=0.9)) for op in ("Asin", "Acos", "Atanh"))
    for op in ("Sqrt", "Exp", "Log", "Tanh", "Sigmoid", "Sin", "Floor"):
        yield Case(f"{op} float64", x.like("float64", 0.1, 4))


def arithmetic(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, y = Fed((n, c, h, w)), Fed((n, c, h, w), low=1, seed=1)
    yield from (Case(op, x, y) for op in ("Add", "Sub", "Mul", "Div", "Min", "Max", "Less"))
    yield from (Case(op, x, y) for op in ("LessOrEqual", "Equal"))
    yield Case("Mod", x, y, fmod=1)
    yield Case("Pow", y, x)
    yield from (Case(f"Pow {power}", y, f32(power)) for power in (2, 3, 0.5, -1, 1.7))
    yield Case("Sum of 4", x, y, x, y)
    yield Case("PRelu", x, Fed((c, 1, 1)))
    rows = n * c * h * w // 12
    for name, a, b in [
        ("a scalar", x.shape, ()),
        ("a row", x.shape, (w,)),
        ("a column", x.shape, (n, c, h, 1)),
        ("channels", x.shape, (c, 1, 1)),
        ("an outer sum", (n * c * 4, 1), (h * w // 4,)),
        ("a row of 3", (rows * 4, 3), (3,)),
        ("a column by 3", (rows * 4, 3), (rows * 4, 1)),
        ("a short middle", (rows, 3, 4), (rows, 1, 4)),
        ("short outer sums", (rows, 3, 1), (rows, 1, 4)),
    ]:
        yield Case(f"Add {name}", Fed(a), Fed(b, seed=1))
    for dtype in ("float64", "float16", "int64", "int32", "uint8"):
        left, right = x.like(dtype, 0), y.like(dtype, 1)
        yield from (Case(f"{op} {dtype}", left, right) for op in ("Mul", "Div", "Max", "Less"))
        yield Case(f"Add {dtype} scalar", left, np.array(3, dtype))
    yield Case("Mod int64", x.like("int64"), np.int64(7))
    yield Case("Equal int64", x.like("int64"), np.int64(7))
    bits, other = x.like("uint32", 0), y.like("uint32", 0, 31)
    yield from (Case(f"Bitwise{op}", bits, other) for op in ("And", "Or", "Xor"))
    yield from (Case(f"BitShift {way}", bits, other, direction=way) for way in ("LEFT", "RIGHT"))
    mask = x.like("bool", high=0.5)
    yield Case("And", mask, y.like("bool", high=0.5))
    yield Case("Not", mask)
    yield Case("Where", mask, x, y)
    yield Case("Where a mask and a scalar", mask._replace(shape=(h, w)), x, f32(-1e9))
    yield Case("Where int64", mask, x.like("int64"), y.like("int64"))


def casts(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    others = ("float16", "float64", "int64", "int32", "int8", "uint8", "bool")
    pairs = [pair for other in others for pair in (("float32", other), (other, "float32"))]
    pairs += [("int64", "int32"), ("int32", "int64"), ("int64", "bool"), ("bool", "int64")]
    for source, target in [*pairs, ("float64", "int64"), ("float16", "int32")]:
        x = Fed((n, c, h, w), source, 0, 0.5 if source == "bool" else 100)
        code = helper.np_dtype_to_tensor_dtype(np.dtype(target))
        yield Case(f"Cast {source} to {target}", x, to=code)
    x = Fed((n, c, h, w))
    yield Case("QuantizeLinear", x, f32(0.05), np.uint8(128))
    yield Case("DequantizeLinear", x.like("uint8", 0), f32(0.05), np.uint8(128))
    yield Case("DynamicQuantizeLinear", x, outputs=3)


def along_axes(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, count = Fed((n, c, h, w)), n * c * h * w
    lines = {
        "last": (x, 3),
        "middle": (x, 1),
        "first": (x._replace(shape=(n * c, h * w)), 0),
        "rows of 4": (Fed((count // 4, 4)), 1),
        "rows of 21": (Fed((count // 21, 21)), 1),
        "3 columns": (Fed((count // 3, 3)), 0),
        "one row": (Fed((count,)), 0),
    }
    for name, (fed, axis) in lines.items():
        yield from (Case(f"{op} {name}", fed, [axis]) for op in ("ReduceSum", "ReduceMax"))
        yield from (Case(f"{op} {name}", fed, axis=axis) for op in ("ArgMax", "Softmax"))
        yield Case(f"CumSum {name}", fed, axis)
    for op in ("Mean", "Min", "L1", "L2", "SumSquare", "LogSumExp"):
        yield Case(f"Reduce{op} last", x, [3])
    yield Case("ReduceProd last", x._replace(low=0.9, high=1.1), [3])
    yield from (Case(f"ReduceMean {axes}", x, axes) for axes in ([2, 3], [0, 2, 3], [0, 2]))
    for dtype in ("float64", "int64", "int32"):
        yield from (Case(f"Reduce{op} {dtype}", x.like(dtype), [3]) for op in ("Sum", "Max"))
        yield Case(f"ArgMax {dtype}", x.like(dtype), axis=3)
    yield Case("CumSum int64", x.like("int64"), 3)
    yield Case("ArgMin last", x, axis=3)
    yield Case("Softmax float64", x.like("float64", -4, 4))
    yield from (Case(f"LogSoftmax axis {axis}", x, axis=axis) for axis in (1, 3))
    yield Case("Hardmax", x)
    long = Fed((n * 4, count // n // 4))
    for name, fed, k, axis in [
        ("1 of short rows", x, 1, 3),
        ("5 of short rows", x, 5, 3),
        ("50 of long rows", long, 50, 1),
        ("100 of one row", Fed((count,)), 100, 0),
        ("3, middle", x, 3, 1),
        ("all", Fed((c, h * w)), h * w, 1),
    ]:
        yield Case(f"TopK {name}", fed, [k], outputs=2, axis=axis)


def norms(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, scale = Fed((n, c, h, w)), np.linspace(1, 2, c, dtype=f32)
    yield Case("LayerNormalization", x, np.ones(w, f32), np.ones(w, f32))
    yield Case("BatchNormalization", x, scale, scale, scale, scale)
    yield Case("InstanceNormalization", x, scale, scale)
    wide = np.linspace(1, 2, c * 4, dtype=f32)
    yield Case("GroupNormalization", Fed((n, c * 4, h, w // 4)), wide, wide, num_groups=c)
    yield Case("LpNormalization", x)
    yield Case("MeanVarianceNormalization", x)
    yield Case("LRN", Fed((1, c, h, w)), size=5)


def moves(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, y, count = Fed((n, c, h, w)), Fed((n, c, h, w), seed=1), n * c * h * w
    for order in ("0132", "0213", "0231", "0312", "3210", "1023"):
        yield Case(f"Transpose {order}", x, perm=list(map(int, order)))
    yield Case("Transpose a matrix", Fed((n * c * 4, h * w // 4)))
    for dtype in ("float32", "uint8"):
        yield Case(f"Transpose {dtype} to 3 planes", Fed((count // 3, 3), dtype, 0))
        yield Case(f"Transpose {dtype} from 3 planes", Fed((3, count // 3), dtype, 0))
    yield Case("Transpose 2 by 2", Fed((count // 4, 2, 2)), perm=[0, 2, 1])
    yield Case("Transpose runs of 3", Fed((n * c, h * w // 3, 3)), perm=[1, 0, 2])
    for dtype in ("uint8", "float16", "int64"):
        yield Case(f"Transpose {dtype}", x.like(dtype, 0), perm=[0, 2, 3, 1])
    yield from (Case(f"Concat axis {axis}", x, y, axis=axis) for axis in (0, 1, 3))
    yield Case("Concat columns", Fed((count // 2, 1)), Fed((count // 2, 1), seed=1), axis=1)
    yield from (Case(f"Split axis {a}", x, outputs=2, num_outputs=2, axis=a) for a in (1, 3))
    yield Case("Split columns", Fed((count // 4, 4)), outputs=4, num_outputs=4, axis=1)
    yield Case("Slice inside", x, [1, 1], [-1, -1], [2, 3])
    yield Case("Slice every other", x, [0], [w], [3], [2])
    yield Case("Slice backward", x, [-1], [-w - 1], [3], [-1])
    for mode in ("constant", "reflect", "edge", "wrap"):
        yield Case(f"Pad {mode}", x, [0, 0, 2, 2] * 2, mode=mode)
    yield Case("Pad 3 to 4", Fed((count // 3, 3)), [0, 0, 0, 1])
    yield Case("Tile outer", Fed((1, c, h, w)), [n, 1, 1, 1])
    yield Case("Tile rows of 3", Fed((count // 12, 3)), [1, 4])
    yield Case("Expand channels", Fed((n, 1, h, w)), x.shape)
    yield Case("Expand a column", Fed((n, c, h, 1)), x.shape)
    yield Case("Expand a column by 3", Fed((count // 3, 1)), [1, 3])
    blocks = Fed((n, c // 4 * 4, h // 2 * 2, w // 2 * 2))
    yield from (Case(f"DepthToSpace {m}", blocks, blocksize=2, mode=m) for m in ("DCR", "CRD"))
    yield Case("SpaceToDepth", blocks, blocksize=2)
    yield from (Case(f"Trilu upper {upper}", x, upper=upper) for upper in (0, 1))
    yield Case("Range", Fed((), "int64", 0, 1), count, 1)


def indexing(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, count, rows = Fed((n, c, h, w)), n * c * h * w, n * c * h
    table, flat = Fed((rows, w)), Fed((count,))
    yield Case("Gather rows", table, indices((rows,), rows))
    yield Case("Gather columns", table, indices((w,), w), axis=1)
    yield Case("Gather elements", flat, indices((count // 4,), count))
    yield Case("GatherND rows", x, indices((rows, 3), n))
    yield Case("GatherND elements", table, indices((count // 4, 2), w))
    for axis in (1, 3):
        picks = indices(x.shape, x.shape[axis])
        yield Case(f"GatherElements axis {axis}", x, picks, axis=axis)
        yield Case(f"ScatterElements add, axis {axis}", x, picks, x, axis=axis, reduction="add")
    yield Case("ScatterElements one a row", table, indices((rows, 1), w), Fed((rows, 1)), axis=1)
    some = indices((rows // 4, 1), rows, distinct=True)
    yield Case("ScatterND rows", table, some, Fed((rows // 4, w)))
    yield Case("ScatterND add rows", table, some, Fed((rows // 4, w)), reduction="add")
    some = indices((count // 8, 1), count, distinct=True)
    yield Case("ScatterND elements", flat, some, Fed((count // 8,)))
    yield Case("OneHot", indices((rows,), w), w, np.array([0, 1], f32))
    for share in (0.01, 0.5):
        yield Case(f"NonZero {share:.0%}", table.like("bool", high=share))
    yield Case("Compress", flat, flat.like("bool", high=0.5))
    yield Case("Unique", indices((count // 16,), 1000), outputs=4)
    yield Case("ReverseSequence", x, Fed((c,), "int64", 1, n))


def images(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    maps, photos = Fed((n // 2, c, h, w // 2)), Fed((n // 2, 3, h * 8, w * 4))
    for mode in ("nearest", "linear", "cubic"):
        yield Case(f"Resize {mode} up", maps, None, np.array([1, 1, 2, 2], f32), mode=mode)
        yield Case(f"Resize {mode} down", photos, None, None, [n // 2, 3, h * 3, h * 3], mode=mode)
        grid = Fed((n // 2, h, w // 2, 2), low=-1.1, high=1.1)
        yield Case(f"GridSample {mode}", maps, grid, mode=mode)
    grid = Fed((n // 2, h * 4, w * 2, 2), low=-1, high=1)
    yield Case("GridSample 3 channels", photos, grid)
    small = [n // 2, 3, h * 3, h * 3]
    yield Case("Resize antialiased", photos, None, None, small, mode="linear", antialias=1)
    boxes = np.sort(values(Fed((w, 2, 2), low=0, high=h)), 1).reshape(w, 4)
    pooled = {"output_height": 7, "output_width": 7, "sampling_ratio": 2}
    yield Case("RoiAlign", maps, boxes, np.zeros(w, np.int64), **pooled)
    corners, scores = Fed((1, h * w // 4, 4), low=0, high=100), Fed((1, n, h * w // 4))
    yield Case("NonMaxSuppression", corners, scores, [100], [f32(0.5)], [f32(0)])


def networks(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    x, one = Fed((n, c, h, w)), Fed((1, c, h, w))
    for op in ("MaxPool", "AveragePool", "LpPool"):
        yield Case(f"{op} 3x3/2", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    yield Case("MaxPool with indices", x, outputs=2, kernel_shape=[2, 2], strides=[2, 2])
    yield from (Case(f"Global{op}Pool", x) for op in ("Average", "Max"))
    yield Case("Conv 3x3", one, values(Fed((c, c, 3, 3))), pads=[1] * 4)
    yield Case("Conv depthwise", x, values(Fed((c, 1, 3, 3))), pads=[1] * 4, group=c)
    yield Case("Conv 1D", Fed((1, c, h * w)), values(Fed((c, c, 5))), dilations=[2])
    yield Case("Conv 3D", Fed((1, c // 4, n + 2, h, h)), values(Fed((c // 2, c // 4, 3, 3, 3))))
    yield Case("ConvTranspose", one, values(Fed((c, c // 2, 4, 4))), strides=[2, 2])
    a, b = Fed((n * c, w * 4)), Fed((w * 4, h * 8), seed=1)
    yield Case("MatMul", a, b)
    yield Case("MatMul weights", a, values(b))
    yield Case("MatMul float64", a.like("float64"), b.like("float64"))
    yield Case("MatMul a batch", x, Fed((n, c, w, h), seed=1))
    yield Case("MatMul 4 by 4", Fed((n * c * w, 4, 4)), Fed((n * c * w, 4, 4), seed=1))
    yield Case("MatMul a vector", Fed((n * c * 4, h * w // 4)), Fed((h * w // 4,)))
    yield Case("MatMulInteger", a.like("uint8", 0), values(b.like("int8", -64, 64)))
    filters = values(Fed((c, c, 3, 3), "int8", -64, 64))
    yield Case("ConvInteger", one.like("uint8", 0), filters, pads=[1] * 4)
    gates = values(Fed((1, 4 * w, w), low=-0.1, high=0.1))
    yield Case("LSTM", Fed((h, n, w)), gates, gates, hidden_size=w)
    yield Case("Det", Fed((c * w, 8, 8)))
    yield Case("DFT", Fed((n * c, w * 4, 1)), None, 1)


def transformers(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    heads, length = n // 2 * 2, w * 4
    q, k, v = (Fed((1, heads, length, c), low=-1, high=1, seed=seed) for seed in range(3))
    yield Recent("Attention", q, k, v)
    yield Recent("Attention causal", q, k, v, is_causal=1)
    yield Recent("Attention masked", q, k, v, Fed((length, length), "bool", high=0.9))
    cache = Fed((n, heads // 2, length * 2, c), low=-1, high=1)
    yield Recent("Attention of a step", Fed((n, heads, 1, c)), cache, cache._replace(seed=1))
    angles = Fed((n, length, c // 2))
    yield Recent("RotaryEmbedding", Fed((n, heads, length, c // 2 * 2)), angles, angles)
    yield Recent("RMSNormalization", Fed((n, c, h, w)), np.ones(w, f32))
    yield Recent("Swish", Fed((n, c, h, w)))


def quantised(n: int, c: int, h: int, w: int) -> Iterator[Case]:
    """Powers of two keep every scaling exact."""
    x, coding = Fed((n, c, h, w), "uint8", 0, 256), (f32(1 / 32), np.uint8(128))
    weights, result = (f32(1 / 64), np.int8(0)), (f32(1), np.uint8(128))
    matrix = values(Fed((w, w), "int8", -64, 64))
    yield Case("QLinearMatMul", x, *coding, matrix, *weights, *result)
    for name, shape, groups in ("3x3", (c, c, 3, 3), 1), ("depthwise", (c, 1, 3, 3), c):
        filters = values(Fed(shape, "int8", -64, 64))
        yield Case(f"QLinearConv {name}", x, *coding, filters, *weights, *result, group=groups)


def cases(size: str) -> Iterator[Case]:
    families = functions, arithmetic, casts, along_axes, norms, moves, indexing, images, networks
    for family in *families, transformers, quantised:
        yield from family(*SIZES[size])
