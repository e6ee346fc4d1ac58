"""tf.compat.v1.train.Saver through the stock client, against TensorFlow's reader and writer."""

import os

import numpy as np
import pytest
import tensorflow as tf

v1 = tf.compat.v1
DTYPES = [np.bool_, np.int8, np.uint16, np.int32, np.int64, np.float16, np.float32, np.float64]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    return tmp_path / "checkpoints"


@pytest.fixture
def target(start_daemon, folder):
    return start_daemon("--checkpoint-dir", str(folder)).target


def random_values(seed):
    rng = np.random.default_rng(seed)
    values = {"text": np.array([[b"", b"a\0\xff"], [b"x" * 300, b"z"]], object)}
    for i in range(40):
        shape = rng.integers(0, 5, rng.integers(0, 4))
        values[f"layer/{i}"] = np.asarray(rng.uniform(0, 100, shape)).astype(DTYPES[i % 8])
    return values


def save_op(prefix, values, slices=None):
    return tf.raw_ops.SaveV2(
        prefix=str(prefix),
        tensor_names=list(values),
        shape_and_slices=slices or [""] * len(values),
        tensors=list(values.values()),
    )


def restore_op(prefix, values, slices=None):
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix),
        tensor_names=list(values),
        shape_and_slices=slices or [""] * len(values),
        dtypes=[tf.as_dtype(value.dtype) for value in values.values()],
    )


def run(target, make, *args):
    with tf.Graph().as_default(), v1.Session(target) as session:
        return session.run(make(*args))


@pytest.mark.parametrize("seed", range(2))
def test_each_reads_what_the_other_wrote(target, folder, seed):
    values = random_values(seed)
    for writer, reader in [(target, ""), ("", target)]:
        run(writer, save_op, folder / "sub/model", values)
        restored = run(reader, restore_op, folder / "sub/model", values)
        for got, want in zip(restored, values.values(), strict=True):
            np.testing.assert_array_equal(got, want, strict=want.dtype != object)


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("we_save", [False, True])
def test_saver_repartitions(target, folder, sharded, we_save):
    def build(parts, axis):
        partitioner = v1.fixed_size_partitioner(parts, axis)
        whole = v1.get_variable("table", (9000, 3), partitioner=partitioner)
        with tf.device("/cpu:0"):
            step = v1.Variable(7, name="step")
        return [tf.convert_to_tensor(whole), step], v1.train.Saver(sharded=sharded)

    with tf.Graph().as_default(), v1.Session(target if we_save else "") as session:
        values, saver = build(4, 0)
        session.run(v1.global_variables_initializer())
        want = session.run(values)
        path = saver.save(session, str(folder / "model"), write_meta_graph=False)
    assert not [name for name in os.listdir(folder) if "temp" in name or name.startswith(".")]
    with tf.Graph().as_default(), v1.Session("" if we_save else target) as session:
        values, saver = build(2, 1)
        saver.restore(session, path)
        np.testing.assert_equal(session.run(values), want)


def sealed(block, compression):
    """A block with its trailer, whose checksum is computed a bit at a time."""
    block += bytes([compression])
    crc = 0xFFFFFFFF
    for byte in block:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return block + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def test_compressed_index(target, folder):
    values = {"x": np.float32(3)}
    run("", save_op, folder / "model", values)
    plain = (folder / "model.index").read_bytes()
    rows = plain[: plain[-48] - 5]
    squeezed = bytes([len(rows), len(rows) - 1 << 2]) + rows  # one Snappy literal
    restarts = bytes([0, 0, 0, 0, 1, 0, 0, 0])
    index = bytes([0, 1, 2, ord("y"), 0, len(squeezed)]) + restarts
    end = len(squeezed) + 5
    footer = bytes([end, 8, end + 13, len(index)]).ljust(40, b"\0") + plain[-8:]
    blocks = sealed(squeezed, 1) + sealed(restarts, 0) + sealed(index, 0)
    (folder / "model.index").write_bytes(blocks + footer)
    for reader in ["", target]:
        assert run(reader, restore_op, folder / "model", values) == [3]


def test_no_way_out_of_the_folder(target, folder, graphrund):
    values = {"x": np.float32(1)}
    run("", save_op, folder.parent / "outside", values)
    (folder / "link").symlink_to(folder.parent)
    before = sorted(folder.parent.iterdir())
    for prefix in ["../outside", folder.parent / "outside", "link/outside", f"{folder}2/outside"]:
        for op in [save_op, restore_op]:
            with pytest.raises(tf.errors.PermissionDeniedError, match="leads outside"):
                run(target, op, prefix, values)
    assert sorted(folder.parent.iterdir()) == before
    with pytest.raises(tf.errors.PermissionDeniedError, match="--checkpoint-dir"):
        run(graphrund.target, save_op, folder / "model", values)


def test_bad_requests_fail_as_in_tensorflow(target, folder):
    x = {"x": np.zeros((4, 2), np.float32)}
    run(target, save_op, folder / "model", x)
    for error, *request in [
        (tf.errors.NotFoundError, restore_op, folder / "absent", x),
        (tf.errors.NotFoundError, restore_op, folder / "model", {"y": x["x"]}),
        (tf.errors.InvalidArgumentError, restore_op, folder / "model", {"x": np.int32(0)}),
        (tf.errors.InvalidArgumentError, restore_op, folder / "model", x, ["5 2 0,2:-"]),
        (tf.errors.InvalidArgumentError, save_op, folder / "other", x, ["8 2 0,3:-"]),
    ]:
        for server in ["", target]:
            with pytest.raises(error):
                run(server, *request)


def test_damage_is_noticed_or_harmless(target, folder):
    values = {"text": np.array([b"ab", b"c"], object), "x": np.arange(5.0)}
    run("", save_op, folder / "model", values)
    with tf.Graph().as_default(), v1.Session(target) as session:
        restored = restore_op(folder / "model", values)
        for path in folder.glob("model.*"):
            good = path.read_bytes()
            for i in range(len(good)):
                for bad in [good[:i], good[:i] + bytes([good[i] ^ 0x41]) + good[i + 1 :]]:
                    path.write_bytes(bad)
                    try:
                        outcome = session.run(restored)
                    except tf.errors.DataLossError as error:
                        outcome = error.message
                    if isinstance(outcome, str):
                        assert path.name in outcome
                    else:  # the footer's padding
                        np.testing.assert_equal(outcome, list(values.values()))
            path.write_bytes(good)
