"""The Python package: what it makes of arrays, lists and scalars."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import graphrun
from python_graphs import NUMBERS, loaded, output_of, spawn

__all__ = ["loaded", "spawn"]  # fixtures


def echo(session, dtype, value):
    return session.run(f"{dtype}_out", {dtype: value})


@pytest.mark.parametrize("dtype", [*NUMBERS, "bfloat16"])
def test_any_stride_order_or_alignment(loaded, dtype):
    random = np.random.default_rng(0)
    for _ in range(40):
        shape = random.integers(0, 12, random.integers(0, 4))
        array = random.integers(0, 3 if dtype == "bool" else 100, shape).astype(dtype)
        want = array = array[(*(slice(None, None, random.choice([1, -1, 2])) for _ in shape), ...)]
        match random.integers(5):
            case 0:
                want = array = array.T
            case 1 if dtype != "bfloat16":
                array = array.astype(array.dtype.newbyteorder())
            case 2:
                array = np.frombuffer(b"." + array.tobytes(), dtype, offset=1).reshape(array.shape)
            case 3:
                want = array = np.broadcast_to(array, (2, *array.shape))
        assert_array_equal(echo(loaded, dtype, array), want, strict=True)


def test_other_libraries_arrays(loaded):
    x = np.arange(3, dtype=np.int32)

    class OnlyDLPack:
        __dlpack__, __dlpack_device__ = x.__dlpack__, x.__dlpack_device__

    class OnlyArray:
        def __array__(self, dtype=None, copy=None):
            return x

    for value in (OnlyDLPack(), OnlyArray(), x.view(np.recarray)):
        assert_array_equal(echo(loaded, "int32", value), x, strict=True)


@pytest.mark.parametrize(
    ("value", "want"),
    [
        ("é\0", b"\xc3\xa9\0"),
        ([[b"\0\xff\0", ""], ["a", b""]], [[b"\0\xff\0", b""], [b"a", b""]]),
        (np.array(["ab", "é"]), [b"ab", b"\xc3\xa9"]),
        (np.array([[b"a", b"b"]]).T, [[b"a"], [b"b"]]),
        (np.array(["a"], np.dtypes.StringDType()), [b"a"]),
        ([], []),
    ],
)
def test_strings(client, loaded, value, want):
    got = echo(loaded, "string", value)
    assert got.dtype == object and got.tolist() == want
    assert client.put(value, "string").numpy().tolist() == want


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", [[1, 0.1], [True, float("nan")]]),
        ("float32", [float("-inf"), 2**70]),
        ("float16", 65504),
        ("bfloat16", [0.1, 1.00390625, 1.01171875, -3e38, float("inf")]),
        ("bfloat16", 0.3),
        ("int32", (1.0, -(2**31), True)),
        ("int64", [2**63 - 1, 1.0]),
        ("uint64", [2**64 - 1, 0]),
        ("uint8", range(256)),
        ("int8", [[]]),
        ("int16", [np.float32(2), np.float32(3)]),
        ("bool", [0, 1, True]),
    ],
)
def test_lists_and_scalars_take_the_fed_dtype(loaded, dtype, value):
    got = echo(loaded, dtype, value)
    assert got.dtype == dtype and got.shape == np.shape(value)
    assert got.tobytes() == np.array(value, dtype).tobytes()


@pytest.mark.parametrize(
    ("dtype", "value", "words"),
    [
        ("int32", [1, 1.5], "1.5 .* int32"),
        ("int32", float("nan"), "nan"),
        ("int32", float("inf"), "inf"),
        ("uint8", 300, "300 .* uint8"),
        ("uint8", [[0], [-1]], "-1"),
        ("int64", 2**63, "9223372036854775808"),
        ("int64", 2.0**63, "int64"),
        ("uint64", [2**64], "uint64"),
        ("bool", 2, "2 .* bool"),
        ("float16", 70000, "70000"),
        ("bfloat16", 3.4e38, "bfloat16"),
        ("float64", 10**400, "float64"),
        ("float32", "1", "'1'"),
        ("float32", [1, None], "None"),
        ("float32", 1j, "1j"),
        ("float32", [[1], [1, 2]], "one shape"),
        ("string", ["a", 1], "1 is not bytes"),
        ("string", "\ud800", "valid text"),
        ("float32", np.zeros(2), "float64"),
        ("int32", np.int64(1), "int64"),
        ("float32", np.zeros(2, np.complex64), "complex64"),
        ("float32", np.zeros((1,) * 11, np.float32), "dimensions"),
    ],
)
def test_what_would_lose_meaning_is_refused_by_name(loaded, dtype, value, words):
    with pytest.raises(graphrun.InvalidArgumentError, match=f'"{dtype}.*{words}'):
        echo(loaded, dtype, value)


def test_put_converts_lists_and_checks_arrays(client):
    assert client.put([1, 2]).dtype == np.int64
    assert client.put([1, 2], "bfloat16").dtype == ml_dtypes.bfloat16
    assert client.put([b"a\0", "b"]).numpy().tolist() == [b"a\0", b"b"]
    with pytest.raises(graphrun.InvalidArgumentError, match="float64, not float32"):
        client.put(np.zeros(1), np.float32)


def test_bfloat16_is_widened_without_ml_dtypes(spawn):
    script = """
    y = graphrun.connect(ADDRESS).load(GRAPH).run("bfloat16_out", {"bfloat16": [0.1, -2]})
    print(y.dtype, y.tolist())
    """
    out = output_of(spawn(script, first="import sys; sys.modules['ml_dtypes'] = None"))
    assert out == f"float32 {[float(ml_dtypes.bfloat16(0.1)), -2.0]}\n"
