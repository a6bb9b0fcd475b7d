"""What voxlane asks of PyTorch for a CUDA call, and how it finds and checks the CUDA library."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import voxlane
import voxlane.torch as vt

PACKAGE = Path(voxlane.__file__).parent


def test_a_call_uses_its_tensors_device_and_stream(device):
    x = torch.tensor([[[0.0, 4.0]]])
    with device.active(lambda _: 3):
        y = vt.interpolate(x, 4, mode="linear")
    assert y.tolist() == [[[0, 1, 3, 4]]]
    assert device.log == [
        ("allocate", "cuda:3", torch.float32),
        ("enter", 3),
        ("allocate", "cuda:3", torch.uint8),
        ("stream", 3),
        ("leave", 3),
    ]


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        ((0, -1), "grid is on cpu, expected it on cuda:0 with input"),
        ((-1, 0), "grid is on cuda:0, expected it on cpu with input"),
        ((0, 1), "grid is on cuda:1, expected it on cuda:0 with input"),
    ],
)
def test_tensors_on_different_devices_are_refused(device, indices, message):
    x, grid = torch.zeros(1, 1, 2, 2), torch.zeros(1, 3, 3, 2)
    with (
        device.active(lambda tensor: indices[tensor is grid]),
        pytest.raises(voxlane.Error, match=f"grid_sample: {message}"),
    ):
        vt.grid_sample(x, grid)


def _run(library, code, package=PACKAGE):
    """Return what the code prints in a process of its own, with another CUDA library."""
    environment = {**os.environ, "VOXLANE_CUDA_LIBRARY": library, "LD_PRELOAD": ""}
    environment["PYTHONPATH"] = str(package.parent)
    command = [sys.executable, "-c", f"import voxlane\n{code}"]
    return subprocess.run(
        command, env=environment, check=True, capture_output=True, text=True
    ).stdout


# A host whose one array lies on a device, for a call that must fail before it touches memory.
_FAILING_CALL = """
from contextlib import contextmanager
@contextmanager
def enter(index, size):
    yield 0, 1 << 40
    print("left")
describe = lambda *_: (None, 1 << 20, voxlane._core.dtypes.index("float32"), (8,), (1,), 0)
host = voxlane._core.Host(describe, lambda *_: (None, 1 << 30), 0, 0, enter=enter)
print(voxlane.info()["cuda"])
try:
    host.as_strided_copy(None, size=8, stride=1)
except voxlane.Error as error:
    print(error)
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="the call would reach a GPU")
def test_the_real_library_reports_a_missing_driver():
    state, left, error = _run(os.environ["VOXLANE_REAL_LIBRARY"], _FAILING_CALL).splitlines()
    assert state.startswith(("no driver", "no device"))
    assert left == "left"
    assert error.startswith("as_strided_copy: cudaLaunchKernel failed with cudaError")


def test_the_library_is_found_beside_the_extension(tmp_path):
    package = Path(shutil.copytree(PACKAGE, tmp_path / "voxlane"))
    state = "print(voxlane.info()['cuda'])"
    assert _run("", state, package) == "not built\n"
    shutil.copy(os.environ["VOXLANE_REAL_LIBRARY"], package)
    assert not _run("", state, package).startswith("not ")


@pytest.mark.parametrize(
    ("library", "reason"), [("/missing.so", "/missing.so"), ("libm.so.6", "is not part of voxlane")]
)
def test_a_bad_library_is_reported(library, reason):
    state, error = _run(library, _FAILING_CALL).splitlines()
    assert state.startswith("not loaded")
    assert reason in state
    assert (
        error == f"as_strided_copy: the device is cuda, expected cpu: the CUDA library is {state}"
    )
