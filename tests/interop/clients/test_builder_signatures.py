"""The signatures that builders rely on, against TensorFlow's own definitions of the ops."""

import tensorflow as tf
from tensorflow.python.framework import op_def_registry


def term(arg, defaults, named=False):
    return f"{arg.name}:" * named + "&" * arg.is_ref + operands(arg, defaults)


def operands(arg, defaults):
    if arg.type_list_attr:
        return f"*{arg.type_list_attr}"
    kind = arg.type_attr or tf.as_dtype(arg.type).base_dtype.name
    if arg.type_attr in defaults:
        kind += f"={defaults[arg.type_attr]}"
    return f"{arg.number_attr}*{kind}" if arg.number_attr else kind


def spellings(definition):
    """For each term, what it may be. Only an output that no input settles must give its default."""
    defaults = {
        attr.name: tf.as_dtype(attr.default_value.type).name
        for attr in definition.attr
        if attr.type == "type" and attr.HasField("default_value")
    }
    settled = {arg.type_attr for arg in definition.input_arg}
    optional = {name: dtype for name, dtype in defaults.items() if name not in settled}
    inputs = [{term(arg, defaults), term(arg, {})} for arg in definition.input_arg]
    named = len(definition.output_arg) > 1
    outputs = [
        {term(arg, defaults, named), term(arg, optional, named)} for arg in definition.output_arg
    ]
    return [*inputs, {"->"}, *outputs]


def test_every_signature_agrees_with_tensorflow(client):
    ops = client.ops().values()
    assert len(ops) > 150
    wrong = []
    for op in ops:
        definition = op_def_registry.get(op.name)
        assert definition, f"TensorFlow has no {op.name}"
        terms, allowed = op.signature.split(), spellings(definition)
        if len(terms) != len(allowed) or not all(map(set.__contains__, allowed, terms)):
            wrong.append(f"{op.name}: {op.signature} is not {' '.join(map(max, allowed))}")
        if definition.is_stateful and not op.stateful:
            wrong.append(f"{op.name} is stateful")
    assert not wrong, "\n".join(wrong)
