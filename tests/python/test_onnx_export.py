"""`torch.onnx.export` writes standard operators, from which ONNX Runtime gets voxlane's answers.

An export takes a second or two whatever it holds, so each model here holds many calls.
"""

import itertools
import threading
from functools import partial

import onnx
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from cases import seeded

import voxlane
import voxlane.torch as vt

pytestmark = pytest.mark.filterwarnings("ignore")
PADDINGS = ["zeros", "border", "reflection", "constant"]


class Calls(torch.nn.Module):
    def __init__(self, calls):
        super().__init__()
        self.calls = calls

    def forward(self, x, grid, theta):
        return [call(x, grid, theta) for call in self.calls]


def inputs_of(batch, *size):
    rank = len(size)
    grid = 1.5 * torch.randn(batch, *[n + 1 for n in size], rank)
    theta = torch.eye(rank + 1) + F.pad(0.3 * torch.randn(batch, rank, rank + 1), (0, 0, 0, 1))
    return torch.randn(batch, 2, *size), grid, theta.double()


def exported(model, example, dynamic=False, **options):
    if dynamic:
        rank, free = example[0].dim() - 2, torch.export.Dim.DYNAMIC
        axes = [0, *range(2, rank + 2)], range(rank + 1), [0]
        options["dynamic_shapes"] = [dict.fromkeys(own, free) for own in axes]
    return torch.onnx.export(model, example, verbose=False, **options).model_proto


def check(calls, shapes, graph=None):
    """Return the operators of a graph that gives the calls' results on each shape of input."""
    seeded(0)
    model = Calls(calls).eval()
    graph = graph or exported(model, inputs_of(*shapes[0]), dynamic=len(shapes) > 1)
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(graph.SerializeToString(), options)
    for inputs in (inputs_of(*shape) for shape in shapes):
        feed = {name.name: x.numpy() for name, x in zip(session.get_inputs(), inputs, strict=True)}
        for call, actual, expected in zip(
            calls, session.run(None, feed), model(*inputs), strict=True
        ):
            message = partial(
                "{} on {}: {}".format, getattr(call, "keywords", call), inputs[0].shape
            )
            torch.testing.assert_close(
                torch.from_numpy(actual), expected, rtol=0, atol=1e-4, msg=message
            )
    return {node.op_type for node in graph.graph.node}


def sample(x, grid, _theta, **options):
    return vt.grid_sample(x, grid, **options)


def transform(x, _grid, theta, size=None, **options):
    return vt.affine_sample(x, theta, size or x.shape, **options)


def resize(x, _grid, _theta, **options):
    return vt.interpolate(x, **options)


def pool(x, _grid, _theta, **options):
    result = getattr(vt, f"max_pool{x.dim() - 2}d")(x, **options)
    return result[1] if options.get("return_indices") else result


def test_plain_calls_become_the_four_operators_at_any_size():
    calls = [
        sample,
        partial(sample, mode="nearest", coords="displacement", indexing="ij"),
        transform,
        partial(transform, coords="pixel", indexing="ij", padding_mode="constant", fill=-3),
        lambda x, grid, _: vt.grid_sample(x, grid[:1, 0, 0]),
        partial(resize, scale_factor=2),
        partial(resize, size=(5, 6, 7), mode="trilinear"),
        partial(pool, kernel_size=3, stride=2, padding=1, ceil_mode=True, return_indices=True),
    ]
    operators = check(calls, [(2, 5, 6, 7), (3, 9, 4, 2), (1, 3, 1, 8)])
    assert {"GridSample", "AffineGrid", "Resize", "MaxPool"} <= operators


def test_a_dynamic_resize_keeps_each_size_and_each_pick():
    calls = [
        *(partial(resize, scale_factor=(0.7, 1.02), mode=mode) for mode in ("nearest", "linear")),
        partial(resize, scale_factor=(0.29, 2.05), mode="nearest-exact"),
        partial(resize, scale_factor=(1.05, 1.02), mode="cubic"),
        partial(resize, size=(66, 14)),
        lambda x, grid, _: vt.interpolate(x, grid.shape[1:3], mode="cubic", antialias=True),
    ]
    check(calls, [(2, 9, 11), (1, 10, 20), (1, 100, 62), (3, 26, 4), (1, 30, 120)])


def test_scales_at_which_a_runtime_finds_another_size_or_would_copy():
    calls = [
        partial(resize, scale_factor=(0.29, 1, 1), mode="linear"),
        partial(resize, scale_factor=(1, 1.125, 1.1), mode="cubic"),
    ]
    check(calls, [(1, 100, 7, 3)])


@pytest.mark.parametrize("shape", [(2, 9), (2, 1, 10), (2, 4, 6, 5)])
def test_each_option(shape):
    rng, rank, calls = seeded(len(shape)), len(shape) - 1, []
    modes = ["nearest", "linear", *["cubic"] * (rank < 3)]
    for mode, padding in zip(itertools.cycle(rng.sample(modes, len(modes))), PADDINGS):
        options = {
            "mode": mode,
            "padding_mode": padding,
            "fill": 2.5 * (padding == "constant"),
            "align_corners": rng.random() < 0.5,
            "coords": rng.choice(["normalized", "pixel"]),
            "indexing": rng.choice(["xy", "ij"]),
        }
        size = [rng.choice([1, 4, 7]) for _ in range(rank)]
        calls.append(partial(rng.choice([sample, partial(transform, size=size)]), **options))
    for mode in ["nearest", "nearest-exact", "linear", "cubic"]:
        options = (
            rng.choice([{}, {"align_corners": True}, {"antialias": True}])
            if "near" not in mode
            else {}
        )
        if rng.random() < 0.5:
            options["size"] = [rng.randint(1, 14) for _ in range(rank)]
        else:
            options["scale_factor"] = [
                rng.choice([1, 2, 3, 1.3, 2.5] + [0.6] * (n > 1)) for n in shape[1:]
            ]
            options["recompute_scale_factor"] = rng.random() < 0.3
        calls.append(partial(resize, mode=mode, **options))
    calls += [
        partial(resize, size=7, mode=["nearest-exact", "cubic", "linear"][:rank]),
        partial(pool, kernel_size=(1, 2, 2)[:rank], stride=1, dilation=2, return_indices=True),
        lambda x, *_: vt.interpolate_argmax(x, 7, dtype=torch.uint8),
    ]
    check(calls, [shape])


