"""Pretrained models, and the examples that use them, against ONNX Runtime."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from tokenizers import Tokenizer

import graphrun
from bench import exports
from bench.exports import MODELS
from daemons import ROOT
from onnx_models import oracle

pytestmark = pytest.mark.full

DIMS = {
    "MiniLM": [(1, 9), (3, 70)],
    "DistilBERT": [(1, 9), (3, 70)],
    "distilgpt2": [(1, 9, 0), (2, 1, 33), (3, 4, 5)],
    "ViT": [(1,), (2,)],
    "ResNet-18": [(1,), (3,)],
    "Whisper encoder": [(1,), (2,)],
    "Whisper decoder": [(1, 1), (2, 11)],
}


def expose(model, *op_types):
    """Makes an output of the middle node of each of those types, as ONNX Runtime needs."""
    for op_type in op_types:
        if names := [node.output[0] for node in model.graph.node if node.op_type == op_type]:
            model.graph.output.append(onnx.ValueInfoProto(name=names[len(names) // 2]))
    return [output.name for output in model.graph.output]


def example(name, *arguments):
    command = [sys.executable, ROOT / "client/examples" / name, *arguments]
    return subprocess.check_output(command, text=True, timeout=600)


def embeddings(run, texts):
    tokenizer = Tokenizer.from_file(str(exports.folder("minilm") / "tokenizer.json"))
    tokenizer.no_padding()
    rows = []
    for text in texts:
        ids = np.array([tokenizer.encode(text).ids])
        feeds = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        rows.append(run(feeds)[0][0].mean(0))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def theirs(name):
    session = oracle(onnx.load(MODELS[name].path))
    return lambda feeds: session.run(None, feeds)


@pytest.mark.parametrize("name", DIMS)
def test_outputs_and_intermediate_tensors(client, name):
    model = onnx.load(MODELS[name].path)
    declared = len(model.graph.output)
    names = expose(model, "Softmax", "MatMul", "Conv")
    assert len(names) > declared
    reference = oracle(model)
    with client.load(MODELS[name].path) as session:
        for dims in DIMS[name]:
            feeds = MODELS[name].feeds(*dims)
            wanted = dict(zip(names, reference.run(None, feeds), strict=True))
            for fetches in (names[:declared], names):  # which fuse differently
                for fetch, got in zip(fetches, session.run(fetches, feeds), strict=True):
                    assert exports.error(got, wanted[fetch]) < exports.TOLERANCE, (fetch, dims)


def test_quantised_products_are_exact(client):
    """Each is fed ONNX Runtime's operands, since a last bit earlier can move one by a step."""
    quantised = MODELS["MiniLM int8"]
    model = onnx.load(quantised.path)
    products = [node for node in model.graph.node if node.op_type == "MatMulInteger"]
    operands = sorted({node.input[i] for node in products for i in (0, 2)})
    results = [node.output[0] for node in products]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in operands + results)
    reference = oracle(model)
    with client.load(quantised.path) as session:
        for dims in DIMS["MiniLM"]:
            values = reference.run(operands + results, quantised.feeds(*dims))
            got = session.run(results, dict(zip(operands, values, strict=False)))
            for ours, want in zip(got, values[len(operands) :], strict=True):
                np.testing.assert_array_equal(ours, want, strict=True)


def test_quantised_embeddings_are_nearer_to_the_oracle_than_the_float_ones(client):
    texts = ["A cat sat.", "The daemon prunes the graph, and runs it on its own kernels. " * 4]
    want, unquantised = (embeddings(theirs(name), texts) for name in ("MiniLM int8", "MiniLM"))
    with client.load(MODELS["MiniLM int8"].path) as session:
        got = embeddings(session.execute, texts)
    assert ((got * want).sum(1) > np.maximum((unquantised * want).sum(1), 0.99)).all()


def test_whisper_decodes_the_same_tokens(client):
    def transcribe(encode, decode, hold):
        audio = hold(encode, exports.spectrograms(1))
        tokens = [50258, 50259, 50359]  # start, English, transcribe
        for _ in range(8):
            tokens.append(
                int(decode({"input_ids": np.array([tokens]), "audio": audio})[0].argmax())
            )
        return tokens

    parts = ["Whisper encoder", "Whisper decoder"]
    encoder, decoder = (client.load(MODELS[name].path) for name in parts)
    got = transcribe(encoder.run, decoder.execute, lambda run, x: run(graphrun.keep("audio"), x))
    assert got == transcribe(*map(theirs, parts), lambda run, x: run(x)[0])


def test_the_generation_example_decodes_the_same_tokens(graphrund):
    prompt, folder, step = "The capital of France is", exports.folder("gpt2"), theirs("distilgpt2")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = tokenizer.encode(prompt).ids
    for _ in range(20):  # with no cache
        feeds = exports.tokens_after(1, 1, 0) | {"input_ids": np.array([tokens])}
        tokens.append(int(step(feeds)[0].argmax()))
    text = example("generate.py", folder, prompt, "--address", graphrund.address)
    assert text == tokenizer.decode(tokens) + "\n"


def test_the_search_example_finds_the_same_lines(tmp_path):
    lines = [f"Invoice {number} is overdue." for number in range(40)]
    lines += ["The kitten sleeps on the sofa all day long.", "Bread needs flour and yeast."]
    questions = ["where is the cat?", "how do I bake?"]
    (tmp_path / "lines.txt").write_text("\ufeff" + "\r\n\r\n".join(lines), "utf-8")
    printed = example("search.py", tmp_path / "lines.txt", *questions, "--best", "1").splitlines()

    run = theirs("MiniLM")
    best = (embeddings(run, questions) @ embeddings(run, lines).T).max(1)
    scores, found = zip(*(line.split(maxsplit=1) for line in printed[1::2]), strict=True)
    assert (printed[::2], list(found)) == (questions, lines[-2:])
    np.testing.assert_allclose(list(map(float, scores)), best, atol=6e-4)  # printed to 3 places
