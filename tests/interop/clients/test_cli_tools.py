"""The commands of `graphrun` other than `run`."""

import itertools
import json
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import tensorflow as tf

import small_models
from command_line import graphrun, report, save_example, save_graph

placeholder = tf.compat.v1.placeholder
AWKWARD = 'say "hi" \\N &amp; <b>é'


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save_example()


def shapes(specs):
    return {spec["name"].removesuffix(":0"): spec["shape"] for spec in specs}


def add_unknown_op(graph, op):
    definition = graph.as_graph_def()
    definition.node.add(name="odd", op=op, input=["twice", "^done"])
    definition.node.add(name="after", op="Neg", input=["odd"]).attr["T"].type = 1
    Path("model.pb").write_bytes(definition.SerializeToString())


def test_inspect_agrees_with_tensorflow(model):
    found = report("inspect", "model.pb", "--tensors")
    tensors = [tensor for op in model.get_operations() for tensor in op.outputs]
    assert shapes(found["tensors"]) == {each.op.name: each.shape.as_list() for each in tensors}
    assert shapes(found["inputs"]) == {"x": [None, 3]}
    assert shapes(found["outputs"]) == {"y": [None, 4], "twice": [None, 3]}
    assert (found["nodes"], found["unsupported"], found["errors"]) == (6, [], [])
    assert " float32  [?,3]\n" in graphrun("inspect", "model.pb")


def test_inspect_carries_a_fed_shape_through():
    found = shapes(report("inspect", "model.pb", "--tensors", "--shape=x=5,3")["tensors"])
    assert [found[name] for name in ["x", "layer/hidden", "twice"]] == [[5, 3], [5, 4], [5, 3]]


def test_inspect_names_what_cannot_run(model):
    add_unknown_op(model, AWKWARD)
    for fetch, needed in [("after", 1), ("y", 0)]:
        found = report("inspect", "model.pb", "--fetch", fetch)["unsupported"]
        assert found == [{"op": AWKWARD, "nodes": 1, "needed": needed, "first": "odd"}]
    assert "Ops that the daemon lacks" in graphrun("inspect", "model.pb")


def test_a_feed_can_stand_in_for_an_unknown_op(model):
    add_unknown_op(model, "Mystery")
    out = report("run", "model.pb", "--feed", "odd=[1.5]", "--fetch", "after")
    assert out["outputs"][0]["values"] == [-1.5]


def test_graphviz_draws_the_pruned_run(model):
    add_unknown_op(model, AWKWARD)
    args = ["inspect", "model.pb", "--feed", "twice", "--fetch", "after", "--dot"]
    graphrun(*args, "run.dot")
    assert graphrun(*args, "-") == Path("run.dot").read_text()
    svg = ElementTree.fromstring(subprocess.check_output(["dot", "-Tsvg", "run.dot"]))
    groups = [
        (group.get("class"), [text.text for text in group.findall("{*}text")])
        for group in svg.findall(".//{*}g")
    ]
    nodes = {lines[0]: (kind, lines[1]) for kind, lines in groups if kind.startswith("node")}
    assert nodes.pop("odd") == ("node needed", f"{AWKWARD} (not supported)")
    assert {name: kind for name, (kind, _) in nodes.items() if kind != "node pruned"} == {
        "twice": "node fed",
        "done": "node needed",
        "after": "node fetched",
    }
    assert [kind for kind, _ in groups].count("edge") == 8


@pytest.mark.parametrize(
    ("arg", "rows"),
    [
        ("--shape=x=5,3", 5),
        ("--shape=x=5x3", 5),
        ("--shape=x=(None, 3)", None),
        ("--shape=x=[?,3]", None),
        ("--feed=x=x.npy", 2),
    ],
)
def test_shapes(graphrund, arg, rows):
    found = report("shapes", "model.pb", arg, "--server", graphrund.address)
    assert shapes(found["outputs"]) == {"y": [rows, 4], "twice": [rows, 3]}


def test_profile_and_its_trace():
    args = ["profile", "model.pb", "--shape=x=4096,?", "--fetch=y", "--runs=4"]
    found = report(*args, "--trace=trace.json")
    assert shapes(found["feeds"]) == {"x": [4096, 3]}
    nodes = found["nodes"]
    assert {(node["node"], node["op"]) for node in nodes} == {
        ("layer/hidden", "MatMul"),
        ("y", "Softmax"),
    }
    assert nodes[0]["us"] >= nodes[1]["us"] > 0
    assert sum(node["percent"] for node in nodes) == pytest.approx(100)

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    for node in nodes:
        durations = [event["dur"] for event in events if event["name"] == node["node"]]
        assert len(durations) == 4 and np.mean(durations) == pytest.approx(node["us"])
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(events))
    assert "layer/hidden\n" in graphrun(*args)


