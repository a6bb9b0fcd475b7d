"""Threads, forks, exit and memory. Each test has an interpreter of its own."""

import pytest
from cases import run_python

NUMPY = """
import os, threading, numpy as np, voxlane as v

def calls(side):
    x, grid = np.ones((1, 2, side, side), "f"), np.zeros((1, side, side, 2), "f")
    theta, view = np.eye(2, 3, dtype="f")[None], (x.shape, (0, 1, 1, side))
    y, where = v.max_pool(x, 2, return_indices=True)
    return [
        v.max_pool_backward(y, where, x.shape, 2),
        v.grid_sample(x, grid),
        *v.grid_sample_backward(x, x, grid),
        v.affine_sample(x, theta, x.shape),
        *v.affine_sample_backward(x, x, theta),
        v.interpolate_backward(v.interpolate(x, 3), x.shape, 3),
        v.as_strided_copy_backward(v.as_strided_copy(x, *view), x.shape, *view),
    ]

def agrees(expected):
    return all(map(np.array_equal, calls(200), expected))

def keep(step):
    def repeat():
        while True:
            step()
    threading.Thread(target=repeat, daemon=True).start()
"""
TORCH = """
import torch, torch.nn.functional as F, voxlane as v, voxlane.torch as vt

def calls(side):
    x = torch.ones(1, 2, side, side, requires_grad=True)
    theta = torch.eye(2, 3)[None].requires_grad_()
    y = vt.grid_sample(x, torch.zeros(1, side, side, 2, requires_grad=True))
    y = vt.interpolate(vt.affine_sample(y, theta, y.shape), 4)
    vt.as_strided_copy(F.max_pool2d(y, 2), (2, 2), (1, 1)).sum().backward()

vt.accelerate()
"""
GROWTH = """
import ctypes, gc, sys

class Heap(ctypes.Structure):
    _fields_ = [("counts", ctypes.c_size_t * 10)]

def in_use():
    gc.collect()
    ctypes.pythonapi.mallinfo2.restype = Heap
    counts = ctypes.pythonapi.mallinfo2().counts
    return counts[4] + counts[7], sys.getallocatedblocks()  # Mapped, and in arenas.

def rounds(count):
    for turn in range(count):
        calls(2 + turn % 20)  # More sizes than a thread keeps plans for.
        try:
            v.max_pool(bytes(4), 0)
        except v.Error:
            pass

rounds(1000)
before = in_use()
rounds(10000)
print(*(now - then for now, then in zip(in_use(), before)))
"""


def output_of(code):
    result = run_python(code, VOXLANE_NUM_THREADS="3")
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("interface", [NUMPY, TORCH], ids=["numpy", "torch"])
def test_memory_does_not_grow_over_100000_calls(interface):
    # Each round makes ten calls. If one of them leaked, that would be 10,000 blocks of 32 bytes.
    heap_bytes, python_blocks = map(int, output_of(interface + GROWTH).split())
    assert heap_bytes < 100_000
    assert python_blocks < 1000


def test_a_fork_and_a_new_thread_count_may_come_during_calls():
    output_of(
        NUMPY
        + """
import warnings
warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
expected = calls(200)
keep(lambda: agrees(expected) or os._exit(1))
for turn in range(20):
    v.set_num_threads(1 + turn % 4)
    assert agrees(expected)
    if os.fork() == 0:
        os._exit(0 if agrees(expected) else 1)
    assert os.wait()[1] == 0
"""
    )


@pytest.mark.parametrize("side", [2, 30, 200])
def test_the_interpreter_may_exit_while_other_threads_are_in_calls(side):
    for _ in range(3):
        output_of(f"{NUMPY}\nfor _ in range(4): keep(lambda: calls({side}))\ncalls(200)")


def test_a_failed_allocation_is_an_exception():
    code = """
import resource
resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))
x = np.ones((1, 1, 64, 64), "f")
grid = np.broadcast_to(np.zeros(2, "f"), (1, 1 << 17, 1 << 17, 2))
dy = np.broadcast_to(np.ones(1, "f"), (1, 1, 1 << 17, 1 << 17))
for call in (
    lambda: v.grid_sample(x, grid),
    lambda: v.grid_sample_backward(dy, x, grid, grid_grad=False),
    lambda: v.interpolate(x, (1, 2**31 - 1)),
):
    try:
        call()
    except (MemoryError, v.Error) as error:
        print(error)
calls(200)
"""
    result, workspace, table = output_of(NUMPY + code).splitlines()
    assert result.startswith("Unable to allocate")
    assert workspace.startswith("grid_sample_backward: no memory for a workspace")
    assert table.startswith("interpolate: no memory for the taps")
