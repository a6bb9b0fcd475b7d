"""`voxlane.ndimage` against SciPy, on seeded problems and on the details of its conventions."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.ndimage
from ndimage_cases import CALLS, run_alone

import voxlane
import voxlane.ndimage as vn

MODES = [
    "constant",
    "grid-constant",
    "nearest",
    "mirror",
    "reflect",
    "grid-mirror",
    "wrap",
    "grid-wrap",
]
INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]
#: Before 1.18, SciPy's prefilter for "reflect" is off by more than 1e-11 on shorter axes.
LONG_ENOUGH = 18


def data(rng, shape, dtype="f8"):
    dtype = np.dtype(dtype)
    if dtype.kind == "c":
        return (data(rng, shape) + 1j * data(rng, shape)).astype(dtype)
    if dtype.kind == "f":
        return rng.uniform(-100, 100, shape).astype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    limits = np.iinfo(dtype)
    return rng.integers(max(limits.min, -(2**40)), min(limits.max, 2**40), shape).astype(dtype)


def scattered(rng, array):
    """The same values in another layout: any order of axes, steps, directions and byte order."""
    order, steps = rng.permutation(array.ndim), rng.choice([1, 1, 1, -1, 2], array.ndim)
    dtype = array.dtype.newbyteorder() if rng.random() < 0.15 else array.dtype
    memory = np.zeros((np.array(array.shape) * abs(steps))[order], dtype)
    view = memory.transpose(np.argsort(order))[tuple(slice(None, None, step) for step in steps)]
    view[...] = array
    return view


def bound_of(input, result, cval):
    """The promised error. Only float64 and the wide integers are computed in float64."""
    wide = any(x.dtype.char in "iIlLqQdD" for x in (input, result))
    exact_enough = wide and result.dtype.char not in "fF"
    scale = max(np.nanmax(np.abs(input.astype(complex)), initial=0), np.nan_to_num(abs(cval)))
    return (1e-11 if exact_enough else 4e-6) * scale


def assert_same(name, input, *arguments, **options):
    call = f"{name}({input.dtype}{input.shape}, {input.strides}, {arguments}, {options})"
    ours = getattr(vn, name)(input, *arguments, **options)
    function = getattr(scipy.ndimage, name)
    theirs = function(input, *arguments, **options)
    assert (ours.dtype, ours.shape, ours.strides) == (theirs.dtype, theirs.shape, theirs.strides)
    bound = bound_of(input, ours, options.get("cval", 0))
    if ours.dtype.kind in "fc":
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=bound, err_msg=call)
    elif (differs := ours != theirs).any():
        exact = function(input, *arguments, **options | {"output": float})[differs]
        assert "filter" not in name, call
        ties = np.abs(np.abs(exact) - 1) if ours.dtype.kind == "b" else np.abs(exact % 1 - 0.5)
        assert np.all(ties <= bound), call
        assert np.all(np.abs(ours[differs] - exact) <= 1 + bound), call


def geometry(rng, shape):
    """A function's name, its argument and its options, for up to three axes that move."""
    rank = len(shape)
    moved = np.isin(range(rank), rng.choice(rank, min(rank, rng.integers(1, 4)), replace=False))
    # Quarters put points on ties and on the edges.
    grain = rng.choice([4, 2**30])
    offset = np.round(rng.normal(0, 4, rank) * grain) / grain * moved
    matrix = np.round(rng.normal(0, 0.4, (rank, rank)) * grain) / grain
    matrix = np.eye(rank) + matrix * np.outer(moved, moved)
    size = tuple(np.where(moved, rng.integers(1, 24, rank), shape).tolist())
    calls = [
        ("shift", offset, {}),
        ("zoom", np.divide(size, shape), {"grid_mode": bool(rng.integers(2))}),
        ("affine_transform", matrix, {"offset": offset, "output_shape": size}),
        ("affine_transform", np.abs(matrix.diagonal()) + moved / 3, {"offset": offset}),
        ("affine_transform", np.column_stack([np.diag(matrix.diagonal()), offset]), {}),
    ]
    if rank > 1:
        options = {"axes": rng.choice(rank, 2, replace=False), "reshape": bool(rng.integers(2))}
        calls.append(("rotate", rng.choice([rng.uniform(-400, 400), 90, -180, 45, 30]), options))
    if rank <= 3:
        points_shape = rng.integers(1, 7, rng.integers(1, 5))
        points = np.array([rng.uniform(-0.3 * n - 1, 1.3 * n, points_shape) for n in shape])
        points = (np.round(points * grain) / grain).astype(rng.choice(["f8", "f8", "f4", "i2"]))
        calls.append(("map_coordinates", scattered(rng, points), {}))
        columns = rng.integers(1, rank + 1)
        calls.append(("affine_transform", matrix[:, :columns], {"output_shape": size[:columns]}))
    return calls[rng.integers(len(calls))]


