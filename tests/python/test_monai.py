"""MONAI, unchanged, gives the same results with and without `accelerate`."""

import pytest
import torch
from cases import seeded

import voxlane.torch as vt
from bench import models

pytestmark = pytest.mark.filterwarnings("ignore:.*Using PyTorch native grid_sample")
WARPING = {"grid_sampler_3d", "grid_sampler_3d_backward", "index.Tensor", "_index_put_impl_"}


# In float32, a point within a rounding of an element may fall on the other side of it, where the
# slope differs. So the jobs with gradients are compared in float64.
@pytest.mark.parametrize(
    ("make", "dtype", "operators"),
    [
        (models.warp, torch.float64, WARPING),
        (models.dvf2ddf, torch.float64, WARPING),
        (models.affine, torch.float32, {"grid_sampler_3d"}),
        (models.spacing, torch.float32, {"grid_sampler_3d"}),
        (
            models.segresnet,
            torch.float64,
            {"upsample_trilinear3d", "upsample_trilinear3d_backward"},
        ),
    ],
)
def test_equal_results(make, dtype, operators):
    seeded(0)
    job = make((16, 24, 16), dtype)
    expected = job()
    with vt.accelerate() as handle:
        if operators == WARPING:
            job()  # Indexing is routed from the first gradient on.
        actual = job()
    tolerance = 1e-10 if dtype == torch.float64 else 1e-5
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
    assert [type(tensor) for tensor in actual] == [type(tensor) for tensor in expected]
    assert handle.routed.keys() == operators
    assert not handle.fallbacks


def test_the_benchmarks_rewrite_is_dvf2ddf():
    seeded(0)
    velocity = 3 * torch.randn(1, 3, 6, 7, 8, dtype=torch.float64)
    torch.testing.assert_close(models.integrate(velocity), models.DVF2DDF()(velocity))
