"""Inconsistent variants of the `onnx` package's node tests get a result or a clean error."""

import copy
import math
import random
from dataclasses import dataclass

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import graphrun
import onnx_backend

VARIANTS_PER_CASE = 24
DEADLINE_S = 10
LOOP_DEADLINE_S = 0.5
MEMORY_LIMIT = "--memory-limit=64M"
UNCLEAN = {"INTERNAL", "UNKNOWN", "UNAVAILABLE", "DEADLINE_EXCEEDED"}

INTEGERS = [0, -1, 1, 2, 9, -9, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63 - 1, -(2**63)]
FLOATS = [0, -1, 1e-30, 1e30, np.inf, -np.inf, np.nan]
DTYPES = ["bool", "int8", "uint8", "int32", "int64", "uint64", "float16", "float32", "float64", "U"]
SCHEMAS = {(each.domain, each.name): each for each in onnx.defs.get_all_schemas()}
Kind = onnx.AttributeProto.AttributeType


@dataclass
class Draft:
    """A model in the making. Each change below harms it in one way, if that way applies."""

    model: onnx.ModelProto
    node: onnx.NodeProto
    arrays: dict[str, np.ndarray]
    rng: random.Random

    def change_array(self, change, kinds="biufOUV"):
        if names := [name for name, x in self.arrays.items() if x.dtype.kind in kinds]:
            name = self.rng.choice(names)
            self.arrays[name] = np.asarray(change(self.arrays[name]))

    def attribute(self, *kinds):
        """One that the node has or could have; in the second case it is added."""
        given = {each.name: each for each in self.node.attribute}
        types = {name: each.type for name, each in given.items()}
        if schema := SCHEMAS.get((self.node.domain, self.node.op_type)):
            types |= {name: each.type.value for name, each in schema.attributes.items()}
        if not (names := sorted(name for name in types if Kind.Name(types[name]) in kinds)):
            return None
        name = self.rng.choice(names)
        return given.get(name) or self.node.attribute.add(name=name, type=types[name])


def drop_input(d):
    if d.node.input:
        del d.node.input[d.rng.randrange(len(d.node.input))]


def blank_input(d):
    if d.node.input:
        d.node.input[d.rng.randrange(len(d.node.input))] = ""


def repeat_input(d):
    if d.arrays:
        place = d.rng.randint(0, len(d.node.input))
        d.node.input[place : place + 1] = [d.rng.choice(list(d.arrays))]


def _resized(x, shape):
    return (
        np.resize(x, shape) if x.size else np.full(shape, "" if x.dtype == object else 0, x.dtype)
    )


def other_rank(d):
    def change(x):
        shapes = [(), (x.size,), x.shape[1:], x.shape[:-1], (1, *x.shape), (*x.shape, 2), (1,) * 8]
        return _resized(x, d.rng.choice(shapes))

    d.change_array(change)


def _with_dimension(x, axis, size):
    shape = list(x.shape) or [1]
    shape[axis % len(shape)] = size
    return _resized(x, shape)


def other_dimension(d):
    d.change_array(lambda x: _with_dimension(x, d.rng.randrange(60), d.rng.choice([0, 0, 1, 11])))


def empty_dimensions(d):
    """Wherever one size occurs, so that the inputs still agree with each other."""
    size = d.rng.choice([n for x in d.arrays.values() for n in x.shape] or [0])
    for name, x in d.arrays.items():
        d.arrays[name] = _resized(x, [0 if n == size else n for n in x.shape])


def vast_but_empty(d):
    """It takes no memory, so it must take no time."""
    sizes = sorted({n for x in d.arrays.values() for n in x.shape})
    d.rng.shuffle(sizes)
    swaps = dict(zip(sizes, [0, d.rng.choice([2**31, 2**40])], strict=False))
    for name, x in d.arrays.items():
        shape = [swaps.get(n, n) for n in x.shape]
        if x.ndim > 1 and d.rng.random() < 0.3:
            shape = list(x.shape)
            empty, vast = d.rng.sample(range(x.ndim), 2)
            shape[empty], shape[vast] = 0, 2**40
        if 0 in shape and math.prod(filter(None, shape)) < 2**56:
            d.arrays[name] = np.empty(shape, x.dtype)


def other_dtype(d):
    dtype = d.rng.choice(DTYPES)
    d.change_array(lambda x: x.astype(dtype), "biuf")


def other_dtypes(d):
    dtype = d.rng.choice(DTYPES)
    d.arrays = {n: x.astype(dtype) if x.dtype.kind == "f" else x for n, x in d.arrays.items()}


def _with_number(rng, x, numbers):
    x = x.copy()
    where = rng.choice([slice(None), rng.randrange(x.size)]) if x.size else slice(None)
    x.reshape(-1)[where] = np.array(rng.choice(numbers)).astype(x.dtype)
    return x


def extreme_integer_input(d):
    d.change_array(lambda x: _with_number(d.rng, x, INTEGERS), "iu")


def extreme_float_input(d):
    d.change_array(lambda x: _with_number(d.rng, x, FLOATS), "f")


def extreme_integer_attribute(d):
    if (attribute := d.attribute("INT", "INTS")) is None:
        return
    if attribute.type == attribute.INT:
        attribute.i = d.rng.choice(INTEGERS)
    else:
        usual = np.int64(attribute.ints or [1] * d.rng.choice([1, 2, 4]))
        attribute.ints[:] = _with_number(d.rng, usual, INTEGERS).tolist()


def extreme_float_attribute(d):
    if (attribute := d.attribute("FLOAT")) is not None:
        attribute.f = d.rng.choice(FLOATS)


