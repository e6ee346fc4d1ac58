"""Resampling and recolouring images, and choosing among boxes, against TensorFlow."""

import itertools

import numpy as np
import tensorflow as tf

from differential import FLOATS, case, op, sample

TYPES = [np.float32, np.uint8, np.float32, np.int32, np.float64, np.float16]
GRIDS = [{}, {"align_corners": True}, {"half_pixel_centers": True}]
KERNELS = [
    "lanczos1",
    "lanczos3",
    "lanczos5",
    "gaussian",
    "box",
    "triangle",
    "keyscubic",
    "mitchellcubic",
]


def images(rng, dtype=np.float32, least_side=1):
    sides = rng.integers(least_side, 14, 2)
    return sample(rng, [rng.integers(1, 3), *sides, rng.choice([1, 2, 3, 5, 8])], dtype)


def size(rng):
    return rng.integers(1, 20, 2, np.int32)


def test_resize(check):
    rng = np.random.default_rng(1)
    cases = []
    for name in ["ResizeBilinear", "ResizeNearestNeighbor", "ResizeBicubic", "ResizeArea"]:
        area = name == "ResizeArea"
        for dtype, grid in itertools.product(TYPES, GRIDS[: 3 - area]):
            cases.append(op(name, images=images(rng, dtype, 1 + area), size=size(rng), **grid))
        x = images(rng)
        cases += [
            op(name, images=x[:0], size=size(rng)),
            op(name, images=sample(rng, (2, 90, 130, 3), np.uint8), size=[64, 201]).within(1e-4),
            op(name, images=x, size=np.int32([0, 2])).refused("the size must be"),
            op(name, images=x, size=np.int32([2])).refused("the size must have shape"),
            op(name, images=x[0], size=size(rng)).refused("rank 4"),
            op(name, images=x[:, :0], size=size(rng)).refused("a side must be"),
        ]
    check(cases)


def test_scale_and_translate(check):
    rng = np.random.default_rng(2)
    cases = []
    for kernel, antialias, dtype in itertools.product(KERNELS, [False, True], TYPES[:2]):
        x, sides = images(rng, dtype), size(rng)
        options = {
            "scale": rng.uniform(0.2, 3, 2).astype(np.float32),
            "translation": sample(rng, [2]),
            "kernel_type": kernel,
            "antialias": antialias,
        }
        cases.append(op("ScaleAndTranslate", images=x, size=sides, **options))
        if dtype is np.float32:
            grads = sample(rng, [len(x), *sides, x.shape[3]])
            cases.append(op("ScaleAndTranslateGrad", grads=grads, original_image=x, **options))
    options["scale"] = np.float32([1, 0])
    check([*cases, op("ScaleAndTranslate", images=x, size=sides, **options).refused("scales")])


def test_resize_gradients(check):
    rng = np.random.default_rng(3)
    cases = []
    for dtype, grid in itertools.product(FLOATS[2:] * 3, GRIDS):
        x = images(rng, dtype)
        grads = sample(rng, [len(x), *size(rng), x.shape[3]])
        cases += [
            op("ResizeBilinearGrad", grads=grads, original_image=x, **grid).within(1e-5),
            op("ResizeBicubicGrad", grads=grads, original_image=x, **grid).within(1e-5),
            op("ResizeNearestNeighborGrad", grads=x, size=size(rng), **grid),
        ]
    check(cases)


def test_crop_and_resize(check):
    rng = np.random.default_rng(4)
    cases = []
    for dtype, method in itertools.product(TYPES * 2, ["bilinear", "nearest"]):
        x, count = images(rng, dtype), rng.integers(5)
        boxes = rng.uniform(-0.2, 1.2, (count, 4)).astype(np.float32)
        boxes[:1] = [0, 0, 1, 1]
        operands = {"image": x, "boxes": boxes, "crop_size": size(rng)}
        operands["box_ind"] = rng.integers(len(x), size=count, dtype=np.int32)
        cases.append(op("CropAndResize", **operands, method=method, extrapolation_value=7))
    operands |= {"boxes": np.float32([[0, 0, 1, 1]]), "box_ind": np.int32([0])}
    for change, message in [
        ({"box_ind": np.int32([2])}, "in image 2"),
        ({"box_ind": np.int32([0, 0])}, "must have shape"),
        ({"boxes": np.float32([[0, 0, 1, np.nan]])}, "not finite"),
    ]:
        cases.append(op("CropAndResize", **operands | change).refused(message))
    check(cases)


