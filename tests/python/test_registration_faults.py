"""Files of transforms that are damaged or oddly saved, and chains that make no sense."""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import SimpleITK as sitk
from registration_cases import (  # noqa: F401
    POINTS,
    SHIFTS,
    linear,
    lta_text,
    save_afni,
    small_blocks,
    warp,
)
from scans import (  # noqa: F401
    OTHER,
    TURN,
    assert_fails,
    assert_shows,
    in_a_new_folder,
    run,
    save,
)

import voxlane
import voxlane.images as vi

SHORT_RIGID = (
    "Transform: Euler3DTransform_double_3_3\nParameters: 0 0 0 1 2\nFixedParameters: 0 0 0"
)
PLANAR = "Transform: TranslationTransform_double_2_2\nParameters: 1 2\nFixedParameters:"


@pytest.fixture
def transforms():
    warp("--like ref.nii")
    Path("out.nii").unlink()
    affine = linear(np.random.default_rng(0), "AffineTransform")
    for name in ("a.tfm", "a.mat", "a.h5"):
        sitk.WriteTransform(affine, name)
    sitk.WriteTransform(sitk.BSplineTransform(3), "spline.tfm")
    Path("a.lta").write_text(lta_text(1, TURN))
    save_afni("a.1D")
    np.savetxt("bare.mat", TURN)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize("name", ["a.tfm", "a.lta", "a.1D", "bare.mat"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_text_from_windows(name, encoding):
    expected = warp(f"--like ref.nii -t {name} --format ras").get_fdata()
    Path(f"new {name}").write_text(Path(name).read_text(), encoding, newline="\r\n")
    result = run("warp", "scan.nii", "--like", "ref.nii", "-t", f"new {name}", "--format", "ras")
    assert np.array_equal(result.get_fdata(), expected)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize("name", ["a.tfm", "a.mat", "a.h5", "a.lta", "bare.mat"])
def test_a_transform_that_is_cut_short_is_refused(name, capfd):
    content = Path(name).read_bytes()
    # What only shortens the last number of a text cannot be known.
    end = {"a.tfm": content.rfind(b" "), "a.lta": content.rfind(b"cras"), "bare.mat": 240}
    for length in np.linspace(0, end.get(name, len(content) - 1), 25, dtype=int):
        Path(f"cut-{name}").write_bytes(content[:length])
        command = f"warp scan.nii out.nii --like ref.nii -t cut-{name} --format ras"
        assert len(assert_fails(command, f"voxlane: cut-{name}: ", capfd)) < 160


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("a.tfm", lambda text: text.split("FixedP")[0], "a line of FixedParameters is missing"),
        ("a.tfm", lambda text: text.replace("Affine", "Odd"), "kind, OddTransform_double_3_3"),
        ("a.tfm", lambda text: text.replace(".", ","), "is not a finite number"),
        ("a.tfm", lambda text: text.replace("\nFixed", " 1\nFixed"), "13 parameters, expected 12"),
        ("a.tfm", lambda text: text.replace("Affine", "Euler3D"), "12 parameters, expected 6"),
        ("a.tfm", lambda _: SHORT_RIGID, "5 parameters, expected 6"),
        ("a.tfm", lambda _: PLANAR, "it is for 2D images, but meets a volume"),
        ("a.tfm", lambda text: text + text, "several transforms"),
        ("a.lta", lambda text: text.replace("= 1 # L", "= 21 # L"), "LTA of type 21"),
        ("a.1D", lambda text: text * 3, "3 matrices, one for each volume"),
        ("a.1D", lambda text: "# 3dAllineate parameters:\n" + text, "AFNI's parameters"),
        ("a.1D", lambda _: "0 0 0 1 2 3\n" * 9, "AFNI's parameters"),
        ("bare.mat", lambda text: text, "does not say whose it is; give --format fsl"),
        ("bare.mat", lambda _: "MATLAB 5.0 MAT-file", "SPM's y_*.nii"),
        ("bare.mat", lambda _: "MNI Transform File\n", "lta_convert"),
        ("bare.mat", lambda _: "\x7fELF\0\0\1", "no transform of a known kind"),
        ("spline.tfm", lambda text: text, "ITK's BSplineTransform"),
    ],
)
def test_a_bad_transform_is_named(name, edit, message, capfd):
    Path(name).write_text(edit(Path(name).read_text()))
    line = assert_fails(f"warp scan.nii out.nii --like ref.nii -t {name}", message, capfd)
    assert line.startswith(f"voxlane: {name}: ")


