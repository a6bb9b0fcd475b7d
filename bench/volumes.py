"""Times the command line on real scans, and its resampling step beside SciPy and SimpleITK."""

import importlib
import importlib.util
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage  # type: ignore[import-untyped]

import voxlane
from bench.timing import race
from voxlane._arrays import Array
from voxlane.cli import _arguments, _jobs
from voxlane.images import _formats

SCANS = Path("/usr/share/mricron/templates")
THREADS = (1, 2)
ROWS = [
    "resize ch2.nii.gz --spacing 0.8",
    "resize ch2.nii.gz --like oblique.nii",
    "resize aal.nii.gz --like oblique.nii --mode nearest",
    "resize inia19-t1-brain.nii.gz --spacing 0.35",
    "warp ch2.nii.gz --affine turn.txt",
    "warp ch2.nii.gz --displacement field.nii",
]
TURN = from_matvec(euler2mat(0.2, 0.1, -0.15), [3.3, -2.1, 1.7])


@dataclass(frozen=True)
class Problem:
    """A row as the peers take it: in voxels, with the slowest axis first."""

    data: Array
    shape: tuple[int, ...]
    order: int
    #: From the output's indices to the input's, to which `field` is added.
    matrix: Array
    field: Array | None

    def points(self) -> Array:
        """Return where each output lies in the input."""
        indices = np.moveaxis(np.indices(self.shape, np.float32), 0, -1)
        points = indices @ self.matrix[:3, :3].T + self.matrix[:3, 3]
        return np.moveaxis(points if self.field is None else points + self.field, -1, 0)


def write_transforms(folder: Path) -> None:
    """Write the reference, the matrix and the smooth field that the rows name."""
    head = _formats.read(SCANS / "ch2.nii.gz", None, header_only=True).grid
    oblique = TURN @ head.affine @ np.diag([0.9, 0.9, 1.1, 1])
    nibabel.save(
        nibabel.Nifti1Image(np.zeros((200, 240, 170), np.uint8), oblique), folder / "oblique.nii"
    )
    np.savetxt(folder / "turn.txt", TURN)
    control = np.random.default_rng(0).normal(0, 3, (1, 3, 8, 8, 8)).astype(np.float32)
    field = voxlane.interpolate(control, head.shape[::-1], mode="cubic")[0].T
    image = nibabel.Nifti1Image(field, head.affine)
    image.header.set_intent("displacement vector")
    nibabel.save(image, folder / "field.nii")


def with_scipy(problem: Problem) -> Callable[[], Array]:
    """Return SciPy's fastest call for the problem."""
    if problem.field is not None:
        indices, shifts = np.indices(problem.shape, np.float32), np.moveaxis(problem.field, -1, 0)
        return lambda: ndimage.map_coordinates(problem.data, indices + shifts, order=problem.order)
    linear, offset = problem.matrix[:3, :3], problem.matrix[:3, 3]
    if np.array_equal(linear, np.diag(linear.diagonal())):
        linear = linear.diagonal()  # This selects a separable path.
    return partial(
        ndimage.affine_transform, problem.data, linear, offset, problem.shape, order=problem.order
    )


def with_simpleitk(problem: Problem, threads: int) -> Callable[[], Any]:
    """Return SimpleITK's call. Its images and transform are made beforehand."""
    sitk = importlib.import_module("SimpleITK")
    if problem.field is None:
        x_first = problem.matrix[2::-1, [2, 1, 0, 3]]
        transform = sitk.AffineTransform(x_first[:, :3].ravel(), x_first[:, 3])
    else:
        field = sitk.GetImageFromArray(problem.field[..., ::-1].astype(float), isVector=True)
        transform = sitk.DisplacementFieldTransform(field)
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize(problem.shape[::-1])
    resampler.SetTransform(transform)
    resampler.SetInterpolator(sitk.sitkLinear if problem.order else sitk.sitkNearestNeighbor)
    resampler.SetNumberOfThreads(threads)
    image = sitk.GetImageFromArray(problem.data)

    def call() -> Any:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(threads)
        return resampler.Execute(image)

    return call


def check(problem: Problem, ours: Array, theirs: dict[str, Any]) -> None:
    """Raise unless each peer agrees inside the volume, where no rule for its edges matters."""
    points = np.moveaxis(problem.points(), 0, -1)
    inside = ((points > 0.01) & (points < np.array(problem.data.shape) - 1.01)).all(-1)
    if not problem.order:
        inside &= (np.abs(points % 1 - 0.5) > 1e-3).all(-1)
    # SimpleITK truncates integers, where the others round.
    bound = problem.order * (1 if ours.dtype.kind == "u" else 1e-4 * np.ptp(problem.data))
    for name, result in theirs.items():
        if not isinstance(result, np.ndarray):
            result = importlib.import_module("SimpleITK").GetArrayFromImage(result)
        error = np.abs(ours[inside].astype(float) - result[inside]).max()
        if not error <= bound:
            raise AssertionError(f"{name} differs by {error}, expected at most {bound}")


def time_command(argv: list[str]) -> float:
    """Return the median milliseconds of the whole command, from the start of Python."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "voxlane.cli", *argv], check=True)
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def measure(row: str, folder: Path) -> list[str]:
    """Return a row's cells."""
    command, scan, option, value, *rest = row.split()
    value = value if option == "--spacing" else str(folder / value)
    argv = [command, str(SCANS / scan), str(folder / "out.nii.gz"), option, value, *rest, "--force"]
    args = _arguments.parse(argv)
    volume = _formats.read(args.inputs[0], None)
    job = _jobs.Planner(args).plan(args.inputs[0], volume.grid)
    grid = job.grid

    matrix = volume.grid.indices_of(TURN @ grid.affine if option == "--affine" else grid.affine)
    field = None
    if option == "--displacement":  # On this scan's grid, a millimetre is a voxel.
        field = np.moveaxis(_formats.read(args.displacement, None).data.T[::-1], 0, -1)
    axes = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
    problem = Problem(
        volume.data.T, grid.shape[::-1], int(args.mode == "linear"), matrix[axes], field
    )

    def with_voxlane(threads: int) -> Array:
        voxlane.set_num_threads(threads)
        return job.run(volume).data.T

    peers: dict[str, Callable[[], Any]] = {"SciPy 1": with_scipy(problem)}
    if importlib.util.find_spec("SimpleITK"):
        peers |= {f"SimpleITK {n}": with_simpleitk(problem, n) for n in THREADS}
    check(problem, with_voxlane(1), {name: call() for name, call in peers.items()})
    times = race({f"voxlane {n}": partial(with_voxlane, n) for n in THREADS} | peers, seconds=0)

    def over(peer: str, threads: int) -> str:
        theirs = times.get(f"{peer} {threads}")
        return f"{theirs / times[f'voxlane {threads}']:.1f}x" if theirs else "-"

    return [
        f"`{row}`",
        " / ".join(f"{times[f'voxlane {n}']:.1f}" for n in THREADS),
        over("SciPy", 1),
        " / ".join(over("SimpleITK", n) for n in THREADS),
        f"{time_command(argv):.0f}",
    ]


def main() -> None:
    """Print the table. A pair of figures is for one thread and for two."""
    print("| Command | Resampling, ms | Over SciPy | Over SimpleITK | Whole command, ms |")
    print("| --- | ---: | ---: | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        write_transforms(Path(folder))
        for row in ROWS:
            print(f"| {' | '.join(measure(row, Path(folder)))} |", flush=True)
