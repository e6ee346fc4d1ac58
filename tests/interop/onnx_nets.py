"""Networks that are built an op at a time, and their comparison with ONNX Runtime."""

import numpy as np
from onnx import helper

import onnx_models
from onnx_models import Const


class Net:
    """Builds a graph of the input "x". An operand is a name or a constant."""

    def __init__(self, *shape):
        self.rng = np.random.default_rng(5)
        self.nodes = []
        self.inputs = {"x": self.random(*shape)}

    def random(self, *shape):
        return self.rng.standard_normal(shape).astype(np.float32)

    def __call__(self, op, *operands, outputs=1, **attrs):
        names = [x if isinstance(x, str) else self.constant(x) for x in operands]
        results = [f"{op}{len(self.nodes)}_{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, names, results, **attrs))
        return results if outputs > 1 else results[0]

    def constant(self, value):
        name = f"constant{len(self.inputs)}"
        self.inputs[name] = Const(np.float32(value) if isinstance(value, float) else value)
        return name

    def conv(self, x, inputs, outputs, side=3, group=1):
        weights = self.random(outputs, inputs // group, side, side) / (2 * side)
        return self("Conv", x, weights, self.random(outputs), pads=[side // 2] * 4, group=group)

    def example(self, *outputs):
        """The model declares every size of its inputs but the batch."""
        case = onnx_models.example(self.nodes, self.inputs, outputs)
        for declared in case.model.graph.input:
            for i, size in enumerate(case.feeds[declared.name].shape[1:], 1):
                declared.type.tensor_type.shape.dim[i].dim_value = size
        return case

    def batch_norm(self, x, channels):
        return self("BatchNormalization", x, *np.abs(self.random(4, channels)) + 0.5)


def compare(client, folder, net, *outputs):
    """Checks a net against ONNX Runtime. Gives its results and kernels, and a run of one image."""
    case = net.example(*outputs)
    with onnx_models.load(client, folder, case.model) as session:
        results, steps = session.profile(list(outputs), case.feeds)
        alone = session.run(list(outputs), {"x": case.feeds["x"][-1:]})
    wanted = onnx_models.oracle(case.model).run(None, case.feeds)
    for got, want in zip(results, wanted, strict=True):
        np.testing.assert_allclose(got, want, rtol=0, atol=2e-5 * np.abs(want).max())
    return results, [step.kernel for step in steps], alone


def check(client, folder, net, *outputs):
    """Also checks that an image's result does not depend on its batch. Gives the kernels."""
    results, kernels, alone = compare(client, folder, net, *outputs)
    np.testing.assert_array_equal(results[0][-1:], alone[0])
    return kernels
