"""ONNX's subgraphs, functions, sequences and optionals, against ONNX Runtime."""

import itertools

import numpy as np
import onnx.parser
import pytest

import graphrun
from onnx_models import Example, load

X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)
FLAGS = [np.array(True), np.array(False)]


def model(signature, body, opset=18, functions="", **feeds):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "f": 1]>'
    text = f"{header} g {signature} {{ {body} }} {functions}"
    return Example(onnx.parser.parse_model(text), {k: np.asarray(x) for k, x in feeds.items()})


def function(text, more=""):
    return f'<domain: "f", {more} opset_import: ["": 18, "f": 1]> {text}\n'


@pytest.fixture
def run(client, tmp_path):
    def execute(each):
        with load(client, tmp_path, each.model) as session:
            return session.execute(each.feeds)

    return execute


def test_nested_branches_read_outer_tensors(onnx_check):
    body = """n = Neg(x)
        y = If(a) <then_branch = t () => (float[?,?] r) {
                e = Exp(x)
                r = If(b) <then_branch = tt () => (float[?,?] p) { p = Add(e, n) },
                           else_branch = te () => (float[?,?] q) { q = Concat<axis=0>(x, e) }> },
            else_branch = e () => (float[?,?] s) { s = Identity(n) }>"""
    signature = "(bool a, bool[1] b, float[?,?] x) => (float[?,?] y)"
    onnx_check(*(model(signature, body, a=a, b=[b], x=X) for a in FLAGS for b in FLAGS))


def counting(most, condition, **feeds):
    return model(
        "(int64 m, bool c, float[3,4] x) => (float[?,?] y, float[?,?,?] all, int64[?] steps)",
        f"""y, all, steps = Loop({most}, {condition}, x) <body = b (int64 i, bool go, float[?,?] v)
            => (bool more, float[?,?] w, float[3,4] each, int64 step) {{
                three = Constant<value_int=3>()
                more = Less(i, three)
                w = Concat<axis=0>(v, x)
                f = Cast<to=1>(i)
                each = Mul(x, f)
                step = Identity(i) }}>""",
        x=X,
        **feeds,
    )


def test_every_kind_of_loop(onnx_check):
    kinds = itertools.product(["m", '""'], ["c", '""'], [-1, 0, 2, 9], FLAGS)
    onnx_check(*(counting(most, condition, m=m, c=c) for most, condition, m, c in kinds))


def test_nested_loops_build_a_sequence(onnx_check):
    body = """none = SequenceEmpty()
        s = Loop(m, "", none) <body = b (int64 i, bool c, seq(float[?,?]) a)
            => (bool d, seq(float[?,?]) z) {
                d = Identity(c)
                z = Loop(i, "", a) <body = inner (int64[1] j, bool[1] e, seq(float[?,?]) p)
                    => (bool[1] f, seq(float[?,?]) q) {
                        f = Identity(e)
                        k = Add(i, j)
                        g = Cast<to=1>(k)
                        h = Mul(x, g)
                        q = SequenceInsert(p, h) }> }>
        j0 = ConcatFromSequence<axis=-1, new_axis=1>(s)
        y = Transpose(j0)"""
    onnx_check(model("(int64 m, float[?,?] x) => (float[?,?,?] y)", body, m=4, x=X))


SCAN_BODY = """body = b (float[?] s, float[?] p, float[?] q) => (float[?] t, float[?] u) {
    r = Mul(s, p)
    t = Add(r, q)
    u = Sub(t, w) }"""


def scanning(axis=0, backwards=0, out_axis=0, prepends=0, b=X):
    return model(
        "(float[?] w, float[?,?] a, float[?,?] b) => (float[?] y, float[?,?] z)",
        f"""y, z = Scan(w, a, b) <num_scan_inputs=2, scan_input_axes=[{axis}, 0],
            scan_input_directions=[{backwards}, 0], scan_output_axes=[{out_axis}],
            scan_output_directions=[{prepends}], {SCAN_BODY}>""",
        w=X[0],
        a=X.T if axis else X,
        b=b,
    )


def test_scan_axes_and_directions(onnx_check):
    onnx_check(*itertools.starmap(scanning, itertools.product([0, -1], [0, 1], [0, 1], [0, 1])))


def test_scan_of_a_batch(onnx_check):
    a = np.stack([X, X[::-1] * 2])
    onnx_check(
        *(
            model(
                "(int64[?] n, float[?] w, float[?,?] s0, float[?,?,?] a)"
                " => (float[?,?] y, float[?,?,?] z)",
                f"y, z = Scan({n}, s0, a, a) <num_scan_inputs=2, directions=[1, 0], {SCAN_BODY}>",
                opset=8,
                n=[2, 3],
                w=X[0],
                s0=X[:2],
                a=a,
            )
            for n in ("n", '""')
        )
    )


def listed(body, i=0):
    return model(
        "(float[?,?] x, int64 i) => (float[?,?] y)",
        f"n = Neg(x) wide = Concat<axis=1>(x, n) s = SequenceConstruct(x, n, wide) {body}",
        x=X,
        i=i,
    )


JOIN = " y = ConcatFromSequence<axis=1>(t)"


def test_positions_in_a_sequence(onnx_check):
    bodies = ["y = SequenceAt(s, i)", "t = SequenceErase(s, i)" + JOIN]
    insert = "e = Exp(x) t = SequenceInsert(s, e, i)" + JOIN
    onnx_check(
        *(listed(body, i) for body in [*bodies, insert] for i in range(-3, 3)),
        listed(insert, 3),
        listed("t = SequenceErase(s)" + JOIN),
        listed("t = SequenceErase(s, i) l = SequenceLength(t) y = SequenceAt(s, l)"),
    )


