"""The device under test: a GPU, or with --emulated the CPU, made to look like one to voxlane."""

from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--emulated", action="store_true", help="VOXLANE_CUDA_LIBRARY is the emulator")


def pytest_configure(config):
    # Through this table the extension would see that the tensors are on the CPU after all.
    if config.getoption("emulated"):
        torch.Tensor.__dlpack_c_exchange_api__ = None


class Gpu:
    def put(self, tensor):
        """Return the same values and strides on the device."""
        moved = torch.empty_strided(
            tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda"
        )
        return moved.copy_(tensor)

    def active(self):
        return ExitStack()


class Emulator:
    """Replaces what voxlane asks PyTorch about CUDA, and logs it."""

    def __init__(self):
        self.log = []

    def put(self, tensor):
        return tensor.detach()

    @contextmanager
    def _current(self, index):
        self.log.append(("enter", index))
        try:
            yield
        finally:
            self.log.append(("leave", index))

    @contextmanager
    def active(self, index_of=lambda _tensor: 0):
        """Show each tensor on the device that `index_of` names, or for -1 on the CPU."""
        empty_strided = torch.empty_strided

        def allocate(shape, strides, dtype, device):
            self.log.append(("allocate", str(device), dtype))
            result = empty_strided(shape, strides, dtype=dtype)
            return result.fill_(torch.nan if dtype.is_floating_point else 255)

        def stream(index):
            self.log.append(("stream", index))
            return SimpleNamespace(cuda_stream=1000 + index)

        with (
            mock.patch.multiple(
                torch.Tensor,
                is_cpu=property(lambda tensor: index_of(tensor) < 0),
                is_cuda=property(lambda tensor: index_of(tensor) >= 0),
                get_device=index_of,
            ),
            mock.patch.multiple(torch.cuda, device=self._current, current_stream=stream),
            mock.patch.object(torch, "empty_strided", allocate),
        ):
            yield


@pytest.fixture
def device(request):
    return Emulator() if request.config.getoption("emulated") else Gpu()
