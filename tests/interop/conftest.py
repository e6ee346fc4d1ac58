"""Fixtures and options for the tests that talk to a real daemon."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import pytest

from daemons import PACKAGE, PATIENCE_S, ROOT, Daemon

sys.path.insert(0, str(PACKAGE))
os.environ["PYTHONPATH"] = str(PACKAGE)

# The oracle is TensorFlow's own kernels. oneDNN's replacements treat NaN and bad input differently.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault(
    "LSAN_OPTIONS", f"suppressions='{ROOT}/tests/robustness/leaks.supp':print_suppressions=0"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--full", action="store_true", help="also run the slow tests")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not config.getoption("--full"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("full")])
        items[:] = [i for i in items if not i.get_closest_marker("full")]
    items.sort(key=lambda item: item.get_closest_marker("last") is not None)


@pytest.fixture(scope="session")
def graphrund() -> Iterator[Daemon]:
    """The daemon that most tests share."""
    with Daemon() as daemon:
        yield daemon


@pytest.fixture(autouse=True)
def _end_run_if_daemon_died(request: pytest.FixtureRequest) -> Iterator[None]:
    """TensorFlow's client waits for ever for a server that is gone, so no later test could pass."""
    daemon = request.getfixturevalue("graphrund") if "graphrund" in request.fixturenames else None
    yield
    if daemon and daemon.process.poll() is not None:
        request.session.shouldfail = f"the daemon died during {request.node.nodeid}"
        daemon.assert_alive()


@pytest.fixture
def start_daemon() -> Iterator[Callable[..., Daemon]]:
    """Starts daemons of the test's own: `start_daemon("--threads", "1", env={...})`."""
    with ExitStack() as running:
        yield lambda *flags, **options: running.enter_context(Daemon(*flags, **options))


@pytest.fixture
def state(tmp_path: Any) -> Iterator[Any]:
    """A state folder that does not exist yet, with no daemon: see state_folders.py."""
    from state_folders import State

    state = State(tmp_path / "new/state")
    yield state
    state.stop()


@pytest.fixture
def check(graphrund: Daemon) -> Callable[..., None]:
    """Compares cases on the shared daemon with TensorFlow: see differential.py."""
    import differential

    return partial(differential.check, graphrund)


@pytest.fixture
def client(graphrund: Daemon) -> Iterator[Any]:
    """A connection to the shared daemon through the Python package."""
    import graphrun

    with graphrun.connect(graphrund.address, timeout=PATIENCE_S) as connection:
        yield connection


@pytest.fixture
def stubs(graphrund: Daemon) -> Iterator[Any]:
    """A connection to the shared daemon through generated stubs: see native.py."""
    import native

    with native.Client(graphrund.address) as client:
        yield client


@pytest.fixture
def session(stubs: Any) -> str:
    """A native session on native.ARITHMETIC."""
    return stubs.open()


@pytest.fixture
def master(graphrund: Daemon) -> Iterator[Any]:
    """Raw calls to the shared daemon's MasterService: see master_wire.py."""
    import grpc

    import master_wire

    with grpc.insecure_channel(graphrund.address) as channel:
        yield master_wire.Master(channel)


@pytest.fixture
def onnx_check(client: Any, tmp_path: Any) -> Callable[..., None]:
    """Compares small models on the shared daemon with ONNX Runtime: see onnx_models.py."""
    import onnx_models

    return partial(onnx_models.check, client, tmp_path)


@pytest.fixture
def onnx_execute(client: Any, tmp_path: Any) -> Callable[..., Any]:
    """Gives the shared daemon's outputs for an example from onnx_models.py."""
    from onnx_models import load

    return lambda example: load(client, tmp_path, example.model).execute(example.feeds)


@pytest.fixture
def net_check(client: Any, tmp_path: Any) -> Callable[..., list[str]]:
    """Compares a network on the shared daemon with ONNX Runtime: see onnx_nets.py."""
    import onnx_nets

    return partial(onnx_nets.check, client, tmp_path)
