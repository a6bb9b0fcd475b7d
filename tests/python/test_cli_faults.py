"""The `voxlane` command names each fault in one line, and leaves the files as they were."""

import errno
import gzip
import os
import shlex
import signal
import subprocess
import sys
import zlib
from contextlib import suppress
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from scans import assert_fails

import voxlane
from voxlane.cli import main

IDENTITY = "1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n"


def nifti(shape=(8, 8, 8), **fields):
    data = np.random.default_rng(0).integers(100, size=shape, dtype=np.int16)
    content = nib.Nifti1Image(data, np.eye(4)).to_bytes()
    header = nib.Nifti1Header(content[:348])
    for field, value in fields.items():
        header[field] = value
    return header.binaryblock + content[348:]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    packed = gzip.compress(nifti())
    deep = gzip.compress(nifti((32, 32, 32)))  # Reading its header does not reach its checksum.
    for name, content in {
        "in.nii": nifti(),
        "old.nii": b"precious",
        "old.png": b"precious",
        "empty.nii": b"",
        "cut.nii": nifti()[:-1],
        "cut.nii.gz": packed[:-100],
        "short.nii.gz": gzip.compress(nifti()[:-1]),
        "rotten.nii.gz": deep[:-8] + bytes(4) + deep[-4:],
        "longer.nii.gz": gzip.compress(nifti() + bytes(9))[:-8] + packed[-8:],
        "trailed.nii.gz": packed + b"junk",
        "text.nii": b"words " * 200,
        "boast.nii.gz": gzip.compress(nifti(dim=[3, 30000, 30000, 30000, 1, 1, 1, 1])),
        "narrowed.nii": nifti(dim=[3, 6, 8, 8, 1, 1, 1, 1]),
        "retyped.nii": nifti(datatype=2, bitpix=8),
        "untyped.nii": nifti(datatype=3),
        "flat.nii": nifti(srow_x=0),
        "nowhere.nii": nifti(sform_code=0),
        "mirrored.nii": nifti(qform_code=1, srow_x=[-1, 0, 0, 0]),
        "itk.nii": nifti((8, 8, 8, 1, 3), intent_code=1007),
        "identity.txt": IDENTITY.encode(),
    }.items():
        Path(name).write_bytes(content)
    np.save("in.npy", np.zeros((8, 8, 8), np.float16))
    np.save("four.npy", np.zeros((3, 8, 8, 8)))
    np.save("objects.npy", np.array([None]))
    np.save("words.npy", np.array(["a"]))
    np.save("none.npy", np.zeros((0, 3)))
    sound = Path("in.npy").read_bytes()
    for name, content in {
        "cut.npy": sound[:-1],
        "archive.npy": b"PK\3\4" + sound,
        "comma.npy": sound.replace(b"<f2", b"<,2"),
        "narrowed.npy": sound.replace(b"8)", b"7)"),
        "shifted.npy": sound[:8] + bytes([sound[8] - 2]) + sound[9:],
        "future.npy": sound.replace(b"NUMPY\1\0", b"NUMPY\1\7"),
    }.items():
        Path(name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gone.nii", "No such file"),
        ("empty.nii", "truncated"),
        ("cut.nii", "truncated"),
        ("cut.nii.gz", "truncated"),
        ("short.nii.gz", "truncated"),
        ("boast.nii.gz", "truncated"),
        ("cut.npy", "truncated: its header promises 1,024 bytes of voxels"),
        ("rotten.nii.gz", "compressed data is damaged"),
        ("longer.nii.gz", "compressed data is damaged"),
        ("trailed.nii.gz", "has other bytes after it"),
        ("comma.npy", "damaged"),
        ("narrowed.npy", "damaged: its header accounts for 896 of 1,024 bytes"),
        ("narrowed.nii", "damaged: its header accounts for 768 of 1,024 bytes"),
        ("retyped.nii", "damaged: its header accounts for 512 of 1,024 bytes"),
        ("shifted.npy", "damaged: its header accounts for 1,024 of 1,026 bytes"),
        ("future.npy", "its version is 1.7"),
        ("text.nii", "not NIfTI"),
        ("untyped.nii", "header is damaged"),
        ("flat.nii", "singular"),
        ("objects.npy", "type is object"),
        ("words.npy", "its type is <U1, expected numbers"),
        ("none.npy", "expected at least one voxel"),
        ("archive.npy", "not a .npy file"),
        ("four.npy", "ambiguous; give --series"),
        ("scan.dcm", "unknown format"),
    ],
)
def test_bad_input(name, message, capfd):
    assert_fails(f"resize {name} old.nii --force --scale 2", message, capfd)
    assert_fails(f"warp {name} out.nii --affine identity.txt", f"voxlane: {name}: ", capfd)
    if ".nii" in name:
        assert_fails(f"resize in.nii out.nii --like {name}", message, capfd)
    if "ambiguous" not in message:
        assert_fails(f"warp in.nii out.nii --displacement {name}", message, capfd)


