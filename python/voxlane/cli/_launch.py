"""`voxlane run`: starts a command in its own place, or waits for it and reports.

For --report this file also runs as a script, so it imports only the standard library.
"""

import ast
import ctypes
import errno
import os
import re
import resource
import shutil
import signal
import sys
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

#: Linux's numbers, which Python does not name.
_PR_SET_PDEATHSIG, _SI_KERNEL = 1, 0x80
#: These stop the launcher along with the command, so that the shell sees the job stop.
_JOB_CONTROL = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
#: A terminal sends these to the command too.
_FROM_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}


def launch(command: list[str], report: bool) -> NoReturn:
    """Replace this process by the command, or by one that waits for it and prints the report."""
    # A fresh Python waits, since the threads that NumPy starts in this one would take its signals.
    _become([sys.executable, "-I", "-S", __file__, *command] if report else command)


def _tell(text: str) -> None:
    if sys.stderr:
        with suppress(OSError):
            os.write(2, f"{text}\n".encode(errors="backslashreplace"))


def _restore_locale() -> None:
    """In the C locale Python sets LC_CTYPE as it starts, and the command would inherit that."""
    with suppress(OSError):
        given = re.search(rb"\0LC_CTYPE=([^\0]*)", b"\0" + Path("/proc/self/environ").read_bytes())
        os.environb.pop(b"LC_CTYPE", None)
        if given:
            os.environb[b"LC_CTYPE"] = given[1]


def _become(command: list[str]) -> NoReturn:
    """Execute the command as a shell would, and fail with a shell's statuses."""
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, which is inherited.
        signal.signal(number, signal.SIG_DFL)
    _restore_locale()
    try:
        os.execvp(command[0], command)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # A script with no #! line.
            os.execv("/bin/sh", ["sh", shutil.which(command[0]) or command[0], *command[1:]])
        missing = error.errno == errno.ENOENT
        _tell(f"voxlane: {command[0]}: {'command not found' if missing else error.strerror}")
        os._exit(127 if missing else 126)


def _next_signal(signals: Iterable[int], child: int) -> tuple[int, bool]:
    """Wait for a signal. Return it, and whether the child has sent it or got it too."""
    if sys.platform != "linux":  # macOS does not tell who sent it.
        number = signal.sigwait(signals)
        return number, number in _FROM_TERMINAL and os.isatty(0)
    received = signal.sigwaitinfo(signals)
    from_terminal = received.si_code == _SI_KERNEL and received.si_signo in _FROM_TERMINAL
    return received.si_signo, from_terminal or received.si_pid == child


def _supervise(command: list[str]) -> int:
    """Run the command and pass signals on to it. Return its status, or minus its fatal signal."""
    signals = signal.valid_signals() - _JOB_CONTROL
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signals)
    # If it is ignored there is no status, and without a handler macOS drops it.
    on_child = signal.signal(signal.SIGCHLD, lambda *_: None)
    child = os.fork()
    if not child:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)  # It cannot be passed on.
        signal.signal(signal.SIGCHLD, on_child)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _become(command)
    while True:
        number, is_known = _next_signal(signals, child)
        if number == signal.SIGCHLD:
            ended, status = os.waitpid(child, os.WNOHANG)
            if ended:
                return os.waitstatus_to_exitcode(status)
        elif not is_known:
            os.kill(child, number)


def _report(folder: Path) -> Iterator[str]:
    """Add up the processes' ledgers, and lay them out as a handle prints itself."""
    totals: Counter[tuple[str, ...]] = Counter()
    for ledger in folder.glob("*"):
        for count, key in re.findall(r"(\d{20}) (\(.*\))\n", ledger.read_text()):
            totals[ast.literal_eval(key)] += int(count)
    rows = sorted(totals.items(), key=lambda row: (-row[1], row[0]))

    def select(*prefix: str) -> list[tuple[tuple[str, ...], int]]:
        return [(key[len(prefix) :], n) for key, n in rows if key[: len(prefix)] == prefix]

    for (library,), _ in sorted(select("opened")):
        routed, left = select("routed", library), select("left", library)
        taken, refused = (sum(count for _, count in calls) for calls in (routed, left))
        yield f"voxlane: {taken} routed, {refused} left to {library}"
        yield from (f"{count:8} {name}" for (name,), count in routed)
        yield from (f"{count:8} {name} left to {library}: {why}" for (name, why), count in left)
    for (warning,), processes in select("failed"):
        yield f"voxlane: in {processes} process{'es' * (processes != 1)}, {warning}"
    if not totals:
        yield "voxlane: no route was opened"


def _run_and_report(command: list[str]) -> NoReturn:
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    with tempfile.TemporaryDirectory(prefix="voxlane-", ignore_cleanup_errors=True) as folder:
        outer = os.environ.get("VOXLANE_RUN_REPORTS", "").splitlines()
        os.environ["VOXLANE_RUN_REPORTS"] = "\n".join([*outer, folder])
        status = _supervise(command)
        _tell("\n".join(_report(Path(folder))))
    if status < 0:  # Die as the command did, but leave its core file alone.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        signal.raise_signal(-status)
    sys.exit(status if status >= 0 else 128 - status)  # A container's first process survives that.


if __name__ == "__main__":
    _run_and_report(sys.argv[1:])
