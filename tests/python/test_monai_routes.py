"""Under `voxlane.monai.accelerate`, MONAI gives its own results, metadata and inverses."""

import copy
import inspect
import sys

import numpy as np
import pytest
import torch
from cases import assert_same_layout, leaf, restride, seeded
from scans import OBLIQUE

import voxlane.monai
from bench import models  # It also lets MONAI load.

import monai  # isort: skip
from monai import transforms as T  # isort: skip
from monai.data import MetaTensor, list_data_collate  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
PADDINGS = ["zeros", "border", "reflection"]
TIES = "points lie halfway between voxels, where MONAI's rounding decides"


def scan(rng, rank, affine=None):
    shape = [rng.choice([1, 1, 3]), *(rng.choice([1, 2, *range(8, 20)]) for _ in range(rank))]
    dtype = rng.choice([torch.float32, torch.float32, torch.float64, torch.int16, torch.uint8])
    data = restride(rng, torch.randint(100, shape).to(dtype))
    if affine is None:
        spacings = [rng.choice([1, 1, -1, 2, 0.7]) for _ in range(3)]
        affine = rng.choice([np.diag([*spacings, 1.0])] * 3 + [OBLIQUE])
    return MetaTensor(data, affine=torch.tensor(affine), meta={"name": "scan"})


def sampling(rng, rank):
    return {
        "mode": rng.choice(["bilinear", "bilinear", "nearest", *["bicubic"] * (rank == 2)]),
        "padding_mode": rng.choice(PADDINGS),
        "align_corners": rng.random() < 0.3,
        "dtype": rng.choice([np.float32, np.float64, torch.float64]),
    }


def spacing(rng, rank):
    pixdim = [rng.choice([0.5, 0.8, 1, 1.5, 2, 2.3]) for _ in range(rank)]
    flags = {name: rng.random() < 0.25 for name in ("diagonal", "scale_extent")}
    return T.Spacing(pixdim, **flags, **sampling(rng, rank))


def angles(rng, rank):
    return [rng.uniform(-1, 1) for _ in range(3)] if rank == 3 else rng.uniform(-1, 1)


def rotate(rng, rank):
    return T.Rotate(angles(rng, rank), keep_size=rng.random() < 0.5, **sampling(rng, rank))


def affine(rng, rank):
    choices = {
        "rotate_params": angles(rng, rank),
        "scale_params": [rng.choice([0.5, 1, 1.3]) for _ in range(rank)],
        "translate_params": [rng.choice([0, 0.5, -3, 1.27]) for _ in range(rank)],
        "spatial_size": [rng.choice([-1, 1, 7, 12]) for _ in range(rank)],
    }
    chosen = {name: value for name, value in choices.items() if rng.random() < 0.6}
    if rng.random() < 0.2:
        chosen["affine"] = np.eye(rank + 1) + np.eye(rank + 1, k=1) / 3.3
    return T.Affine(**chosen, **sampling(rng, rank), normalized=rng.random() < 0.1)


