"""graphrund as a process: its flags and listeners, long runs, and stopping."""

import queue
import re
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from daemons import GRAPHRUND, PATIENCE_S, fails, until
from native import Client, pb, refused, run_request, v1


def assert_serves(address):
    with Client(address) as client:
        client.assert_usable(client.open())


@pytest.fixture
def folder():
    """Short enough for the path of a socket."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def test_help_and_version():
    assert "--listen ADDR" in subprocess.check_output([GRAPHRUND, "--help"], text=True)
    assert subprocess.check_output([GRAPHRUND, "--version"], text=True).startswith("graphrund 0.")


@pytest.mark.parametrize(
    ("flags", "fragment"),
    [
        (["--bogus"], "unknown option --bogus"),
        (["stray\nword"], 'unexpected argument "stray\\x0aword"'),
        (["--threads"], "--threads needs a value"),
        (["--threads", "0"], '--threads: "0" is not a number from 1'),
        (["--memory-limit", "12X"], "not a size"),
        (["--memory-limit", "512"], "at least 1M"),
        (["--memory-limit", "99999999T"], "not a size"),
        (["--max-isa", "mmx"], "mmx"),
        (["--listen", "8500"], "expected HOST:PORT"),
    ],
)
def test_bad_flags(flags, fragment):
    assert fragment in fails(*flags, status=2)


@pytest.mark.parametrize(("size", "mib"), [("1.5GiB", 1536), ("100mb", 100), ("33554432", 32)])
def test_flags(start_daemon, size, mib):
    daemon = start_daemon("--memory-limit", size, "--threads", "1", "--max-isa", "portable")
    assert_serves(daemon.address)
    with Client(daemon.address) as client, refused("RESOURCE_EXHAUSTED", f"limit of {mib} MiB"):
        client.upload_chunks({"dtype": pb.INT8, "shape": [1 << 40]}, [])
    until(
        lambda: re.search(
            r'error .*GraphRun/Upload" code="RESOURCE_EXHAUSTED".*: no memory', daemon.log
        )
    )


def test_listeners_share_one_runtime(start_daemon, folder):
    path = folder / "a.sock"
    daemon = start_daemon("--listen", "localhost:0", "--listen", f"unix:{path}")
    assert daemon.addresses[1] == f"unix:{path}"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with Client(daemon.addresses[0]) as tcp, Client(daemon.addresses[1]) as unix:
        unix.assert_usable(tcp.open())
    daemon.stop()
    assert not path.exists()


def test_a_socket_path_is_taken_literally(start_daemon, folder):
    start_daemon("--listen", f"unix:/{folder}/a%41?#é")
    assert [path.name for path in folder.iterdir()] == ["a%41?#é"]


def test_only_a_dead_socket_is_replaced(start_daemon, folder):
    path = folder / "a.sock"
    address = f"unix:{path}"
    path.write_text("precious")
    assert "not a socket" in fails("--listen", address)
    assert path.read_text() == "precious"
    path.unlink()

    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    start_daemon("--listen", address)
    assert "already in use" in fails("--listen", address)
    assert_serves(address)
    assert "No such file" in fails("--listen", f"unix:{folder}/missing/a.sock")


def test_a_port_in_use_is_refused(graphrund, folder):
    port = graphrund.address.split(":")[1]
    for address in (graphrund.address, f"localhost:{port}"):
        message = fails("--listen", f"unix:{folder}/a.sock", "--listen", address)
        assert f"cannot listen on {address}: Address already in use" in message
    assert not list(folder.iterdir())


def test_wide_listening_needs_no_auth(graphrund):
    """The port is taken, so that nothing ever does listen beyond loopback."""
    wide = graphrund.address.replace("127.0.0.1", "0.0.0.0")
    assert "pass --no-auth" in fails("--listen", wide)
    assert "pass --no-auth" in fails("--listen", wide.replace("0.0.0.0", "[::]"))
    assert "already in use" in fails("--listen", wide, "--no-auth")


def test_exit_with_stdin():
    command = [GRAPHRUND, "--listen", "127.0.0.1:0", "--exit-with-stdin"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, text=True, bufsize=1, **pipes) as daemon:
        daemon.stdin.write("input is ignored\n")
        assert_serves(daemon.stdout.readline().split()[-1])
        daemon.stdin.close()
        assert daemon.wait(PATIENCE_S) == 0


@pytest.fixture(scope="module")
def sines():
    """A chain of 20,000 sines, which takes minutes for a few million elements."""
    graph = v1.GraphDef()
    for i in range(20_001):
        node = graph.node.add(name=f"n{i}", op="Sin" if i else "Placeholder")
        node.attr["T" if i else "dtype"].type = tf.float64.as_datatype_enum
        node.input.extend([f"n{i - 1}"] if i else [])
    return graph


def start_long_run(client, session, **options):
    """Returns once the run has reached the daemon, which then releases the marker."""
    marker, x = client.put(np.zeros(1)), client.upload(np.ones(1 << 22))
    request = run_request(session, "n20000", {"n0": x}, release=[marker.id, x.id])
    run = client.stub.Run.future(request, **options)
    until(lambda: run.done() or not client.exists(marker))
    return run


def assert_nothing_runs(daemon):
    """A run that went on would outlast the drain, and the daemon would say so."""
    daemon.process.terminate()
    daemon.process.wait(PATIENCE_S)
    assert "cancelled" not in daemon.log


def test_short_calls_are_answered_during_long_runs(start_daemon, sines):
    daemon = start_daemon("--threads", "1")
    with Client(daemon.address) as client:
        short, long = client.open(), client.open(sines)
        runs = [start_long_run(client, long) for _ in range(3)]
        for _ in range(20):
            client.assert_usable(short)
        assert all(run.cancel() for run in runs)
        assert_nothing_runs(daemon)


def test_what_stops_a_run(start_daemon, sines):
    daemon = start_daemon("--threads", "1")
    with Client(daemon.address) as client:
        session = client.open(sines)
        with refused("DEADLINE_EXCEEDED"):
            start_long_run(client, session, timeout=0.3).result()
        assert client.run(session, "n1", {"n0": np.zeros(())}) == 0

        with Client(daemon.address) as leaving:
            _run = start_long_run(leaving, session)

        doomed = client.open(sines)
        run = start_long_run(client, doomed)
        client.stub.CloseSession(pb.CloseSessionRequest(session=doomed))
        # The close may come between the release of the marker and the start of the run.
        assert run.code().name in ("CANCELLED", "NOT_FOUND")
    assert_nothing_runs(daemon)


def test_sigterm_lets_calls_finish(start_daemon):
    daemon = start_daemon("--drain-seconds", "600")
    with Client(daemon.address) as client:
        requests = queue.Queue()
        upload = client.stub.Upload.future(iter(requests.get, None))
        for request in ({"header": {"dtype": pb.INT8, "shape": [2]}}, {"chunk": b"a"}):
            requests.put(pb.UploadRequest(**request))
        until(requests.empty)
        lease = client.stub.HoldLease(pb.HoldLeaseRequest())
        client.open(lifetime={"lease": next(lease).lease})

        daemon.process.terminate()
        with refused("UNAVAILABLE", "stopping"):
            next(lease)
        with refused("UNAVAILABLE"):
            client.open()
        requests.put(pb.UploadRequest(chunk=b"b"))
        requests.put(None)
        assert upload.result().shape == [2]
        assert daemon.process.wait(PATIENCE_S) == 0


def test_the_drain_has_an_end(start_daemon, sines):
    daemon = start_daemon("--threads", "1", "--drain-seconds", "1")
    with Client(daemon.address) as client:
        run = start_long_run(client, client.open(sines))
        daemon.process.terminate()
        assert daemon.process.wait(PATIENCE_S) == 0
        assert "cancelled the calls that were still running after 1 s" in daemon.log
        assert run.code().name == "UNAVAILABLE"
