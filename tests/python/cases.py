"""Seeded random tensors, comparisons and other helpers that the tests share."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch._inductor

import voxlane

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
#: The error of one rounding, relative to the value.
ROUNDING = {
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
    torch.float32: 2**-24,
    torch.float64: 2**-53,
}
#: SciPy's name for each boundary that every operator with a `boundary` takes.
SCIPY_MODES = {
    "fill": "grid-constant",
    "clamp": "nearest",
    "mirror_centre": "mirror",
    "mirror_edge": "reflect",
    "wrap": "grid-wrap",
}
needs_accelerate = pytest.mark.skipif(torch.__version__ < "2.10", reason="needs PyTorch 2.10")


def inductor_options():
    """Keep Inductor from trusting an old graph, and from half a minute of probing the compiler."""
    options = {
        "fx_graph_cache": False,
        "compile_threads": 1,
        "cpp.vec_isa_ok": False,
        "cpp_cache_precompile_headers": False,
    }
    return {name: options[name] for name in options.keys() & torch._inductor.list_options()}


def run_python(code, **environment):
    root = str(Path(voxlane.__file__).parents[1])
    env = {**os.environ, "PYTHONPATH": root, **environment}
    return subprocess.run(
        [sys.executable, "-c", code], env=env, capture_output=True, text=True, timeout=300
    )


def seeded(seed):
    torch.manual_seed(seed)
    return random.Random(seed)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def restride(rng, tensor):
    """Return the same values in a random layout."""
    kind = rng.choice(["first", "first", "last", "last", "sliced", "permuted"])
    if kind == "last" and tensor.dim() > 2:
        return channels_last(tensor)
    if kind == "permuted":
        order = rng.sample(range(tensor.dim()), tensor.dim())
        return (
            tensor.permute(order).contiguous().permute([order.index(i) for i in range(len(order))])
        )
    if kind == "sliced":
        steps = [rng.choice([1, 1, 2]) for _ in tensor.shape]
        base = tensor.new_zeros([n * step + 1 for n, step in zip(tensor.shape, steps, strict=True)])
        return base[tuple(slice(1, None, step) for step in steps)].copy_(tensor)
    return tensor.contiguous()


def random_tensor(rng, shape, dtype):
    return restride(rng, torch.randn(shape).to(dtype))


def random_shape(rng, rank):
    longest = {1: 300, 2: 45, 3: 14}[rank]
    spatial = [rng.choice([1, 2, 3, *[rng.randint(4, longest)] * 7]) for _ in range(rank)]
    return [rng.randint(1, 3), rng.choice([1, 1, 2, 3, 4, 5, 8, 13, 35]), *spatial]


def assert_rounds(actual, exact, magnitude=1.0):
    """Assert one rounding to the result's type, after float32 or float64 sums of `magnitude`."""
    compute = torch.float64 if actual.dtype == torch.float64 else torch.float32
    scale = max(float(exact.detach().abs().max()), 1.0) if exact.numel() else 1.0
    atol = 16 * ROUNDING[compute] * magnitude * scale
    torch.testing.assert_close(actual.double(), exact, rtol=ROUNDING[actual.dtype], atol=atol)


def assert_same_layout(actual, expected):
    assert actual.shape == expected.shape
    for size, ours, theirs in zip(actual.shape, actual.stride(), expected.stride(), strict=True):
        assert size == 1 or ours == theirs, (actual.shape, actual.stride(), expected.stride())


def leaf(tensor, dtype=None):
    """Return the same values and strides as a new leaf of the graph."""
    copy = torch.empty_strided(tensor.shape, tensor.stride(), dtype=dtype or tensor.dtype)
    return copy.copy_(tensor.detach()).requires_grad_()
