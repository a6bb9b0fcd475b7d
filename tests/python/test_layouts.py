"""Axes in any order, and of very few elements, give the answers of PyTorch in C order."""

import numpy as np
import pytest
import torch
from torch.nn import functional

import voxlane


def shuffled(array, rng):
    order = rng.permutation(array.ndim)
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


def shape_of(rng):
    return [*rng.choice([1, 1, 2, 9], 2), *rng.choice([1, 2, 3, 9, 20], rng.integers(2, 4))]


@pytest.mark.parametrize("mode", ["nearest-exact", "linear"])
def test_interpolate(mode):
    rng = np.random.default_rng(0)
    for _ in range(150):
        data = rng.random(shape_of(rng), np.float32)
        size = [int(max(n * rng.choice([0.5, 1, 2, 4]), 1)) for n in data.shape[2:]]
        name = {"linear": "bilinear" if data.ndim == 4 else "trilinear"}.get(mode, mode)
        tensor = torch.from_numpy(data).requires_grad_()
        resized = functional.interpolate(tensor, size, mode=name)
        [gradient] = torch.autograd.grad(resized, tensor, resized.detach())
        expected = resized.detach().numpy()
        for input in (data, shuffled(data, rng)):
            for out in (None, shuffled(np.empty_like(expected), rng)):
                result = voxlane.interpolate(input, size, mode=mode, out=out)
                np.testing.assert_allclose(result, expected, atol=1e-5)
        back = voxlane.interpolate_backward(shuffled(expected, rng), data.shape, mode=mode)
        np.testing.assert_allclose(back, gradient, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i2"])
def test_max_pool(dtype):
    rng = np.random.default_rng(1)
    for _ in range(150):
        shape = shape_of(rng)
        data = rng.choice([-1, -0.0, 0.0, 2, np.nan], shape, p=[0.3, 0.3, 0.3, 0.08, 0.02])
        data = (np.nan_to_num(data) if dtype == "i2" else data).astype(dtype)
        kernel = [int(rng.integers(1, min(n, 3) + 1)) for n in shape[2:]]
        stride = [int(rng.integers(1, k + 1)) for k in kernel]
        pool = functional.max_pool2d if data.ndim == 4 else functional.max_pool3d
        values, indices = pool(torch.from_numpy(data).double(), kernel, stride, return_indices=True)
        for input in (data, shuffled(data, rng)):
            with_indices = voxlane.max_pool(input, kernel, stride, return_indices=True)
            np.testing.assert_array_equal(with_indices[1], indices)
            for result in (with_indices[0], voxlane.max_pool(input, kernel, stride)):
                np.testing.assert_array_equal(result, values)
                zeros = result == 0
                assert np.array_equal(np.signbit(result[zeros]), np.signbit(values.numpy()[zeros]))
