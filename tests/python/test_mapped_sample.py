"""`mapped_sample` against SciPy at the points that its formula gives."""

import numpy as np
import pytest
from cases import SCIPY_MODES
from scipy import ndimage

import voxlane


@pytest.mark.parametrize("boundary", SCIPY_MODES)
@pytest.mark.parametrize(("rank", "components"), [(1, 2), (2, 0), (2, 3), (3, 1)])
def test_points_follow_the_formula(rank, components, boundary):
    rng = np.random.default_rng(rank)
    x, size = rng.normal(size=(1, 1, 5, 6, 7)[: 2 + rank]), (4, 9, 3)[:rank]
    field = rng.normal(size=(1, *size, components))
    a, b, c = (rng.normal(size=shape) for shape in [(rank, components), (rank, rank), rank])
    points = field[0] @ a.T + np.moveaxis(np.indices(size), 0, -1) @ b.T + c
    expected = ndimage.map_coordinates(
        x[0, 0], np.moveaxis(points, -1, 0), order=1, mode=SCIPY_MODES[boundary], cval=3
    )
    result = voxlane.mapped_sample(
        x, field, per_component=a, per_index=b, start=c, boundary=boundary, fill=3
    )
    np.testing.assert_allclose(result[0, 0], expected, rtol=0, atol=1e-12)


def test_defaults_are_the_identity_or_the_fields_positions():
    x = np.arange(12, dtype=np.int64).reshape(1, 1, 3, 4)
    assert np.array_equal(voxlane.mapped_sample(x), x)
    assert np.array_equal(voxlane.mapped_sample(x, start=[1, 2], size=(2, 2)), x[..., 1:, 2:])
    assert voxlane.mapped_sample(x, [[[[2, 1], [0, 3]]]]).tolist() == [[[[9, 3]]]]


def test_ties_go_up_within_the_tolerance():
    row = np.arange(4).reshape(1, 1, 4)
    options = {"start": 0.499, "mode": "nearest", "size": (3,)}
    assert voxlane.mapped_sample(row, **options).tolist() == [[[0, 1, 2]]]
    assert voxlane.mapped_sample(row, tolerance=0.01, **options).tolist() == [[[1, 2, 3]]]


def test_fill_past_edge_does_not_blend_with_the_fill():
    row, points = np.array([[[4.0, 8.0]]]), [[[-0.6], [-0.4], [0.5], [1.4], [1.6]]]
    result = voxlane.mapped_sample(row, points, boundary="fill_past_edge", fill=-1)
    assert result.tolist() == [[[-1, 4, 6, 8, -1]]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"per_index": np.eye(3)}, r"per_index is .*, expected a matrix of shape \(2, 2\)"),
        ({"per_index": [1, 1]}, r"per_index is \[1, 1\], expected a matrix"),
        ({"field": np.zeros((1, 2, 2, 3))}, r"per_component is None, .* shape \(2, 3\)"),
        ({"field": np.zeros((1, 2, 2, 4))}, "field has shape"),
        ({"field": np.zeros((1, 2, 2, 2)), "size": (2, 2)}, "expected None since there is a field"),
        ({"start": [1, 2, 3]}, "one for each of 2 axes"),
        ({"start": "a"}, "start is 'a', expected a number"),
        ({"start": None}, "start is None, expected one number"),
        ({"prefilter": None}, "prefilter is None, expected True or False"),
        ({"size": (2, -1)}, "expected a sequence of sizes"),
        ({"boundary": "zeros"}, "boundary is 'zeros', expected 'fill', 'clamp'"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(voxlane.Error, match=f"(?s)^mapped_sample: .*{message}"):
        voxlane.mapped_sample(np.zeros((1, 1, 3, 4)), **arguments)
