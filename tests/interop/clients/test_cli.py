"""`graphrun run`, with NumPy writing and reading its files and TensorFlow giving the answers."""

import io
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from command_line import CLI, graphrun, report, save_example, save_graph, save_slow_graph

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_example()


def round_trip(server, arrays, version=None):
    """What comes back when each array is fed and fetched."""
    args = []
    with tf.Graph().as_default() as graph:
        for i, array in enumerate(arrays):
            dtype = tf.string if array.dtype.kind in "SU" else array.dtype.name
            tf.identity(tf.compat.v1.placeholder(dtype, name=f"in{i}"), f"out{i}")
            with open(f"{i}.npy", "wb") as file:
                np.lib.format.write_array(file, array, version)
            args += ["--feed", f"in{i}={i}.npy", "--fetch", f"out{i}"]
    save_graph(graph)
    graphrun("run", "model.pb", *args, "--out", "out", "--server", server.address)
    return [np.load(f"out/out{i}.npy") for i in range(len(arrays))]


def test_a_private_daemon_agrees_with_tensorflow(model):
    fetches = {"y": "y.npy", "layer/hidden:0": "layer%2Fhidden%3A0.npy"}
    args = [f"--fetch={name}" for name in [*fetches, "done"]]
    out = graphrun("run", "model.pb", "--feed", "x=x.npy", *args, "--out", "new/folder")
    assert out.splitlines()[::2] == ["y: float32[2,4] in new/folder/y.npy", "done: ran"]
    assert sorted(os.listdir("new/folder")) == sorted(fetches.values())
    with tf.compat.v1.Session(graph=model) as session:
        for name, file in fetches.items():
            want = session.run(name.removesuffix(":0") + ":0", {"x:0": np.load("x.npy")})
            np.testing.assert_allclose(np.load(f"new/folder/{file}"), want, 1e-5, 1e-7, strict=True)


def test_values_are_printed():
    out = graphrun("run", "--feed", "x=x.npy", "--fetch", "twice", "--", "model.pb")
    assert out == "twice: float32[2,3]\n[[  2   4   6]\n [ -8   1 120]]\n"


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_numbers_as_numpy_writes_them(graphrund, version):
    rng = np.random.default_rng(version)
    arrays = [
        np.asarray(
            rng.uniform(0, 120, shape).round(1) * (rng.random(shape) < 0.7), endian + code, order
        )
        for code in NUMBERS
        for endian in "<>"
        for shape, order in [((), "C"), ((5,), "C"), ((2, 3, 4), "F"), ((3, 0, 2), "F")]
    ]
    for i, (got, array) in enumerate(
        zip(round_trip(graphrund, arrays, version), arrays, strict=True)
    ):
        want = np.array(array, array.dtype.newbyteorder("="), order="C")
        np.testing.assert_array_equal(got, want, strict=True, err_msg=f"array {i}")


def test_strings_as_numpy_writes_them(graphrund):
    words = np.array([["", "naïve", "日本語"], ["😀😀😀😀😀", "a\0b", "x"]])
    encoded = np.char.encode(words)
    arrays = [words, words.astype(">U5"), words.T, words[0, 1:2].reshape(()), words[:0], encoded.T]
    wanted = [encoded, encoded, encoded.T, encoded[0, 1], encoded[:0], encoded.T]
    for got, want in zip(round_trip(graphrund, arrays), wanted, strict=True):
        assert (got.dtype.kind, got.shape, got.tolist()) == ("S", want.shape, want.tolist())


def test_files_are_written_byte_for_byte_as_numpy_would(graphrund):
    round_trip(graphrund, [np.arange(6.0).reshape(2, 3), np.array(True), np.array([b"ab", b"c"])])
    for i in range(3):
        with open(f"{i}.npy", "rb") as theirs, open(f"out/out{i}.npy", "rb") as ours:
            assert ours.read() == theirs.read()


@pytest.mark.full
def test_a_tensor_larger_than_any_message(graphrund):
    array = np.arange(550_000_000, dtype=np.int32)
    assert np.array_equal(round_trip(graphrund, [array])[0], array)
    os.remove("0.npy")
    shutil.rmtree("out")


