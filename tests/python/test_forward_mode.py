"""Tangents by each way that leads to an operator. Reverse mode gives the expected values."""

import math

import pytest
import torch
from cases import channels_last, inductor_options, seeded
from torch import func
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils.flop_counter import FlopCounterMode

import voxlane
import voxlane.torch as vt

OPS = torch.ops.voxlane
FILLED = {"mode": "cubic", "padding_mode": "constant", "fill": 2.5}
#: Each takes (1, 2, 3, 4), and makes its grid or theta of that too.
FUNCTIONS = {
    "grid_sample": lambda x: vt.grid_sample(x, x[..., :2].sin(), **FILLED),
    "affine_sample": lambda x: vt.affine_sample(x, x[:, 0, :2, :3].sin(), (2, 3), **FILLED),
    "interpolate": lambda x: vt.interpolate(x, scale_factor=1.5, mode="linear"),
    "max_pool": lambda x: vt.max_pool2d(x, 2, 1),
    "max_pool_with_indices": lambda x: vt.max_pool1d(x[0], 2, return_indices=True)[0],
    "as_strided_copy": lambda x: vt.as_strided_copy(x.mT, (3, 4), (2, 1), 5),
    "filters": lambda x: vt.box_filter(vt.spline_filter(x), 2, boundary="fill", fill=2.5),
    "operator": lambda x: OPS.interpolate(x, [4, 5], [], "cubic", None, None, False),
}
each_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


class Subclass(torch.Tensor):
    pass


def dual(function, x, tangent):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(x, tangent))).tangent


def jvp(function, x, tangent):
    return func.jvp(function, (x,), (tangent,))[1]


def under_a_mode(function, x, tangent):
    with FlopCounterMode(display=False):
        return dual(function, x, tangent)


def compiled(way, backend):
    def run(function, x, tangent):
        torch.compiler.reset()
        return torch.compile(way, fullgraph=True, backend=backend)(function, x, tangent)

    return run


WAYS = {
    "dual": dual,
    "no_grad": torch.no_grad()(dual),
    "requires_grad": lambda f, x, t: dual(f, x.requires_grad_(), t),
    "subclass": lambda f, x, t: dual(lambda x: f(x.as_subclass(Subclass)), x, t),
    "mode": under_a_mode,
    "jvp": jvp,
    "linearize": lambda f, x, t: func.linearize(f, x)[1](t),
    "jacfwd": lambda f, x, t: torch.tensordot(func.jacfwd(f)(x), t, 4),
    "vectorized": lambda f, x, t: torch.tensordot(
        jacobian(f, x, vectorize=True, strategy="forward-mode"), t, 4
    ),
    "vmap": lambda f, x, t: jvp(torch.vmap(f), x[None], t[None])[0],
    "functionalize": lambda f, x, t: jvp(func.functionalize(f), x, t),
}


def point_and_direction():
    seeded(0)
    return [torch.randn(1, 2, 3, 4, dtype=torch.float64) for _ in range(2)]


def assert_right_tangent(way, function):
    x, tangent = point_and_direction()
    expected = torch.tensordot(jacobian(function, x), tangent, 4)
    assert expected.any()
    torch.testing.assert_close(torch.Tensor(way(function, x, tangent)), expected)


def test_linearize_doubles_a_tangent_of_ones():
    x = torch.tensor([[[1.0, 2]]])
    _, linear = func.linearize(lambda x: vt.interpolate(x, scale_factor=2, mode="linear"), x)
    assert linear(torch.ones_like(x)).tolist() == [[[1, 1, 1, 1]]]


@each_function
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_tangents(way, function):
    assert_right_tangent(way, function)


@pytest.mark.parametrize(
    ("way", "backend"), [(dual, "eager"), (dual, "aot_eager"), (jvp, "aot_eager")]
)
def test_tangents_inside_compiled_code(way, backend):
    def every_function(x):
        return torch.cat([function(x).flatten() for function in FUNCTIONS.values()])

    assert_right_tangent(compiled(way, backend), every_function)


