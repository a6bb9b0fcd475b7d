"""The formats of the `voxlane` command, the type of its output, and batches."""

import os
import resource
import shlex
import signal
import sys
import tracemalloc
from pathlib import Path

import dask
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import zarr
from nibabel.affines import from_matvec
from scans import (  # noqa: F401
    OBLIQUE,
    OTHER,
    SHAPE,
    TURN,
    assert_fails,
    assert_shows,
    contents,
    in_a_new_folder,
    run,
    save,
    save_ramp,
    world_of,
)

import voxlane
from voxlane.cli import main

ITK_NAMES = ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"]
NIBABEL_NAMES = ["a.mgz", "a.mgh", "a.hdr", "a.img", "a.img.gz"]
NOISE = np.random.default_rng(0).integers(200, size=SHAPE, dtype=np.int16)


def do(command):
    assert main(shlex.split(command)) == 0


def convert(source, target):
    """By the format's own library."""
    if {*ITK_NAMES} & {f"a{Path(name).suffix}" for name in (source, target)}:
        image = sitk.ReadImage(source)
        for key in image.GetMetaDataKeys():  # MetaImage warns of NIfTI's.
            image.EraseMetaData(key)
        sitk.WriteImage(image, target, useCompression=True)
    else:
        image = nib.load(source)
        nib.save(nib.Nifti1Image(np.asarray(image.dataobj), image.affine), target)
    return target


@pytest.mark.parametrize("name", ITK_NAMES + NIBABEL_NAMES)
def test_each_format_keeps_its_place_in_the_world(name):
    image = run("resize", convert(save_ramp(), name), "--spacing", 1.5)
    assert_shows(image, world_of(image.shape, image.affine))
    do(f"resize scan.nii new-{name} --spacing 1.5")
    back = nib.load(convert(f"new-{name}", "back.nii"))
    np.testing.assert_allclose(back.affine, image.affine, atol=1e-4)
    assert_shows(back, world_of(back.shape, back.affine))
    save("ref.nii", np.zeros((15, 18, 19), np.uint8), OTHER)
    image = run("resize", name, "--like", convert("ref.nii", f"ref-{name}"))
    assert_shows(image, world_of((15, 18, 19), OTHER))


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mgz", "a.hdr"])
def test_a_series_keeps_its_timing_and_a_slope_is_applied(name):
    series = np.stack([NOISE, 2 * NOISE], -1)
    save(
        "in.nii",
        series,
        pixdim=[1, 1, 1.25, 2, 720, 1, 1, 1],
        xyzt_units=18,
        scl_slope=0.5,
        scl_inter=1,
    )
    do(f"resize in.nii {name} --scale 1")
    image = run("resize", name, "--scale", 1)
    assert np.array_equal(image.get_fdata(), series / 2 + 1)
    assert image.header.get_zooms()[3] == np.float32(720 if name == "a.hdr" else 0.72)


@pytest.mark.parametrize("shape", [(6, 7), (5, 6, 7)])
@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("suffix", ["nrrd", "mha"])
def test_images_and_vectors_of_itk_stay_what_they_are(shape, channels, suffix):
    pixels = np.random.default_rng(0).random((*shape, *channels))
    image = sitk.GetImageFromArray(pixels, isVector=bool(channels))
    image.SetOrigin([3, 4, 5][: len(shape)])
    for key in ("Segment0_Name", "Segment0_Extent"):
        image.SetMetaData(key, "liver")
    sitk.WriteImage(image, f"a.{suffix}")
    do(f"resize a.{suffix} b.{suffix} --scale 2 --mode nearest")
    result = sitk.ReadImage(f"b.{suffix}")
    assert (result.GetPixelID(), result.GetOrigin()[:2]) == (image.GetPixelID(), (2.75, 3.75))
    assert np.array_equal(sitk.GetArrayFromImage(result)[(np.s_[::2],) * len(shape)], pixels)
    assert [key for key in result.GetMetaDataKeys() if "Segment" in key] == ["Segment0_Name"]


def test_keys_stay_in_their_format():
    header = (
        b"NRRD0004\ntype: int16\nendian: little\ndimension: 3\nsizes: 16 24 20\nencoding: raw\n"
    )
    keys = b"name:=t\xeate\n\xea:=1\nnote:=two\\nlines\nPosition:=5 5 5\n\n"
    Path("a.nrrd").write_bytes(header + keys + NOISE.tobytes())
    do("resize a.nrrd b.nrrd --scale 1")
    assert sitk.ReadImage("b.nrrd").GetMetaData("name") == "t?te"
    do("resize a.nrrd b.mha --scale 1")
    image = sitk.ReadImage("b.mha")
    assert image.GetOrigin() == (0, 0, 0)
    assert np.array_equal(sitk.GetArrayFromImage(image), NOISE)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have no such names")
