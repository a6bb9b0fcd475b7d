"""The filters against SciPy, their gradients as adjoints, and results of another type."""

import numpy as np
import pytest
from cases import SCIPY_MODES
from scipy import ndimage

import voxlane

# SciPy before 1.18 starts its recursion for "reflect" inexactly on axes of under 16 elements.
SHAPES = [(2, 3, 40), (1, 2, 17, 21), (2, 1, 16, 18, 19)]
FILTERS = {
    "spline_filter": {"order": 4, "boundary": "fill", "margin": 5, "crop": 2, "axes": [0]},
    "gaussian_filter": {"sigma": 1.5, "order": 1, "boundary": "clamp"},
    "box_filter": {"size": 4, "origin": 1, "boundary": "mirror_centre"},
}
each_shape = pytest.mark.parametrize("shape", SHAPES, ids=len)
each_boundary = pytest.mark.parametrize("boundary", SCIPY_MODES)
each_filter = pytest.mark.parametrize("name", FILTERS)


def noise(shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-11 * np.abs(expected).max())


@each_shape
@each_boundary
@pytest.mark.parametrize("order", [2, 3, 4, 5])
def test_spline_filter_is_scipys(shape, boundary, order):
    expected = x = noise(shape)
    for axis in range(2, x.ndim):
        expected = ndimage.spline_filter1d(expected, order, axis, mode=SCIPY_MODES[boundary])
    assert_close(voxlane.spline_filter(x, order, boundary=boundary), expected)


def test_spline_filter_pads_and_crops_the_chosen_axes():
    x = noise(SHAPES[1])
    padded = np.pad(x, [(0, 0)] * 3 + [(12, 12)], constant_values=3)
    result = voxlane.spline_filter(x, boundary="fill", axes=[-1], margin=12, crop=9, fill=3)
    assert_close(result, ndimage.spline_filter1d(padded)[..., 9:-9])
    for axes in ([], [-3], [1, -1]):
        with pytest.raises(voxlane.Error, match="spline_filter: axes is"):
            voxlane.spline_filter(x, axes=axes)


@each_shape
@each_boundary
def test_gaussian_filter_is_scipys(shape, boundary):
    x, axes = noise(shape), range(2, len(shape))
    each = {"sigma": [2, 0.7, 9], "order": [0, 1, 2]}
    options = {name: values[: len(axes)] for name, values in each.items()}
    for reach in [{}, {"truncate": 2.2}, {"radius": 3}]:
        assert_close(
            voxlane.gaussian_filter(x, boundary=boundary, fill=2, **options, **reach),
            ndimage.gaussian_filter(
                x, mode=SCIPY_MODES[boundary], cval=2, axes=axes, **options, **reach
            ),
        )


@each_shape
@each_boundary
def test_box_filter_is_scipys(shape, boundary):
    x, axes = noise(shape), range(2, len(shape))
    size, origin = [5, 4, 50][: len(axes)], [2, -2, 0][: len(axes)]
    assert_close(
        voxlane.box_filter(x, size, origin=origin, boundary=boundary, fill=2),
        ndimage.uniform_filter(x, size, None, SCIPY_MODES[boundary], 2, origin, axes=axes),
    )


def test_smoothing_has_scipys_defaults_and_a_boundary_for_each_axis():
    x = noise((9, 11))
    for ours, theirs in [
        (voxlane.box_filter, ndimage.uniform_filter),
        (voxlane.gaussian_filter, ndimage.gaussian_filter),
    ]:
        assert_close(ours(x[None, None], 3)[0, 0], theirs(x, 3))
        mixed = ours(x[None, None], 3, boundary=["wrap", "clamp"])
        assert_close(mixed[0, 0], theirs(x, 3, mode=["wrap", "nearest"]))


@each_shape
@each_filter
def test_backward_is_the_adjoint(name, shape):
    x = noise(shape)
    y = getattr(voxlane, name)(x, **FILTERS[name])
    dy = noise(y.shape, 1)
    dx = getattr(voxlane, f"{name}_backward")(dy, **FILTERS[name])
    assert np.vdot(x, dx) == pytest.approx(np.vdot(y, dy), rel=1e-11)


@each_filter
def test_a_result_of_another_type(name):
    function, options = getattr(voxlane, name), FILTERS[name]
    x = (1000 * noise(SHAPES[1])).astype(np.int16)
    result = function(x, dtype=np.float32, **options)
    assert result.dtype == np.float32
    assert np.array_equal(result, function(x.astype(np.float32), **options))
    out = np.empty(result.shape, np.float32, order="F")
    assert function(x, out=out, **options) is out
    assert np.array_equal(out, result)


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [("half_even", [2, 2, -2]), ("half_away", [3, 2, -3]), ("toward_zero", [2, 1, -2])],
)
def test_rounding(rounding, expected):
    row = np.array([[[2.5, 1.75, -2.5, 1e3]]])
    result = voxlane.box_filter(row, 1, rounding=rounding, dtype=np.int8)
    assert result.tolist() == [[[*expected, 127]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"dtype": "words"}, "dtype is 'words', expected a NumPy type"),
        ({"dtype": object}, "dtype has type object, expected one of"),
        ({"dtype": complex}, "has type complex128, expected a real type"),
        ({"dtype": np.int8, "out": np.empty((1, 1, 4))}, "out has type float64, expected int8"),
        ({"out": np.empty(())}, r"output has shape \(\), expected \(1, 1, 4\)"),
        ({"rounding": "up"}, "rounding is 'up', expected 'half_even', 'half_away' or"),
        ({"boundary": "reflect"}, "boundary is 'reflect', expected 'fill', 'clamp'"),
        ({"boundary": ["wrap", "wrap"]}, "boundary"),
        ({"origin": 0.5}, "origin is 0.5, expected an integer"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(voxlane.Error, match=f"^box_filter: .*{message}"):
        voxlane.box_filter(np.zeros((1, 1, 4)), 3, **arguments)