def test_the_model_may_be_a_pipe():
    with subprocess.Popen(["cat", "model.pb"], stdout=subprocess.PIPE) as cat:
        assert graphrun("run", "/dev/stdin", "--fetch", "done", stdin=cat.stdout) == "done: ran\n"


def test_a_kept_tensor_feeds_a_later_run(graphrund):
    run = ["run", "model.pb", "--server", graphrund.address]
    out = graphrun(*run, "--feed", "x=x.npy", "--keep", "twice")
    kept = re.fullmatch(
        r"twice: float32\[2,3\] kept as (handle:\S+) until unused for 3600 s\n", out
    )
    assert kept
    for _ in range(2):
        graphrun(*run, "--feed", f"x={kept[1]}", "--fetch", "twice", "--out", ".")
        np.testing.assert_array_equal(np.load("twice.npy"), 4 * np.load("x.npy"))
    assert 'feed "x"' in graphrun(*run, "--feed", "x=handle:stale", "--fetch", "y", code=1)


def saved(save, array):
    file = io.BytesIO()
    save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (b"", "ends inside its header"),
        (b"1.0,2.0,3.0\n", "not a .npy file"),
        (b"\x93NUMPY\x04\x00", "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "above the limit"),
        (saved(np.savez, np.zeros(3)), ".npz"),
        (saved(np.save, np.zeros(3))[:-1], "after 23 of its 24 bytes"),
        (saved(np.save, np.array([None, "a"])), "object array"),
        (saved(np.save, np.zeros(3, "f4,i2")), "structured"),
        (saved(np.save, np.zeros(3, np.complex64)), '"<c8" is not supported'),
        (saved(np.save, np.array(["\ud800"])), "not valid Unicode"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_arrays(tmp_path, contents, cause):
    (tmp_path / "bad.npy").write_bytes(contents)
    message = graphrun("run", "model.pb", "--feed", "x=bad.npy", "--fetch", "y", code=3)
    assert message.startswith("graphrun: bad.npy: ") and cause in message


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        ("walk", 2, 'no command "walk"'),
        ("run --fetch y", 2, "MODEL is missing"),
        ("run model.pb x.npy --fetch y", 2, "second MODEL"),
        ("run model.pb", 1, '"x"'),
        ("run model.pb --json=yes", 2, "--json takes no value"),
        ("run model.pb --seconds 1", 2, "no option --seconds"),
        ("run model.pb --save y", 2, "NAME=SAVED"),
        ("run model.pb --save y=kept", 2, "need --server"),
        ("run model.pb --feed x=[1,", 3, "line 1, column 3"),
        ("run model.pb --feed x=[NaN]", 3, "in quotes"),
        ("run model.pb --feed x=[[1,2,3],[4]]", 3, 'feed "x": at [1]: this is not a list of 3'),
        ("run model.pb --feed x=absent.npz", 3, "absent.npz: No such file"),
        ("run model.pb --feed z=1", 1, 'feed "z"'),
        ("shapes model.pb --shape x=2,,3", 2, '"2,,3"'),
        ("shapes model.pb --shape x=2,5", 1, "5"),
        ("inspect model.pb --dot absent/a.dot", 3, "absent/a.dot: No such file"),
        ("bench model.pb --concurrency 0", 2, "from 1 to 1024"),
        ("profile model.pb --runs 1 --trace /dev/full", 3, "No space left"),
        ("handles drop --server unix:absent", 2, 'no action "drop"'),
        ("handles save one --server unix:absent", 2, "save takes HANDLE NAME"),
        ("handles put 1 --dtype real --server unix:absent", 2, "float32"),
        ("handles --server unix:absent", 4, "unix:absent"),
        ("status --server unix:absent", 4, "unix:absent"),
        ("status now --server unix:absent", 2, '"now" is not expected'),
        ("run model.pb --fetch", 2, "--fetch needs a value"),
        ("run model.pb --fetch y --fast", 2, "no option --fast"),
        ("run model.pb --fetch y --feed x.npy", 2, "NAME=FILE.npy"),
        ("run model.pb --fetch y --timeout 1m", 2, '"1m"'),
        ("run model.pb --fetch y --server nowhere", 2, "nowhere"),
        ("run model.pb --keep y", 2, "need --server"),
        ("run model.pb --fetch y --feed x=absent.npy", 3, "absent.npy: No such file"),
        ("run model.pb --fetch y --feed x=.", 3, ".: Is a directory"),
        ("run model.pb --fetch y --out x.npy", 3, "x.npy: not a folder"),
        ("run absent.pb --fetch y", 3, "absent.pb: No such file"),
        ("run /dev/null --fetch y", 3, "/dev/null: the file is empty"),
        ("run x.npy --fetch y", 3, "x.npy: "),
        ("run model.pb --fetch y", 1, '"x"'),
        ("run model.pb --fetch twise --feed x=x.npy", 1, '"twice"'),
        ("run model.pb --fetch ../\x1b[2J --feed x=x.npy", 1, r"../\x1b[2J"),
        ("run model.pb --fetch y --server unix:absent", 4, "no daemon answers at unix:absent"),
    ],
)
def test_failures(args, code, cause):
    command, *rest = args.split()
    error = report(command, *rest, code=code)["error"]
    assert cause in error["message"] and error["exit_code"] == code


