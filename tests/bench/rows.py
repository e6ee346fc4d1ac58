"""The rows of the benchmark. Each checks the answers, and then yields its figures."""

import importlib

from bench.harness import Row

# By name, since a peer takes seconds to import.
ROWS = {
    "networks": "graph_rows.steady_networks",
    "lstm": "recurrent_rows.lstm",
    "first": "graph_rows.first_runs",
    "saved": "model_rows.saved_model",
    "zoo": "zoo_rows.tuned",
    "held-out": "zoo_rows.held_out",
    "throughput": "throughput_rows.throughput",
    "decoding": "onnx_rows.decoding",
    "loading": "loading_rows.loading",
    "ops": "op_rows.ops",
    "length": "onnx_rows.new_length",
    "tiny": "graph_rows.tiny",
    "c": "graph_rows.c_client",
    "python": "python_rows.python_client",
    "handle": "python_rows.fed_handle",
    "import": "python_rows.import_time",
    "chain": "graph_rows.chain",
    "lazy": "builder_rows.lazy",
    "training": "training_rows.steps",
    "serving": "serving_rows.serving",
    "reloads": "serving_rows.reloads",
    "scale": "scale_rows.scale",
    "durable": "durable_rows.durable",
    "idle": "graph_rows.idle",
}


def find(name: str) -> Row:
    module, function = ROWS[name].split(".")
    row: Row = getattr(importlib.import_module(f"bench.{module}"), function)
    return row
