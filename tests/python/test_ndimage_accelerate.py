"""`voxlane.ndimage.accelerate`: SciPy's own tests, libraries that call SciPy, and the handle."""

import inspect
import json
import pickle
import sys
import threading
from collections import Counter

import nibabel as nib
import nibabel.processing
import numpy as np
import pytest
import scipy.ndimage
import skimage.filters
import skimage.transform
from ndimage_cases import CALLS, run_alone
from scans import OBLIQUE
from scipy.ndimage import zoom

import voxlane.ndimage as vn

IMAGE = np.random.default_rng(0).random((20, 24))
VOLUME = np.random.default_rng(1).random((20, 24, 18))


def test_scipys_own_tests_pass_on_our_kernels():
    report = run_alone("""
import json, os, pytest, voxlane.ndimage as vn
modules = ["scipy.ndimage.tests.test_interpolation", "scipy.ndimage.tests.test_splines"]
with vn.accelerate() as handle:
    options = f"-c {os.devnull} -p no:cacheprovider -q --assert=plain --tb=short --maxfail=10"
    status = pytest.main([*options.split(), "--pyargs", *modules])
print(json.dumps([status, handle.routed, [name for name, _ in handle.fallbacks.elements()]]))
""")
    status, routed, fallbacks = json.loads(report.splitlines()[-1])
    assert status == 0, report
    assert routed.keys() == {name for name in CALLS if not name.startswith(("gauss", "uniform"))}
    assert sum(routed.values()) > 1000
    # These are the calls that the tests expect to raise.
    assert Counter(fallbacks) == {"affine_transform": 2, "rotate": 1}


@pytest.mark.parametrize("name", CALLS)
def test_each_function_is_routed_and_given_back(name):
    function = getattr(scipy.ndimage, name)
    before = function.__code__, function.__kwdefaults__, dict(vars(function))
    signature = inspect.signature(function)
    with vn.accelerate() as handle:
        result = CALLS[name](scipy.ndimage, IMAGE)
        assert inspect.signature(function) == signature
        assert pickle.loads(pickle.dumps(function)) is function
    CALLS[name](scipy.ndimage, IMAGE)
    np.testing.assert_array_equal(result, CALLS[name](vn, IMAGE))
    assert (handle.routed, handle.fallbacks) == ({name: 1}, {})
    assert (function.__code__, function.__kwdefaults__, vars(function)) == before


def test_what_we_do_not_cover_is_wholly_scipys():
    input = np.random.default_rng(0).random((3, 3, 3, 3))
    with vn.accelerate() as handle:
        result = zoom(input, 2)
    np.testing.assert_array_equal(result, zoom(input, 2))
    assert not handle.routed
    assert "1 zoom left to SciPy: the interpolation moves 4 axes" in str(handle)


def test_a_bad_argument_raises_scipys_own_exception():
    def message():
        with pytest.raises(RuntimeError) as raised:
            zoom(IMAGE, 2, order=9)
        assert raised.value.__context__ is None
        return str(raised.value)

    with vn.accelerate():
        routed = message()
    assert routed == message()


@pytest.mark.parametrize("rank", [2, 4])
def test_a_warning_comes_once_and_routed_names_the_caller(rank):
    with vn.accelerate() as handle, pytest.warns(UserWarning, match="recommended") as caught:
        zoom(np.ones((2,) * rank), 2, grid_mode=True)
    assert len(caught) == 1
    assert handle.fallbacks or caught[0].filename == __file__


def test_the_reasons_do_not_grow_without_bound():
    with vn.accelerate() as handle:
        for order in range(6, 1506):
            with pytest.raises(RuntimeError):
                zoom(IMAGE, 2, order=order)
    assert handle.fallbacks.total() == 1500
    assert handle.fallbacks["zoom", "further reasons"] == 500


def test_handles_nest_and_close_in_any_order():
    first = vn.accelerate()
    zoom(IMAGE, 2)
    with vn.accelerate() as second:
        zoom(IMAGE, 2)
        first.close()
        first.close()
        zoom(IMAGE, 2)
    zoom(IMAGE, 2)
    assert first.routed == second.routed == {"zoom": 2}


def test_other_threads_may_call_while_routes_open_and_close():
    expected, results = zoom(IMAGE, 0.3), []
    thread = threading.Thread(target=lambda: results.extend(zoom(IMAGE, 0.3) for _ in range(500)))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        thread.start()
        while thread.is_alive():
            vn.accelerate().close()
    finally:
        sys.setswitchinterval(interval)
    np.testing.assert_allclose(results, [expected] * 500, atol=1e-11)


def test_an_unknown_release_is_left_alone(monkeypatch):
    monkeypatch.setattr(scipy, "__version__", "2.0.0")
    with pytest.warns(RuntimeWarning, match="SciPy 2.0.0"), vn.accelerate() as handle:
        zoom(IMAGE, 2)
    assert not handle.routed


def test_an_unknown_signature_is_left_alone():
    report = run_alone("""
import warnings, scipy.ndimage, voxlane.ndimage as vn
scipy.ndimage.zoom.__kwdefaults__["grid_mode"] = True
with warnings.catch_warnings(record=True) as caught, vn.accelerate() as handle:
    scipy.ndimage.shift(scipy.ndimage.zoom([1.0], 2, order=1, mode="nearest"), 1)
print(dict(handle.routed), caught[0].message)
""")
    assert report.startswith("{'shift': 1} accelerate: voxlane does not know the zoom of SciPy")


def test_scipys_array_api_wrappers_are_routed():
    report = run_alone("""
import os
os.environ["SCIPY_ARRAY_API"] = "1"
import numpy as np, scipy.ndimage, voxlane.ndimage as vn
with vn.accelerate() as handle:
    scipy.ndimage.zoom(np.ones(3), 2)
print(dict(handle.routed))
""")
    assert report == "{'zoom': 1}\n"


def scan():
    return nib.Nifti1Image(np.asfortranarray(VOLUME), OBLIQUE)


@pytest.mark.parametrize(
    ("call", "names"),
    [
        (lambda: skimage.transform.resize(VOLUME, (9, 30, 11), order=3), "gaussian_filter zoom"),
        (lambda: skimage.transform.rescale(VOLUME, 1.5, channel_axis=-1), "zoom"),
        (lambda: skimage.transform.swirl(IMAGE, order=3), "map_coordinates"),
        (lambda: skimage.filters.gaussian(VOLUME, 2, channel_axis=0), "gaussian_filter"),
        (lambda: nib.processing.resample_to_output(scan(), 1.1).get_fdata(), "affine_transform"),
        (lambda: nib.processing.smooth_image(scan(), 4).get_fdata(), "gaussian_filter"),
    ],
)
def test_libraries_are_routed_unchanged(call, names):
    with vn.accelerate() as handle:
        result = call()
    assert handle.routed.keys() >= set(names.split())
    assert not handle.fallbacks
    np.testing.assert_allclose(result, call(), rtol=0, atol=1e-11)