def assert_identical(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert actual.keys() == expected.keys()
        assert_identical([actual[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_identical(ours, theirs)
    else:
        np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def assert_alike(actual, expected, atol, flips=0):
    assert (type(actual), actual.dtype) == (type(expected), expected.dtype)
    assert_identical(vars(actual), vars(expected))
    assert_same_layout(actual, expected)
    assert (~((actual - expected).abs() <= atol)).any(0).sum() <= flips


def outcome(function, *arguments):
    try:
        return function(*copy.deepcopy(arguments))
    except (RuntimeError, ValueError, TypeError) as error:
        return repr(error)


@pytest.mark.parametrize("make", [spacing, rotate, affine])
def test_results_metadata_and_inverses_are_monais(make):
    routed = 0
    for seed in range(60):
        rng, rank = seeded(seed), 2 + seed % 2
        image, transform = scan(rng, rank), make(rng, rank)
        expected = outcome(transform, image)
        with voxlane.monai.accelerate() as handle:
            actual = outcome(transform, image)
        routed += handle.routed.total()
        if isinstance(expected, str):
            assert actual == expected
            continue
        assert {reason for _, reason in handle.fallbacks} <= {TIES}
        if make is affine:
            assert_identical(actual[1], expected[1])
            actual, expected = actual[0], expected[0]
        # Neighbours differ by up to 100, and a float32 grid moves a point by up to 2e-5 of a voxel,
        # which may be across a tie. `normalized` magnifies that by half the size.
        own = getattr(transform, "sp_resample", transform)
        narrow = getattr(own, "resampler", own).dtype == np.float32
        atol = 2e-3 * (1 if getattr(own, "norm_coord", True) else 10) if narrow else 1e-5
        flips = narrow and own.mode == "nearest"
        assert_alike(actual, expected, atol, flips)

        restored = outcome(transform.inverse, expected)
        with voxlane.monai.accelerate():
            ours = outcome(transform.inverse, actual.copy_(expected))
        if isinstance(restored, str):
            assert ours == restored
        else:
            assert_alike(ours, restored, atol, flips)
    assert routed >= 48


@pytest.mark.parametrize("pixdim", [(1.5, 1.5, 2), 0.5, (0.8, 2.5, 0.4)])
def test_a_real_scan_and_its_atlas_keep_every_tie(pixdim):
    crop = T.SpatialCrop(roi_start=(60, 70, 50), roi_size=None, roi_end=(101, 120, 87))
    pair = {"image": crop(models.load("ch2")), "label": crop(models.load("aal"))}
    transform = T.Spacingd(list(pair), pixdim, mode=("bilinear", "nearest"))
    expected = transform(pair)
    restored = transform.inverse(copy.deepcopy(expected))
    with voxlane.monai.accelerate() as handle:
        actual = transform(pair)
        ours = transform.inverse(copy.deepcopy(actual))
    assert (handle.routed, handle.fallbacks) == ({"spatial_resample": 4}, {})
    for first, second in (actual, expected), (ours, restored):
        assert_alike(first["image"], second["image"], 3e-5)
        assert_alike(first["label"], second["label"], 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("shape", [(1, 150, 150), (1, 30, 18, 5), (1, 64, 64, 2)])
def test_ties_on_a_diagonal_alone_fall_as_in_monai(shape, dtype):
    seeded(0)
    labels, angle = torch.randint(100, shape), np.pi / 4 if len(shape) == 3 else (0, 0, np.pi / 4)
    transform = T.Rotate(angle, mode="nearest", dtype=dtype)
    expected = transform(labels)
    with voxlane.monai.accelerate() as handle:
        assert_alike(transform(labels), expected, 0)
    assert handle.fallbacks == {("rotate", TIES): 1}


def test_a_blended_mask_keeps_its_ones():
    with voxlane.monai.accelerate():
        assert (T.Spacing(0.73)(MetaTensor(torch.ones(1, 9, 9, 9))) == 1).all()


@pytest.mark.parametrize("convert", [torch.as_tensor, np.asarray])
@pytest.mark.parametrize("track_meta", [True, False])
def test_plain_arrays_come_back_as_they_would(convert, track_meta, monkeypatch):
    monkeypatch.setattr(sys.modules["monai.data.meta_obj"], "_TRACK_META", track_meta)
    image = convert(torch.arange(120.0).view(1, 4, 5, 6))
    for transform in T.Spacing(0.7), T.Affine(0.3, image_only=True):
        expected = transform(image)
        with voxlane.monai.accelerate() as handle:
            assert_alike(transform(image), expected, 1e-4)
        assert handle.routed.total() == 1


def test_lazy_transforms_are_routed_where_they_are_applied():
    image = scan(seeded(0), 3)
    chain = T.Compose([T.Spacing(0.9), T.Affine(0.2, image_only=True)], lazy=True)
    expected = chain(image)
    with voxlane.monai.accelerate() as handle:
        assert_alike(chain(image), expected, 1e-3)
    assert (handle.routed, handle.fallbacks) == ({"spatial_resample": 1}, {})


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (lambda x: T.Spacing(1)(x), None),
        (lambda x: T.Spacing(2, mode=3, padding_mode="nearest")(x), "mode is 3"),
        (lambda x: T.Spacing(2, dtype=torch.int32)(x), "floating point"),
        (lambda x: T.Spacing(2, padding_mode="inside")(x), "inside"),
        (lambda x: T.Spacing(2)(x.requires_grad_()), "needs a gradient"),
        (lambda x: T.Spacing(2)(x[..., None].repeat(1, 1, 1, 1, 2)), ""),
        (lambda x: T.Affine(0.1, dtype=np.uint8)(x)[0], "dtype is"),
        (lambda x: T.Affine(translate_params=0.5, mode="nearest")(x)[0], TIES),
        (lambda x: T.Affine(affine=np.full((4, 4), np.nan))(x)[0].nan_to_num(), "not finite"),
    ],
)
def test_the_rest_is_left_to_monai(call, reason):
    image = MetaTensor(torch.arange(120.0).view(1, 4, 5, 6))
    expected = outcome(call, image)
    with voxlane.monai.accelerate() as handle:
        actual = outcome(call, image)
    if isinstance(expected, str):
        assert actual == expected
    else:
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)
    assert not handle.routed
    assert [reason in text for _, text in handle.fallbacks][:1] == [True] * (reason is not None)


def warped(layer, image, field):
    result = layer(image, field)
    return result, *torch.autograd.grad(result.square().sum(), (image, field))


def test_warp_and_its_gradients_are_monais():
    for seed in range(40):
        rng, rank = seeded(seed), 2 + seed % 2
        size = [rng.randint(2, 12) for _ in range(rank)]
        image, field = (
            leaf(restride(rng, 3 * torch.randn(2, c, *size).double())) for c in (2, rank)
        )
        layer = models.Warp(sampling(rng, rank)["mode"], rng.choice(PADDINGS))
        expected = warped(layer, image, field)
        with voxlane.monai.accelerate() as handle:
            actual = warped(layer, image, field)
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-10)
        assert_same_layout(actual[0], expected[0])
        assert handle.routed == {"Warp.forward": 1}


@pytest.mark.parametrize("tagged", [(0,), (1,), (0, 1)])
def test_warp_passes_metadata_on(tagged):
    seeded(0)
    inputs = [torch.randn(2, 1, 5, 6), torch.randn(2, 2, 5, 6)]
    for i in tagged:
        inputs[i] = list_data_collate([MetaTensor(x, meta={"input": i}) for x in inputs[i]])
    expected = models.Warp()(*inputs)
    with voxlane.monai.accelerate() as handle:
        assert_alike(models.Warp()(*inputs), expected, 1e-5)
    assert handle.routed == {"Warp.forward": 1}


class ShiftedWarp(models.Warp):
    def get_reference_grid(self, *arguments, **options):
        return super().get_reference_grid(*arguments, **options) + 1


@pytest.mark.parametrize(
    "call",
    [
        lambda x, field: models.Warp(jitter=True)(x, field),
        lambda x, field: ShiftedWarp()(x, field),
        lambda x, field: models.Warp("nearest")(x, 0 * field + 0.5),
        lambda x, field: models.Warp(padding_mode="zeros")(x[..., :1], field[..., :1]).nan_to_num(),
        lambda x, field: models.Warp()(x, field.double()),
        lambda x, field: models.Warp()(x, field[:, :1]),
        lambda x, field: torch.export.export(models.Warp(), (x, field)).module()(x, field),
    ],
)
def test_other_warps_are_left_to_monai(call):
    seeded(0)
    inputs = torch.randn(1, 1, 5, 6), torch.randn(1, 2, 5, 6)
    expected = outcome(call, *inputs)
    with voxlane.monai.accelerate() as handle:
        actual = outcome(call, *inputs)
    assert actual == expected if isinstance(expected, str) else torch.equal(actual, expected)
    assert not handle.routed


def test_closing_leaves_no_trace_and_an_unknown_release_is_left_alone(monkeypatch):
    code, signature = T.Affine.__call__.__code__, inspect.signature(T.Affine.__call__)
    with voxlane.monai.accelerate():
        assert inspect.signature(T.Affine.__call__) == signature
    assert T.Affine.__call__.__code__ is code
    monkeypatch.setattr(monai, "__version__", "1.3.2")
    with pytest.warns(RuntimeWarning, match="MONAI 1.3.2"), voxlane.monai.accelerate():
        assert T.Affine.__call__.__code__ is code