def test_a_port_where_nobody_listens():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        assert address in graphrun("run", "model.pb", "--fetch=y", "--server", address, code=4)


def test_a_timeout_stops_a_long_run():
    save_slow_graph()
    args = ["--feed=x=x.npy", "--fetch=y", "--timeout=0.05"]
    assert "deadline" in graphrun("run", "model.pb", *args, code=5)


def test_where_a_private_daemon_is_looked_for(tmp_path):
    for folder, file in [("bin", CLI), ("lib", CLI.with_name("libgraphrun.so.0"))]:
        os.mkdir(folder)
        shutil.copy(file, folder)

    def run(path, code):
        env = {"LD_LIBRARY_PATH": "lib", "PATH": path}
        return graphrun(
            "run", "model.pb", "--fetch=done", code=code, program="bin/graphrun", env=env
        )

    assert "graphrund is not beside" in run(str(tmp_path), code=4)
    assert run(f"{tmp_path}::{CLI.parent}", code=0) == "done: ran\n"
    broken = tmp_path / "bin/graphrund"
    broken.write_text("#!/bin/sh\necho out of order >&2\n")
    broken.chmod(0o755)
    assert run(str(CLI.parent), code=4).endswith("bin/graphrund: out of order\n")


@pytest.mark.parametrize(
    "command", ["run", "inspect", "shapes", "profile", "bench", "handles", "status", "ops"]
)
def test_help_has_an_example(command):
    assert f"\n  {command} " in graphrun("--help")
    text = graphrun(command, "--help")
    assert f"For example:\n  graphrun {command} " in text and "--json" in text
    assert max(map(len, text.splitlines())) <= 100


def test_declared_outputs_are_the_default():
    outputs = report("run", "model.pb", "--feed", "x=[[1, 2, 3]]")["outputs"]
    assert [each["name"].removesuffix(":0") for each in outputs] == ["y", "twice"]
    assert outputs[1]["values"] == [[2, 4, 6]]


