"""Ops on strings, against TensorFlow."""

import itertools

import numpy as np
import tensorflow as tf

from differential import Const, case, op, sample

S = tf.strings


def text(*items):
    return np.array([x.encode() if isinstance(x, str) else x for x in items], object)


def one(item):
    return text(item).reshape(())


def drawn(seed, alphabet, count=24, longest=9):
    rng = np.random.default_rng(seed)
    return text(*("".join(rng.choice(list(alphabet), rng.integers(longest))) for _ in range(count)))


WORDS = drawn(0, "abAZ ,\t1éßΣİ語😀")
SHAPES = [WORDS.reshape(2, 3, 4), one(" Ab "), text()]
BROKEN = text(b"a\xffb", b"\xe2\x82", b"\xe0\x80z", b"\xf0\x9f\x98!", b"\xed\xa0\x80", b"\x01a")


def test_case_and_parts(check):
    cases = [op("StringLower", input=WORDS, encoding="latin-1").refused("encoding")]
    for x in SHAPES:
        cases += [op("StringStrip", input=x)]
        cases += [
            op(f"String{to}", input=x, encoding=e)
            for to in ("Lower", "Upper")
            for e in ("", "utf-8")
        ]
        cases += [op("StringLength", input=x, unit=unit) for unit in ("BYTE", "UTF8_CHAR")]
    x = text("héllo", "語語語x", "abcd")
    for unit, dtype in (("BYTE", np.int32), ("UTF8_CHAR", np.int64)):
        for pos, size in [*itertools.product((0, 2, 4, -1, -4), (0, 2, 99)), (1, -1)]:
            cases += [op("Substr", input=x, pos=dtype(pos), len=dtype(size), unit=unit)]
        at = np.array([[0, 1, 2], [2, 1, -1]], dtype)
        cases += [
            op("Substr", input=x, pos=at[0], len=at[0], unit=unit),
            op("Substr", input=x, pos=at, len=at + 2, unit=unit),
            op("Substr", input=x, pos=dtype(5), len=dtype(1), unit=unit).refused("out of range"),
        ]
    check(cases)


def test_split_and_join(check):
    x, cube = drawn(1, "ab,, \t"), SHAPES[0]
    cases = [
        op("StringSplitV2", input=text(), sep=","),
        op("StringSplitV2", input=cube, sep=",").refused("rank 1"),
        op("StringJoin", inputs=[cube, one("-"), cube], separator="+"),
        op("StringJoin", inputs=[one("a")]),
        op("StringJoin", inputs=[x, x[:3]]).refused("do not match"),
        op("ReduceJoin", inputs=cube[:, :0], reduction_indices=[1]),
        op("ReduceJoin", inputs=cube, reduction_indices=np.int32([3])).refused("axis"),
    ]
    for sep in ("", ",", ", "):
        cases += [op("StringSplitV2", input=x, sep=sep, maxsplit=n) for n in (-1, 0, 1, 2)]
        cases += [op("StringSplit", input=x, delimiter=sep, skip_empty=s) for s in (True, False)]
    for axes, keep in itertools.product(([], [1], [-1], [0, 2], [2, 0], [1, 0, 2]), (True, False)):
        cases += [
            op(
                "ReduceJoin",
                inputs=cube,
                reduction_indices=np.int32(axes),
                keep_dims=keep,
                separator="|",
            )
        ]
    for widths, pad, short in itertools.product(([2], [1, 3], [5]), (0, 1, -1), (True, False)):
        cases += [
            op(
                "StringNGrams",
                data=x[:7],
                data_splits=np.int32([0, 4, 4, 5, 7]),
                separator="_",
                ngram_widths=widths,
                left_pad="<",
                right_pad=">",
                pad_width=pad,
                preserve_short_sequences=short,
            )
        ]
    check(cases)


def test_regular_expressions(check):
    cases = [
        op("RegexFullMatch", input=WORDS, pattern=one("(")).refused("invalid pattern"),
        op("RegexFullMatch", input=text("a" * 5000), pattern="(a*)*b"),
    ]
    rules = [
        ("a", "x"),
        (r"(\w)(\s)?", r"\2\1\\"),
        ("b*", "-"),
        ("", "."),
        (r"^.|\pL$", r"[\0]"),
        (".*é.*", ""),
    ]
    for (pattern, rewrite), every in itertools.product(rules, (True, False)):
        cases += [
            op(
                "StaticRegexReplace",
                input=WORDS,
                pattern=pattern,
                rewrite=rewrite,
                replace_global=every,
            ),
            op(
                "RegexReplace",
                input=SHAPES[0],
                pattern=one(pattern),
                rewrite=one(rewrite),
                replace_global=every,
            ),
            op("StaticRegexFullMatch" if every else "RegexFullMatch", input=WORDS, pattern=pattern),
        ]
    check(cases)


