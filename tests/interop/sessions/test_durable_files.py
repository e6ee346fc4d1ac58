"""The files of durable handles: their format and names, and what damage to them does."""

import hashlib
import json
import os
import struct
import zlib

import ml_dtypes
import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save

import graphrun
from state_files import by_hand, header_and_data, join
from state_folders import assert_same

NUMBERS = ["bool", "float16", "float32", "float64", ml_dtypes.bfloat16]
NUMBERS += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
X = np.arange(6, dtype=np.float32).reshape(2, 3)
WORDS = np.array([b"one", b"", b"\0\xff"], object)


def samples():
    """Of every dtype: a scalar, empty ones, the highest rank, and some of several pieces."""
    rng = np.random.default_rng(0)
    shapes = [(), (0,), (2, 0, 3), (3, 5), (1, 2) * 5]
    for dtype in map(np.dtype, NUMBERS):
        for shape in [*shapes, (300_001,)] if dtype == np.float32 else shapes:
            top = 2 if dtype == np.bool_ else 256
            bits = rng.integers(0, top, int(np.prod(shape)) * dtype.itemsize, np.uint8)
            yield bits.view(dtype).reshape(shape)
    for shape in [*shapes, (70_000,)]:
        words = [rng.bytes(size) for size in rng.integers(0, 20, int(np.prod(shape)))]
        yield np.array(words, object).reshape(shape)
    yield np.array([b"a", rng.bytes(1_200_000), b"", rng.bytes(400_000), b"z" * 400_000], object)


SAMPLES = {f"t{i}": array for i, array in enumerate(samples())}


def test_the_stock_library_reads_what_outlasts_a_restart(state):
    state.start()
    for name, array in SAMPLES.items():
        state.save(name, array)
    listed = {handle.name: handle for handle in state.start().handles()}
    for name, array in SAMPLES.items():
        assert (listed[name].dtype, listed[name].shape) == (array.dtype, array.shape)
        assert_same(state.read(name), array)
        with safe_open(state.file(name), "numpy") as file:
            assert file.metadata() == header_and_data(name, array)[0]["__metadata__"]
            if array.dtype != object:
                assert_same(file.get_tensor("value"), array)
                continue
            assert file.get_tensor("text").tobytes() == b"".join(array.flat)
            assert_same(file.get_tensor("lengths"), np.vectorize(len, ["uint64"])(array))


def test_files_made_from_the_documented_layout_are_read(state):
    for name, array in SAMPLES.items():
        state.plant(name, by_hand(name, array))
    metadata = header_and_data("stock", X)[0]["__metadata__"]
    state.plant("stock", save({"value": X}, metadata))
    state.start()
    for name, array in {**SAMPLES, "stock": X}.items():
        assert_same(state.read(name), array)


def test_version_1_stays_as_it_is(state):
    data = b"\x01\x00\xfe\xff"
    crc = zlib.crc32(b"pin\nint16[1,2]\n" + data)
    header = (
        b'{"__metadata__":{"graphrun":"1","crc32":"%08x","name":"pin"},'
        b'"value":{"dtype":"I16","shape":[1,2],"data_offsets":[0,4]}}' % crc
    ).ljust(184)
    pinned = struct.pack("<Q", 184) + header + data
    state.plant("pin", pinned)
    state.start()
    assert_same(state.read("pin"), np.int16([[1, -2]]))
    state.file("pin").unlink()
    state.client.handle("pin").save("pin")
    assert state.file("pin").read_bytes() == pinned


