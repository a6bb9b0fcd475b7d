"""`voxlane run`, through real processes."""

import ast
import os
import pty
import signal
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import voxlane

PYTHON = sys.executable
RUN = [PYTHON, "-m", "voxlane.cli", "run"]
PACKAGES = str(Path(voxlane.__file__).parents[1])
ZOOM = "from scipy.ndimage import zoom; zoom([1.0, 2.0], 2)"
ONE_ZOOM = "voxlane: 1 routed, 0 left to SciPy\n       1 zoom\n"
RESAMPLE, CASCADE = "resample_data_or_seg", "resample_and_save"
EXPORT = "convert_predicted_logits_to_segmentation_with_correct_shape"
NOTHING = "voxlane: no route was opened\n"

with_and_without_report = pytest.mark.parametrize("flags", [[], ["--report"]], ids=["", "report"])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    """No run may leave a temporary file behind."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", PACKAGES)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    yield
    assert not list(tmp_path.glob("voxlane-*"))


def run(*arguments, status=0, **options):
    done = subprocess.run(
        [*RUN, *arguments], capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == status, done.stderr
    return done


def start(*arguments):
    """Return the process once it has printed its first line, and that line."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([*RUN, *arguments], text=True, **pipes)
    return process, process.stdout.readline()


def write(name, text):
    path = Path(name).absolute()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def test_a_console_script_has_both_libraries_routed():
    program = f"""#!{PYTHON}
import sys, scipy
assert "voxlane" not in sys.modules and "scipy.ndimage" not in sys.modules
import numpy as np
from scipy.ndimage import zoom
assert "torch" not in sys.modules
assert zoom(np.ones((2, 2, 2, 2)), 2).shape == (4, 4, 4, 4)
import torch
assert type(torch.__loader__) is type(torch.__spec__.loader) is type(np.__loader__)
for _ in range(3):
    torch.nn.functional.interpolate(torch.ones(1, 1, 4, 4), scale_factor=2, mode="bilinear")
"""
    *lines, fallback = run("--report", write("program", program)).stderr.splitlines()
    assert lines == [
        "voxlane: 3 routed, 0 left to PyTorch",
        "       3 upsample_bilinear2d",
        "voxlane: 0 routed, 1 left to SciPy",
    ]
    assert fallback.startswith("       1 zoom left to SciPy: ")
    assert "axes" in fallback


def test_routes_open_in_silence_without_a_report():
    write("program.py", f"{ZOOM}; print(zoom.__code__.co_filename)")
    done = run(PYTHON, "-m", "program")
    assert (done.stdout, done.stderr) == (f"{PACKAGES}/voxlane/_routing.py\n", "")


def test_monais_routes_open_with_it():
    """A stand-in keeps this quick."""
    write("monai/__init__.py", "from . import config\n__version__ = '1.6.2'")
    write("monai/config.py", "USE_COMPILED = False")
    write(
        "monai/transforms/spatial/functional.py", "def spatial_resample(): ...\ndef rotate(): ..."
    )
    write("monai/transforms/spatial/array.py", "class Affine:\n def __call__(self): ...")
    write("monai/networks/blocks/warp.py", "class Warp:\n def forward(self): ...")
    code = "from monai.networks.blocks.warp import Warp; Warp().forward()"
    assert "voxlane: 0 routed, 1 left to MONAI\n" in run("--report", PYTHON, "-c", code).stderr


def test_each_module_of_nnunet_opens_its_own_routes_and_each_call_counts_once(monkeypatch):
    """Stand-ins keep this quick. `./dev test-nnunet` runs nnU-Net's real commands."""
    write("torch.py", "")
    write("nnunetv2/__init__.py", "")
    write("nnunetv2/preprocessing/resampling/default_resampling.py", f"def {RESAMPLE}(*_): ...")
    write("nnunetv2/inference/export_prediction.py", f"def {EXPORT}(): ...\ndef {CASCADE}(): ...")
    program = f"""
import sys, nnunetv2
assert "voxlane" not in sys.modules
from nnunetv2.preprocessing.resampling.default_resampling import {RESAMPLE}
assert "nnunetv2.inference" not in sys.modules
import nnunetv2.inference.export_prediction, numpy
{RESAMPLE}(numpy.ones((1, 2, 2, 2)), (3, 3, 3))
"""
    monkeypatch.setenv("VOXLANE_RUN_ONLY", "SciPy")  # As under a program's own `accelerate`.
    lines = run("--report", PYTHON, "-c", program).stderr.splitlines()
    assert [line for line in lines if "nnU-Net" in line] == [
        "voxlane: 0 routed, 1 left to nnU-Net",
        f"       1 {RESAMPLE} left to nnU-Net: {RESAMPLE} is not that of nnunetv2 2.6.2 to 2.8.1",
    ]