def test_hashes(check):
    rng = np.random.default_rng(2)
    cases = []
    for x, n in itertools.product([text(*map(rng.bytes, range(140))), *SHAPES], (7, 2**63 - 1)):
        cases += [
            op("StringToHashBucket", string_tensor=x, num_buckets=n),
            op("StringToHashBucketFast", input=x, num_buckets=n),
            op("StringToHashBucketStrong", input=x, num_buckets=n, key=[-5, 2**40 + 1]),
        ]
    check(cases)


def test_numbers(check):
    rng = np.random.default_rng(3)
    cases = [
        case(S.to_number, text("1.5", " -2e3 ", "inf", "NaN", "+.5", "1e999", "0x10"), t).within(0)
        for t in (tf.float32, tf.float64)
    ]
    for dtype in (tf.int32, tf.int64, tf.uint32, tf.uint64):
        cases += [case(S.to_number, text(" 12 ", "007", str(dtype.max), str(dtype.min)), dtype)]
        cases += [
            case(S.to_number, one(bad), dtype).refused("not a valid")
            for bad in ("", "1.0", "1 2", str(dtype.max + 1), str(dtype.min - 1))
        ]
    for dtype in (np.int8, np.int64, np.uint16, np.float16, np.float32, np.float64, np.bool_):
        x = sample(rng, (2, 3), dtype)
        cases += [
            op("AsString", input=x),
            op("AsString", input=x, width=7),
            case(S.format, "<{}>", x),
        ]
        cases += [op("AsString", input=x, width=9, fill=fill) for fill in "0-+ "]
    x = np.float32([1e-7, 1234.5678, -0.0, np.inf, 1e20])
    cases += [
        op("AsString", input=x, precision=2, **{style: True})
        for style in ("scientific", "shortest")
    ]
    cases += [
        op("AsString", input=WORDS, width=6),
        op("AsString", input=np.int32(1), precision=2).refused("precision"),
        op("AsString", input=x, fill="x").refused("fill"),
        case(S.format, "{} and {}", [text('a"\n', "é"), one("z")]),
        case(S.format, "{}", np.zeros(0)),
        op("Print", input=x, data=[x[:0]]),
    ]
    cases += [case(S.format, "{}", np.arange(70).reshape(2, 5, 7), summarize=n) for n in (-1, 1, 3)]
    check(cases)


def test_encodings(check):
    rng = np.random.default_rng(4)
    raw = text(*map(rng.bytes, range(9)))
    cases = [case(tf.io.decode_base64, one(bad)).refused("base64") for bad in ("a+b/", "a")]
    for pad in (True, False):
        cases += [
            case(tf.io.encode_base64, raw, pad),
            case(lambda x, p: tf.io.decode_base64(tf.io.encode_base64(x, p)), raw, pad),
        ]
    for dtype, little in itertools.product(
        (tf.uint8, tf.int16, tf.int64, tf.float32), (True, False)
    ):
        cases += [case(tf.io.decode_raw, text(b"abcdefgh", b"01234567"), dtype, little)]
    cases += [
        case(tf.io.decode_raw, text(), tf.int32),
        case(tf.io.decode_raw, text("ab", "c"), tf.uint8).refused("bytes"),
        case(tf.io.decode_raw, text("abc"), tf.int16).refused("multiple"),
        op("UnicodeDecode", input=BROKEN, input_encoding="UTF-8", errors="strict").refused("UTF-8"),
        op("UnicodeDecode", input=SHAPES[0], input_encoding="utf8", Tsplits=tf.int32),
        case(lambda x: S.unicode_split(tf.reshape(x, [-1]), "UTF-8").to_tensor(), WORDS),
    ]
    points = np.int32([97, 0x1F600, -1, 0xD800, 0x110000, 233])
    for errors in ("replace", "ignore"):
        cases += [
            op(
                "UnicodeDecodeWithOffsets",
                input=BROKEN,
                input_encoding="UTF-8",
                errors=errors,
                replace_control_characters=c,
            )
            for c in (True, False)
        ]
        cases += [
            op(
                "UnicodeEncode",
                input_values=points,
                input_splits=np.int64([0, 2, 2, 6]),
                output_encoding="UTF-8",
                errors=errors,
            )
        ]
    check(cases)


def test_csv(check):
    defaults = [np.int32([7]), np.float32([]), text("none")]
    good = text("1,2.5,a", ',3,"x,""y"""', " 4 ,1e3,", '"5",-1,NA')
    bad = ["1,2", "1,2,3,4", "1,,a", "x,1,a", '1,2,"a', '1,2,a"', '1,2,"a"b"', "1,2,a\r", ""]
    check(
        [
            case(tf.io.decode_csv, good, defaults),
            case(tf.io.decode_csv, good.reshape(2, 2), defaults, na_value="NA"),
            case(tf.io.decode_csv, text(), defaults),
            case(tf.io.decode_csv, good, [Const(np.float64([0]))], select_cols=[1]),
            case(tf.io.decode_csv, one('1;2;"a'), defaults, field_delim=";", use_quote_delim=False),
            *(case(tf.io.decode_csv, one(x), defaults).refused("record 0") for x in bad),
        ]
    )
