"""Folders of model versions, and the config files that name them."""

import numpy as np
import onnx

QUICKLY = ["--file_system_poll_wait_seconds=0.01", "--model_config_file_poll_wait_seconds=0.01"]


def adder(amount, size=1):
    """An ONNX model that adds `amount`, and keeps it `size` times while its runs stay small."""
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [None]) for n in "xy")
    weights = onnx.numpy_helper.from_array(np.full(size, amount, np.float32), "w")
    nodes = [
        onnx.helper.make_node("Sub", ["x", "x"], ["zero"]),
        onnx.helper.make_node("Cast", ["zero"], ["index"], to=onnx.TensorProto.INT64),
        onnx.helper.make_node("Gather", ["w", "index"], ["amount"]),
        onnx.helper.make_node("Add", ["x", "amount"], ["y"]),
    ]
    graph = onnx.helper.make_graph(nodes, "adder", [x], [y], [weights])
    return onnx.helper.make_model(graph).SerializeToString()


def put(base, version, contents=None):
    folder = base / str(version)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(adder(int(version)) if contents is None else contents)


def config(**models):
    entries = [
        f'  config {{\n    name: "{name}"\n    base_path: "{path}"\n    {rest}\n  }}\n'
        for name, (path, rest) in models.items()
    ]
    return f"model_config_list {{\n{''.join(entries)}}}\n"
