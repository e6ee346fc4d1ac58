"""TF.js layers models, against what TF.js itself says of them: see tfjs_models.js."""

import copy
import json
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import graphrun
from tfjs_models import SCRIPT, saved_models

CASES = [
    *re.findall(r"^  (\w+): \(\) =>", SCRIPT.read_text(), re.MULTILINE),
    *("uint8", "uint16", "float16"),
]


class Saved:
    """A copy of a saved model, whose JSON a test may change before it loads it."""

    def __init__(self, client, source, folder):
        self.client = client
        self.folder = Path(shutil.copytree(source, folder, dirs_exist_ok=True))
        self.json = json.loads((source / "model.json").read_text())
        self.want = json.loads((source / "want.json").read_text())
        self.inputs = [np.array(x, np.float32) for x in self.want["inputs"]]
        self.layers = self.json["modelTopology"]["config"]["layers"]
        self.weights = self.json["weightsManifest"][0]["weights"]

    def load(self, spell=json.dumps):
        (self.folder / "model.json").write_text(spell(self.json))
        return self.client.load(self.folder / "model.json")

    def check(self, session):
        for run in self.want["runs"]:
            for got, want in zip(session.execute(self.inputs), run, strict=True):
                assert_close(got, want)


@pytest.fixture
def saved(client, tmp_path):
    return lambda name: Saved(client, saved_models() / name, tmp_path / name)


