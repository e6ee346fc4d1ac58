"""Einsum, against TensorFlow."""

import numpy as np

from differential import FLOATS, Const, op, sample

SIZES = dict(zip("abcdeZ", [2, 3, 4, 1, 5, 3], strict=True))


def einsum(rng, equation, dtype=np.float32, sizes=SIZES):
    terms = equation.split("->")[0].split(",")
    inputs = [sample(rng, [sizes[label] for label in term], dtype) for term in terms]
    return op("Einsum", inputs=inputs, equation=equation)


def test_layers_in_every_type(check):
    rng = np.random.default_rng(1)
    equations = ["abc,cde->abde", "aecd,abcd->acbe", "acbe,aecd->abcd", "abce,ceZ->abZ", "aa->"]
    cases = [einsum(rng, each, t) for each in equations for t in [*FLOATS[2:], np.int32, np.int64]]
    check(cases + [einsum(rng, each, np.float16).within(2e-2) for each in equations])


def test_random_equations(check):
    rng = np.random.default_rng(2)
    cases = []
    for _ in range(150):
        terms = [rng.choice(list(SIZES), rng.integers(5)) for _ in range(1 + (rng.random() < 0.8))]
        used = sorted({label for term in terms for label in term})
        result = rng.choice(used, rng.integers(min(len(used), 4) + 1), replace=rng.random() < 0.2)
        equation = ",".join(map("".join, terms)) + "->" + "".join(result)
        empty = {"b": 0} if rng.random() < 0.1 else {}
        made = einsum(rng, equation, np.float64, SIZES | empty)
        inputs = made.kwargs["inputs"]
        inputs[:] = [Const(x) if rng.random() < 0.4 else x for x in inputs]
        cases.append(made)
    check(cases)


def shaped(equation, *shapes):
    rng = np.random.default_rng(3)
    return op("Einsum", inputs=[sample(rng, shape) for shape in shapes], equation=equation)


def test_ellipses(check):
    check(
        [
            shaped("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
            shaped("i...j,j...->...i", (3, 2, 5, 4), (4, 1, 5)),
            shaped("...i,ij->j...", (2, 3, 4), (4, 5)),
            shaped("...,...->...", (), (2, 3)),
            shaped("i...i->...", (3, 2, 3)),
            shaped("...ij->ji", (2, 3)),
        ]
    )


def test_refusals(check):
    check(
        [
            shaped("ij,jk->ik", (2, 3), (4, 2)).refused("'j' stands for both"),
            shaped("bi,bi->b", (1, 3), (4, 3)).refused("'b' stands for both"),
            shaped("ijk,jk->i", (1, 2, 3), (3, 2)).refused("'j' stands for both"),
            shaped("ii->i", (2, 3)).refused("'i' stands for both"),
            shaped("ij->i", (2, 3, 4)).refused("operand 0 has shape"),
            shaped("...i->i", (2, 3)).refused("needs an ellipsis"),
            shaped("...i,...i->...", (2, 3), (4, 3)).refused("batch dimensions"),
        ]
    )
