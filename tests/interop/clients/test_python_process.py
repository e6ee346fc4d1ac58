"""The Python package as a part of a process: signals, forks, exits and neighbours."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import graphrun
from daemons import BUILD, PATIENCE_S, ROOT, races_a_clock, until
from python_graphs import output_of, spawn

__all__ = ["spawn"]  # fixtures


MODEL = BUILD / "client/examples/scores.pb"
EXAMPLES = {
    "state_loop.py": "state [0.333 0.333 0.333]\ntotal 0.333\nhandles on the daemon: 1\n",
    "shared_handle.py": "borrowed [1. 4. 9.]\ntotal 98.0\n",
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(name):
    command = [sys.executable, ROOT / "client/examples" / name, MODEL]
    assert subprocess.check_output(command, text=True, timeout=60) == EXAMPLES[name]


@pytest.mark.parametrize("wait", ["session.run(*SLOW)", "session.run_async(*SLOW).result()"])
def test_ctrl_c_ends_a_wait_that_lets_threads_run(spawn, wait):
    process = spawn(f"""
    import signal, threading
    signal.signal(signal.SIGINT, signal.default_int_handler)
    session = graphrun.connect(ADDRESS).load(GRAPH)
    try:
        threading.Timer(0.1, print, ["waiting"]).start()
        {wait}
    except KeyboardInterrupt:
        print(session.run("plus", {{"x": 1}}))
    """)
    assert process.stdout.readline() == "waiting\n"
    process.send_signal(signal.SIGINT)
    assert output_of(process) == "2.0\n"


@races_a_clock
def test_a_killed_clients_handles_end_with_its_lease(spawn, client):
    process = spawn("""
    handle = graphrun.connect(ADDRESS, grace=0.5).put(7)
    print(handle.id)
    input()
    """)
    handle = client.handle(process.stdout.readline().strip())
    assert handle.numpy() == 7
    process.kill()
    until(lambda: handle.id not in [found.id for found in client.handles()])


@pytest.mark.parametrize("end", ["kill", "exit"])
def test_a_private_daemon_ends_with_its_parent(spawn, tmp_path, end):
    script = """
    client = graphrun.connect()
    print(client.address)
    input()
    """
    process = spawn(script, env={**os.environ, "TMPDIR": str(tmp_path)})
    address = process.stdout.readline().strip()
    with graphrun.connect(address) as other:
        assert other.put(1).numpy() == 1
    daemon = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
    process.kill() if end == "kill" else process.communicate("\n")

    def has_ended():
        try:
            return "zombie" in Path(f"/proc/{daemon}/status").read_text()
        except (FileNotFoundError, ProcessLookupError):
            return True

    until(has_ended)


def test_a_fork_fails_promptly_and_harms_nothing(spawn):
    script = """
    client = graphrun.connect()
    session, handle = client.load(GRAPH), client.put(np.ones(1000, np.float32))
    array, future = handle.numpy(), session.run_async(*SLOW)
    if os.fork() == 0:
        for call in (handle.numpy, future.result, graphrun.connect, lambda: session.run([])):
            try:
                call()
            except graphrun.FailedPreconditionError:
                print("refused")
        print(array.sum())
        sys.exit()
    print(os.wait()[1], future.done(), session.run("plus", {"x": handle}).sum())
    """
    assert output_of(spawn(script)) == "refused\n" * 4 + "1000.0\n0 False 2000.0\n"


@pytest.mark.parametrize("address", ["ADDRESS", "None"])
def test_exit_is_clean_with_work_under_way(spawn, address):
    process = spawn(f"""
    import threading
    client = graphrun.connect({address})
    session = client.load(GRAPH)
    cycle = [client.put(1), session.run_async(*SLOW)]
    cycle.append(cycle)
    def loop():
        while True:
            session.run(graphrun.keep("plus"), {{"x": 1}})
    threading.Thread(target=loop, daemon=True).start()
    threading.Thread(target=session.run, args=SLOW, daemon=True).start()
    time.sleep(0.05)
    """)
    assert process.communicate(timeout=PATIENCE_S) == ("", "")
    assert process.returncode == 0


@pytest.mark.parametrize("order", ["graphrun, grpc, tensorflow", "tensorflow, grpc, graphrun"])
def test_beside_tensorflow_and_grpcio(spawn, order):
    script = """
    session = graphrun.connect(ADDRESS).load(GRAPH)
    with tensorflow.Graph().as_default(), grpc.insecure_channel(ADDRESS) as channel:
        y = tensorflow.constant(2.0) * 3
        for _ in range(2):
            print(session.run("plus", {"x": 2}))
            print(tensorflow.compat.v1.Session("grpc://" + ADDRESS).run(y))
            print(b"CPU" in channel.unary_unary("/tensorflow.MasterService/ListDevices")(b""))
    """
    assert output_of(spawn(script, first=f"import {order}")) == "3.0\n6.0\nTrue\n" * 2


def test_importing_loads_nothing_slow(spawn):
    script = "print({'asyncio', 'ml_dtypes', 'concurrent', 'subprocess'} & set(sys.modules))"
    assert output_of(spawn(script)) == "set()\n"
