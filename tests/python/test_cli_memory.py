"""The `voxlane` command holds little more than its input and output, and knows its limits."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scans import TURN, in_a_new_folder, run, save  # noqa: F401

from voxlane.cli import main

SHAPE = (160, 160, 160)
MIB = 1 << 20


@pytest.mark.parametrize(
    ("dtype", "fields", "command"),
    [
        ("i4", {}, "resize in.nii out.nii --scale 1.5"),
        ("u4", {}, "resize in.nii out.nii --scale 0.5 --mode cubic --antialias"),
        ("i4", {}, "resize in.nii out.nii --scale 1.5 --mode nearest"),
        ("i4", {}, "warp in.nii out.nii --affine turn.txt"),
        ("i4", {}, "warp in.nii out.nii --displacement field.nii --vectors ras"),
        ("i2", {"scl_slope": 2, "scl_inter": 1}, "resize in.nii out.npy --scale 1.5"),
        (">f4", {}, "resize in.nii out.nii --scale 1.5"),
    ],
)
def test_no_volume_is_copied_whole(dtype, fields, command):
    save("in.nii", np.ones(SHAPE, dtype), **fields)
    if "field.nii" in command:
        save("field.nii", np.ones((*SHAPE, 3), np.uint8), scl_slope=0.1, scl_inter=0)
    np.savetxt("turn.txt", TURN)
    run("resize", "in.nii", "--size", 1, output="first.nii")  # Imports what the command needs.
    tracemalloc.start()
    assert main(command.split()) == 0
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    held = sum(Path(name).stat().st_size for name in command.split() if name.endswith(".nii"))
    if "out.npy" in command:
        held += np.load("out.npy", "r").size * np.dtype(dtype).itemsize
    assert peak < held + 16 * MIB


@pytest.mark.parametrize("dtype", ["?", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_wide_integers_are_float64_rounded(dtype, mode):
    low, high = (0, 1) if dtype == "?" else (0 if "u" in dtype else -(2**31), 2**31 - 1)
    data = np.random.default_rng(0).integers(low, high, (9, 14, 11, 2), endpoint=True)
    np.save("in.npy", data.astype(dtype))
    np.save("floats.npy", data.astype(float))
    np.savetxt("turn.txt", TURN)
    limits = (0, 1) if dtype == "?" else (float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    for command, *options in [
        ("resize", "--size", 20, 9, 13, "--antialias"),
        ("warp", "--affine", "turn.txt", "--fill", 1),
        ("warp", "--affine", "turn.txt", "--padding", "constant", "--fill", 1),
        ("warp", "--affine", "turn.txt", "--padding", "wrap"),
    ]:
        result, exact = (
            run(command, name, *options, "--mode", mode, "--series", "last", output="out.npy")
            for name in ("in.npy", "floats.npy")
        )
        assert result.dtype == dtype
        assert np.abs(result - np.clip(exact, *limits)).max() <= 0.5 + 1e-5


V1 = (
    "3:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/",
    "memory",
    "memory.limit_in_bytes",
    2**63 - 4096,
    "total_rss",
)
V2 = ("0::/slurm/job_7/step_0", "", "memory.max", "max", "anon")


@pytest.mark.parametrize(
    ("membership", "mount", "file", "unlimited", "held"), [V1, V2], ids=["v1", "v2"]
)
@pytest.mark.parametrize("limited", ["", "slurm", "slurm/job_7", "slurm/job_7/step_0"])
def test_the_limit_of_any_enclosing_cgroup_counts(
    membership, mount, file, unlimited, held, limited, monkeypatch, capfd
):
    Path("membership").write_text(membership)
    monkeypatch.setattr("voxlane.images._memory._MEMBERSHIP", Path("membership"))
    monkeypatch.setattr("voxlane.images._memory._CGROUPS", Path("cgroup"))
    for group in ("", "slurm", "slurm/job_7", "slurm/job_7/step_0"):
        folder = Path("cgroup", mount, group)
        folder.mkdir(parents=True)
        (folder / file).write_text(f"{10 * MIB if group == limited else unlimited}\n")
        (folder / "memory.stat").write_text(f"file {5 * MIB}\n{held} {4 * MIB}\n")
    np.save("in.npy", np.zeros(2 * MIB, np.uint8))
    assert run("resize", "in.npy", "--scale", 1.5, output="out.npy").size == 3 * MIB
    assert main(["resize", "in.npy", "large.npy", "--scale", "2.5"]) == 1
    assert "an output of 5242880 voxels needs" in capfd.readouterr().err