def assert_close(got, want):
    np.testing.assert_allclose(got, np.array(want, np.float32), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_matches_tfjs(saved, name):
    model = saved(name)
    with model.load() as session:
        model.check(session)
        assert [spec.name for spec in session.inputs] == model.want["input_names"]
        if model.want["shapes"]:
            assert session.output_shapes() == model.want["shapes"]
        sizes = [x.shape for x in model.inputs]
        assert session.output_shapes(sizes) == [list(np.shape(y)) for y in model.want["runs"][0]]
        if tensors := model.want["tensors"]:
            for got, want in zip(
                session.execute(model.inputs, list(tensors)), tensors.values(), strict=True
            ):
                assert_close(got, want)


def test_names_of_layers_and_weights(saved):
    model = saved("perceptron")
    with model.load() as session:
        hidden, kernel, bias = session.execute(
            model.inputs, ["hidden", "scores/kernel", "scores/bias"]
        )
        assert_close(hidden, model.want["tensors"]["hidden/hidden"])
        assert_close(session.execute({"drop": -hidden}, "scores"), np.tanh(bias - hidden @ kernel))
        overridden = session.execute({"drop": hidden, "scores/kernel": 2 * kernel}, "scores")
        assert_close(overridden, np.tanh(bias + 2 * hidden @ kernel))
        assert session.execute(np.zeros((0, 30), np.float32), "scores").shape == (0, 3)


def test_each_call_of_a_shared_layer_has_names(saved):
    model = saved("shared")
    assert model.want["output_names"][0] == "twin/twin_1"
    with model.load() as session:
        for got in session.execute(model.inputs, ["twin/twin_1", "twin@1"]):
            assert_close(got, model.want["runs"][0][0])


def test_a_mask_is_a_tensor(saved):
    model = saved("masked_embedding")
    with model.load() as session:
        mask = session.execute(model.inputs, model.layers[1]["config"]["name"] + "/mask")
    np.testing.assert_array_equal(mask, model.inputs[0] != 0)


def test_each_session_has_its_own_state(saved):
    model = saved("stateful")
    assert model.want["runs"][0] != model.want["runs"][1]
    with model.load() as one, model.load() as other:
        model.check(one)
        model.check(other)


def test_served_from_a_folder(saved, start_daemon):
    model = saved("nested")
    daemon = start_daemon("--model", f"nest={model.folder}")
    with graphrun.connect(daemon.address) as client, client.open("nest") as session:
        model.check(session)


def camel_case(node, key=""):
    if isinstance(node, dict):
        return {camel_case(k): camel_case(v, k) for k, v in node.items()}
    if isinstance(node, list):
        return [camel_case(item, key) for item in node]
    if isinstance(node, str) and key not in {
        "name",
        "inbound_nodes",
        "input_layers",
        "output_layers",
    }:
        return re.sub("_(.)", lambda match: match[1].upper(), node)
    return node


@pytest.mark.parametrize("name", ["images_channels_first", "bidirectional", "nested"])
def test_keys_in_camel_case(saved, name):
    model = saved(name)
    model.json["modelTopology"] = camel_case(model.json["modelTopology"])
    model.check(model.load())


def test_as_the_converter_writes_it(saved):
    model = saved("masked_embedding")
    model.json["modelTopology"] = {
        "keras_version": "2.15.0",
        "model_config": {"class_name": "Sequential", "config": model.layers},
    }
    for weight in model.weights:
        weight["name"] = re.sub(r"((lstm|gru)\w*)/", r"\1/\2_cell_1/", weight["name"])
    (model.folder / "optimizer.bin").write_bytes(bytes(4))
    step = {"name": "iter", "shape": [], "dtype": "int32", "group": "optimizer"}
    model.json["weightsManifest"].insert(0, {"paths": ["optimizer.bin"], "weights": [step]})
    model.check(model.load())


def test_as_an_editor_saves_it(saved):
    model = saved("perceptron")
    model.check(model.load(lambda x: "\ufeff" + json.dumps(x, indent=2).replace("\n", "\r\n")))


def test_layers_in_any_order(saved):
    model = saved("nested")
    model.layers.reverse()
    model.check(model.load())


def written(client, folder, shape, kind, config, weights):
    """A model of one layer, for what Keras can write and TF.js cannot run."""
    layer = {"class_name": kind, "config": {"name": "it", "batch_input_shape": shape, **config}}
    entries = [
        {"name": f"it/{k}", "shape": v.shape, "dtype": "float32"} for k, v in weights.items()
    ]
    manifest = [{"paths": ["w.bin"], "weights": entries}]
    topology = {"class_name": "Sequential", "config": [layer]}
    (folder / "w.bin").write_bytes(b"".join(w.tobytes() for w in weights.values()))
    (folder / "it.json").write_text(
        json.dumps({"modelTopology": topology, "weightsManifest": manifest})
    )
    return client.load(folder / "it.json")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_gru_that_resets_after(client, tmp_path):
    x, kernel, recurrent, bias = normal(2, 5, 4), normal(4, 9), normal(3, 9), normal(2, 9)
    h = np.zeros((2, 3))
    for step in x.swapaxes(0, 1):
        outer, inner = step @ kernel + bias[0], h @ recurrent + bias[1]
        z, r = np.split(1 / (1 + np.exp(-(outer + inner)[:, :6])), 2, 1)
        h = z * h + (1 - z) * np.tanh(outer[:, 6:] + r * inner[:, 6:])
    config = {"units": 3, "reset_after": True, "recurrent_activation": "sigmoid"}
    weights = {"kernel": kernel, "recurrent_kernel": recurrent, "bias": bias}
    assert_close(
        written(client, tmp_path, [None, 5, 4], "GRU", config, weights).execute(x, "it"), h
    )


def test_causal_convolution_channels_first(client, tmp_path):
    x, kernel = normal(2, 3, 6), normal(2, 3, 4)
    config = {"filters": 4, "kernel_size": [2], "dilation_rate": [2], "padding": "causal"}
    config |= {"data_format": "channels_first", "use_bias": False}
    earlier = np.pad(x, [(0, 0), (0, 0), (2, 0)])[..., :6]
    session = written(client, tmp_path, [None, 3, 6], "Conv1D", config, {"kernel": kernel})
    assert_close(session.execute(x, "it"), kernel[0].T @ earlier + kernel[1].T @ x)


def test_batch_norm_channels_first(client, tmp_path):
    x, (gamma, beta, mean, spread) = normal(2, 3, 4, 5), normal(4, 3)
    weights = {"gamma": gamma, "beta": beta, "moving_mean": mean, "moving_variance": spread**2}
    session = written(
        client, tmp_path, [None, 3, 4, 5], "BatchNormalization", {"axis": [1]}, weights
    )
    want = (np.moveaxis(x, 1, -1) - mean) / np.sqrt(spread**2 + 1e-3) * gamma + beta
    assert_close(session.execute(x, "it"), np.moveaxis(want, -1, 1))


def test_masks_meet_in_a_sum(saved):
    model = saved("masked_concatenation")
    join = next(layer for layer in model.layers if layer["class_name"] == "Concatenate")
    join["class_name"] = "Add"
    model.layers.pop()
    model.weights[2:] = [{**weight, "group": "optimizer"} for weight in model.weights[2:]]
    model.json["modelTopology"]["config"]["output_layers"] = [[join["name"], 0, 0]]
    mask = model.load().execute(model.inputs, join["name"] + "/mask")
    np.testing.assert_array_equal(mask, np.logical_and(*model.inputs))


def feed_back(model):
    twin = next(layer for layer in model.layers if layer["name"] == "twin")
    twin["inbound_nodes"][0][0][0] = model.layers[-1]["name"]


def nest_deeply(model):
    for _ in range(40):
        inner = model.json["modelTopology"]
        model.json["modelTopology"] = {"class_name": "Sequential", "config": [inner]}


def on_shard(change):
    return lambda model: change(model.folder / "shard1.bin")


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("perceptron", lambda m: m.json.update(format="graph-model"), "graph model"),
        ("perceptron", lambda m: m.json.pop("modelTopology"), "not a TF.js layers model"),
        ("perceptron", lambda m: m.json.update(notes="x" * (8 << 20)), "limit of 8 MiB"),
        ("perceptron", lambda m: m.layers[1].update(class_name="Lambda"), r'"drop" \(Lambda\)'),
        ("perceptron", lambda m: m.layers[0]["config"].update(activation="cube"), "hidden.*cube"),
        ("perceptron", lambda m: m.layers[0]["config"].update(units=-1), "hidden.*units"),
        ("perceptron", lambda m: m.layers[0]["config"].update(batch_shape=[1]), "Keras 3"),
        ("perceptron", lambda m: m.layers[0]["config"].update(use_bias=False), "bias.*no layer"),
        ("perceptron", lambda m: m.weights[0]["shape"].reverse(), r"hidden.*\[40,30\].*\[30,40\]"),
        ("perceptron", lambda m: m.weights[1].update(name="b"), 'no weight "hidden/bias"'),
        ("perceptron", lambda m: m.weights[0].update(shape=[1 << 20] * 2), "truncated"),
        ("perceptron", on_shard(lambda f: f.write_bytes(b"abc")), "truncated.*shard1.bin"),
        ("perceptron", on_shard(Path.unlink), "shard1.bin"),
        ("perceptron", nest_deeply, "32 deep"),
        ("shared", feed_back, "cycle"),
    ],
)
def test_refused(saved, name, damage, cause):
    model = saved(name)
    damage(model)
    with pytest.raises((graphrun.Error, OSError), match=cause):
        model.load()


