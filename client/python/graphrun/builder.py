"""One way to apply ops, in graph, eager and lazy mode."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import IntEnum
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from graphrun import _native, arrays
from graphrun.attrs import DTYPES, DType, Shape
from graphrun.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from graphrun.ops import Ops
from graphrun.tensor import Operation, Tensor

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

    from graphrun import Client, Handle, OpInfo, Session


class Mode(IntEnum):
    """grun_mode."""

    GRAPH, EAGER, LAZY = range(3)


class Builder(Ops):
    """Applies ops. It comes from a client's `graph()`, `eager()` or `lazy()`.

    Leaving a `with` block flushes it. It stays usable for as long as its client.
    """

    def __init__(self, client: Client, mode: Mode) -> None:
        self._client = client
        self._mode = mode

    def __repr__(self) -> str:
        return f"<graphrun.Builder in {self._mode.name.lower()} mode>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None:
            self.flush()

    def constant(
        self, value: ArrayLike, dtype: DTypeLike | None = None, *, name: str | None = None
    ) -> Tensor:
        """A copy of the value. Python's floats default to float32, and its integers to int32."""
        return self._constant(
            value, _default_code(value) if dtype is None else arrays.code_of(dtype), name
        )

    def placeholder(
        self,
        dtype: DTypeLike,
        shape: Iterable[int | None] | None = None,
        *,
        name: str | None = None,
    ) -> Tensor:
        """An input of a graph. `None` is an unknown dimension, or in place of the shape any."""
        if self._mode != Mode.GRAPH:
            raise FailedPreconditionError("only a graph has placeholders: give tensor() the value")
        return self._apply("Placeholder", name=name, dtype=DType(dtype), shape=Shape(shape))

    def tensor(self, value: Tensor | Handle | ArrayLike) -> Tensor:
        """An operand of this builder. A handle, or another builder's tensor, is not copied."""
        if isinstance(value, Tensor):
            return value if value.builder is self else self._borrow(value.handle())
        return self._borrow(value) if isinstance(value, _native.Handle) else self.constant(value)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Within it, the names of new ops start with "name/". Scopes nest."""
        self._push_scope(name)
        try:
            yield
        finally:
            self._pop_scope()

    @contextmanager
    def after(self, *ops: Tensor | Operation) -> Iterator[None]:
        """Within it, new ops run only after these have. It nests."""
        for op in ops:
            if not isinstance(op, _native.Output):
                raise InvalidArgumentError(f"after() takes tensors and ops, not {op!r:.200}")
        outer = self._swap_after(())
        self._swap_after((*outer, *ops))
        try:
            yield
        finally:
            self._swap_after(outer)

    @cached_property
    def _ops(self) -> dict[str, OpInfo]:
        return self._client.ops()

    def _operands(
        self, op: str, inputs: Sequence[Any], attrs: Mapping[str, Any] | None
    ) -> tuple[Any, ...]:
        """Makes each input a tensor, or a tuple of them where the op takes a list.

        A Python value takes the dtype that the op fixes, or that an attribute or another input
        gives to the same type variable. builder.c calls this unless every input is a tensor.
        """
        if op not in self._ops:
            import difflib

            near = "".join(
                f'; did you mean "{name}"?' for name in difflib.get_close_matches(op, self._ops, 1)
            )
            raise UnimplementedError(f'the daemon has no op "{op}"{near}')
        terms = _inputs_of(self._ops[op].signature)
        if len(terms) != len(inputs):
            raise InvalidArgumentError(f"{op} takes {len(terms)} inputs, not {len(inputs)}")
        groups = [
            list(value) if term.is_list and isinstance(value, list | tuple) else [value]
            for term, value in zip(terms, inputs, strict=True)
        ]
        slots = [
            (term.variable, group, at)
            for term, group in zip(terms, groups, strict=True)
            for at in range(len(group))
        ]
        given = (attrs or {}).items()
        codes = _FIXED | {k: DType(v).code for k, v in given if isinstance(v, DTYPES)}
        for variable, group, at in sorted(slots, key=lambda slot: _weakness(slot[1][slot[2]])):
            group[at] = self._operand(op, group[at], codes.get(variable, 0))
            if variable:
                codes.setdefault(variable, group[at]._code)
        return tuple(
            tuple(group) if term.is_list else group[0]
            for term, group in zip(terms, groups, strict=True)
        )

    def _operand(self, op: str, value: Any, code: int) -> Tensor:
        if isinstance(value, Tensor):
            return value
        if isinstance(value, Operation):
            raise InvalidArgumentError(
                f"an input of {op} cannot be {value.name!r}, which has no value"
            )
        if _holds(value, Tensor):
            return self._apply("Pack", value)
        try:
            if not isinstance(value, _PYTHON_VALUES):
                return self.tensor(value)
            if code in (0, _FIXED["int32"]) and _is_dims(value):
                return self._constant(np.array(value, np.int32), 0, None)
            # NumPy's float64 is a Python float, and yields like one.
            plain = float(value) if isinstance(value, float) else value
            return self._constant(plain, code or _default_code(value), None)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"an input of {op}: {error}") from None


class Graph(Builder):
    """A builder whose ops are the nodes of a TensorFlow GraphDef."""

    def session(self, *, timeout: float | None = None) -> Session:
        """A session on this graph. It picks up the nodes that are added later."""
        return self._session(timeout=timeout)

    def serialize(self) -> bytes:
        """The graph as a binary GraphDef."""
        return self._serialize()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a GraphDef that `Client.load` and TensorFlow read."""
        graph = self.serialize()
        with open(path, "wb") as file:
            file.write(graph)


class _Term(NamedTuple):
    variable: str  # a type attribute or a fixed type; empty if each item has a type of its own
    is_list: bool


_PYTHON_VALUES = (int, float, str, bytes, list, tuple, range)
_FIXED = {name: code for code, name in enumerate(arrays.NAMES)}


@cache
def _inputs_of(signature: str) -> list[_Term]:
    terms = (text.rpartition("*") for text in signature.partition("->")[0].split())
    return [
        _Term("" if star and not count else kind.partition("=")[0], bool(star))
        for count, star, kind in terms
    ]


def _holds(value: object, kind: type) -> bool:
    if isinstance(value, list | tuple):
        return any(_holds(item, kind) for item in value)
    return isinstance(value, kind)


def _is_int32(value: object) -> bool:
    return type(value) is int and abs(value) < 2**31


def _is_dims(value: object) -> bool:
    """Whether it looks like a shape or axes, as an empty list does. These convert quickly."""
    return isinstance(value, list | tuple) and all(map(_is_int32, value))


def _weakness(value: Any) -> int:
    """Inputs choose a dtype in this order: those that have one, Python's floats, and the rest."""
    if not isinstance(value, _PYTHON_VALUES) or _holds(value, Tensor):
        return 0
    return 1 if _holds(value, float) else 2


def _default_code(value: object) -> int:
    """TensorFlow's dtype for Python's numbers. For any other value it is 0, which means its own."""
    if type(value) is float:
        return _FIXED["float32"]
    if _is_int32(value):
        return _FIXED["int32"]
    if arrays.has_dtype(value):
        return 0
    code, _, data = arrays.lay_out(value)
    if isinstance(data, np.ndarray) and code == _FIXED["int64"]:
        integers = data.view(np.int64)
        return _FIXED["int32"] if (integers == integers.astype(np.int32)).all() else code
    return _FIXED["float32"] if code == _FIXED["float64"] else code
