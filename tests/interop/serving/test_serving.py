"""The life cycle of served models, and the flags and files that say what to serve."""

import json
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphrun
from daemons import GRAPHRUND, PATIENCE_S, fails, until
from repositories import QUICKLY, adder, config, put


def ask(session):
    return int(session.run("y", {"x": np.zeros(1, np.float32)})[0])


def answer(client, name="m"):
    """What the model adds, or else the error."""
    try:
        with client.open(name) as session:
            return ask(session)
    except graphrun.Error as error:
        return str(error)


@pytest.fixture
def serve(start_daemon):
    clients = []

    def start(*flags):
        daemon = start_daemon(*QUICKLY, *flags)
        clients.append(graphrun.connect(daemon.address))
        return daemon, clients[-1]

    yield start
    for client in clients:
        client.close()


def test_new_version_takes_over_and_old_work_lives_on(serve, tmp_path):
    put(tmp_path, 9)
    daemon, client = serve("--model_name=m", f"--model_base_path={tmp_path}")
    old = client.open("m")
    kept = old.run(graphrun.keep("y"), {"x": np.ones(1, np.float32)})
    put(tmp_path, "00010")
    until(lambda: answer(client) == 10)
    until(lambda: "unloaded version 9" in daemon.log)
    assert ask(old) == 9
    assert client.open("m").run("y", {"x": kept}) == [20]
    shutil.rmtree(tmp_path / "00010")
    until(lambda: answer(client) == 9)


def test_broken_version_is_logged_once_and_tried_when_it_changes(serve, tmp_path):
    put(tmp_path, 1)
    put(tmp_path, 2, adder(2)[:30])
    daemon, client = serve(f"--model=m={tmp_path}")
    assert answer(client) == 1
    put(tmp_path, 3, b"")
    until(lambda: "version 3 failed" in daemon.log)
    assert answer(client) == 1
    assert daemon.log.count("version 2 failed") == 1
    put(tmp_path, 2)
    until(lambda: answer(client) == 2)
    put(tmp_path, 2, adder(7, size=2))
    until(lambda: answer(client) == 7)


def test_model_outlives_its_folder_and_may_precede_it(serve, tmp_path):
    base = tmp_path / "base"
    daemon, client = serve(f"--model_base_path={base}")
    assert 'no version of model "default"' in answer(client, "default")
    put(base, 4)
    until(lambda: answer(client, "default") == 4)
    complaints = daemon.log.count("No such file")
    base.rename(tmp_path / "elsewhere")
    until(lambda: daemon.log.count("No such file") > complaints)
    assert answer(client, "default") == 4


def resident_bytes(daemon):
    return int(Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[1]) * 4096


@pytest.mark.parametrize("reloads", [15, pytest.param(100, marks=pytest.mark.full)])
def test_reloads_under_load_fail_nothing_and_keep_no_memory(serve, tmp_path, reloads):
    size = 1 << 20
    put(tmp_path, 1, adder(1, size))
    daemon, client = serve(f"--model=m={tmp_path}")
    done = threading.Event()

    answers = [[] for _ in range(3)]

    def load(seen):
        with graphrun.connect(daemon.address) as own:
            while not done.wait(0.001):
                with own.open("m") as session:
                    seen.append(ask(session))

    def await_loads(version):
        until(lambda: all(version in seen for seen in answers) or any(f.done() for f in loads))

    def reload(version):
        put(tmp_path, version, adder(version, size))
        until(lambda: answer(client) == version)
        shutil.rmtree(tmp_path / str(version - 1))

    with ThreadPoolExecutor() as pool:
        loads = [pool.submit(load, seen) for seen in answers]
        try:
            await_loads(1)
            reload(2)
            before = resident_bytes(daemon)
            for version in range(3, reloads + 2):
                reload(version)
            await_loads(reloads + 1)
        finally:
            done.set()
    for each, seen in zip(loads, answers, strict=True):
        each.result()
        assert seen == sorted(seen)
    if "sanitize" not in str(GRAPHRUND):  # which holds on to what is freed
        until(lambda: resident_bytes(daemon) < 1.1 * before)


@pytest.mark.parametrize(
    ("rest", "loaded"),
    [
        ('model_platform: "tensorflow"', [3]),
        ("model_version_policy { latest { num_versions: 2 } }", [2, 3]),
        ("model_version_policy: { all: {} }", [1, 2, 3]),
        ("model_version_policy { specific { versions: 1 versions: 2 versions: 8 } }", [1, 2]),
        ("version_labels { key: 'stable' value: 1 }", [1, 3]),
    ],
)
def test_policies(serve, tmp_path, rest, loaded):
    for version in [1, 2, 3]:
        put(tmp_path / "m", version)
    (tmp_path / "config").write_text(config(m=(tmp_path / "m", rest)))
    daemon, client = serve(f"--model_config_file={tmp_path}/config")
    assert [v for v in range(9) if f"loaded version {v}" in daemon.log] == loaded
    assert answer(client) == loaded[-1]


def test_config_file_is_followed(serve, tmp_path):
    a, b, file = tmp_path / "a", tmp_path / "b", tmp_path / "config"
    put(a, 1), put(a, 2), put(b, 5), put(tmp_path / "bad", 1, b"")
    file.write_text(config(bad=(tmp_path / "bad", ""), a=(a, "")))
    daemon, client = serve(f"--model_config_file={file}")
    assert "the file is empty" in answer(client, "bad")
    file.write_text("")
    until(lambda: "previous configuration stays" in daemon.log)
    assert answer(client, "a") == 2

    pinned = "model_version_policy { specific { versions: %d } }"
    file.write_text(config(a=(a, pinned % 1), b=(b, "")))
    until(lambda: answer(client, "b") == 5)
    until(lambda: answer(client, "a") == 1)
    until(lambda: "no model named" in answer(client, "bad"))
    file.write_text(config(a=(a, pinned % 6), b=(a, "")))
    until(lambda: answer(client, "b") == 2)
    assert answer(client, "a") == 1


