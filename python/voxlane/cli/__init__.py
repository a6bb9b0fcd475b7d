"""The `voxlane` command. Its options are public; the modules here are not."""

import signal
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import voxlane
from voxlane import _children
from voxlane.cli._arguments import parse
from voxlane.cli._launch import launch
from voxlane.cli._messages import describe, print_message

__all__ = ["main"]

_EXTRA = ("isal", "matplotlib", "nibabel", "psutil", "tqdm")


def _run(args: Namespace) -> None:
    if args.command == "info":
        for name, value in voxlane.info().items():
            print(f"{name}: {' '.join(value) if isinstance(value, list) else value}")
        return
    try:
        from voxlane.cli._commands import run  # noqa: PLC0415

        run(args)
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        if package not in _EXTRA:
            raise
        raise voxlane.Error(f"{package} is missing; run: pip install 'voxlane[cli]'") from error


@contextmanager
def _stopping_as_by_ctrl_c() -> Iterator[None]:
    """A job that is told to stop, or loses its terminal, removes its temporary files too."""
    fatal = [n for n in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(n) is signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, signal.default_int_handler)
    try:
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def _fail(message: object, status: int = 1) -> int:
    print_message(message)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status. `run` replaces the process instead."""
    args = parse(argv)
    if args.command == "run":
        _children.route_all()
        launch(args.program, args.report)
    try:
        with _stopping_as_by_ctrl_c():
            _run(args)
    except (voxlane.Error, MemoryError) as error:
        return _fail(describe(error))
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    return 0
