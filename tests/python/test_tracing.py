"""A trace or a compiled graph gives eager mode's answer, or is refused."""

import pytest
import torch
from cases import channels_last, inductor_options, seeded

# PyTorch 2.16 has these three only by their private names.
from torch.jit._script import script
from torch.jit._serialization import load
from torch.jit._trace import trace

import voxlane
import voxlane.torch as vt

pytestmark = pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
THETA = torch.tensor([[[0.9, 0.2, 0], [0, 1.1, 0.1]]])
TRACED = {
    "sizes": lambda x: vt.interpolate(x, (x.shape[2] * 2, x.shape[3] * 2), mode="bilinear"),
    "one size": lambda x: vt.interpolate(x, x.size(2) + 1),
    "a shape": lambda x: vt.interpolate(x[..., ::2], x.shape[2:], None, "cubic", True),
    "a fixed size": lambda x: vt.interpolate(x, 5, mode="area"),
    "a fixed scale": lambda x: vt.interpolate(x, scale_factor=(1.5, 2), mode="linear"),
    "a scale": lambda x: vt.interpolate(x, scale_factor=x.shape[2] / 4),
    "grid_sample": lambda x: vt.grid_sample(x, x[..., :2], padding_mode="constant", fill=3),
    "affine_sample": lambda x: vt.affine_sample(x, THETA, x.shape),
    "splines": lambda x: vt.interpolate(vt.spline_filter(x), 5, mode="spline3", prefilter=False),
    "box_filter": lambda x: vt.box_filter(x, x.shape[2] // 2, dtype=torch.float64),
    "gaussian_filter": lambda x: vt.gaussian_filter(x, (1, 0.5), boundary=["wrap", "fill"]),
    "max_pool1d": lambda x: vt.max_pool1d(x[0], 2, return_indices=True)[0],
    "max_pool2d": lambda x: vt.max_pool2d(x, x.shape[2:]),
    "max_pool3d": lambda x: vt.max_pool3d(x, (1, x.shape[2] // 2, 2), padding=(0, 0, 1)),
    "windows": lambda x: vt.as_strided_copy(x, (x.shape[2], 3), (x.shape[3], 1), x.shape[1]),
    "of a view": lambda x: vt.as_strided_copy(x[:, 1:].mT, (x.shape[2], 2), (2, 1)),
}


@pytest.mark.parametrize("function", TRACED.values(), ids=TRACED)
def test_a_saved_trace_runs_on_other_sizes(function, tmp_path):
    seeded(0)
    trace(function, torch.randn(1, 2, 6, 7)).save(str(tmp_path / "trace.pt"))
    loaded = load(tmp_path / "trace.pt")
    for shape in [(2, 3, 9, 8), (1, 2, 4, 5), (1, 4, 11, 6)]:  # The later runs are optimized.
        x = torch.randn(shape, requires_grad=True)
        actual, expected = (
            (y, *torch.autograd.grad(y.square().sum(), x)) for y in (loaded(x), function(x))
        )
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def upsampled(x):
    return vt.interpolate(x, 4)


class Pool(torch.nn.Module):
    def forward(self, x):
        return vt.max_pool2d(x, 2)


@pytest.mark.parametrize(
    "code", [upsampled, Pool(), vt.grid_sample, vt.affine_sample, vt.as_strided_copy]
)
def test_scripting_is_refused_with_advice(code):
    with pytest.raises(voxlane.Error, match=r"script cannot compile.*use torch\.jit\.trace"):
        script(code)


class Copy(torch.nn.Module):
    def __init__(self, prepare, offset=None):
        super().__init__()
        self.prepare, self.offset = prepare, offset

    def forward(self, x):
        return vt.as_strided_copy(self.prepare(x), (4,), (1,), self.offset)


def compiled(module, _x, **options):
    torch.compiler.reset()
    return torch.compile(module, **options or {"backend": "aot_eager"}, fullgraph=True)


def exported(module, x):
    return torch.export.export(module, (x,), strict=False).module()


def with_inductor(module, x):
    return compiled(module, x, options=inductor_options())


def dynamic(module, x):
    return compiled(module, x, backend="aot_eager", dynamic=True)


def image():
    return channels_last(torch.arange(16.0).view(1, 2, 2, 4))


@pytest.mark.parametrize("compiler", [compiled, dynamic, exported, with_inductor])
@pytest.mark.parametrize("prepare", [lambda x: x.roll(1, 1), lambda x: (x.roll(1, 2) + 1).mT])
def test_a_layout_that_is_not_eager_modes_is_refused(compiler, prepare):
    x = image()
    with pytest.raises(RuntimeError, match=r"strides \(.*\) when compiled.*input\.clone"):
        compiler(Copy(prepare), x)(x)


class Copies(torch.nn.Module):
    def forward(self, x):
        rolled = x.roll(1, 1).clone(memory_format=torch.contiguous_format)
        tensors = [x, x * 2, x.mT.sin(), rolled, x.flip(2), x[:, :, 1:], x[..., ::2]]
        tensors += [(x + 1)[:, :, 1:], vt.interpolate(x, 3), torch.cat([x, -x], 1)]
        return [vt.as_strided_copy(tensor, (4,), (2,)) for tensor in tensors]


@pytest.mark.parametrize("compiler", [dynamic, exported, with_inductor])
def test_other_layouts_give_eager_modes_answer(compiler):
    x = image()
    torch.testing.assert_close(compiler(Copies(), x)(x), Copies()(x))


@pytest.mark.parametrize("compiler", [compiled, dynamic, exported])
def test_an_offset_into_hidden_storage_is_refused(compiler):
    x = torch.arange(16.0)
    with pytest.raises(RuntimeError, match="leave storage_offset out"):
        compiler(Copy(lambda x: x[2:], 3), x)(x)


def test_a_graph_is_not_reused_for_an_input_that_starts_elsewhere():
    x = torch.arange(16.0)
    copy = compiled(Copy(lambda x: x.view(2, 4), 3), x)
    assert copy(x[:8]).tolist() == [3, 4, 5, 6]
    with pytest.raises(RuntimeError, match="leave storage_offset out"):
        copy(x[8:])


def test_an_offset_counts_from_the_storages_start_under_a_transform():
    x, copy = torch.arange(16.0), Copy(lambda x: x[2:], 3)
    assert torch.func.vjp(copy, x)[0].tolist() == torch.vmap(copy)(x[None])[0].tolist()
    assert torch.func.vjp(copy, x)[0].tolist() == [3, 4, 5, 6]
    with pytest.raises(voxlane.Error, match="as_strided_copy: the view"):
        torch.func.vjp(Copy(lambda x: x[2:], 1), x)


def exported_strictly(module, x):
    return torch.export.export(module, (x,), strict=True).module()


NOT_DENSE = {"gaps": lambda x: (x + 1)[::2], "overlaps": lambda x: (x + 1).unfold(0, 3, 1)}


@pytest.mark.parametrize("prepare", NOT_DENSE.values(), ids=NOT_DENSE)
def test_inductor_is_refused_a_view_that_it_would_make_dense(prepare):
    x = torch.arange(16.0)
    with pytest.raises(RuntimeError, match="input has gaps or overlaps"):
        with_inductor(Copy(prepare), x)(x)


@pytest.mark.parametrize("compiler", [compiled, exported, exported_strictly])
@pytest.mark.parametrize("prepare", NOT_DENSE.values(), ids=NOT_DENSE)
def test_a_graph_that_runs_as_traced_keeps_any_view(compiler, prepare):
    x = torch.arange(16.0)
    assert compiler(Copy(prepare), x)(x).tolist() == [1, 2, 3, 4]


def test_an_expanded_input_gives_eager_modes_answer():
    x, copy = torch.arange(16.0), Copy(lambda x: (x + 1)[2:].expand(3, 14))
    assert with_inductor(copy, x)(x).tolist() == [3, 4, 5, 6]


def test_a_later_start_with_gaps_is_kept_or_refused():
    x, copy = image(), Copy(lambda x: x[:, 1:])
    if torch.__version__ >= "2.14":
        assert with_inductor(copy, x)(x).tolist() == [8, 1, 9, 2]
        return
    with pytest.raises(RuntimeError, match="input has gaps"):
        with_inductor(copy, x)(x)
