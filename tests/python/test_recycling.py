import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import voxlane.torch as vt
from voxlane.torch import _recycling

pytestmark = pytest.mark.skipif(torch.__version__ < "2.10", reason="an older one may not recycle")


@pytest.fixture(autouse=True)
def nothing_kept(monkeypatch):
    monkeypatch.setattr(_recycling, "_kept", {})


def filled(value, mebibytes=4):
    return vt.as_strided_copy(torch.tensor([float(value)]), (mebibytes, 1 << 18), (0, 0))


def test_a_dropped_result_lends_its_memory():
    address = filled(1).data_ptr()
    other = torch.empty(4, 1 << 18)
    result = filled(2)
    assert other.data_ptr() != address == result.data_ptr()
    assert len(_recycling._kept) == 1
    assert result.resize_(8, 1 << 18)[3, -1] == 2


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_so_does_a_gradient_whose_layout_is_the_inputs(layout):
    x = torch.ones(1, 4, 512, 512).to(memory_format=layout).requires_grad_()
    y = vt.interpolate(x, scale_factor=0.5, mode="area")
    (gradient,) = torch.autograd.grad(y, x, torch.ones(y.shape))
    assert [entry.address for entry in _recycling._kept.values()] == [gradient.data_ptr()]
    assert gradient.stride() == x.stride()
    assert (gradient == 0.25).all()


@pytest.mark.parametrize(
    ("hold", "read"),
    [
        (lambda y: y, lambda y: y),
        (lambda y: y[1:], lambda view: view),
        (lambda y: y.detach(), lambda y: y),
        (lambda y: y.numpy(), torch.from_numpy),
        (lambda y: y.untyped_storage(), lambda storage: torch.empty(0).set_(storage)),
        (torch.utils.dlpack.to_dlpack, torch.utils.dlpack.from_dlpack),
        (lambda y: y * torch.ones(1, requires_grad=True), lambda z: z.grad_fn._saved_self),
    ],
)
def test_memory_that_anything_holds_is_left_alone(hold, read):
    held = hold(filled(1))
    gc.collect()
    filled(2)
    assert (read(held) == 1).all()


@pytest.mark.parametrize(
    "change",
    [torch.Tensor.share_memory_, torch.Tensor.numpy, lambda y: y.untyped_storage().resize_(0)],
)
def test_a_changed_storage_is_forgotten(change):
    change(filled(1))
    result = filled(2)
    assert not result.is_shared()
    assert result.untyped_storage().resizable()
    assert len(_recycling._kept) == 1


def test_no_more_than_the_limit_is_kept(monkeypatch):
    monkeypatch.setattr(_recycling, "limit", 12 << 20)
    for mebibytes in (4, 5, 6, 13):
        filled(0, mebibytes)
    assert [entry.size >> 20 for entry in _recycling._kept.values()] == [5, 6]


def test_threads_never_share_a_result():
    def keeps_its_values(value):
        return all(bool((filled(value) == value).all()) for _ in range(20))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(keeps_its_values, range(4)))