def test_a_name_that_itk_cannot_take(capfd):
    Path(convert(save("in.nii", NOISE), "a.nrrd")).rename("t\udceate.nrrd")
    for files in ("t\udceate.nrrd out.nii", "in.nii t\udceate.mha"):
        assert_fails(f"resize {files} --size 2", "only names in UTF-8", capfd)


@pytest.mark.parametrize(
    "fields", [{"intent_code": 1006}, {"descrip": "Deformation"}, {"intent_code": 1007}]
)
def test_vectors_in_ras_are_not_silently_made_itks(fields, capfd):
    do(f"resize {save('in.nii', np.ones((4, 4, 4, 1, 3)), **fields)} a.nrrd --size 2")
    assert ("its vectors are in RAS+" in capfd.readouterr().err) == (1007 not in fields.values())


def test_analyze_is_placed_only_by_spms_matrix(capfd):
    nib.save(nib.AnalyzeImage(NOISE, np.diag([2, 2, 2, 1])), "old.hdr")
    assert np.array_equal(run("resize", "old.img", "--spacing", 2).dataobj, NOISE)
    assert_fails(
        "resize old.hdr a.nii --like out.nii", "its place in the world is ambiguous", capfd
    )
    for name in ("old.nrrd", "old.mgz", "old.zarr"):
        do(f"resize old.hdr {name} --scale 1")
        assert f"so {name} gets a guess" in capfd.readouterr().err
    sitk.WriteTransform(sitk.AffineTransform(3), "old.mat")
    for content in (Path("old.mat").read_bytes(), b"", b"1 0 0 0\n" * 4, b"1.000 0 0 0\n" * 40):
        Path("old.mat").write_bytes(content)
        assert run("resize", "old.hdr", "--scale", 1).header["sform_code"] == 0
    nib.save(nib.Spm2AnalyzeImage(NOISE, OBLIQUE), "spm.hdr")
    np.testing.assert_allclose(run("resize", "spm.hdr", "--scale", 1).affine, OBLIQUE, atol=1e-5)


@pytest.mark.parametrize("name", ["a.nrrd", "a.mha", "a.mgz", "a.mgh", "a.img", "a.img.gz"])
def test_damage_in_each_format(name, capfd):
    content = Path(convert(save("in.nii", NOISE), name)).read_bytes()
    damaged = [b"", b"words " * 200, content[:100], content[:-200]]
    if name not in ("a.mgh", "a.img"):
        damaged.append(content[:-900] + bytes(8) + content[-892:])
    for each in damaged:
        Path(name).write_bytes(each)
        for command in (f"resize {name} out.nii --size 2", f"resize in.nii out.nii --like {name}"):
            assert len(assert_fails(command, f"voxlane: {name}: ", capfd)) < 160


@pytest.mark.parametrize(
    ("name", "half"), [("a.hdr", "a.img"), ("a.mhd", "a.zraw"), ("a.nhdr", "a.raw.gz")]
)
def test_a_missing_half(name, half, capfd):
    convert(save("in.nii", NOISE), name)
    Path(half).unlink()
    assert_fails(f"resize {name} out.nii --size 2", "is missing", capfd)


