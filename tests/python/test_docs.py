"""The code samples of the README and the docs."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def samples(language):
    pages = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    found = [
        code
        for page in pages
        for code in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.S)
    ]
    assert found
    return pytest.mark.parametrize("code", found, ids=range(len(found)))


@samples("python")
def test_python(code):
    exec(code, {})


@samples("cpp")
def test_cpp(code, tmp_path):
    (tmp_path / "sample.cc").write_text(code)
    library = ROOT / "build/dev/src/libvoxlane.a"
    compiler = [
        os.environ.get("CXX", "c++"),
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pthread",
    ]
    subprocess.run(
        [*compiler, f"-I{ROOT / 'include'}", "sample.cc", library], cwd=tmp_path, check=True
    )
    result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True, check=True)
    assert re.search(r"kernel=\w+ tile=.+ tasks=\d+ index=32 .* isa=\w+", result.stdout)