def test_a_program_may_call_accelerate_itself():
    program = f"""
import voxlane.ndimage as vn, voxlane.torch as vt, torch
with vn.accelerate() as scipys, vt.accelerate() as torchs:
    {ZOOM}
    torch.nn.functional.interpolate(torch.ones(1, 1, 4), 8)
zoom([1.0, 2.0], 2)
torch.nn.functional.interpolate(torch.ones(1, 1, 4), 8)
assert scipys.routed.total() == torchs.routed.total() == 1
"""
    assert run("--report", PYTHON, "-c", program).stderr.splitlines() == [
        "voxlane: 2 routed, 0 left to PyTorch",
        "       2 upsample_nearest1d",
        "voxlane: 2 routed, 0 left to SciPy",
        "       2 zoom",
    ]


def test_workers_are_counted_however_they_start_and_end():
    program = f"""
import multiprocessing, os, signal, threading

def call():
    {ZOOM}

def work(number):
    threads = [threading.Thread(target=lambda: [call() for _ in range(50)]) for _ in range(2)]
    call()
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    os.kill(os.getpid(), number)
    os._exit(0)

if __name__ == "__main__":
    call()
    for method, number in ("fork", 0), ("spawn", signal.SIGTERM), ("forkserver", signal.SIGKILL):
        worker = multiprocessing.get_context(method).Process(target=work, args=[number])
        worker.start()
        worker.join()
        assert worker.exitcode == -number
    call()
"""
    done = run("--report", PYTHON, write("program.py", program))
    assert done.stderr == "voxlane: 305 routed, 0 left to SciPy\n     305 zoom\n"


def test_a_shell_script_may_nest_another_run():
    script = f'"$1" -c "{ZOOM}"\n"$@" --report "$1" -c "{ZOOM}"\n'
    done = run("--report", write("script", script), *RUN)
    assert done.stderr == ONE_ZOOM + ONE_ZOOM.replace("1", "2")


def test_the_program_starts_as_it_would_have(monkeypatch):
    write("site/sitecustomize.py", "print('customized')")
    monkeypatch.setenv("PYTHONPATH", f"{Path('site').absolute()}:{PACKAGES}")
    code = "import sys; print([sys.path, sys.modules['sitecustomize'].__file__, *sys.modules])"
    plain = subprocess.check_output([PYTHON, "-c", code], text=True).splitlines()
    routed = run("--report", PYTHON, "-c", code).stdout.splitlines()
    assert routed[:-1] == plain[:-1] * 2 == ["customized"] * 2  # The launcher is a Python too.
    before, after = ast.literal_eval(plain[-1]), ast.literal_eval(routed[-1])
    assert after[:2] == before[:2]
    assert set(after[2:]) - set(before[2:]) <= {"__future__", "_voxlane_routes"}


def test_the_launcher_needs_no_extra(monkeypatch):
    for name in ("isal", "matplotlib", "nibabel", "psutil", "scipy", "torch", "tqdm"):
        write(f"{name}.py", "raise SystemExit('imported')")
    monkeypatch.setenv("PYTHONPATH", f"{Path.cwd()}:{PACKAGES}")
    assert run("--report", "true").stderr == NOTHING


@pytest.mark.parametrize("missing", ["voxlane", "voxlane.ndimage"], ids=["", "beside a checkout"])
def test_a_python_without_voxlane_warns_once(missing):
    venv.create("other", symlinks=True)
    for name in ("scipy/__init__.py", "scipy/ndimage.py", "torch.py"):
        write(name, "")
    if missing != "voxlane":
        Path("voxlane").mkdir()
    python = Path("other/bin/python").absolute()
    command = f'PYTHONPATH="${{PYTHONPATH%%:*}}" {python} -W error -c "import scipy.ndimage, torch"'
    warning = f"{python} runs without voxlane: ModuleNotFoundError: No module named '{missing}'\n"
    done = run("--report", "sh", "-c", command)
    assert done.stderr == f"voxlane: warning: {warning}voxlane: in 1 process, {warning}"


