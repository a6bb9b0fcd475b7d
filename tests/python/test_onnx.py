"""The node test cases that the onnx package ships."""

import importlib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.case import node

import voxlane

with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    # Importing a module computes its cases. `collect_testcases` would import every operator's.
    for module in ("gridsample", "maxpool", "resize"):
        importlib.import_module(f"{node.__name__}.{module}")


def cases_of(operator):
    cases = [case for case in node._NodeTestCases if case.model.graph.node[0].op_type == operator]
    assert len(cases) > 10
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def unpack(case):
    (operator,) = case.model.graph.node
    values = {a.name: onnx.helper.get_attribute_value(a) for a in operator.attribute}
    attributes = {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}
    inputs, outputs = case.data_sets[0]
    return attributes, dict(zip(filter(None, operator.input), inputs, strict=True)), outputs


@cases_of("GridSample")
def test_grid_sample(case):
    attributes, inputs, (expected,) = unpack(case)
    actual = voxlane.grid_sample(*inputs.values(), **attributes)
    # The expected values are written down to four decimals.
    np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=1e-4)


@cases_of("MaxPool")
def test_max_pool(case):
    attributes, inputs, expected = unpack(case)
    (x,) = inputs.values()
    kernel, spatial = attributes["kernel_shape"], x.shape[2:]
    rank = len(kernel)
    strides = attributes.get("strides", [1] * rank)
    pads = attributes.get("pads", [0] * 2 * rank)
    padding = list(zip(pads[:rank], pads[rank:], strict=True))
    if attributes.get("auto_pad", "").startswith("SAME"):
        totals = [
            (-(-n // s) - 1) * s + k - n for n, s, k in zip(spatial, strides, kernel, strict=True)
        ]
        lower = attributes["auto_pad"] == "SAME_LOWER"
        padding = [((total + lower) // 2, (total + 1 - lower) // 2) for total in totals]
    options = (
        kernel,
        strides,
        padding,
        attributes.get("dilations", 1),
        attributes.get("ceil_mode", 0),
    )
    values, indices = voxlane.max_pool(x, *options, return_indices=True)
    np.testing.assert_array_equal(values, expected[0], strict=False)
    if len(expected) > 1:
        order = "F" if attributes.get("storage_order") else "C"
        indices = np.ravel_multi_index(np.unravel_index(indices, spatial), spatial, order=order)
        np.testing.assert_array_equal(indices, expected[1])


def resize_options(attributes, inputs):
    """Return our options for a case, or the attribute that they cannot express."""
    defaults = {
        "coordinate_transformation_mode": "half_pixel",
        "nearest_mode": "round_prefer_floor",
    }
    transform, rounding = (attributes.get(name, default) for name, default in defaults.items())
    mode, antialias = attributes.get("mode", "nearest"), bool(attributes.get("antialias"))
    values = inputs.get("scales", inputs.get("sizes"))
    if "axes" in attributes:
        values = values[np.argsort(attributes["axes"])]
    options = {"scale_factor" if "scales" in inputs else "size": values[-2:].tolist()}

    if attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return "keep_aspect_ratio_policy"
    if transform in ("tf_crop_and_resize", "half_pixel_symmetric"):
        return transform
    if mode == "nearest":
        modes = {
            ("asymmetric", "floor"): "nearest",
            ("half_pixel", "round_prefer_ceil"): "nearest-exact",
        }
        if (transform, rounding) in modes:
            return {**options, "mode": modes[transform, rounding]}
        # Our nearest-exact differs from round_prefer_floor on ties alone.
        old = np.array(inputs["X"].shape[2:])
        scales = values[-2:] if "scales" in inputs else values[-2:] / old
        places = np.concatenate(
            [(np.arange(int(n * s)) + 0.5) / s for n, s in zip(old, scales, strict=True)]
        )
        plain = (transform, rounding) == tuple(defaults.values()) and not np.isclose(
            places, places.round()
        ).any()
        return {**options, "mode": "nearest-exact"} if plain else "nearest_mode"
    if transform == "asymmetric" or (transform == "pytorch_half_pixel" and 1 in values[-2:]):
        return transform
    if (
        transform == "align_corners"
        and "scales" in inputs
        and (values * inputs["X"].shape % 1).any()
    ):
        return "align_corners"
    if antialias or attributes.get("exclude_outside") or "cubic_coeff_a" in attributes:
        # Our antialiased filters leave out what is outside, and their cubic has A = -0.5.
        if attributes.get("exclude_outside") != 1 or attributes.get("cubic_coeff_a") != -0.5:
            return "exclude_outside"
        if not antialias and min(values) < 1:
            return "cubic_coeff_a"
        antialias = True
    return {
        **options,
        "mode": mode,
        "align_corners": transform == "align_corners",
        "antialias": antialias,
    }


@cases_of("Resize")
def test_resize(case):
    attributes, inputs, (expected,) = unpack(case)
    options = resize_options(attributes, inputs)
    if isinstance(options, str):
        assert f"`{options}`" in (Path(__file__).parents[2] / "docs/onnx.md").read_text()
        pytest.skip(f"our options cannot express its {options}")
    actual = voxlane.interpolate(inputs["X"], **options)
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