@pytest.mark.parametrize(
    "command",
    [
        "resize bad.nii.gz out.nii --scale 1",
        "resize in.nii out.nii --like bad.nii.gz",
        "warp in.nii out.nii --displacement bad.nii.gz",
    ],
)
def test_a_flipped_bit_in_compressed_data_is_refused(command, capfd):
    content = nifti((6, 6, 6, 3))
    packed = gzip.compress(content, mtime=0)
    for bit in np.random.default_rng(0).integers(8 * 10, 8 * len(packed), 60):
        damaged = bytearray(packed)
        damaged[bit // 8] ^= 1 << bit % 8
        with suppress(EOFError, OSError, zlib.error):
            if gzip.decompress(damaged) == content:
                continue  # Deflate leaves a few bits unused.
        Path("bad.nii.gz").write_bytes(damaged)
        assert_fails(command, "compressed data", capfd)


def test_a_repetition_that_loses_nothing_is_allowed():
    options = "--size 4 --mode cubic --force --size 4 --mode cubic --force"
    assert main(shlex.split(f"resize in.nii old.nii {options}")) == 0
    assert nib.load("old.nii").shape == (4, 4, 4)


def test_a_fill_of_nan_may_be_repeated():
    assert main(shlex.split("warp in.npy out.npy --affine identity.txt --fill nan --fill nan")) == 0


@pytest.mark.parametrize("tail", [b"\n", bytes(100), b'{"spacing": [1, 1, 2]}'])
def test_what_is_appended_to_an_array_is_ignored(tail):
    Path("more.npy").write_bytes(Path("in.npy").read_bytes() + tail)
    assert main(shlex.split("resize more.npy out.npy --scale 1")) == 0
    assert np.array_equal(np.load("out.npy"), np.load("more.npy"))
    Path("more.nii").write_bytes(nifti() + tail)
    assert main(shlex.split("resize more.nii out.nii --scale 1")) == 0
    assert np.array_equal(nib.load("out.nii").dataobj, nib.load("in.nii").dataobj)


def test_the_first_of_several_arrays_in_a_file_is_read():
    with Path("two.npy").open("wb") as file:
        np.save(file, [1, 2])
        np.save(file, [3])
    assert main(shlex.split("resize two.npy out.npy --scale 1")) == 0
    assert np.load("out.npy").tolist() == [1, 2]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("resize in.nii old.nii --scale 2", "old.nii: it exists; give --force"),
        ("resize in.nii out.nii --scale 2 --preview old.png", "old.png: it exists"),
        ("resize in.nii no/out.nii --scale 2 --preview new.png", "there is no folder no"),
        ("resize in.nii out.tif --scale 2", "out.tif: unknown format"),
        ("resize in.nii out.nii --size 30000", "30000 x 30000 x 30000 voxels needs 50,291.4 GiB"),
        ("resize rotten.nii.gz out.nii --size 30000", "GiB of memory"),  # Before it is read.
        ("resize in.nii out.nii --spacing 1e-9", "GiB of memory"),
        ("resize in.nii out.nii --size 40000 2 2", "cannot hold 40000 x 2 x 2"),
        ("resize rotten.nii.gz out.nii --size 40000 1 1", "cannot hold"),  # Before it is read.
        ("resize --scale 2 in.nii out.nii", "give IN and OUT before this option"),
        ("warp in.npy out.npy --affine identity.txt --fill 1e5", "too large for float16"),
        ("resize in.npy out.nii --size 4", "cannot hold 4 x 4 x 4 voxels of float16"),
        ("resize in.nii out.nii --size 4 4", "--size has 2 values, expected 1 or 3"),
        ("warp in.nii out.nii --affine identity.txt --affine identity.txt", "given twice"),
        ("warp in.nii out.nii --displacement itk.nii --displacement in.nii", "given twice"),
        ("resize in.nii out.nii --size 4 --size 5 --size 6", "--size: given twice"),
        ("resize in.nii out.nii --like in.nii --like itk.nii", "--like: given twice"),
        ("resize in.nii out.nii --size 4 --mode linear --mode cubic", "--mode: given twice"),
        ("resize in.nii out.nii --size 4 --preview a.png --preview b.png", "given twice"),
        ("resize in.nii out.nii --scale nan", "'nan' is not a positive number"),
        ("resize in.nii out.nii --scale 2 --size 4", "not allowed with"),
        ("resize in.nii out.nii --scale 2 --fill 1", "go with --like"),
        ("resize in.nii out.nii --scale 2 --mode nearest --antialias", "--antialias goes with"),
        ("resize in.npy out.npy --spacing 2", "in.npy: a .npy file has no affine"),
        ("resize in.nii out.nii --like in.npy", "in.npy: a .npy file has no affine"),
        ("resize in.nii out.nii --like nowhere.nii", "nowhere.nii: its place in the world"),
        ("warp in.nii out.nii --affine gone.txt", "gone.txt: No such file"),
        ("warp in.nii out.nii --affine identity.txt --fill 1e6", "values -32768 to 32767"),
        ("warp in.nii out.nii --affine identity.txt --fill 0.5", "--fill is 0.5"),
        ("warp in.nii out.nii --affine identity.txt --fill nan", "--fill is nan"),
        ("warp in.nii out.nii --affine identity.txt --fill 1 --padding wrap", "--fill goes with"),
        ("warp in.nii out.nii --displacement itk.nii", "give --vectors lps"),
        ("warp in.nii out.nii --displacement in.nii", "expected i x j x k x 3"),
        ("warp in.npy out.npy --displacement four.npy", "expected 8 x 8 x 8 x 3"),
        (
            "warp in.npy out.npy --displacement itk.nii --vectors lps",
            "in.npy: a .npy file has no affine",
        ),
    ],
)
def test_bad_request(command, message, capfd):
    assert_fails(command, message, capfd)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it has no rows"),
        (IDENTITY[:20], "line 3: it has 2 numbers, expected 4"),
        ("1 0\n0 1", "its rows have 2 numbers, expected 4"),
        ("#" + IDENTITY, "singular; is a row missing?"),
        (IDENTITY * 2, "it has 8 rows"),
        (IDENTITY.replace("0 1 0 0", "0 1 0,5"), "line 2: its commas are ambiguous"),
        (IDENTITY.replace("0 1 0 0", "0 1 0 nan"), "line 2: 'nan' is not a finite number"),
        (IDENTITY.replace("1 0 0 0", "1e300 0 0 0"), "line 1: 1e300 is too large"),
        (IDENTITY.replace("0 0 0 1", "5 6 7 1"), "is the matrix transposed?"),
        ("#Insight Transform File V1.0\nTransform: Affine", "give a registration's files with -t"),
    ],
)
def test_bad_matrix(text, message, capfd):
    Path("matrix.txt").write_text(text)
    assert_fails("warp in.nii out.nii --affine matrix.txt", message, capfd)