def test_bench_counts_the_runs_that_the_daemon_made(start_daemon):
    server = ["--server", start_daemon().address]
    found = report("bench", "model.pb", "--seconds=0.1", "--concurrency=3", "--warmup=2", *server)
    status = report("status", *server)
    assert status["runs"] == found["runs"] + 2
    assert status["sessions"] == status["leases"] == 0
    assert found["runs_per_second"] == pytest.approx(found["runs"] / found["seconds"])
    times = [found[f"{key}_us"] for key in ["min", "p50", "p90", "p99", "p999", "max"]]
    assert times == sorted(times) and times[0] > 0
    assert f"\nruns                {status['runs']}\n" in graphrun("status", *server)


def test_random_feeds_are_only_those_that_the_run_lacks():
    with tf.Graph().as_default() as graph:
        rows = tf.gather(placeholder(tf.float32, [2, None], "t"), placeholder(tf.int64, [9], "i"))
        tf.multiply(rows, placeholder(tf.float32, [], "scale"), "y")
        tf.identity(placeholder(tf.string, name="words"), "z")
    save_graph(graph)
    bench = ["bench", "model.pb", "--seconds=0.01"]
    feeds = report(*bench, "--feed=scale:0=2", "--fetch=y")["feeds"]
    assert len(feeds) == 3 and shapes(feeds) == {"scale": [], "t": [2, 1], "i": [9]}
    assert "--shape" in graphrun(*bench, code=2)
    assert shapes(report(*bench, "--shape=words=7", "--fetch=z")["feeds"]) == {"words": [7]}


@pytest.mark.parametrize("make", ["onnx_loop", "saved_model", "tfjs"])
def test_random_feeds_for_a_signature_that_is_given_none(make):
    Path("signed").mkdir()
    small_models.MAKERS[make](Path("signed"))
    assert shapes(report("bench", "signed", "--seconds=0.01")["feeds"]) == {"x": [1, 4]}


def test_a_declared_input_is_needed_until_it_is_fed():
    Path("signed").mkdir()
    small_models.MAKERS["onnx_loop"](Path("signed"))
    for flags, needed in [([], True), (["--feed=x"], False)]:
        tensors = report("inspect", "signed", "--tensors", *flags)["tensors"]
        assert [each["needed"] for each in tensors if each["name"] == "x"] == [needed]


def test_the_life_of_handles(start_daemon):
    server = ["--server", start_daemon().address]
    x = np.load("x.npy")

    def handles(*args, code=0):
        return report("handles", *args, *server, code=code)

    plain = handles("put", "x.npy")
    assert (plain["name"], plain["shape"], plain["idle_ms"]) == (None, [2, 3], 3_600_000)
    assert handles("save", plain["id"], AWKWARD)["name"] == AWKWARD
    handles("delete", f"handle:{plain['id']}")
    for source in [AWKWARD, "state"]:
        out = graphrun(
            "run", "model.pb", f"--feed=x=handle:{source}", "--save=twice=state", *server
        )
        assert out == "twice: float32[2,3] saved as handle:state\n"
    handles("export", "state", "state.npy")
    np.testing.assert_array_equal(np.load("state.npy"), 4 * x, strict=True)
    assert handles("show", AWKWARD)["values"] == x.tolist()

    handles("put", "[1, 2]", "small", "--dtype", "uint8")
    assert graphrun("handles", "show", "small", *server) == "uint8[2]\n[1 2]\n"
    assert handles("delete", "small", "absent", code=1)["error"]["status"] == "NOT_FOUND"
    assert [each["name"] for each in handles()["handles"]] == [AWKWARD, "small", "state"]
    assert len(graphrun("handles", "list", *server).splitlines()) == 4
    handles("delete", AWKWARD, "small", "state")
    assert handles("list") == {"handles": []}


def test_any_bytes_make_valid_json(graphrund):
    server = ["--server", graphrund.address]
    np.save("words.npy", np.array([b"", 'é\0\n"'.encode(), b"\xff\xfe"]))
    kept = report("handles", "put", "words.npy", *server)["id"]
    assert report("handles", "show", kept, *server)["values"] == ["", 'é\0\n"', {"hex": "fffe"}]
    assert report("handles", "export", kept, b"\xff.npy", *server)["file"] == r"\xff.npy"
    assert r"\xff" in report("run", b"\xff.pb", *server, code=3)["error"]["message"]
    graphrun("handles", "delete", kept, *server)


def test_ops(graphrund):
    found = report("ops", "--server", graphrund.address)
    ops = found["ops"]
    listed = [op["name"] for op in ops] + [f"onnx:{op['name']}" for op in found["onnx_ops"]]
    names = graphrun("ops").splitlines()
    assert names == listed == sorted(names) and {"MatMul", "onnx:Gemm"} <= set(names)