def shape_for(rng, rank, least=1):
    return tuple(rng.choice([1, 2, 3, 5, 9, 21] if rank < 4 else [1, 2, 3, 4], rank) + least - 1)


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("order", range(6))
@pytest.mark.parametrize("mode", MODES)
def test_interpolation_in_each_mode(mode, order):
    rng = np.random.default_rng([MODES.index(mode), order])
    for _ in range(40):
        prefilter = rng.random() < 0.8
        slips = prefilter and order > 1 and mode in ("reflect", "grid-mirror")
        rank = rng.integers(1, 4 if slips or order > 3 or not prefilter else 5)
        shape = shape_for(rng, rank, LONG_ENOUGH if slips else 1)
        name, argument, options = geometry(rng, shape)
        input = scattered(rng, data(rng, shape, rng.choice(["f8", "f4"])))
        options |= {"order": order, "mode": mode, "cval": 7.6, "prefilter": prefilter}
        assert_same(name, input, argument, **options)


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize("dtype", ["?", *INTEGERS, "f4", "f8", "c8", "c16"])
def test_interpolation_between_types(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    outputs = ["c8", "c16"] if dtype[0] == "c" else ["?", *INTEGERS, "f4", ">f4", "f8", ">i2"]
    for output in [None] * 10 + [np.dtype(name) for name in outputs] * 3:
        shape = shape_for(rng, rng.integers(1, 4))
        name, argument, options = geometry(rng, shape)
        input = scattered(rng, data(rng, shape, dtype))
        if output == np.dtype(bool):  # Beyond a byte, SciPy's bool is an overflow.
            input = input % 2 if dtype != "?" else input
        options |= {
            "order": rng.integers(6),
            "mode": rng.choice(["constant", "grid-constant", "nearest", "mirror", "grid-wrap"]),
            "cval": 2.6 - 3j if dtype[0] == "c" else 2.6,
        }
        assert_same(name, input, argument, output=output, **options)


@pytest.mark.parametrize("order", range(6))
def test_a_solid_mask_stays_solid(order):
    """SciPy truncates to bool, and loses some of these to its own rounding."""
    mask = np.ones((20, 20, 20), bool)
    assert vn.zoom(mask, 2, order=order, mode="nearest").all()
    assert vn.rotate(mask, 20, order=order, mode="grid-constant", cval=np.True_).all()


@pytest.mark.parametrize("order", range(2, 6))
@pytest.mark.parametrize("size", [1, 2, 3, 7])
def test_reflect_is_exact_on_short_axes(size, order):
    rng = np.random.default_rng(size)
    line, points = data(rng, size), rng.uniform(-9, 9, (1, 50))
    period = np.concatenate([line, line[::-1]])
    expected = scipy.ndimage.map_coordinates(period, points, order=order, mode="grid-wrap")
    result = vn.map_coordinates(line, points, order=order, mode="reflect")
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-11 * np.abs(line).max())


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_axes_keep_their_precision(dtype, order):
    rng = np.random.default_rng(order)
    image = data(rng, (6, 9000), dtype)
    points = rng.uniform(0, 1, (2, 5000)) * [[5], [8999]]
    assert_same("zoom", image, (1.3, 0.937), order=order)
    assert_same("shift", image.T, (4000.3, 0.2), order=order, mode="grid-wrap")
    assert_same("affine_transform", image, [[1, 1e-4], [0.1, 0.993]], order=order, mode="mirror")
    assert_same("map_coordinates", image, points, order=order)