def test_a_sagittal_image_needs_a_matrix_for_the_whole_world(capfd):
    image = np.arange(1, 13, dtype=np.float32).reshape(4, 3)
    nib.save(nib.Nifti1Image(image, np.eye(4)[:, [1, 2, 0, 3]]), "sagittal.nii")
    Path("flat.txt").write_text("1 0 1\n0 1 0")
    assert_fails("warp sagittal.nii out.nii --affine flat.txt", "give a 4 x 4 matrix", capfd)
    Path("forwards.txt").write_text(IDENTITY.replace("0 1 0 0", "0 1 0 1"))
    assert main(shlex.split("warp sagittal.nii out.nii --affine forwards.txt --fill -1e3")) == 0
    np.testing.assert_allclose(nib.load("out.nii").dataobj, [*image[1:], [-1e3] * 3], atol=1e-3)


def test_a_replaced_file_stays_private():
    Path("old.nii").chmod(0o600)
    assert main(shlex.split("resize in.nii old.nii --scale 2 --force")) == 0
    assert Path("old.nii").stat().st_mode & 0o777 == 0o600


def test_blending_labels_gets_a_warning(capfd):
    Path("labels.nii").write_bytes(nifti(intent_code=1002))
    assert main(["resize", "labels.nii", "kept.nii", "--scale", "2", "--mode", "nearest"]) == 0
    assert not capfd.readouterr().err
    assert main(["resize", "labels.nii", "blended.nii", "--scale", "2"]) == 0
    assert "labels.nii: warning: it holds labels" in capfd.readouterr().err


def test_mirrored_affines_get_a_warning(capfd):
    assert main(["resize", "in.nii", "out.nii", "--like", "mirrored.nii"]) == 0
    assert "mirrored.nii: warning: its qform mirrors its sform" in capfd.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_loses_nothing(number, monkeypatch, capfd):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(number))
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    previous = signal.signal(number, usual)  # A shell's & ignores one, and nohup another.
    assert_fails("resize in.nii old.nii --scale 2 --force --preview old.png", "interrupted", capfd)
    assert signal.signal(number, previous) is usual


def test_nohup_is_respected(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: signal.raise_signal(signal.SIGHUP))
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    assert main(shlex.split("resize in.nii out.nii --scale 2")) == 0
    signal.signal(signal.SIGHUP, previous)


def test_a_full_disk_loses_nothing(monkeypatch, capfd):
    def refuse(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", refuse)
    assert_fails("resize in.nii in.nii --scale 2 --force", "in.nii: No space left", capfd)


def test_without_the_extra():
    program = "import runpy, sys; sys.modules['nibabel'] = None; runpy.run_module('voxlane.cli')"

    def run(*args):
        folder = Path(voxlane.__file__).parents[1]
        command = [sys.executable, "-c", program, *args]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True)

    assert run("info").returncode == 0
    failed = run("resize", "in.nii", "out.nii", "--scale", "2")
    assert failed.returncode == 1
    assert failed.stderr == "voxlane: nibabel is missing; run: pip install 'voxlane[cli]'\n"
