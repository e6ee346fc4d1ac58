"""Pretrained models, and the manual's pages that use them, against ONNX Runtime."""

import re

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


def shown_in(page):
    """The page's `output` blocks, which test_docs.py compares with what its examples print."""
    return re.findall(r"```output\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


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


def test_the_page_on_generation_shows_the_same_tokens():
    tokenizer = Tokenizer.from_file(str(exports.folder("gpt2") / "tokenizer.json"))
    tokens, step = tokenizer.encode("The capital of France is").ids, theirs("distilgpt2")
    for _ in range(7):  # with no cache
        feeds = exports.tokens_after(1, 1, 0) | {"input_ids": np.array([tokens])}
        tokens.append(int(step(feeds)[0].argmax()))
    assert tokenizer.decode(tokens) + "\n" in shown_in("generation.md")


def test_the_page_on_search_shows_the_same_scores():
    lines = ["The kitten sleeps on the sofa all day long.", "Bread needs flour and yeast."]
    questions, run = ["where is the cat?", "how do I bake?"], theirs("MiniLM")
    scores = (embeddings(run, questions) * embeddings(run, lines)).sum(1)
    printed = "".join(f"{score:.2f} {line}\n" for score, line in zip(scores, lines, strict=True))
    assert printed in shown_in("search.md")