def other_list_length(d):
    if (attribute := d.attribute("INTS", "FLOATS", "STRINGS")) is not None:
        field = Kind.Name(attribute.type).lower()
        items = getattr(attribute, field)
        length = d.rng.choice([0, max(len(items) - 1, 1), len(items) + 1, 40])
        items[:] = ((list(items) or [b"Tanh" if field == "strings" else 1]) * length)[:length]


def garbled_text_attribute(d):
    if (attribute := d.attribute("STRING")) is not None:
        letters = attribute.s or b"."
        attribute.s = bytes(d.rng.choices(letters, k=d.rng.randrange(2 * len(letters))))


def drop_attribute(d):
    if d.node.attribute:
        del d.node.attribute[d.rng.randrange(len(d.node.attribute))]


def other_outputs(d):
    count = d.rng.choice([1, len(d.node.output) + 1, max(len(d.node.output) - 1, 1), 20])
    names = [*d.node.output, *(f"output {i}" for i in range(count))][:count]
    if count > 1 and d.rng.random() < 0.3:
        names[d.rng.randrange(count)] = ""
    d.node.output[:] = names


def older_opset(d):
    for each in d.model.opset_import:
        each.version = d.rng.randint(1, max(each.version, 1))


def other_op(d):
    """This reaches the ops that have no node tests."""
    count = len(d.node.input)
    fitting = [key for key, each in SCHEMAS.items() if each.min_input <= count <= each.max_input]
    d.node.domain, d.node.op_type = key = d.rng.choice(sorted(fitting))
    kept = [each for each in d.node.attribute if each.name in SCHEMAS[key].attributes]
    d.node.ClearField("attribute")
    d.node.attribute.extend(kept)
    if d.node.domain not in {each.domain for each in d.model.opset_import}:
        d.model.opset_import.add(domain=d.node.domain, version=SCHEMAS[key].since_version)


CHANGES = [
    drop_input,
    blank_input,
    repeat_input,
    other_rank,
    other_dimension,
    empty_dimensions,
    other_dtype,
    other_dtypes,
    extreme_integer_input,
    extreme_float_input,
    extreme_integer_attribute,
    extreme_float_attribute,
    other_list_length,
    garbled_text_attribute,
    drop_attribute,
    other_outputs,
    older_opset,
    other_op,
    vast_but_empty,  # last, since the others would fill such an array
]


def _nodes(graph):
    for node in graph.node:
        yield node
        for each in node.attribute:
            yield from _nodes(each.g)


def finish(d):
    """Declares each input fully, in part or not at all, or stores it. Returns what to feed."""
    graph, feeds = d.model.graph, {}
    del graph.input[:], graph.initializer[:], graph.output[:]
    ways = d.rng.sample(["stored", "shape", "rank", "nothing"], d.rng.choice([1, 1, 2]))
    for name, array in d.arrays.items():
        tensor = numpy_helper.from_array(array, name)
        if (way := d.rng.choice(ways)) == "stored":
            graph.initializer.append(tensor)
            continue
        shape = {"shape": array.shape, "rank": [None] * array.ndim, "nothing": None}[way]
        graph.input.append(helper.make_tensor_value_info(name, tensor.data_type, shape))
        feeds[name] = array
    read = {name for node in _nodes(graph) for name in node.input}
    results = [name for node in graph.node for name in node.output if name and name not in read]
    graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    return feeds


def variant(case, seed):
    """A model with a few changes, and its feeds."""
    rng, model = random.Random(f"{case.name} {seed}"), copy.deepcopy(case.model)
    names = [each.name for each in model.graph.input]
    arrays = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer}
    arrays |= zip(names, case.data_sets[0][0], strict=False)
    d = Draft(model, rng.choice(list(_nodes(model.graph))), dict(arrays), rng)
    with np.errstate(all="ignore"):
        while model == case.model and all(d.arrays[name] is x for name, x in arrays.items()):
            for change in sorted(rng.sample(CHANGES, rng.choice([1, 1, 2, 3])), key=CHANGES.index):
                change(d)
    return model, finish(d)


def distinct_cases():
    """A small case for each choice of ops, attributes, inputs and outputs."""

    def outline(node):
        attributes = frozenset((each.name, each.s) for each in node.attribute)
        return node.op_type, attributes, tuple(map(bool, node.input)), len(node.output)

    found = {}
    for case in onnx_backend.cases():
        if "_expanded" not in case.name and sum(x.size for x in case.data_sets[0][0]) < 20_000:
            found.setdefault(tuple(map(outline, case.model.graph.node)), case)
    return list(found.values())


def status_of(client, model, feeds):
    """A Loop may have been told to go on for ever, and then it is right to end at its deadline."""
    loops = any(node.op_type == "Loop" for node in _nodes(model.graph))
    try:
        with client.load(model.SerializeToString(), timeout=DEADLINE_S) as session:
            session.execute(feeds, timeout=LOOP_DEADLINE_S if loops else DEADLINE_S)
    except graphrun.Error as error:
        return "OK" if loops and error.status == "DEADLINE_EXCEEDED" else error.status, str(error)
    return "OK", ""


@pytest.mark.full
def test_variants_of_node_tests(start_daemon):
    daemon = start_daemon(MEMORY_LIMIT)
    seen = set()
    with graphrun.connect(daemon.address) as client:
        for case in distinct_cases():
            for seed in range(VARIANTS_PER_CASE):
                model, feeds = variant(case, seed)
                status, why = status_of(client, model, feeds)
                assert status not in UNCLEAN, (
                    f"{case.name}, seed {seed}: {why}\n{onnx.printer.to_text(model)}\n{feeds}"
                )
                seen.add(status)
    assert {"OK", "INVALID_ARGUMENT", "UNIMPLEMENTED"} <= seen
