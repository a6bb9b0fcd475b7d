"""The spline modes give SciPy's answers, and a result may have another type than its input."""

import cases
import numpy as np
import pytest
from scipy import ndimage

import voxlane

# SciPy before 1.18 starts its recursion for "reflect" inexactly on axes of under 16 elements.
SHAPES = [(40,), (17, 21), (16, 18, 17)]
#: By `padding_mode` and `align_corners`.
SCIPY_MODES = {
    ("zeros", False): "grid-constant",
    ("constant", True): "grid-constant",
    ("border", False): "nearest",
    ("reflection", True): "mirror",
    ("reflection", False): "reflect",
    ("wrap", False): "grid-wrap",
}
BOUNDARIES = cases.SCIPY_MODES | {"fill_past_centre": "constant", "wrap_centre": "wrap"}
PRECISIONS = {np.float64: 1e-11, np.float32: 4e-6}
each_order = pytest.mark.parametrize("order", [2, 3, 4, 5])
each_padding = pytest.mark.parametrize(("padding", "corners"), SCIPY_MODES)


def volumes():
    """Yield a generator and an array, for each rank and precision."""
    for seed, shape in enumerate(SHAPES):
        for dtype in PRECISIONS:
            rng = np.random.default_rng(seed)
            yield rng, rng.uniform(-1, 1, shape).astype(dtype)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual[0, 0], expected, rtol=0, atol=PRECISIONS[actual.dtype.type])


@each_order
@each_padding
@pytest.mark.parametrize("prefilter", [True, False])
def test_grid_sample(order, padding, corners, prefilter):
    fill, mode = 0.5 * (padding == "constant"), SCIPY_MODES[padding, corners]
    for rng, x in volumes():
        points = rng.uniform(-20, 45, (*(9, 8, 7)[: x.ndim], x.ndim)).astype(x.dtype)
        points[::2] = rng.uniform(-2, np.add(x.shape, 1), points[::2].shape)
        options = {"coords": "pixel", "indexing": "ij", "fill": fill, "prefilter": prefilter}
        assert_close(
            voxlane.grid_sample(
                x[None, None], points[None], f"spline{order}", padding, corners, **options
            ),
            ndimage.map_coordinates(
                x, np.moveaxis(points, -1, 0), np.float64, order, mode, fill, prefilter
            ),
        )


@each_order
@each_padding
def test_affine_sample(order, padding, corners):
    fill = 0.5 * (padding == "constant")
    for seed, shape in enumerate(SHAPES):
        rng, rank = np.random.default_rng(seed), len(shape)
        x, size = rng.uniform(-1, 1, shape), np.array((9, 8, 7)[:rank])
        theta = np.eye(rank, rank + 1) + rng.normal(0, 0.3, (rank, rank + 1))
        # Theta lists the last axis first, and counts from the centres in half spans.
        ours, theirs = (np.array(shape) - corners) / 2, (size - corners) / 2
        matrix = ours[:, None] * theta[::-1, -2::-1] / theirs
        offset = ours * theta[::-1, -1] + (np.array(shape) - 1) / 2 - matrix @ (size - 1) / 2
        assert_close(
            voxlane.affine_sample(
                x[None, None], theta[None], size, f"spline{order}", padding, corners, fill=fill
            ),
            ndimage.affine_transform(
                x, matrix, offset, tuple(size), None, order, SCIPY_MODES[padding, corners], fill
            ),
        )


@each_order
@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("prefilter", [True, False])
def test_interpolate(order, corners, prefilter):
    for _, x in volumes():
        size = (53, 8, 17)[: x.ndim]
        zoom = np.divide(size, x.shape)
        assert_close(
            voxlane.interpolate(
                x[None, None], size, None, f"spline{order}", corners, prefilter=prefilter
            ),
            ndimage.zoom(
                x, zoom, np.float64, order, "nearest", 0, prefilter, grid_mode=not corners
            ),
        )


@each_order
@pytest.mark.parametrize("boundary", BOUNDARIES)
def test_mapped_sample_and_axis_sample(order, boundary):
    options = {"mode": f"spline{order}", "boundary": boundary, "fill": 0.5}
    for rng, x in volumes():
        size, step, start = (30, 9, 11)[: x.ndim], *rng.uniform([[0.7], [-4]], 2, (2, x.ndim))
        expected = ndimage.affine_transform(
            x, np.diag(step), start, size, np.float64, order, BOUNDARIES[boundary], 0.5
        )
        batch = x[None, None]
        assert_close(voxlane.axis_sample(batch, size, step, start, **options), expected)
        assert_close(
            voxlane.axis_sample(batch, size, step, before=start / step, **options), expected
        )
        assert_close(
            voxlane.mapped_sample(
                batch, per_index=np.diag(step), start=start, size=size, **options
            ),
            expected,
        )


@pytest.mark.parametrize(
    ("padding", "boundary", "margin"), [("reflection", "mirror_edge", 0), ("border", "clamp", 12)]
)
def test_filtering_once(padding, boundary, margin):
    rng = np.random.default_rng(0)
    x, points = rng.normal(size=(1, 2, 7, 9)), rng.uniform(-3, 11, (1, 6, 5, 2))
    options = {"mode": "spline3", "padding_mode": padding, "coords": "pixel"}
    coefficients = voxlane.spline_filter(x, boundary=boundary, margin=margin)
    result = voxlane.grid_sample(coefficients, points + margin, prefilter=False, **options)
    np.testing.assert_allclose(result, voxlane.grid_sample(x, points, **options), atol=1e-12)


@pytest.mark.parametrize("prefilter", [True, False])
def test_backward_functions_are_adjoints(prefilter):
    rng, options = np.random.default_rng(0), {"mode": "spline3", "prefilter": prefilter}
    x, dy, grid, theta = (
        rng.normal(size=(1, *s)) for s in [(2, 7, 9), (2, 4, 5), (4, 5, 2), (2, 3)]
    )
    for y, dx in [
        (
            voxlane.grid_sample(x, grid, **options),
            voxlane.grid_sample_backward(dy, x, grid, **options)[0],
        ),
        (
            voxlane.affine_sample(x, theta, (4, 5), **options),
            voxlane.affine_sample_backward(dy, x, theta, **options)[0],
        ),
        (
            voxlane.interpolate(x, (4, 5), **options),
            voxlane.interpolate_backward(dy, x.shape, **options),
        ),
    ]:
        assert np.vdot(x, dx) == pytest.approx(np.vdot(y, dy), rel=1e-11)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic", "spline3"])
@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("grid_sample", {"grid": np.linspace(-1, 1, 40, dtype=np.float32).reshape(1, 4, 5, 2)}),
        ("affine_sample", {"theta": np.float32([[[1, 0.2, 0], [0, 1, 0.1]]]), "size": (4, 5)}),
        ("interpolate", {"size": (4, 15)}),
        ("mapped_sample", {"start": 0.3}),
        ("axis_sample", {"size": 5, "step": 1.3}),
    ],
)
def test_int16_in_and_float32_out(name, arguments, mode):
    x = np.random.default_rng(0).integers(-1000, 1000, (1, 2, 7, 9), np.int16)
    function = getattr(voxlane, name)
    expected = function(x.astype(np.float32), mode=mode, **arguments)
    result = function(x, mode=mode, dtype="float32", **arguments)
    assert result.dtype == np.float32
    np.testing.assert_allclose(result, expected, rtol=0, atol=4e-3)
    out = np.empty(expected.shape, np.float32)
    assert np.array_equal(function(x, mode=mode, out=out, **arguments), result)
