"""Runs the same graphs in TensorFlow and on the daemon, through the stock client, and compares.

    def test_sum(check):
        x = sample(np.random.default_rng(0), (2, 3), np.float32)
        check([
            op("Sum", input=x, axis=[1], keep_dims=True),
            op("Sum", input=x, axis=np.int32(2)).refused("axis 2"),
            case(lambda x: tf.reduce_sum(x * x), x).within(1e-4),
        ])

NumPy arrays and scalars among the arguments, in lists too, are fed to placeholders of unknown
shape, so that Python's own checks do not catch a bad case first. Anything else is passed as it is,
and so becomes an attribute or a constant; `Const(array)` does that for an array.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from daemons import Daemon

bfloat16 = tf.bfloat16.as_numpy_dtype
SIGNED = [np.int8, np.int16, np.int32, np.int64]
UNSIGNED = [np.uint8, np.uint16, np.uint32, np.uint64]
INTEGERS = SIGNED + UNSIGNED
FLOATS = [np.float16, bfloat16, np.float32, np.float64]
DTYPES = [np.bool_, *INTEGERS, *FLOATS, np.object_]  # an object array holds strings
NON_FINITE = [np.nan, np.inf, -np.inf]

# Relative and absolute. Other types must be equal.
TOLERANCES = {"float16": 2e-3, "bfloat16": 1.6e-2, "float32": 1e-5, "float64": 1e-12}

# TensorFlow takes time in proportion to the whole graph for each new set of fetches.
CASES_PER_GRAPH = 50

# The types of the ops in every graph that remote_session() has had.
OPS_SENT: set[str] = set()


def sample(rng: np.random.Generator, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    """Standard normal floats, small integers, booleans or short strings."""
    if dtype is np.object_:
        words = [rng.bytes(int(rng.integers(6))) for _ in range(int(np.prod(shape)))]
        return np.array(words, object).reshape(shape)
    if dtype is np.bool_:
        return np.asarray(rng.random(shape) < 0.5)
    if np.issubdtype(dtype, np.integer):
        return np.asarray(rng.integers(max(np.iinfo(dtype).min, -9), 10, shape), dtype)
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


@dataclass(frozen=True)
class Const:
    """An array that is a constant of the graph."""

    value: Any


@dataclass(frozen=True)
class Case:
    """A call that builds a tensor, an op or a structure of them, and what is expected of it."""

    name: str
    build: Callable[..., Any]
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    oracle: Callable[..., Any] | None = None
    rtol: float | None = None
    atol: float | None = None
    refusal: str | None = None
    may_be_refused: bool = False

    def within(self, rtol: float, atol: float | None = None) -> "Case":
        """Sets the tolerance for floats; `within(0)` asks for equality, signs of zeros included."""
        return replace(self, rtol=rtol, atol=rtol if atol is None else atol)

    def against(self, oracle: Callable[..., Any]) -> "Case":
        """Has TensorFlow compute the answer another way, from the same arguments."""
        return replace(self, oracle=oracle)

    def refused(self, pattern: str = "") -> "Case":
        """Both must refuse it, the daemon with a message that matches the pattern."""
        return replace(self, refusal=pattern)

    def or_refused(self) -> "Case":
        """Both may refuse it, as they may a case that was drawn at random."""
        return replace(self, may_be_refused=True)

    def __str__(self) -> str:
        named = [f"{key}={_describe(value)}" for key, value in self.kwargs.items()]
        return f"{self.name}({', '.join([*map(_describe, self.args), *named])})"


def case(build: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Case:
    return Case(build.__name__, build, args, kwargs)


def op(name: str, /, **kwargs: Any) -> Case:
    """One op of `tf.raw_ops`."""
    return Case(name, getattr(tf.raw_ops, name), (), kwargs)


def _describe(value: Any) -> str:
    if isinstance(value, Const):
        return f"Const({_describe(value.value)})"
    if isinstance(value, np.ndarray | np.generic):
        return f"{value.dtype}{list(value.shape)}" + (f" {value.tolist()}" * (value.size <= 8))
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_describe, value))}]"
    return repr(value)


class _Built:
    """A case in the default graph."""

    def __init__(self, case: Case) -> None:
        self.case = case
        self.feeds: dict[Any, Any] = {}
        args, kwargs = tf.nest.map_structure(self._operand, (case.args, case.kwargs))
        self.fetches = tf.nest.flatten(case.build(*args, **kwargs))
        self.oracle = tf.nest.flatten(case.oracle(*args, **kwargs)) if case.oracle else self.fetches

    def _operand(self, value: Any) -> Any:
        if isinstance(value, Const):
            return tf.constant(value.value)
        if not isinstance(value, np.ndarray | np.generic):
            return value
        placeholder = tf.compat.v1.placeholder(tf.as_dtype(value.dtype))
        self.feeds[placeholder] = value
        return placeholder


def _outcomes(session: Any, cases: list[_Built], fetches: list[Any]) -> list[Any]:
    """The values or the error of each case. Those that should succeed share one run if they do."""

    def run(chosen: list[int]) -> dict[int, Any]:
        feeds = {key: value for i in chosen for key, value in cases[i].feeds.items()}
        try:
            return dict(session.run({i: fetches[i] for i in chosen}, feeds))
        except (tf.errors.DeadlineExceededError, tf.errors.UnavailableError):
            raise  # the daemon is stuck or gone
        except tf.errors.OpError as error:
            return {chosen[0]: error} if len(chosen) == 1 else {}

    known = run([i for i, built in enumerate(cases) if built.case.refusal is None])
    return [known[i] if i in known else run([i])[i] for i in range(len(cases))]


def assert_same(got: Any, want: Any, rtol: float | None = None, atol: float | None = None) -> None:
    """Compares type, shape and elements. NaN and the infinities must be in the same places."""
    got, want = (np.array(x, object if isinstance(x, bytes) else None) for x in (got, want))
    assert (got.dtype, got.shape) == (want.dtype, want.shape), (
        f"{_describe(got)} should be {_describe(want)}"
    )
    if (tolerance := TOLERANCES.get(want.dtype.name)) is None:
        np.testing.assert_array_equal(got, want)
        return
    got, want = got.astype(np.float64), want.astype(np.float64)
    rtol, atol = (tolerance if given is None else given for given in (rtol, atol))
    np.testing.assert_allclose(got, want, rtol, atol)
    if rtol == atol == 0:
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def _compare(case: Case, got: Any, want: Any) -> None:
    if isinstance(want, tf.errors.OpError):
        assert case.refusal is not None or case.may_be_refused, f"TensorFlow says: {want.message}"
        assert isinstance(got, tf.errors.InvalidArgumentError | type(want)), (
            f"the daemon gives {got!r}, but TensorFlow says: {want.message}"
        )
        assert re.search(case.refusal or "", got.message), f"the daemon says: {got.message}"
        return
    assert case.refusal is None, "TensorFlow accepts it"
    assert not isinstance(got, tf.errors.OpError), f"the daemon says: {got.message}"
    for ours, theirs in zip(got, want, strict=True):
        assert_same(ours, theirs, case.rtol, case.atol)


def local_session() -> Any:
    """TensorFlow in process, running each op as it is written."""
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.place_pruned_graph = True  # a missing kernel fails only its own case
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
    return tf.compat.v1.Session(config=config)


@contextmanager
def remote_session(daemon: Daemon, isolated: bool = True) -> Iterator[Any]:
    """The stock client. Its calls wait for a server, so only a timeout reveals one that died."""
    config = tf.compat.v1.ConfigProto(
        operation_timeout_in_ms=20_000, isolate_session_state=isolated
    )
    with tf.compat.v1.Session(daemon.target, config=config) as session:
        yield session
    graph = session.graph
    OPS_SENT.update(operation.type for operation in graph.get_operations())
    for function in graph._functions.values():
        OPS_SENT.update(node.op for node in function.cached_definition.node_def)


def check(daemon: Daemon, cases: Iterable[Case]) -> None:
    """Fails, listing the cases, unless the daemon does as TensorFlow does in all of them."""
    cases = list(cases)
    assert cases
    failures = []
    for start in range(0, len(cases), CASES_PER_GRAPH):
        with tf.Graph().as_default():
            built = [_Built(case) for case in cases[start : start + CASES_PER_GRAPH]]
            with local_session() as session:
                wanted = _outcomes(session, built, [each.oracle for each in built])
            with remote_session(daemon) as session:
                given = _outcomes(session, built, [each.fetches for each in built])
        for each, got, want in zip(built, given, wanted, strict=True):
            try:
                _compare(each.case, got, want)
            except AssertionError as failure:
                failures.append(f"{each.case}: {failure}")
    assert not failures, f"{len(failures)} of {len(cases)} differ:\n" + "\n".join(failures[:12])


def endless() -> tuple[Any, dict[Any, np.ndarray]]:
    """Minutes of work, as fetches and feeds."""
    y = x = tf.compat.v1.placeholder(tf.float32, [None, None])
    for _ in range(400):
        y = tf.matmul(y, x)
    return y, {x: np.zeros((2048, 2048), np.float32)}