def test_names_are_text_and_never_paths(state, tmp_path):
    names = [".", "..", "../../out", "/abs", "a/b", "a%2Fb", "a\\b", '"', " ", "-", "~", ".hidden"]
    names += ["case", "Case", "x.safetensors", "x.safetensors.tmp", "é", "e\u0301", "%s%n"]
    names += ["x" * 200, "x" * 199 + "Y", "x" * 199 + "Z", '"' * 200, "😀" * 50, "😀" * 49 + "😁"]
    state.start()
    for i, name in enumerate(names):
        assert state.save(name, np.int32(i)).name == name
    state.start()
    assert state.names() == sorted(names, key=str.encode)
    assert [state.read(name) for name in names] == list(range(len(names)))

    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {path.parent for path in files} == {state.files}
    assert len({path.name.lower() for path in files}) == len(names)
    digest = hashlib.sha256(b"x" * 199 + b"Y").hexdigest()
    for stem in "%43ase", "a%2Fb", "%2E.", "x" * 100 + "~" + digest:
        assert state.file(stem) in files
    for name in names:
        state.client.delete(name)
    assert not list(state.files.iterdir())


def altered(array, key, **fields):
    def make(name):
        header, data = header_and_data(name, array)
        header[key].update(fields)
        return join(header, data)

    return make


def with_lengths(*lengths):
    """Its checksum is right."""

    def make(name):
        header, _ = header_and_data(name, WORDS)
        data = struct.pack("<3Q", *lengths) + b"".join(WORDS)
        crc = zlib.crc32(f"{name}\nstring[3]\n".encode() + data)
        header["__metadata__"]["crc32"] = f"{crc:08x}"
        return join(header, data)

    return make


DAMAGE = {
    "empty": (lambda name: b"", "do not start with a header"),
    "zeros": (lambda name: bytes(300), "not JSON"),
    "huge-header": (lambda name: b"\xff" * 300, "do not start with a header"),
    "short": (lambda name: by_hand(name, X)[:-1], "should have"),
    "long": (lambda name: by_hand(name, X) + b"\0", "should have"),
    "flipped": (lambda name: by_hand(name, X)[:-1] + b"\1", "checksum does not match"),
    "renamed": (lambda name: by_hand("other", X), "another name"),
    "foreign": (lambda name: save({"value": X}), "no format version"),
    "list": (lambda name: join([], b""), "no format version"),
    "unsummed": (altered(X, "__metadata__", crc32=""), "no checksum"),
    "nameless": (altered(X, "__metadata__", name="\n"), "no valid name"),
    "retyped": (altered(X, "value", dtype="I32"), "checksum does not match"),
    "reshaped": (altered(X, "value", shape=[3, 2]), "checksum does not match"),
    "untyped": (altered(X, "value", dtype="F8"), "valid dtype and shape"),
    "negative": (altered(X, "value", shape=[-2, -3]), "valid dtype and shape"),
    "vast": (altered(X, "value", shape=[2**62, 4]), "valid dtype and shape"),
    "deep": (altered(X, "value", shape=[1] * 10 + [6]), "valid dtype and shape"),
    "offset": (altered(X, "value", data_offsets=[4, 28]), "offsets"),
    "signed": (altered(WORDS, "text", dtype="I8"), "U8 text"),
    "wrapping": (with_lengths(2**64 - 1, 6, 0), "do not add up"),
    "lacking": (with_lengths(1, 1, 1), "do not add up"),
}


def test_a_damaged_file_is_reported_and_can_be_replaced_or_deleted(state):
    for name, (make, _) in DAMAGE.items():
        state.plant(name, make(name))
    state.plant("sound", by_hand("sound", X))
    client = state.start()
    for name, (_, cause) in DAMAGE.items():
        for _ in range(2):
            with pytest.raises(
                graphrun.DataLossError, match=f'"{name}".*damaged.*{cause}'
            ) as error:
                state.read(name)
        assert str(state.path) not in str(error.value)
        assert state.daemon.log.count(f'saved tensor "{name}"') == 1
    faults = {handle.name: handle.fault for handle in client.handles() if repr(handle)}
    assert faults.pop("sound") is None
    assert faults.keys() == DAMAGE.keys()
    assert all(DAMAGE[name][1] in fault for name, fault in faults.items())

    kept = list(DAMAGE)[::2]
    for name in DAMAGE:
        state.save(name, X) if name in kept else client.delete(name)
    state.start()
    assert state.names() == sorted([*kept, "sound"])
    for name in state.names():
        assert_same(state.read(name), X)