@pytest.mark.parametrize(("order", "mode"), [(0, "mirror"), (3, "nearest"), (4, "grid-constant")])
def test_a_long_line_is_sampled_in_pieces(order, mode):
    rng = np.random.default_rng(order)
    assert_same("shift", data(rng, 70000), 9.37, order=order, mode=mode, cval=5)
    assert_same(
        "affine_transform", data(rng, (2, 70000)), [[1, 0], [9.37, 1]], order=order, mode=mode
    )
    assert_same("zoom", data(rng, (30000, 2)), (1.2, 1), order=order, mode=mode, grid_mode=True)


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize("mode", ["nearest", "grid-constant"])
def test_points_in_and_beyond_the_margin(mode, order):
    rng, options = np.random.default_rng(order), {"order": order, "mode": mode, "cval": 30}
    for size, dtype in itertools.product([1, 2, 3, 4, 7], ["f4", "f8", ">f8"]):
        line = data(rng, size, dtype)
        assert_same("map_coordinates", line, np.arange(-20, size + 20, 0.3)[None], **options)
        assert_same("affine_transform", line, [[0.3]], -20, (160,), **options)


@pytest.mark.parametrize("dtype", ["f8", ">i4"])
def test_large_fortran_volumes(dtype):
    volume = data(np.random.default_rng(0), (60, 70, 80), dtype).T
    assert_same("affine_transform", volume, np.eye(3) + 0.0123, order=1)
    assert_same("map_coordinates", volume, np.indices(volume.shape) * 0.9, order=0)


def test_positions_are_rounded_as_scipy_rounds_them():
    """One bit decides a tie of order 0, and whether the last point is outside."""
    for n in range(1, 30):
        line = np.arange(1.0, n + 1)
        for m in range(1, 45):
            assert_same("zoom", line, m / n, order=0)
            assert_same("zoom", line, m / n, order=0, mode="nearest", grid_mode=True)
    rng = np.random.default_rng(0)
    volume = data(rng, (9, 10, 11))
    for _ in range(60):
        matrix, offset = rng.integers(-9, 10, (3, 3)) / 10, rng.integers(0, 50, 3) / 10
        assert_same("affine_transform", volume, matrix, offset, order=0)
        assert_same("affine_transform", volume, matrix, offset, order=1)
        assert_same("affine_transform", volume, matrix.diagonal() + 1, offset, order=0)
    for angle in range(-360, 361, 15):
        assert_same("rotate", volume, angle, order=0)


@pytest.mark.parametrize("order", [0, 1, 3])
def test_values_that_are_not_finite(order):
    rng = np.random.default_rng(order)
    image, points = data(rng, (8, 9)), rng.integers(-4, 20, (2, 200)) / 2
    holed = np.where(rng.random(image.shape) < 0.05, np.nan, image)
    for mode in ["constant", "grid-constant", "nearest", "mirror"]:
        # Exactly on the last element, a fill of NaN reaches SciPy's result and not ours.
        for input, cval, at in [(image, np.nan, points + 0.25), (holed, 0, points)]:
            options = {"order": order, "mode": mode, "cval": cval}
            assert_same("map_coordinates", input, at, **options)
            assert_same("shift", input, (1, -2), **options)
            assert_same("zoom", input, (15 / 8, 17 / 9), **options)
    lost = np.array([[np.nan, np.inf, 1, 1e30], [1, 1, -np.inf, 1]])
    assert_same("map_coordinates", image, lost, order=order, cval=3)


@pytest.mark.parametrize("order", [0, 1, 2])
def test_any_number_of_axes_is_carried_along(order):
    rng = np.random.default_rng(order)
    input = data(rng, (2, 5, 3, 2, 4, 3))
    matrix = np.eye(6)
    matrix[np.ix_([1, 4], [1, 4])] = [[0.8, 0.3], [-0.2, 1.1]]
    for array in (input, input.T.copy().T, scattered(rng, input)):
        assert_same("zoom", array, (1, 1.7, 1, 1, 0.6, 1), order=order)
        assert_same("shift", array, (0.3, 0, 0, 0, 0, 0), order=order, mode="mirror")
        assert_same("affine_transform", array, matrix, order=order)
        assert_same("rotate", array, 20, (5, 1), order=order, prefilter=False)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: vn.zoom(x, 2),
        lambda x: vn.shift(x, 0.5),
        lambda x: vn.affine_transform(x, np.ones((4, 4))),
        lambda x: vn.affine_transform(x[0, 0], np.ones((2, 4)), output_shape=x.shape),
        lambda x: vn.map_coordinates(x, np.ones((4, 1))),
    ],
)
def test_four_axes_that_move_are_refused(call):
    with pytest.raises(voxlane.Error, match="moves 4 axes, expected at most 3"):
        call(np.ones((2, 2, 2, 2)))


