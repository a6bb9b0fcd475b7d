"""Scattered points of a large input are sorted, and give what they give a few at a time."""

import numpy as np
import pytest

import voxlane

POINTS = 18_000
PARTS = 2  # Each has too few points to be sorted.

# Each input is just over the size from which points are sorted.
CASES = {
    "many_channels": ((1, 37, 64, 64, 65), np.float16, 1, {}),
    "shared_grid": ((2, 15, 530, 530), np.float32, 1, {"mode": "cubic", "padding_mode": "wrap"}),
    "batch": ((2, 15, 530, 530), np.float32, 2, {"padding_mode": "reflection"}),
    "line": ((1, 16, 270_000), np.float32, 1, {"mode": "nearest"}),
    "integers": ((1, 32, 530, 530), np.int16, 1, {"padding_mode": "constant", "fill": 9}),
}


def points_of(case):
    shape, dtype, grid_batch, options = CASES[case]
    rng = np.random.default_rng(0)
    data = rng.integers(0, 200, shape, np.uint8).astype(dtype)
    grid = rng.uniform(-1.1, 1.1, (grid_batch, POINTS, len(shape) - 2)).astype(np.float32)
    return data, grid, options


def assert_close(actual, expected):
    """Fewer points may be read by another kernel, which rounds its sums in another order."""
    exact = np.issubdtype(actual.dtype, np.integer)
    error = 1 if exact else 8 * np.finfo(actual.dtype).eps * np.abs(expected).max()
    assert np.abs(actual.astype(np.float32) - expected).max() <= error


@pytest.mark.parametrize("case", CASES)
def test_results(case):
    data, grid, options = points_of(case)
    parts = [voxlane.grid_sample(data, part, **options) for part in np.split(grid, PARTS, 1)]
    assert_close(voxlane.grid_sample(data, grid, **options), np.concatenate(parts, 2))


@pytest.mark.parametrize("case", [case for case in CASES if case != "integers"])
def test_gradients(case):
    data, grid, options = points_of(case)
    given = np.random.default_rng(1).random((*data.shape[:2], POINTS), np.float32) / 1000
    given = given.astype(data.dtype)
    of_input, of_grid = voxlane.grid_sample_backward(given, data, grid, **options)
    parts = [
        voxlane.grid_sample_backward(own, data, points, **options)
        for own, points in zip(np.split(given, PARTS, 2), np.split(grid, PARTS, 1), strict=True)
    ]
    assert_close(of_input, sum(part[0].astype(np.float32) for part in parts))
    assert_close(of_grid, np.concatenate([part[1] for part in parts], 1))