def test_json_feeds_an_internal_tensor():
    args = ["--feed", "layer/hidden=[[7, 7, 7, 7]]", "--fetch", "y", "--fetch", "^done"]
    assert report("run", "model.pb", *args)["outputs"] == [
        {"name": "y", "dtype": "float32", "shape": [1, 4], "values": [[0.25] * 4]},
        {"name": "^done"},
    ]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_archives(graphrund, tmp_path, save):
    x = np.random.default_rng(0).random((5000, 3), np.float32)
    save("one.npz", x)
    save("all.npz", **{"layer/hidden": np.zeros((1, 4), np.float32), "x": x})
    save("other.npz", a=x + 1, b=x)
    run = ["run", "model.pb", "--server", graphrund.address, "--fetch", "twice", "--feed"]
    for feed in ["all.npz", "x=all.npz", "x=one.npz", "x=other.npz:b"]:
        got = report(*run, feed)["outputs"][0]["values"]
        np.testing.assert_array_equal(np.float32(got), x + x)
    assert 'it has "a", "b"' in graphrun(*run, "x=other.npz", code=3)
    assert 'no member "c"' in graphrun(*run, "x=other.npz:c", code=3)

    damaged = bytearray((tmp_path / "one.npz").read_bytes())
    damaged[len(damaged) // 2] ^= 1
    (tmp_path / "one.npz").write_bytes(damaged)
    assert "one.npz:arr_0: " in graphrun(*run, "x=one.npz", code=3)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_files(graphrund, tmp_path, encoding):
    (tmp_path / "x.JSON").write_text("[\n [1, 2.5, 3e1]\n]\n", encoding, newline="\r\n")
    (tmp_path / "all.json").write_text('{"x": [[1, 2.5, 30]]}', encoding)
    run = ["run", "model.pb", "--server", graphrund.address, "--fetch", "twice", "--feed"]
    for feed in ["x=x.JSON", "all.json", '{"x": [[1, 2.5, 30]]}']:
        assert report(*run, feed)["outputs"][0]["values"] == [[2, 5, 60]]


@pytest.mark.parametrize("code", NUMBERS)
def test_any_bits_survive_json_both_ways(graphrund, code):
    rng = np.random.default_rng(NUMBERS.index(code))
    array = np.frombuffer(rng.bytes(600 * np.dtype(code).itemsize), code).reshape(20, 30).copy()
    if code == "?":
        array = array.view("u1") > 127
    if code[0] == "f":
        array[0, :4] = np.nan, np.inf, -np.inf, -0.0
    round_trip(graphrund, [array])
    run = ["run", "model.pb", "--server", graphrund.address, "--fetch", "out0", "--feed"]
    values = report(*run, "in0=0.npy")["outputs"][0]["values"]
    np.testing.assert_array_equal(np.array(values, object).astype(code), array, strict=True)
    if code == "u8":
        values = [[str(value) for value in row] for row in values]
    graphrun(*run, f"in0={json.dumps(values)}", "--out", ".")
    np.testing.assert_array_equal(np.load("out0.npy"), array, strict=True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("command", ["run", "bench"])
def test_a_signal_leaves_nothing_behind(command, number):
    save_slow_graph()
    with tempfile.TemporaryDirectory() as folder:
        args = [CLI, command, "model.pb", "--feed=x=x.npy", "--json"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        # A shell has its background jobs ignore SIGINT, and they pass that on.
        args = ["env", "--default-signal", *args]
        with subprocess.Popen(args, env={**os.environ, "TMPDIR": folder}, **pipes) as process:
            while not list(Path(folder).glob("*/socket")):
                assert process.poll() is None
                time.sleep(0.01)
            daemon = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().strip()
            time.sleep(0.3)
            process.send_signal(number)
            error = json.loads(process.communicate(timeout=60)[0])["error"]
        assert (error["status"], error["exit_code"]) == ("CANCELLED", 128 + number)
        assert process.returncode == -number
        assert os.listdir(folder) == [] and not Path("/proc", daemon).exists()


def test_progress_shows_only_on_a_terminal():
    np.save("x.npy", np.ones((2_000_000, 3), np.float32))
    args = ["run", "model.pb", "--feed=x=x.npy", "--fetch=twice", "--out=."]
    plain = graphrun(*args)
    screen, terminal = os.openpty()
    with open(screen, "rb", 0) as reader, open(terminal, "wb") as writer:
        out = subprocess.check_output([CLI, *args], stderr=writer, text=True, timeout=120)
        os.set_blocking(screen, False)
        shown = reader.read(1 << 16)
    assert out == plain and (np.load("twice.npy") == 2).all()
    assert b"% of 22.9 MiB" in shown and shown.endswith(b"\r\x1b[K")