def test_truncated_json(saved):
    with pytest.raises(graphrun.Error, match="not valid JSON.*line 1"):
        saved("perceptron").load(lambda x: json.dumps(x)[:300])


@pytest.mark.parametrize("name", ["masked_embedding", "categories"])
def test_id_out_of_range(saved, name):
    model = saved(name)
    with pytest.raises(graphrun.Error, match="(Embedding|CategoryEncoding).*6"):
        model.load().execute([np.full_like(x, 6) for x in model.inputs])


def places(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        if isinstance(child, dict | list) and not str(key).endswith("initializer"):
            yield from places(child)
        if child is not None:
            yield node, key


@pytest.mark.parametrize("rounds", [4, pytest.param(150, marks=pytest.mark.full)])
def test_a_mistaken_value_is_refused_or_runs(saved, graphrund, rounds):
    values = [None, True, 0, -1, 1, 2, 3, 0.5, "", "same", "LSTM", [], [1], [2, 2, 2], [None], {}]
    rng, refused = random.Random(rounds), 0
    for name in CASES:
        model = saved(name)
        original = model.json
        for _ in range(rounds):
            model.json = copy.deepcopy(original)
            node, key = rng.choice(list(places(model.json)))
            node[key] = rng.choice(values)
            try:
                with model.load() as session:
                    session.execute(model.inputs)
            except (graphrun.Error, OSError, ValueError):
                refused += 1
            graphrund.assert_alive()
    assert 0 < refused < rounds * len(CASES)


@pytest.mark.parametrize("pattern", ["model.json", "*.bin"])
def test_links_stay_within_the_folder(client, tmp_path, pattern):
    saved = Saved(client, saved_models() / "float16", tmp_path / "model")
    link = min(saved.folder.glob(pattern))
    link.symlink_to(inside := link.rename(saved.folder / "moved"))
    saved.check(client.load(saved.folder))
    inside.symlink_to(inside.rename(tmp_path / "moved"))
    with pytest.raises(graphrun.Error, match="leads outside the model's folder"):
        client.load(saved.folder)