def write_rigid(name, parameters, fixed):
    """Write an identity with these counts. A .h5 file has it second in a composite."""
    kind = "Euler3DTransform_double_3_3"
    if name.endswith(".mat"):
        variables = {kind: np.zeros((parameters, 1)), "fixed": np.zeros((fixed, 1))}
        scipy.io.savemat(name, variables, format="4")
        return
    both = [sitk.AffineTransform(3), sitk.Euler3DTransform()]
    sitk.WriteTransform(sitk.CompositeTransform(both), name)
    with h5py.File(name, "r+") as file:
        for part, count in ("Parameters", parameters), ("FixedParameters", fixed):
            del file[f"TransformGroup/2/Transform{part}"]
            file[f"TransformGroup/2/Transform{part}"] = np.zeros(count)


@pytest.mark.parametrize("name", ["a.mat", "a.h5"])
def test_the_parameters_of_a_binary_transform_are_counted(name):
    for counts, message in [
        ((5, 4), "5 parameters, expected 6 for Euler3D"),
        ((12, 3), "12 parameters, expected 6 for Euler3D"),
        ((6, 5), "5 fixed parameters, expected 4"),
        ((6, 2), "fixed parameters"),
    ]:
        write_rigid(name, *counts)
        with pytest.raises(voxlane.Error, match=f"{name}: .*{message}"):
            vi.read_transform(name)
    write_rigid(name, 6, 3)  # As ITK wrote it before the order of the angles became a parameter.
    assert_shows(warp(f"--like ref.nii -t {name}"), POINTS)


def test_they_are_counted_in_a_file_that_is_open():
    write_rigid("a.h5", 12, 3)
    with h5py.File("a.h5"), pytest.raises(voxlane.Error, match="12 parameters, expected 6"):
        vi.read_transform("a.h5")


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--like ref.nii --inverse field.nii", "field.nii: it holds a displacement field, which"),
        ("--like ref.nii -t plain.nii", "plain.nii: its header does not say whose field it is"),
        ("--like ref.nii -t splines.nii", "FSL's cubic spline coefficients"),
        ("--like ref.nii -t ref.nii", "ref.nii: its shape is 15 x 18 x 19, expected"),
        ("--like ref.nii -t gone.mat", "gone.mat: No such file"),
        ("-t a.mat", "a.mat: it names no grid for the output; give --like"),
        ("-t field.nii -t bare.mat --format fsl", "bare.mat: FSL counts in the voxels of an image"),
        ("--affine a.mat", "a.mat: it is not a plain matrix; give a registration's files with -t"),
        ("--affine bare.mat -t a.mat", "stand alone"),
        ("--affine bare.mat --format fsl", "--format goes with -t"),
        ("-t field.nii --vectors lps", "--vectors goes with --displacement"),
        ("", "is required"),
        ("--like ref.nii -t [a.mat,1]", "give --inverse FILE"),
        ("--like ref.nii -t [a.mat,0]", "give -t FILE"),
    ],
)
def test_a_bad_chain(options, message, capfd):
    save("field.nii", SHIFTS[:, :, :, None], OTHER, intent_code=1007)
    save("plain.nii", SHIFTS, OTHER)
    save("splines.nii", SHIFTS, OTHER, intent_code=2007)
    assert_fails(f"warp scan.nii out.nii {options}", message, capfd)


@pytest.mark.usefixtures("transforms")
@pytest.mark.parametrize(
    ("module", "command"),
    [
        ("SimpleITK", "warp scan.nii out.nii --like ref.nii -t a.mat"),
        ("h5py", "warp scan.nii out.nii --like ref.nii -t a.h5"),
        ("SimpleITK", "resize scan.nii out.nrrd --size 2"),
        ("nitransforms.io.lta", "warp scan.nii out.nii -t a.lta"),
        ("nitransforms.io.afni", "warp scan.nii out.nii --like ref.nii -t a.1D"),
        ("zarr", "resize a.zarr out.nii --size 2"),
    ],
)
def test_a_missing_library_gives_the_line_to_install(module, command, monkeypatch, capfd):
    monkeypatch.setitem(sys.modules, module, None)
    extra = "zarr" if module == "zarr" else "formats"
    assert_fails(command, f"is missing; run: pip install 'voxlane[{extra}]'", capfd)
