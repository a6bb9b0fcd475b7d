"""`voxlane resize` and `voxlane warp`, from their options to their files."""

import threading
from argparse import Namespace
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

import voxlane
from voxlane.cli._jobs import Job, Planner
from voxlane.cli._messages import describe, print_message
from voxlane.cli._outputs import require_room, staging
from voxlane.cli._warnings import of_input, of_shared_files
from voxlane.images import _formats
from voxlane.images._failure import Failure, errors_about
from voxlane.images._itk import STANDARD_ERROR
from voxlane.images._memory import available_bytes
from voxlane.images._progress import progress, showing_progress
from voxlane.images._resampling import output_bytes, require_output_memory, require_real
from voxlane.images._volume import Volume

#: In a batch, one file is read and one written while a third is resampled.
_FILES_AT_ONCE = 3
#: Beside its input and output, a file may need a spline's coefficients or a writer's copy.
_MEMORY_MARGIN = 4


@dataclass(frozen=True)
class _Task:
    """An input that has passed every check that needs no voxel."""

    source: Path
    target: Path
    job: Job
    bytes_held: int


def _say(lines: list[str]) -> None:
    with STANDARD_ERROR:
        for line in lines:
            print_message(line)


def _prepare(planner: Planner, source: Path, target: Path) -> _Task:
    require_room(_formats.files_of(target), planner.args.force)
    outline, dtype = _formats.read(source, planner.args.series, header_only=True), planner.dtype
    job = planner.plan(source, outline.grid)
    held = 0 if outline.is_lazy else outline.data.nbytes
    if not outline.is_lazy or _formats.extension_of(target) != ".zarr":
        require_output_memory(outline, job.grid, dtype, besides=held)
    if dtype:
        with errors_about(source):
            require_real(outline, dtype)
        zeros = np.broadcast_to(np.zeros((), dtype), outline.data.shape)
        outline = replace(outline, data=zeros, slope=1.0, intercept=0.0)
    _formats.require_capacity(target, outline, job.grid)
    return _Task(source, target, job, held + output_bytes(outline, job.grid))


def _convert(
    planner: Planner, task: _Task, said: list[str], turn: AbstractContextManager[object]
) -> None:
    """Read, resample in its `turn`, and write. `said` has the warnings that need no repeating."""
    args = planner.args
    with ExitStack() as outputs:
        if args.preview:
            picture = outputs.enter_context(staging([args.preview], args.force)) / args.preview.name
        folder = outputs.enter_context(staging(_formats.files_of(task.target), args.force))
        before = _formats.read(task.source, args.series)
        doubts = of_input(planner, task.source, task.target, before, task.job.grid)
        _say([line for line in doubts if line not in said])
        with turn:
            after = task.job.run(before)
        with errors_about(task.target):
            _formats.write(folder / task.target.name, after, args.series)
        if args.preview:
            from voxlane.cli._preview import draw  # noqa: PLC0415 (matplotlib is slow to import)

            reference: Volume | None = _formats.read(args.like) if args.like else None
            with errors_about(args.preview):
                draw(picture, before, after, reference)


def _run_one(args: Namespace) -> None:
    source, target = args.inputs[0], Path(args.output)
    formats = [_formats.is_npy(path) for path in (source, target)]
    if args.series and not any(formats):
        raise Failure("--series is for .npy files; any other file has its series last")
    require_room([*_formats.files_of(target), *filter(None, [args.preview])], args.force)
    planner = Planner(args)
    with showing_progress():
        task = _prepare(planner, source, target)
        _say(said := of_shared_files(planner))
        _convert(planner, task, said, nullcontext())


def _require_distinct(sources: list[Path], folder: Path) -> None:
    owners: dict[Path, int] = {}
    for index, source in enumerate(sources):
        target = folder / source.name
        for file in _formats.files_of(target) if _formats.extension_of(target) else []:
            if (owner := owners.setdefault(file, index)) != index:
                raise Failure(f"{sources[owner]} and {source} would both be written to {file}")


def _run_batch(args: Namespace) -> None:
    folder, total = Path(args.output), len(args.inputs)
    if args.preview:
        raise Failure("--preview goes with one IN and one OUT, not with a folder")
    _require_distinct(args.inputs, folder)
    planner = Planner(args)
    _say(said := of_shared_files(planner))
    with errors_about(folder):
        folder.mkdir(parents=True, exist_ok=True)
    budget, turn, failed = available_bytes() // _MEMORY_MARGIN, threading.Lock(), 0
    running: deque[tuple[_Task, Future[None]]] = deque()

    def settle(source: Path, error: BaseException | None) -> None:
        nonlocal failed
        if isinstance(error, voxlane.Error | MemoryError):
            failed += 1
            message = describe(error)
            _say([message if source.name in message else f"{source}: {message}"])
        elif error:
            raise error
        with STANDARD_ERROR:
            advance(1)

    def wait(room: int, count: int) -> None:
        while running and (len(running) > count or sum(t.bytes_held for t, _ in running) > room):
            task, future = running.popleft()
            settle(task.source, future.exception())

    with (
        showing_progress(),
        progress("resampling", total, " files") as advance,
        ThreadPoolExecutor(_FILES_AT_ONCE) as workers,
    ):
        for source in args.inputs:
            try:
                _formats.format_of(source)
                task = _prepare(planner, source, folder / source.name)
            except (voxlane.Error, MemoryError) as error:
                settle(source, error)
                continue
            wait(budget - task.bytes_held, _FILES_AT_ONCE - 1)
            running.append((task, workers.submit(_convert, planner, task, said, turn)))
        wait(0, 0)
    if failed:
        raise Failure(f"{failed} of {total} inputs failed; the rest are in {folder}")


def run(args: Namespace) -> None:
    """Run either command. Whatever can be checked is checked before the voxels are read."""
    output, is_one = Path(args.output), len(args.inputs) == 1
    if _formats.extension_of(output) and not is_one:
        raise Failure(f"{output}: it names one image, expected a folder for several inputs")
    is_folder = not _formats.extension_of(output) and (args.output.endswith("/") or output.is_dir())
    if is_one and not is_folder:
        _run_one(args)
    else:
        _run_batch(args)