def test_a_route_that_cannot_open_leaves_the_others():
    write("torch.py", "__version__ = '1.13'")
    warning, rest = run("--report", PYTHON, "-c", f"import torch; {ZOOM}").stderr.split("\n", 1)
    assert warning.startswith("voxlane: warning: PyTorch runs without voxlane: ImportError")
    assert rest.startswith(ONE_ZOOM)


@with_and_without_report
def test_arguments_streams_and_status_pass_through(flags):
    arguments = ["--report", "-h", "--", "--version", "", "two words", "-1"]
    script = 'printf "%s\\n" "$@"; cat; echo error >&2; yes | head -0; exit 3'
    done = run(*flags, "--", "sh", "-c", script, "sh", *arguments, input="input", status=3)
    assert done.stdout.split("\n") == [*arguments, "input"]
    assert done.stderr == "error\n" + NOTHING * len(flags)


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}], ids=["unset", "C"])
def test_the_environment_gains_only_what_the_routes_need(locale):
    given = {"PYTHONPATH": PACKAGES, **locale}
    lines = run("--report", "/usr/bin/env", env=given).stdout.splitlines()
    found = dict(line.split("=", 1) for line in lines)
    del found["VOXLANE_RUN_REPORTS"]
    assert found == given | {"PYTHONPATH": f"{PACKAGES}/voxlane/cli/_startup:{PACKAGES}"}


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["no-such-command"], 127, "voxlane: no-such-command: command not found\n"),
        (["--report", "./gone"], 127, f"voxlane: ./gone: command not found\n{NOTHING}"),
        (["/"], 126, "voxlane: /: Permission denied\n"),
        (["--report"], 2, "voxlane run: COMMAND is missing; see voxlane run --help\n"),
    ],
    ids=["missing", "missing with report", "folder", "none"],
)
def test_a_command_that_cannot_start(arguments, status, message):
    assert run(*arguments, status=status).stderr == message


@with_and_without_report
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_reaches_the_command(flags, number):
    code = f"import signal as s; s.signal({number:d}, lambda *_: exit(7)); print(flush=1); input()"
    process, _ = start(*flags, PYTHON, "-c", code)
    with process:
        process.send_signal(number)
        assert process.wait(60) == 7


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_the_launcher_reports_and_then_dies_as_the_command_did(number):
    assert run("--report", "sh", "-c", f"kill -{number:d} $$", status=-number).stderr == NOTHING


def test_the_report_needs_no_call_that_only_linux_has():
    as_on_macos = f"""
import ctypes, runpy, signal, sys
sys.platform, ctypes.CDLL = "darwin", None
del signal.sigwaitinfo
runpy.run_path({PACKAGES!r} + "/voxlane/cli/_launch.py", run_name="__main__")
"""
    command = ["sh", "-c", "trap 'exit 7' TERM; kill $PPID; while :; do sleep 0.05; done"]
    done = subprocess.run([PYTHON, "-c", as_on_macos, *command], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr.decode()) == (7, NOTHING)


def test_killing_the_launcher_kills_the_command():
    process, folder = start("--report", "sh", "-c", 'echo "$VOXLANE_RUN_REPORTS"; exec sleep 100')
    process.kill()
    assert process.communicate(timeout=60) == ("", "")  # The pipes end when the command does.
    Path(folder.strip()).rmdir()


def test_ctrl_c_reaches_the_command_once():
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
print(flush=True)
signal.sigwait([signal.SIGINT])
print(flush=True)
signal.sigwait([signal.SIGTERM])
print(signal.sigpending())
"""
    keyboard, terminal = pty.openpty()
    command = ["setsid", "--ctty", *RUN, "--report", PYTHON, "-c", code]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        # Stopped, the launcher meets the signal only after the command has, so two cannot merge.
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        os.write(keyboard, b"\x03")
        process.stdout.readline()
        process.send_signal(signal.SIGCONT)
        process.terminate()
        assert process.stdout.read() == "set()\n"
    assert process.returncode == 0
    os.close(keyboard)
    os.close(terminal)
