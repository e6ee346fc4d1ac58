"""A graph on the daemon."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias, overload

import numpy as np

from graphrun import _native, arrays
from graphrun.arrays import Array, Shape
from graphrun.errors import InvalidArgumentError, NotFoundError
from graphrun.future import Future
from graphrun.handles import Named
from graphrun.partial import PartialRun, leaves

Feeds: TypeAlias = Mapping[Any, object]
Dims: TypeAlias = Sequence[int | None] | None


class Spec(NamedTuple):
    """What is known of a tensor before it is computed. What is not known is None."""

    name: str
    dtype: np.dtype[Any] | None
    shape: Shape


class Step(NamedTuple):
    """One kernel call. Nodes that were fused into it count under the node that it names."""

    node: str
    op: str
    kernel: str
    start_ns: int
    duration_ns: int


class Profile(NamedTuple):
    result: Any
    steps: list[Step]


class Session(_native.Session):
    """Made by Client.load(). Threads may share it, and their runs overlap."""

    def run(
        self, fetches: object, feeds: Feeds | None = None, *, timeout: float | None = None
    ) -> Any:
        """Computes the names in any nest of lists, tuples and dicts, and answers in that structure.

        A tensor gives an array, an op None, and keep(name) a Handle.
        """
        return self._run(fetches, feeds, timeout, False)

    def run_async(
        self, fetches: object, feeds: Feeds | None = None, *, timeout: float | None = None
    ) -> Future:
        """Starts run(). Arrays are sent from where they lie, so leave them be until it is done."""
        return Future(self._start(fetches, feeds, timeout))

    def profile(
        self, fetches: object, feeds: Feeds | None = None, *, timeout: float | None = None
    ) -> Profile:
        """As run(), and times each step."""
        result, steps = self._run(fetches, feeds, timeout, True)
        return Profile(result, [Step._make(step) for step in steps])

    def partial(
        self,
        fetches: object,
        feeds: Iterable[str | Named] = (),
        *,
        timeout: float | None = None,
    ) -> PartialRun:
        """Begins a run in steps, given the names of all that they will fetch and feed."""
        names = (feeds,) if isinstance(feeds, str) else tuple(feeds)
        return self._partial(tuple(leaves(fetches)), names, timeout)

    @overload
    def execute(
        self, inputs: object, outputs: str | Named, *, timeout: float | None = None
    ) -> Array: ...

    @overload
    def execute(
        self,
        inputs: object,
        outputs: list[Any] | tuple[str | Named, ...] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Array]: ...

    def execute(
        self, inputs: object, outputs: object = None, *, timeout: float | None = None
    ) -> Array | list[Array]:
        """Runs a model on one tensor, a list in declared order, or a mapping by name.

        One output gives an array. A list gives a list, as does None for the declared outputs.
        """
        pairs = _pairs(inputs if isinstance(inputs, Mapping | list | tuple) else [inputs])
        if outputs is None or isinstance(outputs, list | tuple):
            return self._execute(pairs, _names(outputs), timeout)
        return self._execute(pairs, (outputs,), timeout)[0]

    def output_shapes(
        self,
        input_shapes: Sequence[Dims] | Mapping[Any, Dims] = (),
        outputs: str | Named | Sequence[str | Named] | None = None,
        *,
        timeout: float | None = None,
    ) -> list[list[int | None] | None]:
        """Infers the shape of each declared output, or of each in `outputs`, and runs nothing."""
        _, specs, _ = self._describe(_pairs(input_shapes), _names(outputs), False, timeout)
        return [None if shape is None else list(shape) for _, _, shape in specs]

    @property
    def inputs(self) -> list[Spec]:
        """The declared inputs, in order."""
        return _specs(self._describe((), None, False, None)[0])

    @property
    def outputs(self) -> list[Spec]:
        """The declared outputs, in order."""
        return _specs(self._describe((), None, False, None)[1])

    @property
    def tensors(self) -> list[Spec]:
        """The outputs of every supported node, each after those that it is computed from."""
        return [spec for node in self._describe((), None, True, None)[2] for spec in _specs(node)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @cached_property
    def _codes(self) -> dict[str | int, int]:
        """Dtypes by tensor and by input position. A graph only grows, so they stay true."""
        return {}

    def _code(self, key: str | int, timeout: float | None) -> int:
        # "a" and "a:0" are one tensor to TensorFlow, but may be two in an ONNX model.
        keys: list[str | int] = [key]
        if isinstance(key, str):
            keys += [f"{key}:0", key.removesuffix(":0")]
        if not any(each in self._codes for each in keys):
            inputs, _, nodes = self._describe((), None, True, timeout)
            self._codes.update(enumerate(code for _, code, _ in inputs))
            for specs in (*nodes, inputs):
                self._codes.update((name, code) for name, code, _ in specs)
            if (
                isinstance(key, str)
                and "/" in key
                and not any(each in self._codes for each in keys)
            ):
                with suppress(NotFoundError, InvalidArgumentError):  # it may be SIGNATURE/ALIAS
                    self._codes[key] = self._describe((), (key,), False, timeout)[1][0][1]
        return next((self._codes[each] for each in keys if each in self._codes), 0)

    def _lay_out(self, key: str | int, value: object, timeout: float | None) -> arrays.Layout:
        """The extension calls this for a feed that it cannot send as it lies."""
        code = 0 if arrays.has_dtype(value) else self._code(key, timeout)
        try:
            return arrays.lay_out(value, code)
        except InvalidArgumentError as error:
            if isinstance(key, int):
                key = next((spec.name for spec in self.inputs[key:]), key)
            raise InvalidArgumentError(f'feed "{key}": {error}') from None


def _pairs(values: Mapping[Any, object] | Sequence[object]) -> tuple[tuple[object, object], ...]:
    return tuple(values.items() if isinstance(values, Mapping) else enumerate(values))


def _names(outputs: object) -> tuple[object, ...] | None:
    if outputs is None:
        return None
    return tuple(outputs) if isinstance(outputs, list | tuple) else (outputs,)


def _specs(rows: list[tuple[str, int, Shape]]) -> list[Spec]:
    return [Spec(name, arrays.dtype_of(code) if code else None, dims) for name, code, dims in rows]


def imitate(like: Any, plain: Any) -> Any:
    """The extension calls this to put an answer in the subclass that its fetches came in."""
    if not isinstance(like, dict):
        return getattr(like, "_make", type(like))(plain)
    import copy

    answer = copy.copy(like)  # a defaultdict's constructor takes other arguments
    answer.clear()
    answer.update(plain)
    return answer
