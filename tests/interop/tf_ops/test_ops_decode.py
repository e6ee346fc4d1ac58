"""Decoding JPEG and PNG, against TensorFlow."""

import itertools
import struct
import zlib

import numpy as np
import pytest
import tensorflow as tf

from differential import case, op, remote_session


def picture(channels, shape=(37, 50)):
    rng = np.random.default_rng(channels)
    ramp = np.add.outer(np.arange(shape[0]), np.arange(shape[1]))[..., None]
    return (ramp * rng.uniform(1, 3, channels) + rng.uniform(0, 60, (*shape, channels))).astype(
        "u1"
    )


def jpeg(channels=3, **options):
    return tf.io.encode_jpeg(picture(channels), **options).numpy()


def chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(kind, depth, transparency=None, side=8, interlaced=False):
    """Random pixels of any of the format's kinds, most of which TensorFlow cannot write."""
    rng = np.random.default_rng(depth)
    bits = depth * {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}[kind]
    passes = [(1, 1), (1, 1), (1, 2), (2, 2), (2, 4), (4, 4), (4, 8)] if interlaced else [(8, 8)]
    rows = [b"\0" + rng.bytes(-(-bits * wide // 8)) for high, wide in passes for _ in range(high)]
    chunks = [chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, depth, kind, 0, 0, interlaced))]
    if kind == 3:
        chunks.append(chunk(b"PLTE", rng.bytes(3 << depth)))
    if transparency:
        chunks.append(chunk(b"tRNS", transparency))
    chunks += [chunk(b"IDAT", zlib.compress(b"".join(rows))), chunk(b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def fed(data):
    return np.array(data, object)


def test_jpeg(check):
    files = [jpeg(1), jpeg(), jpeg(progressive=True), jpeg(chroma_downsampling=False, quality=40)]
    options = [
        *({"channels": channels} for channels in (0, 1, 3)),
        *({"ratio": ratio} for ratio in (2, 4, 8)),
        {"fancy_upscaling": False},
        {"dct_method": "INTEGER_ACCURATE"},
    ]
    cases = []
    for file in map(fed, files):
        cases += [op("DecodeJpeg", contents=file, **each) for each in options]
        cases += [op("DecodeImage", contents=file, dtype=t) for t in (tf.uint16, tf.float32)]
        cases += [op("ExtractJpegShape", contents=file), op("DecodePng", contents=file)]
        cases += [
            op("DecodeAndCropJpeg", contents=file, crop_window=window)
            for window in ([0, 0, 37, 50], [17, 0, 3, 50], [5, 19, 30, 11])
        ]
    cases += [
        op("DecodeAndCropJpeg", contents=file, crop_window=np.int32(window)).refused("window")
        for window in ([0, 0, 38, 1], [-1, 0, 1, 1], [0, 0, 0, 1], [0, 0, 1])
    ]
    check([*cases, op("DecodeImage", contents=file, channels=4).refused("1 or 3 channels")])


def test_png(check):
    files = [png(kind, depth) for kind in (0, 2, 4, 6) for depth in (8, 16)]
    files += [png(3, 8), png(3, 4, b"\0\x80"), png(0, 2, b"\0\1"), png(2, 8, interlaced=True)]
    cases = [
        op("DecodeImage", contents=fed(file), channels=channels, dtype=dtype).within(0)
        for file, channels in itertools.product(files, (0, 1, 3, 4))
        for dtype in (tf.uint8, tf.uint16, tf.float32)
    ]
    check([*cases, op("DecodeJpeg", contents=fed(files[2])), op("DecodePng", contents=files[3])])


def test_damaged_files(check):
    cases = [
        op("DecodeImage", contents=fed(file[:length])).refused("JPEG|PNG")
        for file in (jpeg(), jpeg(progressive=True), png(2, 8))
        for length in (0, 3, 30, 200, len(file) // 2)
    ]
    cases.append(op("ExtractJpegShape", contents=fed(png(2, 8))).refused("JPEG"))
    check([*cases, op("DecodeJpeg", contents=fed([jpeg()])).refused("the file")])


def test_changed_bytes_other_formats_and_huge_images(start_daemon):
    daemon = start_daemon("--memory-limit", "64M")
    rng = np.random.default_rng(1)
    files = [jpeg(), jpeg(progressive=True), png(3, 4)]
    with tf.Graph().as_default(), remote_session(daemon) as session:
        contents = tf.compat.v1.placeholder(tf.string)
        decode = session.make_callable(tf.raw_ops.DecodeImage(contents=contents), [contents])
        refused = 0
        for file in files * 60:
            changed = bytearray(file)
            changed[rng.integers(8, min(len(file), 700))] ^= rng.integers(1, 256)
            try:
                assert decode(bytes(changed)).ndim == 3
            except (tf.errors.InvalidArgumentError, tf.errors.ResourceExhaustedError):
                refused += 1
        assert refused > 60
        with pytest.raises(tf.errors.UnimplementedError, match="GIF"):
            decode(b"GIF89a" + bytes(20))
        sides = files[0].index(b"\xff\xc0") + 5
        for huge in png(6, 8, side=50_000), files[0][:sides] + b"\xf0" * 4 + files[0][sides + 4 :]:
            with pytest.raises(tf.errors.ResourceExhaustedError):
                decode(huge)


def detect(file, filters):
    """Scores a grid of boxes, keeps the best, and cuts them out of the image."""
    image = tf.io.decode_image(file, channels=3, expand_animations=False)[None]
    small = tf.image.resize(tf.image.central_crop(image, 0.9), [32, 32], antialias=True) / 255
    features = tf.reshape(tf.nn.conv2d(small - 0.5, filters, 4, "VALID"), [64, 3])
    centres = tf.cast(tf.stack([tf.range(64) // 8, tf.range(64) % 8], 1), tf.float32) / 8
    reach = 0.3 * tf.sigmoid(features[:, 1:])
    boxes = tf.concat([centres - reach, centres + reach], 1)
    kept = tf.image.non_max_suppression(boxes, tf.sigmoid(features[:, 0]), 10, 0.2, 0.3)
    crops = tf.image.crop_and_resize(image, tf.gather(boxes, kept), tf.zeros_like(kept), [6, 6])
    return kept, tf.image.resize(crops / 255, [4, 4])


def test_detection_pipeline(check):
    filters = np.random.default_rng(2).standard_normal((4, 4, 3, 3), np.float32)
    check([case(detect, fed(jpeg()), filters).within(1e-4)])