@pytest.mark.parametrize("name", [*ITK_NAMES, *NIBABEL_NAMES, "a.zarr", "a.nii", "a.npy"])
def test_a_write_that_fails_loses_nothing(name, capfd):
    do(f"resize {save('in.nii', NOISE, np.eye(4))} {name} --size 2")
    before, limits = contents(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        status = main(["resize", "in.nii", name, "--scale", "1", "--force"])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    (line,) = capfd.readouterr().err.splitlines()
    assert (status, line.split(": ")[1], contents()) == (1, name, before)


def test_what_cannot_be_read_or_written(capfd):
    axes = nib.cifti2.ScalarAxis(["a"]), nib.cifti2.BrainModelAxis.from_mask([1, 1], "CortexLeft")
    nib.save(nib.Cifti2Image(np.zeros((1, 2), "f4"), axes), "a.dscalar.nii")
    assert_fails("resize a.dscalar.nii out.nii --size 2", "it is CIFTI", capfd)
    save("in.nii", NOISE.astype(float))
    assert_fails("resize in.nii a.mgz --size 2", "MGH cannot hold voxels of float64; give", capfd)
    assert_fails("resize in.nii a.zarr --size 2", "cannot hold an oblique grid", capfd)
    do("resize in.nii a.mhd --size 4")
    assert_fails("resize a.mhd a.nhdr --size 2 --force", "would replace a.raw, which is", capfd)
    do("resize a.mhd a.mhd --size 2 --force")
    Path("mine.zarr").mkdir()
    assert_fails("resize in.nii mine.zarr --size 2 --force", "it is a folder", capfd)
    assert_fails("resize mine.zarr out.nii --size 2", "is not OME-Zarr", capfd)
    assert_fails("resize in.nii out.nii --size 2 --cover", "--cover goes with", capfd)


@pytest.mark.parametrize("scaling", [{}, {"scl_slope": 1.5, "scl_inter": -40}])
@pytest.mark.parametrize("mode", ["linear", "spline3", "nearest", "label"])
@pytest.mark.parametrize(
    "command", ["resize --scale 1.3", "resize --scale 1", "warp --affine turn.txt --fill 9"]
)
def test_dtype_rounds_once(command, mode, scaling, capfd):
    values = nib.load(save("in.nii", 2 * NOISE // 50 * 50, **scaling)).get_fdata()
    np.savetxt("turn.txt", TURN)
    name, *options = [*command.split(), "--mode", mode]
    exact = run(name, save("floats.nii", values), *options).get_fdata()
    floats = run(name, "in.nii", *options, "--dtype", "float32")
    assert (floats.get_data_dtype(), floats.dataobj.slope) == ("f4", 1)
    np.testing.assert_allclose(floats.dataobj, exact, atol=2e-3)
    assert not capfd.readouterr().err
    narrow = run(name, "in.nii", *options, "--dtype", "uint8")
    assert narrow.get_data_dtype() == "u1"
    assert "do not fit uint8" in capfd.readouterr().err
    if mode != "label":  # Labels that are cut off vote together.
        assert np.abs(narrow.get_fdata() - exact.clip(0, 255)).max() <= 0.502


@pytest.mark.parametrize("mode", ["nearest", "label"])
def test_cover_loses_no_slice(mode):
    labels = (1 + np.indices((11, 11, 11)) // 3).prod(0).astype(np.uint8)
    coarse = run(
        "resize",
        save("in.nii", labels, np.eye(4)),
        "--spacing",
        3,
        "--cover",
        "--mode",
        mode,
        output="coarse.nii",
    )
    assert (coarse.shape, coarse.header.get_zooms()) == ((4, 4, 4), (3, 3, 3))
    back = run("resize", "coarse.nii", "--like", "in.nii", "--mode", "nearest")
    assert np.array_equal(back.dataobj, labels)


@pytest.mark.parametrize("mode", ["linear", "cubic", "spline3"])
@pytest.mark.parametrize(
    ("scales", "shape"), [("0.33 2.1 1", (7, 51, 16)), ("1.01 0.99 0.01", (21, 24, 1))]
)
def test_cover_adds_voxels_to_the_same_grid(mode, scales, shape):
    options = ["--scale", *scales.split(), "--mode", mode]
    cut = run("resize", save("in.nii", NOISE / 200), *options)
    whole = run("resize", "in.nii", *options, "--cover", output="whole.nii")
    assert (whole.shape, whole.affine.tolist()) == (shape, cut.affine.tolist())
    like = run("resize", "in.nii", "--like", "whole.nii", "--padding", "border", "--mode", mode)
    np.testing.assert_allclose(whole.dataobj, like.dataobj, atol=1e-4)


def save_store(name, data, version, levels=1, **attributes):
    """(c, z, y, x) at 2 x 0.5 x 0.25 micrometres, with a factor of 2 for all levels."""
    group = zarr.open_group(name, mode="w", zarr_format=2 if version == "0.4" else 3)
    datasets = []
    for level in range(levels):
        step = 2**level
        group.create_array(f"s{level}", data=data[..., ::step, ::step], chunks=(1, 32, 32, 32))
        scale = {"type": "scale", "scale": [1, 1, 0.25 * step, 0.125 * step]}
        shift = {"type": "translation", "translation": [0, 5, 10, 15]}
        datasets.append({"path": f"s{level}", "coordinateTransformations": [scale, shift]})
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    pyramid = {"axes": [{"name": "c", "type": "channel"}, *axes], "datasets": datasets}
    pyramid["coordinateTransformations"] = [{"type": "scale", "scale": [1, 2, 2, 2]}]
    if version == "0.4":
        group.attrs.update(attributes | {"multiscales": [pyramid | {"version": version}]})
    else:
        group.attrs["ome"] = attributes | {"version": version, "multiscales": [pyramid]}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_keeps_its_scales_true(version):
    data = np.stack([NOISE, NOISE[::-1]]).astype(np.float32)
    save_store("a.ome.zarr", data, version, levels=2, omero={"name": "cells"})
    for _ in range(2):
        do("resize a.ome.zarr b.ome.zarr --spacing 0.001 --mode cubic --force")
    group = zarr.open_group("b.ome.zarr", mode="r")
    attributes = group.attrs["ome"] if version == "0.5" else group.attrs
    (pyramid,) = attributes["multiscales"]
    assert (attributes["omero"], pyramid["axes"][1]["unit"]) == ({"name": "cells"}, "micrometer")
    places = [[t[t["type"]] for t in d["coordinateTransformations"]] for d in pyramid["datasets"]]
    # The corner of the field of view stays at 9, 19.75 and 29.875.
    assert places == [
        [[1, 1, 1, 1], [0, 9.5, 20.25, 30.375]],
        [[1, 1, 2, 2], [0, 9.5, 20.75, 30.875]],
    ]
    expected = voxlane.interpolate(data[None], None, (2, 0.5, 0.25), "cubic")
    np.testing.assert_allclose(group["0"][:], expected[0], atol=1e-3)
    halved = voxlane.interpolate(expected, None, (1, 0.5, 0.5), "linear", antialias=True)
    np.testing.assert_allclose(group["1"][:], halved[0], atol=1e-3)


@pytest.mark.parametrize(
    "command",
    [
        "resize {} --scale 0.7 1.02 1.3 --cover --dtype float64",
        "resize {} --size 9 24 30 --mode label,nearest,label",
        "warp {} --like ref.nii --affine turn.txt --fill 5 --preview p.png",
        "warp {} --affine turn.txt --padding zeros --mode spline3",
    ],
)
def test_ome_zarr_gives_what_nifti_does(command):
    save("in.nii", NOISE.astype("f4"), from_matvec(np.diag([-1, -1.5, 2]), [10, 15, -20]))
    save("ref.nii", np.zeros((15, 18, 19), np.uint8), OTHER)
    np.savetxt("turn.txt", TURN)
    do("resize in.nii a.zarr --scale 1")
    do(command.format("a.zarr lazy.nii --force"))
    do(command.format("in.nii eager.nii --force"))
    lazy, eager = nib.load("lazy.nii"), nib.load("eager.nii")
    assert lazy.get_data_dtype() == eager.get_data_dtype()
    np.testing.assert_allclose(lazy.affine, eager.affine, atol=1e-5)
    np.testing.assert_allclose(lazy.dataobj, eager.dataobj, atol=0.05)


def test_a_damaged_chunk_loses_nothing(capfd):
    save_store("a.zarr", np.ones((2, 70, 70, 70), np.uint8), "0.5")
    Path("a.zarr/s0/c/1/1/1/1").write_bytes(b"words")
    for name in ("b.zarr", "b.nii"):
        assert_fails(f"resize a.zarr {name} --scale 2", "a chunk of a.zarr is damaged", capfd)


@pytest.mark.parametrize("name", ["É É.NRRD", "É É.MHA", "É É.MHD", "É É.HDR"])
def test_names_in_capitals_and_complex_voxels(name):
    data = (NOISE * (1 + 2j)).astype(np.complex64)
    do(f"resize {save('in.nii', data)} '{name}' --scale 1")
    back = np.asarray(run("resize", name, "--scale", 1).dataobj)
    if "MH" in name:  # MetaImage has no such type, and stores pairs.
        back = back[:, :, :, 0] @ [1, 1j]
    assert np.array_equal(back, data)


def test_a_scan_is_turned_upright_for_ome_zarr():
    affine = from_matvec(np.array([[0, 0, 2], [-1, 0, 0], [0, -3, 0]]), [1, 2, 3])
    do(f"resize {save('in.nii', np.stack([NOISE, -NOISE], -1), affine)} a.zarr --scale 1")
    assert zarr.open_group("a.zarr")["0"].shape == (2, 24, 20, 16)
    assert np.array_equal(run("resize", "a.zarr", "--like", "in.nii").dataobj[..., 1], -NOISE)


@pytest.mark.parametrize("series", [(2,), (2, 3), (1, 3), (2, 1)])
def test_ome_zarr_keeps_time_and_channels_apart(series):
    data = np.random.default_rng(0).random((4, 5, 6, *series), "f4")
    save("in.nii", data, np.diag([-1, -1, 1, 1]), pixdim=[1, 1, 1, 1, 2.5, 1, 1, 1])
    do("resize in.nii a.zarr --scale 1")
    do("resize a.zarr b.zarr --scale 1")
    assert zarr.open_group("b.zarr")["0"].shape == (*series, 6, 5, 4)
    back = run("resize", "b.zarr", "--scale", 1)
    assert np.array_equal(back.dataobj, data)
    assert back.header.get_zooms()[3] == 2.5


def test_an_image_inside_a_store():
    save_store("a.zarr/labels/cells", NOISE[None], "0.4")
    back = run("resize", "a.zarr/labels/cells", "--like", "a.zarr/labels/cells")
    assert np.array_equal(back.dataobj[..., 0], NOISE.T)


def test_ome_zarr_is_never_held_whole():
    data = np.broadcast_to(np.float64(1), (1, 1024, 64, 64))
    save_store("a.zarr", data, "0.5")
    with dask.config.set(scheduler="synchronous"):
        tracemalloc.start()
        do("resize a.zarr b.zarr --scale 0.5")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < data.size * 8 / 2
    assert (zarr.open_group("b.zarr")["0"][:] == 1).all()


def test_a_batch_does_all_that_it_can(capfd):
    Path("scans").mkdir()
    good = [convert(save_ramp(), f"scans/{n}") for n in ("a.nrrd", "b.mgz", "c.nii.gz", "d.hdr")]
    Path("scans/cut.nii.gz").write_bytes(Path(good[2]).read_bytes()[:-99])
    Path("scans/notes.txt").touch()
    bad = ["scans/cut.nii.gz", "scans/notes.txt", "scans/gone.mha"]
    assert main(["resize", good[0], *bad, *good[1:], "out", "--spacing", "1.5"]) == 1
    *lines, summary = capfd.readouterr().err.splitlines()
    assert sorted(line.split(": ")[1] for line in lines) == sorted(bad)
    assert summary == "voxlane: 3 of 7 inputs failed; the rest are in out"
    assert sorted(path.name for path in Path("out").iterdir()) == [
        "a.nrrd",
        "b.mgz",
        "c.nii.gz",
        "d.hdr",
        "d.img",
    ]
    for name in good:
        image = nib.load(convert(name.replace("scans", "out"), "back.nii"))
        assert_shows(image, world_of((13, 20, 21), image.affine))


def test_a_batch_is_its_single_commands(monkeypatch):
    names = [save(f"{n}.nii", NOISE + n, OBLIQUE @ np.diag([1 + n / 9, 1, 1, 1])) for n in range(6)]
    np.savetxt("a.mat", TURN)
    options = "--like 0.nii -t a.mat --format fsl --mode spline3"
    do(f"warp {' '.join(names)} all {options}")
    monkeypatch.setattr("voxlane.cli._commands.available_bytes", lambda: 0)
    do(f"warp {' '.join(names)} in-turn {options}")
    for name in names:
        do(f"warp {name} one/by/one/ {options}")
        folders = "all", "in-turn", "one/by/one"
        assert len({Path(folder, name).read_bytes() for folder in folders}) == 1


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("resize a.nii sub/a.nii out --size 2", "a.nii and sub/a.nii would both be written to"),
        ("resize a.nii b.hdr b.img out --size 2", "would both be written to out/b.img"),
        ("resize a.nii sub/a.nii b.nii --size 2 --force", "expected a folder for several inputs"),
        ("resize a.nii out/ --size 2 --preview p.png", "--preview goes with one IN"),
        ("warp a.nii b.nii out --like a.nii -t gone.mat", "gone.mat: No such file"),
    ],
)
def test_a_bad_batch_does_nothing(command, message, capfd):
    Path("sub").mkdir()
    for name in ("a.nii", "b.nii", "sub/a.nii"):
        save(name, NOISE)
    assert_fails(command, message, capfd)


def test_an_interrupted_batch_leaves_only_whole_files(monkeypatch, capfd):
    names = [save(f"{n}.nii", NOISE) for n in range(9)]
    signals = [signal.SIGTERM]
    monkeypatch.setattr(os, "fsync", lambda _: signals and os.kill(os.getpid(), signals.pop()))
    assert main(["resize", *names, "out", "--scale", "1"]) == 130
    assert capfd.readouterr().err == "voxlane: interrupted\n"
    done = list(Path("out").iterdir())
    assert 0 < len(done) < 9
    assert all(np.array_equal(nib.load(path).dataobj, NOISE) for path in done)
