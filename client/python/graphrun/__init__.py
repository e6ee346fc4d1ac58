"""The Python client of graphrund, a graph server."""

try:
    from graphrun import _native
except ImportError as error:
    raise ImportError(
        f"{error}. graphrun uses the shared libraries of the system that it was built on, and "
        f"`ldd {__path__[0]}/_native*.so {__path__[0]}/graphrund` shows those that are missing"
    ) from error

from graphrun.attrs import DType, Function, Shape
from graphrun.builder import Builder, Graph
from graphrun.client import Client, OpInfo, Status, connect
from graphrun.errors import (
    AbortedError,
    AlreadyExistsError,
    CancelledError,
    DataLossError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    NotFoundError,
    OutOfRangeError,
    PermissionDeniedError,
    ResourceExhaustedError,
    UnauthenticatedError,
    UnavailableError,
    UnimplementedError,
)
from graphrun.future import Future
from graphrun.handles import Handle, consume, keep
from graphrun.partial import PartialRun
from graphrun.pipeline import Pipeline
from graphrun.session import Profile, Session, Spec, Step
from graphrun.tensor import Operation, Tensor

__version__ = _native.VERSION
__all__ = [
    "AbortedError",
    "AlreadyExistsError",
    "Builder",
    "CancelledError",
    "Client",
    "DType",
    "DataLossError",
    "DeadlineExceededError",
    "Error",
    "FailedPreconditionError",
    "Function",
    "Future",
    "Graph",
    "Handle",
    "InternalError",
    "InvalidArgumentError",
    "NotFoundError",
    "OpInfo",
    "Operation",
    "OutOfRangeError",
    "PartialRun",
    "PermissionDeniedError",
    "Pipeline",
    "Profile",
    "ResourceExhaustedError",
    "Session",
    "Shape",
    "Spec",
    "Status",
    "Step",
    "Tensor",
    "UnauthenticatedError",
    "UnavailableError",
    "UnimplementedError",
    "connect",
    "consume",
    "keep",
]