@pytest.mark.parametrize("array", [X, WORDS], ids=["numbers", "strings"])
def test_no_flipped_bit_and_no_cut_is_served(state, array):
    rng = np.random.default_rng(1)
    size = len(by_hand("f000", array))
    for at in range(size):
        flipped = bytearray(by_hand(f"f{at:03}", array))
        flipped[at] ^= 1 << rng.integers(8)
        state.plant(f"f{at:03}", flipped)
        state.plant(f"c{at:03}", by_hand(f"c{at:03}", array)[:at])
    state.start()
    assert len(state.names()) == 2 * size
    for name in state.names():
        with pytest.raises((graphrun.DataLossError, graphrun.FailedPreconditionError), match=name):
            state.read(name)


def test_a_newer_version_is_refused_and_left_alone(state):
    newer = join({"__metadata__": {"graphrun": "2"}, "other": {}}, b"layout")
    state.plant("next", newer)
    state.start()
    with pytest.raises(graphrun.FailedPreconditionError, match='"next".*version 2.*up to 1'):
        state.read("next")
    state.stop()
    assert state.file("next").read_bytes() == newer


def test_a_long_name_that_is_lost_with_its_header_still_finds_the_file(state):
    name = "É" * 100
    state.start()
    state.save(name, X)
    (file,) = state.files.iterdir()
    file.write_bytes(b"")
    (listed,) = state.start().handles()
    assert listed.name is None
    assert file.name in listed.fault
    with pytest.raises(graphrun.DataLossError, match=name):
        state.read(name)
    state.client.delete(listed.id)
    assert not file.exists()


def test_a_file_that_changes_under_the_daemon_is_not_served(state):
    for name in "gone", "swapped":
        state.plant(name, by_hand(name, X))
    state.start()
    state.file("gone").unlink()
    state.plant("swapped", by_hand("swapped", X + 1))
    for name, cause in ("gone", "missing"), ("swapped", "replaced while"):
        with pytest.raises(graphrun.DataLossError, match=cause):
            state.read(name)
        state.client.delete(name)


def test_files_are_private_and_links_are_not_followed(state, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(original := by_hand("link", X))
    state.start()
    state.save("own", X)
    modes = [path.stat().st_mode & 0o777 for path in (state.path, *state.path.rglob("*"))]
    assert modes == [0o700, 0o700, 0o700, 0o600]

    state.file("link").symlink_to(outside)
    os.mkfifo(state.file("pipe"))
    state.files.parent.chmod(0o755)
    state.start()
    assert state.files.parent.stat().st_mode & 0o777 == 0o700
    (state.files / "link.safetensors.tmp").symlink_to(outside)
    for name, cause in ("link", "is a link"), ("pipe", "not a regular file"):
        with pytest.raises(graphrun.DataLossError, match=cause):
            state.read(name)
        state.save(name, X + 1)
        assert not state.file(name).is_symlink()
    assert outside.read_bytes() == original

    for folder in state.files, state.files.parent:
        state.stop()
        folder.symlink_to(folder.rename(tmp_path / folder.name))
        with pytest.raises(AssertionError, match="may not be a link"):
            state.start()


def test_a_header_with_offsets_above_4_gib(state):
    """The file is a hole, and only its header is read."""
    count = 2**30 + 1
    header, _ = header_and_data("wide", X)
    header["value"].update(shape=[count], data_offsets=[0, 4 * count])
    state.plant("wide", join(header, b""))
    os.truncate(state.file("wide"), 8 + len(json.dumps(header)) + 4 * count)
    assert state.start("--memory-limit", "256M").handle("wide").nbytes == 4 * count
    with pytest.raises(graphrun.ResourceExhaustedError, match='"wide".*memory'):
        state.read("wide")