def test_other_types_and_views():
    def whole(x, dtype=torch.int16):
        return (100 * x).to(dtype)

    calls = [
        lambda x, grid, _: vt.grid_sample(whole(x), grid, "cubic"),
        lambda x, grid, _: vt.grid_sample(
            whole(x, torch.int64), whole(grid) / 2, "nearest", "border", coords="pixel"
        ),
        lambda x, grid, _: vt.grid_sample(x.double(), grid),
        lambda x, *_: vt.interpolate(whole(x, torch.int64), scale_factor=2),
        lambda x, *_: vt.interpolate(whole(x), 9, mode="linear", dtype=torch.float32),
        lambda x, *_: vt.interpolate(x > 0, 9),
        lambda x, *_: vt.max_pool2d(whole(x)[0], 2),
        lambda x, *_: vt.as_strided_copy(x, (3, 4), (7, -1), 5),
    ]
    check(calls, [(2, 5, 6)])


def test_a_captured_program_and_an_older_opset_export_too():
    calls, shape = [sample, partial(resize, scale_factor=1.7, mode="linear")], (1, 5, 6)
    program = torch.export.export(Calls([*calls, transform]), inputs_of(*shape))
    check([*calls, transform], [shape], exported(program, ()))
    with torch.inference_mode():
        check(calls, [shape], exported(Calls(calls), inputs_of(*shape), opset_version=18))
    with pytest.raises(
        torch.onnx.OnnxExporterError, match="opset_version is 18, expected at least"
    ):
        exported(Calls([transform]), inputs_of(*shape), opset_version=18)


REFUSED = [
    (partial(sample, mode="spline3"), "grid_sample: mode is 'spline3', which ONNX cannot"),
    (partial(transform, mode="label"), "affine_sample: mode is 'label'"),
    (lambda x, *_: vt.affine_sample(x[None], torch.eye(4), (2, 2, 2), "cubic"), "lacks in 3D"),
    (partial(sample, padding_mode="constant", fill=torch.nan), "fill is nan"),
    (partial(resize, size=3, mode="lanczos"), "interpolate: mode is 'lanczos'"),
    (
        partial(resize, size=3, mode="linear", antialias=True, align_corners=True),
        "align_corners",
    ),
    (partial(pool, kernel_size=2, dilation=4, padding=2), r"padding is \[2, 2\]"),
    (lambda x, *_: vt.gaussian_filter(x, 1), "gaussian_filter: ONNX has no such operator"),
    (partial(sample, padding_mode="inside"), "padding_mode is 'inside', expected 'zeros'"),
]


def test_what_onnx_lacks_is_named():
    def try_each(*inputs):
        for call, message in REFUSED:
            with pytest.raises(voxlane.Error, match=message):
                call(*inputs)
        return sample(*inputs, padding_mode="wrap")

    with pytest.raises(torch.onnx.OnnxExporterError, match="padding_mode is 'wrap'"):
        exported(Calls([try_each]), inputs_of(1, 5, 6))


def test_the_torchscript_exporter_is_refused_with_advice(tmp_path):
    with pytest.raises(voxlane.Error, match="dynamo=False, expected True"):
        torch.onnx.export(Calls([sample]), inputs_of(1, 5, 6), tmp_path / "a.onnx", dynamo=False)


def test_another_thread_keeps_its_kernels_meanwhile():
    x, results = torch.ones(1, 1, 4), []

    def call(*inputs):
        resized = partial(torch.ops.voxlane.interpolate, x, [8], [], "lanczos", None, None, False)
        thread = threading.Thread(
            target=lambda: results.extend([resized(), vt.interpolate(x, 8, mode="lanczos")])
        )
        thread.start()
        thread.join()
        return sample(*inputs)

    exported(Calls([call]), inputs_of(1, 5, 6))
    torch.testing.assert_close(results, [torch.ones(1, 1, 8)] * 2)


@pytest.mark.parametrize("dynamo", [True, False])
def test_accelerate_changes_no_graph(dynamo, tmp_path):
    calls = [
        lambda x, grid, _: F.grid_sample(x, grid[..., [1, 0]], align_corners=False),
        lambda x, *_: F.interpolate(x, scale_factor=2, mode="bilinear"),
        lambda x, *_: F.max_pool2d(x, 2),
        lambda x, *_: F.max_pool1d(x[0], 2),
        lambda x, *_: F.adaptive_avg_pool2d(x, 2),
        *[sample, partial(pool, kernel_size=2), lambda x, *_: torch.as_strided_copy(x, (2,), (3,))]
        * dynamo,
    ]

    def graph():
        torch.onnx.export(
            Calls(calls), inputs_of(1, 4, 6), tmp_path / "a.onnx", dynamo=dynamo, verbose=False
        )
        return onnx.printer.to_text(onnx.load(tmp_path / "a.onnx").graph)

    expected = graph()
    with vt.accelerate():
        Calls(calls)(*inputs_of(1, 4, 6))
        assert graph() == expected