def test_a_dual_tensor_passed_to_inductor_gets_no_stale_tangent():
    def doubled(x):
        return 2 * FUNCTIONS["interpolate"](x)

    torch.compiler.reset()
    x, tangent = point_and_direction()
    try:
        actual = dual(torch.compile(doubled, options=inductor_options()), x, tangent)
    except voxlane.Error as error:
        assert "call torch.func.jvp inside" in str(error)  # noqa: PT017
    else:  # A newer PyTorch leaves such a call to eager mode.
        torch.testing.assert_close(actual, doubled(tangent))


def test_a_subclass_that_wraps_tensors():
    x, tangent = point_and_direction()
    pair = dual(FUNCTIONS["grid_sample"], TwoTensor(x, -x), TwoTensor(tangent, tangent.clone()))
    for actual, point in [(pair.a, x), (pair.b, -x)]:
        torch.testing.assert_close(actual, dual(FUNCTIONS["grid_sample"], point, tangent))


@each_function
@pytest.mark.parametrize("outer", [func.jacfwd, func.jacrev])
@pytest.mark.parametrize("inner", [func.jacfwd, func.jacrev])
def test_the_modes_nest(outer, inner, function):
    def loss(x):
        return function(x).sin().sum()

    x, _ = point_and_direction()
    torch.testing.assert_close(outer(inner(loss))(x), hessian(loss, x))


@each_function
@pytest.mark.parametrize("strategy", ["forward-mode", "reverse-mode"])
def test_a_vectorized_hessian(strategy, function):
    def loss(x):
        return function(x).sin().sum()

    x, _ = point_and_direction()
    actual = hessian(loss, x, vectorize=True, outer_jacobian_strategy=strategy)
    torch.testing.assert_close(actual, hessian(loss, x))


def test_a_pullback_outlives_its_transform():
    x, _ = point_and_direction()
    y, pullback = func.vjp(FUNCTIONS["grid_sample"], x)
    with torch.no_grad():
        actual = pullback(y)
    torch.testing.assert_close(actual, pullback(y))


@pytest.mark.parametrize("lay_out", [torch.Tensor.contiguous, channels_last])
def test_nearest_picks_the_tangents_of_the_elements_that_it_picks(lay_out):
    x = torch.arange(4 * 100 * 50.0).view(1, 4, 100, 50)

    def resize(x):
        return vt.interpolate(x, scale_factor=(2.004, 1.01))

    assert not torch.equal(resize(x), resize(channels_last(x)))
    for tangent in (x, channels_last(x)):
        assert torch.equal(jvp(resize, lay_out(x), tangent), resize(lay_out(x)))


def test_an_input_without_a_tangent_adds_no_nan():
    x, grid = torch.tensor([[[1.0, math.inf]]]), torch.tensor([[[0.25]]])
    tangent = dual(lambda x: vt.grid_sample(x, grid, coords="pixel"), x, torch.ones(1, 1, 2))
    assert tangent.item() == 1


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_a_point_that_is_filled_has_no_tangent(dtype):
    x, grid = torch.tensor([[[0, 2, 4]]], dtype=dtype), torch.tensor([[[math.nan], [-9], [0.5]]])
    options = {"padding_mode": "constant", "fill": 7, "coords": "pixel"}
    tangent = dual(lambda grid: vt.grid_sample(x, grid, **options), grid, torch.ones(1, 3, 1))
    assert (tangent.dtype, tangent.tolist()) == (dtype, [[[0, 0, 2]]])


def test_integers_have_no_tangent():
    labels, grid = torch.ones(1, 1, 4, dtype=torch.uint8), torch.zeros(1, 3, 1)
    assert dual(lambda grid: vt.grid_sample(labels, grid), grid, grid + 1) is None