def smoothing(rng, shape):
    """A filter's name, its argument and its options."""
    axes = rng.permutation(len(shape))[: rng.integers(1, len(shape) + 1)] - rng.choice(
        [0, len(shape)]
    )
    modes, sizes = rng.choice(MODES, len(axes)).tolist(), rng.choice([1, 2, 3, 8, 31], len(axes))
    origins = rng.integers(0, sizes) - sizes // 2
    sigmas, orders = rng.choice([0, 0.8, 1.3, 4.1], len(axes)), rng.choice([0, 0, 1, 2], len(axes))
    reach = [{}, {"truncate": 2.5}, {"radius": 3}][rng.integers(3)]
    one, all = {"axis": axes[0], "mode": modes[0]}, {"axes": axes, "mode": modes}
    calls = [
        ("uniform_filter", sizes, all | {"origin": origins}),
        ("uniform_filter1d", sizes[0], one | {"origin": origins[0]}),
        ("gaussian_filter", sigmas, all | reach),
        ("gaussian_filter", sigmas, all | reach | {"order": orders}),
        ("gaussian_filter1d", sigmas[0] + 1, one | reach | {"order": orders[0]}),
    ]
    return calls[rng.integers(len(calls))]


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8", "c16"])
def test_smoothing_floats(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for _ in range(200):
        shape = shape_for(rng, rng.integers(1, 6))
        name, argument, options = smoothing(rng, shape)
        cval = rng.choice([0, 7.6]) * (1 - 2j if dtype[0] == "c" else 1)
        assert_same(name, scattered(rng, data(rng, shape, dtype)), argument, cval=cval, **options)


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "i4"])
def test_smoothing_integers_truncates_each_pass_and_wraps_around(dtype):
    rng = np.random.default_rng(list(dtype.encode()))
    for _ in range(60):
        shape = shape_for(rng, rng.integers(1, 4), least=12)
        name, argument, options = smoothing(rng, shape)
        input = scattered(rng, data(rng, shape, dtype) // (1 + 999 * (dtype == "i4")))
        output = rng.choice([None, None, "f4", "f8", "u1", "i8"])
        assert_same(name, input, argument, output=output, cval=5, **options)


@pytest.mark.parametrize("dtype", ["u1", "i2"])
def test_flat_integers_stay_flat(dtype):
    """They lie on a tie of the truncation, where SciPy sometimes falls one short."""
    rows = np.arange(-300, 300).astype(dtype)[:, None].repeat(20, 1)
    for width in (1, 2, 3, 7):
        np.testing.assert_array_equal(vn.gaussian_filter1d(rows, width / 2), rows)
        np.testing.assert_array_equal(vn.uniform_filter1d(rows, width), rows)


@pytest.mark.parametrize("mode", MODES)
def test_spline_filters(mode):
    rng = np.random.default_rng(MODES.index(mode))
    slips = mode in ("nearest", "reflect", "grid-mirror")
    for order in [2, 3, 4, 5] * 4:
        rank = rng.integers(1, 4 if slips else 6)
        shape = shape_for(rng, rank, LONG_ENOUGH if slips else 1)
        input = scattered(rng, data(rng, shape, rng.choice(["f8", "f4", "i2", "c16"])))
        options = {"mode": mode, "output": complex if input.dtype.kind == "c" else float}
        # The coefficients of noise are far larger than the noise, and so are their errors.
        expected = scipy.ndimage.spline_filter(input, order, **options)
        result = vn.spline_filter(input, order, **options)
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-11 * np.abs(expected).max())
        narrow = vn.spline_filter(input.real, order, np.float32, mode)
        np.testing.assert_allclose(
            narrow, expected.real, rtol=0, atol=4e-6 * np.abs(expected).max()
        )
        assert_same("spline_filter1d", input, rng.integers(6), rng.integers(rank), **options)
    assert_same("spline_filter", data(rng, (20, 21), "u1"), output="u1", mode=mode)


