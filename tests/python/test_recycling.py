import gc
import io
import os
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.multiprocessing.reductions import StorageWeakRef

import voxlane.torch as vt
from voxlane.torch import _internals, _recycling

pytestmark = pytest.mark.skipif(
    not _internals.CAN_MOVE_MEMORY, reason="this PyTorch does not recycle"
)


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


def resident_mebibytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") >> 20


@pytest.mark.parametrize("alias", [lambda y: y, torch.Tensor.detach, lambda y: y[1:]])
def test_a_grown_result_is_freed_when_it_is_dropped(alias):
    grown = alias(filled(1)).resize_(96, 1 << 18).zero_()
    before = resident_mebibytes()
    del grown
    assert before - resident_mebibytes() > 90


@pytest.mark.parametrize("alias", [lambda y: y, torch.Tensor.detach])
def test_a_shared_result_closes_its_descriptor(alias):
    before = len(list(Path("/proc/self/fd").iterdir()))
    for mebibytes in (4, 5, 6):
        alias(filled(1, mebibytes)).share_memory_()
    assert len(list(Path("/proc/self/fd").iterdir())) == before


@pytest.mark.parametrize("part", [lambda y: y, torch.Tensor.untyped_storage])
def test_a_weak_reference_dies_with_the_result(part):
    result = filled(1)
    reference = weakref.ref(part(result))
    del result
    assert reference() is None


def test_the_next_result_has_a_storage_of_its_own():
    result = filled(1)
    address, reference = result.data_ptr(), StorageWeakRef(result.untyped_storage())
    result.untyped_storage().note = "first"
    del result
    result = filled(2)
    assert result.data_ptr() == address
    assert reference.expired()
    assert not hasattr(result.untyped_storage(), "note")


def test_memory_that_a_result_has_left_to_an_alias_is_left_alone():
    result = filled(1)
    alias = result.detach()
    result.set_(torch.zeros(1))
    del result
    filled(2)
    assert (alias == 1).all()


def test_a_recycled_result_is_like_a_fresh_one():
    filled(0)
    result, fresh = filled(1), torch.zeros(4, 1 << 18)
    assert result._version == fresh._version
    torch.save(result, saved := io.BytesIO())
    assert not vars(torch.load(io.BytesIO(saved.getvalue())))
    torch.utils.swap_tensors(result, fresh)
    assert (result.max(), fresh.min()) == (0, 1)


def test_a_recycled_result_takes_hooks():
    leaf, seen = filled(1).requires_grad_(), []
    leaf.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.max()))
    (3 * leaf).sum().backward()
    assert seen == [3]


@pytest.mark.parametrize(
    "context", [torch.inference_mode, lambda: torch.device("cpu"), vt.accelerate]
)
def test_results_are_recycled_in_any_context(context):
    x = torch.ones(1, 1, 512, 512)
    with context():
        resize = F.interpolate if context is vt.accelerate else vt.interpolate
        address = resize(x, scale_factor=2).data_ptr()
        other = torch.empty(1 << 20)
        assert other.data_ptr() != address == resize(x, scale_factor=2).data_ptr()