def test_projective_transforms(check):
    rng = np.random.default_rng(5)
    cases = []
    for interpolation, mode, shared in itertools.product(
        ["BILINEAR", "NEAREST"], ["CONSTANT", "REFLECT", "WRAP", "NEAREST"], [True, False] * 2
    ):
        x = images(rng, np.uint8 if shared and interpolation == "NEAREST" else np.float32)
        t = sample(rng, (1 if shared else len(x), 8)) * np.float32([1, 1, 4] * 2 + [0.01] * 2)
        operands = {"images": x, "transforms": t, "output_shape": size(rng)}
        operands |= {"interpolation": interpolation, "fill_mode": mode}
        cases.append(op("ImageProjectiveTransformV3", **operands, fill_value=2).within(1e-4))
    cases.append(op("ImageProjectiveTransformV2", **operands))
    operands["transforms"] = sample(rng, (3, 8))
    check([*cases, op("ImageProjectiveTransformV2", **operands).refused("3 transforms")])


def test_patches(check):
    rng = np.random.default_rng(6)
    cases = []
    for dtype, padding in itertools.product(TYPES * 2, ["SAME", "VALID"]):
        window = {
            key: [1, *rng.integers(1, 4, 2).tolist(), 1] for key in ["ksizes", "strides", "rates"]
        }
        x = images(rng, dtype, 7)
        cases.append(op("ExtractImagePatches", images=x, padding=padding, **window))
    cases.append(op("ExtractImagePatches", images=x[:0], padding=padding, **window))
    check([*cases, op("ExtractImagePatches", images=x[0], padding=padding, **window).refused()])


def test_colours(check):
    rng = np.random.default_rng(7)
    cases = []
    for dtype, shape in itertools.product(FLOATS[2:], [(3,), (0, 3), (2, 9, 8, 3)]):
        for x in rng.random(shape).astype(dtype), rng.integers(2, size=shape).astype(dtype):
            cases += [op("RGBToHSV", images=x), op("HSVToRGB", images=x)]
    x = rng.random((2, 5, 6, 3), np.float32)
    cases += [
        op("AdjustContrastv2", images=x, contrast_factor=1.7),
        op("AdjustContrastv2", images=x[0], contrast_factor=np.float32(-1)),
        op("AdjustContrastv2", images=x[0, 0], contrast_factor=2).refused("axis"),
        op("AdjustSaturation", images=x, scale=1.6),
        op("RGBToHSV", images=x[..., :2]).refused(),
    ]
    check(cases)


def boxes_of(rng, *shape):
    return rng.uniform(-0.1, 1.1, (*shape, 4)).astype(np.float32)


def test_suppression(check):
    rng = np.random.default_rng(8)
    cases = []
    for count, limit, pad in itertools.product([0, 1, 60], [0, 5, 70], [False, True]):
        operands = {"boxes": boxes_of(rng, count), "scores": sample(rng, [count]).round(1)}
        operands["boxes"][:1] = 0.5
        operands |= {"max_output_size": np.int32(limit), "iou_threshold": rng.uniform(0.1, 0.6)}
        cut = operands | {"score_threshold": -0.5}
        cases += [
            op("NonMaxSuppression" if pad else "NonMaxSuppressionV2", **operands),
            op("NonMaxSuppressionV3", **cut),
            op("NonMaxSuppressionV4", **cut, pad_to_max_output_size=pad),
            op("NonMaxSuppressionV5", **cut, soft_nms_sigma=0.0, pad_to_max_output_size=pad),
            op("NonMaxSuppressionV5", **cut | {"score_threshold": 0.1}, soft_nms_sigma=0.4),
        ]
    for change, message in [
        ({"iou_threshold": 1.5}, "overlap threshold"),
        ({"scores": sample(rng, [3])}, "the boxes must have shape"),
        ({"boxes": sample(rng, [60, 3])}, "the boxes must have shape"),
    ]:
        cases.append(op("NonMaxSuppressionV3", **cut | change).refused(message))
    check(cases)


def test_combined_suppression(check):
    rng = np.random.default_rng(9)
    check(
        case(
            tf.image.combined_non_max_suppression,
            boxes_of(rng, 2, count, box_classes),
            sample(rng, (2, count, 3)),
            max_output_size_per_class=6,
            max_total_size=total,
            iou_threshold=0.3,
            score_threshold=-0.2,
            pad_per_class=bool(rng.integers(2)),
            clip_boxes=bool(rng.integers(2)),
        )
        for count, box_classes, total in itertools.product([0, 2, 40], [1, 3], [4, 25, 25])
    )
