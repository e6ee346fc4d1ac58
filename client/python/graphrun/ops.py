"""Typed helpers for the common ops, which every builder has as methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, cast

import numpy as np

from graphrun import _native
from graphrun.attrs import DType

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from graphrun.tensor import Tensor

    Value: TypeAlias = Tensor | ArrayLike
    Pair: TypeAlias = int | tuple[int, int]
    Padding: TypeAlias = Literal["VALID", "SAME"]

    class _Unary(Protocol):
        def __call__(self, x: Value, *, name: str | None = None) -> Tensor: ...

    class _Binary(Protocol):
        def __call__(self, x: Value, y: Value, *, name: str | None = None) -> Tensor: ...

    class _Reduction(Protocol):
        def __call__(
            self,
            x: Value,
            axis: Value | None = None,
            *,
            keepdims: bool = False,
            name: str | None = None,
        ) -> Tensor: ...

    class _Position(Protocol):
        def __call__(
            self, x: Value, axis: int | None = None, *, name: str | None = None
        ) -> Tensor: ...

    class _Pooling(Protocol):
        def __call__(
            self,
            x: Value,
            size: Pair,
            strides: Pair | None = None,
            padding: Padding = "VALID",
            *,
            name: str | None = None,
        ) -> Tensor: ...


def _helper(op: str, method: Any, summary: str) -> Any:
    method.__doc__ = f"{op}: {summary}"
    return method


def _unary(op: str, summary: str = "for each element.") -> _Unary:
    def method(self: Ops, x: Value, *, name: str | None = None) -> Tensor:
        return self._apply(op, x, name=name)

    return cast("_Unary", _helper(op, method, summary))


def _binary(op: str) -> _Binary:
    def method(self: Ops, x: Value, y: Value, *, name: str | None = None) -> Tensor:
        return self._apply(op, x, y, name=name)

    return cast("_Binary", _helper(op, method, "for each pair of elements, with broadcasting."))


def _reduction(op: str) -> _Reduction:
    def method(
        self: Ops,
        x: Value,
        axis: Value | None = None,
        *,
        keepdims: bool = False,
        name: str | None = None,
    ) -> Tensor:
        if axis is None:
            x, axis = (x, self._axes(x)) if keepdims else (self.reshape(x, [-1]), 0)
        return self._apply(op, x, axis, name=name, keep_dims=keepdims)

    return cast("_Reduction", _helper(op, method, "over one axis, several, or by default all."))


def _position(op: str) -> _Position:
    def method(self: Ops, x: Value, axis: int | None = None, *, name: str | None = None) -> Tensor:
        if axis is None:
            x, axis = self.reshape(x, [-1]), 0
        return self._apply(op, x, axis, name=name)

    return cast("_Position", _helper(op, method, "along an axis, or in the flattened tensor."))


def _pooling(op: str) -> _Pooling:
    def method(
        self: Ops,
        x: Value,
        size: Pair,
        strides: Pair | None = None,
        padding: Padding = "VALID",
        *,
        name: str | None = None,
    ) -> Tensor:
        steps = _nhwc(size if strides is None else strides)
        return self._apply(op, x, name=name, ksize=_nhwc(size), strides=steps, padding=padding)

    return cast("_Pooling", _helper(op, method, "of NHWC images. The strides default to the size."))


def _nhwc(pair: Pair) -> list[int]:
    return [1, *(pair if isinstance(pair, Sequence) else (pair, pair)), 1]


def _several(outputs: Any) -> tuple[Tensor, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)


class Ops(_native.Builder):
    """Names and arguments follow NumPy where it has the op. `name` names the last node added."""

    identity = _unary("Identity")
    negative = _unary("Neg")
    abs = _unary("Abs")
    sign = _unary("Sign")
    square = _unary("Square")
    reciprocal = _unary("Reciprocal")
    sqrt = _unary("Sqrt")
    rsqrt = _unary("Rsqrt")
    exp = _unary("Exp")
    expm1 = _unary("Expm1")
    log = _unary("Log")
    log1p = _unary("Log1p")
    sin = _unary("Sin")
    cos = _unary("Cos")
    tan = _unary("Tan")
    erf = _unary("Erf")
    floor = _unary("Floor")
    ceil = _unary("Ceil")
    round = _unary("Round")
    is_nan = _unary("IsNan")
    is_finite = _unary("IsFinite")
    zeros_like = _unary("ZerosLike")
    ones_like = _unary("OnesLike")

    relu = _unary("Relu")
    relu6 = _unary("Relu6")
    elu = _unary("Elu")
    selu = _unary("Selu")
    sigmoid = _unary("Sigmoid")
    tanh = _unary("Tanh")
    softplus = _unary("Softplus")
    softmax = _unary("Softmax", "along the last axis.")
    log_softmax = _unary("LogSoftmax", "along the last axis.")

    add = _binary("AddV2")
    subtract = _binary("Sub")
    multiply = _binary("Mul")
    floor_divide = _binary("FloorDiv")
    mod = _binary("FloorMod")
    pow = _binary("Pow")
    maximum = _binary("Maximum")
    minimum = _binary("Minimum")

    sum = _reduction("Sum")
    mean = _reduction("Mean")
    prod = _reduction("Prod")
    min = _reduction("Min")
    max = _reduction("Max")
    all = _reduction("All")
    any = _reduction("Any")
    argmin = _position("ArgMin")
    argmax = _position("ArgMax")

    max_pool = _pooling("MaxPool")
    avg_pool = _pooling("AvgPool")

    def divide(self, x: Value, y: Value, *, name: str | None = None) -> Tensor:
        """`x / y`. Integers give float64."""
        if not hasattr(x, "dtype") and not hasattr(y, "dtype"):
            x = self._apply("Identity", x)  # gives it one
        return self._apply("RealDiv", self._real(x), self._real(y), name=name)

    def clip(self, x: Value, low: Value, high: Value, *, name: str | None = None) -> Tensor:
        return self._apply("ClipByValue", x, low, high, name=name)

    def leaky_relu(self, x: Value, alpha: float = 0.2, *, name: str | None = None) -> Tensor:
        return self._apply("LeakyRelu", x, name=name, alpha=float(alpha))

    def matmul(
        self,
        a: Value,
        b: Value,
        *,
        transpose_a: bool = False,
        transpose_b: bool = False,
        name: str | None = None,
    ) -> Tensor:
        """`a @ b`, for matrices or stacks of them. The stacks broadcast."""
        return self._apply("BatchMatMulV2", a, b, name=name, adj_x=transpose_a, adj_y=transpose_b)

    def cast(self, x: Value, dtype: DTypeLike, *, name: str | None = None) -> Tensor:
        return self._apply("Cast", x, name=name, DstT=DType(dtype))

    def shape(self, x: Value, *, name: str | None = None) -> Tensor:
        """The dimensions as an int32 tensor, for those that are not known until the run."""
        return self._apply("Shape", x, name=name)

    def reshape(
        self, x: Value, shape: Value | Sequence[int | Tensor], *, name: str | None = None
    ) -> Tensor:
        """One dimension may be -1."""
        return self._apply("Reshape", x, shape, name=name)

    def expand_dims(self, x: Value, axis: int, *, name: str | None = None) -> Tensor:
        return self._apply("ExpandDims", x, axis, name=name)

    def transpose(self, x: Value, axes: Value | None = None, *, name: str | None = None) -> Tensor:
        """By default, reverses the axes."""
        return self._apply(
            "Transpose", x, self._axes(x, reverse=True) if axes is None else axes, name=name
        )

    def concat(self, values: Sequence[Value], axis: int = 0, *, name: str | None = None) -> Tensor:
        if len(values) == 1:  # which TensorFlow's op refuses
            return self.identity(values[0], name=name)
        return self._apply("ConcatV2", list(values), axis, name=name)

    def stack(self, values: Sequence[Value], axis: int = 0, *, name: str | None = None) -> Tensor:
        return self._apply("Pack", list(values), name=name, axis=axis)

    def split(
        self, x: Value, parts: int | Sequence[int], axis: int = 0, *, name: str | None = None
    ) -> tuple[Tensor, ...]:
        """Into that many equal parts, or into parts of those sizes, of which one may be -1."""
        if isinstance(parts, int | np.integer):
            return _several(self._apply("Split", axis, x, name=name, num_split=parts))
        return _several(self._apply("SplitV", x, parts, axis, name=name, num_split=len(parts)))

    def gather(self, x: Value, indices: Value, axis: int = 0, *, name: str | None = None) -> Tensor:
        """NumPy's `take`, but an index cannot be negative."""
        return self._apply("GatherV2", x, indices, axis, name=name)

    def top_k(self, x: Value, k: Value, *, name: str | None = None) -> tuple[Tensor, Tensor]:
        """The `k` largest along the last axis, in falling order, and their indices."""
        values, indices = self.op("TopKV2", x, k, name=name)
        return values, indices

    def where(self, condition: Value, x: Value, y: Value, *, name: str | None = None) -> Tensor:
        return self._apply("SelectV2", condition, x, y, name=name)

    def conv2d(
        self,
        x: Value,
        filters: Value,
        strides: Pair = 1,
        padding: Padding = "VALID",
        *,
        dilations: Pair = 1,
        name: str | None = None,
    ) -> Tensor:
        """Of NHWC images, with filters of shape (height, width, in, out)."""
        window: dict[str, Any] = {"strides": _nhwc(strides), "dilations": _nhwc(dilations)}
        return self._apply("Conv2D", x, filters, name=name, padding=padding, **window)

    def _axes(self, x: Value, reverse: bool = False) -> Tensor:
        """Computed by ops, since asking for the rank would cost a call to the daemon."""
        rank = self._apply("Rank", x)
        return self._apply("Range", *((rank - 1, -1, -1) if reverse else (0, rank, 1)))

    def _real(self, x: Value) -> Value:
        """An integer tensor or array as float64."""
        dtype = getattr(x, "dtype", None)
        return self.cast(x, np.float64) if dtype is not None and dtype.kind in "iu" else x