def test_label_moves_only_to_a_version_that_loads(serve, tmp_path):
    base, file = tmp_path / "m", tmp_path / "config"
    put(base, 1), put(base, 2, b""), put(base, 3)
    label = "version_labels { key: 'stable' value: %d }"
    file.write_text(config(m=(base, label % 1)))
    daemon, _ = serve(f"--model_config_file={file}", "--http=127.0.0.1:0")
    address = daemon.http_address

    def curl(path, *flags):
        command = ["curl", "-sS", "--noproxy", "*", f"http://{address}/v1/models/m{path}", *flags]
        return json.loads(subprocess.check_output(command, timeout=PATIENCE_S))

    def stable():
        return curl("/labels/stable:predict", "-d", '{"inputs": [0]}')["outputs"]

    def statuses():
        return {
            each["version"]: (each["state"], each["status"]["error_code"])
            for each in curl("")["model_version_status"]
        }

    assert stable() == [1]
    file.write_text(config(m=(base, label % 2)))
    until(lambda: statuses().get("2") == ("END", "INVALID_ARGUMENT"))
    assert stable() == [1]
    put(base, 2)
    until(lambda: stable() == [2])
    want = {"1": ("END", "OK"), "2": ("AVAILABLE", "OK"), "3": ("AVAILABLE", "OK")}
    until(lambda: statuses() == want)


def test_repository_and_warming_changes_no_state(serve, tmp_path):
    module = tf.Module()
    module.calls = tf.Variable(0)
    count = tf.function(lambda: {"calls": module.calls.assign_add(1)}, autograph=False)
    tf.saved_model.save(
        module, str(tmp_path / "counter/1/model.savedmodel"), count.get_concrete_function()
    )
    for name in ["pinned", "garbled"]:
        put(tmp_path / name, 1), put(tmp_path / name, 2)
    (tmp_path / "garbled/config.pbtxt").write_text("input [ {")
    (tmp_path / "pinned/config.pbtxt").write_text(
        'backend: "onnxruntime"\ninput [ { name: "x", data_type: TYPE_FP32, dims: [ -1 ] } ]\n'
        "version_policy: { specific: { versions: [1] } }\n"
    )
    daemon, client = serve("--model-repository", str(tmp_path))
    assert client.open("counter").run("calls") == 1
    assert answer(client, "pinned") == 1
    put(tmp_path / "late", 3)
    until(lambda: answer(client, "late") == 3)
    shutil.rmtree(tmp_path / "late")
    until(lambda: "no model named" in str(answer(client, "late")))
    assert daemon.log.count("garbled: config.pbtxt") == 1


@pytest.mark.parametrize(("warms", "compiled"), [("true", 0), ("false", 1)])
def test_warming_spares_the_first_request_its_planning(serve, tmp_path, warms, compiled):
    put(tmp_path, 1)
    _, client = serve(f"--model=m={tmp_path}/1", f"--enable_model_warmup={warms}")
    before = client.status().plan_misses
    assert answer(client) == 1
    assert client.status().plan_misses - before == compiled


@pytest.mark.parametrize(
    ("level", "advice"), [("m/1", "give the folder above it"), ("", "its subfolder m has some")]
)
def test_a_base_path_at_the_wrong_level_points_to_the_right_one(serve, tmp_path, level, advice):
    put(tmp_path / "m", 1)
    daemon, _ = serve(f"--model_base_path={tmp_path / level}")
    assert advice in daemon.log


def test_flags_may_turn_off_what_is_not_supported(serve, tmp_path):
    put(tmp_path, 1)
    _, client = serve("--enable_profiler=false", "--platform_config_file=", f"--model=m={tmp_path}")
    assert answer(client) == 1


def test_the_variable_of_the_docker_image_earns_a_warning(start_daemon):
    assert "pass --model_name" in start_daemon("--port=0", env={"MODEL_NAME": "m"}).log


def test_port_is_loopback_and_says_so(serve, tmp_path):
    put(tmp_path, 1)
    flags = ["--port=0", f"--grpc_socket_path={tmp_path}/s", "--tensorflow_intra_op_parallelism=1"]
    daemon, _ = serve(*flags, f"--model=m={tmp_path}")
    until(lambda: "listening on unix:" in daemon.log)
    assert daemon.log.count("listening on 127.0.0.1:") == 2
    assert "add --no-auth" in daemon.log
    with graphrun.connect(f"unix:{tmp_path}/s") as client:
        assert answer(client) == 1


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--platform_config_file=x", "", "Serving's --platform_config_file is not supported"),
        ("--enable_profiler", "", "Serving's --enable_profiler is not supported"),
        ("--model-base-path=x", "", 'did you mean "model_base_path"?'),
        ("--model_name=m", "", "--model_name needs --model_base_path"),
        ("--http=http://localhost:8501", "", 'with no "http://"'),
        ("--file_system_poll_wait_seconds=soon", "", "not a number of seconds"),
        ("--model-repository=absent", "", "absent: No such file"),
        ("--model_config_file=absent", "", "absent: No such file"),
        ("--model_config_file=config", "", "no model_config_list"),
        ("--model_config_file=config", config(m=("", "")), "needs a name and a base_path"),
        ("--model_config_file=config", config(m=("a", "logging_config {}")), "logging_config"),
        ("--model_config_file=config", config(m=("a", "version_labels {}")), "needs a key"),
    ],
)
def test_refusals(tmp_path, flag, text, cause):
    (tmp_path / "config").write_text(text)
    assert cause in fails(flag, status=None, cwd=tmp_path)