@pytest.mark.parametrize("name", CALLS)
def test_any_array_can_be_the_output(name):
    rng = np.random.default_rng(0)
    image = data(rng, (9, 12))
    expected = CALLS[name](scipy.ndimage, image)
    own, flipped = image.copy(), image.copy()
    unaligned = np.zeros(image.nbytes + 1, "u1")[1:].view("f8").reshape(image.shape)
    cases = [(own, own), (flipped, flipped[::-1]), (image, unaligned), (image, image.astype(">f8"))]
    for input, output in cases + [(image, scattered(rng, image)) for _ in range(5)]:
        assert CALLS[name](vn, input, output=output) is output
        np.testing.assert_allclose(output, expected, rtol=0, atol=1e-9)


def test_the_coordinates_can_be_the_output():
    points = np.array([[2.0, 1.0, 0.5]])
    vn.map_coordinates([0.0, 10.0, 20.0], points, output=points[0, ::-1], order=1)
    assert points.tolist() == [[5, 10, 20]]


def outcome(call, module):
    """What a line of code gives, or the type of what it raises, and the types of its warnings."""
    x = np.arange(12.0).reshape(3, 4)
    names = {"np": np, "x": x, "z": x + 1j, "empty": x[:0], "scalar": np.array(3.0)}
    names |= {name: getattr(module, name) for name in CALLS}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(call, names)
        except Exception as error:
            return type(error)
    kinds = {warning.category for warning in caught}
    return result.dtype, result.shape, result.astype(complex).round(5).tolist(), kinds


ODD_CALLS = Path(__file__).with_name("ndimage_calls.txt").read_text().splitlines()


@pytest.mark.parametrize("call", ODD_CALLS)
def test_odd_and_bad_arguments(call):
    assert outcome(call, vn) == outcome(call, scipy.ndimage)


def test_scipy_is_not_needed():
    run_alone(
        "sys.modules['scipy'] = None\n"
        "import numpy as np, voxlane.ndimage as vn\n"
        "vn.gaussian_filter(vn.rotate(vn.zoom(np.ones((4, 4)), 2), 10), 1)"
    )


@pytest.mark.parametrize(
    ("call", "float_copies"),
    [
        ("zoom(x, 1.3, order=1)", 0),
        ("affine_transform(x.T, turn, order=1)", 0),
        ("affine_transform(x, turn, order=1)", 0.5),
        ("gaussian_filter(x, 2, output='f4')", 0),
        ("gaussian_filter(x, 2)", 0.5),
        ("zoom(x, 1.3)", 1),
        ("zoom(x, 0.5, mode='nearest', grid_mode=True)", 1),
        ("affine_transform(x, turn)", 1),
        ("rotate(x, 10, reshape=False)", 1),
        ("zoom(x.reshape(50, 400, 400, order='F'), 0.9)", 1),
        ("zoom(x.reshape(2000, 4000, order='F'), 0.9, mode='grid-constant')", 1),
        ("zoom(x.view('>i2'), 0.9)", 1),
        ("shift(x, 0.3, output=x, mode='nearest')", 1),
        ("affine_transform(x.reshape(2, 2000, 2000, order='F'), turn, mode='nearest')", 1),
        ("zoom(x.ravel('F'), 0.9, order=1)", 0),
        ("zoom(x.T, (1, 0.9, 0.9), order=5)", 0),
        ("gaussian_filter(x, 2, order=1)", 1),
        ("uniform_filter1d(x, 5, output=x)", 0),
    ],
)
def test_peak_memory_is_a_float_copy_and_some_tiles(call, float_copies):
    code = f"""
import re, numpy as np, voxlane, voxlane.ndimage as vn
def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
voxlane.set_num_threads(2)
x, turn = np.ones((200, 200, 200), np.int16, order="F"), np.eye(3) + 0.05
before = peak()
result = vn.{call}
print((peak() - before - (result is not x) * result.nbytes) / (4 * x.size))
"""
    # A quarter of a copy is 8 MB: the tiles, the code's pages, and huge pages that are not full.
    assert float(run_alone(code)) < float_copies + 0.25
