"""ONNX Runtime and OpenVINO in this process, at their best settings that keep the precision."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime

from bench.exports import Feeds

# Their threads spin after a run, and would take the cores from whoever is next.
PAUSE_S = 0.15

Call = Callable[[], Any]  # gives the outputs, in the model's order


def onnx_runtime(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options)


def literal_answer(path: Path, feeds: Feeds) -> Any:
    """The first output of the graph as it is written.

    ONNX Runtime's fused quantised ops round otherwise, and a deep network makes much of that.
    """
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(path, options).run(None, feeds)[0]


def openvino(path: Path, feeds: Feeds, threads: int, goal: str = "LATENCY") -> Any:
    """Compiled for these very shapes."""
    import openvino  # only now, since it reads ONEDNN_MAX_CPU_ISA once

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(value.shape) for name, value in feeds.items()})
    settings = {
        "PERFORMANCE_HINT": goal,
        "INFERENCE_NUM_THREADS": threads,
        "ENABLE_HYPER_THREADING": True,
        # Pinning would leave this process on one core, and the daemons that it starts.
        "ENABLE_CPU_PINNING": False,
        # By default it computes in bfloat16 where the CPU can.
        "INFERENCE_PRECISION_HINT": "f32",
        "KV_CACHE_PRECISION": "f32",
        "DYNAMIC_QUANTIZATION_GROUP_SIZE": 0,
    }
    return core.compile_model(model, "CPU", settings)


def request_of(compiled: Any, feeds: Feeds) -> Call:
    """A call that copies neither inputs nor outputs."""
    request = compiled.create_infer_request()
    return partial(request.infer, feeds, share_inputs=True, share_outputs=True)


def calls(path: Path, feeds: Feeds, threads: int) -> dict[str, Call]:
    return {
        "ORT": partial(onnx_runtime(path, threads).run, None, feeds),
        "OpenVINO": request_of(openvino(path, feeds, threads), feeds),
    }


def openvino_queue(path: Path, feeds: Feeds, cores: int) -> Any:
    """Compiled for throughput, with as many requests as it asks for, each holding the feeds."""
    import openvino as library

    queue = library.AsyncInferQueue(openvino(path, feeds, cores, "THROUGHPUT"))
    for request in queue:
        request.infer(feeds)
    return queue