def test_mapping_a_sequence(onnx_check):
    onnx_check(
        listed(
            """t = SequenceMap(s, s, i) <body = b (float[?,?] p, float[?,?] q, int64 k)
                => (float[?,?] r) { f = Cast<to=1>(k) g = Mul(p, f) r = Add(g, q) }>"""
            + JOIN,
            2,
        )
    )


def splitting(attrs, sizes=None):
    return model(
        f"(float[?,?] x, int64{'[?]' * np.ndim(sizes)} k) => (float[] y, int64 n)",
        f"""s = SplitToSequence<{attrs}>(x{"" if sizes is None else ", k"})
            last = Constant<value_int=-1>() y = SequenceAt(s, last) n = SequenceLength(s)""",
        x=X,
        k=0 if sizes is None else sizes,
    )


def test_splitting_to_a_sequence(onnx_check):
    onnx_check(
        splitting("axis=0"),
        splitting("axis=-1, keepdims=0"),
        splitting("axis=1", 3),
        splitting("axis=1", 9),
        splitting("axis=1", [1, 0, 3]),
    )


@pytest.mark.parametrize(
    ("kind", "make", "read"),
    [
        ("float[?,?]", "Identity(x)", "Identity(v)"),
        ("seq(float[?,?])", "SequenceConstruct(x, x)", "ConcatFromSequence<axis=0>(v)"),
    ],
)
def test_optionals(onnx_check, kind, make, read):
    body = f"""o = If(c) <
            then_branch = t () => (optional({kind}) p) {{ m = {make} p = Optional(m) }},
            else_branch = e () => (optional({kind}) q) {{
                q = Optional<type: type_proto={kind}>() }}>
        has = OptionalHasElement(o)
        y = If(has) <then_branch = t () => (float[?,?] r) {{
                v = OptionalGetElement(o) r = {read} }},
            else_branch = e () => (float[?,?] s) {{ s = Neg(x) }}>"""
    signature = "(bool c, float[?,?] x) => (bool has, float[?,?] y)"
    onnx_check(*(model(signature, body, c=c, x=X) for c in FLAGS))


FUNCTIONS = (
    function("leak <a: float = 0.5> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }")
    + function("leak (x) => (y) { y = Abs(x) }", 'overload: "full",')
    + function("bare <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }")
    + function("outer <b: float = 0.25> (x) => (y) { y = f.leak<a: float = @b>(x) }")
    + function("clip (x, low, high) => (y, z) { y = Clip(x, low, high) z = Neg(y) }")
    + function("relay (x, low, high) => (y) { y, z = f.clip(x, low, high) }")
    + function(
        """choose <a> (c, x) => (y) { y = If(c) <
            then_branch = t () => (float[?,?] p) { p = f.bare<a: float = @a>(x) },
            else_branch = e () => (float[?,?] q) { q = Elu<alpha: float = @a>(x) }> }"""
    )
)


@pytest.mark.parametrize(
    ("call", "want"),
    [
        ("y = f.leak(x)", np.maximum(X, X / 2)),
        ("y = f.leak<a=0.125>(x)", np.maximum(X, X / 8)),
        ("y = f.leak:full(x)", abs(X)),
        ("y = f.bare(x)", np.maximum(X, X * 0.01)),
        ("y = f.outer(x)", np.maximum(X, X / 4)),
        ("y = f.outer<b=0.125>(x)", np.maximum(X, X / 8)),
        ("y = f.clip(x, k)", np.maximum(X, 0)),
        ('"", y = f.clip(x, "", k)', -np.minimum(X, 0)),
        ('y = f.relay(x, "", k)', np.minimum(X, 0)),
        ("y = f.choose<a=0.125>(c, x)", np.maximum(X, X / 8)),
        ("d = Not(c) y = f.choose<a=2.0>(d, x)", np.where(X < 0, 2 * np.expm1(X), X)),
    ],
)
def test_functions(run, call, want):
    signature = "(bool c, float k, float[?,?] x) => (float[?,?] y)"
    (got,) = run(model(signature, call, functions=FUNCTIONS, c=True, k=np.float32(0), x=X))
    np.testing.assert_allclose(got, want, 1e-5)


def plain(body, functions=""):
    return model("(bool c, float[?,?] x) => (float[] y)", body, functions=functions, c=True, x=X)


@pytest.mark.parametrize(
    ("example", "message"),
    [
        (listed("y = SequenceAt(s, i)", 3), "no element 3"),
        (listed("y = SequenceAt(s, i)", -4), "no element"),
        (listed("t = SequenceErase(s, i)" + JOIN, 3), "no position 3"),
        (listed("t = SequenceInsert(s, i)" + JOIN), "each element"),
        (listed("y = SequenceAt(x, i)"), "SequenceAt"),
        (plain("t = SequenceEmpty()" + JOIN), "empty list"),
        (splitting("axis=1", 0), "must be positive"),
        (splitting("axis=1", [1, 2]), "add up to 4"),
        (scanning(b=X[:2]), "Scan"),
        (plain(f"y = Scan(x) <num_scan_inputs=2, {SCAN_BODY.replace('w', 't')}>"), "does not suit"),
        (plain("y = Loop() <body = b () => (float z) { z = Neg(x) }>"), "must have 2 inputs"),
        (plain("y = If(c) <then_branch = t () => (float z) { z = Neg(x) }>"), "is missing"),
        (plain("y = f.again(x)", function("again (x) => (y) { y = f.again(x) }")), "deep|itself"),
    ],
)
def test_refusals(run, example, message):
    with pytest.raises(graphrun.Error, match=message):
        run(example)
